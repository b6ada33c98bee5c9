"""Tells whether the core runs at its usual speed just now.

On a shared machine another thread on the same core slows code by a third, for milliseconds or seconds at a time.
"""

from __future__ import annotations

import math
import time
import timeit

DISTURBED = 1.15  # so many times the probe's quickest
FORGETTING = 0.003  # a second, so that a lasting change, such as a warmer CPU, becomes the usual speed


class Probe:
    """Times a few microseconds of fixed work."""

    def __init__(self) -> None:
        self.timer = timeit.Timer("a + b; a * b; a - b; a < b", "a, b = 3, 5")
        self.quickest, self.last = math.inf, time.monotonic()

    def calm(self) -> bool:
        seconds, now = min(self.timer.repeat(2, 200)), time.monotonic()
        self.quickest, self.last = min(self.quickest * (1 + FORGETTING * (now - self.last)), seconds), now
        return seconds <= DISTURBED * self.quickest
