"""Run SQL files in one transaction, and print the results of their queries.

The functions are stored in the database too. If any statement fails, the database is unchanged.
"""

import argparse

lazy import duckdb

import bayesql
from bayesql.cli.arguments import add_param_option, parse_path
from bayesql.errors import BayesqlError, format_error
lazy from bayesql import connection, runner
lazy from bayesql.cli import output, publish
lazy from bayesql.cli.progress import show_progress


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", type=parse_path, metavar="PATH", help="a SQL file, or a directory of them")
    parser.add_argument("--db", type=parse_path, metavar="FILE", help="the database; created if missing")
    add_param_option(parser)
    parser.add_argument("--engine", choices=["duckdb", "spark"], default="duckdb", help="default: duckdb")
    parser.add_argument("--master", metavar="URL", help="the Spark master, such as local[*] or spark://host:7077")
    publishing = parser.add_argument_group("publishing")
    publishing.add_argument(
        "--publish", type=parse_path, metavar="COPY", help="after the run, replace COPY with a copy of the database"
    )
    publishing.add_argument(
        "--publish-tables",
        action="extend",
        type=lambda names: [name.strip() for name in names.split(",")],
        metavar="NAME,...",
        help="publish only these tables and views",
    )
    publishing.add_argument(
        "--force", action="store_true", help="replace COPY even if it was not published from this database"
    )


def main(args: argparse.Namespace) -> None:
    if (args.engine == "spark") != bool(args.master):
        raise BayesqlError("--engine spark and --master URL must be passed together.")
    if args.db is None and (args.engine == "duckdb" or args.publish):
        raise BayesqlError("Pass the database as --db FILE, or --db :memory: to keep nothing.")
    if args.publish:
        publish.check_target(args.db, args.publish, args.force)
    elif args.publish_tables or args.force:
        raise BayesqlError("--publish-tables and --force need --publish COPY.")

    if args.engine == "spark":
        bayesql.spark.run_files(args.paths, args.master, args.db, dict(args.param))
    else:
        _run_on_duckdb(args)
    if args.publish:
        try:
            publish.publish_copy(args.db, args.publish, args.publish_tables, args.force)
        except (BayesqlError, duckdb.Error, OSError) as error:
            raise BayesqlError(f"{args.db} is updated, but {args.publish} is not: {format_error(error)}") from error


def _run_on_duckdb(args: argparse.Namespace) -> None:
    """Execute the statements of `args.paths` on `args.db`, and print each query's result."""
    statements = runner.read_statements(args.paths)
    with connection.open_for_write(args.db) as con:
        for number, statement in enumerate(statements, start=1):
            with show_progress(con, f"[{number}/{len(statements)}] {statement.path}:{statement.line}"):
                result = statement.execute(con, dict(args.param), lambda result: result.materialize())
            if result is not None:
                output.print_table(result)
