"""Honest uncertainty on any GROUP BY: posteriors, experiments, bootstraps and models in DuckDB.

Each SQL table function is a Python function too, which takes data frames or relations:

    bayesql.ab_test(frame, "arm", "bought", control="old").df()

Aggregates and scalar functions run in SQL, on a connection from connect() or register():

    bayesql.connect().sql("SELECT country, unnest(blb_mean(spend)) FROM frame GROUP BY country")

plot() draws a result. bayesql.spark runs the same SQL on Spark. The command `bayesql functions` lists every function.
"""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

lazy from bayesql import functions as _functions
lazy from bayesql import spark as spark
lazy from bayesql.connection import connect as connect
lazy from bayesql.connection import install as install
lazy from bayesql.connection import register as register
lazy from bayesql.connection import uninstall as uninstall
lazy from bayesql.kernels import register_native_kernels
lazy from bayesql.plotting.plot import plot as plot
lazy from bayesql.runner import run as run
lazy from bayesql.statistic import blb_statistic as blb_statistic
lazy from bayesql.udfs.core.errors import BayesqlError as BayesqlError

__version__ = "0.2.0"
_EXPORTED_NAMES = ["BayesqlError", "blb_statistic", "connect", "install", "plot", "register", "run", "uninstall"]

# Python started in a clone imports this directory before any installed copy, and there sql/ and udfs/ are beside it.
if not Path(__file__).with_name("sql").is_dir():
    __path__.append(str(Path(__file__).parent.parent))

# Only a database that is opened after this call gets native kernels.
register_native_kernels()


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return sorted([*_EXPORTED_NAMES, *_functions.list_function_names()])
    # `from bayesql import module` looks here first, and must not import the functions in the middle of an import.
    if name.startswith("_") or find_spec(f"bayesql.{name}"):
        raise AttributeError(f"module 'bayesql' has no attribute {name!r}")
    return _functions.get_function(name)


def __dir__() -> list[str]:
    return [*__getattr__("__all__"), "__version__"]
