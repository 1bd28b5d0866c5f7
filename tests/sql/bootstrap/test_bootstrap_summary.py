"""blb_summary, against the aggregates, and the shared sample of draw.sql."""

import json

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from support import approx_nested, fetch_rows

STATS = {
    "'mean'": "blb_mean(x",
    "'sum'": "blb_sum(x",
    "'sum', fixed_count := true": "blb_sum(x, fixed_count := true",
    "'sd'": "blb_sd(x",
    "'median'": "blb_median(x",
    "'quantile', q := 0.8": "blb_quantile(x, 0.8",
    "'ratio', other := 'y'": "blb_ratio(x, y",
    "'corr', other := 'y'": "blb_corr(x, y",
    "'diff', other := 'treated'": "blb_diff(x, treated",
}
CLUSTERS = {"": "", ", cluster := 'user_id'": ", cluster := user_id"}
with_and_without_clusters = pytest.mark.parametrize("cluster", CLUSTERS)


@pytest.fixture
def mixed(any_db):
    """A large group with ties, a small one with a NULL key, and groups that are constant, single, infinite or NULL."""
    generator = np.random.default_rng(3)
    g = np.repeat(np.arange(6), [6_000, 200, 12, 1, 5, 3])
    x = generator.lognormal(size=len(g)).round(2)
    y, treated = x + generator.lognormal(size=len(g)), generator.random(len(g)) < 0.4
    any_db.register("columns", pa.table({"id": np.arange(len(g)), "g": g, "x": x, "y": y, "treated": treated}))
    any_db.execute(
        """CREATE TABLE t AS SELECT id // 3 AS user_id, * REPLACE (
               nullif(g, 1) AS g, CASE WHEN id % 50 != 7 THEN y END AS y,
               CASE g WHEN 2 THEN 0.1 WHEN 4 THEN 'inf'::DOUBLE WHEN 5 THEN NULL ELSE x END AS x
           ) FROM columns"""
    )
    any_db.unregister("columns")
    return any_db


def fetch_summary(db, arguments, source="t"):
    return fetch_rows(db, f"FROM blb_summary('{source}', 'x', {arguments}, group_by := ['g']) ORDER BY g")


