"""List the SQL functions, or describe one."""

import argparse

lazy from bayesql.cli import reference
lazy from bayesql.functions import format_stubs


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="the function to describe")
    parser.add_argument("--markdown", action="store_true", help="print the full reference as Markdown")
    parser.add_argument("--stubs", action="store_true", help="print the type stubs of the Python functions")


def main(args: argparse.Namespace) -> None:
    if args.markdown:
        print(reference.format_markdown(), end="")
    elif args.stubs:
        print(format_stubs(), end="")
    else:
        print(reference.describe_function(args.name) if args.name else reference.format_function_list())
