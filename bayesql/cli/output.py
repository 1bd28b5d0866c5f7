"""Prints query results, and writes them to files."""

import math
import re
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

lazy import duckdb
lazy from duckdb import DuckDBPyConnection, DuckDBPyRelation

from bayesql.errors import BayesqlError
from bayesql.files import replace_file
from bayesql.udfs.core.quoting import quote_identifier, quote_literal
lazy from bayesql.cli.workbook import write_workbook

TEXT_FORMATS = ("table", "csv", "tsv", "json", "jsonl", "markdown")
BINARY_FORMATS = ("parquet", "xlsx")

_COPY_OPTIONS = {
    "csv": "FORMAT csv, HEADER",
    "tsv": "FORMAT csv, HEADER, DELIMITER '\t'",
    "json": "FORMAT json, ARRAY",
    "jsonl": "FORMAT json",
    "parquet": "FORMAT parquet",
}
_FORMATS_BY_EXTENSION = {name: name for name in [*_COPY_OPTIONS, "xlsx", "markdown"]} | {"md": "markdown"}
_MAX_TERMINAL_ROWS = 40
_MAX_PIPED_ROWS = 1000
_MARKDOWN_SIGNIFICANT_DIGITS = 6
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")  # an underscore inside a word is inert

# Prefixes a quote to text that a spreadsheet would evaluate: it starts like a formula, and is not a number.
_ESCAPE_FORMULA = r"""CASE WHEN regexp_matches({0}, '^\s*[-=+@]|^[\t\r]') AND NOT regexp_full_match({0}, '[-+]?[\d.]*')
    THEN '''' || {0} ELSE {0} END"""


def print_table(result: DuckDBPyRelation) -> None:
    """Print the first and last rows of `result` in DuckDB's box format."""
    if sys.stdout.isatty():
        result.show(max_rows=_MAX_TERMINAL_ROWS, max_width=shutil.get_terminal_size().columns)
    else:
        result.show(max_rows=_MAX_PIPED_ROWS, max_width=sys.maxsize // 2)
    sys.stdout.flush()


def print_result(con: DuckDBPyConnection, result: DuckDBPyRelation, format_name: str, verbatim: bool = False) -> None:
    """Print `result`, a relation of `con`, in one of TEXT_FORMATS. `verbatim` is as in write_result."""
    if format_name == "table":
        print_table(result)
        return
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "result")
        _write_file(con, result, path, format_name, verbatim)
        sys.stdout.flush()
        with path.open("rb") as file:
            shutil.copyfileobj(file, sys.stdout.buffer)
        sys.stdout.flush()


def infer_file_format(path: Path, requested_format: str | None) -> str:
    """Return `requested_format`, or else the format that the extension of `path` stands for."""
    format_name = _FORMATS_BY_EXTENSION.get(requested_format or path.suffix.lower().removeprefix("."))
    if format_name is None:
        raise BayesqlError(
            f"Cannot infer a file format for {path}. "
            f"Its extension, or --format, must be one of {', '.join(_FORMATS_BY_EXTENSION)}."
        )
    return format_name


def write_result(
    con: DuckDBPyConnection, result: DuckDBPyRelation, path: Path, format_name: str, verbatim: bool = False
) -> None:
    """Write `result`, a relation of `con`, to `path` atomically.

    With `verbatim`, CSV and TSV do not escape spreadsheet formulas, and Markdown does not round numbers.
    """
    with replace_file(path) as temporary_path:
        _write_file(con, result, temporary_path, format_name, verbatim)


def _write_file(
    con: DuckDBPyConnection, result: DuckDBPyRelation, path: Path, format_name: str, verbatim: bool
) -> None:
    if format_name == "xlsx":
        write_workbook(result, path)
    elif format_name == "markdown":
        path.write_text(_format_markdown(result, verbatim), encoding="utf-8")
    else:
        # Relation.query() would do this, but its clean-up replaces any error with "transaction is aborted".
        con.register(
            "_bq_result", result if verbatim or format_name not in ("csv", "tsv") else _escape_formulas(result)
        )
        try:
            con.execute(f"COPY (FROM _bq_result) TO {quote_literal(str(path))} ({_COPY_OPTIONS[format_name]})")
        finally:
            with suppress(duckdb.TransactionException):
                con.unregister("_bq_result")


def _escape_formulas(result: DuckDBPyRelation) -> DuckDBPyRelation:
    columns = []
    for position, (name, column_type) in enumerate(zip(result.columns, result.types, strict=True), start=1):
        is_text = column_type.id in ("varchar", "enum", "blob", "union", "variant")
        value = _ESCAPE_FORMULA.format(f"#{position}::VARCHAR") if is_text else f"#{position}"
        header = "'" + name if name.lstrip().startswith(("=", "+", "-", "@")) else name
        columns.append(f"{value} AS {quote_identifier(header)}")
    return result.project(", ".join(columns))


def _format_markdown(result: DuckDBPyRelation, verbatim: bool) -> str:
    type_ids = [column_type.id for column_type in result.types]
    expressions = [
        f"#{position}" if type_id in ("float", "double") and not verbatim else f"#{position}::VARCHAR"
        for position, type_id in enumerate(type_ids, start=1)
    ]
    rows = [
        list(map(_format_cell, row)) for row in [result.columns, *result.project(", ".join(expressions)).fetchall()]
    ]
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    is_numeric = [type_id.endswith(("int", "integer", "float", "double", "decimal")) for type_id in type_ids]
    rows.insert(
        1, [(":" if is_right else "-").rjust(width, "-") for width, is_right in zip(widths, is_numeric, strict=True)]
    )
    template = " | ".join(
        f"{{:{'>' if is_right else '<'}{width}}}" for width, is_right in zip(widths, is_numeric, strict=True)
    )
    return "".join(f"| {template.format(*row)} |\n" for row in rows)


def _format_cell(value: str | float | None) -> str:
    if isinstance(value, float):
        is_large = math.isfinite(value) and 10 ** (_MARKDOWN_SIGNIFICANT_DIGITS - 1) <= abs(value) < 1e16
        return f"{value:.0f}" if is_large else f"{value:.{_MARKDOWN_SIGNIFICANT_DIGITS}g}"
    return re.sub(r"\r\n?|\n", "<br>", _MARKDOWN_SYNTAX.sub(r"\\\g<0>", value or ""))
