import numpy as np
import pytest
from scipy.cluster import hierarchy

import xpcluster as xc
from support.oracles import blobs, first_appearance


def within_ss(x, labels):
    return sum(((x[labels == k] - x[labels == k].mean(axis=0)) ** 2).sum() for k in np.unique(labels))


def checked(target, tree):
    target.host(tree.heights), target.host(tree.merges, "i")
    z = tree.to_scipy()
    xc.Tree.from_scipy(z)
    assert hierarchy.is_valid_linkage(z)
    assert hierarchy.is_monotonic(z)
    return z


@pytest.mark.parametrize("init", ["kmeans", "kmedoids", "labels"])
def test_cutting_gives_the_starting_groups(target, rng, init):
    x = target.asarray(blobs(rng, 250, 3))
    labels = (
        np.r_[3, rng.integers(3, size=249)]
        if init == "labels"
        else target.host(getattr(xc, init)(x, 4).labels, "i")
    )
    tree = xc.middle_out(x, 4, init=labels if init == "labels" else init, leaf_size=32)
    checked(target, tree)
    target.assert_equal(tree.cut(4), first_appearance(labels))


def test_with_one_small_group_or_only_single_rows_it_is_wards_tree(target, rng):
    x = target.round(blobs(rng, 30, 3) + 1000)
    for labels in (np.zeros(30), np.arange(30)):
        tree = xc.middle_out(target.asarray(x), len(set(labels)), init=labels, leaf_size=32)
        np.testing.assert_allclose(checked(target, tree), hierarchy.linkage(x, "ward"), rtol=target.rtol)


@pytest.mark.parametrize("method", ["ward", "average", "single"])
def test_heights_are_ward_costs_raised_to_keep_their_order(rng, method):
    x, labels = blobs(rng, 400, 2), np.arange(400) % 7
    x += labels[:, None] * rng.normal(size=(7, 2))[labels] * 4
    z = xc.middle_out(x, 7, init=labels, method=method, leaf_size=20).to_scipy()
    members, heights = [[i] for i in range(400)], [0.0] * 400
    for step, (a, b) in enumerate(z[:, :2].astype(int)):
        na, nb, gap = (
            len(members[a]),
            len(members[b]),
            x[members[a]].mean(axis=0) - x[members[b]].mean(axis=0),
        )
        floor = max(heights) if step >= 393 else max(heights[a], heights[b])
        heights.append(max(np.sqrt(2 * na * nb / (na + nb) * gap @ gap), floor))
        members.append(members[a] + members[b])
    np.testing.assert_allclose(z[:, 2], heights[400:], rtol=1e-9)
    if method != "ward":
        top = hierarchy.linkage([x[labels == k].mean(axis=0) for k in range(7)], method)
        assert np.array_equal(xc.Tree.from_scipy(z).cut(3)[:7, None], hierarchy.cut_tree(top, 3))


def test_cuts_stay_near_wards_even_with_small_leaves(rng):
    x = blobs(rng, 3000, 16, n_groups=40, spread=1)
    exact, tree = hierarchy.linkage(x, "ward"), xc.middle_out(x, 5, leaf_size=64)
    for k, allowed in ((40, 1.15), (300, 1.25)):
        assert within_ss(x, tree.cut(k)) <= allowed * within_ss(x, hierarchy.fcluster(exact, k, "maxclust"))


def test_more_equal_rows_than_a_leaf_holds():
    tree = xc.middle_out(np.repeat([[0.0], [5]], 100, 0), 1, leaf_size=8)
    np.testing.assert_allclose(tree.heights, [0] * 198 + [50])


def test_cosine_ignores_lengths(rng):
    x = blobs(rng, 200, 5)
    trees = [
        xc.middle_out(rows, 3, metric="cosine", leaf_size=16)
        for rows in (x, x * rng.lognormal(size=(200, 1)))
    ]
    np.testing.assert_allclose(*(tree.to_scipy() for tree in trees), rtol=1e-9)
