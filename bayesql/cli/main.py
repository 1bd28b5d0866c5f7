"""The bayesql command. Each module of bayesql.cli.commands is one subcommand."""

import argparse
import importlib
import os
import pkgutil
import signal
import sys
import warnings
from collections.abc import Sequence

import bayesql.cli.commands
from bayesql.errors import BayesqlError, translate_errors

_INTERRUPTED_EXIT_CODE = 128 + signal.SIGINT


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of the command line, with a subparser for each subcommand."""
    parser = argparse.ArgumentParser(prog="bayesql", description="Honest uncertainty on any GROUP BY.")
    parser.add_argument("--version", action="version", version=f"bayesql {bayesql.__version__}")
    subcommands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module_info in pkgutil.iter_modules(bayesql.cli.commands.__path__):
        module = importlib.import_module(f"bayesql.cli.commands.{module_info.name}")
        description = module.__doc__ or ""
        subcommand = subcommands.add_parser(
            module_info.name.replace("_", "-"), help=description.split("\n")[0], description=description
        )
        module.configure(subcommand)
        subcommand.set_defaults(main=module.main)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, and return the exit code."""
    warnings.showwarning = lambda message, *_, **__: print(f"bayesql: {message}", file=sys.stderr)
    try:
        with translate_errors():
            args = build_parser().parse_args(argv)
            args.main(args)
    except KeyboardInterrupt:
        print("bayesql: interrupted.", file=sys.stderr)
        return _INTERRUPTED_EXIT_CODE
    except BayesqlError as error:
        if isinstance(error.__cause__, BrokenPipeError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # otherwise the flush at exit fails too
        print(f"bayesql: {error}", file=sys.stderr)
        return 1
    return 0
