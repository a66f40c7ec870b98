"""Packages that a machine may lack. conftest.py skips the modules and tests that need a missing one."""

import contextlib
import importlib
import importlib.util

import pytest

PACKAGES = ("dask", "distributed", "duckdb", "openpyxl", "polars", "python_calamine", "textalloc", "zarr")
# Found before any test runs, so that a test which hides a package can still fail.
MISSING = {name for name in PACKAGES if importlib.util.find_spec(name) is None}


class LazyModule:
    """Imports on first use, so that the other tests of a file run without the package."""

    def __init__(self, name):
        self.__name__ = name

    def __getattr__(self, attribute):
        if attribute.startswith("_"):  # pytest probes every global of a test module.
            raise AttributeError(attribute)
        return getattr(importlib.import_module(self.__name__), attribute)


@contextlib.contextmanager
def skipping_if_missing():
    try:
        yield
    except Exception as error:
        cause = error
        while cause is not None:
            if isinstance(cause, ModuleNotFoundError) and str(cause.name).partition(".")[0] in MISSING:
                pytest.skip(f"{cause.name} is not installed")
            cause = cause.__cause__
        raise
