"""What to compare of the primitives whose results are only bounds, or partly undefined.

A rule takes a result and the call's arguments by name, all on the host, and returns the part on which
every version must agree. A primitive with no rule must agree in full.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from xpcluster._primitives.formulas import cluster_score
from xpcluster._primitives.merging import MatrixOrMeans
from xpcluster._primitives.records import Ledger, Points, Shortlist
from xpcluster._primitives.rounds import Round


def _among_living(matrix: np.ndarray, living: np.ndarray) -> np.ndarray:
    """The diagonal, and the rows and columns of dead clusters, are undefined."""
    defined = living[:, None] & living & ~np.eye(len(living), dtype=bool)
    return np.where(defined, matrix, 0)


def _merge_rows(matrix: np.ndarray, call: SimpleNamespace) -> np.ndarray:
    living = call.sizes > 0
    living[call.merges.gone] = False
    return _among_living(matrix, living)


def _run_steps(result: tuple[MatrixOrMeans, Ledger], call: SimpleNamespace) -> dict[str, Any]:
    clusters, ledger = result
    if not isinstance(clusters, Points):
        clusters = _among_living(clusters, ledger.groups >= 0)
    return {"clusters": clusters, "ledger": ledger}


def _matrix_round(result: tuple[np.ndarray, Round], call: SimpleNamespace) -> dict[str, Any]:
    matrix, outcome = result
    return {"matrix": _among_living(matrix, outcome.ledger.groups >= 0), "outcome": outcome}


def _means_round(result: tuple[Points, Round], call: SimpleNamespace) -> dict[str, Any]:
    """A sketch may round either way, and must not loosen the comparison of the means."""
    points, outcome = result
    defined = {"points": points._replace(sketch=None, norms=None), "outcome": outcome}
    if points.sketch is not None:
        exact = (points.anchors - call.frame.origin + points.offsets) * call.frame.factor
        sketch = points.sketch[:, : exact.shape[1]].astype(np.float64)
        defined["sketch_follows"] = np.isclose(sketch, exact, rtol=2**-10, atol=0.01)
        defined["norm_follows"] = np.isclose(np.sum(sketch * sketch, axis=1), np.asarray(points.norms))
    return defined


def _sketch(result: tuple[np.ndarray, np.ndarray], call: SimpleNamespace) -> dict[str, np.ndarray]:
    """Without any padding."""
    sketch, norms = result
    return {"sketch": sketch[:, : call.anchors.shape[1]], "norms": norms}


def _screen(listed: Shortlist, call: SimpleNamespace) -> dict[str, np.ndarray]:
    """Lists may differ, but each holds the lowest score, and its bound exceeds no unlisted one."""
    scores = _sketch_scores(call.queries, call.rows, call.candidates)
    # The rounding of a screen goes with the norms, for which the largest score stands in.
    unit = np.max(np.abs(scores), where=np.isfinite(scores), initial=1.0)
    lowest_listed = np.take_along_axis(scores, listed.index, axis=1).min(axis=1)
    np.put_along_axis(scores, listed.index, np.inf, axis=1)
    lowest_unlisted = scores.min(axis=1)
    excess = np.where(listed.beyond <= lowest_unlisted, 0, listed.beyond - lowest_unlisted)
    return {"lowest_listed": lowest_listed / unit, "excess_of_bound": excess / unit}


def _sketch_scores(queries: Points, rows: np.ndarray, candidates: Points) -> np.ndarray:
    assert queries.sketch is not None
    assert candidates.sketch is not None
    gaps = queries.sketch[rows, None].astype(np.float64) - candidates.sketch
    spread = queries.spread[rows, None] + candidates.spread
    damping = queries.damping[rows, None] + candidates.damping
    scores = cluster_score(np, np.sum(gaps * gaps, axis=2), spread, damping)
    barred = (queries.groups[rows, None] == candidates.groups) | (candidates.groups < 0)
    return np.where(barred, np.inf, scores)


def _hint(result: Any, call: SimpleNamespace) -> None:
    """Any result is right, and the primitive that uses it is compared."""


RULES: dict[str, Callable[[Any, SimpleNamespace], Any]] = {
    "matrix_round": _matrix_round,
    "means_round": _means_round,
    "merge_rows": _merge_rows,
    "run_steps": _run_steps,
    "screen": _screen,
    "segment_memory": _hint,
    "sketch": _sketch,
    "spatial_ranks": _hint,
}
