"""Read a NumPy array."""

from pathlib import Path

import numpy as np

from .body import Body, as_table
from .columns import NO_NUMBERS, Columns, chosen_columns
from .layout import Layout
from .table import ReadOptions, Table


def read_npy(path: Path, options: ReadOptions) -> Table:
    options.refuse("a .npy file", "separator", "decimal", "header", "sheet")
    array = _load(path)
    width = array.shape[1]
    truth, picked = chosen_columns(None, width, options)
    names = 0 if options.names else None
    numbers = picked or [column for column in range(width) if column not in (names, truth)]
    if not numbers:
        raise ValueError(NO_NUMBERS)
    if not options.drop_missing:
        _check_finite(array, numbers if truth is None else [*numbers, truth])

    def text(column: int | None) -> list[str] | None:
        if column is None:
            return None
        return [str(cell).removesuffix(".0") if np.isfinite(cell) else "" for cell in array[:, column]]

    # float32 is the user's choice; everything else gets the precision that a CSV file gets.
    narrow = array.dtype.kind == "f" and array.dtype.itemsize <= 4
    values = array if numbers == list(range(width)) else array[:, numbers]
    body = Body(np.ascontiguousarray(values, np.float32 if narrow else np.float64), text(names), text(truth))
    layout = Layout(Columns(None, width, names, truth, numbers, empty=[], mixed=[]), first_line=1)
    return as_table(body, layout, f"NumPy array of {array.dtype}", options)


def _load(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        try:
            array = np.lib.format.read_array(file, allow_pickle=False)
        except ValueError as error:
            raise ValueError(f"not a whole .npy array of numbers ({error}).") from None
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2) or array.size == 0:
        raise ValueError(f"expected rows of real numbers, found {array.dtype} of shape {array.shape}.")
    return array.reshape(len(array), -1)


def _check_finite(array: np.ndarray, columns: list[int]) -> None:
    finite = np.isfinite(array)[:, columns]
    if not finite.all():
        row, place = np.unravel_index(finite.argmin(), finite.shape)
        raise ValueError(
            f"row {row + 1}, column {columns[place] + 1} (counting from 1) is {array[row, columns[place]]}, "
            "not a finite number. --drop-missing leaves such rows out."
        )
