"""Draw a table or a query result to a PNG, SVG or PDF file.

The columns of bayesql's own results are inferred: bayesql plot intervals my_table --db FILE --output my.png
"""

import argparse
import re

from bayesql.cli.arguments import add_param_option, parse_path
from bayesql.errors import BayesqlError
from bayesql.files import check_replaceable
from bayesql.plotting.plot import KINDS, plot
lazy from bayesql import connection, runner

_PLOT_OPTIONS = (
    "x",
    "y",
    "by",
    "title",
    "xlabel",
    "ylabel",
    "reference",
    "percent",
    "keep_order",
    "prior",
    "bins",
    "fit",
    "output",
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", choices=KINDS, metavar="KIND", help=", ".join(KINDS))
    parser.add_argument("source", metavar="SOURCE", help="a table's name, or a SELECT")
    parser.add_argument("--db", type=parse_path, metavar="FILE", help="the database (default: an empty one in memory)")
    parser.add_argument("--output", type=parse_path, required=True, metavar="FILE", help="a .png, .svg or .pdf file")
    add_param_option(parser)
    parser.add_argument("--x", metavar="COLUMN", help="labels or positions (default: the result's keys)")
    parser.add_argument("--y", metavar="COLUMN", help="values (default: estimate)")
    parser.add_argument("--by", metavar="COLUMN", help="use a color for each of its values")
    parser.add_argument("--title", metavar="TEXT", help="the text above the plot")
    parser.add_argument("--xlabel", metavar="TEXT", help="the label of the horizontal axis")
    parser.add_argument("--ylabel", metavar="TEXT", help="the label of the vertical axis")
    parser.add_argument("--reference", type=float, metavar="VALUE", help="draw a dashed line at this value")
    parser.add_argument("--percent", action="store_true", help="format 0.25 as 25%%")
    parser.add_argument("--keep-order", action="store_true", help="keep the order of the rows in intervals and bar")
    parser.add_argument("--prior", type=float, nargs=2, metavar=("A", "B"), help="a distribution's Beta or Gamma prior")
    parser.add_argument("--bins", type=int, metavar="COUNT", help="the approximate number of bins of a histogram")
    parser.add_argument("--fit", action="store_true", help="add each group's regression line and band to scatter")


def main(args: argparse.Namespace) -> None:
    is_table_name = re.fullmatch(r'([\w.]|"[^"]*")+', args.source)
    statements = runner.parse_statements(f"FROM {args.source}" if is_table_name else args.source)
    if [statement.type.name for statement in statements] != ["SELECT"]:
        raise BayesqlError(f"plot: SOURCE must be a table's name or one SELECT; got {args.source}")
    check_replaceable(args.output, args.db)
    args.prior = args.prior and tuple(args.prior)
    options = {name: getattr(args, name) for name in _PLOT_OPTIONS}
    with connection.open_database(args.db or ":memory:", read_only=args.db is not None) as con:
        connection.register(con, reuse_stored=True)
        statements[0].execute(con, dict(args.param), lambda result: plot(result, args.kind, **options))
    print(f"Wrote {args.output}.")
