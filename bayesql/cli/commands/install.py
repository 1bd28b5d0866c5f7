"""Store or upgrade the functions in a database file, for the DuckDB shell and BI tools."""

import argparse

from bayesql.cli.arguments import parse_path
from bayesql.errors import BayesqlError
lazy from bayesql import connection


def configure(parser: argparse.ArgumentParser) -> None:
    database = parser.add_mutually_exclusive_group(required=True)
    database.add_argument("file", nargs="?", type=parse_path, metavar="FILE", help="the database; created if missing")
    database.add_argument("--db", type=parse_path, metavar="FILE", help="the same as FILE")
    parser.add_argument("--remove", action="store_true", help="remove the functions, and keep tables and views")


def main(args: argparse.Namespace) -> None:
    path = args.file or args.db
    if not args.remove:
        with connection.open_for_write(path):
            pass
        print(f"The functions are stored in {path}.")
    elif path.exists():
        with connection.open_database(path) as con:
            connection.uninstall(con)
        print(f"The functions are removed from {path}.")
    else:
        raise BayesqlError(f"There is no database {path}.")
