"""Write a SELECT that scores a table with a model, for another database to run.

It takes the models of blb_lm and blb_glm, and those of nb_fit without text features. The query holds the model's
parameters, and needs only the table.
"""

import argparse

from bayesql import export
from bayesql.cli.arguments import parse_path
from bayesql.files import check_replaceable, replace_file
lazy from bayesql import connection


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="the model's table")
    parser.add_argument("--db", type=parse_path, metavar="FILE", required=True, help="the database that holds MODEL")
    parser.add_argument(
        "--dialect", choices=export.DIALECTS, required=True, help="the database that will run the query"
    )
    parser.add_argument("--table", default="source", metavar="NAME", help="the table to score (default: source)")
    parser.add_argument("--prefix", default="", help="a prefix for the names of the added columns")
    parser.add_argument("--output", type=parse_path, metavar="FILE", help="write the query to this file")


def main(args: argparse.Namespace) -> None:
    if args.output:
        check_replaceable(args.output, args.db)
    with connection.open_database(args.db, read_only=True) as con:
        connection.register(con, reuse_stored=True)
        query = export.scoring_sql(con, args.model, args.table, args.dialect, args.prefix)
    if args.output:
        with replace_file(args.output) as temporary_path:
            temporary_path.write_text(query + "\n", encoding="utf-8")
    else:
        print(query)
