"""Turn input into checked float arrays. Each error names the argument, the cause and the way out."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from xpcluster._data.parts.plan import Parts, aligned, first_row, over_rows, per_row
from xpcluster._primitives import Backend, staged
from xpcluster._runtime.dispatch import library_of
from xpcluster._runtime.guards import refuse
from xpcluster._system.refusals import in_float32
from xpcluster._system.typing import Array, ArrayLike, DType


class Finite(NamedTuple):
    """Checked input: finite floats, and the largest absolute value among them."""

    values: Array
    magnitude: Array


def _host_numbers(name: str, values: ArrayLike) -> np.ndarray:
    if hasattr(values, "toarray"):
        raise TypeError(f"{name} is sparse, which is not supported. Pass {name}.toarray().")
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise ValueError(f"{name} has masked values. Remove or fill them first.")
    if hasattr(values, "columns"):
        values = _frame_numbers(name, values)
    try:
        array = np.asarray(values)
        array = array.astype(float) if array.dtype == object else array
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold only numbers, in rows of equal length ({error}).") from error
    if array.dtype.kind not in "biuf" and "float16" not in str(array.dtype):  # bfloat16 has no kind.
        raise _not_real(name, array)
    return array


def _not_real(name: str, array: Array) -> TypeError:
    return TypeError(f"{name} must hold real numbers; got dtype {array.dtype}. Convert it first.")


def _frame_numbers(name: str, native: Any) -> ArrayLike:
    import narwhals

    frame = narwhals.from_native(native, eager_only=True, pass_through=True)
    if frame is native:
        return native
    for column, dtype in frame.schema.items():
        if not dtype.is_numeric() and dtype != narwhals.Boolean:
            raise TypeError(f"{name} has a column that is not numeric: {column!r}. Leave it out.")
    return frame.to_numpy()


def as_floats(backend: Backend, name: str, values: ArrayLike) -> Array:
    """Data as float32 or float64. Integers become the default float, and float16 float32."""
    if isinstance(values, Parts):
        return values
    xp = backend.xp
    array = _host_numbers(name, values) if library_of(values) == "numpy" else values
    if array.dtype in (xp.float32, xp.float64):
        return array
    if "float16" in str(array.dtype):
        return xp.astype(array, xp.float32)
    if xp.isdtype(array.dtype, "complex floating"):
        raise _not_real(name, array)
    narrow = xp.isdtype(array.dtype, "real floating") and xp.finfo(array.dtype).bits <= 32
    dtype = xp.float32 if narrow else backend.default_float
    backend.require(math.prod(array.shape) * backend.itemsize(dtype), f"Converting {name} to floats")
    return xp.astype(array, dtype)


def on_backend(backend: Backend, name: str, values: ArrayLike, dtype: Any) -> Array:
    """A side argument, which may always be a list or a NumPy array, on the data's device."""
    if library_of(values) == "numpy":
        return backend.asarray(_host_numbers(name, values).astype(np.float64), dtype)
    return backend.xp.astype(check_library(backend, name, values), dtype)


def check_library(backend: Backend, name: str, values: Array) -> Array:
    if library_of(values) != library_of(backend.arange(1)):
        raise TypeError(
            f"{name} is a {library_of(values)} array, but the data is not. "
            "Pass a list, a NumPy array or an array of the data's library."
        )
    return values


@over_rows(lambda a, b: tuple(map(np.maximum, a, b)))
@staged
def _magnitude(backend: Backend, values: Array) -> tuple[Array, Array]:
    magnitude = backend.largest_magnitude(backend.constant(values))
    return magnitude, ~backend.xp.isfinite(magnitude)


@over_rows(lambda a, b: a or b)
def _first_not_finite(backend: Backend, values: Array, start: int, *, name: str) -> str:
    xp = backend.xp
    flat = xp.reshape(values, (-1,))
    place = int(xp.argmin(xp.astype(xp.isfinite(flat), xp.int8)))
    row, *rest = np.unravel_index(place, values.shape)
    kind, where = "NaN" if xp.isnan(flat[place]) else "infinity", ", ".join(map(str, [row + start, *rest]))
    return "" if xp.isfinite(flat[place]) else f"{name} contains {kind}, first at {name}[{where}]."


