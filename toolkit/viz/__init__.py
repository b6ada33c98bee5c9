"""Plots and widgets. Each name is imported when it is first used, so that a plot does not load ipywidgets."""

from importlib import import_module
from typing import Any

_HOMES = {
    **dict.fromkeys(("bars", "estimates", "lines", "heatmap"), "charts"),
    **dict.fromkeys(("convergence", "importance", "landscape", "ranks"), "plots"),
    **dict.fromkeys(("figure", "save_figure", "strokes", "label_line"), "style"),
    "loops": "listing",
    **dict.fromkeys(("roofline", "tiles"), "schedules"),
    **dict.fromkeys(("belief", "race", "search_path"), "searches"),
    **{name: f"widgets.{name.lower()}" for name in ("Dashboard", "Explorer", "Landscape", "Race")},
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'toolkit.viz' has no attribute {name!r}")
    return getattr(import_module(f"toolkit.viz.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
