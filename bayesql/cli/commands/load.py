"""Load CSV, TSV, Excel, Parquet or JSON files into a database, a table for each.

Each table is named after its file. A glob in quotes makes one table of all its files. Either every file is loaded or
none is. Where a file can be read in two ways, the message names the option that resolves it.
"""

import argparse

from bayesql.cli.arguments import parse_path
from bayesql.errors import BayesqlError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="a file, which may end in .gz or .zst, or a glob")
    parser.add_argument("--db", type=parse_path, required=True, metavar="FILE", help="the database; created if missing")
    parser.add_argument("--table", metavar="NAME", help="the table's name, when there is one FILE")
    parser.add_argument("--replace", action="store_true", help="replace a table that exists")
    reading = parser.add_argument_group("delimited files and workbooks")
    reading.add_argument("--delimiter", metavar="SIGN", help="if not a comma, semicolon, tab or bar")
    reading.add_argument("--decimal", choices=[".", ","], metavar="SIGN", help="a point or a comma")
    reading.add_argument("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y")
    reading.add_argument("--encoding", metavar="NAME", help="such as cp1252 or utf-16 (default: utf-8)")
    reading.add_argument("--skip", type=int, metavar="LINES", help="lines above the header")
    reading.add_argument("--null", action="append", dest="nulls", metavar="TEXT", help="a missing value; repeatable")
    reading.add_argument(
        "--type",
        action="append",
        dest="types",
        type=_parse_column_type,
        metavar="COLUMN=TYPE",
        help="VARCHAR, DOUBLE, BIGINT, BOOLEAN, DATE, TIMESTAMP, TIMESTAMPTZ or TIME; repeatable",
    )
    reading.add_argument("--header", action=argparse.BooleanOptionalAction, help="whether the first line is names")
    reading.add_argument("--total-row", choices=["skip", "keep"], help="what to do with a row labelled Total")
    reading.add_argument("--sheet", metavar="NAME", help="the sheet of a workbook (default: the first)")
    reading.add_argument(
        "--sample-size", type=int, metavar="ROWS", help="rows that suggest the types; -1 to read all rows first"
    )


def main(args: argparse.Namespace) -> None:
    from bayesql import loading

    if args.table is not None and len(args.files) > 1:
        raise BayesqlError(
            "--table names one table. For one table of several files, put a glob in quotes: 'sales/*.csv'."
        )
    args.types = args.types and dict(args.types)
    options = {name: getattr(args, name) for name in loading.DEFAULT_OPTIONS if getattr(args, name) is not None}
    sources = [loading.Source(file, args.table or loading.derive_table_name(file), options) for file in args.files]
    for line in loading.load_sources(args.db, sources, replace=args.replace):
        print(line)


def _parse_column_type(argument: str) -> tuple[str, str]:
    column, _, type_name = argument.rpartition("=")
    if not column:
        raise argparse.ArgumentTypeError(f"expected COLUMN=TYPE; got {argument}")
    return column, type_name
