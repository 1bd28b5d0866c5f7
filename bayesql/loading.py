"""Creates tables from files. Delimited files and workbooks follow read_data's rules, in sql/csv."""

import glob
import re
import shlex
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb
from duckdb import DuckDBPyConnection

from bayesql import connection, conversion
from bayesql.cli.progress import show_progress
from bayesql.errors import BayesqlError, format_error
from bayesql.runner import run_interruptibly
from bayesql.udfs.core.quoting import quote_identifier, quote_literal

DEFAULT_OPTIONS: dict[str, Any] = dict.fromkeys(
    ["delimiter", "decimal", "date_format", "encoding", "skip", "nulls", "types", "header", "total_row", "sheet"]
) | {"sample_size": 8192}

_COMPRESSED = (".gz", ".zst")
_PARQUET = "read_parquet($path, union_by_name = true{options})"
# Left to itself, the reader guesses the order of day and month, and types from the first rows alone.
_JSON = """read_json(
    $path, sample_size = -1, maximum_sample_files = -1,
    dateformat = '%Y-%m-%d', timestampformat = '%Y-%m-%dT%H:%M:%SZ'{options}
)"""
_READERS = {".parquet": _PARQUET, ".pq": _PARQUET, ".json": _JSON, ".jsonl": _JSON, ".ndjson": _JSON}
_ARCHIVES = (".zip", ".bz2", ".xz", ".7z", ".tar", ".tgz")

# read_data's options as its messages write them: types := {'x': 'DATE'}, nulls := ['?'], skip := 2.
_SQL_OPTION = re.compile(r"(\w+) := (?:\{'((?:[^']|'')*)': '(\w+)'\}|\[?'((?:[^']|'')*)'\]?|(\w+))")


@dataclass
class Source:
    """A file or glob, the table to create from it, and the options that differ from DEFAULT_OPTIONS."""

    path: str
    table: str
    options: dict[str, Any] = field(default_factory=dict)
    converted_pattern: str | None = None  # the path or glob of its copies as UTF-8 CSV
    is_ragged: bool = False  # whether DuckDB's strict reader has rejected one of its lines

    @property
    def suffix(self) -> str:
        return _strip_compression(self.path).suffix.lower()

    @property
    def pattern(self) -> str:
        path = Path(self.path).expanduser()
        return glob.escape(str(path)) if path.exists() else str(path)

    def list_files(self) -> list[str]:
        """Return the files that DuckDB would read. Path.glob takes no absolute pattern."""
        return sorted(glob.glob(self.pattern, recursive=True, include_hidden=True))  # noqa: PTH207


def derive_table_name(path: str) -> str:
    """Return the file's name as an identifier; for a glob, its literal part or else its directory."""
    plain = _strip_compression(path)
    for part in [plain.stem, *reversed(plain.absolute().parent.parts)]:
        if name := re.sub(r"\W+", "_", part if Path(path).exists() else re.sub(r"\[.*?\]", "", part)).strip("_"):
            return name
    raise BayesqlError(f"No table name can be derived from {path}. Pass --table NAME.")


def load_sources(database: Path, sources: list[Source], replace: bool = False) -> list[str]:
    """Create every source's table in `database` or none, and return lines that describe them."""
    _check_sources(sources)
    with tempfile.TemporaryDirectory() as directory:
        for source in sources:
            _convert_source(source, directory)
        try:
            return _write_tables(database, sources, replace, is_sampled=True)
        except _SampleError:
            return _write_tables(database, sources, replace, is_sampled=False)


def create_table(con: DuckDBPyConnection, source: Source, replace: bool = False, is_sampled: bool = True) -> list[str]:
    """Create the source's table, and return a note on each column that a few values kept as text.

    With `is_sampled`, the first rows decide the types, and a later value that does not fit is an error.
    """
    table = quote_identifier(source.table)
    create = f"CREATE {'OR REPLACE ' if replace else ''}TABLE {table} AS"
    if source.suffix in _READERS:
        # Directories named like year=2024 distinguish a glob's files, but must not overwrite a single file's column.
        partitions = ", hive_partitioning = false" if Path(source.path).expanduser().exists() else ""
        con.execute(f"{create} FROM {_READERS[source.suffix].format(options=partitions)}", {"path": source.pattern})
        return []

    select_sql, total_sql, columns = _plan_table(con, source, is_sampled)
    con.execute(f"{create} {select_sql}")
    if total_sql:
        con.execute(f"SELECT {total_sql} FROM {table}").fetchall()
    for column in columns:
        if column["filler_sql"] and con.execute(f"SELECT {column['filler_sql']} FROM {table}").fetchall() == [(True,)]:
            con.execute(f"ALTER TABLE {table} DROP COLUMN {quote_identifier(column['name'])}")
    return [
        f"  {column['name']} is text because of {', '.join(repr(value[:60]) for value in column['odd_values'])}"
        for column in columns
        if column["odd_values"]
    ]


