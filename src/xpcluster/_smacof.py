"""Stress MDS by majorization (de Leeuw, 1977)."""

from collections.abc import Callable
from typing import Any, NamedTuple

from xpcluster._data.arrays import check_finite, on_backend
from xpcluster._data.entry import fitting
from xpcluster._data.names import Names
from xpcluster._data.opening import observations_of
from xpcluster._data.units import check_fits
from xpcluster._linkage.spanning import spanning_tree
from xpcluster._linkage.stores import MatrixStore
from xpcluster._mds import classical_axes, target_matrix
from xpcluster._primitives import Backend, pairs, staged
from xpcluster._primitives.control import Rows
from xpcluster._primitives.formulas import SQUARES
from xpcluster._results.declaring import result
from xpcluster._results.frames import Named, Sheet, by_column, numbered
from xpcluster._results.printing import counted, summary
from xpcluster._runtime.arguments import check_count, check_real, check_seed, choose
from xpcluster._runtime.dispatch import running_on
from xpcluster._runtime.guards import refuse
from xpcluster._runtime.progress import report
from xpcluster._system.typing import Array, ArrayLike


@result
class SmacofResult(Named):
    """A stress scaling. Arrays are in the library and on the device of the input.

    Attributes
    ----------
    points : array of shape (n, k)
    stress : 0-d array
        Of these points: the sum over pairs of weight x (given distance - distance of the points)^2.
    relative_stress : 0-d array
        ``sqrt(stress / sum of weight x given distance^2)``, which has no units.
    n_iter : int
    converged : bool
        False if `max_iter` ended the fit.
    """

    points: Array
    stress: Array
    relative_stress: Array
    n_iter: int
    converged: bool

    def _sheets(self) -> dict[str, Callable[[], Sheet]]:
        return {
            "points": lambda: self._by_row(**by_column(numbered("Dim", self.points.shape[1]), self.points))
        }

    def __repr__(self) -> str:
        n_rows, count = self.points.shape
        ending = "converged after" if self.converged else "stopped by max_iter after"
        return summary(
            f"Stress MDS: {counted(n_rows, 'row')} in {counted(count, 'dimension')}",
            {
                "stress": f"{float(self.stress):.7g} (relative {float(self.relative_stress):.4f})",
                "fit": f"{ending} {counted(self.n_iter, 'iteration')}",
            },
        )


class _Configuration(NamedTuple):
    points: Array
    pulls: Array
    stress: Array


