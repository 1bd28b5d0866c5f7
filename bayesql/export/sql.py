"""Translates a model to one SELECT in the dialect of another database."""

import duckdb
from duckdb import DuckDBPyConnection
from sqlglot import exp
from sqlglot.errors import SqlglotError

from bayesql.errors import BayesqlError, format_error
from bayesql.export import DIALECTS
from bayesql.export.query import QueryBuilder
lazy from bayesql.export import naive_bayes, regression


def scoring_sql(
    con: DuckDBPyConnection, model: str, table: str = "source", dialect: str = "duckdb", prefix: str = ""
) -> str:
    """Return a query that adds a model's predictions to the rows of a table, and needs no function of bayesql.

    Args:
        con: A connection with the functions.
        model: The name of a model from nb_fit, blb_lm or blb_glm.
        table: The name of the table to score, as it is written in `dialect`.
        dialect: One of DIALECTS.
        prefix: A prefix for the names of the added columns.
    """
    if dialect not in DIALECTS:
        raise BayesqlError(f"export-sql: dialect must be one of {', '.join(DIALECTS)}; got {dialect}.")
    source = _parse_table_name(table, dialect)
    builder = QueryBuilder(dialect)
    try:
        columns = set(con.sql("FROM query_table(?) LIMIT 0", params=[model]).columns)
        if {"distribution", "class_label"} <= columns:
            outputs = naive_bayes.build_outputs(con, model, builder)
        elif {"coefficient", "family", "group_by"} <= columns:
            outputs = regression.build_outputs(con, model, builder)
        else:
            raise BayesqlError(f"export-sql takes a model from nb_fit, blb_lm or blb_glm; {model} is none of these.")
    except duckdb.Error as error:
        raise BayesqlError(format_error(error)) from error
    return builder.build_query(source, {prefix + name: value for name, value in outputs.items()})


def _parse_table_name(name: str, dialect: str) -> exp.Table:
    try:
        table = exp.maybe_parse(name, into=exp.Table, dialect=dialect)
        bare_table = exp.Table(**{part: table.args.get(part) for part in ("this", "db", "catalog")})
        if isinstance(table.this, exp.Identifier) and ";" not in name and bare_table == table:
            return bare_table
    except SqlglotError:
        pass
    raise BayesqlError(f"--table must be a table's name, such as sales.orders, quoted as in {dialect}; got {name}.")
