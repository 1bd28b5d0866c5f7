"""The differential test: everything that is translated to Spark must give DuckDB's result."""

import math
import re
from collections import defaultdict
from dataclasses import replace
from itertools import batched

import duckdb
import pyarrow as pa
import pytest

pytest.importorskip("pyspark")

import contextlib

from pyspark.errors import PySparkException

import bayesql.spark
from bayesql import BayesqlError
from bayesql.spark.overloads import AGGREGATE_OVERLOADS, SCALAR_OVERLOADS, WINDOW_OVERLOADS
from tests.bayesql.spark.function_cases import COLUMNS, list_call_cases, list_cast_cases
from tests.bayesql.spark.query_cases import PARAMETERS, QUERIES, REJECTED_QUERIES, TABLES

pytestmark = pytest.mark.slow

TIME_ZONE = "America/New_York"
BATCH_SIZE = 40


@pytest.fixture(scope="module")
def engines(spark):
    """A DuckDB connection and a Spark session in one time zone."""
    session = spark.newSession()
    session.conf.set("spark.sql.session.timeZone", TIME_ZONE)
    session.conf.set("spark.sql.shuffle.partitions", "1")
    # On so few rows, generating code costs more than it saves.
    session.conf.set("spark.sql.codegen.wholeStage", "false")
    session.conf.set("spark.sql.codegen.factoryMode", "NO_CODEGEN")
    session.conf.set("spark.sql.adaptive.enabled", "false")
    with duckdb.connect(config={"threads": 1}) as con:
        con.execute(f"SET TimeZone = '{TIME_ZONE}'")
        yield con, session


def create_table(engines, name, query):
    con, session = engines
    con.execute(f"CREATE OR REPLACE TABLE {name} AS {query}")
    bayesql.spark.read(session, con.table(name)).createOrReplaceTempView(name)


def list_values(column):
    """Return a column as a list, with dates and instants as text in UTC. Python has no year 0."""
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("us"))
    return (column.cast(pa.string()) if pa.types.is_temporal(column.type) else column).to_pylist()


def is_same_value(actual, expected):
    match actual, expected:
        case float(), float():
            return math.isclose(actual, expected, rel_tol=1e-13, abs_tol=1e-14) or (
                math.isnan(actual) and math.isnan(expected)
            )
        case (list(), list()) | (tuple(), tuple()):
            return len(actual) == len(expected) and all(map(is_same_value, actual, expected, strict=True))
        case dict(), dict():
            return is_same_value(list(actual.items()), list(expected.items()))
    return actual == expected


def format_combinations(columns):
    """Return a query of every combination of the columns' values, as x0, x1, ..., numbered by id."""
    tables = [f"unnest([{', '.join(COLUMNS[name][1])}]) AS t{index}(x{index})" for index, name in enumerate(columns)]
    return f"SELECT row_number() OVER () AS id, * FROM {', '.join(tables) or 'range(3)'}"


def select_valid_cases(con, cases, format_query):
    """Return the cases that DuckDB binds and bayesql translates, by their columns. Each entry must keep one."""
    by_columns = defaultdict(list)
    for case in cases:
        by_columns[case.columns].append(case)
    valid = defaultdict(list)
    for columns, candidates in by_columns.items():
        con.execute(f"CREATE OR REPLACE TABLE t AS {format_combinations(columns)}")
        for case in candidates:
            try:
                result_type = con.sql(format_query(case.expression)).types[-1]
            except duckdb.BinderException:
                continue
            if result_type.id == "interval":
                case = replace(case, expression=f"TIMESTAMP '2020-01-31' + ({case.expression})")
            valid[columns].append(case)
    assert {case.entry for group in valid.values() for case in group} == {case.entry for case in cases}
    return valid


