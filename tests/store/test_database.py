import math
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from toolkit.core.errors import LooplabError
from toolkit.core.task import Trial
from toolkit.store import connection
from toolkit.store.database import Store, StoreError
from toolkit.store.home import home as find_home

KNOBS = {"x": (1, True, 2.5, None, (1, ("a", None)), "'); DROP TABLE runs; --")}
WRITER = """
import sys
from toolkit.core.task import Trial
from toolkit.store.database import Store
store = Store()
run = store.begin("shared", task_name="f", identity={}, knobs={}, sizes={}, details={})
for x in range(int(sys.argv[1])):
    store.append(run.id, Trial({"x": x}, 1.0 + x))
    print(x, flush=True)
"""
VERSION_1 = """
PRAGMA application_id = 1282371440;
PRAGMA user_version = 1;
CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE, task_name TEXT NOT NULL, identity TEXT NOT NULL,
    knobs TEXT NOT NULL, sizes TEXT NOT NULL, details TEXT NOT NULL, kernel_key TEXT, created TEXT NOT NULL,
    finished INTEGER, result TEXT, module TEXT);
CREATE TABLE trials (
    id INTEGER PRIMARY KEY, run_id INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE, digest BLOB NOT NULL,
    config TEXT NOT NULL, seconds REAL, status TEXT NOT NULL, message TEXT NOT NULL, elapsed REAL NOT NULL,
    predicted REAL, UNIQUE (run_id, digest));
CREATE INDEX runs_by_kernel ON runs (kernel_key, finished);
CREATE INDEX trials_by_run ON trials (run_id);
INSERT INTO runs VALUES (1, 'old', 'f', '{"kind":"f"}', '{"x":[1,[2,3]]}', '{"n":8}', '{}', 'key',
    '2026-01-02T03:04:05+00:00', 1, '{"seconds":0.5}', 'def f(): ...');
INSERT INTO trials VALUES (1, 1, x'049eb1a1dd029090368784f0af9ae0ce', '{"x":1}', 0.5, 'ok', '', 1.0, NULL);
INSERT INTO trials VALUES (2, 1, x'02', '{"x":[2,3]}', NULL, 'crash', 'signal 11', 2.0, -0.25);
"""


@pytest.fixture
def store():
    with Store() as store:
        yield store


def begin(store, name="run", identity=None, **options):
    identity = identity or {"kind": "f"}
    return store.begin(name, task_name="f", identity=identity, knobs=KNOBS, sizes={"n": 8}, details={}, **options)


def test_a_run_resumes_with_every_kind_of_value(store):
    trials = [Trial({"x": x}, 0.1 * i, elapsed=float(i), predicted=-1.5) for i, x in enumerate(KNOBS["x"])]
    trials[2] = Trial.failed({"x": 2.5}, "crash", "é\0\n")
    run = begin(store)
    assert all(store.append(run.id, trial) for trial in trials)
    assert not store.append(run.id, Trial({"x": 1}, 9.0))
    with Store() as other:
        resumed = begin(other)
    assert repr((resumed.id, resumed.knobs, resumed.trials)) == repr((run.id, KNOBS, trials))
    (summary,) = store.runs()
    assert (summary.name, summary.task, summary.trials, summary.best, summary.sizes) == ("run", "f", 6, 0.0, {"n": 8})


def test_another_identity_is_refused_with_the_difference(store):
    begin(store, identity={"source": "a\nb = 1\nc", "sizes": {"n": 8}, "types": ("f4",), "nan": math.nan})
    with pytest.raises(LooplabError) as caught:
        begin(store, identity={"nan": math.nan, "source": "a\nb = 2\nc", "sizes": {"n": 9}, "types": ("f4",)})
    assert ": line 2 of source was 'b = 1' and is now 'b = 2'; sizes.n was 8 and is now 9. " in str(caught.value)
    assert not isinstance(caught.value, StoreError)


def test_winners_are_the_finished_runs_latest_first(store):
    begin(store, "f-2")
    first, second, _ = (begin(store, None, kernel_key="key") for _ in range(3))
    store.finish(second.id, result={"seconds": 2.0})
    store.finish(first.id, result={"seconds": 1.0}, module="source")
    found = [(run.name, run.result, run.module) for run in store.winners("key")]
    assert found == [("f-3", {"seconds": 1.0}, "source"), ("f-4", {"seconds": 2.0}, None)]
    assert store.winners("other") == []


