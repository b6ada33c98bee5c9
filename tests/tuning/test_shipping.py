"""The file of winners, and the command that checks it."""

import collections
import gc
import importlib
import json
import os
import subprocess
import sys
import warnings

import numpy as np
import pytest
from harness import crowned, function_from

import toolkit as tk
from toolkit import cli
from toolkit.loops.target import AVX2, host
from toolkit.tuning import shipping
from toolkit.tuning.importing import imported
from toolkit.tuning.winners import LOADED

SUMS = """
import toolkit as tk
from .units import GAIN

@tk.kernel
def total(x):
    s = 0.0
    for i in range(len(x)):
        s += GAIN * x[i]
    return s

@tk.kernel
def twice(x):
    return total(x) + total(x)
"""
X = np.arange(1000.0)


def unload():
    for name in [name for name in sys.modules if name.startswith("shipped")]:
        del sys.modules[name]
    shipping.KERNELS.clear()
    gc.collect()


@pytest.fixture(autouse=True)
def alone(tmp_path, monkeypatch):
    """No other test's kernels count as imported, and this test's files serve no other."""
    others = dict(shipping.KERNELS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    shipping.KERNELS.clear()
    yield
    unload()
    LOADED.clear()
    shipping.KERNELS.update(others)


@pytest.fixture
def file(tmp_path, monkeypatch):
    """The winners of a package that is not imported, with an empty store."""
    (tmp_path / "shipped").mkdir()
    for name, text in {"__init__": "", "units": "GAIN = 2.0\n", "sums": SUMS}.items():
        (tmp_path / "shipped" / f"{name}.py").write_text(text)
    for size in (1000, 30):
        crowned(sums().total, X[:size])
    path = tk.save_winners("winners.json")
    unload()
    monkeypatch.setenv("LOOPLAB_HOME", str(tmp_path / "empty"))
    return path


def sums():
    return importlib.import_module("shipped.sums")


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))


def test_the_file_is_sorted_and_saved_again_without_a_change(file):
    text = file.read_text()
    entries = json.loads(text)["winners"]
    assert [(e["kernel"], e["shapes"]) for e in entries] == [("shipped.sums:total", [[n]]) for n in (30, 1000)]
    assert tk.save_winners(file).read_text() == text  # its kernels are not imported
    assert tk.load_winners(file) == 2
    assert sums().total.status(X[:40]).run == "winners.json, line 5" and sums().twice(X) == 4 * X.sum()
    assert "tuned_total" in sums().twice.server.with_winners(sums().twice.present_source()).winners
    assert tk.save_winners(file).read_text() == text


def test_kernels_in_use_take_up_the_winners(file):
    assert sums().total(X) == 2 * X.sum() and not sums().total.status(X).tuned
    tk.load_winners(file)
    assert repr(sums().total.status(X)) == "total runs the winner in winners.json, line 18."


def test_another_cpu_needs_no_search_and_no_store_and_a_second_start_no_compiler(file):
    file.write_text(file.read_text().replace(host().cpu, "Another CPU"))
    code = (
        "import sys, numpy as np, toolkit as tk; tk.load_winners('winners.json'); from shipped.sums import total\n"
        "assert total(np.ones(777)) == 1554\n"
        "heavy = {'pandas', 'lightgbm', 'matplotlib', 'sklearn', 'IPython', 'toolkit.loops.program'}\n"
        "print(*heavy & set(sys.modules), end=''); assert total.status(np.ones(777)).tuned"
    )
    loaded, command = [], [sys.executable, "-W", "error::UserWarning", "-c", code]
    for home in (file / "no folder", "cache", "cache"):
        settings = (AVX2 if host().instructions == "AVX-512" else {}) | {"LOOPLAB_HOME": str(home)}
        loaded.append(subprocess.check_output(command, env=os.environ | settings, text=True))
    assert loaded == ["toolkit.loops.program", "toolkit.loops.program", ""]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('      "threads"', '<<<<<<< HEAD\n      "threads"', "winners.json, line 10, has a merge marker"),
        ('"shapes": [[30]],', '"shapes": [[30]', "winners.json, line 8, is damaged"),
        ("[[1000]]", "[[-1]]", 'line 18, is damaged: the winner\'s "shapes"'),
        ('winners": 1', 'winners": 2', "version 2, and this Looplab reads 1"),
        ("looplab winners", "others", "not a file of winners"),
    ],
)
def test_a_file_that_cannot_be_used_is_named_and_left_alone(file, old, new, message, capsys):
    edit(file, old, new)
    with pytest.warns(UserWarning, match=message):
        assert tk.load_winners(file) == 0
    assert sums().total(X) == 2 * X.sum()
    assert cli.main(["check"]) == 1 and message in capsys.readouterr().err
    with pytest.raises(tk.LooplabError, match="Nothing was saved"):
        tk.save_winners(file)


