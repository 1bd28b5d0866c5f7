"""bayesql's functions on Spark against DuckDB, whose results other tests check against R and closed forms.

test_stages.py checks each function's options with no JVM. These tests cover what Spark adds: plans, types and shuffles.
"""

from unittest.mock import Mock

import duckdb
import pytest

pytest.importorskip("pyspark")

import bayesql.spark
from bayesql import BayesqlError
from bayesql.cli import main as cli
from bayesql.export.sql import scoring_sql
from support import approx_nested, dump_database, fetch_rows
from tests.spark_cluster import measure_traffic

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("sample_views")]

LATE = "late AS (SELECT *, arr_delay > 15 AS late FROM flights)"
AWKWARD = """awkward AS (
    SELECT "Species" AS "a.b`c", "Sepal.Length" AS "x""; --", "Petal.Width" + 1e6 AS "order", 7.1::DOUBLE AS constant,
        CASE WHEN "Sepal.Width" > 3 THEN 'it''s\\' END AS "all"
    FROM iris
)"""

QUERIES = {
    "posteriors": """
        SELECT carrier, beta_posterior(arr_delay > 15, prior_alpha := 0.5) AS late, unnest(normal_posterior(arr_delay)),
            poisson_posterior(minute, air_time, level := 0.9) AS rate, rating_posterior(month, 12) AS stars,
            dirichlet_posterior(origin, categories := ['LGA', 'SFO']) AS shares, count(*) AS flights
        FROM flights GROUP BY carrier ORDER BY carrier""",
    "impossible rows and NULL keys": """
        SELECT g, beta_posterior(s, t) AS b, poisson_posterior(s, t) AS p, normal_posterior(x) AS m
        FROM (
            VALUES ('a', 5, 3, 'inf'::DOUBLE), ('b', 2, 10, 1), ('b', 1, 4, 3), (NULL, 0.5, 1, NULL), ('c', NULL, 0, 2)
        ) AS v(g, s, t, x)
        GROUP BY ALL ORDER BY g""",
    "no rows": """
        SELECT unnest(beta_posterior(year > 0)), blb_mean(year) AS m, dirichlet_posterior(sex, ['male']) AS d
        FROM penguins WHERE year < 0""",
    "every clause around an aggregate": """
        SELECT lower(p.species) AS kind, (body_mass_g / 1000)::INT AS kilos, count(*) AS birds, birds * 2 AS wings,
            beta_posterior(sex = 'male', prior_beta := (body_mass_g / 1000)::INT).lower / sum(year) AS odd,
            rank() OVER (ORDER BY count(*) DESC, lower(p.species)) AS rank,
            sum(count(*)) OVER ()::BIGINT AS total
        FROM penguins AS p WHERE sex IS NOT NULL GROUP BY 1, kilos
        HAVING beta_posterior(sex = 'male')['n'] > 5 AND max(year) > 2000 AND birds < 90
        ORDER BY odd DESC, kind LIMIT 6""",
    "rollup": """
        SELECT species, island, grouping(island) AS pooled, unnest(beta_posterior(sex = 'male'))
        FROM penguins GROUP BY ROLLUP (species, island) ORDER BY species, island""",
    "rollup of no rows": """
        SELECT sex, blb_mean(year) AS m, count(*) AS n FROM penguins WHERE year < 0 GROUP BY ROLLUP (sex)""",
    "blb_mean of grouping sets": """
        SELECT origin, unnest(blb_mean(arr_delay)), count(*) AS flights
        FROM flights GROUP BY CUBE (origin) ORDER BY origin""",
    "unnest of a column": """
        SELECT island, unnest(shares, recursive := true)
        FROM (SELECT island, dirichlet_posterior(species) AS shares FROM penguins GROUP BY island) ORDER BY 1, 2""",
    "blb_mean of small groups": """
        SELECT sex, unnest(blb_mean(body_mass_g / 1000, level := 0.9, seed := 3))
        FROM penguins GROUP BY sex ORDER BY sex""",
    "ab_test of rates": f"""
        WITH {LATE}, landed AS (FROM late WHERE late IS NOT NULL AND carrier IN ('AA', 'AS', 'FL', 'UA'))
        FROM ab_test('landed', 'origin', 'late', control := 'JFK', group_by := ['Carrier'], lower_is_better := true)
        ORDER BY carrier, arm""",
    "nb_fit": f"""
        WITH {LATE} FROM nb_fit(
            'late', 'late', features := ['carrier', 'distance', 'dep_delay'], categorical := ['hour'],
            poisson := ['minute'], group_by := ['origin']
        ) ORDER BY origin, feature, feature_level, class_label""",
    "nb_fit by Spark's aggregates": f"""
        WITH {AWKWARD} FROM nb_fit('awkward', 'a.b`c', group_by := ['all']) ORDER BY "all", feature, class_label""",
    # A categorical feature makes DuckDB reduce the rows. At 1e6, Spark's mean is off by enough to move a score by 1e-9.
    "nb_predict with awkward names": f"""
        WITH {AWKWARD}, model AS (FROM nb_fit('awkward', 'a.b`c', categorical := ['constant'], group_by := ['all']))
        FROM nb_predict('awkward', 'model', group_by := ['all'], prefix := 'p.') ORDER BY 1, 2, 3, 5""",
    "pca_fit": """
        FROM pca_fit('flights', features := ['dep_delay', 'arr_delay', 'distance'], scale := true,
            group_by := ['origin']) ORDER BY origin, component, feature""",
    "pca_fit far from zero": f"""
        WITH {AWKWARD} SELECT * EXCLUDE (loading), round(loading, 6) AS loading
        FROM pca_fit('awkward', group_by := ['a.b`c', 'all'], components := 1) ORDER BY 1, 2, feature""",
    "quantiles": "FROM blb_summary('flights', 'arr_delay', 'quantile', 0.9, group_by := ['carrier']) ORDER BY carrier",
    "clustered median": "FROM blb_summary('flights', 'distance', 'median', cluster := 'tailnum')",
    "clustered sum": """
        FROM blb_summary('flights', 'arr_delay', 'sum', cluster := 'tailnum', group_by := ['origin'])
        ORDER BY origin""",
    "regression in several passes": f"WITH {LATE} FROM blb_glm('late', 'late ~ hour + origin') ORDER BY term",
    "regression of small groups, and scoring": """
        WITH model AS (FROM blb_glm('penguins', 'sex ~ body_mass_g', group_by := ['species']))
        SELECT DISTINCT species, body_mass_g, round(estimate, 8) AS p, round(upper, 8) AS upper, predicted
        FROM blb_predict('penguins', 'model', group_by := ['species']) ORDER BY 1, 2""",
    "clusters that differ in where their NULL is": """
        WITH paired AS (SELECT body_mass_g, [nullif(year % 2, 0), nullif(1 - year % 2, 0)] AS pair FROM penguins)
        SELECT estimate, n, note FROM blb_summary('paired', 'body_mass_g', cluster := 'pair')""",
}


