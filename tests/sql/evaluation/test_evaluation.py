"""Reports, scores and curves, against scikit-learn and SciPy."""

import math

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from scipy import stats
from sklearn import calibration, metrics

from support import fetch_rows, fetch_scalar, fetch_shell_rows

PREDICTIONS = """CREATE TABLE predictions AS SELECT i % 2 AS g, (hash(i) % 3)::INT AS label,
    CASE WHEN i % 5 = 0 THEN i % 4 WHEN i % 17 > 0 THEN label END AS predicted
    FROM range(500) r(i)"""
# Scores are multiples of 0.05, so they tie, and some lie on the edges of bins.
SCORES = """SELECT i, i % 3 AS g, (hash(i) % 21)::INT / 20 AS p, (hash(hash(i)) % 1000)::INT < 100 + 700 * p AS y
    FROM range(600) r(i)"""
AGGREGATES = {
    "roc_auc": metrics.roc_auc_score,
    "average_precision": metrics.average_precision_score,
    "brier_score": metrics.brier_score_loss,
    "log_loss": metrics.log_loss,
}


def fetch_columns(con, query):
    return [np.array(column) for column in zip(*con.execute(query).fetchall(), strict=True)]


def test_report_and_matrix_per_group(stored_db):
    stored_db.execute(PREDICTIONS)
    label, predicted = fetch_columns(
        stored_db, "SELECT label, predicted FROM predictions WHERE g = 1 AND predicted IS NOT NULL"
    )
    arguments = "('predictions', 'label', 'predicted', group_by := ['g']) WHERE g = 1"

    report = fetch_rows(stored_db, f"FROM classification_report{arguments}")
    matrix = fetch_rows(stored_db, f"FROM confusion_matrix{arguments}")

    expected = metrics.precision_recall_fscore_support(label, predicted, average=None, zero_division=math.nan)
    for name, values in zip(["precision", "recall", "f1", "n"], expected, strict=True):
        assert [math.nan if row[name] is None else row[name] for row in report] == pytest.approx(values, nan_ok=True)
    assert report[3]["recall"] is None
    assert [(row["actual"], row["predicted"]) for row in matrix] == [(a, p) for a in range(4) for p in range(4)]
    assert [row["n"] for row in matrix] == metrics.confusion_matrix(label, predicted).ravel().tolist()


def test_boolean_label_matches_its_text(db):
    db.execute("CREATE TABLE t AS FROM (VALUES (true, 'true'), (false, 'true')) t(y, predicted)")

    assert db.execute("SELECT class, recall FROM classification_report('t', 'y', 'predicted')").fetchall() == [
        ("false", 0),
        ("true", 1),
    ]
    assert fetch_scalar(db, "SELECT list(n) FROM confusion_matrix('t', 'y', 'predicted')") == [0, 1, 0, 1]


@pytest.mark.parametrize("name", AGGREGATES)
def test_aggregates_match_scikit_learn_in_groups_and_windows(any_db, name):
    any_db.execute(f"CREATE TABLE t AS {SCORES}")
    g, p, y = fetch_columns(any_db, "SELECT g, p, y FROM t ORDER BY i")
    any_db.execute("INSERT INTO t VALUES (-1, 0, NULL, true), (-2, 0, 'NaN', false), (-3, 0, 0.5, NULL)")

    [grouped] = fetch_columns(any_db, f"SELECT {name}(y, p) FROM t GROUP BY g ORDER BY g")
    [rolling] = fetch_columns(
        any_db, f"SELECT {name}(y, p) OVER (ORDER BY i ROWS 99 PRECEDING) FROM t QUALIFY i IN (150, 599) ORDER BY i"
    )

    peer = AGGREGATES[name]
    assert grouped == pytest.approx([peer(y[g == group], p[g == group]) for group in range(3)], abs=1e-12)
    assert rolling == pytest.approx([peer(y[51:151], p[51:151]), peer(y[500:], p[500:])], abs=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("row_count", [30, 300_000])
def test_rank_kernel_sorts_any_doubles(db, row_count):
    generator = np.random.default_rng(0)
    y = generator.random(row_count) < 0.4
    scale = generator.choice([0, -0.0, 1e-310, 1e-9, 1, 1e300], row_count)
    db.register("scores", pa.table({"y": y, "s": (s := (generator.normal(size=row_count) + y) * scale)}))
    db.execute("CREATE TABLE t AS FROM scores")
    db.unregister("scores")

    [result] = db.execute("SELECT roc_auc(y, s), average_precision(y, s) FROM t").fetchall()

    ranks = stats.rankdata(s)
    assert result == pytest.approx(
        (metrics.roc_auc_score(y, ranks), metrics.average_precision_score(y, ranks)), abs=1e-12
    )


@pytest.mark.slow
def test_aggregates_on_duckdb_1_5(installed_file):
    calls = ", ".join(f"{name}(y, p) AS {name}" for name in AGGREGATES)
    [row] = fetch_shell_rows(installed_file, f"SELECT list(y::INT) AS ys, list(p) AS ps, {calls} FROM ({SCORES})", True)

    for name, peer in AGGREGATES.items():
        assert row[name] == pytest.approx(peer(row["ys"], row["ps"]), abs=1e-12)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ("(1, 0.9), (0, 0.1), (0, 'NaN'::DOUBLE), (1, NULL)", (1, 1)),
        ("(true, 1), (false, 1)", (0.5, 0.5)),
        ("(true, 1), (true, 2)", (None, 1)),
        ("(false, 1)", (None, None)),
        ("(NULL, NULL)", (None, None)),
    ],
)
def test_rank_metrics_on_degenerate_input(any_db, values, expected):
    query = f"SELECT roc_auc(y, s), average_precision(y, s) FROM (VALUES {values}) t(y, s)"

    assert any_db.execute(query).fetchall() == [expected]