def _plan_table(con: DuckDBPyConnection, source: Source, is_sampled: bool) -> tuple[Any, ...]:
    options = DEFAULT_OPTIONS | source.options
    row_count = options["sample_size"] if is_sampled and options["sample_size"] > 0 else None
    con.execute(
        "SET VARIABLE _bq_layout = _bq_csv_detect_layout(?, ?, NULL, ?, ?, ?, ?, ?)",
        [
            source.converted_pattern or source.pattern,
            *(options[name] for name in ("delimiter", "skip", "header", "nulls")),
            1 if row_count else -1,
            source.is_ragged,
        ],
    )
    con.execute(
        "SET VARIABLE _bq_options = _bq_csv_check_options(?, ?, ?, ?, ?)",
        [options[name] for name in ("decimal", "date_format", "nulls", "types", "total_row")],
    )
    [plan] = con.execute(
        "FROM _bq_csv_plan_load(getvariable('_bq_layout'), getvariable('_bq_options'), "
        f"{quote_literal(options['date_format'] or '%Y')}, {row_count or 'NULL'})"
    ).fetchall()
    return plan


class _SampleError(Exception):
    """Reading failed with types from the first rows, and may succeed with types from all rows."""


def _write_tables(database: Path, sources: list[Source], replace: bool, is_sampled: bool) -> list[str]:
    with connection.open_for_write(database) as con:
        existing = {name.lower() for (name,) in con.execute("SHOW TABLES").fetchall()}
        for source in sources:
            if source.table.lower() in existing and not replace:
                raise BayesqlError(
                    f"{database} already has a table {source.table}. Pass --replace to replace it, or --table NAME."
                )
        return [line for source in sources for line in _write_table(con, source, replace, is_sampled)]


def _write_table(con: DuckDBPyConnection, source: Source, replace: bool, is_sampled: bool) -> list[str]:
    try:
        with show_progress(con, source.path):
            notes = run_interruptibly(con, lambda: create_table(con, source, replace, is_sampled))
    except duckdb.Error as error:
        if is_sampled and isinstance(error, duckdb.InvalidInputException) and source.suffix not in _READERS:
            source.is_ragged = "read_data: " not in str(error)
            raise _SampleError from error
        message = re.split(r"\s*Possible (?:fixes|Solution)|\s*\nLINE ", format_error(error))[0]
        message = _SQL_OPTION.sub(_format_flag, message.removeprefix("read_data: "))
        raise BayesqlError(f"{source.path}: {message}") from error
    return [_summarize_table(con, source), *notes]


def _check_sources(sources: list[Source]) -> None:
    tables: dict[str, Source] = {}
    for source in sources:
        if Path(source.path).is_dir():
            raise BayesqlError(f"{source.path} is a directory. Name its files, as in {Path(source.path, '*.csv')}.")
        if not source.list_files():
            raise BayesqlError(f"There is no file {source.path}.")
        if not all(Path(file).is_file() for file in source.list_files()):
            raise BayesqlError(
                f"Cannot load {source.path}: only regular files can be read. Save a pipe's output first."
            )
        if source.suffix in _ARCHIVES:
            raise BayesqlError(f"Cannot load {source.path}. Unpack it; .gz and .zst are read as they are.")
        first = tables.setdefault(source.table.lower(), source)
        if first is not source:
            raise BayesqlError(
                f"{first.path} and {source.path} would both be the table {source.table}. Load one with --table NAME."
            )


def _convert_source(source: Source, directory: str) -> None:
    is_workbook = source.suffix in conversion.WORKBOOK_SUFFIXES
    if source.suffix in _READERS or not (is_workbook or "encoding" in source.options):
        return
    output_directory = Path(tempfile.mkdtemp(dir=directory))
    files = source.list_files()
    for index, file in enumerate(files):
        output_path = output_directory / f"{index:09}.csv"
        if is_workbook:
            sheet = conversion.convert_sheet(file, source.options.get("sheet"), output_path)
            source.options = {"decimal": "."} | source.options | {"delimiter": ",", "sheet": sheet}
        else:
            conversion.convert_encoding(file, source.options["encoding"], output_path)
    source.converted_pattern = f"{glob.escape(str(output_directory))}/{'*' if len(files) > 1 else output_path.name}"


def _summarize_table(con: DuckDBPyConnection, source: Source) -> str:
    table = quote_identifier(source.table)
    [(row_count,)] = con.execute(f"SELECT count(*) FROM {table}").fetchall()
    types = Counter(row[1] for row in con.execute(f"DESCRIBE {table}").fetchall())
    line = f"{source.table}: {_format_count(row_count, 'row')}, {_format_count(types.total(), 'column')}"
    line += f" ({', '.join(f'{count} {name}' for name, count in types.most_common())}) from {source.path}"
    if source.suffix in conversion.WORKBOOK_SUFFIXES:
        line += f", sheet {source.options['sheet']}"
    if (file_count := len(source.list_files())) > 1:
        line += f" ({file_count} files)"
    return line


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _strip_compression(path: str) -> Path:
    return Path(path).with_suffix("") if Path(path).suffix.lower() in _COMPRESSED else Path(path)


def _format_flag(option: re.Match[str]) -> str:
    name, column, type_name, text, word = option.groups()
    if name == "header":
        return "--header" if word == "true" else "--no-header"
    value = shlex.quote((f"{column}={type_name}" if type_name else word or text).replace("''", "'"))
    return {"types": "--type ", "nulls": "--null="}.get(name, f"--{name.replace('_', '-')} ") + value
