"""Labels of any kind, turned into group numbers."""

from typing import NamedTuple

import numpy as np

from xpcluster._data.arrays import check_finite, check_library, for_each_row
from xpcluster._data.parts import aligned, over_rows, per_row
from xpcluster._primitives import Backend, staged
from xpcluster._runtime.dispatch import library_of
from xpcluster._system.typing import Array, ArrayLike


class Groups(NamedTuple):
    """Rows numbered by the rank of their label, and the labels in that order."""

    codes: Array
    names: Array
    """On the host if the labels were. While labels are traced it has a place for every row."""


def encode(
    backend: Backend, name: str, labels: ArrayLike, n_rows: int | None = None, x: Array = None
) -> Groups:
    """If the data `x` is given and is in parts, so are the codes."""
    if (lazy := for_each_row(name, labels, x)) is not None:
        if lazy.shape != (n_rows,):
            raise ValueError(f"{name} must have one label for each row, shape ({n_rows},); got {lazy.shape}.")
        names = _distinct(backend, lazy, name=name)
        return Groups(_codes(backend, lazy, names), names)
    on_host = library_of(labels) == "numpy"
    given, labels = labels, np.asarray(labels) if on_host else check_library(backend, name, labels)
    if on_host and labels.dtype.kind == "U" and not isinstance(given, np.ndarray):
        labels = np.array(given, object)  # NumPy would turn a NaN among text into the label "nan".
    if labels.ndim != 1 or labels.shape[0] != (n_rows or max(labels.shape[0], 1)):
        raise ValueError(
            f"{name} must have one label for each row, shape ({n_rows or 'n'},); got {labels.shape}."
        )
    if on_host:
        names, codes = _unique_on_host(name, labels)
        return Groups(aligned(x, backend.asarray(codes, backend.index)), names)
    if backend.xp.isdtype(labels.dtype, "real floating"):
        check_finite(backend, name, labels)
    codes, names, count = _ranks(backend, labels)
    return Groups(codes, names[: backend.read(count)])


def _unique_on_host(name: str, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    try:
        missing = np.flatnonzero((labels != labels) | (labels.dtype == object and np.equal(labels, None)))  # type: ignore[call-overload]
        if missing.size:
            raise ValueError(
                f"{name}[{missing[0]}] is missing. Give every row a label, or leave that row out."
            )
        return np.unique(labels, return_inverse=True)
    except TypeError as error:
        raise TypeError(f"{name} must be all numbers or all text, with none missing ({error}).") from error


@staged
def _ranks(backend: Backend, labels: Array) -> tuple[Array, Array, Array]:
    xp = backend.xp
    labels = xp.astype(labels, xp.int8) if labels.dtype == xp.bool else labels
    ordered = xp.sort(labels)
    ranks = xp.cumulative_sum(xp.astype(ordered[1:] != ordered[:-1], backend.index), include_initial=True)
    firsts = xp.minimum(xp.searchsorted(ranks, backend.arange(labels.shape[0])), labels.shape[0] - 1)
    return ranks[xp.searchsorted(ordered, labels)], ordered[firsts], ranks[-1] + 1


@over_rows(np.union1d)
def _distinct(backend: Backend, labels: Array, *, name: str) -> Array:
    return encode(backend, name, labels).names


@per_row
def _codes(backend: Backend, labels: Array, names: Array) -> Array:
    return backend.xp.searchsorted(names, labels)


@over_rows(np.add)
@staged
def group_sizes(backend: Backend, codes: Array, *, n_groups: int) -> Array:
    return count_codes(backend, codes, n_groups)


def count_codes(backend: Backend, codes: Array, n_codes: int) -> Array:
    edges = backend.xp.searchsorted(backend.xp.sort(codes), backend.arange(n_codes + 1))
    return backend.xp.astype(edges[1:] - edges[:-1], backend.index)


def number_by_first_appearance(backend: Backend, codes: Array) -> Array:
    xp, rows = backend.xp, backend.arange(codes.shape[0])
    first_member = backend.lowest_in_group(rows, codes)
    return xp.cumulative_sum(xp.astype(first_member == rows, backend.index))[first_member] - 1
