"""Array programs in the styles of public suites: linear algebra with slices, fluids, weather, small networks."""

import numpy as np


def implicit_sweeps(u, steps):
    n = len(u)
    v, p, q = np.empty_like(u), np.empty_like(u), np.empty_like(u)
    side, middle = -0.4, 1.8
    for _ in range(steps):
        v[0, 1:-1] = 1.0
        p[1:-1, 0] = 0.0
        q[1:-1, 0] = v[0, 1:-1]
        for j in range(1, n - 1):
            pivot = side * p[1:-1, j - 1] + middle
            p[1:-1, j] = -side / pivot
            q[1:-1, j] = (0.4 * u[j, :-2] + 0.2 * u[j, 1:-1] + 0.4 * u[j, 2:] - side * q[1:-1, j - 1]) / pivot
        v[n - 1, 1:-1] = 1.0
        for j in range(n - 2, 0, -1):
            v[j, 1:-1] = p[1:-1, j] * v[j + 1, 1:-1] + q[1:-1, j]
        u[1:-1, 1:-1] = v[1:-1, 1:-1].T


def normal_equations(a, x):
    return (a @ x) @ a


def rank_two_update(a, u, v, w, y, x, z):
    a += np.outer(u, v) + np.outer(w, y)
    x += 0.5 * y @ a + z
    w += 1.5 * a @ x


def scaled_product(alpha, beta, c, a, b):
    c[:] = alpha * a @ b + beta * c


def three_products(a, b, c):
    return a @ b @ c @ a


def pressure_source(b, u, v, dt, dx, dy):
    du, dv = (u[1:-1, 2:] - u[1:-1, :-2]) / (2 * dx), (v[2:, 1:-1] - v[:-2, 1:-1]) / (2 * dy)
    shear = (u[2:, 1:-1] - u[:-2, 1:-1]) / (2 * dy) * (v[1:-1, 2:] - v[1:-1, :-2]) / (2 * dx)
    b[1:-1, 1:-1] = (du + dv) / dt - du**2 - 2 * shear - dv**2


def relax_pressure(p, b, dx, dy, sweeps):
    old = np.empty_like(p)
    for _ in range(sweeps):
        old = p.copy()
        p[1:-1, 1:-1] = ((old[1:-1, 2:] + old[1:-1, :-2]) * dy**2 + (old[2:, 1:-1] + old[:-2, 1:-1]) * dx**2) / (
            2 * (dx**2 + dy**2)
        ) - dx**2 * dy**2 / (2 * (dx**2 + dy**2)) * b[1:-1, 1:-1]
        p[:, -1] = p[:, -2]
        p[0, :] = p[1, :]
        p[:, 0] = p[:, 1]
        p[-1, :] = 0


def lid_driven_flow(u, v, p, steps, sweeps, dt, dx, dy, nu):
    b = np.zeros(u.shape)
    for _ in range(steps):
        un = u.copy()
        vn = v.copy()
        pressure_source(b, u, v, dt, dx, dy)
        relax_pressure(p, b, dx, dy, sweeps)
        u[1:-1, 1:-1] = (
            un[1:-1, 1:-1]
            - un[1:-1, 1:-1] * dt / dx * (un[1:-1, 1:-1] - un[1:-1, :-2])
            - vn[1:-1, 1:-1] * dt / dy * (un[1:-1, 1:-1] - un[:-2, 1:-1])
            - dt / (2 * dx) * (p[1:-1, 2:] - p[1:-1, :-2])
            + nu * dt / dx**2 * (un[1:-1, 2:] - 2 * un[1:-1, 1:-1] + un[1:-1, :-2])
            + nu * dt / dy**2 * (un[2:, 1:-1] - 2 * un[1:-1, 1:-1] + un[:-2, 1:-1])
        )
        v[1:-1, 1:-1] = (
            vn[1:-1, 1:-1]
            - un[1:-1, 1:-1] * dt / dx * (vn[1:-1, 1:-1] - vn[1:-1, :-2])
            - vn[1:-1, 1:-1] * dt / dy * (vn[1:-1, 1:-1] - vn[:-2, 1:-1])
            - dt / (2 * dy) * (p[2:, 1:-1] - p[:-2, 1:-1])
            + nu * dt / dx**2 * (vn[1:-1, 2:] - 2 * vn[1:-1, 1:-1] + vn[1:-1, :-2])
            + nu * dt / dy**2 * (vn[2:, 1:-1] - 2 * vn[1:-1, 1:-1] + vn[:-2, 1:-1])
        )
        u[0, :] = 0
        u[:, 0] = 0
        u[:, -1] = 0
        u[-1, :] = 1
        v[0, :] = 0
        v[-1, :] = 0
        v[:, 0] = 0
        v[:, -1] = 0


