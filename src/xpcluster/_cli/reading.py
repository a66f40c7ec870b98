"""Choose the reader for a file."""

from pathlib import Path

import numpy as np

from .delimited import read_delimited
from .table import ReadOptions, Table, row_numbers


def read_table(path: Path, options: ReadOptions) -> Table:
    if not path.is_file():
        raise ValueError(f"{path} is not a regular file." if path.exists() else f"{path} does not exist.")
    reader = READERS.get(path.suffix.lower(), read_delimited)
    try:
        return reader(path, options)
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save the table as 'CSV UTF-8' or as .npy.") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def read_npy(path: Path, options: ReadOptions) -> Table:
    if options != ReadOptions():
        raise ValueError("--separator, --decimal, --header and --names apply to text files only.")
    with path.open("rb") as file:
        try:
            values = np.lib.format.read_array(file, allow_pickle=False)
        except ValueError as error:
            raise ValueError(f"not a whole .npy array of numbers ({error}).") from None
    if values.dtype.kind not in "biuf" or values.ndim not in (1, 2) or values.size == 0:
        raise ValueError(f"expected rows of real numbers, found {values.dtype} of shape {values.shape}.")
    notes = [f"NumPy array of {values.dtype}", "no names: rows are numbered from 1"]
    # float32 is the user's choice; everything else gets the precision that a CSV file gets.
    narrow = values.dtype.kind == "f" and values.dtype.itemsize <= 4
    values = np.ascontiguousarray(values.reshape(len(values), -1), np.float32 if narrow else np.float64)
    finite = np.isfinite(values)
    if not finite.all():
        row, column = np.unravel_index(finite.argmin(), finite.shape)
        raise ValueError(
            f"row {row + 1}, column {column + 1} (counting from 1) is {values[row, column]}, "
            "not a finite number."
        )
    return Table(values, row_numbers(len(values)), notes)


READERS = {".npy": read_npy}