@pytest.mark.parametrize("early", [False, True])
def test_an_edit_ends_a_winner_with_a_message(file, early, capsys):
    edit(file.parent / "shipped" / "sums.py", "    s = 0.0", '    """A sum."""\n    s = 0.0  # so far')
    assert cli.main(["check", "winners.json"]) == 0 and "2 of 2 winners fit" in capsys.readouterr().out
    unload()
    edit(file.parent / "shipped" / "units.py", "2.0", "3.00")
    with pytest.warns(UserWarning, match=r"line (5|18): the winner of shipped.sums:total is not used.*edited"):
        if early:
            sums()
        tk.load_winners(file)
        assert sums().total(X[:30]) == 3 * X[:30].sum()
    assert cli.main(["check"]) == 1 and "winners.json, line 18: shipped.sums:total" in capsys.readouterr().out
    crowned(sums().total, X)
    assert len(json.loads(tk.save_winners(file).read_text())["winners"]) == 1 and cli.main(["check"]) == 0


def test_the_check_fails_for_a_function_that_is_gone(file, capsys):
    edit(file.parent / "shipped" / "sums.py", "def total", "def renamed")
    assert cli.main(["check", "--json"]) == 1
    assert "no longer has it" in json.loads(capsys.readouterr().out)[0]["reason"]


def test_nothing_in_a_file_is_run(file):
    document, code = json.loads(file.read_text()), "open('ran', 'w')"
    first, second = document["winners"]
    first["types"], second["config"] = [code], dict.fromkeys([*second["config"], code], code)
    file.write_text(json.dumps(document))
    tk.load_winners(file)
    with warnings.catch_warnings(action="ignore"):
        assert sums().twice(X) == 4 * X.sum()
    assert not os.path.exists("ran")


Grid = collections.namedtuple("Grid", "cells step")


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        (
            "def kernel(g, z):\n    for i in range(len(g.cells)):\n        g.cells[i] *= g.step * z.real\n",
            (Grid(X + 0, 1.0), 1j),
        ),
        ("def kernel(x, c):\n    return (x * c).max(axis=0)\n", (np.ones((50, 40), "f4"), np.float64(2))),
    ],
)
def test_code_is_generated_for_the_arguments_that_were_tuned(text, arguments, tmp_path, monkeypatch):
    kernel = tk.kernel(function_from(text))
    module = crowned(kernel, *arguments)
    monkeypatch.setenv("LOOPLAB_HOME", str(tmp_path / "empty"))
    tk.load_winners(tk.save_winners("winners.json"))
    fresh, types = tk.kernel(kernel.py_func), kernel.types_of(arguments)
    assert fresh.server.text(fresh.server.choice(types, None), types) == module


def test_the_command_tunes_a_function_of_a_package(file):
    file.unlink()
    where = "shipped.sums:total"
    assert imported("shipped/sums.py") is sums()
    assert (
        cli.main(["tune", where, "float64[5000]", "--trials", "1", "--searcher", "random", "--winners", file.name]) == 0
    )
    assert [entry["kernel"] for entry in json.loads(file.read_text())["winners"]] == ["shipped.sums:total"]
    assert cli.main(["tune", "shipped.absent:total"]) == 1
