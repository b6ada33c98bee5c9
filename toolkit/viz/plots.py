"""The plots. Each draws on `ax`, or on new axes if that is None, and returns it."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, LogNorm, Normalize
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullLocator
from numpy.typing import ArrayLike

from toolkit.core.errors import LooplabError
from toolkit.core.task import Record
from toolkit.experiments.statistics import mean_interval
from toolkit.models import metrics
from toolkit.store.values import sort_key
from toolkit.viz.style import BLUE, GREY, INK, RED, SMALL, colours, figure, label_line, plain

if TYPE_CHECKING:
    from toolkit.experiments.comparison import Comparison

MOST_TICKS = 16
MOST_ANNOTATED = 150  # cells


def convergence(
    source: Record | Comparison,
    by: Literal["trials", "seconds"] = "trials",
    *,
    reference: Mapping[str, float] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A run's trials and its best time so far, or a comparison's mean shares with 95% bootstrap bands.

    `reference` adds labelled lines, such as `{"NumPy": 0.002}`; a comparison has one at the optimum by default.
    """
    if by not in ("trials", "seconds"):
        raise LooplabError(f"by must be 'trials' or 'seconds', not {by!r}.")
    ax = ax or figure().axes[0]
    draw: Any = _comparison if hasattr(source, "by_seed") else _run
    draw(ax, source, by, reference)
    if by == "trials":
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    return ax


def _run(ax: Axes, run: Record, by: str, reference: Mapping[str, float] | None) -> None:
    seconds = np.array([trial.seconds for trial in run.trials])
    spent = np.arange(1, len(seconds) + 1) if by == "trials" else np.array([trial.elapsed for trial in run.trials])
    ok, name = np.isfinite(seconds), str(getattr(run, "searcher", "") or "Best so far")
    colour = colours([name])[name] if name != "Best so far" else BLUE
    if ok.any():
        ax.plot(spent[ok], seconds[ok], ".", color=colour, alpha=0.3, markeredgewidth=0, rasterized=len(spent) > 5000)
        ax.plot(spent, np.minimum.accumulate(seconds), drawstyle="steps-post", color=colour)
        label_line(ax, seconds.min(), _wrapped(name), colour)
    if not ok.all():
        ax.plot(spent[~ok], np.full((~ok).sum(), 0.98), "|", color=RED, transform=ax.get_xaxis_transform())
        ax.set_title(f"{(~ok).sum()} failed", loc="right", color=RED, fontsize=SMALL)
    positive = ok.any() and min([seconds.min(), *(reference or {}).values()]) > 0
    ax.set_yscale("log" if positive else "linear")
    ax.margins(y=0.08)  # leaves the top to the marks of failures
    _references(ax, reference or {})
    ax.set(xlabel="Trials" if by == "trials" else "Wall time (s)", ylabel="Measured time" if positive else "Cost")
    if positive:
        _time_ticks(ax.yaxis, *ax.get_ylim())
    ax.set_xlim(left=0)


def _comparison(ax: Axes, race: Comparison, by: Any, reference: Mapping[str, float] | None) -> None:
    end = race.extent(by)
    grid = np.linspace(end / 400, end, 400)
    grid = np.unique(np.ceil(grid)) if by == "trials" else grid
    floor = math.inf
    for (name, rows), colour in zip(race.by_seed(grid, by).items(), colours(race.searchers).values(), strict=True):
        mean, low, high = mean_interval(rows)
        ax.fill_between(grid, low, high, color=colour, alpha=0.15, linewidth=0)
        ax.plot(grid, mean, color=colour)
        if math.isfinite(mean[-1]):
            label_line(ax, mean[-1], _wrapped(name), colour)
        floor = min(floor, np.fmin(low, mean)[len(grid) // 20])
    if reference is None and race.quantity == "share":
        reference = {"Optimum" if race.replayed else "Best known": 1.0}
    _references(ax, reference or {})
    ax.set(xlabel="Trials" if by == "trials" else race.time_label, ylabel=race.quantity_label, xlim=(0, end))
    if race.quantity == "share":  # the first few trials are luck, and would take up most of the height
        floor, top = min([floor, 0.95, *(reference or {}).values()]), max([1.0, *(reference or {}).values()])
        ax.set_ylim(floor, top + 0.04 * (top - floor))


def _references(ax: Axes, levels: Mapping[str, float]) -> None:
    for name, level in levels.items():
        ax.axhline(level, color=INK, linestyle="--", linewidth=0.8)
        ax.update_datalim([(0, level)], updatex=False)
        label_line(ax, level, _wrapped(name))
    ax.autoscale_view()


def _time_ticks(axis: Any, low: float, high: float) -> None:
    if high / low < 6:
        axis.set_major_locator(MaxNLocator(8, steps=[1, 2, 5, 10]))
    else:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 300 else (1,)))
    axis.set_major_formatter(EngFormatter(unit="s"))
    axis.set_minor_locator(NullLocator())


