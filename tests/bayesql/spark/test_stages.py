"""The contract of declared stages, with no JVM: run on chunks of rows, they must give the public function's result."""

import re

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pytest

pytest.importorskip("pyspark")

from bayesql.spark import aggregates
from bayesql.spark.calls import SCORING_FUNCTIONS, bind_call, list_supported_functions
from bayesql.spark.embedded import Query
from bayesql.spark.overloads import AGGREGATE_OVERLOADS, SCALAR_OVERLOADS, WINDOW_OVERLOADS
from bayesql.spark.stages import SOURCE_TABLE, StageRunner, build_direct_query
from bayesql.spark.syntax import parse_expression
from bayesql.spark.values import Expression
from support import ROOT, approx_nested

pytestmark = pytest.mark.slow

# Sorted by origin, so that a chunk lacks some groups and levels. The groups are large enough to be subsampled.
SOURCE = """
    SELECT nullif(origin, 'LGA') AS origin, carrier, tailnum, month, hour, minute, distance, air_time, arr_delay,
        dep_delay, arr_delay > 15 AS late, coalesce(arr_delay > 15, true) AS failed,
        greatest(arr_delay - 60, 0) AS paid, ['a', 'b', 'c'][flight % 3 + 1] AS arm,
        concat_ws(' ', dest, carrier) AS words, ['nan', '-inf', '1e200', '1'][day % 4 + 1]::DOUBLE AS extreme,
        row_number() OVER (ORDER BY origin, month, day, carrier, flight) AS id
    FROM flights WHERE day = 7 AND month < 7 OR day < 4 AND origin = 'JFK' ORDER BY id"""

TABLE_CALLS = [
    "ab_test('t', 'arm', 'failed', control := 'a', group_by := ['origin'], lower_is_better := true)",
    "ab_test('t', 'arm', 'minute', trials := 'distance', model := 'count')",
    "ab_test('t', 'arm', 'distance', model := 'mean', control := 'b')",
    "ab_test('t', 'arm', 'paid', model := 'revenue', allocation := MAP {'a': 2, 'b': 2, 'c': 1.9})",
    "ab_test('t', 'arm', 'paid', model := 'mean', per := 'hour', covariate := 'distance', cap := 0.99, control := 'a')",
    "ab_test('t', 'arm', 'distance', model := 'quantile', q := 0.9, control := 'a', margin := 0.1)",
    """ab_scorecard('t', 'arm', [{'outcome': 'failed'}, {'outcome': 'paid', 'model': 'revenue', 'cap': 0.99}], 'a',
        group_by := ['month'], shrink := true)""",
    "blb_lm('t', 'log(distance) ~ sqrt(hour) + factor(month)', weight := 'hour', cluster := ['carrier', 'tailnum'])",
    "blb_glm('t', 'late ~ hour + carrier', group_by := ['origin'])",
    "blb_glm('t', 'minute ~ hour + offset(log(distance))', family := 'poisson', key := 'id', subset_size := 200)",
    "blb_lm('t', 'arr_delay ~ dep_delay + distance', group_by := ['origin'], cluster := 'tailnum')",
    "blb_lm('t', 'arr_delay ~ dep_delay * arm', subset_size := 200, seed := 3)",
    "blb_summary('t', 'arr_delay', group_by := ['origin'])",
    "blb_summary('t', 'arr_delay', 'sum', cluster := 'tailnum', group_by := ['origin'])",
    "blb_summary('t', 'arr_delay', 'sd', subsets := 6, subset_size := 200)",
    "blb_summary('t', 'distance', 'ratio', other := 'air_time', key := 'id')",
    "blb_summary('t', 'arr_delay', 'corr', other := 'dep_delay', cluster := 'tailnum')",
    "blb_summary('t', 'distance', 'diff', other := 'late')",
    "blb_summary('t', 'arr_delay', 'quantile', 0.9, group_by := ['carrier'])",
    "blb_summary('t', 'distance', 'median', cluster := 'tailnum')",
    "nb_fit('t', 'late', ['distance'], categorical := ['hour'], poisson := ['minute'], group_by := ['origin'])",
    "nb_fit('t', 'arm', ['carrier'], text := ['words'], bernoulli := ['paid'], weight := 'hour', laplace := 0.5)",
    "nb_fit('t', 'late ~ dep_delay + Distance + extreme', group_by := ['ORIGIN', 'arm'])",
    "nb_fit('t', 'Carrier', ['air_time'])",
    "pca_fit('t', features := ['dep_delay', 'arr_delay', 'distance'], scale := true, group_by := ['origin'])",
]
AGGREGATE_CALLS = [
    "beta_posterior(late, prior_alpha := 0.5)",
    "beta_posterior(minute, distance)",
    "blb_mean(arr_delay, level := 0.9, seed := 3)",
    "blb_mean(arr_delay, cluster := tailnum)",
    "dirichlet_posterior(carrier, categories := ['AA', 'ZZ'])",
    "normal_posterior(arr_delay)",
    "poisson_posterior(minute, air_time, level := 0.9)",
    "rating_posterior(month, 12)",
]


