"""Read a .npy file or a Zarr array: whole, or as rows that stay on disk."""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from xpcluster._data.parts.opening import fits_budget
from xpcluster._data.parts.streaming import part_rows
from xpcluster._system.budget import streaming_budget
from xpcluster._system.limits import free_host_memory
from xpcluster._system.refusals import format_bytes

from .body import DROP_HINT, Body, as_table
from .columns import NO_NUMBERS, Columns, chosen_columns
from .layout import Layout
from .stored import StoredRows, check_finite, open_array, picked_columns, read_rows
from .table import ReadOptions, Table

WHAT_STREAMS = "pca, and analyze with --method kmeans or middle-out"


def is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in ("zarr.json", ".zarray", ".zgroup"))


def is_array(path: Path) -> bool:
    return is_zarr(path) or path.suffix.lower() == ".npy"


class RowNumbers(Sequence[str]):
    """The names of rows that have none, in no memory."""

    def __init__(self, n_rows: int) -> None:
        self.numbers = range(1, n_rows + 1)

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, key: Any) -> Any:
        return list(map(str, self.numbers[key])) if isinstance(key, slice) else str(self.numbers[key])


def read_array(path: Path, options: ReadOptions, stream: bool | None = False) -> Table:
    """With `stream` None, the rows stay on disk if they are beyond the memory budget."""
    options.refuse(
        "a Zarr array" if path.is_dir() else "a .npy file", "separator", "decimal", "header", "sheet"
    )
    array = open_array(path)
    n_rows, width = array.shape[0], math.prod(array.shape[1:])
    truth, picked = chosen_columns(None, width, options)
    names = 0 if options.names else None
    numbers = picked or [column for column in range(width) if column not in (names, truth)]
    if not numbers:
        raise ValueError(NO_NUMBERS)
    # float32 is the user's choice; everything else gets the precision that a CSV file gets.
    dtype = np.dtype(np.float32 if array.dtype.kind == "f" and array.dtype.itemsize <= 4 else np.float64)
    layout = Layout(Columns(None, width, names, truth, numbers, empty=[], mixed=[]), first_line=1)
    form = f"{'Zarr' if path.is_dir() else 'NumPy'} array of {array.dtype}"

    n_bytes = n_rows * width * dtype.itemsize
    if stream or (stream is None and not fits_budget(n_bytes)):
        rows = StoredRows(path.resolve(), array.shape, numbers, dtype, _most_rows(array))
        return _streamed(array, rows, layout, form, options)
    _announce_loading(path, n_bytes)
    whole = read_rows(array, range(n_rows))
    values = np.require(picked_columns(whole, numbers, dtype), requirements="O")
    if not options.drop_missing:
        check_finite(values, range(n_rows), numbers, DROP_HINT)
    return as_table(Body(values, *_names_and_truth(whole, layout.columns, options)), layout, form, options)


def _most_rows(array: Any) -> int:
    return part_rows(streaming_budget(), math.prod(array.shape[1:]), getattr(array, "chunks", (1,))[0])


def _announce_loading(path: Path, n_bytes: int) -> None:
    if fits_budget(n_bytes):
        return
    size, way_out = format_bytes(n_bytes), f"Only {WHAT_STREAMS}, can stream it."
    if 2 * n_bytes > (free_host_memory() or math.inf):
        raise MemoryError(f"{path} holds {size} of numbers, too much to work on in memory. {way_out}")
    warnings.warn(f"loading all {size} of {path}, beyond the memory budget. {way_out}", stacklevel=1)


def _streamed(array: Any, rows: StoredRows, layout: Layout, form: str, options: ReadOptions) -> Table:
    if options.drop_missing:
        raise ValueError(
            "--drop-missing does not apply to a file that is streamed. Remove those rows from it, "
            "or load it: raise --memory to three times its size, without --scheduler."
        )
    names, truth = _names_and_truth(array, layout.columns, options)
    titles = [f"column {column + 1}" for column in rows.columns]
    return Table(rows, names or RowNumbers(rows.shape[0]), titles, truth, layout.describe(form))


def _names_and_truth(array: Any, columns: Columns, options: ReadOptions) -> list[list[str] | None]:
    n_rows, step = array.shape[0], _most_rows(array)

    def text(column: int, required: bool) -> list[str]:
        found = []
        for start in range(0, n_rows, step):
            cells = read_rows(array, range(n_rows)[start : start + step])[:, [column]]
            if required:
                check_finite(cells, range(start, n_rows), [column], DROP_HINT)
            found += [str(cell).removesuffix(".0") if np.isfinite(cell) else "" for cell in cells[:, 0]]
        return found

    wanted = ((columns.names, False), (columns.truth, not options.drop_missing))
    return [None if column is None else text(column, required) for column, required in wanted]
