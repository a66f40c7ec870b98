"""From a file to the array that a subcommand works on."""

import os
import sys
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import xpcluster as xc
from xpcluster._dispatch import PLUGINS, library_of
from xpcluster._metrics import is_precomputed
from xpcluster._typing import Array

from .reading import read_table
from .table import ReadOptions, Table

BACKENDS = ["auto", *PLUGINS]
TRANSFORMS = {"sqrt": (np.sqrt, "of 0 or more"), "log": (np.log, "above 0")}


@dataclass(frozen=True)
class Data:
    """A table as read, its transformed values on the backend (not yet scaled), and how they came about."""

    table: Table
    x: Array
    notes: list[str]

    @property
    def backend(self) -> str:
        return library_of(self.x)

    def summary(self, result: object) -> list[str]:
        first, *details = self.notes
        return [first, *(f"  {note}" for note in details), "", str(result), "", f"Backend: {self.backend}"]


@dataclass(frozen=True)
class Input:
    path: Path
    options: ReadOptions
    transform: str | None
    scale: bool
    backend: str

    def __post_init__(self) -> None:
        check_choice("--backend", self.backend, BACKENDS)
        if self.transform is not None:
            check_choice("--transform", self.transform, TRANSFORMS)

    def load(self, metric: str = "euclidean") -> Data:
        if is_precomputed(metric) and (self.scale or self.transform):
            raise ValueError("--scale and --transform apply to measurements, not to --metric precomputed.")
        _start_backend(self.backend)
        table = read_table(self.path, self.options)
        n_rows, n_columns = table.values.shape
        if is_precomputed(metric) and n_rows != n_columns:
            raise ValueError(
                f"--metric precomputed needs a square table, not {n_rows} x {n_columns} numbers."
            )
        values = table.values if self.transform is None else _transformed(table, self.transform)
        scaling = "columns scaled to z-scores" if self.scale else "not scaled"
        notes = [
            f"Read {self.path}: {n_rows:,} x {n_columns:,} numbers",
            *table.notes,
            f"{self.transform} of each value, then {scaling}" if self.transform else scaling,
        ]
        return Data(table, xc.asarray(values, self.backend), notes)


def check_choice(option: str, value: str, valid: Collection[str]) -> None:
    if value not in valid:
        raise ValueError(f"{option} must be one of {', '.join(valid)}; not {value!r}.")


def _start_backend(backend: str) -> None:
    """Load the array library, so that a missing one is reported before a large file is read."""
    if backend == "jax" and backend not in sys.modules:
        os.environ["JAX_ENABLE_X64"] = "1"  # JAX reads this on import.
    xc.asarray(np.zeros(1), backend)


def _transformed(table: Table, transform: str) -> np.ndarray:
    function, domain = TRANSFORMS[transform]
    with np.errstate(all="ignore"):
        values = function(table.values)
    finite = np.isfinite(values)
    if not finite.all():
        row, column = np.unravel_index(finite.argmin(), finite.shape)
        raise ValueError(
            f"--transform {transform} needs numbers {domain}, but row {table.names[row]!r} "
            f"has {table.values[row, column]:g} in {table.columns[column]!r}."
        )
    return values