@pytest.fixture(scope="module")
def sample_views(spark, samples_file, tmp_path_factory):
    """The sample tables, as views of Parquet files."""
    directory = tmp_path_factory.mktemp("parquet")
    with duckdb.connect(samples_file, read_only=True) as con:
        for table in ("flights", "penguins", "iris"):
            con.execute(f"COPY {table} TO '{directory / table}.parquet' (ROW_GROUP_SIZE 50000)")
            spark.read.parquet(f"{directory / table}.parquet").createTempView(table)


@pytest.fixture
def set_option(spark):
    """A function that changes one of the session's settings, for one test."""
    names = []

    def set_value(name, value):
        names.append(name)
        spark.conf.set(name, value)

    yield set_value
    for name in names:
        spark.conf.unset(name)


def fetch_spark_rows(spark, query):
    return bayesql.spark.sql(spark, query).toArrow().to_pylist()


def convert_tuples_to_lists(value):
    if isinstance(value, dict):
        return {key: convert_tuples_to_lists(item) for key, item in value.items()}
    return [convert_tuples_to_lists(item) for item in value] if isinstance(value, list | tuple) else value


def assert_same_result(spark, db, query):
    """Assert that both engines give an ordered query the same columns and, to 1e-9, the same rows."""
    expected = db.sql(query).to_arrow_table().to_pylist()
    actual = fetch_spark_rows(spark, query)
    assert list(actual[0]) == list(expected[0])
    assert convert_tuples_to_lists(actual) == approx_nested(convert_tuples_to_lists(expected), rel=1e-9, abs=1e-12)