def settle(u, source, tolerance):
    change, steps = 1.0, 0
    while change > tolerance and steps < 60:
        old = u.copy()
        u[1:-1, 1:-1] = 0.25 * (old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2]) + source[1:-1, 1:-1]
        u[1:-1, 0] = 0.5 * (old[1:-1, -1] + old[1:-1, 1])
        change = (np.sum(u) - np.sum(old)) / np.sum(u)
        steps += 1
    return steps


def factorise(a):
    a[0, 0] = np.sqrt(a[0, 0])
    for i in range(1, a.shape[0]):
        for j in range(i):
            a[i, j] -= np.dot(a[i, :j], a[j, :j])
            a[i, j] /= a[j, j]
        a[i, i] = np.sqrt(a[i, i] - np.dot(a[i, :i], a[i, :i]))


def eliminate(a):
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[:j, j]) / a[j, j]
        for j in range(i, len(a)):
            a[i, j] -= a[i, :i] @ a[:i, j]


def forward_solve(lower, x, b):
    for i in range(len(x)):
        x[i] = (b[i] - lower[i, :i] @ x[:i]) / lower[i, i]


def clipped_blend(first, second, a, b, c):
    return np.clip(first, 2, 10) * a + second * b + c


def convolve(images, weights):
    size = weights.shape[0]
    height, width = images.shape[1] - size + 1, images.shape[2] - size + 1
    out = np.empty((images.shape[0], height, width, weights.shape[3]), dtype=np.float32)
    for i in range(height):
        for j in range(width):
            window = images[:, i : i + size, j : j + size, :, np.newaxis]
            out[:, i, j, :] = np.sum(window * weights[np.newaxis, :, :, :], axis=(1, 2, 3))
    return out


