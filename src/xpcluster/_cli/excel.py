"""Read a sheet of a workbook."""

from pathlib import Path

from .body import as_table, read_rows
from .layout import guess_layout
from .rows import filled_rows
from .table import ReadOptions, Table, listed

SAMPLE_ROWS = 1000
_MOST_ROWS, _MOST_COLUMNS = 2**24, 2**14  # Of the largest sheet that a spreadsheet program makes.


def read_excel(path: Path, options: ReadOptions) -> Table:
    options.refuse("a workbook", "separator")
    sheet, cells = _load_sheet(path, options.sheet)
    # One stray cell far from the table makes the grid huge, so empty rows are passed over quickly.
    texts = ([_as_text(cell, options.decimal) for cell in row] if _is_filled(row) else [] for row in cells)
    rows = list(filled_rows(texts))
    try:
        layout = guess_layout(rows[:SAMPLE_ROWS], options)
    except ValueError as error:
        raise ValueError(f"{sheet}: {error}") from None
    body = read_rows([row for row in rows if row.line >= layout.first_line], layout, options.drop_missing)
    return as_table(body, layout, sheet, options)


def _load_sheet(path: Path, wanted: str | None) -> tuple[str, list[list]]:
    """A description of the wanted sheet, or else of the first that is not empty, and its cells from A1."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            names = book.sheet_names
            if wanted is not None and wanted not in names:
                raise ValueError(f"there is no sheet {wanted!r}, only {listed(map(repr, names))}.")
            for name in names if wanted is None else [wanted]:
                sheet = book.get_sheet_by_name(name, load_merged_cells=False)
                if sheet.end and (sheet.end[0] >= _MOST_ROWS or sheet.end[1] >= _MOST_COLUMNS):
                    raise CalamineError("a cell lies outside the sheet")
                if cells := sheet.to_python(skip_empty_area=False):
                    others = f" of {len(names)} (--sheet picks another)" if len(names) > 1 else ""
                    return f"sheet {name!r}{others}", cells
    except (CalamineError, OSError) as error:
        raise ValueError(f"not a workbook that can be read ({error}).") from None
    raise ValueError("the table is empty.")


def _is_filled(row: list) -> bool:
    return row.count("") < len(row)


def _as_text(cell: object, decimal: str | None) -> str:
    if isinstance(cell, float):  # A workbook keeps 2019 as 2019.0.
        return repr(cell).removesuffix(".0").replace(".", decimal or ".")
    return str(cell)
