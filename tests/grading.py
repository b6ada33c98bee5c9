"""What every test of an exercise asserts."""

import toolkit as tk


def graded(name, *given, right, wrong):
    """The right answer passes, `...` is unanswered, and each wrong answer gets the hint of which its key is a part."""
    assert len(wrong) >= 2
    assert (verdict := tk.check(name, right, *given)), verdict
    assert tk.check(name, ..., *given).outcome == "Not answered yet"
    for hint, answer in wrong.items():
        verdict = tk.check(name, answer, *given)
        assert verdict.outcome == "Not right" and hint in verdict.text, verdict
