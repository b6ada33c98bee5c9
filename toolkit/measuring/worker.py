"""A worker process: `python -m toolkit.measuring.worker`. It talks in pickles over its standard input and output."""

from __future__ import annotations

import os
import pickle
import queue
import signal
import threading
import warnings
from typing import Any


def listen(source: Any, requests: queue.SimpleQueue[bytes]) -> None:
    """Candidates are compiled to release the GIL, so this thread runs even while one hangs."""
    try:
        while True:
            requests.put(pickle.load(source))
    finally:
        os._exit(0)  # the pipe closes when the parent ends, however it ends


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    source, sink = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a kernel prints must not get into the conversation
    warnings.simplefilter("ignore")
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=listen, args=(source, requests), daemon=True).start()
    from toolkit.measuring.bench import Bench

    bench = None
    while True:
        message = requests.get()
        try:
            method, *arguments = pickle.loads(message)
            if method == "start":
                bench = Bench(*arguments)
            answer = ("done", None if method == "start" else getattr(bench, method)(*arguments))
        except Exception as error:
            answer = ("error", f"{type(error).__name__}: {error}")
        pickle.dump(answer, sink)
        sink.flush()


if __name__ == "__main__":
    main()
