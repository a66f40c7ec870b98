"""Run the Triton kernels on NumPy arrays, in Triton's interpreter: ``pytest --libraries=triton``.

Triton chooses between compiler and interpreter when it is imported, so this takes a process of its own.
"""

import contextlib
import functools
import os
import sys
import types
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import xpcluster_numpy
from xpcluster_numpy.plain import NumpyBackend

LAUNCH_LOG = "XPCLUSTER_TEST_LAUNCH_LOG"
"""If this variable names a file, the name of each kernel that has run is added to it."""


@contextlib.contextmanager
def active():
    """Give NumPy arrays the kernels."""
    backend = _interpreted_backend()
    with mock.patch.object(xpcluster_numpy, "backend_for", lambda array, budget: backend(np, "cpu", budget)):
        yield


@functools.cache
def start():
    """Load Triton as an interpreter."""
    if "triton" in sys.modules and os.environ.get("TRITON_INTERPRET") != "1":
        pytest.fail("Triton is already loaded as a compiler. Run --libraries=triton by itself.")
    os.environ["TRITON_INTERPRET"] = "1"
    pytest.importorskip("triton")
    _adapt_interpreter()


@functools.cache
def _interpreted_backend():
    start()
    from xpcluster_cupy.overrides import KernelBackend

    @dataclass(frozen=True)
    class InterpretedBackend(KernelBackend, NumpyBackend):
        # One processor still splits a search of few queries into shares.
        n_processors = 1
        fast_float64 = True

        def describe(self):
            return "Triton kernels in the interpreter"

        def for_work(self, n_operations):
            return self

        def _argument(self, value):  # Where CuPy gives a 0-d array, NumPy gives a scalar with no address.
            return super()._argument(np.asarray(value) if isinstance(value, np.generic) else value)

        def address(self, array):
            return array.ctypes.data

        def run_kernel(self, kernel, grid, arguments, options):
            kernel[grid](*arguments, **options)
            log_launch(kernel.__name__)

    return InterpretedBackend


@functools.cache
def log_launch(name):
    if LAUNCH_LOG in os.environ:
        with Path(os.environ[LAUNCH_LOG]).open("a") as log:
            print(name, file=log)


def _adapt_interpreter():
    import triton.language as tl
    from triton.runtime import interpreter

    from xpcluster_cupy.kernels import arithmetic

    # It would copy arguments to the host and back through PyTorch. Ours are there already.
    interpreter.GridExecutor._init_args_hst = lambda self, args, kwargs: (args, kwargs)
    interpreter.GridExecutor._restore_args_dev = lambda *args: None

    # It would patch triton.language anew for each call of a function, which is most of its time.
    for function in (arithmetic.abs, tl.standard.sum):
        interpreter._patch_lang(function.fn)
    interpreter._patch_lang = lambda function: types.SimpleNamespace(restore=lambda: None)

    # Triton 3.6 calls int() on an array of shape (1,), which new NumPy refuses.
    tl.tensor.__index__ = lambda self: self.handle.data.item()

    # It has no libdevice.
    def power(a, b):
        return tl.tensor(interpreter.interpreter_builder.binary_op(a.handle, b.handle, np.power), a.type)

    arithmetic.libdevice = types.SimpleNamespace(pow=power)