def _wrapped(name: str) -> str:
    return textwrap.fill(name, 22, max_lines=2, placeholder="...")


def ranks(measured: Record | ArrayLike, scores: ArrayLike | None = None, *, ax: Axes | None = None) -> Axes:
    """Predicted against measured rank, from times and a model's scores, or from the scores kept in a run's trials.

    A run's scores come from a different fit in each round, so they understate the model.
    """
    seconds: Any = measured
    if scores is None:
        scored = [trial for trial in getattr(measured, "trials", ()) if trial.predicted is not None]
        if not scored:
            raise LooplabError("There are no predictions to plot. Pass a run of Guided, or times and a model's scores.")
        seconds, scores = [trial.seconds for trial in scored], [trial.predicted for trial in scored]
    elif hasattr(measured, "trials"):
        seconds = [trial.seconds for trial in measured.trials]
    rho, count = metrics.spearman(seconds, scores), len(seconds)
    ax = ax or figure(width=3.6, height=3.5).axes[0]
    ax.axline((1, 1), slope=1, color=INK, linestyle="--", linewidth=0.8)
    size = float(np.clip(3000 / max(count, 1), 3, 16))
    ax.scatter(metrics.ranks(seconds) + 1, metrics.ranks(scores) + 1, size, BLUE, alpha=0.6, linewidths=0)
    ax.set(xlabel="Measured rank (1 is fastest)", ylabel="Predicted rank", aspect="equal")
    ax.text(0.03, 0.97, f"ρ = {rho:.2f}", va="top", transform=ax.transAxes, bbox={"color": "white", "alpha": 0.8})
    return ax


def importance(values: Any, names: Sequence[str] | None = None, *, top: int = 10, ax: Axes | None = None) -> Axes:
    """The features that matter most, from a dict or Series, or from scikit-learn's result and the features' names.

    A feature with several repeats gets their mean and its interval.
    """
    if names is not None:
        rows = getattr(values, "importances", values)
        if len(rows) != len(names):
            raise LooplabError(f"There are {len(rows)} importances and {len(names)} names. Give a name for each.")
        values = dict(zip(names, rows, strict=True))
    elif hasattr(values, "importances") or not hasattr(values, "items"):
        raise LooplabError("These importances have no names. Pass names=, or a dict from feature to importance.")
    found = {name: tuple(map(float, mean_interval(np.atleast_1d(repeats)))) for name, repeats in values.items()}
    kept = sorted(found, key=lambda name: -found[name][0])[:top]
    intervals = {name: found[name][1:] for name in kept}
    return bars({name: found[name][0] for name in kept}, intervals=intervals, label="Importance", form=".2g", ax=ax)


