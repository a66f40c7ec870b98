import numpy as np
import pytest
from scipy.cluster import hierarchy

import xpcluster as xc
from support.oracles import blobs, first_appearance


@pytest.mark.parametrize("method", ["average", "centroid"])
def test_readings_are_scipys(target, rng, small_budget, method):
    z = target.round(hierarchy.linkage(blobs(rng, 90, 3), method))
    tree = xc.Tree.from_scipy(target.asarray(z))
    assert np.array_equal(tree.to_scipy(), z)
    target.assert_equal(tree.order, hierarchy.leaves_list(z))
    target.assert_close(tree.cophenetic(), hierarchy.cophenet(z))
    for height in (-1, 0.9, 2.5, np.inf):
        target.assert_equal(
            tree.cut(height=height), first_appearance(hierarchy.fcluster(z, height, "distance"))
        )
    by_heights = [first_appearance(hierarchy.fcluster(z, height, "distance")) for height in (2.5, 0.9)]
    target.assert_equal(tree.cut(height=[2.5, 0.9]), np.column_stack(by_heights))
    in_merge_order = np.c_[z[:, :2], np.arange(89), z[:, 3]]
    target.assert_equal(tree.cut([7, 2, 30]), hierarchy.cut_tree(in_merge_order, [7, 2, 30]))
    first_merges = np.r_[z[z[:, 0] < 90, 2], z[z[:, 1] < 90, 2]]
    target.assert_close(tree.coefficient, 1 - first_merges.mean() / z[:, 2].max())


def test_tied_heights_still_give_each_count(target):
    tree = xc.linkage(target.asarray(np.arange(8.0)[:, None]), "single")
    cuts = target.host(tree.cut([3, 8, 1]), "i")
    assert [len(set(cut)) for cut in cuts.T] == [3, 8, 1]
    target.assert_equal(tree.cut(height=1), np.zeros(8))
    target.assert_equal(tree.cut(height=0.999), np.arange(8))


def test_a_tree_deeper_than_the_recursion_limit_can_be_read(target):
    tree = xc.linkage(target.asarray(np.arange(3000.0)[:, None] ** 2), "single")
    target.assert_equal(tree.order, [*range(2999, 1, -1), 0, 1])
    target.assert_equal(tree.cut(3), [0] * 2998 + [1, 2])
    assert tree.to_newick().count("(") == 2999


def test_newick_keeps_names_as_text():
    tree = xc.linkage([[0], [1], [4.5]], "single")
    assert tree.to_newick() == "(2:3.5,(0:1.0,1:1.0):2.5);"
    assert (
        tree.to_newick(["it's (a), b:1;", "x_y", "Żółć"])
        == "(Żółć:3.5,('it''s (a), b:1;':1.0,'x_y':1.0):2.5);"
    )


@pytest.mark.parametrize(
    ("z", "cause"),
    [
        ([[0, 1, 1]], "shape"),
        ([[0, 0.5, 1, 2]], "whole numbers"),
        ([[0, 1, 1, 2], [0, 3, 2, 3]], "exactly once"),
        ([[0, 3, 1, 2], [1, 2, 2, 3]], "made before"),
        ([[0, 1, -1, 2]], "0 or more"),
        ([[0, 1, 1, 3]], "sum of its two parts"),
    ],
)
def test_a_broken_linkage_matrix_is_refused(z, cause):
    with pytest.raises(ValueError, match=cause):
        xc.Tree.from_scipy(z)
