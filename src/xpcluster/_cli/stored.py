"""The rows of a .npy file or a Zarr array, read on demand by whichever process asks for them."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from xpcluster._data.parts.streaming import LocatedError, Selection, read

from .transforms import transformed


def open_array(path: Path) -> Any:
    """Only the header is read."""
    array = _open_zarr(path) if path.is_dir() else _open_npy(path)
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2) or 0 in array.shape:
        raise ValueError(f"expected rows of real numbers, found {array.dtype} of shape {array.shape}.")
    return array


def _open_zarr(path: Path) -> Any:
    try:
        import zarr
    except ImportError:
        raise ImportError(
            'Zarr input needs zarr. In a clone of xpcluster, run: pip install ".[dask]"'
        ) from None
    try:
        found = zarr.open(path, mode="r")
    except Exception as error:  # Damaged metadata fails in as many ways as it has fields.
        raise ValueError(f"not a Zarr array that can be read ({type(error).__name__}: {error}).") from None
    if isinstance(found, zarr.Group):
        raise ValueError("this is a Zarr group. Give the folder of one array inside it.")
    return found


def _open_npy(path: Path) -> np.ndarray:
    try:
        _check_length(path)
        return np.lib.format.open_memmap(path, "r")
    except (ValueError, TypeError, OverflowError, SyntaxError, TokenError) as error:  # The header is Python.
        raise ValueError(f"not a whole .npy array of numbers ({error}).") from None


def _check_length(path: Path) -> None:
    npy = np.lib.format
    with path.open("rb") as file:
        read_header = (
            npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        )
        shape, by_column, dtype = read_header(file)
        n_values = (path.stat().st_size - file.tell()) // max(dtype.itemsize, 1)
    if shape and n_values < math.prod(shape) and not dtype.hasobject:
        line, count = ("column", shape[-1]) if by_column else ("row", shape[0])
        place = n_values * count // math.prod(shape) + 1
        raise ValueError(f"it is truncated, and ends in {line} {place:,} of {count:,}")


def read_rows(array: Any, rows: range | np.ndarray) -> np.ndarray:
    span = (
        (array, rows.start, rows.stop) if isinstance(rows, range) else (Selection(array, rows), 0, len(rows))
    )
    return read(*span).reshape(len(rows), -1)


def check_finite(values: np.ndarray, rows: Any, columns: list[int], way_out: str) -> None:
    """`rows` and `columns` say where in the file the `values` are from."""
    finite = np.isfinite(values)
    if not finite.all():
        row, place = np.unravel_index(finite.argmin(), finite.shape)
        raise LocatedError(
            f"row {rows[row] + 1}, column {columns[place] + 1} (counting from 1) is {values[row, place]}, "
            f"not a finite number. {way_out}"
        )


@dataclass(frozen=True)
class StoredRows:
    """Some `columns` of a file, checked and transformed as they are read. It pickles as its path."""

    path: Path
    whole_shape: tuple[int, ...]
    columns: list[int]
    dtype: np.dtype
    most_rows: int
    """To read at once: a Zarr array gives every column, however few are kept."""
    transform: str | None = None
    _checked: set[range] = field(default_factory=set, init=False)
    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        return self.whole_shape[0], len(self.columns)

    @property
    def chunks(self) -> tuple[int, int]:
        return self.most_rows, len(self.columns)

    @property
    def is_mapped(self) -> bool:
        return not self.path.is_dir()

    @property
    def oindex(self) -> "StoredRows":
        return self

    def __getitem__(self, key: slice | np.ndarray) -> np.ndarray:
        try:
            return self._read(key)
        except ValueError as error:
            raise LocatedError(f"{self.path}: {error}") from None

    def _read(self, key: slice | np.ndarray) -> np.ndarray:
        array = open_array(self.path)
        if array.shape != self.whole_shape:
            raise ValueError(f"its shape has changed from {self.whole_shape} to {array.shape}.")
        rows: Any = range(self.shape[0])[key] if isinstance(key, slice) else key
        pieces = [
            picked_columns(read_rows(array, rows[first : first + self.most_rows]), self.columns, self.dtype)
            for first in range(0, len(rows), self.most_rows)
        ]
        values = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
        if isinstance(rows, range) and rows not in self._checked:  # Later passes need not look again.
            check_finite(values, rows, self.columns, "Remove or fill such values first.")
            self._checked.add(rows)
        return transformed(
            values,
            self.transform,
            lambda row, place: (str(rows[row] + 1), f"column {self.columns[place] + 1}"),
        )


def picked_columns(block: np.ndarray, columns: list[int], dtype: np.dtype) -> np.ndarray:
    return np.ascontiguousarray(block if columns == list(range(block.shape[1])) else block[:, columns], dtype)
