"""What the estimators share: input checks that leave data where it is, and scikit-learn's conventions."""

import importlib.util
from numbers import Integral
from typing import Any, NoReturn

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from xpcluster._data.arrays import check_rows
from xpcluster._runtime.arguments import choose
from xpcluster._runtime.dispatch import library_of, running_on
from xpcluster._system.typing import Array, ArrayLike


class Estimator(BaseEstimator):
    """Checks shapes and feature names. Values are left to the functions, which read them anyway."""

    def _check_rows(self, x: ArrayLike, *, reset: bool, min_rows: int = 1) -> Array:
        if library_of(x) == "numpy":
            floats = [np.float64, np.float32]
            return validate_data(
                self, x, reset=reset, dtype=floats, ensure_all_finite=False, ensure_min_samples=min_rows
            )
        # scikit-learn's own conversion would move these rows to the host.
        with running_on(x) as backend:
            x = check_rows(backend, "X", x, min_rows=min_rows)
        return validate_data(self, x, reset=reset, skip_check_array=True)

    def _check_new_rows(self, x: ArrayLike) -> Array:
        check_is_fitted(self)
        return self._check_rows(x, reset=False)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = getattr(self, "metric", None) == "precomputed"
        return tags


class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """An estimator whose output has named columns, in the float type of its input."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def unsupported(what: str, way_out: str) -> NoReturn:
    raise ValueError(f"{what} is not supported by xpcluster.sklearn. {way_out}")


def check_option(name: str, value: Any, *options: str) -> None:
    choose(name, value, dict.fromkeys(options))


def shows_progress(verbose: int) -> bool:
    """`verbose` must not fail a fit for want of the optional progress bar."""
    return bool(verbose) and importlib.util.find_spec("tqdm") is not None


def negative_axes(columns: Array) -> Array:
    """Which columns scikit-learn would flip: those whose entry of the largest magnitude is negative.

    The functions let the first of nearly equal entries decide, so this is rarely any.
    """
    with running_on(columns) as backend:
        largest = backend.xp.argmax(backend.xp.abs(columns), axis=0)
        return columns[largest, backend.arange(columns.shape[1])] < 0


def flipped(columns: Array, flips: Array) -> Array:
    with running_on(columns) as backend:
        return backend.xp.where(flips, -columns, columns) if backend.xp.any(flips) else columns


def seed_from(random_state: Any) -> int:
    state = check_random_state(random_state)
    return int(random_state if isinstance(random_state, Integral) else state.randint(2**31 - 1))
