"""Native kernels agree with DuckDB's built-in functions, however their rows arrive."""

import random
from pathlib import Path

import duckdb
import pytest

import bayesql.udfs
from bayesql.udfs.core import cancellation
from bayesql.udfs.core.extension import Declaration, Role, register_extension
from bayesql.udfs.core.forwarding import forward_aggregate, forward_scalar
from bayesql.udfs.core.states import get_allocated_bytes
from support import fetch_scalar

pytestmark = pytest.mark.slow

COLLECTED = "STRUCT(total DOUBLE, elements DOUBLE[])"
FIELDS = "STRUCT(a DOUBLE, b BIGINT, c BOOLEAN, d VARCHAR, e DOUBLE[])"
ROW_COUNTS = [0, 1, 63, 64, 65, 2047, 2048, 2049, 5000]


@pytest.fixture(scope="module")
def con():
    bayesql.udfs.__path__.append(str(Path(__file__).parent))
    declarations = [
        Declaration("collect", Role.AGGREGATE, "DOUBLE", COLLECTED, "sample_kernels"),
        Declaration("collect_state", Role.STATE, "DOUBLE", "BLOB", "sample_kernels"),
        Declaration("collect_merge", Role.MERGE, "BLOB", COLLECTED, "sample_kernels"),
        Declaration("copy_fields", Role.SCALAR, "ANY", FIELDS, "sample_kernels.copy_fields"),
        Declaration("build_map", Role.SCALAR, "VARCHAR, DOUBLE", "MAP(VARCHAR, DOUBLE)", "sample_kernels.build_map"),
        Declaration("missing_kernel", Role.AGGREGATE, "DOUBLE", "BLOB", "no_such_module"),
    ]
    register_extension("samples", declarations)
    with duckdb.connect() as connection:
        yield connection


def create_sample(con, seed):
    """Create the view `sample`. A join gives dictionary vectors, a filter sliced ones, and a literal constant ones."""
    generator = random.Random(seed)
    null_percent = generator.choice([0, 1, 50, 100])

    def make_nullable(expression):
        return f"CASE WHEN hash(i, {generator.randrange(99)}) % 100 >= {null_percent} THEN {expression} END"

    elements = f"list_transform(range(i % 4), lambda j: {make_nullable('j + i')}::DOUBLE)"
    con.execute(
        f"""CREATE OR REPLACE TABLE stored AS
            SELECT i, hash(i) % {generator.choice([1, 3, 3000])} AS g, {make_nullable("i % 17")}::DOUBLE AS x,
                {make_nullable("i")} AS b, {make_nullable("i % 3 = 0")} AS c,
                {make_nullable("repeat('é', i % 9)")} AS d, {make_nullable(elements)} AS e
            FROM range({ROW_COUNTS[seed % len(ROW_COUNTS)]}) AS t(i)"""
    )
    layouts = [
        "FROM stored",
        "FROM stored WHERE hash(i) % 3 = 0",
        "SELECT r.range AS i, stored.* EXCLUDE (i) FROM range(4000) AS r JOIN stored ON r.range % 7 = stored.i",
        "SELECT * REPLACE (5e0 AS x, 'a constant longer than twelve bytes' AS d, [1e0, NULL] AS e) FROM stored",
        "SELECT * REPLACE (NULL::DOUBLE AS x, NULL::VARCHAR AS d, NULL::DOUBLE[] AS e) FROM stored",
    ]
    con.execute(f"CREATE OR REPLACE VIEW sample AS {layouts[seed % len(layouts)]}")


