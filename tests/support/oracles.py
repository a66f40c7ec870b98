"""Slow, plain float64 computations to check results against."""

import numpy as np
from scipy.spatial.distance import cdist

SQUARED = ("ward", "centroid", "median")


def lance_williams(method, na, nb, n, beta=-0.25):
    """The textbook coefficients (alpha_a, alpha_b, beta, gamma)."""
    both = na + nb
    return {
        "single": (0.5, 0.5, 0, -0.5),
        "complete": (0.5, 0.5, 0, 0.5),
        "average": (na / both, nb / both, 0, 0),
        "weighted": (0.5, 0.5, 0, 0),
        "ward": ((na + n) / (both + n), (nb + n) / (both + n), -n / (both + n), 0),
        "centroid": (na / both, nb / both, -na * nb / both**2, 0),
        "median": (0.5, 0.5, -0.25, 0),
        "flexible": ((1 - beta) / 2, (1 - beta) / 2, beta, 0),
    }[method.removesuffix(".D")]


def merged_row(method, da, db, dab, na, nb, n, beta=-0.25):
    if method == "single":  # The gamma form would lose the smaller distance to cancellation.
        return np.minimum(da, db)
    alpha_a, alpha_b, beta, gamma = lance_williams(method, na, nb, n, beta)
    return alpha_a * da + alpha_b * db + beta * dab + gamma * np.abs(da - db)


def assert_replays(z, distances, method, rtol, beta=-0.25):
    """Each merge of the linkage matrix `z` joins a closest pair at that step, at that height."""
    n, power = len(distances), 2 if method in SQUARED else 1
    d, sizes, slot_of = distances**power, np.ones(n), dict(enumerate(range(n)))
    np.fill_diagonal(d, np.inf)
    assert len(z) == n - 1
    for step, (left, right, height, size) in enumerate(z):
        a, b = slot_of.pop(int(left)), slot_of.pop(int(right))
        assert d[a, b] <= d.min() * (1 + power * rtol), f"merge {step} is not of a closest pair"
        assert abs(height - d[a, b] ** (1 / power)) <= rtol * height, f"merge {step} has the wrong height"
        assert size == sizes[a] + sizes[b]
        others = np.isfinite(d[a]) & np.isfinite(d[b])
        row = merged_row(method, d[a, others], d[b, others], d[a, b], sizes[a], sizes[b], sizes[others], beta)
        d[[a, b], :] = d[:, [a, b]] = np.inf
        d[a, others] = d[others, a] = row
        sizes[a], slot_of[n + step] = size, a


def first_appearance(labels):
    _, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse]


def assert_nearest(x, centers, labels, rtol):
    squares = cdist(x, centers, "sqeuclidean")
    assert np.all(squares[np.arange(len(x)), labels] <= squares.min(axis=1) * (1 + rtol))


def aligned(actual, expected):
    """`expected`, with the sign of each column turned toward `actual`."""
    expected = np.asarray(expected)
    return expected * np.where((actual * expected).sum(axis=0) < 0, -1, 1)


def blobs(rng, n_rows, n_columns, n_groups=6, spread=3):
    centers = rng.normal(size=(n_groups, n_columns)) * spread
    return centers[rng.integers(n_groups, size=n_rows)] + rng.normal(size=(n_rows, n_columns))
