"""Sources far larger than DuckDB's memory limit of 500 MB. The views make their rows as they are read."""

import tempfile

import duckdb

import bayesql
from benchmarks.harness import report_measurement
from benchmarks.memory import measure_peak_memory, read_megabytes

UNIFORM = "(hash(hash(i, {})) >> 11)::BIGINT / 2 ** 53"


def measure_summary(arguments, groups=100):
    # x is uniform, so its mean and its median are 0.5.
    return measure_peak_memory(
        f"blb_summary({arguments}), 200M rows, {groups:,} groups",
        f"""CREATE VIEW t AS
            SELECT i AS id, i % {groups} AS g, i // (20 * {groups}) AS user_id, {UNIFORM.format(0)} AS x
            FROM range(200_000_000) r(i);
            SELECT sum(n) = 200_000_000 AND avg((abs(estimate - 0.5) < 4 * std_error)::INT) > 0.99
            FROM blb_summary('t', 'x', {arguments}, group_by := ['g'])""",
    )


def case_summary_with_key():
    yield measure_summary("'mean', key := 'id'")


def case_summary_without_key():
    yield measure_summary("'mean'")


def case_summary_clustered():
    yield measure_summary("'mean', cluster := 'user_id'")


def case_summary_median():
    yield measure_summary("'median'")


def case_summary_many_groups():
    yield measure_summary("'mean', key := 'id'", 200_000)


def measure_regression(call, millions):
    return measure_peak_memory(
        f"{call}, {millions}M rows",
        f"""CREATE VIEW t AS
            SELECT i AS id, i // 1000 AS day, x, x + u AS y, u < 1 / (1 + exp(-x)) AS won
            FROM (SELECT i, {UNIFORM.format(0)} AS x, {UNIFORM.format(1)} AS u FROM range({millions}_000_000) r(i));
            SELECT n = {millions}_000_000 AND abs(estimate - 1) < 4 * std_error FROM {call} WHERE term = 'x'""",
    )


def case_lm():
    yield measure_regression("blb_lm('t', 'y ~ x', key := 'id')", 200)


def case_glm():
    yield measure_regression("blb_glm('t', 'won ~ x', cluster := 'day')", 30)


def case_naive_bayes():
    yield measure_peak_memory(
        "nb_fit and nb_predict, 100M rows, 100 groups",
        f"""CREATE VIEW t AS
            SELECT i % 100 AS g, i % 7 < 2 AS y, {UNIFORM.format(0)} + y::INT AS a, {UNIFORM.format(1)} AS b,
                (i % 11)::INT AS c, i % 3 = 0 AS d
            FROM range(100_000_000) r(i);
            CREATE TABLE model AS FROM nb_fit('t', 'y', categorical := ['c'], group_by := ['g']);
            SELECT count(predicted_probability) = 100_000_000 AND avg((predicted = y)::INT) > 0.95
            FROM nb_predict('t', 'model', ['g'])""",
    )


def case_parquet():
    # Five independent uniform columns of one width: each component holds a fifth of the variance.
    columns = ", ".join(f"(hash(hash(id, {index})) % 1000)::DOUBLE AS x{index}" for index in range(5))
    pca = "round(max(proportion), 2) = 0.2 FROM pca_fit({file}, ['x0', 'x1', 'x2', 'x3', 'x4']"
    checks = {
        "pca_fit": pca + ")",
        "sample_rows, with key": "count(*) = 10_000 FROM sample_rows({file}, 1000, key := 'id', group_by := ['g'])",
        "sample_rows, no key": "count(*) = 1_000_000 FROM sample_rows({file}, fraction := 0.01)",
        "split_rows, with key": "count_if(is_test) = 20_000_000 FROM split_rows({file}, key := 'id')",
        "pca_fit, 10 groups": pca + ", group_by := ['g'])",
    }
    with tempfile.TemporaryDirectory() as directory:
        file = f"'{directory}/rows.parquet'"
        duckdb.execute(f"COPY (SELECT id, id % 10 AS g, {columns} FROM range(100_000_000) ids(id)) TO {file}")
        for name, check in checks.items():
            yield measure_peak_memory(f"{name}, 100M rows of Parquet", "SELECT " + check.format(file=file))


def case_many_queries():
    """Kernels, and the models that they cache, must not accumulate."""
    queries = [
        "SELECT beta_update({i}, 20000)",
        "SELECT blb_mean(x + {i}) FROM t",
        "SELECT blb_median(x + {i}) FROM t",
        "SELECT beta_quantile(0.1, 1 + {i}, 3)",
    ] * 25
    queries[0] = """WITH u AS (SELECT y, x + {i} AS x FROM t), m AS (FROM nb_fit('u', 'y')) FROM nb_predict('u', 'm')"""
    queries[1] = """WITH u AS (SELECT x, x * x + {i} AS z FROM t), m AS (FROM blb_lm('u', 'z ~ x'))
                    FROM blb_predict('u', 'm')"""
    resident = []
    with bayesql.connect() as con:
        con.execute("CREATE TABLE t AS SELECT i % 2 = 0 AS y, sin(i) AS x FROM range(50) r(i)")
        for i in range(10_000):
            con.execute(queries[i % len(queries)].format(i=i)).fetchall()
            if i in (1_000, 9_999):
                resident.append(read_megabytes("VmRSS"))
    yield report_measurement(
        "growth from query 1,000 to query 10,000 on one connection", resident[1] - resident[0], "MB", 20
    )
