"""Write results so that a folder holds either all of an earlier run's files or all of this one's."""

import csv
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import numpy as np

from .cells import parse_number
from .progress import tracked


class Destination:
    """A folder, and every file that a subcommand may write in it."""

    def __init__(self, folder: Path, files: Sequence[str], source: Path) -> None:
        """Refuse, ahead of the work, a file that cannot or must not be written."""
        # Resolved, because "new/.." does not exist until the folder is made.
        self.folder, self.files, self.shown = Path(os.path.realpath(folder)), files, folder
        for name in files:
            path, shown = self.folder / name, folder / name
            if path.exists() and source.exists() and path.samefile(source):
                raise ValueError(f"{shown} is the input file and would be overwritten. Give another --out.")
            if path.is_dir():
                raise ValueError(f"Cannot write {shown}: it is a folder. Give another --out.")
        nearest = next(path for path in (self.folder, *self.folder.parents) if path.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
            raise ValueError(f"Cannot write to {nearest}: it is not a writable folder. Give another --out.")

    @contextmanager
    def replacing(self, summary: Iterable[str]) -> Iterator[Path]:
        """A folder to write in. Once all is written, its files take the place of the earlier ones."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".xpcluster-", dir=self.folder) as staging:
            yield Path(staging)
            written = [name for name in self.files if Path(staging, name).exists()]
            earlier = [name for name in self.files if os.path.lexists(self.folder / name)]
            _move_all(
                [(self.folder / name, Path(staging, f"earlier-{name}")) for name in earlier]
                + [(Path(staging, name), self.folder / name) for name in written]
            )
        print(*summary, "", *(f"Wrote {self.shown / name}" for name in written), sep="\n")


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """Make every move or none: a file that is open in a spreadsheet may refuse to go."""
    begun = []
    try:
        for source, target in moves:
            begun.append((source, target))
            os.replace(source, target)
    except BaseException:
        for source, target in reversed(begun):
            if not os.path.lexists(source):
                os.replace(target, source)
        raise


@contextmanager
def _creating(path: Path) -> Iterator[TextIO]:
    # A file name that is not valid Unicode may be quoted in the text.
    with path.open("x", encoding="utf-8", errors="backslashreplace", newline="") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def write_text(path: Path, text: str) -> None:
    with _creating(path) as file:
        file.write(text)


def write_table(path: Path, header: Sequence[str], names: Sequence[str], values: np.ndarray) -> None:
    """Write a name and a row of `values` on each line, with the digits that give the same numbers back."""
    with _creating(path) as file:
        plain = csv.writer(file, lineterminator="\n")
        quoted = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
        (quoted if _may_split("".join(header)) else plain).writerow(map(_as_text, header))
        for name, row in tracked(zip(names, values, strict=True), path.name, "rows", len(names)):
            (quoted if _may_split(name) else plain).writerow([_as_text(name), *row.tolist()])


def _may_split(text: str) -> bool:
    """A spreadsheet may split unquoted text at these, and a formula could start there."""
    return ";" in text or "\t" in text or "\r" in text


def _as_text(name: str) -> str:
    """Put an apostrophe before a name that a spreadsheet would run as a formula."""
    return f"'{name}" if name.startswith(("=", "+", "-", "@")) and parse_number(name, None) is None else name
