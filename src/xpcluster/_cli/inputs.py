"""From a file to the array that a subcommand works on."""

import os
import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import xpcluster as xc
from xpcluster._data.metrics import is_precomputed
from xpcluster._data.parts import storage_of
from xpcluster._data.parts.opening import open_rows
from xpcluster._runtime.dispatch import PLUGINS, library_of
from xpcluster._system.typing import Array

from .arrays import WHAT_STREAMS, is_array
from .interrupts import abandonable
from .reading import read_table
from .scheduler import connected_to, on_workers
from .stored import StoredRows
from .table import ReadOptions, Table
from .transforms import TRANSFORMS, transformed

BACKENDS = ["auto", *PLUGINS]


@dataclass(frozen=True)
class Data:
    """A table as read, its transformed values on the backend (not yet scaled), and how they came about."""

    table: Table
    x: Array
    untransformed: Array
    backend: str
    notes: list[str]

    @property
    def streamed(self) -> bool:
        return not storage_of(self.x).at_hand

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
    scheduler: str | None
    memory: int | None

    def __post_init__(self) -> None:
        check_choice("--backend", self.backend, BACKENDS)
        if self.transform is not None:
            check_choice("--transform", self.transform, TRANSFORMS)

    @contextmanager
    def resources(self) -> Iterator[None]:
        """Work within --memory, and on the cluster of --scheduler."""
        with ExitStack() as stack:
            if self.memory is not None:
                stack.enter_context(xc.memory_budget(self.memory))
            if self.scheduler is not None:
                if not is_array(self.path):
                    raise ValueError(
                        f"--scheduler needs a .npy file or a Zarr array, and {self.path} is neither."
                    )
                if self.backend not in ("auto", "numpy"):
                    raise ValueError(f"--scheduler works with NumPy, not with --backend {self.backend}.")
                stack.enter_context(connected_to(self.scheduler))
            yield

    @abandonable()
    def load(self, metric: str = "euclidean", *, may_stream: bool = False) -> Data:
        if self.scheduler is not None and not may_stream:
            raise ValueError(f"--scheduler applies only to {WHAT_STREAMS}.")
        if is_precomputed(metric) and (self.scale or self.transform):
            raise ValueError("--scale and --transform apply to measurements, not to --metric precomputed.")
        _start_backend(self.backend)
        table = read_table(self.path, self.options, may_stream and (self.scheduler is not None or None))
        n_rows, n_columns = table.values.shape
        if is_precomputed(metric) and n_rows != n_columns:
            raise ValueError(
                f"--metric precomputed needs a square table, not {n_rows} x {n_columns} numbers."
            )
        scaling = "columns scaled to z-scores" if self.scale else "not scaled"
        notes = [
            f"Read {self.path}: {n_rows:,} x {n_columns:,} numbers",
            *table.notes,
            f"{self.transform} of each value, then {scaling}" if self.transform else scaling,
        ]
        if isinstance(table.values, StoredRows):
            return self._streamed(table, notes)
        values = transformed(table.values, self.transform, lambda i, j: (table.names[i], table.columns[j]))
        x = xc.asarray(values, self.backend)
        return Data(table, x, table.values, library_of(x), notes)

    def scaled(self, data: Data) -> Array:
        return xc.scale(data.x) if self.scale else data.x

    def _streamed(self, table: Table, notes: list[str]) -> Data:
        if self.backend == "jax":
            raise ValueError(
                "--backend jax cannot stream. Choose another, or raise --memory to load the file."
            )
        rows, untransformed = replace(table.values, transform=self.transform), table.values
        if self.scheduler is None:
            x = open_rows("x", rows, self.backend, in_parts=True)
            backend, how = library_of(xc.asarray(np.zeros(1), self.backend)), "streamed from disk"
        else:
            x, backend = open_rows("x", on_workers(rows).persist()), "numpy"
            untransformed, how = on_workers(untransformed), f"read by the workers of {self.scheduler}"
        untransformed = x if self.transform is None else open_rows("x", untransformed, in_parts=True)
        return Data(table, x, untransformed, backend, [*notes, how])


def check_choice(option: str, value: str, valid: Collection[str]) -> None:
    if value not in valid:
        raise ValueError(f"{option} must be one of {', '.join(valid)}; not {value!r}.")


def _start_backend(backend: str) -> None:
    """Load the array library, so that a missing one is reported before a large file is read."""
    if backend == "jax" and backend not in sys.modules:
        os.environ["JAX_ENABLE_X64"] = "1"  # JAX reads this on import.
    xc.asarray(np.zeros(1), backend)