class InMemoryEngine:
    """A stages.Engine whose datasets are lists of Arrow tables, one for each partition."""

    bucket_count = 4

    def run_query(self, rows, query):
        return [Query(query).run({SOURCE_TABLE: pa.concat_tables(rows)})]

    def map_chunks(self, rows, function, schema):
        return [function(chunk).cast(schema) for chunk in rows]

    def map_buckets(self, packets, function, schema, *, in_one_task):
        union = pa.concat_tables(partition for dataset in packets for partition in dataset)
        is_odd = pc.equal(pc.bit_wise_and(union["bucket"], 1), 1)
        partitions = [union] if in_one_task else [union.filter(is_odd), union.filter(pc.invert(is_odd))]
        return [schema.empty_table(), *(function(partition).cast(schema) for partition in partitions if len(partition))]

    def persist(self, packets):
        return packets

    def collect(self, packets):
        return pa.concat_tables(packets)

    def distribute(self, packets):
        return [packets]


@pytest.fixture(scope="module")
def source(samples_file):
    with duckdb.connect(samples_file, read_only=True) as con:
        return con.sql(SOURCE).to_arrow_table()


def get_function_name(call):
    return call.split("(")[0]


def split_into_chunks(table):
    """Return chunks of very unequal sizes, out of order."""
    return [table.slice(len(table) // 2), table.slice(0, 1), table.slice(1, len(table) // 2 - 1)]


def run_stages(call, source):
    empty_source = source.schema.empty_table()
    schema = build_direct_query(call).run({SOURCE_TABLE: empty_source}).schema
    return pa.concat_tables(StageRunner(InMemoryEngine(), call, split_into_chunks(source), empty_source).run(schema))


def sort_rows(table):
    return sorted(
        table.to_pylist(),
        key=lambda row: [str(value) for value in row.values() if not isinstance(value, float | list | dict)],
    )


@pytest.mark.parametrize("text", TABLE_CALLS, ids=get_function_name)
def test_stages_of_a_table_function_match_the_function(source, text):
    call = bind_call(parse_expression(text))
    expected = build_direct_query(call).run({SOURCE_TABLE: source})

    actual = run_stages(call, source)

    assert len(expected) > 0
    assert sort_rows(actual) == approx_nested(sort_rows(expected), rel=1e-7, abs=1e-10)


@pytest.mark.parametrize("text", AGGREGATE_CALLS, ids=get_function_name)
@pytest.mark.parametrize("has_rows", [True, False])
def test_stages_of_an_aggregate_match_the_aggregate(source, text, has_rows):
    call = bind_call(parse_expression(text))
    types = dict(zip(source.column_names, Query("FROM t").get_types({"t": source}), strict=True))

    def translate(node):
        [name] = node["column_names"]
        return Expression(name, types[name])

    aggregate = aggregates.bind_aggregate(call, "input", translate, translate)
    inputs = pa.table(
        {"origin": source["origin"]} | {name: source[value.sql] for name, value in aggregate.row_inputs.items()}
    )
    reduce = aggregates.build_reduce_query([aggregate], ["origin"])
    states = pa.concat_tables(reduce.run({aggregates.INPUT_TABLE: chunk}) for chunk in split_into_chunks(inputs))
    clauses = "GROUP BY origin ORDER BY origin" if has_rows else "WHERE false"
    groups = Query(f"SELECT coalesce(list(_bq_states), []) AS _bq_states FROM t {clauses}").run({"t": states})

    actual = aggregates.append_results(aggregates.build_finish_query([aggregate]), [], groups)

    expected = call.build_query(f"SELECT {text} AS result0 FROM t {clauses}").run({"t": source})
    assert actual.to_pylist() == approx_nested(expected.to_pylist(), rel=1e-9, abs=1e-12)


def test_every_function_that_declares_stages_is_tested():
    tested = set(map(get_function_name, TABLE_CALLS + AGGREGATE_CALLS))

    assert tested == set(list_supported_functions()) - set(SCORING_FUNCTIONS)


def test_the_manual_lists_every_function():
    documented = set(re.findall(r"`(\w+)`", (ROOT / "docs" / "spark.md").read_text()))
    operators = {"concatenate", "bitwise_or", "like_escape", "array_extract"}
    overloads = [*SCALAR_OVERLOADS, *AGGREGATE_OVERLOADS, *WINDOW_OVERLOADS]
    functions = [overload.names for overload in overloads if re.fullmatch(r"[a-z]\w+", overload.names[0])]

    assert [names for names in functions if (documented | operators).isdisjoint(names)] == []
    assert set(list_supported_functions()) <= documented
