"""This machine as a shared resource: how many workers fit, and whose turn it is."""

from __future__ import annotations

import contextlib
import functools
import getpass
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock
import psutil

from toolkit.core.errors import LooplabError
from toolkit.measuring.process import Abandoned

MOST_WORKERS = 8  # timing is serial, so more would mostly wait
COPIES = 9  # of its arguments in a worker: as sent, live, two cases' inputs, results and slack, and a comparison
WORKER_BYTES = 400 << 20


def worker_count(argument_bytes: int) -> int:
    """As many workers as there are cores, or as fit in memory."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    free = psutil.virtual_memory().available
    if COPIES * argument_bytes > free:
        raise LooplabError(
            f"The arguments take {argument_bytes / 1e9:.3g} GB, a worker needs {COPIES} times that, and "
            f"{free / 1e9:.3g} GB are free. Tune on smaller arguments; the schedule serves larger ones too."
        )
    return max(min(cores, MOST_WORKERS, free // (COPIES * argument_bytes + WORKER_BYTES)), 1)


@functools.cache
def _locks() -> tuple[filelock.BaseFileLock, filelock.BaseFileLock]:
    try:
        user = getpass.getuser()
    except (OSError, KeyError):
        user = "user"
    stem = Path(tempfile.gettempdir()) / f"looplab-{''.join(filter(str.isalnum, user))}"
    return filelock.FileLock(f"{stem}.queue"), filelock.FileLock(f"{stem}.lock")


@contextlib.contextmanager
def turn(abandoned: Callable[[], bool] = lambda: False) -> Iterator[None]:
    """Have the machine to oneself among this user's Looplab threads and processes: to time, compile or draw."""
    queue, lock = _locks()

    def wait_for(wanted: filelock.BaseFileLock) -> None:
        while True:
            with contextlib.suppress(filelock.Timeout):
                wanted.acquire(timeout=0)
                return
            if abandoned():
                raise Abandoned
            time.sleep(0.01)

    # Whoever waits holds the queue, so that one who has just had a turn cannot take the next as well.
    with contextlib.nullcontext() if lock.is_locked else contextlib.ExitStack() as stack:
        if stack is not None:
            wait_for(queue)
            stack.callback(queue.release)
        wait_for(lock)
    try:
        yield
    finally:
        lock.release()