def pool(x):
    out = np.empty([x.shape[0], x.shape[1] // 2, x.shape[2] // 2, x.shape[3]], dtype=x.dtype)
    for i in range(x.shape[1] // 2):
        for j in range(x.shape[2] // 2):
            out[:, i, j, :] = np.max(x[:, 2 * i : 2 * i + 2, 2 * j : 2 * j + 2, :], axis=(1, 2))
    return out


def rectified(x):
    return np.maximum(x, 0)


def probabilities(x):
    weights = np.exp(x - np.max(x, axis=-1, keepdims=True))
    return weights / np.sum(weights, axis=-1, keepdims=True)


def normalised(x, eps=1e-5):
    return (x - np.mean(x, axis=0, keepdims=True)) / np.sqrt(np.std(x, axis=0, keepdims=True) + eps)


def digit_network(images, kernels, bias, dense):
    x = pool(rectified(convolve(images, kernels) + bias))
    x = np.reshape(x, (len(images), -1))
    return rectified(x @ dense[: x.shape[1]])


def residual_block(x, narrow, wide):
    padded = np.zeros((x.shape[0], x.shape[1] + 2, x.shape[2] + 2, narrow.shape[3]), dtype=np.float32)
    padded[:, 1:-1, 1:-1, :] = convolve(x, narrow)
    inner = rectified(normalised(padded))
    return rectified(normalised(convolve(inner, wide)) + x)


def perceptron(x, w1, b1, w2, b2):
    hidden = rectified(x @ w1 + b1)
    return probabilities(hidden @ w2 + b2)


def correlations(data):
    mean, spread = np.mean(data, axis=0), np.std(data, axis=0)
    spread[spread <= 0.1] = 1.0
    data -= mean
    data /= np.sqrt(len(data)) * spread
    m = data.shape[1]
    out = np.eye(m, dtype=data.dtype)
    for i in range(m - 1):
        out[i + 1 : m, i] = out[i, i + 1 : m] = data[:, i] @ data[:, i + 1 : m]
    return out


def recursive_blur(image, decay):
    ahead, back = np.empty_like(image), np.empty_like(image)
    ahead[:, 0] = image[:, 0]
    for j in range(1, image.shape[1]):
        ahead[:, j] = (1 - decay) * image[:, j] + 0.1 * image[:, j - 1] + decay * ahead[:, j - 1]
    back[:, -1] = 0.0
    for j in range(image.shape[1] - 2, -1, -1):
        back[:, j] = (1 - decay) * image[:, j + 1] + decay * back[:, j + 1]
    out = 0.5 * (ahead + back)
    ahead[0, :] = out[0, :]
    for i in range(1, image.shape[0]):
        ahead[i, :] = (1 - decay) * out[i, :] + decay * ahead[i - 1, :]
    return ahead


def change_basis(a, basis):
    n, m, p = a.shape
    a[:] = np.reshape(np.reshape(a, (n, m, 1, p)) @ basis, (n, m, p))


def toeplitz_solve(r):
    y = np.empty_like(r)
    alpha, beta, y[0] = -r[0], 1.0, -r[0]
    for k in range(1, len(r)):
        beta *= 1.0 - alpha * alpha
        alpha = -(r[k] + np.dot(np.flip(r[:k]), y[:k])) / beta
        y[:k] += alpha * np.flip(y[:k])
        y[k] = alpha
    return y


def maxwell(ex, ey, hz, drive):
    for t in range(len(drive)):
        ey[0, :] = drive[t]
        ey[1:, :] -= 0.5 * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])


def shortest_paths(d):
    for k in range(len(d)):
        d[:] = np.minimum(d[:], np.add.outer(d[:, k], d[k, :]))


def shift_by_trace(a):
    trace = 0.0
    for i in range(a.shape[0]):
        trace += np.tanh(a[i, i])
    return a + trace


def orthogonalise(a):
    q, r = np.zeros_like(a), np.zeros((a.shape[1], a.shape[1]), dtype=a.dtype)
    for k in range(a.shape[1]):
        r[k, k] = np.sqrt(np.dot(a[:, k], a[:, k]))
        q[:, k] = a[:, k] / r[k, k]
        for j in range(k + 1, a.shape[1]):
            r[k, j] = np.dot(q[:, k], a[:, j])
            a[:, j] -= q[:, k] * r[k, j]
    return q, r


def limited_diffusion(field, out, strength):
    n, m = out.shape[0], out.shape[1]
    curve = 4.0 * field[1 : n + 3, 1 : m + 3, :] - (
        field[2 : n + 4, 1 : m + 3, :]
        + field[0 : n + 2, 1 : m + 3, :]
        + field[1 : n + 3, 2 : m + 4, :]
        + field[1 : n + 3, 0 : m + 2, :]
    )
    step = curve[1:, 1 : m + 1, :] - curve[:-1, 1 : m + 1, :]
    north = np.where(step * (field[2 : n + 3, 2 : m + 2, :] - field[1 : n + 2, 2 : m + 2, :]) > 0, 0, step)
    step = curve[1 : n + 1, 1:, :] - curve[1 : n + 1, :-1, :]
    east = np.where(step * (field[2 : n + 2, 2 : m + 3, :] - field[2 : n + 2, 1 : m + 2, :]) > 0, 0, step)
    out[:, :, :] = field[2 : n + 2, 2 : m + 2, :] - strength * (north[1:] - north[:-1] + east[:, 1:] - east[:, :-1])


def vertical_advection(tendency, wind, u):
    n, m, levels = tendency.shape
    c, d, above = np.ndarray((n, m, levels), dtype=u.dtype), np.empty((n, m, levels)), np.empty((n, m))
    for k in range(1):
        lift = 0.25 * (wind[1:, :, k + 1] + wind[:-1, :, k + 1])
        c[:, :, k] = lift / (3.0 - lift)
        d[:, :, k] = (3.0 * u[:, :, k] + tendency[:, :, k] - lift * (u[:, :, k + 1] - u[:, :, k])) / (3.0 - lift)
    for k in range(1, levels - 1):
        sink = -0.25 * (wind[1:, :, k] + wind[:-1, :, k])
        lift = 0.25 * (wind[1:, :, k + 1] + wind[:-1, :, k + 1])
        correction = -sink * (u[:, :, k - 1] - u[:, :, k]) - lift * (u[:, :, k + 1] - u[:, :, k])
        d[:, :, k] = 3.0 * u[:, :, k] + tendency[:, :, k] + correction
        scale = 1.0 / (3.0 - sink - lift - c[:, :, k - 1] * sink)
        c[:, :, k] = lift * scale
        d[:, :, k] = (d[:, :, k] - d[:, :, k - 1] * sink) * scale
    above[:] = d[:, :, levels - 2]
    for k in range(levels - 3, -1, -1):
        here = d[:, :, k] - c[:, :, k] * above[:, :]
        above[:] = here
        tendency[:, :, k] = 3.0 * (here - u[:, :, k])


def heat_cube(a, b, steps):
    for _ in range(1, steps):
        b[1:-1, 1:-1, 1:-1] = a[1:-1, 1:-1, 1:-1] + 0.125 * (
            a[2:, 1:-1, 1:-1] + a[:-2, 1:-1, 1:-1] + a[1:-1, 2:, 1:-1] + a[1:-1, :-2, 1:-1]
            + a[1:-1, 1:-1, 2:] + a[1:-1, 1:-1, :-2] - 6 * a[1:-1, 1:-1, 1:-1]
        )  # fmt: skip
        a[1:-1, 1:-1, 1:-1] = 0.5 * (b[1:-1, 1:-1, 1:-1] + a[1:-1, 1:-1, 1:-1])


def smooth_line(a, b, steps):
    for _ in range(steps):
        b[1:-1] = 0.33333 * (a[:-2] + a[1:-1] + a[2:])
        a[1:-1] = 0.33333 * (b[:-2] + b[1:-1] + b[2:])


def escape_times(width, height, most):
    x, y = np.linspace(-2, 0.5, width), np.linspace(-1.2, 1.2, height)
    c = x + y[:, None] * 1j
    counts, z = np.zeros(c.shape, dtype=np.int64), np.zeros(c.shape, dtype=np.complex128)
    for n in range(most):
        inside = np.less(abs(z), 2.0)
        counts[inside] = n
        z[inside] = z[inside] ** 2 + c[inside]
    counts[counts == most - 1] = 0
    return counts


def accelerations(position, mass, softening):
    x, y, z = position[:, 0:1], position[:, 1:2], position[:, 2:3]
    dx, dy, dz = x.T - x, y.T - y, z.T - z
    pull = dx**2 + dy**2 + dz**2 + softening**2
    pull[pull > 0] = pull[pull > 0] ** (-1.5)
    return np.hstack(((dx * pull) @ mass, (dy * pull) @ mass, (dz * pull) @ mass))


def energy(position, velocity, mass):
    x, y, z = position[:, 0:1], position[:, 1:2], position[:, 2:3]
    near = np.sqrt((x.T - x) ** 2 + (y.T - y) ** 2 + (z.T - z) ** 2)
    near[near > 0] = 1.0 / near[near > 0]
    return 0.5 * np.sum(mass * velocity**2), np.sum(np.triu(-(mass * mass.T) * near, 1))


def orbits(mass, position, velocity, steps, dt):
    velocity -= np.mean(mass * velocity, axis=0) / np.mean(mass)
    pull = accelerations(position, mass, 0.1)
    kinetic, potential = np.zeros(steps), np.zeros(steps)
    for i in range(steps):
        velocity += pull * dt / 2.0
        position += velocity * dt
        pull = accelerations(position, mass, 0.1)
        velocity += pull * dt / 2.0
        kinetic[i], potential[i] = energy(position, velocity, mass)
    return kinetic, potential


def radial_profile(values, radius, rings):
    total, _edges = np.histogram(radius, rings, weights=values)
    return total / np.histogram(radius, rings)[0]


def ring_averages(values, radius, rings):
    furthest, out = radius.max(), np.zeros(rings, dtype=np.float64)
    for i in range(rings):
        inside = np.logical_and(furthest * i / rings <= radius, radius < furthest * (i + 1) / rings)
        chosen = values[inside]
        out[i] = chosen.mean()
    return out


def relax_rows(a, steps):
    n = len(a)
    for _ in range(steps):
        for i in range(1, n - 1):
            a[i, 1:-1] += a[i - 1, :-2] + a[i - 1, 1:-1] + a[i - 1, 2:] + a[i, 2:] + a[i + 1, :-2] + a[i + 1, 1:-1]
            for j in range(1, n - 1):
                a[i, j] += a[i, j - 1]
                a[i, j] /= 8.0


def sparse_rows(starts, columns, values, x):
    y = np.empty(starts.size - 1, values.dtype)
    for i in range(starts.size - 1):
        own = columns[starts[i] : starts[i + 1]]
        y[i] = values[starts[i] : starts[i + 1]] @ x[own]
    return y


def symmetric_product(c, a, b):
    part = np.empty((c.shape[1],), dtype=c.dtype)
    c *= 1.2
    for i in range(c.shape[0]):
        for j in range(c.shape[1]):
            c[:i, j] += 1.5 * b[i, j] * a[i, :i]
            part[j] = b[:i, j] @ a[i, :i]
        c[i, :] += 1.5 * b[i, :] * a[i, i] + 1.5 * part


def symmetric_update(c, a, b):
    for i in range(a.shape[0]):
        c[i, : i + 1] *= 1.2
        for k in range(a.shape[1]):
            c[i, : i + 1] += a[: i + 1, k] * 1.5 * b[i, k] + b[: i + 1, k] * 1.5 * a[i, k]


def triangular_product(a, b):
    for i in range(b.shape[0]):
        for j in range(b.shape[1]):
            b[i, j] += np.dot(a[i + 1 :, i], b[i + 1 :, j])
    b *= 1.5


def self_energies(neighbours, coupling, green, sigma):
    for e in range(green.shape[0]):
        for a in range(neighbours.shape[0]):
            for b in range(neighbours.shape[1]):
                for i in range(coupling.shape[2]):
                    left = green[e, neighbours[a, b]] @ coupling[a, b, i]
                    sigma[e, a] += left @ (coupling[a, b, i] * 0.5)


def option_prices(spot, strike, years):
    root = 0.3 * np.sqrt(years)
    up = (np.log(spot / strike) + 0.065 * years) / root
    near, far = 0.5 + 0.5 * np.tanh(0.8 * up), 0.5 + 0.5 * np.tanh(0.8 * (up - root))
    return spot * near - strike * np.exp(-0.02 * years) * far


def logistic_fit(x, labels, steps):
    w = np.zeros(x.shape[1])
    for _ in range(steps):
        w -= 0.01 * (((1.0 / (1.0 + np.exp(-labels * np.dot(x, w))) - 1.0) * labels) @ x)
    return w


def cluster_step(points, centres):
    nearest = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2).argmin(axis=1)
    return np.array([points[nearest == c].mean(axis=0) for c in range(len(centres))])


def spotted(u, v, steps):
    for _ in range(steps):
        spread_u = np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1) - 4 * u
        spread_v = np.roll(v, 1, 0) + np.roll(v, -1, 0) + np.roll(v, 1, 1) + np.roll(v, -1, 1) - 4 * v
        reaction = u * v * v
        u = u + 0.16 * spread_u - reaction + 0.035 * (1 - u)
        v = v + 0.08 * spread_v + reaction - 0.1 * v
    return u, v


