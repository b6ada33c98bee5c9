"""Loops as libraries write them: early exits, helpers, local arrays, records, scatters, sparse rows, recurrences."""

import cmath
import math

import numba
import numpy as np


def escape_counts(width, height, most):
    out = np.zeros((height, width), np.int32)
    for row in range(height):
        for column in range(width):
            c, z = complex(-2 + 2.5 * column / width, -1.2 + 2.4 * row / height), 0j
            for step in range(most):
                z = z * z + c
                if z.real * z.real + z.imag * z.imag > 4:
                    out[row, column] = step
                    break
    return out


@numba.njit
def bisect(edges, value):
    low, high = 0, len(edges)
    while low < high:
        middle = (low + high) // 2
        if edges[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low


def bin_numbers(values, edges):
    out = np.empty(len(values), np.int64)
    for i, value in enumerate(values):
        out[i] = bisect(edges, value)
    return out


def tridiagonal_solves(lower, middle, upper, right):
    out = np.empty_like(right)
    for s in range(len(right)):
        n = right.shape[1]
        c, d = np.empty(n), np.empty(n)
        c[0], d[0] = upper[s, 0] / middle[s, 0], right[s, 0] / middle[s, 0]
        for i in range(1, n):
            pivot = middle[s, i] - lower[s, i] * c[i - 1]
            c[i] = upper[s, i] / pivot
            d[i] = (right[s, i] - lower[s, i] * d[i - 1]) / pivot
        out[s, n - 1] = d[n - 1]
        for i in range(n - 2, -1, -1):
            out[s, i] = d[i] - c[i] * out[s, i + 1]
    return out


def edit_distance(a, b):
    cost = np.zeros((len(a) + 1, len(b) + 1), np.int32)
    cost[:, 0] = np.arange(len(a) + 1)
    cost[0, :] = np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            cost[i, j] = min(cost[i - 1, j] + 1, cost[i, j - 1] + 1, cost[i - 1, j - 1] + (a[i - 1] != b[j - 1]))
    return cost[-1, -1]


@numba.njit
def rolling_distance(a, b):
    before, here = np.arange(len(b) + 1), np.empty(len(b) + 1, np.int64)
    for i in range(len(a)):
        here[0] = i + 1
        for j in range(len(b)):
            here[j + 1] = min(here[j] + 1, before[j + 1] + 1, before[j] + (a[i] != b[j]))
        before, here = here, before
    return before[-1]


def word_distances(query, words):
    out = np.empty(len(words), np.int64)
    for w in range(len(words)):
        out[w] = rolling_distance(query, words[w])
    return out


def neighbour_forces(position, neighbours, counts):
    force = np.zeros_like(position)
    for i in range(len(position)):
        for k in range(counts[i]):
            j = neighbours[i, k]
            dx, dy = position[i, 0] - position[j, 0], position[i, 1] - position[j, 1]
            inverse = 1 / (dx * dx + dy * dy + 0.01)
            size = inverse**4 * (2 * inverse**3 - 1)
            force[i, 0] += size * dx
            force[i, 1] += size * dy
    return force


def neighbour_lists(position, reach, most):
    lists, counts = np.zeros((len(position), most), np.int32), np.zeros(len(position), np.int32)
    for i in range(len(position)):
        found = 0
        for j in range(len(position)):
            near = (position[i, 0] - position[j, 0]) ** 2 + (position[i, 1] - position[j, 1]) ** 2 < reach**2
            if near and i != j and found < most:
                lists[i, found] = j
                found += 1
        counts[i] = found
    return lists, counts


def deposit(x, y, charge, cells):
    grid = np.zeros((cells + 1, cells + 1))
    for px, py, q in zip(x, y, charge):  # noqa: B905
        u, v = (0.5 + 0.49 * math.sin(px)) * cells, (0.5 + 0.49 * math.cos(py)) * cells
        i, j = int(u), int(v)
        grid[i, j] += q * (i + 1 - u) * (j + 1 - v)
        grid[i + 1, j] += q * (u - i) * (j + 1 - v)
    return grid


def inside_polygon(points, corners):
    out = np.zeros(len(points), np.bool_)
    for p in range(len(points)):
        x, y = points[p]
        inside, last = False, len(corners) - 1
        for c in range(len(corners)):
            (x1, y1), (x2, y2) = corners[c], corners[last]
            if (y1 > y) != (y2 > y) and x < (x2 - x1) * (y - y1) / (y2 - y1) + x1:
                inside = not inside
            last = c
        out[p] = inside
    return out


def chain_lengths(count):
    longest, start = 0, 0
    for first in range(1, count):
        n, steps = first, 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
        if steps > longest:
            longest, start = steps, first
    return longest, start


def slow_transform(signal):
    n = len(signal)
    out = np.zeros(n, np.complex128)
    for k in range(n):
        for t in range(n):
            out[k] += signal[t] * cmath.exp(-2j * math.pi * k * t / n)
    return out


def first_outlier(table, limit):
    for i in range(len(table)):
        size = 0.0
        for j in range(table.shape[1]):
            size += table[i, j] ** 2
        if size > limit:
            return i
    return -1


def is_sorted(x):
    for i in range(1, len(x)):  # noqa: SIM110
        if x[i] < x[i - 1]:
            return False
    return True


def best_states(start, moves, emissions):
    score, came_from = np.empty(emissions.shape), np.zeros(emissions.shape, np.int64)
    score[0] = start + emissions[0]
    for t in range(1, len(emissions)):
        for state in range(len(start)):
            best, where = -np.inf, 0
            for before in range(len(start)):
                if score[t - 1, before] + moves[before, state] > best:
                    best, where = score[t - 1, before] + moves[before, state], before
            score[t, state], came_from[t, state] = best + emissions[t, state], where
    return score, came_from


def knapsack(weights, values, room):
    best = np.zeros((len(weights) + 1, room + 1))
    for i in range(len(weights)):
        for w in range(room + 1):
            if weights[i] <= w:
                best[i + 1, w] = max(best[i, w], best[i, w - weights[i]] + values[i])
            else:
                best[i + 1, w] = best[i, w]
    return best[-1, -1]


def implied_volatility(price, strike):
    out = np.empty_like(price)
    for i in np.ndindex(price.shape):
        assert price[i] >= 0
        low, high = 0.0, 4.0
        for _ in range(30):
            middle = (low + high) / 2
            if math.erf(middle / strike[i]) > price[i]:
                high = middle
            else:
                low = middle
        out[i] = low
    return out


def flat_laplacian(u, out, rows, columns):
    for i in range(1, rows - 1):
        for j in range(1, columns - 1):
            at = i * columns + j
            out[at] = u[at - 1] + u[at + 1] + u[at - columns] + u[at + columns] - 4 * u[at]


def window_medians(image):
    out, window = np.zeros_like(image), np.empty(9, image.dtype)
    for i in range(1, image.shape[0] - 1):
        for j in range(1, image.shape[1] - 1):
            for k in range(9):
                window[k] = image[i + k // 3 - 1, j + k % 3 - 1]
            for a in range(5):
                for b in range(a + 1, 9):
                    window[a], window[b] = min(window[a], window[b]), max(window[a], window[b])
            out[i, j] = window[4]
    return out


def group_sums(labels, rows, groups):
    sums, sizes = np.zeros((groups, rows.shape[1])), np.zeros(groups, np.int64)
    for label, row in zip(labels, rows):  # noqa: B905
        sizes[label] += 1
        for d, value in enumerate(row):
            sums[label, d] += value
    return sums, sizes


def series_sums(x, out):
    for i in range(len(x)):
        term, total, k = 1.0, 1.0, 0
        while True:
            k += 1
            term *= -x[i] * x[i] / (4 * k * k)
            total += term
            if abs(term) < 1e-16:
                break
        out[i] = total


def lists(r, n):
    return r.random((n, 2)) * 30, r.integers(0, n, (n, 40)), r.integers(10, 40, n)


CASES = {
    escape_counts: (lambda r, n: (n, n, 60), 200),
    bin_numbers: (lambda r, n: (r.random(n), np.sort(r.random(500))), 50_000),
    tridiagonal_solves: (
        lambda r, n: (r.random((n, 64)), 3 + r.random((n, 64)), r.random((n, 64)), r.random((n, 64))),
        1000,
    ),
    edit_distance: (lambda r, n: (r.integers(0, 4, n, np.uint8), r.integers(0, 4, n, np.uint8)), 600),
    word_distances: (lambda r, n: (r.integers(0, 4, 24, np.uint8), r.integers(0, 4, (n, 30), np.uint8)), 1000),
    neighbour_forces: (lists, 5000),
    neighbour_lists: (lambda r, n: (r.random((n, 2)), 0.05, 30), 1000),
    deposit: (lambda r, n: (r.random(n) * 6, r.random(n) * 6, r.random(n), 64), 50_000),
    inside_polygon: (lambda r, n: (r.random((n, 2)), r.random((40, 2))), 10_000),
    chain_lengths: (lambda r, n: (n,), 10_000),
    slow_transform: (lambda r, n: (r.random(n),), 300),
    first_outlier: (lambda r, n: (r.random((n, 8)), 7.9), 50_000),
    is_sorted: (lambda r, n: (np.sort(r.random(n)),), 100_000),
    best_states: (lambda r, n: (r.random(48), r.random((48, 48)), r.random((n, 48))), 300),
    knapsack: (lambda r, n: (r.integers(1, 50, 100), r.random(100), n), 2000),
    implied_volatility: (lambda r, n: (r.random((n, 50)), 1 + r.random((n, 50))), 60),
    flat_laplacian: (lambda r, n: (r.random(n * n), np.zeros(n * n), n, n), 300),
    window_medians: (lambda r, n: (r.random((n, n), np.float32),), 200),
    group_sums: (lambda r, n: (r.integers(0, 10, n), r.random((n, 16)), 10), 10_000),
    series_sums: (lambda r, n: (r.random(n) * 5, np.zeros(n)), 20_000),
}
