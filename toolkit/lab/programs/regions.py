"""The kinds of random region: runs of NumPy statements as whole programs have them, which numba often refuses.

Their bodies are long, they read many arrays at once, and their inner axes may be short. Where a region has several
nests, each finds the caches filled by the one before.
"""

from __future__ import annotations

from collections.abc import Callable

from toolkit.lab.programs.draft import Draft, Side, indented, sliced


def fields(draft: Draft) -> list[str]:
    """One step of a simulation: fluxes from the neighbours in several grids, and then updates of those grids."""
    axes, is_periodic = "ijk"[: draft.pick([1, 2, 2, 2, 2, 3])], draft.chance(0.3)
    cuts = [0 if is_periodic else draft.pick([2, 2, 4])] * len(axes)
    grids = [draft.array([Side(axis, cuts[0]) for axis in axes]) for _ in range(draft.pick([2, 3, 3, 4, 6, 8]))]
    draft.nests.append(axes)

    def at(grid: str, axis: int = 0, shift: int = 0) -> str:
        if is_periodic:
            return f"np.roll({grid}, {shift}, {axis})" if shift else grid
        return sliced(grid, [cut // 2 + shift * (place == axis) for place, cut in enumerate(cuts)], cuts)

    def neighbours() -> str:
        grid, axis = draft.pick(grids), int(draft.rng.integers(len(axes)))
        around = [at(grid, place, shift) for place in range(len(axes)) for shift in (-1, 1)]
        draft.effort += 2
        laplacian = f"({' + '.join(around)} - {len(around)} * {at(grid)})"
        return draft.pick([at(grid), f"({at(grid, axis, 1)} - {at(grid, axis, draft.pick([0, -1]))})", laplacian])

    lines, fluxes = list[str](), list[str]()
    for number in range(draft.pick([1, 2, 3, 4, 6])):
        leaves = [neighbours() for _ in range(draft.pick([1, 2, 3]))] + fluxes[-1:] * draft.chance(0.5)
        value = draft.expression(leaves, 0.2)
        lines.append(f"t{number} = " + (f"np.where({at(grids[0])} > d, {value}, c)" if draft.chance(0.15) else value))
        fluxes.append(f"t{number}")
    updated = grids[: draft.pick([1, 2, 2, 3])]
    for number, grid in enumerate(updated):
        change = draft.expression([*fluxes[number :: len(updated)], neighbours()], 0.1)
        lines.append(f"{at(grid)} += 1e-6 * {change}")
    return ["for _ in range(3):", *indented(lines)] if draft.chance(0.2) else lines


def particles(draft: Draft) -> list[str]:
    """Points with a few coordinates: each by itself, in listed pairs, or each against all of some others."""
    draft.short["q"], kind = draft.pick([2, 3, 3, 3, 4, 8, 16, 64]), draft.pick(["alone", "listed", "all", "all"])
    points = draft.array("iq")
    if kind == "alone":
        draft.nests.append("iq")
        speeds, pull = draft.array("iq"), draft.expression(["size", draft.array("i") + "[:, None]"], 0.5)
        return [
            f"size = np.sqrt(({speeds} ** 2).sum(axis=1, keepdims=True))",
            f"{speeds} += 1e-6 * {draft.expression([points, draft.array('q')])} / (c + np.abs({pull}))",
            draft.pick([f"{points} += 1e-6 * {speeds}", f"return np.where({points} > d, -{speeds}, {speeds})"]),
        ]
    if kind == "listed":
        draft.nests.append("jq")
        ends = [draft.array("j", "int64", below="i") for _ in range(2)]
        first = f"delta = {points}[{ends[0]}] - {points}[{ends[1]}]"
        totals = ["weight.sum()", "delta * weight[:, None]", f"np.bincount({ends[0]}, weight)"]
    else:
        draft.shorten("j", 0.4)
        draft.nests.append("ijq")
        first = f"delta = {points}[:, None, :] - {draft.array('jq')}[None, :, :]"
        totals = ["weight", "weight.sum()", "weight.argmin(axis=1)", "weight.min(axis=1)", "weight.sum(axis=0)"]
        totals += [f"weight @ {draft.array('j')}", *["(delta * weight[:, :, None]).sum(axis=1)"] * 3]
    draft.effort += 4
    weight = draft.pick(["r2", "np.sqrt(r2)", "np.exp(-r2)", "(r2 + c) ** -1.5", "np.where(r2 < d, 1 / (r2 + c), 0)"])
    last = f"return {draft.pick(totals)}"
    return [first, "r2 = (delta**2).sum(axis=-1)", f"weight = {draft.expression([weight], 0.4)}", last]


def gathers(draft: Draft) -> list[str]:
    """Values looked up at index arrays, and interpolated, summed or added into bins."""
    axes = draft.pick(["i", "i", "ij", "ij"])
    draft.short |= {"t": draft.pick([16, 256, 4000, 50000]), "u": draft.pick([3, 8, 32, 200])}
    draft.shorten(axes[1:], 0.5)
    at, kind = draft.array(axes, draft.pick(["int32", "int64"]), below="t"), draft.pick(["line", "plane", "rows"])
    draft.nests.append(axes + "u" * (kind == "rows"))
    draft.effort += 4
    if kind == "rows":
        value = draft.expression([f"{draft.array('tu')}[{at}]", draft.array(axes) + "[..., None]"])
        if draft.chance(0.4):
            return [f"np.add.at({draft.array('tu')}, {at}, 1e-6 * {draft.array(axes + 'u')})"]
        return [f"return ({value}){draft.pick(['', '.sum(axis=-1)', '.sum(axis=-2)', '.max(axis=-1)'])}"]
    table = draft.array([Side("t", 1), Side("u", 1)][: 1 + (kind == "plane")])
    across = f", {draft.array(axes, 'int64', below='u')}" if kind == "plane" else ""
    cells = [f"{table}[{at}{step}{across}{more}]" for step in ("", " + 1") for more in ("", " + 1")[: 1 + bool(across)]]
    value = draft.expression([*cells[: draft.pick([1, 2, 4])], draft.array(axes)], 0.3)
    binned = f"np.bincount({at}.ravel(), v.ravel())"
    return [f"v = {value}", f"return {draft.pick(['v', 'v', 'v.sum()', 'v.sum(axis=-1)', binned])}"]


def layers(draft: Draft) -> list[str]:
    """Stages that normalise along an axis, add a bias or multiply by a matrix, as in statistics and small networks."""
    axes = "ijkl"[: draft.pick([2, 2, 2, 3, 3, 4])]
    draft.shorten(draft.shuffled(axes)[1:], 0.25 * len(axes) - 0.2)
    draft.nests.append(axes)
    lines, last = list[str](), draft.array(axes)
    for number in range(draft.pick([1, 2, 2, 3])):
        along = f"axis={draft.pick([0, -1, -1, len(axes) - 2])}, keepdims=True"
        stage, draft.effort = draft.pick(["centre", "softmax", "scale", "bias", "product", "product"]), draft.effort + 3
        if stage == "product":
            new = "pqr"[number]
            draft.shorten(new, 0.7)
            draft.nests.append(axes + new)
            value, axes = draft.expression([f"({last} @ {draft.array(axes[-1] + new)})"], 0.6), axes[:-1] + new
        elif stage == "softmax":
            lines.append(f"e{number} = np.exp({last} - {last}.max({along}))")
            value = f"e{number} / e{number}.sum({along})"
        elif stage == "centre":
            value = f"({last} - {last}.mean({along})) / np.sqrt({last}.var({along}) + c)"
        elif stage == "scale":
            value = f"{last} / (c + np.abs({draft.expression([last], 0.5)}).{draft.pick(['sum', 'max'])}({along}))"
        else:
            value = draft.expression([last, *(draft.read(draft.some(axes), axes) for _ in range(2))])
        lines.append(f"{(last := f't{number}')} = {value}")
    return [*lines, f"return {last}{draft.pick(['', '', '', '.sum(axis=0)', '.mean(axis=-1)', '.argmax(axis=-1)'])}"]


def formula(draft: Draft) -> list[str]:
    """A long calculation for each cell, whose steps use each other more than once."""
    axes = draft.pick(["i", "i", "ij", "ij", "ijk"])
    draft.shorten(axes[1:], 0.3)
    draft.nests.append(axes)
    values, lines = draft.operands(axes, draft.pick([2, 3, 5, 8]), 0.3), list[str]()
    unused = list(values)
    for number in range(draft.pick([3, 5, 8, 12])):
        value = draft.expression([draft.pick(values), *unused[-2:]], 0.4)
        bounded = draft.pick(["{} * 0.3"] * 4 + ["np.clip({}, -d, d)", f"np.where({values[0]} > d, {{}}, c)"])
        lines.append(f"t{number} = {bounded.format(value)}")
        values, unused = [*values, f"t{number}"], [*unused[:-2], f"t{number}"]
    whole = f"({' + '.join(unused)})"
    return [*lines, f"return {draft.pick([whole, whole, f'{whole}, {values[-2]}', f'{whole}.sum(axis=-1)'])}"]


# How often each is drawn.
REGIONS: dict[Callable[[Draft], list[str]], int] = {fields: 4, particles: 3, gathers: 2, layers: 4, formula: 2}
