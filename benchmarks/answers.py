"""Check large answers in float64, with none of xpcluster's code. `xp` is NumPy or CuPy."""

import numpy as np

RTOL = 1e-5
_BLOCK = 2**25

# Lance-Williams, from Müllner (2011): the distance to the union of clusters a and b, from a third of size n.
_UPDATES = {
    "single": lambda da, db, dab, a, b, n: np.minimum(da, db),
    "complete": lambda da, db, dab, a, b, n: np.maximum(da, db),
    "average": lambda da, db, dab, a, b, n: (a * da + b * db) / (a + b),
    "weighted": lambda da, db, dab, a, b, n: (da + db) / 2,
    "ward": lambda da, db, dab, a, b, n: ((a + n) * da + (b + n) * db - n * dab) / (a + b + n),
    "centroid": lambda da, db, dab, a, b, n: (a * da + b * db) / (a + b) - a * b * dab / (a + b) ** 2,
    "median": lambda da, db, dab, a, b, n: (da + db) / 2 - dab / 4,
}


def host(array):
    return array.get() if hasattr(array, "get") else np.asarray(array)


def _blocks(n_rows, row_size):
    size = max(_BLOCK // row_size, 1)
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


def _squares(rows):
    return (rows * rows).sum(axis=-1)


def _centered(x):
    x = x.astype(np.float64)
    return x - x.mean(axis=0)


def assert_nearest_centers(xp, x, centers, labels):
    """No center is closer to a row than its own."""
    origin, n_wrong = centers.astype(np.float64).mean(axis=0), 0
    centers = centers - origin
    norms = _squares(centers)
    for rows in _blocks(len(x), sum(centers.shape)):
        block = x[rows] - origin
        nearest = xp.argmin(norms - 2 * block @ centers.T, axis=1)
        own, least = (_squares(block - centers[chosen]) for chosen in (labels[rows], nearest))
        n_wrong += int((~(own <= least * (1 + RTOL) ** 2)).sum())
    assert n_wrong == 0, f"{n_wrong} labels are not of a nearest center"


def squared_distances(xp, x):
    """On the host. Close pairs come from differences, so equal rows are at 0."""
    x, out = _centered(x), np.empty((len(x), len(x)))
    norms = _squares(x)
    for rows in _blocks(len(x), len(x)):
        both = norms[rows, None] + norms
        block = both - 2 * x[rows] @ x.T
        i, j = xp.nonzero(block <= 1e-5 * both)
        for part in _blocks(len(i), x.shape[1]):
            block[i[part], j[part]] = _squares(x[rows][i[part]] - x[j[part]])
        out[rows] = host(block)
    return out


def _deaths(merges):
    """The merge that ends each node. Every node but the root has one, after its birth."""
    n_merges = len(merges)
    assert np.array_equal(np.sort(merges, axis=None), np.arange(2 * n_merges)), "a node is not merged once"
    assert np.all(merges.max(axis=1) <= n_merges + np.arange(n_merges)), "a node is merged before it is made"
    deaths = np.full(2 * n_merges + 1, n_merges)
    deaths[merges] = np.arange(n_merges)[:, None]
    return deaths


def assert_replays(z, squares, method):
    """Every merge of the linkage matrix `z` joins a closest pair, at its height. `squares` is overwritten.

    A search of all pairs for each merge would be cubic. Instead each distance, when it arises, must be at
    least the highest merge that both of its clusters live to see.
    """
    n, merges, power = (
        len(squares),
        z[:, :2].astype(int),
        2 if method in ("ward", "centroid", "median") else 1,
    )
    d, heights = squares if power == 2 else np.sqrt(squares, out=squares), z[:, 2] ** power
    deaths, sizes, alive = _deaths(merges), np.ones(n), np.arange(n)
    slots, ends, floors = np.arange(2 * n - 1), deaths[:n].copy(), heights / (1 + RTOL) ** power
    highest = np.maximum.accumulate(floors)[ends]
    for row in range(n - 1):
        limits = np.minimum(highest[row], highest[row + 1 :])
        assert np.all(d[row, row + 1 :] >= limits), f"row {row} had a closer pair than a merge that was made"
    for step, (a, b) in enumerate(merges):
        a, b = slots[a], slots[b]
        assert abs(d[a, b] - heights[step]) <= power * RTOL * heights[step], (
            f"merge {step} has a wrong height"
        )
        assert z[step, 3] == sizes[a] + sizes[b], f"merge {step} has a wrong size"
        alive = alive[alive != b]
        others = alive[alive != a]
        row = _UPDATES[method](d[a, others], d[b, others], d[a, b], sizes[a], sizes[b], sizes[others])
        d[a, others] = d[others, a] = row
        slots[n + step], sizes[a], ends[a] = a, z[step, 3], deaths[n + step]
        limits = np.maximum.accumulate(floors[step + 1 : ends[a] + 1])[
            np.minimum(ends[others], ends[a]) - step - 1
        ]
        assert np.all(row >= limits), f"the cluster of merge {step} had a closer pair than a later merge"


def node_means(xp, x, merges):
    """The mean and the number of the members of each of the 2 n - 1 nodes."""
    n, levels, sizes = len(x), [0] * len(x), [1] * len(x)
    for a, b in merges.tolist():
        levels.append(max(levels[a], levels[b]) + 1)
        sizes.append(sizes[a] + sizes[b])
    means, sizes, levels = (
        xp.empty((2 * n - 1, x.shape[1])),
        xp.asarray(np.array(sizes, float)),
        np.array(levels[n:]),
    )
    means[:n], order = x, np.argsort(levels, kind="stable")
    for steps in np.split(order, np.flatnonzero(np.diff(levels[order])) + 1):
        a, b = xp.asarray(merges[steps, 0]), xp.asarray(merges[steps, 1])
        shares = sizes[b] / (sizes[a] + sizes[b])
        means[xp.asarray(n + steps)] = means[a] + (means[b] - means[a]) * shares[:, None]
    return means, sizes


def assert_ward(xp, x, z, n_samples=1000):
    """Heights follow from the members, and in sampled merges no living cluster was closer to either side."""
    n, merges = len(x), z[:, :2].astype(int)
    deaths, (means, sizes) = xp.asarray(_deaths(merges)), node_means(xp, _centered(x), merges)

    def heights_of(a, b):
        return host(xp.sqrt(2 * _squares(means[a] - means[b]) / (1 / sizes[a] + 1 / sizes[b])))

    wrong = ~np.isclose(z[:, 2], heights_of(xp.asarray(merges[:, 0]), xp.asarray(merges[:, 1])), RTOL, 0)
    assert not wrong.any(), f"{wrong.sum()} merges have a wrong height"
    sample = np.random.default_rng(0).permutation(n - 1)[:n_samples]
    steps, sides = np.repeat(sample, 2), merges[sample].ravel()
    nodes, norms = xp.arange(2 * n - 1), _squares(means)
    for part in _blocks(len(steps), n):
        step, own = xp.asarray(steps[part])[:, None], xp.asarray(sides[part])
        costs = (norms[own, None] + norms - 2 * means[own] @ means.T) / (1 / sizes[own, None] + 1 / sizes)
        living = (nodes < n + step) & (deaths >= step) & (nodes != own[:, None])
        least = heights_of(own, xp.argmin(xp.where(living, costs, np.inf), axis=1))
        assert np.all(z[steps[part], 2] <= least * (1 + RTOL)), "a living cluster was closer"


def assert_cosine_average_heights(xp, x, z):
    x, merges = x.astype(np.float64), z[:, :2].astype(int)
    means = node_means(xp, x / xp.sqrt(_squares(x))[:, None], merges)[0]
    expected = 1 - (means[xp.asarray(merges[:, 0])] * means[xp.asarray(merges[:, 1])]).sum(axis=1)
    np.testing.assert_allclose(z[:, 2], host(expected), rtol=RTOL, atol=1e-12)
