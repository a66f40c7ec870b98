"""Read a Parquet file. Its rows are counted from 1, without the header."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .body import as_table, read_rows, require_table
from .columns import guess_columns
from .layout import Layout
from .rows import Row, filled_rows
from .table import ReadOptions, Table

SAMPLE_CELLS = 50_000
_SOURCE = "FROM read_parquet(?, hive_partitioning = false)"
_NUMBER_TYPE = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(.*\)")


def read_parquet(path: Path, options: ReadOptions) -> Table:
    import duckdb

    from .bulk import connected

    options.refuse("a Parquet file", "separator", "decimal", "header", "sheet")
    try:
        with connected(path) as (connection, pattern):
            return _read(connection, pattern, options)
    except duckdb.OutOfMemoryException:
        raise MemoryError(f"{path} is too large to read in the memory that is free.") from None
    except duckdb.Error as error:
        raise ValueError(f"not a Parquet file that can be read ({str(error).splitlines()[0]}).") from None


def _pandas_index(connection: Any, pattern: str) -> list[object]:
    query = "SELECT value FROM parquet_kv_metadata(?) WHERE key = 'pandas'"
    found = connection.execute(query, [pattern]).fetchone()
    try:
        return list(json.loads(found[0]).get("index_columns", [])) if found else []
    except (ValueError, TypeError, AttributeError):
        raise ValueError("its pandas metadata is damaged.") from None


def _read(connection: Any, pattern: str, options: ReadOptions) -> Table:
    from .bulk import body_of

    schema = connection.execute(f"DESCRIBE {_SOURCE}", [pattern]).fetchall()
    titles, types = [column[0] for column in schema], [column[1] for column in schema]
    index = _pandas_index(connection, pattern)  # pandas writes it last, but names lead.
    order = sorted(range(len(titles)), key=lambda column: titles[column] not in index)
    header = [re.sub(r"^__index_level_\d+__$", "", titles[column]).strip() for column in order]
    typed = {place for place, column in enumerate(order) if _NUMBER_TYPE.fullmatch(types[column])}
    # float32 widens first, so that its text and its value are the same number.
    cells = [f"#{column + 1}" + "::DOUBLE" * (types[column] == "FLOAT") for column in order]

    def select(numbers: set[int], limit: str = "") -> Any:
        casts = (f"{cell}::{'DOUBLE' if i in numbers else 'VARCHAR'} AS c{i}" for i, cell in enumerate(cells))
        return connection.execute(f"SELECT {', '.join(casts)} {_SOURCE} {limit}", [pattern])

    sample = list(_rows(select(set(), f"LIMIT {max(30, SAMPLE_CELLS // len(header))}")))
    if not sample:
        raise ValueError("the table is empty.")
    layout = Layout(guess_columns(header, sample, len(header), 0, options), first_line=sample[0].line)
    require_table(
        connection.execute(f"SELECT count(*) {_SOURCE}", [pattern]).fetchone()[0], layout.columns, 3
    )
    numbers, body = set(layout.columns.numbers), None
    if numbers <= typed:
        body = body_of(list(select(numbers).fetchnumpy().values()), layout.columns, options.drop_missing)
    body = body or read_rows(_rows(select(set())), layout, options.drop_missing)
    return as_table(body, layout, "Parquet", options)


def _rows(text: Any) -> Iterator[Row]:
    return filled_rows([cell or "" for cell in row] for row in iter(text.fetchone, None))
