"""Seeded data for the benchmarks."""

import functools

import numpy as np


@functools.lru_cache(maxsize=2)
def make(kind, n_rows, n_columns, dtype="float32"):
    """A "mixture" like real embeddings, "uniform" noise, or "separated" groups."""
    rng = np.random.default_rng(0)
    if kind == "uniform":
        return rng.random((n_rows, n_columns), dtype=dtype)
    centers = rng.standard_normal((100, n_columns), dtype=dtype) * (10 if kind == "separated" else 1)
    groups = rng.choice(100, n_rows, p=rng.dirichlet(np.full(100, 2.0)))
    x = rng.standard_normal((n_rows, n_columns), dtype=dtype) + centers[groups]
    if kind == "separated":
        return x
    rotation = np.linalg.qr(rng.standard_normal((n_columns, n_columns)))[0]
    return x @ (np.arange(1, n_columns + 1)[:, None] ** -0.5 * rotation).astype(dtype)


def mixture(n_rows, n_columns, dtype="float32"):
    return make("mixture", n_rows, n_columns, dtype)
