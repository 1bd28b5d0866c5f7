"""Run one query, and print or save its result.

A query that only reads opens the database read-only. A query that writes runs in one transaction.
"""

import argparse
import re

lazy from duckdb import DuckDBPyConnection, DuckDBPyRelation

from bayesql.cli import output
from bayesql.cli.arguments import add_param_option, parse_path
from bayesql.errors import BayesqlError
from bayesql.files import check_replaceable
lazy from bayesql import connection, runner


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sql", metavar="SQL", help="one or more statements; the last gives the result")
    parser.add_argument("--db", type=parse_path, metavar="FILE", help="the database (default: an empty one in memory)")
    add_param_option(parser)
    parser.add_argument(
        "--format",
        choices=[*output.TEXT_FORMATS, *output.BINARY_FORMATS],
        help="default: the extension of --output, or table",
    )
    parser.add_argument("--output", type=parse_path, metavar="FILE", help="write the result to this file")
    parser.add_argument(
        "--verbatim",
        action="store_true",
        help="do not escape spreadsheet formulas in CSV and TSV, or round numbers in Markdown",
    )


def main(args: argparse.Namespace) -> None:
    statements = runner.parse_statements(args.sql)
    if not statements:
        raise BayesqlError("The query is empty.")
    runner.reject_transaction_control(statements)
    if args.output:
        args.format = output.infer_file_format(args.output, args.format)
        check_replaceable(args.output, args.db)
    elif args.format in output.BINARY_FORMATS:
        raise BayesqlError(f"--format {args.format} needs --output FILE.")

    if args.db is None:
        words = re.findall(r"\w+", args.sql.lower())
        with connection.open_database(":memory:") as con:
            _run_statements(connection.register(con, only=words, few_rows="from" not in words), statements, args)
        return
    is_new = not args.db.exists() and any(statement.creates_objects for statement in statements)
    if not is_new:
        try:
            with connection.open_database(args.db, read_only=True) as con, connection.ensure_transaction(con):
                _run_statements(connection.register(con, reuse_stored=True), statements, args)
            return
        except BayesqlError as error:
            # Only DuckDB can determine whether COPY, PIVOT or a CTE writes.
            if "attached in read-only mode" not in str(error):
                raise
    with connection.open_for_write(args.db) as con:
        _run_statements(con, statements, args)


def _run_statements(con: DuckDBPyConnection, statements: list[runner.Statement], args: argparse.Namespace) -> None:
    """Run `statements`, and remove from the list each one that wrote files, so that a retry does not repeat it."""

    def write_result(result: DuckDBPyRelation) -> bool:
        if args.output:
            output.write_result(con, result, args.output, args.format, args.verbatim)
        else:
            output.print_result(con, result, args.format or "table", args.verbatim)
        return True

    *earlier_statements, last_statement = statements
    for statement in earlier_statements:
        statement.execute(con, dict(args.param), lambda result: result.materialize())
        if statement.writes_files:
            statements.remove(statement)
    if not last_statement.execute(con, dict(args.param), write_result) and args.output:
        raise BayesqlError(f"The last statement returns no rows to write to {args.output}.")