@pytest.mark.parametrize("case", QUERIES)
def test_result_matches_duckdb(spark, db, case):
    assert_same_result(spark, db, QUERIES[case])


def test_timestamps_zeros_and_wide_decimals_group_equally_in_any_time_zone(spark, db, set_option):
    set_option("spark.sql.session.timeZone", "America/New_York")  # which had no 02:30 that night
    set_option("spark.sql.execution.arrow.useLargeVarTypes", "true")

    assert_same_result(
        spark,
        db,
        """WITH t AS (
            SELECT sex, year, (body_mass_g * 1e33)::DECIMAL(38, 0) AS huge, (year - 2008) * 0e0 AS zero,
                TIMESTAMP '2013-03-10 02:30:00' AS naive, TIMESTAMPTZ '2013-03-10 02:30:00+00' AS instant
            FROM penguins
        )
        SELECT sex, naive, instant, feature, n, proportion
        FROM pca_fit('t', features := ['year', 'huge'], components := 1,
            group_by := ['sex', 'naive', 'instant', 'zero'])
        ORDER BY sex, feature""",
    )


def test_large_and_small_groups_are_fitted_in_one_call(spark, db, monkeypatch):
    monkeypatch.setattr("bayesql.spark.table_functions.MAX_SHUFFLED_GROUP_ROWS", 166)  # the males are 168

    assert_same_result(
        spark,
        db,
        """SELECT sex, term, estimate, std_error, n, n_missing
        FROM blb_lm('penguins', 'body_mass_g ~ bill_length_mm', group_by := ['sex']) ORDER BY sex, term""",
    )


def test_one_large_cluster_among_very_many_is_not_missed(spark, db):
    query = """
        WITH trips AS (SELECT arr_delay, hour, (month <> 7)::INT * (day * 10000 + flight)::BIGINT AS trip FROM flights)
        SELECT term, std_error FROM blb_lm('trips', 'arr_delay ~ hour', cluster := 'trip') ORDER BY term"""
    assert fetch_rows(db, "SELECT count(DISTINCT (day, flight)) > 50000 AS many FROM flights") == [{"many": True}]

    assert fetch_spark_rows(spark, query) == approx_nested(fetch_rows(db, query), rel=1e-6)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT blb_mean(year), roc_auc(year > 2008, year) FROM penguins", "roc_auc does not run on Spark"),
        ("FROM blb_summary('penguins', 'year'), read_data('x.csv')", "read_data does not run on Spark"),
        ("SELECT beta_posterior(year > 2008, level := 95) FROM penguins", "For 95%, pass 0.95"),
        ("SELECT beta_posterior(year > 2008, levl := 0.9) FROM penguins", "no option levl. Did you mean level"),
        ("SELECT beta_posterior(year > 2008) OVER () FROM penguins", "beta_posterior takes no OVER"),
        ("SELECT blb_mean(year, level := year / 1e4) FROM penguins", "blb_mean: on Spark, level must be a constant"),
        ("SELECT sex, blb_mean(year) FROM penguins", '"sex" must be in GROUP BY'),
        ("SELECT blb_mean(yaer) FROM penguins", 'no column "yaer". Did you mean year'),
        ("FROM blb_mean(1)", "blb_mean goes in a SELECT list"),
        ("SELECT pca_fit('iris')", "pca_fit goes in FROM"),
        ("FROM blb_summary('flights', 'arr_delay', group_by := ['orign'])", '(?s)orign.*"origin"'),
        ("FROM blb_lm('flights', 'arr_delay ~ hour', resamples := 1)", "blb_lm: resamples must be an integer"),
        ("FROM nb_fit('iris')", r"nb_fit: the arguments must fit nb_fit\(source, label"),
        ("SELECT $missing", r"no value for \$missing"),
        ('FROM "${env:HOME}"', "Spark would read .* as a variable"),
        ("DROP VIEW iris", "takes a query"),
    ],
)
def test_invalid_queries_are_rejected_before_a_job_starts(spark, query, message):
    tracker = spark.sparkContext.statusTracker()
    jobs = set(tracker.getJobIdsForGroup())

    with pytest.raises(BayesqlError, match=message):
        bayesql.spark.sql(spark, query)

    assert set(tracker.getJobIdsForGroup()) <= jobs