@fitting
def smacof(
    x: ArrayLike,
    n_components: int = 2,
    *,
    metric: str = "euclidean",
    p: float = 2,
    init: str | ArrayLike = "classical",
    weights: ArrayLike = None,
    max_iter: int = 300,
    tol: float = 1e-6,
    seed: Any = 0,
    names: Names = None,
    progress: bool = False,
) -> SmacofResult:
    """Place rows so as to lower the squared error of their distances.

    Parameters
    ----------
    x : array of shape (n, d)
        Observations, one per row; or their distances, square or condensed, with ``metric="precomputed"``.
    n_components : int
        The number of dimensions, from 1 to n.
    metric : str
        Any of `pairwise_distances`, or "precomputed".
    p : float
        The power of the Minkowski distance.
    init : {"classical", "random"} or array of shape (n, n_components)
    weights : array, optional
        A non-negative weight for each pair, square or condensed. A pair of weight 0 is ignored.
    max_iter : int
    tol : float
        Stop once an iteration lowers the stress by less than `tol` times the weighted sum of the squared
        distances that the points explain. 0 runs all `max_iter` iterations.
    seed : int
        For a random start.
    names : list or str, optional
        A name for each row, or the column of the data frame `x` that holds them. By default a pandas index.
    progress : bool
        Show a progress bar on long work.

    Returns
    -------
    SmacofResult

    References
    ----------
    de Leeuw, J. (1977). Applications of convex analysis to multidimensional scaling. In *Recent
    Developments in Statistics*, 133-145. North-Holland.

    Examples
    --------
    >>> import xpcluster as xc
    >>> distances = [[0, 3, 4], [3, 0, 5], [4, 5, 0]]
    >>> fit = xc.smacof(distances, metric="precomputed")
    >>> print(xc.pdist(fit.points).round(3))
    [3. 4. 5.]
    >>> print(fit.stress.round(3))
    0.0
    """
    with running_on(x) as backend:
        xp, data = backend.xp, observations_of(backend, x, metric, p)
        n_rows, dtype = data.n_rows, data.dtype
        backend = backend.for_work(3 * data.work)
        count = check_count("n_components", n_components, 1, n_rows, "the number of rows")
        max_iter, tol, seed = (
            check_count("max_iter", max_iter, 1),
            check_real("tol", tol, 0),
            check_seed(backend, seed),
        )
        start = _check_start(backend, init, (n_rows, count), dtype)
        copies = 2.1 if weights is None else 2.2 + 48 / backend.itemsize(dtype)  # An inverse, in float64.
        targets, unit = target_matrix(backend, data, "Stress MDS", copies)
        weight_unit = backend.full((), 1, dtype)
        if weights is not None:
            weights, weight_unit = _check_weights(backend, weights, n_rows, dtype)
        if start is not None:
            start = start / unit
        else:
            noise = xp.astype(backend.uniform(seed, range(1), (n_rows, count))[0, ...] - 0.5, dtype)
            start = noise if init == "random" else _classical_start(backend, targets, weights, noise)
        given, fixed = (targets, weights, start), backend.constant
        *found, n_iter, converged = _majorize(
            backend, fixed(targets), fixed(weights), fixed(start), max_iter, tol
        )
        points, stress, relative = backend.with_gradient(
            tuple(found), _repeated, *given, n_iter, max_iter=max_iter
        )
        stress = xp.astype(stress * unit * weight_unit * unit, dtype)
        check_fits(backend, "The squared errors", stress[None])
        return SmacofResult(points * unit, stress, relative, backend.plain(n_iter), backend.plain(converged))


def _check_start(backend: Backend, init: str | ArrayLike, shape: tuple[int, int], dtype: Any) -> Array | None:
    if isinstance(init, str):
        return choose("init", init, dict.fromkeys(["classical", "random"]))
    start = on_backend(backend, "init", init, dtype)
    if start.shape != shape:
        raise ValueError(
            f"init must be 'classical', 'random' or points of shape {shape}; got shape {start.shape}."
        )
    check_finite(backend, "init", start)
    refuse(
        backend,
        backend.xp.all(start == start[:1, :]),
        "init puts all rows on one point, which they cannot leave. Spread them.",
    )
    return start


def _check_weights(backend: Backend, values: ArrayLike, n_rows: int, dtype: Any) -> tuple[Array, Array]:
    """Square weights of at most 1, and what 1 is worth."""
    xp, weights = backend.xp, on_backend(backend, "weights", values, dtype)
    shapes = (n_rows, n_rows), (pairs.count_pairs(n_rows),)
    if weights.shape not in shapes:
        raise ValueError(
            f"weights needs a value for each pair: shape {shapes[0]} or {shapes[1]}; got {weights.shape}."
        )
    largest = check_finite(backend, "weights", weights).magnitude
    refuse(backend, xp.min(weights) < 0, "weights has a negative value. Weights must be 0 or more.")
    if weights.ndim == 2:
        way_out = "To average its two triangles, pass (weights + weights.T) / 2."
        refuse(backend, backend.asymmetry(weights, 1e-5)[0] > 0, f"weights is not symmetric. {way_out}")
    weights, split = _square_weights(backend, weights, largest, n_rows=n_rows)
    refuse(
        backend,
        split,
        "weights of 0 cut the rows into unrelated sets. Give a positive weight to a pair that links them.",
    )
    return weights, largest


@staged
def _square_weights(backend: Backend, weights: Array, largest: Array, *, n_rows: int) -> tuple[Array, Array]:
    xp = backend.xp
    weights = backend.square_form(weights, n_rows, xp.where(largest > 0, largest, 1.0))
    unlinked = MatrixStore(xp.astype(backend.constant(weights) == 0, weights.dtype))
    return weights, xp.any(
        spanning_tree(backend, unlinked, backend.full(n_rows, 0, weights.dtype), SQUARES).heights > 0
    )


