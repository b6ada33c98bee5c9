"""The loops of the training suite, written as numba's users write them. Some gain from no action at all."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

A = Any  # an array
FLOATS, INTEGERS, BYTES = ("float32", "float64"), ("int32", "int64"), ("uint8", "int16")
STEPS = (4_000, 400_000)  # of the innermost loop, in the small case and in the large one


@dataclass(frozen=True)
class Indices:
    shape: tuple[int, ...]
    below: int


@dataclass(frozen=True)
class Family:
    """`shapes(n, k)` lists the arguments. The work grows as n to the power `order`, times k if `by_k`."""

    function: Any
    order: int
    shapes: Callable[[int, int], list[Any]]
    dtypes: tuple[str, str]
    by_k: bool

    def sizes(self, k: int) -> list[int]:
        per_k = k if self.by_k else 1
        return [max(round((steps * self.order / per_k) ** (1 / self.order)), 12) for steps in STEPS]


FAMILIES: list[Family] = []


def family(
    order: int, shapes: Callable[[int, int], list[Any]], dtypes: tuple[str, str] = FLOATS, by_k: bool = False
) -> Any:
    def register(function: Any) -> Any:
        FAMILIES.append(Family(function, order, shapes, dtypes, by_k))
        return function

    return register


@family(1, lambda n, k: [2, (n,), (n,)])
def axpy(scale: float, x: A, y: A) -> None:
    for i in range(len(x)):
        y[i] += scale * x[i]


@family(1, lambda n, k: [(n,), (n,)])
def dot(x: A, y: A) -> Any:
    total = np.float32(0)
    for i in range(len(x)):
        total += x[i] * y[i]
    return total


@family(1, lambda n, k: [(n,), (k,), (n,)], by_k=True)
def horner(x: A, coefficients: A, out: A) -> None:
    for i in range(len(x)):
        value = coefficients[0]
        for d in range(1, len(coefficients)):
            value = value * x[i] + coefficients[d]
        out[i] = value


@family(1, lambda n, k: [(n,), 1, (n,)])
def shrink(x: A, limit: float, out: A) -> None:
    for i in range(len(x)):
        if x[i] > limit:
            out[i] = x[i] - limit
        else:
            out[i] = 0


@family(1, lambda n, k: [(n,), (n,)], INTEGERS)
def prefix_sums(x: A, out: A) -> None:
    total = 0
    for i in range(len(x)):
        total += x[i]
        out[i] = total


@family(1, lambda n, k: [Indices((n,), 256), (n,), (256,)])
def histogram(bins: A, weights: A, out: A) -> None:
    for i in range(len(bins)):
        out[bins[i]] += weights[i]


@family(1, lambda n, k: [(1000,), Indices((n,), 1000), (n,)])
def look_up(table: A, keys: A, out: A) -> None:
    for i in range(len(keys)):
        out[i] = table[keys[i]]


@family(1, lambda n, k: [(n,), 50], BYTES)
def count_above(x: A, limit: int) -> int:
    count = 0
    for value in x:
        if value > limit:
            count += 1
    return count


@family(1, lambda n, k: [(n,), (n,)])
def largest_gap(x: A, y: A) -> Any:
    gap = abs(x[0] - y[0])
    for i in range(len(x)):
        gap = max(gap, abs(x[i] - y[i]))
    return gap


@family(1, lambda n, k: [(n // 4,), (n // 4,)])
def logistic(x: A, out: A) -> None:
    for i in range(len(x)):
        out[i] = 1 / (1 + np.exp(-x[i]))


@family(1, lambda n, k: [(n,), 0.9, (n,)])
def decay(x: A, rate: float, out: A) -> None:
    for t in range(1, len(x)):
        out[t] = rate * out[t - 1] + x[t]


@family(1, lambda n, k: [(n,), 101], INTEGERS)
def find(x: A, wanted: int) -> int:
    for i in range(len(x)):
        if x[i] == wanted:
            return i
    return -1


@family(2, lambda n, k: [(n // 2, n, 3), (n // 2, n)], BYTES)
def greyscale(image: A, out: A) -> None:
    for y in range(out.shape[0]):
        for x in range(out.shape[1]):
            out[y, x] = (77 * image[y, x, 0] + 150 * image[y, x, 1] + 29 * image[y, x, 2]) >> 8


@family(1, lambda n, k: [(n, k), (n,)], INTEGERS, by_k=True)
def row_hashes(rows: A, out: A) -> None:
    for i in range(rows.shape[0]):
        mixed = 17
        for j in range(rows.shape[1]):
            mixed = ((mixed ^ rows[i, j]) * 16777619) & 0x7FFFFFFF
        out[i] = mixed


@family(1, lambda n, k: [(n // 2 * 2,), (n // 2,)])
def magnitudes(pairs: A, out: A) -> None:
    for i in range(len(out)):
        out[i] = math.sqrt(pairs[2 * i] ** 2 + pairs[2 * i + 1] ** 2)


@family(1, lambda n, k: [(n,), (n,), (n,)])
def slopes(x: A, y: A, out: A) -> None:
    for i in range(1, len(x) - 1):
        out[i] = (y[i + 1] - y[i - 1]) / (x[i + 1] + x[i - 1])


@family(1, lambda n, k: [(n, k), Indices((n, k), n), (n,), (n,)], by_k=True)
def sparse_product(values: A, columns: A, x: A, out: A) -> None:
    for i in range(values.shape[0]):
        total = 0.0
        for j in range(values.shape[1]):
            total += values[i, j] * x[columns[i, j]]
        out[i] = total


@family(1, lambda n, k: [(n // 16,), (n // 16,)])
def escape_times(c: A, out: A) -> None:
    for i in range(len(c)):
        z, steps = 0.0, 0
        while z < 1e6 and steps < 20:
            z, steps = z * z + c[i], steps + 1
        out[i] = steps


@family(2, lambda n, k: [(n, n), (n, n), (n, n)], BYTES)
def brighten(image: A, light: A, out: A) -> None:
    for y in range(image.shape[0]):
        for x in range(image.shape[1]):
            out[y, x] = min(image[y, x] + light[y, x], 127)


@family(1, lambda n, k: [(n, k), (n,)], by_k=True)
def row_spreads(rows: A, out: A) -> None:
    for i in range(len(rows)):
        out[i] = rows[i].max() - np.sum(rows[i])


@family(1, lambda n, k: [(n, k), (n, k)], by_k=True)
def unit_rows(rows: A, out: A) -> None:
    for i in range(rows.shape[0]):
        total = np.float32(0)
        for j in range(rows.shape[1]):
            total += rows[i, j] * rows[i, j]
        for j in range(rows.shape[1]):
            out[i, j] = rows[i, j] / np.sqrt(total)


@family(1, lambda n, k: [(n, k), (n,)], by_k=True)
def entropies(p: A, out: A) -> None:
    for i in range(p.shape[0]):
        out[i] = 0
        for j in range(p.shape[1]):
            out[i] -= p[i, j] * np.log(p[i, j])


@family(1, lambda n, k: [(n, k), (n,)], by_k=True)
def row_winners(scores: A, out: A) -> None:
    for i in range(scores.shape[0]):
        best, winner = scores[i, 0], 0
        for j in range(scores.shape[1]):
            if scores[i, j] > best:
                best, winner = scores[i, j], j
        out[i] = winner


@family(1, lambda n, k: [(n, k), (n, k), 0.5], by_k=True)
def drift(position: A, velocity: A, step: float) -> None:
    for i in range(position.shape[0]):
        for d in range(position.shape[1]):
            position[i, d] += step * velocity[i, d]


@family(1, lambda n, k: [(n + k,), (k,)], by_k=True)
def autocovariance(x: A, out: A) -> None:
    for lag in range(len(out)):
        total = 0.0
        for t in range(len(x) - len(out)):
            total += x[t] * x[t + lag]
        out[lag] = total


@family(1, lambda n, k: [(n + k,), (k,), (n,)], by_k=True)
def dilation(x: A, element: A, out: A) -> None:
    for t in range(len(out)):
        peak = x[t]
        for w in range(len(element)):
            peak = max(peak, x[t + w] + element[w])
        out[t] = peak


@family(1, lambda n, k: [(n + k,), (k,), (n,)], BYTES, by_k=True)
def mismatches(text: A, pattern: A, out: A) -> None:
    for start in range(len(out)):
        out[start] = 0
        for p in range(len(pattern)):
            out[start] += text[start + p] != pattern[p]


@family(2, lambda n, k: [(n, n), (n,), (n,)])
def matvec(a: A, x: A, out: A) -> None:
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            out[i] += a[i, j] * x[j]


@family(2, lambda n, k: [(n, n), (n,)])
def column_variances(a: A, out: A) -> None:
    for j in range(a.shape[1]):
        total = squares = 0.0
        for i in range(a.shape[0]):
            total += a[i, j]
            squares += a[i, j] ** 2
        out[j] = squares / len(a) - (total / len(a)) ** 2


@family(2, lambda n, k: [(n, n), (n,), (n,)], INTEGERS)
def votes(ballots: A, weights: A, out: A) -> None:
    for j in range(ballots.shape[1]):
        total = 0
        for i in range(ballots.shape[0]):
            total += weights[i] * ballots[i, j]
        out[j] = total


@family(2, lambda n, k: [(n,), (n,), (n, n)])
def rank_one_update(x: A, y: A, a: A) -> None:
    for i in range(len(x)):
        for j in range(len(y)):
            a[i, j] += x[i] * y[j]


@family(2, lambda n, k: [(n, n), (n, n)])
def symmetrise(a: A, out: A) -> None:
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            out[i, j] = a[i, j] + a[j, i]


@family(3, lambda n, k: [(n, n, n), (n, n, n)], BYTES)
def reslice(volume: A, out: A) -> None:
    for z in range(volume.shape[0]):
        for y in range(volume.shape[1]):
            for x in range(volume.shape[2]):
                out[x, z, y] = volume[z, y, x]


@family(2, lambda n, k: [(n, n), (n, n)])
def edges(image: A, out: A) -> None:
    for y in range(1, image.shape[0] - 1):
        for x in range(1, image.shape[1] - 1):
            out[y, x] = abs(image[y, x + 1] - image[y, x - 1]) + abs(image[y + 1, x] - image[y - 1, x])


@family(2, lambda n, k: [(n, n), (n, n), (n, n)])
def advect(field: A, wind: A, out: A) -> None:
    for x in range(1, field.shape[1]):
        for y in range(1, field.shape[0]):
            out[y, x] = field[y, x] - wind[y, x] * (2 * field[y, x] - field[y - 1, x] - field[y, x - 1])


@family(2, lambda n, k: [(n, n), (n, n), 0.25])
def blend_by_columns(a: A, b: A, share: float) -> None:
    for j in range(a.shape[1]):
        for i in range(a.shape[0]):
            a[i, j] += share * (b[i, j] - a[i, j])


@family(2, lambda n, k: [(n, n), (n, n)], INTEGERS)
def warping(cost: A, path: A) -> None:
    for i in range(1, cost.shape[0]):
        for j in range(1, cost.shape[1]):
            path[i, j] = cost[i, j] + min(path[i - 1, j], path[i, j - 1], path[i - 1, j - 1])


@family(2, lambda n, k: [(n, n)])
def running_totals(a: A) -> None:
    for j in range(a.shape[1]):
        for i in range(1, a.shape[0]):
            a[i, j] += a[i - 1, j]


@family(2, lambda n, k: [(n // 2 * 2, n // 2 * 2), (n // 2, n // 2)])
def pooling(image: A, out: A) -> None:
    for y in range(out.shape[0]):
        for x in range(out.shape[1]):
            total = np.float32(0)
            for dy in range(2):
                for dx in range(2):
                    total += image[2 * y + dy, 2 * x + dx]
            out[y, x] = total


@family(2, lambda n, k: [(n // 3 + 5, n // 3 + 5), (3 + k % 3, 3 + k % 3), (n // 3, n // 3)])
def correlate(image: A, window: A, out: A) -> None:
    for y in range(out.shape[0]):
        for x in range(out.shape[1]):
            for r in range(window.shape[0]):
                for s in range(window.shape[1]):
                    out[y, x] += image[y + r, x + s] * window[r, s]


@family(2, lambda n, k: [(n, n), (n,)])
def substitute(lower: A, x: A) -> None:
    for i in range(len(x)):
        total = x[i]
        for j in range(i):
            total -= lower[i, j] * x[j]
        x[i] = total / len(x)


@family(2, lambda n, k: [(n // 2,), (n // 2,), (n // 2,)])
def density(samples: A, grid: A, out: A) -> None:
    for g in range(len(grid)):
        total = 0.0
        for s in range(len(samples)):
            total += math.exp(-((grid[g] - samples[s]) ** 2))
        out[g] = total


@family(2, lambda n, k: [(n, 2), 0.1, (n,)])
def neighbours(points: A, reach: float, out: A) -> None:
    for i in range(len(points)):
        count = 0
        for j in range(len(points)):
            if abs(points[i, 0] - points[j, 0]) + abs(points[i, 1] - points[j, 1]) < reach:
                count += 1
        out[i] = count


@family(2, lambda n, k: [(n, 3), (n, 2), (n,)])
def interpolate(stations: A, places: A, out: A) -> None:
    for p in range(len(places)):
        total = weights = 0.0
        for s in range(len(stations)):
            east, north = places[p, 0] - stations[s, 0], places[p, 1] - stations[s, 1]
            weight = 1 / np.sqrt(east * east + north * north + 1e-6)
            total += weight * stations[s, 2]
            weights += weight
        out[p] = total / weights


@family(2, lambda n, k: [(n, k), (n, k), (n, n)], BYTES, by_k=True)
def overlaps(a: A, b: A, out: A) -> None:
    for i in range(len(a)):
        for j in range(len(b)):
            total = 0
            for word in range(a.shape[1]):
                total += min(a[i, word], b[j, word])
            out[i, j] = total


@family(2, lambda n, k: [(n, k), (n, k), (n,), (n, n)], by_k=True)
def dense_layer(x: A, weights: A, bias: A, out: A) -> None:
    for i in range(x.shape[0]):
        for unit in range(weights.shape[0]):
            total = bias[unit]
            for f in range(x.shape[1]):
                total += x[i, f] * weights[unit, f]
            out[i, unit] = max(total, 0)


@family(3, lambda n, k: [(n, n), (n, n), (n, n)])
def matmul(a: A, b: A, out: A) -> None:
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            for p in range(a.shape[1]):
                out[i, j] += a[i, p] * b[p, j]


@family(3, lambda n, k: [(n, n), (n, n)])
def covariance(data: A, out: A) -> None:
    for i in range(data.shape[1]):
        for j in range(i + 1):
            total = 0.0
            for row in range(data.shape[0]):
                total += data[row, i] * data[row, j]
            out[i, j] = total


@family(3, lambda n, k: [(n, n), (n, n), (n, n)], INTEGERS)
def min_plus(a: A, b: A, out: A) -> None:
    for i in range(a.shape[0]):
        for p in range(a.shape[1]):
            for j in range(b.shape[1]):
                out[i, j] = min(out[i, j], a[i, p] + b[p, j])


@family(3, lambda n, k: [(n, n)])
def shortest_paths(distance: A) -> None:
    for via in range(len(distance)):
        for i in range(len(distance)):
            for j in range(len(distance)):
                distance[i, j] = min(distance[i, j], distance[i, via] + distance[via, j])
