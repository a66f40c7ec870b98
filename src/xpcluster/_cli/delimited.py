"""Read CSV and its kin: large, regular files with DuckDB, and the rest row by row, to the same result."""

import mmap
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from xpcluster._system.limits import free_host_memory

from .body import Body, as_table, read_rows, require_table, table_bytes
from .cells import guess_decimal
from .columns import NO_NUMBERS
from .layout import Layout, guess_layout
from .rows import SEPARATORS, Row, column_cells, guess_separator, open_text, split_rows
from .table import ReadOptions, Table

SAMPLE_LINES = 30  # The layout is guessed from this many lines, then this many characters more.
SAMPLE_CHARACTERS = 100_000
BULK_MIN_BYTES = 1_000_000
BULK_MAX_COLUMNS = 2_000  # Beyond this, DuckDB's cost per column outweighs its speed.
_DUCKDB_BYTES = 2**29


def read_delimited(path: Path, options: ReadOptions) -> Table:
    options.refuse("a text file", "sheet")
    with open_text(path) as file:
        sample = [file.readline() for _ in range(SAMPLE_LINES)] + file.readlines(SAMPLE_CHARACTERS)
    separator = options.separator or guess_separator(sample)
    layout = _guess_layout(list(split_rows(sample, separator, strict=False)), separator, options)
    body, size = None, path.stat().st_size
    n_rows = size * (len(sample) - sample.count("")) / len("".join(sample).encode())
    require_table(n_rows, layout.columns, copies=1.25 + options.drop_missing)
    if size >= BULK_MIN_BYTES and layout.columns.width <= BULK_MAX_COLUMNS and _has_room(n_rows, layout):
        body = _read_in_bulk(path, separator, layout, options.drop_missing)
    body = body or read_rows(_body_rows(path, separator, layout), layout, options.drop_missing)
    name = next((name for name, mark in SEPARATORS.items() if mark == separator), repr(separator))
    form = f"{name}-separated, decimal {'comma' if layout.decimal == ',' else 'point'}"
    return as_table(body, layout, form, options)


def _has_room(n_rows: float, layout: Layout) -> bool:
    """Whether DuckDB fits, with its copies and its text columns. Reading row by row needs less."""
    free, n_text = free_host_memory(), layout.columns.width - len(layout.columns.numbers)
    return (
        free is None or free > _DUCKDB_BYTES + table_bytes(n_rows, layout.columns, 4) + 128 * n_rows * n_text
    )


def _guess_layout(rows: list[Row], separator: str, options: ReadOptions) -> Layout:
    try:
        layout = guess_layout(rows, options, commas_guessed=separator == "," and not options.separator)
    except ValueError as error:
        if str(error) == NO_NUMBERS:
            raise ValueError(f"{error} If the cells were split wrongly, give --separator.") from None
        raise
    body = [row for row in rows if row.line >= layout.first_line]
    lines = [row.line for row in body]
    cells = (pair for c in layout.columns.numbers for pair in zip(lines, column_cells(body, c), strict=True))
    return replace(layout, decimal=options.decimal or guess_decimal(cells, separator))


def _body_rows(path: Path, separator: str, layout: Layout) -> Iterator[Row]:
    with open_text(path) as file:
        lines = ("\n" if line < layout.first_line else text for line, text in enumerate(file, 1))
        yield from split_rows(lines, separator, strict=True)


def _read_in_bulk(path: Path, separator: str, layout: Layout, drop_missing: bool) -> Body | None:
    import duckdb

    from .bulk import body_of

    head = read_rows(islice(_body_rows(path, separator, layout), SAMPLE_LINES), layout, drop_missing)
    try:
        arrays = _fetch_columns(path, separator, layout)
    except duckdb.Error:
        return None
    if arrays is None or (body := body_of(arrays, layout.columns, drop_missing)) is None:
        return None
    # The two parsers can count the lines above the table differently.
    n_head = len(head.values)
    same_values = np.array_equal(body.values[:n_head], head.values, equal_nan=True)
    return body if same_values and (body.names and body.names[:n_head]) == head.names else None


def _fetch_columns(path: Path, separator: str, layout: Layout) -> list[np.ndarray] | None:
    from .bulk import connected

    text = {f"c{column}": "VARCHAR" for column in range(layout.columns.width)}
    numbers = {f"c{column}": "DOUBLE" for column in layout.columns.numbers}
    source = """
        FROM read_csv(?, delim = ?, decimal_separator = ?, skip = ?, columns = ?, header = false,
                      quote = '"', escape = '"', auto_detect = false, strict_mode = true,
                      compression = 'none', hive_partitioning = false)
    """
    with connected(path) as (connection, pattern):
        settings = [pattern, separator, layout.decimal or ".", layout.first_line - 1]
        if _may_hold_lax_numbers(path):
            lax = f"{source} WHERE regexp_matches(concat_ws(' ', {', '.join(numbers)}), '_|[+]-') LIMIT 1"
            if connection.execute(lax, [*settings, text]).fetchall():
                return None
        filled = f"{source} WHERE {' OR '.join(f'{name} IS NOT NULL' for name in text)}"
        return list(connection.execute(filled, [*settings, text | numbers]).fetchnumpy().values())


def _may_hold_lax_numbers(path: Path) -> bool:
    """DuckDB reads +-5 as -5 and 1_2 as 12. A search of the bytes clears most files at little cost."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return any(
            (start := content.find(mark)) >= 0 and re.compile(lax).search(content, max(start - 1, 0))
            for mark, lax in ((b"+", rb"\+-"), (b"_", rb"_(?<=\d_)"))
        )
