"""Principal axes of standardised rows, which all but the SVD read in blocks and never copy."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xpcluster._data.parts import over_rows, storage_of
from xpcluster._eigen import dense_eigenpairs, krylov_eigenpairs, krylov_pays
from xpcluster._primitives import Backend, staged
from xpcluster._primitives.control import Rows
from xpcluster._primitives.records import Standardizer
from xpcluster._scale import column_squares as squares_by_column
from xpcluster._scale import standardized
from xpcluster._system.typing import Array

# Measured: up to this many columns, the covariance matrix costs no more than a dozen passes.
_CHEAP_COLUMNS = 2048


class StandardizedRows(NamedTuple):
    """Rows, and how to standardise them to a size that is safe to square."""

    x: Array
    standardizer: Standardizer

    def block(self, backend: Backend, rows: Rows) -> Array:
        return backend.standardize(self.x[rows, ...], self.standardizer)


class Axes(NamedTuple):
    """Falling singular values, their axes as columns, and the wide sum of squares of each column."""

    singular: Array
    vectors: Array
    column_squares: Array


def _well_conditioned(backend: Backend, squares: Array) -> bool:
    """Whether eigenvalues of a product of the data with itself, which squares its condition, are accurate."""
    least = 2e-3 if backend.itemsize(squares.dtype) == 4 else 1e-5
    return bool(backend.read(squares[-1] > least * squares[0]))


@over_rows(np.add)
@staged
def _products(backend: Backend, data: StandardizedRows, rotation: Array | None) -> Array:
    return backend.column_products(*data) if rotation is None else backend.rotated_products(*data, rotation)


@over_rows(np.add)
@staged
def _apply_products(backend: Backend, data: StandardizedRows, vectors: Array) -> Array:
    def block(rows: Rows) -> tuple[Array]:
        values = data.block(backend, rows)
        return (backend.xp.astype(backend.thin_product(values, vectors).mT @ values, backend.wide),)

    product = backend.sum_rows(block, data.x.shape[0], 2 * data.x.shape[1], max(4 * vectors.shape[1], 1024))[
        0
    ]
    return backend.xp.astype(product.mT, data.x.dtype)


@staged
def _svd(backend: Backend, values: Array, *, count: int) -> Axes:
    xp = backend.xp
    _, singular, axes = xp.linalg.svd(values, full_matrices=False)
    return Axes(singular[:count], axes[:count, :].mT, xp.sum(values * values, axis=0, dtype=backend.wide))


def _require(backend: Backend, n_numbers: int, solver: str) -> None:
    way_out = "Ask for a few components with solver='auto', which reads the rows in blocks."
    backend.require(n_numbers * backend.itemsize(backend.wide), f"PCA with solver={solver!r}", way_out)


def by_svd(backend: Backend, data: StandardizedRows, count: int) -> Axes:
    if not storage_of(data.x).at_hand:  # It ends in an SVD where that matters, and needs no copy.
        return by_covariance(backend, data, count)
    _require(backend, 9 * math.prod(data.x.shape) // 2 + 5 * min(data.x.shape) ** 2, "svd")
    return _svd(backend, data.block(backend, slice(None)), count=count)


@staged
def _square_root(backend: Backend, products: Array) -> Array:
    """A factor f with f'f = `products`, as accurate in its small columns as in its large ones."""
    xp = backend.xp
    lengths = xp.sqrt(xp.linalg.diagonal(products))
    divisors = xp.where(lengths > 0, lengths, 1.0)
    values, vectors = xp.linalg.eigh(products / divisors / divisors[:, None])
    return xp.sqrt(xp.maximum(values, 0.0))[:, None] * vectors.mT * lengths


def by_covariance(backend: Backend, data: StandardizedRows, count: int) -> Axes:
    xp, dtype, n_columns = backend.xp, data.x.dtype, data.x.shape[1]
    _require(backend, 6 * n_columns**2, "covariance")
    products = _products(backend, data, None)
    column_squares = xp.astype(xp.linalg.diagonal(products), backend.wide, copy=True)
    pairs = None
    if krylov_pays(n_columns, count) and not backend.is_traced(products):
        narrow = xp.astype(products, dtype)
        pairs = krylov_eigenpairs(backend, lambda block: narrow @ block, n_columns, count, dtype)
    if pairs is None or not _well_conditioned(backend, pairs.values):
        pairs = dense_eigenpairs(backend, products, count=n_columns)
    squares, vectors = (xp.astype(part, dtype) for part in pairs)
    if _well_conditioned(backend, squares[:count]):
        return Axes(xp.sqrt(squares[:count]), vectors[:, :count], column_squares)
    _require(backend, 11 * n_columns**2, "covariance")
    # Along these rough axes the columns are nearly orthogonal, so a second product loses nothing:
    # its square root has the singular values of the data.
    singular, turn, _ = _svd(backend, _square_root(backend, _products(backend, data, vectors)), count=count)
    return Axes(xp.astype(singular, dtype), vectors @ xp.astype(turn, dtype), column_squares)


def by_gram(backend: Backend, data: StandardizedRows, count: int) -> Axes:
    if not storage_of(data.x).at_hand:
        return by_covariance(backend, data, count)
    xp, (n_rows, n_columns) = backend.xp, data.x.shape
    _require(backend, 4 * n_rows**2 + 2 * n_rows * n_columns, "gram")
    values = data.block(backend, slice(None))
    gram = values @ values.mT
    squares, left = dense_eigenpairs(backend, gram, count=count)
    if not _well_conditioned(backend, squares):
        return by_svd(backend, data, count)
    singular = xp.sqrt(squares)
    return Axes(singular, (left.mT @ values).mT / singular, squares_by_column(backend, *data))


def _by_shape(backend: Backend, data: StandardizedRows, count: int) -> Axes:
    n_rows, n_columns = data.x.shape
    if n_rows * n_columns * min(n_rows, n_columns) <= 2**16 or count >= n_rows:
        return by_svd(backend, data, count)
    return (by_covariance if n_rows >= n_columns else by_gram)(backend, data, count)


def by_krylov(backend: Backend, data: StandardizedRows, count: int) -> Axes:
    x = data.x
    if backend.is_traced(x):
        return _by_shape(backend, data, count)
    if storage_of(x).at_hand and math.prod(x.shape) * backend.itemsize(x.dtype) <= backend.budget:
        data = StandardizedRows(
            standardized(backend, *data), Standardizer(None, None, None)
        )  # Once, for all the passes.
    pairs = krylov_eigenpairs(
        backend, lambda block: _apply_products(backend, data, block), x.shape[1], count, x.dtype
    )
    if pairs is None or not _well_conditioned(backend, pairs.values):
        return _by_shape(backend, data, count)
    return Axes(backend.xp.sqrt(pairs.values), pairs.vectors, squares_by_column(backend, *data))


def by_default(backend: Backend, data: StandardizedRows, count: int) -> Axes:
    # A dozen passes with a thin block must cost less than the one product of the data with itself.
    n_rows, n_columns = data.x.shape
    cheap_product = n_columns <= min(n_rows, _CHEAP_COLUMNS)
    pays = krylov_pays(min(n_rows, n_columns) // 3, count) and not cheap_product
    return (by_krylov if pays else _by_shape)(backend, data, count)


SOLVERS: dict[str, Callable[[Backend, StandardizedRows, int], Axes]] = {
    "auto": by_default,
    "svd": by_svd,
    "covariance": by_covariance,
    "gram": by_gram,
    "krylov": by_krylov,
}