def find_differences(engines, expressions, format_query):
    """Run the expressions on both engines in one query, and return a description of each that differs."""
    con, session = engines
    query = format_query(", ".join(expressions))
    expected = con.sql(query).to_arrow_table()
    try:
        actual = bayesql.spark.sql(session, query).toArrow()
    except Exception as error:
        if len(expressions) == 1:
            return [f"{expressions[0]}: {str(error)[:300]}"]
        halves = batched(expressions, (len(expressions) + 1) // 2, strict=False)
        return [difference for half in halves for difference in find_differences(engines, half, format_query)]
    differences = []
    for index, expression in enumerate(expressions, start=expected.num_columns - len(expressions)):
        actual_type, expected_type = actual.field(index).type, expected.field(index).type
        pairs = zip(list_values(actual[index]), list_values(expected[index]), strict=True)
        rows = [(row, pair) for row, pair in enumerate(pairs) if not is_same_value(*pair)]
        if rows:
            inputs = expected.select(range(expected.num_columns - len(expressions)))
            examples = [
                (*map(str, inputs.slice(row, 1).to_pylist()[0].values()), *map(str, pair)) for row, pair in rows[:3]
            ]
            differences.append(f"{expression} in {len(rows)} rows, as (*inputs, Spark, DuckDB): {examples}")
        elif format_type(actual_type) != format_type(expected_type):
            differences.append(f"{expression} is {actual_type}, not {expected_type}")
    return differences


def format_type(arrow_type):
    """Spark has no HUGEINT, and the engines name a list's child and the time zone of an instant differently."""
    text = str(arrow_type).replace("decimal128(38, 0)", "int64").replace(TIME_ZONE, "UTC").replace(" not null", "")
    return text.replace("<element:", "<l:")


def list_failing_rows(con, expression):
    """Return the id of each row of t at which DuckDB raises an error."""
    try:
        con.sql(f"SELECT {expression} FROM t").to_arrow_table()
    except duckdb.Error:
        if expression.startswith('"error"'):  # TRY takes no volatile function
            return [row for (row,) in con.sql("SELECT id FROM t WHERE x0 IS NOT NULL").fetchall()]
        return [row for (row,) in con.sql(f"SELECT id FROM t WHERE TRY([{expression}]) IS NULL").fetchall()]
    return []


@pytest.mark.parametrize(
    "cases", [list(list_call_cases(SCALAR_OVERLOADS)), list(list_cast_cases())], ids=["calls", "casts"]
)
def test_scalar_expressions_match_duckdb(engines, cases):
    con, session = engines
    differences = []
    checked_errors = set()
    for columns, group in select_valid_cases(con, cases, "SELECT {} FROM t".format).items():
        create_table(engines, "t", format_combinations(columns))
        expressions = []
        for case in group:
            failing_rows = list_failing_rows(con, case.expression)
            guard = f"NOT contains('{' '.join(map('({})'.format, failing_rows))}', '(' || id || ')')"
            expressions.append(f"CASE WHEN {guard} THEN {case.expression} END" if failing_rows else case.expression)
            if failing_rows and case.entry not in checked_errors:
                checked_errors.add(case.entry)
                query = f"SELECT *, {case.expression} FROM t WHERE id = {failing_rows[0]}"
                with contextlib.suppress(PySparkException):
                    differences.append(f"{query} must fail; got {bayesql.spark.sql(session, query).collect()}")
        for batch in batched(expressions, BATCH_SIZE, strict=False):
            differences += [
                f"{columns} {text}" for text in find_differences(engines, batch, "SELECT *, {} FROM t".format)
            ]

    assert not differences, "\n".join(differences)


# Each group has some of the values, from none to all, so groups of one row and of only NULLs occur.
GROUPS = (
    "SELECT g, t.* FROM ({}) AS t, range(1, 12) AS groups(g) WHERE id % g = 0 AND id <= g * g OR g = 11 AND id < 26"
)


@pytest.mark.parametrize(
    ("overloads", "clause", "query"),
    [
        (AGGREGATE_OVERLOADS, "", "SELECT g, {} FROM t GROUP BY g ORDER BY g"),
        (AGGREGATE_OVERLOADS, " FILTER (id > 6 AND id <> 16)", "SELECT g, {} FROM t GROUP BY g ORDER BY g"),
        (
            AGGREGATE_OVERLOADS + WINDOW_OVERLOADS,
            " OVER w",
            "SELECT *, {} FROM t WINDOW w AS (PARTITION BY g ORDER BY id ROWS 2 PRECEDING) ORDER BY g, id",
        ),
    ],
    ids=["aggregate", "filter", "window"],
)
def test_aggregates_and_window_functions_match_duckdb(engines, overloads, clause, query):
    con, _ = engines
    cases = [replace(case, expression=case.expression + clause) for case in list_call_cases(overloads)]
    differences = []
    for columns, group in select_valid_cases(con, cases, "SELECT {} FROM t WINDOW w AS (ORDER BY id)".format).items():
        create_table(engines, "t", GROUPS.format(format_combinations(columns)) + " ORDER BY g, id")
        for batch in batched([case.expression for case in group], BATCH_SIZE, strict=False):
            differences += [f"{columns} {text}" for text in find_differences(engines, batch, query.format)]

    assert not differences, "\n".join(differences)


@pytest.fixture(scope="module")
def tables(engines):
    for name, query in TABLES.items():
        create_table(engines, name, query)


@pytest.mark.usefixtures("tables")
@pytest.mark.parametrize("case", QUERIES)
def test_query_matches_duckdb(engines, case):
    con, session = engines
    params = PARAMETERS if case == "parameters" else None
    expected = con.sql(QUERIES[case], params=params).to_arrow_table()

    actual = bayesql.spark.sql(session, QUERIES[case], params).toArrow()

    assert len(expected) > 0
    assert actual.column_names == expected.column_names
    columns = zip(actual.column_names, actual.columns, expected.columns, strict=True)
    values = [(name, list_values(column), list_values(expected_column)) for name, column, expected_column in columns]
    differences = [column for column in values if not is_same_value(*column[1:])]
    assert not differences, str(differences)


@pytest.mark.usefixtures("tables")
@pytest.mark.parametrize("query", REJECTED_QUERIES)
def test_untested_construct_is_rejected_by_name(engines, query):
    with pytest.raises(BayesqlError, match=f"^{re.escape(REJECTED_QUERIES[query])}.*Compute it in a Spark view"):
        bayesql.spark.sql(engines[1], query)


@pytest.mark.parametrize(
    ("text", "sql_type"), [("1_000", "INT"), ("1e2", "INT"), ("0x1F", "INT"), ("2024/01/08", "DATE")]
)
def test_text_that_only_duckdb_converts_is_an_error_in_try_cast(engines, text, sql_type):
    con, session = engines
    create_table(engines, "t", f"SELECT '{text}' AS x")
    query = f"SELECT TRY_CAST(x AS {sql_type}) FROM t"
    assert con.sql(query).fetchall() != [(None,)]

    with pytest.raises(PySparkException, match=f"The cast of {text} to {sql_type} has no translation"):
        bayesql.spark.sql(session, query).collect()
