"""What the policy may do to a function."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Action:
    """One way to compile a function: with hints for LLVM's innermost loops, or with a schedule.

    A zero gives no hint.
    """

    name: str
    width: int = 0
    interleave: int = 0
    schedule: bool = False
    short_sums: bool = False  # expect few steps in each reduction, so that the lanes go to a loop around it
    light: bool = False  # one vector and a few rows, in place of as many as the registers hold
    ranked: bool = False  # the ranker chooses the form and the schedules, for the first call's sizes
    climbs: bool = True  # whether it looks beyond the rules of thumb


ACTIONS = (
    Action("default"),
    Action("width 1", 1, 1),
    Action("width 4", 4, 1),
    Action("width 8 × 2", 8, 2),
    Action("width 16 × 4", 16, 4),
    Action("schedule", schedule=True),
    Action("outer schedule", schedule=True, short_sums=True),
    Action("light schedule", schedule=True, light=True),
    Action("ranker's choice", schedule=True, ranked=True),
    Action("ranker's rule of thumb", schedule=True, ranked=True, climbs=False),
)
NAMES = tuple(action.name for action in ACTIONS)
EVERY = tuple(range(len(ACTIONS)))
WIDTHS = tuple(number for number in EVERY if not ACTIONS[number].schedule)
FIRST_RELEASED = 8  # later actions only add to the end, and count as refused in an earlier table
CHIEF = (0, *(number for number in EVERY if ACTIONS[number].ranked))  # those of the shipped policies