def _classical_start(backend: Backend, targets: Array, weights: Array | None, noise: Array) -> Array:
    xp, start = (
        backend.xp,
        classical_axes(backend, _start_squares(backend, targets, weights), noise.shape[1])[0],
    )
    # No iteration could leave a column of zeros, so one starts as noise of rounding size.
    faint = noise * xp.max(xp.abs(start)) * xp.finfo(noise.dtype).eps ** 0.5
    return xp.where(xp.any(start != 0, axis=0), start, faint)


@staged
def _start_squares(backend: Backend, targets: Array, weights: Array | None) -> Array:
    xp, squares = backend.xp, targets * targets
    if weights is None:
        return squares
    # An ignored distance must not shape the start either.
    known, rows = weights > 0, backend.arange(targets.shape[0])
    mean = xp.sum(xp.where(known, squares, 0.0)) / xp.sum(xp.astype(known, targets.dtype))
    return xp.where(known | (rows == rows[:, None]), squares, mean)


class _Majorizer:
    """Guttman's transform, which never raises the stress."""

    def __init__(self, backend: Backend, targets: Array, weights: Array | None) -> None:
        xp, n_rows = backend.xp, targets.shape[0]

        def squares(rows: Rows) -> tuple[Array]:
            values = targets[rows, ...]
            weighted = values if weights is None else values * weights[rows, ...]
            return (xp.sum(xp.vecdot(values, weighted), dtype=backend.wide) / 2,)

        self.backend, self.targets, self.weights = backend, targets, weights
        self.total, self.inverse = backend.sum_rows(squares, n_rows, 2 * n_rows)[0], None
        if weights is not None:
            wide, rows = xp.astype(weights, backend.wide), backend.arange(n_rows)
            degrees = xp.sum(wide, axis=1)
            # Pulls add up to 0, so a constant makes the Laplacian invertible without changing its effect.
            self.inverse = xp.linalg.inv(
                xp.where(rows == rows[:, None], degrees, -wide) + xp.mean(degrees) / n_rows
            )

    def at(self, points: Array) -> _Configuration:
        pulls, errors = self.backend.stress_pulls(self.targets, self.weights, points)
        return _Configuration(points, pulls, self.backend.xp.sum(errors) / 2)

    def improved(self, current: _Configuration) -> _Configuration:
        xp, pulls = self.backend.xp, current.pulls
        if self.inverse is None:
            return self.at(pulls / pulls.shape[0])
        return self.at(xp.astype(self.inverse @ xp.astype(pulls, self.inverse.dtype), pulls.dtype))

    def outcome(self, current: _Configuration) -> tuple[Array, Array, Array]:
        xp = self.backend.xp
        relative = xp.sqrt(current.stress / xp.where(self.total > 0, self.total, 1.0))
        return current.points, current.stress, xp.astype(relative, current.points.dtype)


@staged
def _majorize(
    backend: Backend, targets: Array, weights: Array | None, start: Array, max_iter: int, tol: float
) -> tuple[Array, ...]:
    majorizer = _Majorizer(backend, targets, weights)

    def improve(state: tuple[_Configuration, Array, Array]) -> tuple[_Configuration, Array, Array]:
        report(backend, "Stress iterations", lambda: state[1], None)
        current = majorizer.improved(state[0])
        converged = (
            (state[0].stress - current.stress < tol * (majorizer.total - current.stress)) & (tol > 0)
        ) | (current.stress == 0)
        return current, state[1] + 1, converged

    state = (
        majorizer.at(start),
        backend.full((), 0, backend.index),
        backend.full((), False, backend.xp.bool),
    )
    current, n_iter, converged = backend.loop(lambda state: ~state[2] & (state[1] < max_iter), improve, state)
    return *majorizer.outcome(current), n_iter, converged


def _repeated(
    backend: Backend, targets: Array, weights: Array | None, start: Array, n_iter: Array, *, max_iter: int
) -> tuple[Array, ...]:
    """The same iterations, in a loop that has a gradient."""
    majorizer = _Majorizer(backend, targets, weights)

    def improve(number: Array, current: _Configuration) -> _Configuration:
        return backend.when(number[0] < n_iter, majorizer.improved, current)

    return majorizer.outcome(backend.repeat(max_iter, improve, majorizer.at(start), recompute=True))