def corners(image):
    dx, dy = (image[1:, :] - image[:-1, :])[:, 1:], (image[:, 1:] - image[:, :-1])[1:, :]
    a, b, c = dx * dx, dy * dy, dx * dy
    trace = a + b
    return a * b - c * c - 0.05 * trace * trace


def valley_slope(x):
    inner, before, after = x[1:-1], x[:-2], x[2:]
    slope = np.zeros_like(x)
    slope[1:-1] = 200 * (inner - before**2) - 400 * (after - inner**2) * inner - 2 * (1 - inner)
    slope[0] = -400 * x[0] * (x[1] - x[0] ** 2) - 2 * (1 - x[0])
    slope[-1] = 200 * (x[-1] - x[-2] ** 2)
    return slope


def middle_spread(x):
    scaled = np.abs(x - x.mean()) / x.std()
    ordered = np.sort(scaled)
    return np.sum(np.arange(1, len(x)) * (ordered[:-1] + ordered[1:]) * np.exp(-ordered[1:]))


def grids(count, *more, dims=2, dtype=np.float64):
    return lambda r, n: (*(r.random((n,) * dims).astype(dtype) for _ in range(count)), *more)


def floats(r, *shapes):
    return tuple(r.random(shape, np.float32) - 0.5 for shape in shapes)


