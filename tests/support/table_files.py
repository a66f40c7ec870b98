"""One small table in each binary format. Formats that no test dependency writes are made by hand."""

import struct
import zipfile

import duckdb
import numpy as np
import pandas as pd

NAMES = ["Audi A3", "Łódź", "Юля"]
VALUES = [[1.5, -2], [0.25, 3000], [7, 0.125]]
ROWS = [["name", "x", "y"], *([name, *row] for name, row in zip(NAMES, VALUES, strict=True))]
_FRAME = pd.DataFrame(ROWS[1:], columns=ROWS[0])


def _archive(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def _ods(path):
    def cell(value):
        if isinstance(value, str):
            return f'<table:table-cell office:value-type="string"><text:p>{value}</text:p></table:table-cell>'
        return f'<table:table-cell office:value-type="float" office:value="{value}"/>'

    # LibreOffice pads a sheet with repeated empty cells and rows.
    padding = '<table:table-cell table:number-columns-repeated="1021"/>'
    rows = "".join(f"<table:table-row>{''.join(map(cell, row))}{padding}</table:table-row>" for row in ROWS)
    rows += f'<table:table-row table:number-rows-repeated="1048572">{padding}</table:table-row>'
    members = {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": "<manifest:manifest/>",
        "content.xml": f'<table:table table:name="Cars">{rows}</table:table>',
    }
    _archive(path, members)


def _xlsb(path):
    def record(kind, body=b""):
        return bytes([kind] if kind < 128 else [kind % 128 + 128, kind // 128]) + bytes([len(body)]) + body

    def text(value):
        return struct.pack("<I", len(value)) + value.encode("utf-16le")

    def relation(kind, target):
        kind = f"http://schemas.openxmlformats.org/officeDocument/2006/relationships/{kind}"
        return f'<Relationships><Relationship Id="rId1" Type="{kind}" Target="{target}"/></Relationships>'

    sheet = record(129) + record(148, struct.pack("<4I", 0, 3, 0, 2)) + record(145)
    for i, row in enumerate(ROWS):
        sheet += record(0, struct.pack("<I13x", i))
        for j, value in enumerate(row):
            kind, body = (6, text(value)) if isinstance(value, str) else (5, struct.pack("<d", value))
            sheet += record(kind, struct.pack("<I4x", j) + body)
    sheets = record(143) + record(156, struct.pack("<II", 0, 1) + text("rId1") + text("Cars")) + record(144)
    members = {
        "_rels/.rels": relation("officeDocument", "xl/workbook.bin"),
        "xl/_rels/workbook.bin.rels": relation("worksheet", "worksheets/sheet1.bin"),
        "xl/workbook.bin": record(131) + sheets + record(157, bytes(26)) + record(132),
        "xl/worksheets/sheet1.bin": sheet + record(146) + record(130),
    }
    _archive(path, members)


WRITERS = {
    "xlsx": lambda path: _FRAME.to_excel(path, index=False),
    "xlsb": _xlsb,
    "ods": _ods,
    "parquet": lambda path: duckdb.from_df(_FRAME.astype({"name": object})).to_parquet(str(path)),
    "npy": lambda path: np.save(path, VALUES),
}
