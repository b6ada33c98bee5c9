"""The learned heuristic: tk.jit behaves as njit under every action, and the training loop learns and resumes."""

import argparse
import dataclasses
import importlib.util
import sys
import warnings
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core.dispatcher import Dispatcher

import toolkit as tk
from toolkit.compiler.target import host
from toolkit.heuristic import jit, pipeline
from toolkit.heuristic.actions import NAMES, WIDTHS
from toolkit.heuristic.benchmark import compiled
from toolkit.heuristic.policy import COUNTS, FORECASTS, Policy, shipped
from toolkit.lab.heuristic import command, evaluation, recording
from toolkit.lab.heuristic.qtable import QTable
from toolkit.lab.heuristic.suite import suite
from toolkit.lab.heuristic.table import load_timings
from toolkit.lab.heuristic.training import Training
from toolkit.models import pretrained

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(autouse=True)
def fresh_warnings(monkeypatch):
    monkeypatch.delenv("LOOPLAB_POLICY", raising=False)
    jit.warn_once.cache_clear()


def always(action):
    policy = Policy.untrained(host().instructions)
    policy.layers[-1][-1, NAMES.index(action)] = 10
    return policy


def choice(function):
    return list(function.choices.values())[-1]


def random(*shape, dtype=np.float32):
    return np.random.default_rng(0).normal(size=shape).astype(dtype)


def train(*words):
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    return command.main(parser.parse_args([*map(str, words)]))


def column_sums(a, scale=2):
    out = np.empty(a.shape[1], a.dtype)
    for j in range(a.shape[1]):
        total = np.float32(0)
        for i in range(a.shape[0]):
            total += a[i, j] * a[i, j]
        out[j] = scale * total
    return out


def dot(x, y):
    total = np.float32(0)
    for i in range(len(x)):
        total += x[i] * y[i]
    return total


def symmetrise(a, out):
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            out[i, j] = a[i, j] + a[j, i]


def edges(image, gain=2.0):
    soft = image[:-2] + image[1:-1] + image[2:]
    return gain * np.abs(soft[:, 1:] - soft[:, :-1])


def quotients(a, b, out):
    for j in range(a.shape[1]):
        for i in range(a.shape[0]):
            out[i, j] = a[i, j] / b[i, j]


@numba.njit(error_model="python")
def inverse(x):
    return 1 / x


def inverses(a, out):
    for i in range(len(a)):
        out[i] = inverse(a[i])


def test_the_state_tells_strides_and_sums_apart():
    counts = []
    for order in "CF":
        function = tk.jit(column_sums, policy=always("default"))
        function(np.asarray(random(3, 4), order=order))
        counts.append(dict(zip(COUNTS, choice(function).state, strict=True)))
    assert len(COUNTS) == 56
    assert [(c["strided loads"], c["contiguous loads"]) for c in counts] == [(2, 0), (0, 2)]
    assert [counts[0][name] for name in ("depth", "ordered sums", "contiguous in an outer loop")] == [2, 1, 2]


@pytest.mark.parametrize("action", ["width 16 × 4", "schedule", "outer schedule", "light schedule", "ranker's choice"])
def test_results_agree_bit_for_bit_and_llvm_is_silent(action, capfd):
    ours, plain = tk.jit(column_sums, policy=always(action)), numba.njit(column_sums)
    for shape in [(301, 70), (5, 2), (0, 40), (40, 0)]:
        assert ours(random(*shape)).tobytes() == plain(random(*shape)).tobytes()
    assert isinstance(ours, Dispatcher) and choice(ours).applied
    assert f"{action}, with probability 1.00" in ours.explain()
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("action", ["schedule", "ranker's choice"])
def test_array_code_is_fused_and_serves_other_sizes(action):
    ours = tk.jit(edges, policy=always(action))
    for shape in [(90, 70), (5, 2), (1, 40), (33, 100)]:
        image = random(*shape, dtype=float)
        assert ours(image).tobytes() == edges(image).tobytes()
    assert choice(ours).applied and "vectorise" in choice(ours).detail
    assert [choice(ours).state[COUNTS.index(name)] for name in ("array slices", "array axes", "depth")] == [5, 2, 0]


