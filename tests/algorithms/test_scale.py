import numpy as np
import pytest
from scipy.stats import zscore

import xpcluster as xc


@pytest.mark.parametrize("ddof", [0, 1])
def test_z_scores(target, rng, small_budget, ddof):
    x = target.round(rng.normal(size=(9000, 3)) * [1, 1e-3, 1e3] + [1e4, 0, -5])
    target.assert_close(xc.scale(target.asarray(x), ddof=ddof), zscore(x - x[0], ddof=ddof))


def test_each_step_can_be_left_out_as_in_r(target):
    x = target.asarray([[1.0, 5], [2, 5], [6, 5]])
    target.assert_close(xc.scale(x, scale=False), [[-2, 0], [-1, 0], [3, 0]])
    target.assert_close(xc.scale(x, center=False), target.host(x) / np.sqrt([41 / 2, 75 / 2]))
    assert xc.scale(x, center=False, scale=False) is not x


def test_a_constant_column_becomes_zero(target):
    x = np.column_stack([np.full(50, 0.1), np.zeros(50), np.arange(50.0)])
    assert not target.host(xc.scale(target.asarray(x)))[:, :2].any()


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_units_do_not_matter(target, size):
    x = np.array([[1.0, 1], [2, 2], [3, 3]]) * [size if target.single else size**9, 1]
    target.assert_close(xc.scale(target.asarray(x)), [[-1, -1], [0, 0], [1, 1]])
