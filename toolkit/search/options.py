"""Checking and showing a searcher's options."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Sequence
from typing import Any

from toolkit.core.errors import LooplabError


def describe(searcher: Any) -> str:
    """A searcher as the call that makes it, without the options that are at their defaults."""
    shown = []
    for name, option in inspect.signature(type(searcher)).parameters.items():
        value = getattr(searcher, name)
        if isinstance(value, Sequence) and not isinstance(value, str):
            shown += [f"{name}=[{len(value)} given]"] if value else []
        elif value != option.default:
            shown.append(f"{name}={getattr(value, '__name__', None) or repr(value)}")
    return f"{type(searcher).__name__}({', '.join(shown)})"


def whole(name: str, value: int, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < least:
        raise LooplabError(f"{name} must be a whole number of {least} or more, not {value!r}.")
    return value


def share(name: str, value: float) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise LooplabError(f"{name} must be a share between 0 and 1, such as 0.2, not {value!r}.")
    return value