@pytest.mark.parametrize("seed", range(45))
def test_aggregate_matches_sum_and_list_in_every_position(con, seed):
    create_sample(con, seed)
    positions = [
        ("(x)", ""),
        ("(x)", "GROUP BY g"),
        ("(x) FILTER (i % 5 = 0)", "GROUP BY ROLLUP (g)"),
        ("(DISTINCT x)", "GROUP BY g"),
        ("(x ORDER BY i)", "GROUP BY g"),
        ("(x) OVER (PARTITION BY i // 100)", ""),
        ("(x) OVER (PARTITION BY g ORDER BY i ROWS 40 PRECEDING)", ""),
        ("(x) OVER (ORDER BY i ROWS BETWEEN 3 PRECEDING AND 2 FOLLOWING EXCLUDE CURRENT ROW)", ""),
    ]
    for call, grouping in positions:
        mismatches = con.execute(
            f"""FROM (SELECT collect{call} AS actual, sum{call} AS total, count{call} AS n FROM sample {grouping})
                WHERE (actual.total, list_sum(actual.elements), len(actual.elements), actual IS NULL)
                    IS DISTINCT FROM (total, total, nullif(n, 0), n = 0)"""
        ).fetchall()
        assert mismatches == [], call


@pytest.mark.parametrize("seed", range(45))
def test_scalar_reads_and_writes_every_type(con, seed):
    create_sample(con, seed)

    pairs = con.execute(
        """SELECT copy_fields(CASE WHEN i % 11 > 0 THEN row(x, b, c, d, e) END),
               CASE WHEN i % 11 > 0 THEN
                   {a: x, b: coalesce(b, 0), c: coalesce(c, false), d: coalesce(d, ''), e: coalesce(e, [])}
               END
           FROM sample"""
    ).fetchall()

    assert [actual for actual, _ in pairs] == [expected for _, expected in pairs]


def test_maps_share_the_text_of_their_keys(con):
    query = "SELECT sum(build_map($key, range)[$key]) FROM range(5000)"

    assert fetch_scalar(con, query, {"key": "a key longer than twelve bytes"}) == 4999 * 5000 / 2


def test_exported_states_merge(con):
    query = """SELECT collect_merge(state).total
               FROM (SELECT collect_state(nullif(range % 10, 0)) AS state FROM range(1000) GROUP BY range % 10)"""

    assert fetch_scalar(con, query) == 4500


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("collect(range - 1000)", "rejects -999"),
        ("copy_fields({a: 'text'})", "another SQL type"),
        ("copy_fields({a: 1e0})", "field that does not exist"),
        ("copy_fields(1)", "field that does not exist"),
        ("missing_kernel(range)", "no_such_module"),
    ],
)
def test_an_error_fails_only_its_query(con, call, message):
    with pytest.raises(duckdb.InvalidInputException, match=message):
        con.execute(f"SELECT {call} FROM range(3)").fetchall()

    assert fetch_scalar(con, "SELECT collect(range).total FROM range(4)") == 6


def test_states_are_counted_and_freed(con):
    con.execute("SELECT collect(range).total FROM range(100000) GROUP BY range % 7").fetchall()
    with pytest.raises(duckdb.Error, match="rejects -999"):
        con.execute("SELECT collect(100000 - range) FROM range(200000)").fetchall()
    con.execute("SELECT 1").fetchall()

    assert get_allocated_bytes() == 0


def test_cancellation_reaches_compiled_code(con, monkeypatch):
    monkeypatch.setattr(cancellation.requested, "value", True)

    with pytest.raises(duckdb.Error, match="interrupted"):
        con.execute("SELECT build_map('key', range) FROM range(3)").fetchall()


def test_forwarding_gives_the_native_results(con):
    groups = con.sql("FROM (VALUES ([{x: 1e0}, {x: 2e0}]), (NULL), ([{x: NULL}, {x: 7e0}]))").to_arrow_table()
    arguments = con.sql("SELECT 'key', range::DOUBLE FROM range(2)").to_arrow_table()

    assert forward_aggregate("collect", groups[0]).to_pylist() == [
        {"total": 3, "elements": [1, 2]},
        None,
        {"total": 7, "elements": [7]},
    ]
    assert forward_scalar("build_map", *arguments.columns).to_pylist() == [[("key", 0)], [("key", 1)]]
