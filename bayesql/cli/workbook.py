"""Writes a query result as an Excel workbook. A value that Excel cannot hold exactly is written as text."""

from pathlib import Path
from typing import Any

import xlsxwriter
from duckdb import DuckDBPyRelation
from xlsxwriter.exceptions import FileCreateError

from bayesql.errors import BayesqlError

_MAX_ROWS = 1_048_575  # below the header
_MAX_COLUMNS = 16_384
_MAX_TEXT_LENGTH = 32_767
_MAX_COLUMN_WIDTH = 50
_MIN_COLUMN_WIDTH = 11
_DATE_FORMATS = {"date": "yyyy-mm-dd", "timestamp": "yyyy-mm-dd hh:mm:ss"}


def write_workbook(result: DuckDBPyRelation, path: Path) -> None:
    """Write `result` to `path` as one sheet, with a frozen header row."""
    if len(result.columns) > _MAX_COLUMNS:
        raise BayesqlError(f"An .xlsx sheet holds at most {_MAX_COLUMNS:,} columns; got {len(result.columns):,}.")
    type_ids = [column_type.id for column_type in result.types]
    expressions = (_build_cell_sql(f"#{position}", type_id) for position, type_id in enumerate(type_ids, start=1))
    cells = result.project(", ".join(expressions)).limit(_MAX_ROWS + 1).materialize()
    if len(cells) > _MAX_ROWS:
        raise BayesqlError(f"An .xlsx sheet holds at most {_MAX_ROWS:,} rows. Write Parquet or CSV instead.")

    workbook = xlsxwriter.Workbook(path, {"constant_memory": True, "tmpdir": path.parent})
    sheet = workbook.add_worksheet()
    bold = workbook.add_format({"bold": True})
    date_formats = {name: workbook.add_format({"num_format": pattern}) for name, pattern in _DATE_FORMATS.items()}
    widths = [max(len(name), _MIN_COLUMN_WIDTH) for name in result.columns]
    for column_index, name in enumerate(result.columns):
        _write_text(sheet, 0, column_index, name, bold)
    for row_index, row in enumerate(cells.fetchall(), start=1):
        for column_index, (value, text) in enumerate(zip(row[::2], row[1::2], strict=True)):
            if value is not None:
                sheet.write(row_index, column_index, value, date_formats.get(type_ids[column_index]))
            elif text is not None:
                _write_text(sheet, row_index, column_index, text)
            if text is not None and not isinstance(value, float):
                widths[column_index] = max(widths[column_index], len(text))
    for column_index, width in enumerate(widths):
        sheet.set_column(column_index, column_index, min(width, _MAX_COLUMN_WIDTH) + 2)
    sheet.freeze_panes(1, 0)
    try:
        workbook.close()
    except FileCreateError as error:
        raise error.args[0] from None  # the OSError that it wraps


def _build_cell_sql(column: str, type_id: str) -> str:
    """Return two expressions: the value of `column` where Excel has a type that holds it, and its text."""
    if type_id == "boolean":
        value = column
    elif type_id in ("float", "double"):
        value = f"CASE WHEN isfinite({column}) THEN {column}::VARCHAR::DOUBLE END"
    elif type_id == "decimal" or type_id.endswith(("int", "integer")):
        # Excel keeps 15 significant digits.
        digits = rf"regexp_replace({column}::VARCHAR, '^[-0.]*|\.0*$|\.', '', 'g')"
        significant_digits = f"rtrim({digits}, '0')" if type_id == "decimal" else digits
        value = f"CASE WHEN length({significant_digits}) <= 15 THEN {column}::DOUBLE END"
    elif type_id in _DATE_FORMATS:
        # Excel's calendar starts in 1900, and has a 29 February 1900. It keeps milliseconds.
        is_exact = f"{column} = date_trunc('millisecond', {column})" if type_id == "timestamp" else "true"
        value = f"CASE WHEN {column} BETWEEN '1900-03-01' AND '9999-12-31' AND {is_exact} THEN {column} END"
    else:
        value = "NULL"
    return f"{value}, {column}::VARCHAR"


def _write_text(sheet: Any, row_index: int, column_index: int, text: str, *cell_format: Any) -> None:
    if len(text) > _MAX_TEXT_LENGTH:
        raise BayesqlError(
            f"An .xlsx cell holds at most {_MAX_TEXT_LENGTH:,} characters; "
            f"got {len(text):,} in row {row_index}, column {column_index + 1}."
        )
    if text.startswith("<r>") and text.endswith("</r>"):
        # write_string() takes such text for XlsxWriter's own rich-text XML, and does not escape it.
        sheet.write_rich_string(row_index, column_index, text[0], text[1], text[2:], *cell_format)
    else:
        sheet.write_string(row_index, column_index, text, *cell_format)