def test_log_loss_skips_nulls_and_floors_a_missing_class(stored_db):
    query = """SELECT log_loss(y, p) FROM (VALUES (true, MAP {'true': 0.8, 'false': 0.2}), (false, MAP {'true': 1.0}),
        (NULL, MAP {'true': 0.5}), (true, NULL)) t(y, p)"""

    assert fetch_scalar(stored_db, query) == pytest.approx(metrics.log_loss([1, 0], [0.8, 1.0]))


@pytest.mark.parametrize("label", ["1::DOUBLE", "true"])
def test_log_loss_matches_a_label_by_value(stored_db, label):
    loss = fetch_scalar(stored_db, f"SELECT log_loss({label}, MAP {{'0': 0.2, '1': 0.8}})")

    assert loss == pytest.approx(-math.log(0.8))


def test_threshold_curve_matches_scikit_learn(any_db):
    any_db.execute(f"CREATE TABLE t AS {SCORES}")
    p, y = fetch_columns(any_db, "SELECT p, y FROM t WHERE g = 1")

    threshold, precision, recall, false_positive_rate, f1, *counts = fetch_columns(
        any_db, "SELECT * EXCLUDE (g) FROM threshold_curve('t', 'y', 'p', ['g']) WHERE g = 1"
    )

    roc = np.array(metrics.roc_curve(y, p, drop_intermediate=False))[:, 1:]
    assert np.array([false_positive_rate, recall, threshold]) == pytest.approx(roc, abs=1e-12)
    assert precision == pytest.approx(metrics.precision_recall_curve(y, p)[0][-2::-1], abs=1e-12)
    assert f1 == pytest.approx([metrics.f1_score(y, p >= value) for value in threshold], abs=1e-12)
    matrices = [metrics.confusion_matrix(y, p >= value).ravel()[[3, 1, 2, 0]] for value in threshold]
    assert np.transpose(counts).tolist() == np.array(matrices).tolist()


@pytest.mark.parametrize(("bins", "strategy"), [(10, "uniform"), (20, "uniform"), (1, "uniform"), (4, "quantile")])
def test_calibration_curve_matches_scikit_learn_and_scipy(any_db, bins, strategy):
    any_db.execute(f"CREATE TABLE t AS {SCORES}")
    p, y = fetch_columns(any_db, "SELECT p, y FROM t WHERE g = 1")

    mean_score, n, estimate, lower, upper = fetch_columns(
        any_db,
        f"""SELECT mean_score, n, estimate, lower, upper
            FROM calibration_curve('t', 'y', 'p', {bins}, '{strategy}', level := 0.9, group_by := ['g']) WHERE g = 1""",
    )

    expected = calibration.calibration_curve(y, p, n_bins=bins, strategy=strategy)
    assert np.array([estimate, mean_score]) == pytest.approx(np.array(expected), abs=1e-12)
    intervals = [
        stats.binomtest(round(rate * count), count).proportion_ci(0.9) for rate, count in zip(estimate, n, strict=True)
    ]
    assert np.column_stack([lower, upper]) == pytest.approx(np.array(intervals), abs=1e-9)


def test_calibration_curve_counts_identical_rows_of_a_cluster_once(db):
    db.execute("""CREATE TABLE t AS SELECT i AS user_key, i % 4 = 0 AS y, 0.25 AS p FROM range(400) r(i), range(10)
        UNION ALL SELECT 1, true, 0.95 FROM range(10)""")

    many, single = fetch_rows(db, "FROM calibration_curve('t', 'y', 'p', cluster := 'user_key')")

    assert (many["lower"], many["upper"]) == pytest.approx(stats.binomtest(100, 400).proportion_ci())
    assert (single["lower"], single["upper"]) == pytest.approx(stats.binomtest(1, 1).proportion_ci())


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("FROM confusion_matrix('planes', 'engine', 'tailnum')", "there can be at most 2000 classes"),
        ("SELECT log_loss('a', MAP {'a': 80})", "log_loss: a probability must be between 0 and 1; got 80"),
        ("SELECT log_loss(true, 80)", "log_loss: a probability must be between 0 and 1; got 80"),
        ("SELECT brier_score(true, -1)", "brier_score: a probability must be between 0 and 1; got -1"),
        ("SELECT roc_auc(0.3, true)", "roc_auc: is_positive must be a boolean, 0 or 1; got 0.3"),
        ("FROM threshold_curve('penguins', 'sex', 'year')", "is_positive must be a boolean, 0 or 1; got male"),
        ("FROM calibration_curve('t', 'y', 'i')", "calibration_curve: a probability must be between 0 and 1; got 2"),
        ("FROM calibration_curve('t', 'y', 'p', bins := 0)", "bins must be .* from 1 to 1,000; got 0"),
        ("FROM calibration_curve('t', 'y', 'p', strategy := 'quantiles')", "Did you mean 'quantile'"),
    ],
)
def test_invalid_input_is_rejected(db, query, message):
    db.execute(f"CREATE TABLE t AS {SCORES}")

    with pytest.raises(duckdb.Error, match=message):
        fetch_rows(db, query)


def test_calibration_curve_skips_rows_with_a_null_cluster(stored_db):
    query = """WITH t AS (SELECT i % 2 = 0 AS y, 0.5 AS p, CASE WHEN i < 10 THEN i END AS c FROM range(1000) r(i))
               SELECT n FROM calibration_curve('t', 'y', 'p', cluster := 'c')"""

    assert stored_db.execute(query).fetchall() == [(10,)]
