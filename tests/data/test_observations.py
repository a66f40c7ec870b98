"""Every kind of input gives the same distances, and a new kind needs only its own class."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, pdist, squareform

import xpcluster as xc
from xpcluster._data.observations import Observations
from xpcluster._data.opening import observations_of
from xpcluster._data.units import unit_for
from xpcluster._diana import build_divisive_tree
from xpcluster._kmedoids.fit import fit_kmedoids
from xpcluster._linkage import METHODS
from xpcluster._linkage.fit import build_tree
from xpcluster._mds import fit_mds
from xpcluster._primitives.records import array_record
from xpcluster._runtime.dispatch import running_on

KINDS = {
    "rows": lambda x: (x, "sqeuclidean"),
    "square": lambda x: (cdist(x, x, "sqeuclidean"), "precomputed"),
    "condensed": lambda x: (pdist(x, "sqeuclidean"), "precomputed"),
}


def own_group_sum(backend, sums, groups, sizes):
    return sums[groups, backend.arange(groups.shape[0])]


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_gives_the_same_distances(target, rng, kind):
    x, few, groups = target.round(rng.normal(size=(23, 3))), np.array([4, 0, 22]), np.arange(23) % 3
    expected, (values, metric) = cdist(x, x, "sqeuclidean"), KINDS[kind](x)
    values, rows = target.asarray(values), target.asarray(few)
    with running_on(values) as backend:
        data, unit = observations_of(backend, values, metric, 2).prepared(backend)
        window, first_row = data.window(backend, 5, 4)
        found = {
            "between": (data.between(backend, rows, target.asarray(few[::-1])), expected[few, few[::-1]]),
            "among": (data.among(backend, rows, rows), expected[np.ix_(few, few)]),
            "to_rows": (data.to_rows(backend, rows), expected[:, few]),
            "to_block": (data.to_block(backend, slice(5, 9)), expected[:, 5:9]),
            "window": (window[:, 5 - first_row : 9 - first_row], expected[:, 5:9]),
            "condensed": (data.condensed(backend), squareform(expected)),
            "matrix": (data.matrix(backend), expected),
            "from_group_sums": (
                data.from_group_sums(backend, own_group_sum, *map(target.asarray, (groups, [8, 8, 7]))),
                (expected * (groups == groups[:, None])).sum(axis=1),
            ),
        }
        for distances, wanted in found.values():
            target.assert_close(data.in_input_units(distances, unit), wanted)
        squares, worth = data.working_matrix(backend, unit, near_one=True, squared=True)
        target.assert_close(backend.xp.sqrt(squares) * worth, expected)
    assert data.n_rows == 23


@array_record
class Angles(Observations):
    """Directions in radians, whose distance is the shorter way round."""

    @property
    def n_rows(self):
        return self.values.shape[0]

    @property
    def metric_name(self):
        return "arc"

    def prepared(self, backend):
        return replace(self, values=backend.constant(self.values)), unit_for(
            backend, backend.xp.max(self.values)
        )

    def between(self, backend, first, second):
        gaps = backend.xp.abs(self.values[first] - self.values[second])
        return backend.xp.minimum(gaps, 2 * np.pi - gaps)


@pytest.mark.parametrize("spread", [2 * np.pi, 1e-100])
def test_a_new_kind_of_input_is_one_class(rng, spread):
    angles = rng.uniform(0, spread, 40)
    arcs = np.abs(np.angle(np.exp(1j * (angles[:, None] - angles))))
    given, data = {"metric": "precomputed"}, Angles(angles)
    with running_on(angles) as backend:
        for method in ("single", "average", "ward"):
            tree = build_tree(backend, data, METHODS[method])
            np.testing.assert_allclose(tree.to_scipy(), hierarchy.linkage(squareform(arcs), method))
        divided, medoids = build_divisive_tree(backend, data), fit_kmedoids(backend, data, 3, seed=0)
        points = fit_mds(backend, data, 1).points
    assert tree.metric == "arc"
    np.testing.assert_allclose(divided.heights, xc.diana(arcs, **given).heights)
    np.testing.assert_allclose(medoids.cost, arcs[medoids.medoids].min(axis=0).sum())
    np.testing.assert_allclose(points, xc.mds(arcs, 1, **given).points, atol=1e-9 * spread)
