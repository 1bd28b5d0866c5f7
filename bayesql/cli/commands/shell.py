"""Open a SQL prompt with every function, including those that need Python."""

import argparse
import sys

lazy from bayesql.cli.prompt import run_prompt
lazy from bayesql.cli.shell import Shell
lazy from bayesql.connection import install, open_database, register


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", default=":memory:", metavar="FILE", help="the database; created if missing")
    parser.add_argument("--read-only", action="store_true", help="do not modify the file, and allow other readers")


def main(args: argparse.Namespace) -> None:
    with open_database(args.file, args.read_only) as con:
        if not args.read_only:
            install(con)
        register(con, reuse_stored=True)
        if sys.stdin.isatty():
            run_prompt(Shell(con))
        else:
            Shell(con).run_lines(sys.stdin)
