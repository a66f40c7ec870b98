"""The passes that k-means makes over its rows. Each works alike on an array and on `Parts`."""

import dataclasses
import math
import uuid
from typing import Any

import numpy as np

from xpcluster._data.parts import Parts, over_rows, per_row
from xpcluster._data.parts.plan import Part, mapped
from xpcluster._primitives import Backend
from xpcluster._primitives.centers import pick_rows
from xpcluster._primitives.control import Rows, add_parts
from xpcluster._primitives.formulas import SQUARES
from xpcluster._primitives.records import Assignment, Moments
from xpcluster._system.typing import Array


def assign(backend: Backend, x: Array, centers: Array, previous: Assignment | None = None) -> Assignment:
    """`Backend.assign`. In parts the labels stay a recipe, which any worker can follow from the centers."""
    if not isinstance(x, Parts):
        return backend.assign(x, centers, previous)
    fit = uuid.uuid4() if previous is None else previous.memory
    labels = _nearest(backend, x, centers, x.context(), fit=fit, step=uuid.uuid4())
    return Assignment(dataclasses.replace(labels, shape=(centers.shape[0], x.shape[1])), fit)


@per_row
def _nearest(backend: Backend, x: Array, centers: Array, part: Part, *, fit: object, step: object) -> Array:
    """The part's cache holds the labels of the last two steps and, if there is room, the last bounds."""
    owner, known, last = part.cache.pop("nearest", (None, {}, None))
    known, last = (known, last) if owner == fit else ({}, None)
    if step not in known:
        last = backend.assign(x, centers, last)
        known = dict(list(known.items())[-1:]) | {step: last.labels}
        sizes: list[int] = []
        mapped(
            lambda array: sizes.append(math.prod(array.shape) * backend.itemsize(x.dtype)),
            last.memory,
            (type(x),),
        )
        last = last if sum(sizes) <= part.spare else None
    part.cache["nearest"] = (fit, known, last)
    return known[step]


@over_rows(lambda a, b: Moments(*add_parts(a, b)))
def moments(
    backend: Backend,
    x: Array,
    weights: Array | None,
    centers: Array,
    labels: Array,
    previous: Array | None = None,
) -> Moments:
    return backend.moments(x, weights, centers, labels, previous)


@per_row
def only_runs(backend: Backend, labels: Array, chosen: Array) -> Array:
    return backend.xp.where(chosen[:, None], labels, -1)


@per_row
def own_squares(backend: Backend, x: Array, weights: Array | None, centers: Array, labels: Array) -> Array:
    """The (r, n) squared distances to the rows' own centers; 0 for a row of no weight."""

    def block(rows: Rows) -> tuple[Array]:
        return (backend.reduce_gaps(x[:, rows, :], pick_rows(backend, centers, labels[:, rows]), SQUARES).mT,)

    squares = backend.map_rows(block, x.shape[1], 4 * centers.shape[0] * x.shape[2])[0].mT
    return squares if weights is None else backend.xp.where(weights > 0, squares, 0.0)


@per_row
def capped(backend: Backend, x: Array, center: Array, squares: Array) -> Array:
    return backend.capped_squares(x, None, center, squares)[:, 0, :]


def _lowest_of_both(first: Any, second: Any) -> tuple[np.ndarray, np.ndarray]:
    keys, rows = (np.concatenate(pair, axis=1) for pair in zip(first, second, strict=True))
    chosen = np.argsort(keys, axis=1, kind="stable")[:, : first[0].shape[1]]
    return np.take_along_axis(keys, chosen, axis=1), np.take_along_axis(rows, chosen[..., None], axis=1)


@over_rows(_lowest_of_both)
def lowest_rows(backend: Backend, x: Array, keys: Array, *, count: int) -> tuple[Array, Array]:
    """The `count` lowest of the (r, n) `keys`, the first on a tie, and their rows. Spare keys are inf."""
    xp, n_spare = backend.xp, max(count - x.shape[1], 0)
    keys = (
        xp.concat([keys, backend.full((keys.shape[0], n_spare), xp.inf, keys.dtype)], axis=1)
        if n_spare
        else keys
    )
    chosen = xp.argmin(keys, axis=1, keepdims=True) if count == 1 else backend.lowest(keys, count)
    return keys[backend.arange(keys.shape[0])[:, None], chosen], pick_rows(
        backend, x, xp.minimum(chosen, x.shape[1] - 1)
    )


@per_row
def negated(backend: Backend, values: Array) -> Array:
    return -values


@per_row
def one_run(backend: Backend, earlier: Array | None, labels: Array, run: Array) -> Array:
    """The labels of one (1,) `run`, counted through the `earlier` ones and then these."""
    labels = labels if earlier is None else backend.xp.concat([earlier, labels], axis=0)
    return backend.xp.take(labels, run, axis=0)


@per_row
def final_labels(backend: Backend, labels: Array) -> tuple[Array]:
    return (backend.xp.astype(labels[0, :], backend.index),)