def bars(
    values: Any,
    *,
    intervals: Mapping[Any, Sequence[float]] | None = None,
    reference: Mapping[str, float] | None = None,
    label: str = "",
    form: str = ".3g",
    colour: str | Mapping[Any, str] = BLUE,
    ax: Axes | None = None,
) -> Axes:
    """Horizontal bars from a dict or Series, top to bottom, each with its value written in the format `form`.

    `intervals` maps a name to its low and high end, `reference` adds labelled lines, and `label` names the axis.
    """
    lengths = dict(values.items())
    if not lengths:
        raise LooplabError("There are no bars to draw. Pass a dict such as {'tiled': 12.5}.")
    ax = ax or figure(height=0.9 + 0.24 * len(lengths)).axes[0]
    for row, (name, length) in enumerate(lengths.items()):
        drawn = length if math.isfinite(length) else 0.0
        ax.barh(row, drawn, 0.7, color=colour if isinstance(colour, str) else colour.get(name, GREY))
        low, high = (intervals or {}).get(name, (math.nan, math.nan))
        if math.isfinite(low) and math.isfinite(high):
            ax.plot([low, high], [row, row], color=INK, linewidth=1, marker="|", markersize=4)
        text = format(length, form) if math.isfinite(length) else "n/a"
        backing = {"color": "white", "pad": 0.5}  # keeps a reference line from striking the number through
        place = (np.nanmax([drawn, high, 0]), row)
        ax.annotate(text, place, (4, 0), textcoords="offset points", va="center", size=SMALL, bbox=backing)
    for name, level in (reference or {}).items():
        ax.axvline(level, color=INK, linestyle="--", linewidth=0.8)
        above: dict[str, Any] = {"xycoords": ax.get_xaxis_transform(), "textcoords": "offset points"}
        ax.annotate(plain(name), (level, 1), (0, 3), ha="center", size=SMALL, **above)
    ax.set_yticks(range(len(lengths)), [plain(_short(name, 36)) for name in lengths])
    ax.tick_params(axis="y", length=0)
    ax.margins(x=0.15)
    ax.set(xlabel=plain(label), ylim=(len(lengths) - 0.4, -0.6))
    return ax


def estimates(table: Any, *, label: str = "", form: str = ".2f", ax: Axes | None = None, **options: Any) -> Axes:
    """Bars from a DataFrame whose last three columns are a mean and its interval's ends. Options go to `bars`."""
    means, intervals = table.iloc[:, -3], dict(zip(table.index, table.iloc[:, -2:].to_numpy(), strict=True))
    return bars(means, intervals=intervals, label=label, form=form, ax=ax, **options)


def lines(table: Any, *, label: str = "", colour: Mapping[str, str] | None = None, ax: Axes | None = None) -> Axes:
    """Labelled lines with bands, from a DataFrame of `mean`, `low` and `high` that is indexed by name and amount.

    The amounts, such as the sizes of training sets, lie on a logarithmic axis.
    """
    ax, amounts = ax or figure().axes[0], sorted(table.index.unique(1))
    for name, ink in (colours(table.index.unique(0)) | dict(colour or {})).items():
        rows = table.loc[name].sort_index()
        ax.fill_between(rows.index, rows["low"], rows["high"], color=ink, alpha=0.15, linewidth=0)
        ax.plot(rows.index, rows["mean"], ".-", color=ink)
        label_line(ax, rows["mean"].iloc[-1], _wrapped(name), ink)
    ax.set(xscale="log", xlabel=plain(str(table.index.names[1] or "").capitalize()), ylabel=plain(label))
    ax.set_xticks(amounts, [f"{amount:g}" for amount in amounts])
    ax.xaxis.set_minor_locator(NullLocator())
    return ax


