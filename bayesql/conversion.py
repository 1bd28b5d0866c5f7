"""Copies files that DuckDB's CSV reader cannot read, workbooks and text in other encodings, to UTF-8 CSV."""

import io
import shutil
from pathlib import Path

import duckdb
lazy import fastexcel
lazy import pyarrow

from bayesql.errors import BayesqlError, suggest_name

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

# fastexcel's text rounds to 9 decimals, so the float is used where they differ. It gives every date a time of day,
# and every time of day the date 1899-12-31.
_CELL_SQL = r"""CASE WHEN TRY_CAST(texts.{0} AS DOUBLE) <> floats.{0} THEN floats.{0}::VARCHAR
    ELSE regexp_replace(texts.{0}, '^1899-12-31 (\d\d:.*)|^(\d{{4}}-\d\d-\d\d) 00:00:00$', '\1\2') END"""


def convert_encoding(path: str, encoding: str, output_path: Path) -> None:
    """Write the text of `path`, which may be compressed, to `output_path` as UTF-8."""
    try:
        with (
            io.TextIOWrapper(pyarrow.input_stream(path), encoding, newline="") as text,
            output_path.open("w", encoding="utf-8", newline="") as output,
        ):
            shutil.copyfileobj(text, output)
    except LookupError:
        raise BayesqlError(f"There is no encoding {encoding}. Excel on Windows writes cp1252.") from None
    except UnicodeError:
        raise BayesqlError(f"{path}: the file is not {encoding} text. Pass another --encoding.") from None


def convert_sheet(path: str, sheet: str | None, output_path: Path) -> str:
    """Write a sheet of the workbook at `path`, by default the first, to `output_path` as CSV. Return its name."""
    try:
        workbook = fastexcel.read_excel(path)
        names = workbook.sheet_names
        if sheet is not None and sheet not in names:
            raise BayesqlError(f"{path} has no sheet {sheet}, only {', '.join(names)}.{suggest_name(sheet, names)}")
        name = sheet or names[0]
        texts = workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string", eager=True)
        floats = workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="float", eager=True)
    except fastexcel.FastExcelError as error:
        raise BayesqlError(f"{path}: cannot read the workbook: {str(error).splitlines()[0]}") from None
    if not texts.num_columns:
        raise BayesqlError(f"{path}: the sheet {name} is empty. Pass --sheet with one of {', '.join(names)}.")
    with duckdb.connect() as con:
        con.register("texts", texts)
        con.register("floats", floats)
        cells = ", ".join(_CELL_SQL.format(column) for column in texts.column_names)
        con.sql(f"SELECT {cells} FROM texts POSITIONAL JOIN floats").write_csv(str(output_path), header=False)
    return name