def test_the_ranker_sees_the_first_calls_sizes_and_leaves_its_arguments_alone():
    def add_rows(a, out):
        for i in range(a.shape[0]):
            for j in range(a.shape[1]):
                out[i] += a[i, j] * a[i, j]

    lanes = []
    for shape in [(2, 5000), (5000, 2)]:
        ours, out = tk.jit(add_rows, policy=always("ranker's choice"), fastmath=True), np.zeros(shape[0])
        ours(np.ones(shape), out)
        assert (out == shape[1]).all()
        lanes.append(choice(ours).detail.partition("vectorise ")[2][:1])
    assert lanes == ["j", "i"]


def test_the_forecast_is_part_of_the_state_and_leaves_no_trace(capsys):
    def noisy_sums(a, out):
        for j in range(a.shape[1]):
            for i in range(a.shape[0]):
                out[j] += a[i, j]
        out[0] += 0 * np.random.random()
        print("once")

    ours, out, before = tk.jit(noisy_sums), np.zeros(600), np.random.get_state()[1:3]
    ours(np.ones((500, 600)), out)
    assert (out == 500).all() and capsys.readouterr().out == "once\n"
    assert all(map(np.array_equal, before, np.random.get_state()[1:3]))
    assert choice(ours).state[COUNTS.index("forecast gain")] >= 4  # twice as fast


@numba.njit(fastmath=True)
def seeded(seed):
    np.random.seed(seed)


@numba.njit(fastmath=True)
def drawn():
    return np.random.random()


def test_counting_the_steps_of_a_while_loop_runs_no_compiled_helper_and_has_no_effect(capsys):
    def halved(a):
        print("once")
        for i in range(len(a)):
            while a[i] > 1:
                a[i] /= 2
        return drawn(), np.random.random()

    found, before = [], np.random.get_state()[1:3]
    for decorator in (numba.njit, tk.jit):
        seeded(1)
        found.append((ours := decorator(halved))(np.full(5000, 9.0)))
    assert found[0] == found[1] and capsys.readouterr().out == "once\n" * 2
    assert all(map(np.array_equal, before, np.random.get_state()[1:3])) and not choice(ours).refusal


def test_a_forecast_does_not_compute_what_only_compiled_code_can_afford():
    def hashed(a, base, count):
        top = base**count + sum(range(200 * count))
        for i in range(len(a)):
            a[i] = a[i] * base + top
        return a[-1]

    assert tk.jit(hashed)(np.arange(100), 1000003, 10**7) == numba.njit(hashed)(np.arange(100), 1000003, 10**7)


def test_a_ranker_that_does_not_load_is_warned_of_and_a_refusal_is_explained(monkeypatch):
    typed = tk.jit(dot, locals={"i": numba.int32})
    assert typed(np.ones(3), np.ones(3)) == 3 and "overrides types" in typed.explain()
    monkeypatch.setattr(pretrained.load_prior, "__defaults__", ("no such ranker.txt",))
    with pytest.warns(RuntimeWarning, match="no such ranker"):
        assert tk.jit(dot)(np.ones(3), np.ones(3)) == 3


def test_a_width_reorders_a_sum_only_under_fastmath_even_inside_a_caller(capfd):
    x, strict = random(1001), tk.jit(dot, policy=always("width 4"))
    caller = numba.njit(lambda x: strict(x, x))
    assert caller(x) == strict(x, x) == np.cumsum(x * x)[-1]
    assert capfd.readouterr().err == ""
    fast = tk.jit(dot, policy=always("width 4"), fastmath=True)
    assert fast(x, x) == pytest.approx(strict(x, x), rel=1e-5)
    assert "<4 x float>" in fast.inspect_llvm(fast.signatures[0])


def test_a_nest_that_raises_leaves_the_arrays_as_numba_does():
    divisors, outs = np.ones((40, 40)), np.zeros((2, 40, 40))
    divisors[3, 20] = 0
    ours = tk.jit(quotients, policy=always("schedule"))
    for function, out in zip([ours, numba.njit(quotients)], outs, strict=True):
        with pytest.raises(ZeroDivisionError):
            function(np.ones((40, 40)), divisors, out)
    assert np.array_equal(*outs) and choice(ours).applied
    quiet = tk.jit(quotients, policy=always("schedule"), error_model="numpy")
    quiet(np.ones((40, 40)), divisors, outs[0])
    assert choice(quiet).applied and outs[0, 3, 20] == np.inf