@pytest.mark.slow
@pytest.mark.parametrize("stat", STATS)
@with_and_without_clusters
def test_equals_the_aggregate(mixed, stat, cluster):
    call = f"{STATS[stat]}{CLUSTERS[cluster]})"
    expected = fetch_rows(mixed, f"SELECT g, unnest(r) FROM (SELECT g, {call} AS r FROM t GROUP BY g) ORDER BY g")

    assert fetch_summary(mixed, stat + cluster) == approx_nested(expected, rel=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("stat", ["'median'", "'sd'", "'diff', other := 'treated'"])
def test_equals_the_aggregate_on_unequal_clusters(mixed, stat):
    mixed.execute("CREATE VIEW v AS SELECT *, CASE WHEN id % 5 > 1 THEN user_id ELSE -1 END AS shop FROM t WHERE g = 0")
    [expected] = fetch_rows(mixed, f"SELECT unnest({STATS[stat]}, cluster := shop)) FROM v")

    [result] = fetch_summary(mixed, stat + ", cluster := 'shop'", "v")

    assert result["std_error"] == pytest.approx(expected["std_error"], rel=1e-9)


@pytest.mark.parametrize("stat", ["'mean'", "'median'"])
def test_clusters_with_colliding_duckdb_hashes_stay_distinct(db, stat):
    db.execute("CREATE VIEW v AS SELECT sin(i) AS x, i % 40 AS id, list_resize([0], id, 0) zeros FROM range(400) r(i)")
    [expected] = fetch_rows(db, f"SELECT unnest({STATS[stat]}, cluster := id)) FROM v")

    actual = fetch_rows(db, f"SELECT unnest({STATS[stat]}, cluster := zeros)) FROM v")
    actual += fetch_rows(db, f"FROM blb_summary('v', 'x', {stat}, cluster := 'zeros')")

    # Other labels get other weights.
    assert [row["std_error"] for row in actual] == pytest.approx([expected["std_error"]] * 2, rel=0.1)


@pytest.mark.slow
@with_and_without_clusters
def test_row_order_and_threads_do_not_matter(mixed, cluster):
    expected = fetch_summary(mixed, "'corr', other := 'y'" + cluster)
    mixed.execute("SET threads = 1; CREATE VIEW shuffled AS FROM t ORDER BY hash(id)")

    shuffled = fetch_summary(mixed, "'corr', other := 'y'" + cluster, "shuffled")

    assert shuffled == approx_nested(expected, rel=1e-9)


@pytest.mark.parametrize("q", [0.0001, 0.5, 0.999])
@pytest.mark.parametrize("value", ["hash(i) % 1000003", "(i % 3 = 0)::INT"])
def test_quantile_of_a_parquet_file_is_exact(db, tmp_path, q, value):
    path = tmp_path / "values.parquet"
    db.execute(f"COPY (SELECT ({value})::DOUBLE AS x FROM range(100000) r(i)) TO '{path}'")

    result = fetch_rows(db, f"FROM blb_summary('{path}', 'x', 'quantile', q := {q})")

    assert result == approx_nested(fetch_rows(db, f"SELECT unnest(blb_quantile(x, {q})) FROM '{path}'"), rel=1e-9)


@pytest.mark.parametrize("stat", ["mean", "median"])
def test_columns_may_be_named_like_the_arguments(db, stat):
    source = (
        """SELECT i AS "a "" b", i % 2 AS stat, i AS key, i // 2 AS cluster, 1 AS q, 1 AS other FROM range(40) r(i)"""
    )
    call = f"blb_summary('source', 'A \" B', '{stat}', group_by := ['stat'], key := 'key', cluster := 'cluster')"

    result = fetch_rows(db, f"WITH source AS ({source}) SELECT stat, estimate, n FROM {call} ORDER BY 1")

    assert result == [{"stat": 0, "estimate": 19, "n": 20}, {"stat": 1, "estimate": 20, "n": 20}]


@pytest.mark.parametrize("stat", ["sd", "median"])
def test_the_rows_are_only_ever_streamed(stored_db, stat):
    # DuckDB can guess nothing about these groups, and a reopened file has lost its CTEs' hints.
    stored_db.execute("CREATE VIEW huge AS SELECT i, i % 100 AS g FROM range(1000000000) r(i)")
    query = f"EXPLAIN (FORMAT json) FROM blb_summary('huge', 'i', '{stat}', group_by := ['g'])"

    def streams_rows(node):
        """Whether the rows come out of this operator; none may keep them, as a CTE or as a join's hash table."""
        children = [streams_rows(child) for child in node["children"]]
        assert not (node["name"] == "CTE" and children[0]) and not ("JOIN" in node["name"] and children[1])
        is_scan = node["name"] == "RANGE" and node["extra_info"]["Estimated Cardinality"] == "1000000000"
        scans.append(is_scan)
        return is_scan or (any(children) and "GROUP_BY" not in node["name"])

    scans = []
    streams_rows(json.loads(stored_db.execute(query).fetchall()[0][1])[0])

    assert sum(scans) >= 2


@pytest.mark.parametrize("stat", ["mean", "median"])
def test_an_empty_source_gives_no_rows(db, stat):
    assert fetch_rows(db, f"WITH nothing AS (FROM trees LIMIT 0) FROM blb_summary('nothing', 'Girth', '{stat}')") == []


@pytest.mark.parametrize(("key", "cluster"), [("'id'", "NULL"), ("NULL", "NULL")])
def test_the_shared_draw_takes_small_groups_whole_and_an_unbiased_sample_of_large_ones(db, key, cluster):
    result = db.execute(
        f"""WITH source AS NOT MATERIALIZED (
                SELECT {{'large': i >= 100}} AS _bq_key, i AS _bq_id, i % 4 = 0 AS _bq_row
                FROM range(100100) r(i)
            )
            SELECT _bq_n, count(*), avg(_bq_row::INT)
            FROM _bq_blb_draw(
                'f', 'source', {key}, {cluster}, _bq_blb_check_options('f', 0.95, 0, NULL, NULL, NULL), 4, 1000, 1000
            )
            GROUP BY ALL ORDER BY ALL"""
    ).fetchall()

    assert result == [(100, 100, 0.25), (100_000, pytest.approx(4_700, abs=300), pytest.approx(0.25, abs=0.025))]


def test_without_a_key_common_and_rare_values_are_drawn_alike(db):
    # Half of the rows are one value, a quarter are 5,000 values with 20 copies each, and a quarter are distinct.
    result = db.execute(
        """WITH source AS NOT MATERIALIZED (
               SELECT {'all': true} AS _bq_key,
                   CASE i % 4 WHEN 0 THEN i + 1 WHEN 1 THEN -1 - i // 80 ELSE 0 END AS _bq_row
               FROM range(400000) r(i)
           )
           SELECT count(*)
           FROM _bq_blb_draw(
               'f', 'source', NULL, NULL, _bq_blb_check_options('f', 0.95, 0, NULL, NULL, NULL), 4, 1000, 1000
           )
           GROUP BY sign(_bq_row) ORDER BY sign(_bq_row)"""
    ).fetchall()

    assert [count for (count,) in result] == pytest.approx([1_175, 2_350, 1_175], abs=150)


def test_distinct_values_need_not_fit_in_memory(db):
    db.execute("SET threads = 1; SET memory_limit = '20MB'; SET max_temp_directory_size = '0B'")
    db.execute("CREATE VIEW huge AS SELECT i FROM range(3000000) r(i)")

    [result] = fetch_rows(db, "FROM blb_summary('huge', 'i')")

    assert (result["estimate"], result["std_error"]) == pytest.approx((1_499_999.5, (3_000_001 / 12) ** 0.5))


@pytest.mark.parametrize("key", ["i % 7", "i // 10", "CASE WHEN i % 2 = 0 THEN i END"])
def test_a_key_that_would_bias_the_shared_draw_is_rejected(db, key):
    db.execute(f"CREATE VIEW v AS SELECT {key} AS id, i AS x, i % 2 AS y FROM range(200000) r(i)")

    with pytest.raises(duckdb.Error, match="blb_forest: key must name a unique column"):
        db.execute("FROM blb_forest('v', 'y ~ x', key := 'id')").fetchall()


def test_a_view_over_another_function_can_be_its_source(any_db):
    any_db.execute("CREATE VIEW split AS FROM split_rows('iris')")

    [result] = fetch_rows(any_db, "FROM blb_summary('split', 'Sepal.Length')")

    assert (result["estimate"], result["n"]) == (pytest.approx(5.843333), 150)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("'Girth', 'maen'", "blb_summary: stat must be one of .* Did you mean 'mean'"),
        ("'Girth', 'p90'", "Pass stat := 'quantile', q := 0.9"),
        ("'Girth', fixed_count := true", "fixed_count goes only with stat := 'sum'"),
        ("'Girth', 'quantile'", "no q. Pass one, such as q := 0.9"),
        ("'Girth', q := 0.9", "q goes with stat := 'quantile'"),
        ("'Girth', 'quantile', q := 90", "q must be between 0 and 1; got 90"),
        ("'Girth', 'ratio'", "no other. Pass one"),
        ("'Girth', other := 'Height'", "only of those"),
        ("'Girth', 'diff', other := 'Height'", "treated must be true or false"),
        ("'Grith'", r'(?s)"Grith" not found.*"Girth"'),
        ("'Girth', key := 'nope'", '"nope" not found'),
        ("NULL", "value must name a column"),
        ("'Girth', level := 95", "blb_summary: level must be between 0 and 1"),
        ("'Girth', 'median', resamples := 0", "blb_summary: resamples must be"),
    ],
)
def test_impossible_arguments_are_rejected(db, arguments, message):
    with pytest.raises(duckdb.Error, match=message):
        db.execute(f"FROM blb_summary('trees', {arguments})").fetchall()
