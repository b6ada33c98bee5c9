"""The workbench in real JupyterLab, on loopback. Set LOOPLAB_SCREENSHOTS to a folder to keep pictures of it."""

import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import psutil
import pytest

from toolkit.measuring.machine import worker_count

api = pytest.importorskip("playwright.sync_api", reason="the browser tests need Playwright: pip install playwright")
expect = api.expect
BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome", "chrome"))), None)
pytestmark = pytest.mark.skipif(BROWSER is None, reason="the browser tests need Chromium on PATH")

CELLS = {
    "task": "import toolkit as tk\ntask = tk.kernels.matmul.task(*tk.kernels.matmul.example(m=256, n=256, k=256))",
    "explorer": "explorer = tk.viz.Explorer(task, {'rows': 1, 'vectors': 1, 'tile_k': 64, 'tile_j': 128})\nexplorer",
    "dashboard": "dashboard = tk.viz.Dashboard(task, trials=2000, explorer=explorer)\ndashboard",
    "other": "print('state:', dashboard.state, len(dashboard.run.trials))",
    "race": "tk.viz.Race(task, [tk.Guided(), tk.Random()], trials=8, explorer=explorer)",
    "landscape": "tk.viz.Landscape(tk.load_dataset('matmul'), 'rows', 'vectors', trials=30)",
}


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


class Lab:
    def __init__(self, page, server):
        self.page, self.server = page, server

    def command(self, name, **arguments):
        self.page.evaluate("([n, a]) => jupyterapp.commands.execute(n, a).then(() => null)", [name, arguments])

    def run(self, name):
        """Run a cell, and return its output."""
        index = list(CELLS).index(name)
        self.page.evaluate("index => { jupyterapp.shell.currentWidget.content.activeCellIndex = index }", index)
        self.command("notebook:run-cell")
        return self.output(name)

    def output(self, name):
        return self.page.locator(".jp-Cell").nth(list(CELLS).index(name)).locator(".jp-OutputArea")

    def workers(self):
        found = set()
        for process in psutil.Process(self.server.pid).children(recursive=True):
            try:
                found |= {process} if "toolkit.measuring.worker" in process.cmdline() else set()
            except psutil.Error:
                continue
        return found

    def look_at(self, output, name):
        """Nothing sticks out or lacks a label at a laptop's width."""
        panel = output.locator(".looplab").first
        expect(panel.locator(".looplab-stale")).to_have_count(0)
        assert panel.evaluate("panel => panel.scrollWidth <= panel.clientWidth + 1")
        for control in panel.locator(".widget-slider, .widget-dropdown, .widget-text").all():
            label = control.locator("label").first
            assert label.inner_text().strip()
            assert label.evaluate("label => label.scrollWidth <= label.clientWidth + 1"), label.inner_text()
        if folder := os.environ.get("LOOPLAB_SCREENSHOTS"):
            for theme in ("Dark", "Light"):
                self.command("apputils:change-theme", theme=f"JupyterLab {theme}")
                expect(self.page.locator("body")).to_have_attribute("data-jp-theme-name", f"JupyterLab {theme}")
                expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)
                panel.screenshot(path=Path(folder, f"{name}-{theme.lower()}.png"))


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder, token = tmp_path_factory.mktemp("lab"), secrets.token_hex()
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    cells = [nbformat.v4.new_code_cell(code) for code in CELLS.values()]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), folder / "workbench.ipynb")
    settings = folder / "JUPYTERLAB_SETTINGS_DIR" / "@jupyterlab"
    for plugin, values in {
        "notebook-extension/tracker": '{"windowingMode": "none"}',
        "apputils-extension/notification": '{"fetchNews": "false", "checkForUpdates": false}',
    }.items():
        (settings / plugin).parent.mkdir(parents=True)
        (settings / f"{plugin}.jupyterlab-settings").write_text(values, "utf-8")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    homes = ["LOOPLAB_HOME", "IPYTHONDIR", "JUPYTERLAB_SETTINGS_DIR", "JUPYTERLAB_WORKSPACES_DIR"]
    homes += ["JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"]
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", f"--port={port}", "--port-retries=0"]
    options += ["--expose-app-in-browser", "--LabApp.extension_manager=readonly"]
    log = folder / "server.log"
    with log.open("wb") as stream:
        server = subprocess.Popen(
            [sys.executable, "-m", "jupyterlab", *options],
            cwd=folder,
            env=os.environ | {name: str(folder / name) for name in homes} | {"JUPYTER_TOKEN": token},
            stdout=stream,
            stderr=stream,
        )
    try:
        with api.sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=BROWSER, args=["--disable-gpu", "--disable-quic"])
            until(lambda: b"is running at" in log.read_bytes() or server.poll() is not None)
            assert server.poll() is None, log.read_text("utf-8")
            pictured = bool(os.environ.get("LOOPLAB_SCREENSHOTS"))
            size = {"width": 1366, "height": 1200 if pictured else 768}
            page = browser.new_page(viewport=size, device_scale_factor=1.5 if pictured else 1)
            expect.set_options(timeout=60_000)
            page.goto(f"http://127.0.0.1:{port}/lab/tree/workbench.ipynb?token={token}")
            page.wait_for_function(
                "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'",
                timeout=90_000,
            )
            opened = Lab(page, server)
            opened.run("task")
            expect(opened.run("explorer")).to_contain_text("Attempt 1:")
            yield opened
            browser.close()
    finally:
        for process in [*psutil.Process(server.pid).children(recursive=True), server] if server.poll() is None else []:
            process.kill()
        server.wait()


