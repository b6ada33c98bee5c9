"""One control for each knob of a space."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import ipywidgets as widgets

from toolkit.core.space import Config, Space

# For each derived knob: what it means, and its value in plain loops (None for its first).
MEANINGS: dict[str, tuple[str, Any]] = {
    "order": ("The order of the loops, outermost first", None),
    "vector": ("The loop whose steps run side by side, in the lanes of a vector", "none"),
    "lanes": ("Numbers in one vector", ...),
    "vectors": ("The register tile's width, in vectors", 1),
    "jam": ("The loop that gives the register tile its rows", ...),
    "rows": ("The register tile's height", 1),
    "unroll": ("Copies of the innermost loop's body", 1),
    "thread": ("The loop that the threads share", ...),
    "tile_order": ("The order of the loops over tiles, outermost first", None),
    "tile": ("A cache tile's length along this loop", 0),
    "block": ("The length of a block of tiles along this loop", 0),
    "pack": ("Copy this array into the order in which it is read, a panel or a larger block at a time", "no"),
}


def family(space: Space, name: str) -> str:
    """The key of a derived knob in `MEANINGS`; empty for any other knob."""
    bare = re.sub(r"^nest\d+_", "", name)
    return "" if name not in getattr(space, "derived", ()) else bare if bare in MEANINGS else bare.partition("_")[0]


def rule_of_thumb(space: Space) -> Config:
    """A kernel's default, and for another space its first allowed configuration."""
    guess = getattr(space, "default", None) or {name: values[0] for name, values in space.knobs.items()}
    listed = space.listed() if space.why_not(guess) else None
    return space.configs(listed[:1])[0] if listed is not None and len(listed) else guess


def plain_loops(space: Space) -> Config:
    """The loops in their written order, with no vectors, tiles or packing, as far as the space offers that."""
    config = rule_of_thumb(space)
    for name, values in space.knobs.items():
        plain = MEANINGS.get(family(space, name), ("", ...))[1]
        config[name] = values[0] if plain is None else plain if plain in values else config[name]
    return config


class Knobs(widgets.VBox):
    """A slider for numbers and a list for the rest. `changed` is called when the user moves one."""

    def __init__(self, space: Space, changed: Callable[[], None]) -> None:
        self.space, self._changed, self._setting = space, changed, False
        self.room = room = min(max([8, *map(len, space.names)]), 22)
        self.controls = {name: self._control(name, room) for name in space.names}
        super().__init__(list(self.controls.values()), layout={"width": f"calc({room}ch + 205px)"})

    def _control(self, name: str, room: int) -> Any:
        values, kind = self.space.knobs[name], family(self.space, name)
        labels = ["whole" if value == 0 and kind in ("tile", "block") else str(value) for value in values]
        options = {"options": list(zip(labels, range(len(labels)), strict=True)), "description": name}
        looks = {"style": {"description_width": f"{room}ch"}, "layout": {"width": "auto"}}
        slides = self.space.ordered[self.space.names.index(name)] and len(values) > 2
        control = (
            widgets.SelectionSlider(**options, **looks, continuous_update=False)
            if slides
            else widgets.Dropdown(**options, **looks)
        )
        control.tooltip = MEANINGS[kind][0] if kind else name
        control.observe(lambda _: self._setting or self._changed(), "value")
        return control

    @property
    def config(self) -> Config:
        return {name: self.space.knobs[name][control.value] for name, control in self.controls.items()}

    def set(self, config: Config) -> None:
        """Move every control, without a call of `changed` for each."""
        point, self._setting = self.space.points([config])[0].tolist(), True
        try:
            for control, position in zip(self.controls.values(), point, strict=True):
                control.value = position
        finally:
            self._setting = False