def test_deleting_takes_the_trials_and_stops_a_writer(store):
    run = begin(store, "matmul")
    store.append(run.id, Trial({"x": 1}, 1.0))
    with pytest.raises(LooplabError, match="nearest names are 'matmul'"):
        store.delete("matmull")
    store.delete("matmul")
    assert begin(store, "matmul").trials == []
    with pytest.raises(StoreError, match="deleted"):
        store.append(run.id, Trial({"x": 1}, 1.0))
    with pytest.raises(StoreError, match="deleted"):
        store.finish(run.id, result={})


def test_reading_creates_nothing(store, home):
    assert (store.runs(), store.winners("key"), find_home()) == ([], [], home)
    for method in (store.load, store.delete):
        with pytest.raises(LooplabError, match="no runs yet"):
            method("run")
    assert not home.exists()


@pytest.mark.parametrize("name", ["", " ", 3, "a\nb"])
def test_a_bad_name_is_refused(store, name):
    with pytest.raises(LooplabError, match="name must be"):
        begin(store, name)


def test_threads_share_a_store(store):
    run = begin(store)
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(lambda x: store.append(run.id, Trial({"x": x % 10}, 1.0)), range(30))) == 10


def test_processes_resume_one_name_and_a_kill_loses_nothing(store):
    command = [sys.executable, "-c", WRITER]
    with (
        subprocess.Popen([*command, "30"], stdout=subprocess.DEVNULL) as other,
        subprocess.Popen([*command, "100000"], stdout=subprocess.PIPE) as killed,
    ):
        reported = [killed.stdout.readline() for _ in range(40)]
        killed.kill()
        reported += killed.stdout.readlines()
    stored = [trial.config["x"] for trial in store.load("shared").trials]
    assert other.returncode == 0
    assert stored == list(range(len(stored)))
    assert len(stored) - len(reported) in (0, 1)


def test_a_version_1_store_opens(store, home):
    home.mkdir()
    with closing(sqlite3.connect(store.path)) as sql:
        sql.executescript(VERSION_1)
    run = begin(store, "old")
    assert (run.knobs, run.result, run.module) == ({"x": (1, (2, 3))}, {"seconds": 0.5}, "def f(): ...")
    assert run.trials == [
        Trial({"x": 1}, 0.5, elapsed=1),
        Trial({"x": (2, 3)}, math.inf, "crash", "signal 11", 2, -0.25),
    ]
    assert [store.append(run.id, Trial({"x": x}, 1.0)) for x in (1, 4)] == [False, True]


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        ("PRAGMA user_version = 2", "newer Looplab"),
        ("PRAGMA application_id = 7", "another program"),
        ("UPDATE runs SET knobs = '{'", "damaged"),
        ("DROP TABLE trials", "damaged"),
        (lambda content: content[:5000], "damaged"),
        (lambda content: b"not a database" * 100, "damaged"),
    ],
)
def test_a_store_that_cannot_be_used_is_left_as_it_was(store, harm, words):
    begin(store)
    store.close()
    if callable(harm):
        store.path.write_bytes(harm(store.path.read_bytes()))
    else:
        with closing(sqlite3.connect(store.path, isolation_level=None)) as sql:
            sql.execute(harm)
    before = store.path.read_bytes()
    for use in (lambda: begin(store), lambda: store.load("run")):
        with pytest.raises(StoreError, match=words):
            use()
    assert store.path.read_bytes() == before


@pytest.mark.parametrize(("pragma", "words"), [("max_page_count = 1", "disk is full"), ("query_only = 1", "read-only")])
def test_a_failed_write_changes_nothing(store, pragma, words):
    run = begin(store)
    before = store.path.read_bytes()
    with store._database.reading() as sql:
        sql.execute(f"PRAGMA {pragma}")
    with pytest.raises(StoreError, match=words):
        store.append(run.id, Trial.failed({"x": 1}, "error", "long" * 10_000))
    assert store.path.read_bytes() == before
    assert store.load("run").trials == []


def test_a_locked_store_says_so_and_recovers(store, monkeypatch):
    monkeypatch.setattr(connection, "BUSY_SECONDS", 0.01)
    run = begin(store)
    with closing(sqlite3.connect(store.path, isolation_level=None)) as reader:
        reader.execute("BEGIN").execute("SELECT * FROM runs").fetchall()
        with pytest.raises(StoreError, match="locked by another process"):
            store.append(run.id, Trial({"x": 1}, 1.0))
    assert store.append(run.id, Trial({"x": 1}, 1.0))


def test_a_home_that_is_a_file_is_named(store, home):
    home.touch()
    with pytest.raises(StoreError, match="LOOPLAB_HOME"):
        begin(store)