def test_a_helper_keeps_its_own_error_model():
    with pytest.raises(ZeroDivisionError):
        tk.jit(inverses, policy=always("schedule"), error_model="numpy")(np.zeros(64), np.zeros(64))


def test_bounds_checks_and_overlap_behave_as_under_njit():
    ours = tk.jit(symmetrise, policy=always("schedule"), boundscheck=True)
    with pytest.raises(IndexError):
        ours(random(40, 50), random(40, 50))
    mine, theirs = random(40, 40), random(40, 40)
    ours(mine, mine), symmetrise(theirs, theirs)
    assert choice(ours).applied and np.array_equal(mine, theirs)


def test_what_cannot_be_scheduled_still_compiles():
    adorn = tk.jit(policy=always("schedule"))

    @adorn
    def squares(n):
        for i in range(n):
            yield i * i

    @adorn
    def orderings(n):
        total = 0 if n else 1
        for _ in range(n):
            total += orderings(n - 1)
        return total

    @adorn
    def keyed(*keys):
        table = {0: 0}
        for key in keys:
            table[key] = 1
        return len(table)

    assert (list(squares(3)), orderings(4), keyed(1, 2, 2)) == ([0, 1, 4], 24, 3)
    assert adorn(lambda n: sum([i for i in range(n)]))(4) == 6  # noqa: C416


def test_signatures_and_errors_are_numbas():
    eager = tk.jit("float64[:](float32[:, ::1], int64)", policy=always("schedule"))
    with pytest.raises(numba.TypingError, match="No conversion"):
        eager(column_sums)
    eager = tk.jit(["float32[:](float32[:, ::1], int64)"], policy=always("schedule"))(column_sums)
    assert choice(eager).applied and eager(np.ones((3, 40), np.float32), 1)[0] == 3
    with pytest.raises(TypeError, match="No matching definition"):
        eager(np.ones(3), 1)
    messages = []
    for adorn in (tk.jit, numba.njit):
        with pytest.raises(numba.TypingError) as caught:
            adorn(column_sums)("text")
        messages.append(str(caught.value))
    assert messages[0] == messages[1]
    with pytest.raises(TypeError, match="already jitted"):
        tk.jit(inverse)


@pytest.mark.parametrize("fault", ["truncated", "missing", "other CPU", "state", "passes", "import"])
def test_a_fault_warns_once_and_gives_njit(fault, tmp_path, monkeypatch):
    path = tmp_path / "policy.npz"
    dataclasses.replace(always("width 4"), instructions="RVV" if fault == "other CPU" else host().instructions).save(
        path
    )
    if fault == "truncated":
        path.write_bytes(path.read_bytes()[:2000])
    elif fault == "missing":
        path.unlink()
    elif fault == "import":
        monkeypatch.setitem(sys.modules, pipeline.__name__, None)
    elif fault != "other CPU":
        monkeypatch.setattr(pipeline, {"state": "read_state", "passes": "hintable_passes"}[fault], None)
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert [tk.jit(lambda x: x + 1, policy=path)(n) for n in (1, 2)] == [2, 3]
    assert len(caught) == 1 and "as numba.njit does" in str(caught[0].message)


def test_the_cache_holds_each_policy_apart(tmp_path, monkeypatch):
    file = tmp_path / "cached_loops.py"
    file.write_text("def double(x):\n    for i in range(len(x)):\n        x[i] *= 2\n", "utf-8")
    module = importlib.util.module_from_spec(spec := importlib.util.spec_from_file_location(file.stem, file))
    monkeypatch.setitem(sys.modules, file.stem, module)
    spec.loader.exec_module(module)
    numba.njit(module.double, cache=True)(np.ones(50))
    hits = []
    for action in ("schedule", "schedule", "width 4"):
        function, x = tk.jit(module.double, policy=always(action), cache=True), np.ones(50)
        function(x)
        hits.append((sum(function.stats.cache_hits.values()), x.sum()))
    assert hits == [(0, 100), (1, 100), (0, 100)]