@pytest.mark.parametrize(("name", "value"), [("spark.sql.ansi.enabled", "false"), ("spark.sql.caseSensitive", "true")])
def test_settings_that_would_change_a_result_are_rejected(spark, set_option, name, value):
    set_option(name, value)

    with pytest.raises(BayesqlError, match=f"needs {name} to be .*; got {value}"):
        fetch_spark_rows(spark, "SELECT normal_posterior(sex) FROM penguins")


@pytest.mark.parametrize(
    "query", ["FROM blb_lm('cased', 'year ~ 1', cluster := 'sex')", "SELECT blb_mean(year, cluster := sex) FROM cased"]
)
def test_grouping_by_collated_text_is_rejected(spark, query):
    spark.sql("SELECT year, sex COLLATE UTF8_LCASE AS sex FROM penguins").createOrReplaceTempView("cased")

    with pytest.raises(BayesqlError, match="must compare exactly; got string collate UTF8_LCASE"):
        fetch_spark_rows(spark, query)


def test_spark_connect_is_rejected(spark):
    connect = pytest.importorskip("pyspark.sql.connect.session")

    with pytest.raises(BayesqlError, match="Spark Connect is not supported"):
        bayesql.spark.sql(Mock(connect.SparkSession), "SELECT 1")


def test_an_exported_model_runs_on_spark(spark, db):
    db.execute(
        r"""CREATE TEMP TABLE exported AS
            SELECT i, ['it''s\', '${env:HOME}'][i % 2 + 1] AS y, [1e7, 1e-4, 2][i % 3 + 1] AS "a`b", i / 7 AS x
            FROM range(11) AS r(i);
        CREATE TEMP TABLE exported_model AS FROM nb_fit('exported', 'y', ['x'], categorical := ['a`b'])"""
    )
    bayesql.spark.read(spark, db.table("exported")).createOrReplaceTempView("source")
    names = ["predicted", "predicted_probability"]

    scored = spark.sql(scoring_sql(db, "exported_model", dialect="spark")).toArrow().sort_by("i").select(names)

    expected = fetch_rows(db, f"SELECT COLUMNS({names}) FROM nb_predict('exported', 'exported_model') ORDER BY i")
    assert scored.to_pylist() == approx_nested(expected, rel=1e-9)


def run_on_spark(spark, directory, text, *options):
    (directory / "job.sql").write_text(text)
    cli.main(["run", str(directory / "job.sql"), "--engine", "spark", "--master", spark.sparkContext.master, *options])


