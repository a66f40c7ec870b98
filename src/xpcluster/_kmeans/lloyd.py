"""Lloyd's iterations for a batch of r runs, with sums updated from the rows that moved."""

import functools
from typing import NamedTuple

from xpcluster._data import passes
from xpcluster._data.metrics import unit_length
from xpcluster._data.parts import storage_of
from xpcluster._primitives import Backend, staged
from xpcluster._primitives.centers import (
    WEIGHT_DROP,
    Clusters,
    Projection,
    move_to_means,
    needs_fresh_sums,
    pick_rows,
    with_change,
)
from xpcluster._primitives.records import Assignment, Moments
from xpcluster._runtime.progress import report
from xpcluster._system.typing import Array

# `tol` is relative to the variance of the data, but to no more than this many times the variance
# within clusters: else a few far rows would end the fit at once.
_MOST_VARIANCE = 100


class Runs(NamedTuple):
    """Finished runs, along the first axis. The sums are as in `Moments`."""

    centers: Array
    labels: Array
    sizes: Array
    weight: Array
    square: Array
    within: Array
    between: Array
    n_iter: Array
    converged: Array


class _State(NamedTuple):
    clusters: Clusters
    assignment: Assignment
    changed: Array
    n_iter: Array
    converged: Array
    done: Array


def _per_run(backend: Backend, flags: Array, chosen: Array, others: Array) -> Array:
    return backend.xp.where(backend.xp.reshape(flags, (-1,) + (1,) * (chosen.ndim - 1)), chosen, others)


def split_squares(backend: Backend, centers: Array, sums: Moments) -> tuple[Array, Array]:
    """The sums of squares within and between the clusters, about their means, for each run."""
    xp = backend.xp
    heaviest = pick_rows(backend, centers, xp.argmax(sums.weight, axis=1)[:, None])
    weight = sums.weight[..., None]
    shift = sums.offset / xp.where(weight > 0, weight, 1.0)
    means = xp.where(weight > 0, xp.astype(centers, backend.wide) - heaviest + shift, 0.0)
    means = means - xp.sum(weight * means, axis=1, keepdims=True) / xp.sum(weight, axis=1, keepdims=True)
    within = sums.square - xp.vecdot(shift, sums.offset)
    return xp.sum(within, axis=1), xp.sum(sums.weight * xp.vecdot(means, means), axis=1)


def _relocate_empty(
    backend: Backend,
    x: Array,
    weights: Array | None,
    centers: Array,
    labels: Array,
    empty: Array,
    floor: float,
) -> Array:
    """Put each empty center on the row farthest from all centers in use, if that is beyond `floor`."""
    xp, clusters = backend.xp, backend.arange(centers.shape[1])

    def place_one(state: tuple[Array, ...]) -> tuple[Array, ...]:
        centers, empty, squares = state
        lowest, row = passes.lowest_rows(backend, x, passes.negated(backend, squares), count=1)
        room = -lowest > floor
        chosen = (clusters == xp.argmax(xp.astype(empty, xp.int8), axis=1)[:, None]) & empty & room
        return (
            xp.where(chosen[..., None], row, centers),
            empty & ~chosen & room,
            passes.capped(backend, x, row, squares),
        )

    squares = passes.own_squares(backend, x, weights, centers, labels)
    return backend.loop(lambda state: xp.any(state[1]), place_one, (centers, empty, squares))[0]


def _iterate_ahead(
    backend: Backend,
    x: Array,
    weights: Array | None,
    state: _State,
    max_iter: int,
    per_value: Array,
    project: Projection | None,
) -> _State:
    """Queue iterations without waiting for each, until every run needs the full checks of `lloyd`.

    Most iterations only move the centers: none is the last, and no cluster needs repair. `advance_means`
    tests that on the device, and otherwise leaves the run's centers in place. Then none of its rows move,
    so the iterations already queued change nothing.
    """
    xp = backend.xp
    clusters, assignment = state.clusters, state.assignment
    n_before = backend.read(xp.max(xp.where(state.done, 0, state.n_iter)))
    # No larger shift can end the fit, as the squares only fall and their total about the mean is fixed.
    total = sum(split_squares(backend, clusters.centers, clusters.sums))
    least_shift = 1.01 * per_value * xp.minimum(_MOST_VARIANCE * xp.sum(clusters.sums.square, axis=1), total)
    still_moving = xp.astype(state.changed & ~state.done, backend.index)
    change = Moments(still_moving, *map(xp.zeros_like, clusters.sums[1:]))
    moved_by_iteration = [change.moved]
    advanced_by_iteration = [xp.zeros_like(state.done)]
    next_read = 1
    for count in range(1, max_iter - n_before):
        clusters, advanced = backend.advance_means(clusters, change, least_shift, project)
        advanced_by_iteration.append(advanced)
        if count == next_read:
            if not backend.read(advanced[0] if advanced.shape[0] == 1 else xp.any(advanced)):
                break
            report(backend, "k-means iterations", (n_before + count).__int__, None)
            # The gaps double, so that little is queued in vain.
            next_read += min(count, backend.unread_steps)
        old_labels = assignment.labels
        assignment = backend.assign(x, clusters.centers, assignment)
        change = backend.moments(x, weights, clusters.centers, assignment.labels, old_labels)
        moved_by_iteration.append(change.moved)
    else:
        clusters = with_change(backend, clusters, change)
    n_advanced = xp.sum(xp.astype(xp.stack(advanced_by_iteration), backend.index), axis=0)
    changed = xp.stack(moved_by_iteration)[n_advanced, backend.arange(n_advanced.shape[0])] > 0
    return _State(clusters, assignment, changed, state.n_iter + n_advanced, state.converged, state.done)


