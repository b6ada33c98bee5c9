"""The repository as a whole: its notebooks, its docs' examples, its datasets and its declarations."""

import re
import shutil
import subprocess
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path

import nbformat
import numpy as np
import pytest

import toolkit as tk
from toolkit.experiments.course import execute
from toolkit.experiments.recorder import template_task
from toolkit.features.statistics import NAMES, loop_statistics
from toolkit.store.datasets import load_datasets

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
EXAMPLE = re.compile(r"(?<!<!-- not run -->\n)```python\n(.*?)```", re.DOTALL)
PAGES = [
    path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if EXAMPLE.search(path.read_text("utf-8"))
]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_and_its_answers_run_and_rebuild_their_figures(path, tmp_path):
    written = nbformat.read(path, 4)
    notebook = execute(path, {"LOOPLAB_QUICK": "1", "LOOPLAB_FIGURES": str(tmp_path)}, answers=True)
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")
    verdicts = re.findall(r"<b>(Right|Not right|Not answered yet)\.</b>", str(notebook.cells[len(written.cells) :]))
    assert set(verdicts) <= {"Right"}, "a folded answer fails its own check"
    committed = {figure.name for figure in (ROOT / "figures").glob(f"{path.stem[:3]}*")}
    assert {figure.name for figure in tmp_path.glob("*.p??")} == committed


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.stem)
def test_a_pages_examples_run(path, tmp_path):
    code = "\n".join(EXAMPLE.findall(path.read_text("utf-8")))
    if ("cc" in code.split('"') and not shutil.which("cc")) or ("neural" in code and not find_spec("jax")):
        pytest.skip("needs a C compiler or the extra `neural`")
    (tmp_path / "example.py").write_text(re.sub(r"seconds=\d\d\b", "seconds=3", code), "utf-8")
    done = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]


def test_links_between_pages_lead_somewhere():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("[!.]*/*.md"), *NOTEBOOKS]
    links = [
        (page, link)
        for page in pages
        for link in re.findall(r"\]\(([\w./-]+\.\w+)(?:#[\w-]+)?\)", page.read_text("utf-8"))
    ]
    assert links and [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_the_gallery_shows_every_figure():
    gallery = (ROOT / "figures" / "README.md").read_text("utf-8")
    assert [path.name for path in (ROOT / "figures").glob("*.png") if f"({path.name})" not in gallery] == []


@pytest.mark.parametrize("group", ["spaces", "corpus", "sizes", "live"])
def test_recorded_schedules_still_load(group):
    """The template still gives the recorded loops and knobs, and a recorded row still gives source and features."""
    datasets = load_datasets(group)
    assert datasets
    for dataset in datasets[:: 1 + 2 * (group == "corpus")]:
        task = template_task(dataset.about).on(target=dataset.space.target)
        assert task.space.summaries == dataset.space.summaries, dataset.name
        points = task.space.points(trial.config for trial in dataset.trials)
        assert task.space.allows(points).all() and "def " in task.source(dataset.trials[0].config)
        features = loop_statistics(task.space, points)
        assert features.shape == (len(points), len(NAMES)) and np.isfinite(features).all()


def test_the_whole_spaces_have_1500_configurations_each():
    assert all(len(tk.load_dataset(name).trials) >= 1500 for name in ("matmul", "convolution", "stencil"))


def test_the_conda_environment_lists_the_same_dependencies():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    declared = project["dependencies"] + project["optional-dependencies"]["lab"]
    listed = re.findall(r"^  - (\S+>=\S+)$", (ROOT / "environment.yml").read_text("utf-8"), re.MULTILINE)
    assert sorted(listed[1:]) == sorted(declared)


def test_importing_the_package_loads_nothing_heavy():
    program = (
        "import sys, toolkit; print(sorted({'numba', 'lightgbm', 'pandas', 'matplotlib', 'numpy'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


def test_every_public_name_exists_and_is_documented():
    reference = (ROOT / "docs" / "interface.md").read_text("utf-8")
    assert [name for name in tk.__all__ if not getattr(tk, name).__doc__ or f"tk.{name}" not in reference] == []