def heatmap(
    matrix: Any,
    *,
    rows: Sequence[Any] | None = None,
    columns: Sequence[Any] | None = None,
    label: str = "",
    form: str = ".2f",
    centre: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A matrix or DataFrame with each value written in its cell. Colours diverge from `centre` if it is given."""
    cells = np.ma.masked_invalid(np.asarray(matrix, float))
    if cells.ndim != 2 or not cells.size:
        raise LooplabError(f"A heatmap needs a matrix with rows and columns, not the shape {cells.shape}.")
    down = list(getattr(matrix, "axes", [range(len(cells))])[0] if rows is None else rows)
    across = list(getattr(matrix, "columns", range(cells.shape[1])) if columns is None else columns)
    if (len(down), len(across)) != cells.shape:
        raise LooplabError(f"The matrix has the shape {cells.shape}. Give a name for each row and each column.")
    ax = ax or figure(height=max(2.4, 1.2 + 0.26 * min(len(down), MOST_TICKS))).axes[0]
    norm, palette = (Normalize(), "viridis") if centre is None else (CenteredNorm(centre), "RdBu")
    image, _ = _grid(ax, cells, down, across, norm, palette, label)
    if cells.size <= MOST_ANNOTATED:
        size = min(SMALL, 60 / len(across))
        for row, column in np.argwhere(~np.ma.getmaskarray(cells)):
            dark = np.dot(image.to_rgba(cells[row, column])[:3], (0.3, 0.59, 0.11)) < 0.5
            text = format(cells[row, column], form)
            ax.text(column, row, text, ha="center", va="center", size=size, color="white" if dark else INK)
    if hasattr(matrix, "columns"):
        ax.set(xlabel=plain(matrix.columns.name or ""), ylabel=plain(matrix.index.name or ""))
    return ax


def landscape(record: Record, x: str, y: str, *, ax: Axes | None = None) -> Axes:
    """The best time for each pair of two knobs' values. A star marks the best, and a cross where all failed."""
    knobs = record.space.knobs
    if x == y or x not in knobs or y not in knobs:
        raise LooplabError(f"x and y must be two different knobs, not {x!r} and {y!r}. Choose from {', '.join(knobs)}.")
    across, down = ({sort_key(value): i for i, value in enumerate(knobs[name])} for name in (x, y))
    best = np.full((len(down), len(across)), np.nan)
    for trial in record.trials:
        cell = down[sort_key(trial.config[y])], across[sort_key(trial.config[x])]
        best[cell] = np.fmin(best[cell], trial.seconds)
    cells = np.ma.masked_invalid(best)
    if not cells.count():
        raise LooplabError("No trial succeeded, so there is no landscape. A failed trial's `message` says why.")
    ax, timed = ax or figure(height=3.4).axes[0], cells.min() > 0
    norm, label = (LogNorm(), "Best time") if timed else (Normalize(), "Best cost")
    _, bar = _grid(ax, cells, knobs[y], knobs[x], norm, "viridis_r", label)
    if timed:
        _time_ticks(bar.ax.yaxis, cells.min(), cells.max())
    ax.plot(*np.nonzero(np.isinf(best))[::-1], "x", color=GREY, markersize=4)
    ax.plot(*np.unravel_index(cells.argmin(), best.shape)[::-1], "*", color="white", markeredgecolor=INK, markersize=11)
    ax.set(xlabel=plain(x), ylabel=plain(y), ylim=(-0.5, len(down) - 0.5))
    return ax


def _grid(
    ax: Axes, cells: Any, down: Sequence[Any], across: Sequence[Any], norm: Normalize, palette: str, label: str
) -> tuple[Any, Any]:
    image = ax.imshow(cells, colormaps[palette].with_extremes(bad="#F2F2F2"), norm, aspect="auto", interpolation="none")
    for axis, names in ((ax.xaxis, across), (ax.yaxis, down)):
        shown = range(0, len(names), math.ceil(len(names) / MOST_TICKS))
        texts = [plain(_short(names[i], 20)) for i in shown]
        crowded = axis is ax.xaxis and len(texts) * max(map(len, texts)) > 32
        slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
        axis.set_ticks(shown, texts, **slant)
        axis.labelpad = 6
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    bar = ax.figure.colorbar(image, ax=ax, label=plain(label))
    bar.ax.tick_params(labelsize=SMALL)
    bar.ax.spines[:].set_visible(False)
    return image, bar


def _short(value: Any, most: int) -> str:
    text = str(value)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-most // 2 + 1 :]}"