def test_the_shipped_policies():
    assert shipped("RVV") is None and shipped("NEON").fingerprint == shipped("AVX2").fingerprint
    assert all(file.stat().st_size < 20_000 for file in Path(jit.__file__).with_name("policies").iterdir())
    timings = load_timings("unseen-avx2")  # the tables of plain loops have neither forecasts nor the ranker's actions
    for instructions in ("AVX2", "AVX-512"):
        policy = shipped(instructions)
        assert policy.instructions == instructions
        score = evaluation.score(timings, policy.decide(timings.states))
        assert score["geometric mean"] > 2 and score["no regression"] > 0.95
        assert policy.decide(np.zeros(len(COUNTS))) == 0


def test_the_tables_match_the_suite_and_the_compiler():
    programs = suite()
    timings = load_timings("generated-avx2")
    assert set(timings.names) == {program.name for program in programs}
    assert not any("wrong" in row["seconds"].values() for row in timings.about["programs"].values())
    for program in programs[1::45]:
        types = tuple(map(numba.typeof, program.cases()[0]))
        now, then = compiled(program, None, types, 0, {})[1].state, timings.about["programs"][program.name]["state"]
        assert list(now[: -len(FORECASTS)]) == then[: -len(FORECASTS)]  # the forecasts depend on the CPU


def test_a_generated_program_can_be_timed_in_a_worker(tmp_path):
    (program,) = suite(range(23, 24))
    assert recording.record([program], tmp_path / "table.json.gz", [0]) == 0
    assert load_timings(tmp_path / "table.json.gz").names == [program.name]


def test_old_evidence_fades():
    fresh, stale = QTable(rate=0.5, discount=0.5), QTable(rate=0.5, discount=0.5)
    for table, now in [(fresh, 1), (stale, 3)]:
        table.update((), 1, 2.0, 0)
        table.update((), 1, 1.0, now)
    assert fresh.entries[(), 1][0] == pytest.approx(4 / 3) and stale.entries[(), 1][0] == pytest.approx(10 / 9)
    assert fresh.boltzmann([0, 1], temperature=1)[1][0] == pytest.approx([3 / 7, 4 / 7])


def test_the_policy_gains_on_families_that_it_never_saw():
    timings = load_timings("avx512")
    for unseen in evaluation.folds(timings):
        assert not set(timings.families[unseen]) & set(timings.families[~unseen])
    score = evaluation.score(timings, evaluation.held_out(timings, iterations=12)[-1])
    assert score["geometric mean"] > 1.25 and score["no regression"] > 0.85


def test_training_resumes_exactly_and_learns_from_a_log(tmp_path):
    train(tmp_path / "whole", "--table", "avx2", "--iterations", 4)
    train(tmp_path / "parts", "--table", "avx2", "--iterations", 2)
    train(tmp_path / "parts", "--table", "avx2", "--more", 2)
    train(tmp_path / "logged", "--log", tmp_path / "whole", "--iterations", 0)
    assert len({Policy.load(tmp_path / name / "policy.npz").fingerprint for name in ("whole", "parts", "logged")}) == 1


def test_training_on_ones_own_functions_live(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import numpy as np\nfrom toolkit.heuristic.benchmark import Benchmark\n"
        "def double(x):\n    for i in range(len(x)):\n        x[i] *= 2\n"
        "PROGRAMS = [Benchmark('double', double, lambda: [(np.ones(10),), (np.ones(999),)])]\n",
        "utf-8",
    )
    assert train(tmp_path / "live", "--programs", tmp_path / "mine.py", "--live", "--iterations", 1) == 0
    (((state, action, reward),),) = Training.load(tmp_path / "live").log
    assert state[COUNTS.index("contiguous stores")] == 1 and action > 0 and reward > 0
    train(tmp_path / "once", "--programs", tmp_path / "mine.py", "--widths", "--iterations", 1)
    speedups = load_timings(tmp_path / "once" / "timings.json.gz").speedups[0]
    assert np.flatnonzero(speedups[:8] > 0).tolist() == list(WIDTHS)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--table", "nothing"], "There is no table"),
        (["--table", "avx2", "--live"], "neither"),
        (["--table", "numba-0.63.1"], "lacks some"),
        (["--programs", "nothing.py"], "PROGRAMS"),
        (["--iterations", 0], "nothing to learn"),
    ],
)
def test_the_command_names_what_is_wrong(words, message, tmp_path):
    with pytest.raises(tk.LooplabError, match=message):
        train(tmp_path / "out", *words)
