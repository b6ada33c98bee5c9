"""The space of a function's schedules: the knobs that each nest gets, and the limits on them."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from toolkit.core.errors import LooplabError
from toolkit.core.space import Config, Mask, Points, Space, row_keys
from toolkit.loops.schedules.plans import PACKINGS, Plan, Schedule, ceil
from toolkit.loops.schedules.summary import NestSummary
from toolkit.loops.target import Target

GENERATOR = 1  # raise it when a recorded configuration would come to mean other code
HINTS = {"llvm_width": (0, 1, 2, 4, 8, 16), "llvm_interleave": (0, 1, 2, 4, 8), "llvm_unroll": (0, 2, 4, 8)}
ROWS, VECTORS, UNROLLS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16), (1, 2, 3, 4, 5, 6, 8), (1, 2, 4, 9, 16)
TILES, BLOCKS = (4, 8, 16, 32, 48, 64, 96, 128, 192, 256, 384, 512, 1024, 2048), (32, 128, 256, 512, 1024, 4096)
PERMUTED = 5  # only so many of the innermost loops change places
NEGLIGIBLE = 0.01  # a nest with a smaller share of the work gets no knobs
THREADED_WORK = 200_000  # operations in a call, below which starting threads costs more than it gains
CODE_LIMIT = 1000


def knobs_of(summary: NestSummary, target: Target, threads: int) -> dict[str, tuple[Any, ...]]:
    names, band = summary.loops, summary.loops[: summary.band]
    lanes = [name for name, allowed in zip(names, summary.vectorisable, strict=True) if allowed]
    widest, narrowest = (target.vector_bytes // size for size in summary.itemsizes)
    tiled = names[: summary.band + summary.splittable]
    jams = [name for name in band if name in lanes]
    knobs: dict[str, Iterable[Any]] = {
        "order": orders(band),
        "vector": [*lanes, "none"],
        "lanes": [width for width in (2, 4, 8, 16, 32, 64) if narrowest // 2 <= width <= widest],
        "vectors": VECTORS if lanes else [1],
        "jam": jams or ["none"],
        "rows": ROWS if jams else [1],
        "unroll": UNROLLS if len(names) > len(band) else [1],
        "tile_order": orders(tiled),
        "thread": band if threads > 1 else ["none"],
    }
    for name, extent in zip(tiled if len(tiled) > 1 else (), summary.extents, strict=False):
        knobs[f"tile_{name}"] = [*(size for size in TILES if extent / 128 <= size < extent), 0]
        if name in band:
            knobs[f"block_{name}"] = [*(size for size in BLOCKS if extent / 32 <= size < extent), 0]
    knobs |= {operand.pack: PACKINGS for operand in summary.operands if operand.pack}
    return {name: tuple(values) for name, values in knobs.items()}


def orders(names: Sequence[str]) -> list[str]:
    return [",".join([*names[:-PERMUTED], *order]) for order in itertools.permutations(names[-PERMUTED:])]


def first_guess(summary: NestSummary, target: Target, threads: int, choice: int = 0) -> Config:
    """A sound schedule by rule of thumb: contiguous lanes, and a register tile where operands are reused.

    A `choice` above zero gives the lanes to the next most suitable loop.
    """
    knobs, band, depth = knobs_of(summary, target, threads), summary.band, len(summary.loops)
    width = max(target.vector_bytes // summary.itemsizes[1], 2)

    def cost(loop: int) -> float:
        total = summary.operations + 8.0 * (loop >= band) * width / summary.extents[loop]
        for o in summary.operands:
            rarer = np.prod(summary.extents[band + o.depth :])
            strided = o.moves(loop) and abs(o.stride(loop)) != 1
            total += (o.reads + o.writes) / rarer * ((1.02 if o.pack else width) if strided else 1)
        return total * ceil(summary.extents[loop], width) * width / summary.extents[loop]

    vector = [-1, *sorted((n for n in range(depth) if summary.vectorisable[n]), key=cost)[: choice + 1]][-1]
    others = [n for n in range(band) if n != vector and summary.vectorisable[n]]
    loaded = [o for o in summary.operands if o.moves(vector)]
    jam = max(others, key=lambda n: (sum(not o.moves(n) for o in loaded), min(summary.extents[n], 8), n), default=-1)
    reused = jam >= 0 and depth > band and any(not o.moves(jam) for o in loaded)
    transposed = jam >= 0 and any(o.stride(jam) == 1 and abs(o.stride(vector)) > 1 and not o.pack for o in loaded)
    room = target.registers * 3 // 4 // max(summary.accumulators, 1)
    vectors = max(min(4 if depth > band and target.registers > 16 else 2, room // (4 if reused else 1)), 1)
    order = sorted(
        range(band), key=lambda n: (n == (jam if reused else vector), -sum(abs(o.stride(n)) for o in summary.operands))
    )
    guess = {name: values[0] for name, values in knobs.items()}
    guess |= {name: 0 for name in knobs if name.startswith(("tile_", "block_")) and name != "tile_order"}
    guess |= {"vector": summary.loops[vector] if vector >= 0 else "none", "lanes": width}
    guess |= {"order": ",".join(summary.loops[n] for n in order), "unroll": 1 if reused else 4}
    guess |= {"vectors": 1 if transposed and not reused else vectors, "jam": summary.loops[jam]}
    guess |= {"rows": max(min(room // vectors, 6), 1) if reused else 8 if transposed else 1}
    if choice and reused and vector >= band:  # along a sum, only further rows share a load
        guess |= {"vectors": 1, "rows": max(rows for rows in ROWS if rows <= max(room, 1))}
    guess |= {"thread": summary.loops[max(range(band), key=lambda n: summary.extents[n], default=0)]}
    guess |= {o.pack: "panel" for o in loaded if o.pack and ((reused and vector < band) or abs(o.stride(vector)) != 1)}
    return {name: guess[name] if guess[name] in values else values[0] for name, values in knobs.items()}


class ScheduleSpace(Space):
    """The knobs of a function's nests, then LLVM's own where `hints` is set, then the user's.

    Nests with the same pattern and similar sizes share their knobs. With several groups, knobs are prefixed `nest1_`.
    """

    def __init__(
        self,
        summaries: Sequence[NestSummary],
        target: Target,
        threads: int = 1,
        hints: bool = False,
        own: Mapping[str, Iterable[Any]] | None = None,
        where: Callable[..., bool] | None = None,
    ) -> None:
        self.summaries, self.target, self.threads, self.hints = tuple(summaries), target, threads, hints
        self.own = Space(own or {}).knobs
        total, self.leads = sum(summary.work for summary in summaries), list[NestSummary]()
        for summary in summaries:
            self.leads.append(next((lead for lead in self.leads if self._alike(lead, summary)), summary))
        tuned = [lead for lead in dict.fromkeys(self.leads) if lead.work >= NEGLIGIBLE * total / len(summaries)]
        self.prefixes = {lead: f"nest{n}_" * (len(tuned) > 1) for n, lead in enumerate(tuned, 1)}
        self.guesses = {lead: first_guess(lead, target, self.threads_of(lead)) for lead in self.leads}
        knobs = {
            prefix + name: values
            for lead, prefix in self.prefixes.items()
            for name, values in knobs_of(lead, target, self.threads_of(lead)).items()
            if len(values) > 1
        }
        self.derived = tuple(knobs)
        if clashes := self.own.keys() & {*knobs, *HINTS}:
            raise LooplabError(f"Looplab derives a knob named {min(clashes)!r} for this kernel. Rename yours.")
        super().__init__(knobs | (HINTS if hints else {}) | self.own, where)

    def _alike(self, a: NestSummary, b: NestSummary) -> bool:
        similar = all(0.5 <= x / y <= 2 for x, y in zip(a.extents, b.extents, strict=False))
        return a.pattern == b.pattern and similar and self.threads_of(a) == self.threads_of(b)

    def threads_of(self, summary: NestSummary) -> int:
        return self.threads if summary.band and summary.work / summary.calls >= THREADED_WORK else 1

    @property
    def default(self) -> Config:
        """The rule-of-thumb configuration, or the nearest that a restricted space offers."""
        return self._nearest(self.guesses)

    def starts(self, count: int = 3) -> list[Config]:
        """The default, and the like with other loops in the lanes. No single knob leads from one to another."""
        others = [
            {lead: first_guess(lead, self.target, self.threads_of(lead), choice) for lead in self.prefixes}
            for choice in range(1, count)
        ]
        return [self._nearest(guesses) for guesses in (self.guesses, *others)]

    def nearest(self, config: Mapping[str, Any]) -> Config:
        """The allowed configuration most like one that was found for other sizes, or under another compiler."""

        def closest(name: str, default: Any) -> Any:
            wanted, values = config.get(name, default), self.knobs[name]
            if wanted in values or not isinstance(wanted, int) or not all(isinstance(v, int) for v in values):
                return wanted if wanted in values else default
            whole = name.rpartition("nest")[2].lstrip("0123456789_").startswith(("tile_", "block_"))
            return 0 if whole and wanted > max(values) else min(values, key=lambda value: abs(value - wanted))

        near = {name: closest(name, default) for name, default in self.default.items()}
        tiles = {name: value for name, value in self.default.items() if name.endswith(("rows", "vectors", "unroll"))}
        return next((c for c in (near, near | tiles) if not self.why_not(c)), self.default)

    def _nearest(self, guesses: Mapping[NestSummary, Config]) -> Config:
        guess = {p + name: v for lead, p in self.prefixes.items() for name, v in guesses[lead].items()}
        return {
            name: guess[name] if guess.get(name, ...) in values else values[0] for name, values in self.knobs.items()
        }

    def plans(self, points: Points) -> list[Plan]:
        """One plan for each nest."""
        decoded = {lead: self._decoded(lead, points) for lead in self.guesses}
        return [Plan(o, decoded[lead], self.threads_of(o)) for o, lead in zip(self.summaries, self.leads, strict=True)]

    def _decoded(self, lead: NestSummary, points: Points) -> dict[str, Any]:
        def column(name: str, meaning: Callable[[Any], Any] = int) -> Any:
            full = self.prefixes[lead] + name if lead in self.prefixes else None
            if full not in self.derived:
                return np.array([meaning(self.guesses[lead].get(name, 0))], int).repeat(len(points), axis=0)
            return np.array([meaning(value) for value in self.knobs[full]], int)[points[:, self.names.index(full)]]

        def loop(name: str) -> int:
            return lead.loops.index(name) if name in lead.loops else -1

        def loops(order: str) -> list[int]:
            return [loop(name) for name in order.split(",") if name]

        decoded = {name: column(name) for name in ("lanes", "vectors", "rows", "unroll")}
        decoded |= {name: column(name, loop) for name in ("vector", "jam", "thread")}
        decoded |= {name: column(name, loops) for name in ("order", "tile_order")}
        for kind in ("tile", "block"):
            decoded[f"{kind}s"] = np.column_stack([column(f"{kind}_{name}") for name in lead.loops])
        return decoded | {f"pack{n}": column(o.pack, PACKINGS.index) for n, o in enumerate(lead.operands) if o.pack}

    def schedules(self, config: Mapping[str, Any]) -> list[Schedule]:
        return [plan.schedule() for plan in self.plans(self.points([config]))]

    def describe(self, config: Mapping[str, Any]) -> str:
        """A configuration in words, one line for each nest."""
        schedules = self.schedules(config)
        lines = [f"Nest {n}: " * (len(schedules) > 1) + str(schedule) for n, schedule in enumerate(schedules, 1)]
        hints = [f"{name.removeprefix('llvm_')} {config[name] or 'as it likes'}" for name in HINTS if self.hints]
        lines += [f"Other loops are left to LLVM, with {', '.join(hints)}."] * self.hints
        lines += [f"Your knobs: {', '.join(f'{name}={config[name]!r}' for name in self.own)}."] * bool(self.own)
        return "\n".join(lines)

    def keys(self, points: Points) -> list[bytes]:
        others = points[:, len(self.derived) :]
        return row_keys(np.column_stack([*(plan.identity() for plan in self.plans(points)), others]))

    def faults(self, points: Points) -> dict[str, Mask]:
        spills, bloats = np.zeros((2, len(points)), bool)
        for plan, lead in zip(self.plans(points), self.leads, strict=True):
            summary = plan.summary
            cells = plan.rows * plan.vectors * ceil(plan.width * summary.itemsizes[1], self.target.vector_bytes)
            size = summary.operations + 4 * summary.slow_operations + sum(o.reads + o.writes for o in summary.operands)
            if lead in self.prefixes:
                spills |= (cells > 1) & (cells * max(summary.accumulators, 1) > self.target.registers)
                bloats |= (cells * plan.unroll > 4) & (cells * plan.unroll * size > CODE_LIMIT)
        registers = f"its register tile needs more than the {self.target.registers} vector registers"
        return {
            f"{registers}; use fewer rows or vectors": spills,
            "its inner loop would be too long to compile quickly; use fewer rows or vectors, or unroll less": bloats,
        }

    def to_json(self) -> dict[str, Any]:
        """All but `where` and the user's knobs, which are kept with the other knobs' values."""
        fields = {"generator": GENERATOR, "threads": self.threads, "hints": self.hints, "own": list(self.own)}
        return fields | {"target": vars(self.target), "outlines": [dataclasses.asdict(o) for o in self.summaries]}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any], knobs: Mapping[str, Sequence[Any]]) -> ScheduleSpace:
        """The space with these knob values, for the target that it was recorded on."""
        if fields["generator"] != GENERATOR:
            raise LooplabError(f"These schedules are of generator {fields['generator']}, and this is {GENERATOR}.")
        target = Target(**{**fields["target"], "caches": tuple(fields["target"]["caches"])})
        own = {name: knobs[name] for name in fields["own"]}
        space = cls(
            [NestSummary.from_json(o) for o in fields["outlines"]], target, fields["threads"], fields["hints"], own
        )
        return space.restrict(**{name: list(values) for name, values in knobs.items()})