def dominant(r, n):
    a = r.random((n, n))
    return a + a.T + n * np.eye(n)


def sparse(r, n):
    starts = np.concatenate([[0], np.cumsum(r.integers(1, 40, n))]).astype(np.uint32)
    return starts, r.integers(0, n, starts[-1], np.uint32), r.random(starts[-1]), r.random(n)


def waves(r, *shape):
    return r.random(shape) + 1j * r.random(shape)


CASES = {
    implicit_sweeps: (grids(1, 5), 200),
    normal_equations: (lambda r, n: (r.random((n, n + 100)), r.random(n + 100)), 1500),
    rank_two_update: (lambda r, n: (r.random((n, n)), *r.random((6, n)).copy()), 1000),
    scaled_product: (lambda r, n: (1.5, 1.2, *grids(3)(r, n)), 400),
    three_products: (grids(3), 300),
    lid_driven_flow: (lambda r, n: (*np.zeros((3, n, n)), 10, 10, 1e-4, 2 / n, 2 / n, 0.1), 101),
    settle: (grids(2, 1e-3), 150),
    factorise: (lambda r, n: (dominant(r, n),), 200),
    eliminate: (lambda r, n: (dominant(r, n),), 150),
    forward_solve: (lambda r, n: (dominant(r, n), r.random(n), r.random(n)), 1500),
    clipped_blend: (lambda r, n: (r.integers(0, 99, (n, n)), r.integers(0, 99, (n, n)), *np.array([4, 3, 9])), 700),
    convolve: (lambda r, n: floats(r, (8, n, n, 3), (3, 3, 3, 16)), 32),
    probabilities: (lambda r, n: floats(r, (8, 8, n, n)), 128),
    digit_network: (lambda r, n: floats(r, (8, n, n, 1), (5, 5, 1, 6), 6, (2000, 40)), 28),
    residual_block: (lambda r, n: floats(r, (8, n, n, 32), (1, 1, 32, 16), (3, 3, 16, 32)), 14),
    perceptron: (lambda r, n: floats(r, (8, 3), (3, n), n, (n, 500), 500), 3000),
    correlations: (lambda r, n: (r.random((n + 100, n)),), 300),
    recursive_blur: (grids(1, 0.7), 500),
    change_basis: (lambda r, n: (r.random((n, n, 64)), r.random((64, 64))), 60),
    toeplitz_solve: (lambda r, n: (r.random(n) / n,), 1000),
    maxwell: (lambda r, n: (*grids(3)(r, n), r.random(20)), 220),
    shortest_paths: (lambda r, n: (r.integers(1, 999, (n, n), np.int32),), 200),
    shift_by_trace: (grids(1), 1000),
    orthogonalise: (lambda r, n: (r.random((n + 30, n)),), 100),
    limited_diffusion: (lambda r, n: (r.random((n + 4, n + 4, 60)), r.random((n, n, 60)), r.random((n, n, 60))), 64),
    vertical_advection: (lambda r, n: (r.random((n, n, 40)), r.random((n + 1, n, 40)), r.random((n, n, 40))), 60),
    heat_cube: (grids(2, 20, dims=3), 40),
    smooth_line: (grids(2, 400, dims=1), 3200),
    escape_times: (lambda r, n: (n, n, 40), 200),
    orbits: (lambda r, n: (r.random((n, 1)), r.random((n, 3)), r.random((n, 3)), 10, 1e-4), 100),
    radial_profile: (grids(2, 100, dims=1), 400_000),
    ring_averages: (grids(2, 5, dims=1), 200_000),
    relax_rows: (grids(1, 8), 150),
    sparse_rows: (sparse, 4000),
    symmetric_product: (grids(3), 100),
    symmetric_update: (grids(3), 100),
    triangular_product: (grids(2), 130),
    self_energies: (
        lambda r, n: (r.integers(0, n, (n, 4)), waves(r, n, 4, 3, 3, 3), *(waves(r, 8, n, 3, 3) for _ in "ab")),
        20,
    ),
    option_prices: (lambda r, n: tuple(1 + r.random(n) for _ in range(3)), 200_000),
    logistic_fit: (lambda r, n: (r.random((n, 10)), np.sign(r.random(n) - 0.5), 10), 10_000),
    cluster_step: (lambda r, n: (points := r.random((n, 4)), points[:8].copy()), 20_000),
    spotted: (grids(2, 10), 200),
    corners: (grids(1, dtype=np.float32), 700),
    valley_slope: (grids(1, dims=1), 500_000),
    middle_spread: (grids(1, dims=1), 100_000),
}