def check_finite(backend: Backend, name: str, values: Array) -> Finite:
    def message() -> str:
        return (
            _first_not_finite(backend, values, first_row(values), name=name)
            + " Remove or fill such values first."
        )

    magnitude, bad = _magnitude(backend, values)
    refuse(backend, bad, message)
    return Finite(values, magnitude)


def check_rows(
    backend: Backend, name: str, values: ArrayLike, *, min_rows: int = 1, n_columns: int | None = None
) -> Array:
    """Observations as an (n, d) float array. Their values are not looked at."""
    x = as_floats(backend, name, values)
    if x.ndim != 2:
        way_out = f" For one column, pass {name}[:, None]." if x.ndim == 1 else ""
        raise ValueError(
            f"{name} must be 2-d, with a row for each observation; got shape {x.shape}.{way_out}"
        )
    if x.shape[0] < min_rows or x.shape[1] < 1:
        rows = "1 row" if min_rows == 1 else f"{min_rows} rows"
        raise ValueError(f"{name} needs at least {rows} and 1 column; got shape {x.shape}.")
    if n_columns is not None and x.shape[1] != n_columns:
        raise ValueError(f"{name} must have {n_columns} columns, to match the other data; got {x.shape[1]}.")
    return x


@per_row
def as_wide(backend: Backend, values: Array) -> Array:
    return backend.xp.astype(values, backend.wide, copy=False)


def for_each_row(name: str, values: ArrayLike, x: Array) -> Array | None:
    """A Dask array with a value for each row of the Dask array `x`, in its parts; None for other `values`."""
    if library_of(values) != "dask":
        return None
    if not isinstance(x, Parts) or not x.source.lazy:
        raise TypeError(f"{name} is a Dask array, but the data is not. Call .compute() on it first.")
    from xpcluster._data.parts.distributed import with_known_rows

    return aligned(x, with_known_rows(values))


@over_rows(lambda a, b: (a[0] | b[0],))
def _any_negative(backend: Backend, values: Array) -> tuple[Array]:
    return (backend.xp.min(values) < 0,)


def check_weights(backend: Backend, name: str, values: ArrayLike, x: Array) -> Finite:
    """One non-negative weight for each row of `x`, in the wide type."""
    lazy = for_each_row(name, values, x)
    weights = on_backend(backend, name, values, backend.wide) if lazy is None else as_wide(backend, lazy)
    if weights.shape != x.shape[:1]:
        raise ValueError(
            f"{name} must have one value for each row, shape {x.shape[:1]}; got {weights.shape}."
        )
    magnitude = check_finite(backend, name, weights).magnitude
    refuse(
        backend,
        _any_negative(backend, weights)[0],
        f"{name} has a negative value. Weights must be 0 or more.",
    )
    refuse(backend, magnitude == 0, f"{name} is zero everywhere. At least one weight must be positive.")
    return Finite(aligned(x, weights), magnitude)


def require_values(
    backend: Backend, job: str, n_rows: int, n_values: int, dtype: DType, copies: float, row_size: float
) -> None:
    """Refuse a job unless these `copies` of the input's values fit, and `row_size` more for each row."""
    itemsize = backend.itemsize(dtype)
    n_bytes = (copies * n_values + row_size * n_rows) * itemsize
    backend.require(n_bytes, f"{job} of {n_rows:,} rows", in_float32(n_bytes, n_values * itemsize, itemsize))


def same_type(backend: Backend, *arrays: Array) -> list[Array]:
    """Float arrays, all in the widest type among them."""
    if len({array.dtype for array in arrays}) == 1:
        return list(arrays)
    widened = [as_wide(backend, array) for array in arrays]
    return [replace(array, dtype=backend.wide) if isinstance(array, Parts) else array for array in widened]
