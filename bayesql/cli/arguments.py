"""Command-line options that several subcommands share."""

import argparse
import re
from decimal import Decimal
from pathlib import Path

_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?")


def parse_path(argument: str) -> Path:
    """Return the path with `~` expanded, which a shell does not do in --db=~/file."""
    return Path(argument).expanduser()


def add_param_option(parser: argparse.ArgumentParser) -> None:
    """Add --param, which collects (name, value) pairs."""
    parser.add_argument(
        "--param",
        action="append",
        default=[],
        type=_parse_param,
        metavar="NAME=VALUE",
        help="bind VALUE to $NAME; a plain number is bound as a number, anything else (007, 2013-06-01) as text",
    )


def _parse_param(argument: str) -> tuple[str, str | int | Decimal]:
    name, equals, value = argument.partition("=")
    if not (equals and name.isidentifier()):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE; got {argument}")
    # As text, 15.5 would be rounded when compared with a column of integers.
    if number := _PLAIN_NUMBER.fullmatch(value):
        return name, Decimal(value) if number[2] else int(value)
    return name, value
