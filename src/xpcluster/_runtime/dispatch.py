"""Choose the backend from the input, and move data between backends on request."""

import contextlib
import functools
import importlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

import array_api_compat
import numpy as np

from xpcluster._primitives import Backend
from xpcluster._system.budget import block_budget
from xpcluster._system.loading import import_whole
from xpcluster._system.typing import Array, ArrayLike, DType


class Plugin(NamedTuple):
    """A backend package. It offers ``backend_for(array, budget)`` and ``asarray(values, dtype)``."""

    package: str
    install: str
    remedy: str
    """What to do if its kernels fail `check_backends`."""


# An import table, not entry points: those find nothing when only PYTHONPATH is set.
PLUGINS = {
    "numpy": Plugin(
        "xpcluster_numpy", "pip install .", "Update numba, or set NUMBA_CPU_NAME=generic, and check again."
    ),
    "cupy": Plugin(
        "xpcluster_cupy",
        'pip install ".[cuda13]" (or ".[cuda12]")',
        "Use NumPy arrays, or update Triton, CuPy and the NVIDIA driver and check again.",
    ),
    "jax": Plugin(
        "xpcluster_jax", 'pip install ".[jax]"', "Use NumPy arrays, or update JAX and check again."
    ),
}

_forced: ContextVar[Backend | None] = ContextVar("forced_backend", default=None)


@functools.cache
def _load(library: str) -> Any:
    plugin = PLUGINS[library]
    try:
        import_whole(library)
    except ImportError as error:
        raise ImportError(
            f"backend={library!r} needs {library}, which did not import ({error}). "
            f"In a clone of xpcluster, run: {plugin.install}"
        ) from error
    return import_whole(plugin.package)


def library_of(values: ArrayLike) -> str:
    """The array library that holds `values`. Lists and data frames count as NumPy."""
    if isinstance(values, np.ndarray) or not array_api_compat.is_array_api_obj(values):
        return "numpy"
    return array_api_compat.array_namespace(values).__name__.removeprefix("array_api_compat.").split(".")[0]


def backend_for(x: ArrayLike, /, **other_data: ArrayLike) -> Backend:
    """The backend of `x`. Any `other_data` that is not None must be in the same library."""
    library = library_of(x)
    for name, values in other_data.items():
        if values is not None and library_of(values) != library:
            example = f", as in xpcluster.asarray({name}, {library!r})" if library in PLUGINS else ""
            raise TypeError(
                f"{name} is a {library_of(values)} array, but the other data is in {library}. "
                f"Move it first{example}."
            )
    if library in PLUGINS:
        backend: Backend = _load(library).backend_for(x, block_budget())
        return backend
    if library == "dask":
        raise TypeError(
            "This needs all rows in one place, so it takes no Dask array. Use middle_out for a tree, "
            "kmeans for k-medoids, pca for a map, or pairwise_distances for pdist; or call .compute() first."
        )
    return Backend(array_api_compat.array_namespace(x), array_api_compat.device(x), block_budget())


@contextlib.contextmanager
def forcing(backend: Backend) -> Iterator[None]:
    """Run the public calls inside the ``with`` block on `backend`, which must suit their input."""
    token = _forced.set(backend)
    try:
        yield
    finally:
        _forced.reset(token)


@contextlib.contextmanager
def running_on(x: ArrayLike, /, **other_data: ArrayLike) -> Iterator[Backend]:
    """Enter the backend of `x` for one public call."""
    backend = _forced.get() or backend_for(x, **other_data)
    try:
        with backend.scope():
            yield backend
    except SystemError as error:
        # numba wraps a Ctrl-C that arrives while a kernel hands back an array.
        cause: BaseException | None = error
        while isinstance(cause, SystemError):
            cause = cause.__cause__
        if isinstance(cause, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise


def computed(values: ArrayLike) -> ArrayLike:
    """A Dask array's values on the host, and any other array as it is."""
    return to_host(values.compute()) if library_of(values) == "dask" else values


def to_host(values: ArrayLike) -> np.ndarray:
    values = computed(values)
    return np.asarray(values) if library_of(values) == "numpy" else backend_for(values).to_host(values)


def asarray(x: ArrayLike, backend: str, *, dtype: DType = None) -> Array:
    """Move data to a backend.

    Parameters
    ----------
    x : array, list or data frame
        The data, in any library.
    backend : {"numpy", "cupy", "jax", "auto"}
        "auto" is CuPy if a GPU is usable, else NumPy.
    dtype : dtype, optional
        The type to convert to. By default it is kept: float64 never becomes float32 unasked.

    Returns
    -------
    array
        `x` itself if it is already there.

    Examples
    --------
    >>> import xpcluster as xc
    >>> xc.asarray([[1, 2], [3, 4]], "numpy", dtype="float32")
    array([[1., 2.],
           [3., 4.]], dtype=float32)
    """
    if backend == "auto":
        backend = "numpy"
        with contextlib.suppress(ImportError):
            backend = "cupy" if _load("cupy").is_usable() else "numpy"
    if not isinstance(backend, str) or backend not in PLUGINS:
        raise ValueError(f"Unknown backend {backend!r}. Choose from: {', '.join(PLUGINS)}, auto.")
    return _load(backend).asarray(x if library_of(x) == backend != "numpy" else to_host(x), dtype)


def probe(library: str) -> tuple[Backend | None, str]:
    """The backend of `library` and its active kernels; or None, and why it is not usable."""
    try:
        backend = backend_for(asarray(np.zeros(1, np.float32), library))
        return backend, f"{importlib.import_module(library).__version__}: {backend.describe()}"
    except (ImportError, RuntimeError) as error:
        return None, f"not usable: {error}"


def show_backends() -> None:
    """Print which backends are installed and which kernels are active on each.

    Examples
    --------
    >>> import xpcluster as xc
    >>> xc.show_backends()  # doctest: +ELLIPSIS
    numpy  ...
    cupy   ...
    jax    ...
    """
    for library in PLUGINS:
        _, status = probe(library)
        print(f"{library:6} {status}")
