"""Random tables in random dialects, and damaged files. Each check raises AssertionError with the file."""

import csv
import io
import warnings
import zipfile
from pathlib import Path
from random import Random
from typing import NamedTuple
from unittest import mock

import numpy as np

from xpcluster._cli import delimited
from xpcluster._cli.reading import read_table
from xpcluster._cli.table import ReadOptions

WORDS = ["alpha", "Łódź", "Юля", "a b", "x,y", "p;q", 'say "hi"', "it's", "A 3", "#1", "two\nlines", "a|b"]
TITLES = ["Survey", "Cars, by model", "Table 1: cars", "# exported 2024-01-02", "Year 2012"]
NOISE = [
    *",;\t| \"'\n\r\0.-+eE_%$#\\0159\ufeff\u00a0\u2028\x0c\x1c²٣",
    "NA",
    "inf",
    '""',
    "\r\n",
    "1e999",
    "0x1",
]
OPTIONS = {
    "separator": [",", ";", "\t", " ", "|", "§", "."],
    "decimal": [".", ","],
    "header": [True, False],
    "names": [True, False],
    "columns": [("1",), ("2:3",), ("1,3",), (":",), ("",), ("²",)],
    "truth": ["1", "2", ""],
    "drop_missing": [True],
}


class Sample(NamedTuple):
    text: str
    values: list[list[float]]
    names: list[str] | None


def sample(random: Random) -> Sample:
    """A whole table, as some program or person might save it."""
    n_rows, n_columns = random.choice([3, 6, 40]), random.choice([1, 2, 3, 6])
    separator = random.choice(",,;;\t| ")
    swap = str.maketrans(".,", ",.") if random.random() < (0.7 if separator == ";" else 0.15) else {}
    styles = [random.choice([".0f", ".1f", ".2f", ".3f", ".6g", ".2e", ",.2f"]) for _ in range(n_columns)]
    sizes = [random.choice([1, 30, 5000]) for _ in styles]
    cells = [
        [format(random.uniform(-0.2, 1) * size, style) for style, size in zip(styles, sizes, strict=True)]
        for _ in range(n_rows)
    ]
    values = [[float(cell.replace(",", "")) for cell in row] for row in cells]
    rows, header = [[cell.translate(swap) for cell in row] for row in cells], random.sample(WORDS, n_columns)
    names = [random.choice(WORDS) for _ in rows] if random.random() < 0.6 or n_columns == 1 else None
    if names:
        rows = [[name, *row] for name, row in zip(names, rows, strict=True)]
        header = random.choice([["name"], [""], []]) + header
    rows = [header, *rows] if random.random() < 0.8 else rows
    rows = [[*row, ""] for row in rows] if separator != " " and random.random() < 0.1 else rows
    if random.random() < 0.2:
        rows.insert(random.randrange(len(rows)), [""] * random.choice([0, len(rows[-1])]))
    text, end = io.StringIO(), random.choice(["\n", "\r\n"])
    if len(rows[-1]) > 2 and random.random() < 0.2:
        text.write(random.choice(TITLES) + end * 2)
    quoting = random.choice([csv.QUOTE_MINIMAL, csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    csv.writer(text, delimiter=separator, lineterminator=end, quoting=quoting).writerows(rows)
    return Sample(random.choice(["", "\ufeff"]) + text.getvalue(), values, names)


def outcome(path: Path, options: ReadOptions):
    """The table or the refusal, and whether there was a warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            table = read_table(path, options)
        except (ValueError, MemoryError) as error:
            return str(error), True
    assert table.values.shape == (len(table.names), len(table.columns))
    assert table.values.size
    assert np.isfinite(table.values).all()
    return (table.values.tolist(), list(table.names), table.truth), bool(caught)


def check_whole_table(seed: int, folder: Path) -> bool:
    """It is read as it was written, or the user is told. Returns whether it was read."""
    text, values, names = sample(Random(seed))
    (folder / "t.csv").write_bytes(text.encode())
    found, told = outcome(folder / "t.csv", ReadOptions())
    right = found == (values, names or [str(row + 1) for row in range(len(values))], None)
    assert right or told, f"{text[:200]!r} was read as {str(found)[:200]}"
    return right


def check_damaged_text(seed: int, folder: Path) -> bool:
    """Both text readers give one table or one message, with any options."""
    random = Random(seed)
    text = sample(random).text
    for _ in range(random.choice([1, 1, 2, 8])):
        place = random.randrange(random.choice([0, len(text) * 7 // 8]), len(text) + 1)
        text = text[:place] + random.choice([*NOISE, ""]) + text[place + random.choice([0, 0, 1, 5]) :]
    options = ReadOptions(**{name: random.choice(OPTIONS[name]) for name in OPTIONS if random.random() < 0.1})
    (folder / "t.csv").write_bytes(text.encode())
    by_row = outcome(folder / "t.csv", options)
    with mock.patch.object(delimited, "BULK_MIN_BYTES", 0):
        in_bulk = outcome(folder / "t.csv", options)
    assert by_row == in_bulk, f"{text!r} with {options} gives {by_row} by row and {in_bulk} in bulk"
    return not isinstance(by_row[0], str)


def _damaged(random: Random, content: bytes) -> bytes:
    changed = bytearray(content)
    for _ in range(random.choice([1, 1, 3, 10]) if content else 0):
        changed[random.randrange(len(changed))] = random.choice([0, 255, *b"019AZ", random.randrange(256)])
    return bytes(changed[: random.randrange(len(changed) + 1)] if random.random() < 0.1 else changed)


def check_damaged_file(seed: int, folder: Path, original: Path) -> bool:
    """A table or a message. In an archive one member is damaged, so that checksums do not catch it."""
    random, path = Random(seed), folder / f"damaged{original.suffix}"
    if zipfile.is_zipfile(original) and random.random() < 0.9:
        with zipfile.ZipFile(original) as source, zipfile.ZipFile(path, "w") as target:
            chosen = random.choice(
                [name for name in source.namelist() if "sheet" in name or "content" in name]
            )
            for name in source.namelist():
                content = source.read(name)
                target.writestr(name, _damaged(random, content) if name == chosen else content)
    else:
        path.write_bytes(_damaged(random, original.read_bytes()))
    return not isinstance(outcome(path, ReadOptions())[0], str)