@staged
def lloyd(
    backend: Backend,
    x: Array,
    weights: Array | None,
    centers: Array,
    max_iter: int,
    tol: float,
    *,
    spherical: bool,
) -> Runs:
    """Iterate from the (r, k, d) `centers` on the (1 or r, n, d) rows `x`."""
    xp, n_runs = backend.xp, centers.shape[0]
    # Unit vectors along one line differ by rounding; they are not distinct points.
    floor = (8 * float(xp.finfo(x.dtype).eps)) ** 2 if spherical else 0.0
    project = functools.partial(unit_length, backend) if spherical else None
    centers = centers if project is None else project(centers)[0]
    assignment = passes.assign(backend, x, centers)
    sums = passes.moments(backend, x, weights, centers, assignment.labels)
    per_value = tol / (xp.sum(sums.weight, axis=1) * x.shape[2])

    def update_centers(state: _State) -> tuple[Clusters, Array]:
        """The means of the current labels, and which runs they settle."""
        labels, active = state.assignment.labels, ~state.done

        def review(clusters: Clusters, fresh: Array) -> tuple[Clusters, Array, Array, Array]:
            step = xp.astype(clusters.centers, backend.wide) - state.clusters.centers
            shift = xp.sum(step * step, axis=(1, 2))
            small = shift <= per_value * _MOST_VARIANCE * xp.sum(clusters.sums.square, axis=1)
            small = backend.when(
                xp.any(small & state.changed & active),
                lambda small: small & (shift <= per_value * sum(split_squares(backend, *clusters[:2]))),
                small,
            )
            settled = small | ~state.changed
            last = settled | (state.n_iter + 1 >= max_iter)
            return clusters, settled, fresh, active & (needs_fresh_sums(backend, clusters) | (last & ~fresh))

        def resum(pending: tuple[Clusters, Array, Array, Array]) -> tuple[Clusters, Array, Array, Array]:
            old, _, fresh, due = pending
            sums = passes.moments(backend, x, weights, old.centers, passes.only_runs(backend, labels, due))
            clusters = Clusters(
                old.centers,
                Moments(*(_per_run(backend, due, a, b) for a, b in zip(sums, old.sums, strict=True))),
                _per_run(backend, due, sums.square, old.peak_square),
                _per_run(backend, due, sums.weight, old.peak_weight),
            )
            return review(move_to_means(backend, clusters, due, project), fresh | due)

        first = review(move_to_means(backend, state.clusters, active, project), state.n_iter == 0)
        return backend.loop(lambda pending: xp.any(pending[3]), resum, first)[:2]

    def iterate(state: _State) -> _State:
        report(backend, "k-means iterations", lambda: xp.max(state.n_iter), None)
        (means, sums, peak_square, peak_weight), settled = update_centers(state)
        labels, active = state.assignment.labels, ~state.done
        empty = (sums.weight == 0) & active[:, None]
        centers = backend.when(
            xp.any(empty),
            lambda means: _relocate_empty(backend, x, weights, means, labels, empty, floor),
            means,
        )
        assignment = passes.assign(backend, x, centers, state.assignment)
        change = passes.moments(backend, x, weights, centers, assignment.labels, labels)
        clusters = with_change(backend, Clusters(centers, sums, peak_square, peak_weight), change)
        # A cluster that has just been filled or emptied means another iteration.
        steady = xp.all((clusters.sums.weight * WEIGHT_DROP > peak_weight) == (peak_weight > 0), axis=1)
        converged = state.converged | (active & settled & steady)
        n_iter = state.n_iter + xp.astype(active, backend.index)
        return _State(
            clusters, assignment, change.moved > 0, n_iter, converged, converged | (n_iter >= max_iter)
        )

    def ahead_then_checked(state: _State) -> _State:
        return iterate(_iterate_ahead(backend, x, weights, state, max_iter, per_value, project))

    runs_ahead = backend.unread_steps and storage_of(x).at_hand
    no = backend.full(n_runs, False, xp.bool)
    clusters = Clusters(centers, sums, sums.square, sums.weight)
    state = _State(clusters, assignment, ~no, backend.full(n_runs, 0, backend.index), no, no)
    state = backend.loop(
        lambda state: ~xp.all(state.done), ahead_then_checked if runs_ahead else iterate, state
    )
    centers, labels = state.clusters.centers, state.assignment.labels
    # The last iteration took its sums afresh; only the rows that it then moved can have cancelled them.
    cancelled = xp.any(needs_fresh_sums(backend, state.clusters))
    sums = backend.when(
        cancelled, lambda _: passes.moments(backend, x, weights, centers, labels), state.clusters.sums
    )
    squares = split_squares(backend, centers, sums)
    return Runs(
        centers, labels, sums.sizes, sums.weight, sums.square, *squares, state.n_iter, state.converged
    )
