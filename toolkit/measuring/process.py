"""The parent's handle on one worker process."""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from toolkit.core.task import Status


class Failure(Exception):
    """A request that got no answer, or an exception for one."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status, self.message = status, message


class Abandoned(Exception):
    """The caller no longer wants the answer: time is up, or it was told to stop."""


class Worker:
    def __init__(self, threads: int) -> None:
        path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)  # where the user's modules are found
        self.process = subprocess.Popen(
            [sys.executable, "-m", "toolkit.measuring.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if os.environ.get("LOOPLAB_WORKER_OUTPUT") else subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": str(threads)},
        )
        self.answers: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        self.requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self.built: set[str] = set()
        threading.Thread(target=read_answers, args=(self.process.stdout, self.answers), daemon=True).start()
        threading.Thread(target=write_requests, args=(self.process.stdin, self.requests), daemon=True).start()
        self.close = weakref.finalize(self, end, self.process, self.requests)

    @property
    def alive(self) -> bool:
        return self.close.alive and self.process.poll() is None

    def send(self, method: str, *arguments: Any) -> None:
        self.requests.put(pickle.dumps((method, *arguments)))

    def receive(self, seconds: float, abandoned: Callable[[], bool] = lambda: False) -> Any:
        """The answer to the oldest request. Without one in time the worker is ended, since it cannot be interrupted."""
        deadline, kind = time.monotonic() + seconds, ""
        try:
            while not kind:
                with contextlib.suppress(queue.Empty):
                    kind, answer = self.answers.get(timeout=max(min(0.05, deadline - time.monotonic()), 0))
                if not kind and abandoned():
                    raise Abandoned
                if not kind and time.monotonic() > deadline:
                    raise Failure("timeout", f"It had not ended after {seconds:.3g} s.")
            if kind == "gone":
                code = self.process.wait()
                raise Failure(
                    "crash", f"The worker died with {f'signal {-code}' if code < 0 else f'exit code {code}'}."
                )
        except BaseException:
            self.close()
            raise
        if kind == "error":
            raise Failure("error", answer)
        return answer


def read_answers(stream: Any, answers: queue.SimpleQueue[tuple[str, Any]]) -> None:
    with contextlib.suppress(EOFError, OSError, pickle.UnpicklingError), stream:
        while True:
            answers.put(pickle.load(stream))
    answers.put(("gone", None))


def write_requests(stream: Any, requests: queue.SimpleQueue[bytes | None]) -> None:
    with contextlib.suppress(OSError), stream:
        for request in iter(requests.get, None):
            pickle.dump(request, stream)
            stream.flush()


def end(process: subprocess.Popen[bytes], requests: queue.SimpleQueue[bytes | None]) -> None:
    process.kill()
    process.wait()
    requests.put(None)
