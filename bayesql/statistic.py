"""Turns a user's weighted statistic into a bootstrap aggregate."""

import inspect
import uuid
from collections.abc import Callable
from typing import Any

from duckdb import DuckDBPyConnection

from bayesql import catalog
from bayesql.connection import register
from bayesql.errors import BayesqlError
from bayesql.kernels import add_udf
from bayesql.udfs.bootstrap.custom import FIELDS, CustomStatistic
from bayesql.udfs.core.arrow import adapt_kernel
from bayesql.udfs.core.quoting import quote_identifier, quote_literal

_UDF_PREFIX = "_py_statistic_"
_udfs: list[object] = []  # a database may call a UDF after its connection has closed


def blb_statistic(con: DuckDBPyConnection, name: str, function: Callable[..., Any], vectorized: bool = False) -> None:
    """Give this connection an aggregate `name`, with the options and the result of blb_mean.

    `function` takes one array for each of the aggregate's columns, then the rows' weights, and returns a number, or
    NaN where it has none. Weights are zero or more, and need not be integers. If `vectorized`, it gets a matrix with a
    row of weights for each resample, and returns a number for each. Nothing is stored in the database.
    """
    columns = [f"_bq_column_{number}" for number in range(1, _count_columns(function) + 1)]
    conflicts = con.execute(
        """FROM duckdb_functions()
           WHERE lower(function_name) = lower(?) AND NOT contains(coalesce(macro_definition, ''), ?)""",
        [name, _UDF_PREFIX],
    ).fetchall()
    if conflicts or name.lower() in catalog.load().macros:
        raise BayesqlError(f"blb_statistic: there is already a function named {name}. Choose another name.")

    register(con, only=["blb_mean", "_bq_blb_finish_custom"])
    udf_name = _UDF_PREFIX + uuid.uuid4().hex
    udf = adapt_kernel(CustomStatistic(function, vectorized).summarize_groups)
    _udfs.append(udf)
    add_udf(con, udf_name, udf, f"STRUCT({', '.join(f'{field} DOUBLE' for field in FIELDS)})")
    caller = quote_literal(name)
    fields = ", ".join(f"'{column}': _bq_blb_check_number({caller}, 'x', {column})" for column in columns)
    total = " + ".join(f"_row['{column}']" for column in columns)
    con.execute(
        f"""CREATE OR REPLACE TEMP MACRO {quote_identifier(name)}(
                {", ".join(columns)},
                level := 0.95, seed := 0, cluster := NULL, subsets := NULL, subset_size := NULL, resamples := NULL
            ) AS _bq_blb_finish_custom(
                {udf_name}(
                    list_filter(
                        list({{'hash': _bq_blb_hash_cluster(cluster), {fields}}}),
                        lambda _row: _row['hash'] IS NOT NULL AND {total} IS NOT NULL
                    ),
                    _bq_blb_check_options({caller}, level, seed, subsets, subset_size, resamples)
                ),
                _bq_check_level({caller}, level)
            )"""
    )


def _count_columns(function: Callable[..., Any]) -> int:
    """Return the number of required positional parameters before the weights."""
    signature = inspect.signature(function)
    required = [
        parameter
        for parameter in signature.parameters.values()
        if parameter.default is parameter.empty
        and parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
    ]
    if len(required) < 2:
        raise BayesqlError(
            f"blb_statistic: the function must take its columns and then the weights; got one that takes {signature}. "
            "Write it like lambda x, weights: np.average(x, weights=weights)."
        )
    return len(required) - 1
