"""Write results so that no file is ever left half-written."""

import csv
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from .cells import parse_number


def check_destination(path: Path, source: Path) -> None:
    """Refuse, ahead of the work, a `path` that cannot or must not be written."""
    # Resolved, because "new/.." does not exist until the folder is made.
    path = Path(os.path.realpath(path))
    if path.exists() and source.exists() and path.samefile(source):
        raise ValueError(f"{path} is the input file and would be overwritten. Give another --out.")
    if path.is_dir():
        raise ValueError(f"Cannot write {path}: it is a folder. Give another --out.")
    folder = next(parent for parent in path.parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        raise ValueError(f"Cannot write {path}: {folder} is not a writable folder. Give another --out.")


@contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    """Open a file that takes the place of `path` once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Not tempfile, whose files only their owner can read.
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        with partial.open("x", encoding="utf-8", newline="") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_labels(path: Path, names: Iterable[str], labels: Iterable[int]) -> None:
    with replacing(path) as file:
        plain = csv.writer(file, lineterminator="\n")
        quoted = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
        plain.writerow(["name", "cluster"])
        for name, label in zip(names, labels, strict=True):
            # A spreadsheet may split an unquoted name at these, and a formula could start there.
            writer = quoted if ";" in name or "\t" in name or "\r" in name else plain
            writer.writerow([_as_text(name), label])


def _as_text(name: str) -> str:
    """Put an apostrophe before a name that a spreadsheet would run as a formula."""
    return f"'{name}" if name.startswith(("=", "+", "-", "@")) and parse_number(name, None) is None else name