def test_models_cross_between_the_engines_through_a_file(spark, db, database_file, tmp_path, capsys):
    birds = f"'{tmp_path}/birds.parquet'"
    db.execute(f"COPY (FROM penguins WHERE sex IS NOT NULL) TO {birds}")
    fits = """CREATE TABLE nb_{0} AS FROM nb_fit('birds', 'species', features := ['island', 'bill_length_mm']);
        CREATE TABLE lm_{0} AS FROM blb_lm('birds', 'body_mass_g ~ bill_length_mm + sex');"""
    scores = """WITH classified AS (FROM nb_predict('birds', 'nb_{0}', prefix := 'nb_'))
        SELECT nb_predicted, nb_probabilities['Gentoo'] AS gentoo, estimate, upper
        FROM blb_predict('classified', 'lm_{0}') ORDER BY estimate, gentoo"""
    with bayesql.connect(database_file) as con:
        con.execute(f"CREATE VIEW birds AS FROM {birds}; {fits.format('duckdb')}")
    job = f"""CREATE VIEW birds AS FROM read_parquet({birds}); {fits.format("spark")}
        CREATE TABLE scored AS {scores.format("duckdb")};
        SELECT count(*) * $factor AS shown FROM scored"""

    run_on_spark(spark, tmp_path, job, "--db", str(database_file), "--param", "factor=1000")

    assert "333000" in capsys.readouterr().out
    with bayesql.connect(database_file) as con:
        expected = approx_nested(fetch_rows(con, scores.format("duckdb")), rel=1e-9)
        assert fetch_rows(con, "FROM scored ORDER BY estimate, gentoo") == expected
        assert fetch_rows(con, scores.format("spark")) == expected


def test_a_failure_on_an_executor_names_its_line_and_leaves_the_file_unchanged(spark, database_file, tmp_path):
    before = dump_database(database_file)
    (tmp_path / "job.sql").write_text(
        """CREATE TABLE users AS FROM (VALUES ('a', true), ('b', NULL)) AS v(arm, bought);

        CREATE TABLE result AS FROM ab_test('users', 'arm', 'bought')"""
    )

    with pytest.raises(BayesqlError, match=r"job.sql:3: ab_test: the outcome.* must not be NULL.*WHERE.$"):
        bayesql.spark.run_files([tmp_path], spark.sparkContext.master, database_file, {})

    assert dump_database(database_file) == before


def test_tables_keep_their_values_on_the_way_to_spark_and_back(spark):
    con = duckdb.connect()
    con.execute(
        """CREATE TABLE original AS SELECT 'b'::ENUM('a', 'b') AS "an enum", 255::UTINYINT AS "a.b", 1.25 AS price,
            TIMESTAMP '2013-03-10 02:30:00' AS moment, MAP {'k': 1.5::DOUBLE} AS m, [1, NULL] AS l, NULL::DATE AS d"""
    )

    bayesql.spark.write(bayesql.spark.read(spark, con.table("original")), con, 'the "copy"')

    assert fetch_rows(con, 'FROM "the ""copy"""') == fetch_rows(con, "FROM original")


# For 2 groups in 2 partitions, bounds on the bytes shuffled, whatever the number of rows.
MAX_SHUFFLED_BYTES = {
    "SELECT g, beta_posterior(label) FROM events GROUP BY g": 2_000,
    "FROM blb_summary('events', 'x', group_by := ['g'])": 600_000,
    "FROM nb_fit('events', 'label', features := ['x', 'y'], group_by := ['g'])": 20_000,
    "FROM pca_fit('events', features := ['x', 'y'], group_by := ['g'])": 5_000,
    "FROM blb_lm('events', 'y ~ x', group_by := ['g'])": 4_000_000,
}


@pytest.mark.parametrize(
    "query", MAX_SHUFFLED_BYTES, ids=["beta_posterior", "blb_summary", "nb_fit", "pca_fit", "blb_lm"]
)
def test_traffic_is_a_small_fraction_of_the_rows(spark, query):
    columns = ("id % 2 AS g", "id % 3 = 0 AS label", "randn(1) AS x", "randn(2) AS y")
    spark.range(0, 1_000_000, 1, 2).selectExpr(*columns).createOrReplaceTempView("events")

    traffic = measure_traffic(spark, lambda: fetch_spark_rows(spark, query))

    print(traffic)
    assert 0 < traffic.shuffled_bytes <= MAX_SHUFFLED_BYTES[query]
    assert traffic.collected_bytes < 500_000