def test_a_dragged_slider_is_measured_once_where_it_comes_to_rest(lab):
    output, mouse = lab.output("explorer"), lab.page.mouse
    slider = output.locator(".widget-slider", has_text="rows")
    slider.locator(".noUi-handle").hover()
    track = slider.locator(".noUi-base").bounding_box()
    mouse.down()
    for position in range(1, 6):
        mouse.move(track["x"] + track["width"] * position / 11, track["y"])
        time.sleep(0.2)
    mouse.up()
    expect(output).to_contain_text("keep 6 rows")
    expect(output).to_contain_text("Attempt 2:")
    output.locator(".widget-slider", has_text="vectors").locator(".noUi-handle").press("ArrowRight")
    expect(output).to_contain_text("Attempt 3:")
    expect(output).to_contain_text("NumPy")
    expect(output.locator("img")).to_have_count(2)
    lab.look_at(output, "explorer")
    output.get_by_label("Recall").select_option(index=1)
    expect(output).to_contain_text("Attempt 2:")
    expect(output).to_contain_text("as 1 vector of")


def test_a_search_grows_its_curve_beside_other_cells_and_stops(lab):
    output = lab.run("dashboard")
    output.get_by_role("button", name="Start").click()
    first = output.locator("img").get_attribute("src", timeout=60_000)
    expect(output.locator("img")).not_to_have_attribute("src", first)
    expect(lab.run("other")).to_contain_text("state: running")
    if os.environ.get("LOOPLAB_SCREENSHOTS"):
        expect(output).to_contain_text(re.compile(r"Searching: [5-9]\d trials"))
    output.get_by_role("button", name="Pause").click()
    expect(output).to_contain_text("Paused:")
    output.get_by_role("button", name="Resume").click()
    output.get_by_role("button", name="Stop").click()
    expect(output).to_contain_text("Stopped after")
    count = re.search(r"Stopped after (\d+)", output.inner_text())[1]
    expect(lab.run("other")).to_contain_text(f"state: idle {count}")
    lab.look_at(output, "dashboard")
    output.get_by_role("button", name="Send best to explorer").click()
    expect(output).to_contain_text("now in the explorer")


def test_a_race_takes_in_the_explorers_attempts(lab):
    output = lab.run("race")
    output.get_by_role("button", name="Start").click()
    expect(output).to_contain_text("Finished")
    expect(output).to_contain_text(re.compile(r"After \d tr(y|ies) each, you"))
    expect(output.locator("tr", has_text="of 8")).to_have_count(2)
    lab.look_at(output, "race")


def test_the_landscape_follows_its_slider(lab):
    output = lab.run("landscape")
    expect(output).to_contain_text("Trial 15:")
    output.locator(".noUi-handle").press("ArrowLeft")
    expect(output).to_contain_text("Trial 14:")
    lab.look_at(output, "landscape")
    output.locator(".widget-play button").first.click()
    expect(output).to_contain_text(re.compile(r"Trial (1[6-9]|[23]\d):"))
    output.locator(".widget-play button").first.click()


def test_no_worker_outlives_its_cell_or_the_notebooks_kernel(lab):
    old = lab.workers()
    assert old
    expect(lab.run("explorer")).to_contain_text("Attempt 1:")
    new = lab.workers()
    assert new and len(new) <= 2 * worker_count(0)  # the cell's own, and the idle ones that are kept for the next
    lab.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel().then(() => null)")
    until(lambda: not any(worker.is_running() and worker.status() != "zombie" for worker in new))
