"""Where a test runs: a library, its kernels, a device and a float type."""

import contextlib
import dataclasses
import importlib
import importlib.util
from unittest import mock

import array_api_compat
import numpy as np
import pytest

import xpcluster as xc
from xpcluster._runtime.dispatch import backend_for, library_of
from xpcluster_numpy.plain import NumpyBackend

# "numpy" is plain NumPy and "numba" its compiled kernels, each forced at every size.
LIBRARIES = ("numpy", "numba", "jax", "strict", "cupy")
# Tests on the others are marked slow: JAX and Triton compile in each process, and strict has no scatter.
QUICK_LIBRARIES = ("numpy", "numba")


@dataclasses.dataclass(frozen=True)
class Target:
    library: str
    dtype: np.dtype

    def __str__(self):
        return f"{self.library}-{self.dtype}"

    @property
    def single(self):
        return self.dtype == np.float32

    @property
    def rtol(self):
        return 5e-5 if self.single else 1e-10

    @contextlib.contextmanager
    def active(self):
        """Apply the target's settings. JAX runs float32 at its default, with x64 off."""
        with contextlib.ExitStack() as stack:
            if self.library in ("numpy", "numba"):
                limit = np.inf if self.library == "numpy" else -1
                stack.enter_context(mock.patch.object(NumpyBackend, "compile_above", limit))
            elif self.library in ("jax", "jax-numba"):
                stack.enter_context(pytest.importorskip("jax").enable_x64(not self.single))
                limit = np.inf if self.library == "jax" else -1
                stack.enter_context(mock.patch("xpcluster_jax.backend.JaxBackend.kernels_above", limit))
            elif self.library == "triton":
                stack.enter_context(importlib.import_module("support.triton_interpreter").active())
            elif self.library.startswith("stand-in"):
                stand_in = importlib.import_module("support.cupy_stand_in")
                stack.enter_context(stand_in.active(kernels=self.library == "stand-in-triton"))
            elif self.library == "cupy" and library_of(xc.asarray([0.0], "auto")) != "cupy":
                pytest.skip("CuPy or a GPU is missing")
            yield self

    def round(self, values):
        """`values` as this target stores them, in float64: the input of an expected result."""
        return np.asarray(values, self.dtype).astype(np.float64)

    def asarray(self, values, dtype=None):
        """Floats become the target's type, unless a `dtype` is given. NumPy arrays are read-only."""
        values = np.asarray(values)
        values = values.astype(dtype or (self.dtype if values.dtype.kind == "f" else values.dtype))
        if self.library == "strict":
            strict = pytest.importorskip("array_api_strict")
            return strict.asarray(values, device=strict.Device("device1"))
        if self.library == "torch":
            return importlib.import_module("torch").asarray(values)
        if self.library.startswith("stand-in"):
            return xc.asarray(values, "cupy")
        if self.library in ("jax", "jax-numba", "cupy"):
            return xc.asarray(values, self.library.removesuffix("-numba"))
        values.flags.writeable = False
        return values

    def backend(self):
        return backend_for(self.asarray([0.0])).for_work(1)

    def host(self, array, kind="f"):
        """Check the library, device and type of a result, and copy it to NumPy."""
        probe = self.asarray([0.0])
        assert library_of(array) == library_of(probe)
        assert array_api_compat.device(array) == array_api_compat.device(probe)
        values = np.array(xc.asarray(array, "numpy"))
        assert values.dtype == self.dtype if kind == "f" else values.dtype.kind == kind
        return values

    def assert_close(self, actual, expected, rtol=None, scale=None):
        """Each entry within `rtol` of its own size, plus `scale` (by default rtol / 10) of the largest."""
        actual, expected = self.host(actual), np.asarray(expected, np.float64)
        rtol = rtol or self.rtol
        atol = (rtol / 10 if scale is None else scale) * np.abs(expected).max(initial=0)
        assert actual.shape == expected.shape
        np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol, equal_nan=False)

    def assert_equal(self, actual, expected):
        actual = self.host(actual, "i")
        assert actual.shape == np.shape(expected)
        np.testing.assert_array_equal(actual, expected)
