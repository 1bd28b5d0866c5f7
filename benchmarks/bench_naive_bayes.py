"""Naive Bayes beside scikit-learn, whose arrays are already in memory and whose categories are already integers."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from scipy.special import softmax
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import cross_validate
from sklearn.naive_bayes import CategoricalNB, GaussianNB, MultinomialNB

import bayesql
from benchmarks.harness import EXTRA_DATA, Timing, compare_overhead, compare_speed, report_measurement, time_call

ROW_COUNT = int(os.environ.get("BAYESQL_BENCH_ROWS", 5_000_000))


@contextmanager
def open_database(numeric_count, categorical_count, row_count):
    """Yield a connection to a file with a table t of three classes y, numbers x0, x1... and text c0, c1...."""
    columns = [f"hash(hash(i, {j})) / 2 ^ 64 + y / 10 AS x{j}" for j in range(numeric_count)]
    levels = [f"v{level}" for level in range(12)]
    columns += [
        f"{levels}[(hash(hash(i, -1 - {j})) % (10 + y)::UBIGINT)::INT + 1] AS c{j}" for j in range(categorical_count)
    ]
    with tempfile.TemporaryDirectory() as directory, bayesql.connect(Path(directory, "bench.duckdb")) as con:
        con.execute(f"""
            CREATE TABLE t AS SELECT y, {", ".join(columns)}
            FROM (SELECT i, (hash(i) % 3)::INT AS y FROM range({row_count}) r(i)); CHECKPOINT""")
        yield con


def fetch_array(con, query):
    return np.column_stack([column.to_numpy() for column in con.sql(query).to_arrow_table().columns])


def fetch_row(con, query):
    return con.execute(query).fetchall()[0]


def fit_model(con, source, arguments=""):
    con.execute(f"CREATE OR REPLACE TEMP TABLE model AS FROM nb_fit('{source}', 'y'{arguments})")


def predict_classes(con, source, arguments=""):
    query = f"SELECT avg(predicted_probability), avg(predicted) FROM nb_predict('{source}', 'model'{arguments})"
    return fetch_row(con, query)


def compare_fit_and_predict(con, case, has_numbers, has_levels):
    y = fetch_array(con, "SELECT y FROM t")[:, 0]
    peers = [(GaussianNB(), fetch_array(con, "SELECT COLUMNS('^x') FROM t"))] if has_numbers else []
    peers += [(CategoricalNB(), fetch_array(con, "SELECT COLUMNS('^c')[2:]::BIGINT FROM t"))] if has_levels else []

    def predict_with_peer():
        if len(peers) == 1:
            return peers[0][0].predict_proba(peers[0][1])
        joint = sum(peer.predict_joint_log_proba(x) for peer, x in peers)
        return softmax(joint - peers[1][0].class_log_prior_, axis=1)

    peer_fit = time_call(lambda: [peer.fit(x, y) for peer, x in peers])
    peer_prediction = time_call(predict_with_peer)
    fit = time_call(lambda: fit_model(con, "t"))
    prediction = time_call(lambda: predict_classes(con, "t"))
    by_class = time_call(lambda: fetch_row(con, "SELECT avg(probabilities['1'] ^ 2) FROM nb_predict('t', 'model')"))
    # scikit-learn divides the variance by n, not n - 1.
    np.testing.assert_allclose(prediction.result[0], np.mean(peer_prediction.result.max(axis=1)), rtol=1e-4)
    np.testing.assert_allclose(by_class.result[0], np.mean(peer_prediction.result[:, 1] ** 2), rtol=1e-4)
    case = f"{len(y):,} rows, {case}"
    yield compare_speed(f"nb_fit, {case}", fit, "scikit-learn", peer_fit, 2 if has_levels else 6)
    yield compare_speed(f"nb_predict, {case}", prediction, "scikit-learn", peer_prediction, 6)
    yield compare_speed(f"nb_predict, reading probabilities, {case}", by_class, "scikit-learn", peer_prediction, 3)
    if not has_levels:
        scan = time_call(lambda: fetch_row(con, "SELECT y, sum(COLUMNS('^x')) FROM t GROUP BY y"))
        yield compare_overhead(f"nb_fit, {case}", fit, "a sum of each column", scan, 2)


def case_numeric():
    with open_database(10, 0, ROW_COUNT) as con:
        yield from compare_fit_and_predict(con, "10 numeric features", has_numbers=True, has_levels=False)


def case_categorical():
    with open_database(0, 10, ROW_COUNT) as con:
        yield from compare_fit_and_predict(con, "10 categorical features", has_numbers=False, has_levels=True)


def case_mixed():
    with open_database(25, 25, ROW_COUNT * 2 // 5) as con:
        case = "25 numeric and 25 categorical features"
        yield from compare_fit_and_predict(con, case, has_numbers=True, has_levels=True)


def case_stored():
    """The SQL forms, which a cursor uses as a client with no Python does."""
    with open_database(10, 0, ROW_COUNT // 5) as con:
        table = fetch_array(con, "FROM t")
        y, x = table[:, 0], np.ascontiguousarray(table[:, 1:])
        stored = con.cursor()
        ours = time_call(lambda: (fit_model(stored, "t"), predict_classes(stored, "t")))
        peer = time_call(lambda: GaussianNB().fit(x, y).predict_proba(x))
        np.testing.assert_allclose(ours.result[1][0], np.mean(peer.result.max(axis=1)), rtol=1e-4)
        case = f"nb_fit and nb_predict with no Python, {len(y):,} rows, 10 numeric features"
        yield compare_speed(case, ours, "scikit-learn", peer, 0.5)


def case_many_features():
    with open_database(500, 0, ROW_COUNT // 20) as con:
        table = fetch_array(con, "FROM t")
        y, x = table[:, 0], np.ascontiguousarray(table[:, 1:])
        ours = time_call(lambda: fit_model(con, "t"))
        peer = time_call(lambda: GaussianNB().fit(x, y))
        np.testing.assert_allclose(fetch_row(con, "SELECT sum(mean) FROM model"), peer.result.theta_.sum(), rtol=1e-9)
        case = f"nb_fit, {len(y):,} rows, 500 numeric features"
        yield compare_speed(case, ours, "scikit-learn", peer)
        scan = time_call(lambda: fetch_row(con, "SELECT sum(COLUMNS('^x')) FROM t"))
        yield compare_overhead(case, ours, "a sum of each column", scan, 2)


def case_groups():
    with open_database(10, 0, ROW_COUNT) as con:
        con.execute("CREATE TABLE grouped AS SELECT (hash(rowid, 7) % 1000)::INT AS g, * FROM t; CHECKPOINT")
        con.execute("CREATE VIEW some_groups AS FROM grouped WHERE g < 100")
        table = fetch_array(con, "FROM some_groups")
        g, y, x = table[:, 0].astype(int), table[:, 1].astype(int), np.ascontiguousarray(table[:, 2:])

        def fit_each_group():
            groups = np.split(np.argsort(g, kind="stable"), np.cumsum(np.bincount(g))[:-1])
            return np.concatenate([GaussianNB().fit(x[rows], y[rows]).predict_proba(x[rows]) for rows in groups])

        ours = time_call(
            lambda: (fit_model(con, "grouped", ", group_by := ['g']"), predict_classes(con, "grouped", ", ['g']"))
        )
        peer = time_call(fit_each_group)
        mean_probability, _ = predict_classes(con, "some_groups", ", ['g']")
        np.testing.assert_allclose(mean_probability, np.mean(peer.result.max(axis=1)), rtol=5e-3)
        case = f"nb_fit and nb_predict, {ROW_COUNT:,} rows, 10 features, 1,000 groups"
        yield compare_speed(case, ours, "a loop of scikit-learn models, 100 groups x 10", peer.scaled(10))


def case_text():
    with bayesql.connect() as con:
        con.execute("""CREATE TABLE t AS SELECT i % 3 AS y, list_aggregate(list_transform(
                range(10 + i % 30), lambda j: 'Word' || (exp(hash(hash(i, j)) / 2 ^ 64 * 10)::INT + y)
            ), 'string_agg', ' ') || '.' AS body FROM range(250_000) r(i)""")
        y, texts = zip(*con.execute("FROM t").fetchall(), strict=True)

        def predict_with_peer():
            words = CountVectorizer()
            return MultinomialNB().fit(words.fit_transform(texts), y).predict_proba(words.transform(texts))

        ours = time_call(lambda: (fit_model(con, "t", ", text := ['body']"), predict_classes(con, "t")))
        peer = time_call(predict_with_peer)
        np.testing.assert_allclose(ours.result[1][0], np.mean(peer.result.max(axis=1)), rtol=1e-9)
        yield compare_speed("nb_fit and nb_predict, 250,000 texts", ours, "CountVectorizer and MultinomialNB", peer)


E1071_SCRIPT = """library(e1071); d <- read.csv(commandArgs(TRUE)[1], stringsAsFactors = TRUE)
seconds <- system.time(predict(m <- naiveBayes(d[-1], d[[1]]), d[-1], type = "raw"))[["elapsed"]]
cat(seconds, sum(sapply(m$tables, function(table) sum(table[, 1]))))"""


def case_wide():
    with bayesql.connect() as con:
        columns = ", ".join(f"(hash(i, {j}) % 7)::DOUBLE AS x{j}" for j in range(2000))
        con.execute(f"CREATE TABLE t AS SELECT i % 3 AS y, {columns} FROM range(100) r(i)")
        fit_model(con, "t")
        for call in ["nb_fit('t', 'y')", "nb_predict('t', 'model')"]:
            planning = time_call(lambda call=call: con.execute(f"PREPARE planned AS FROM {call}"))
            yield report_measurement(f"planning {call.split('(')[0]}, 2,000 features", planning.seconds, "s", 1)

        path = EXTRA_DATA / "tweet1.csv"
        if not path.exists() or not shutil.which("Rscript"):
            print(f"Skipped tweet1, which needs {path} and R's e1071.")
            return
        con.execute("CREATE TABLE tweets AS SELECT * RENAME (airline_sentiment AS y) FROM read_csv(?)", [str(path)])
        ours = time_call(lambda: (fit_model(con, "tweets"), fetch_row(con, "FROM nb_predict('tweets', 'model')")))
        seconds, means = map(float, subprocess.check_output(["Rscript", "-e", E1071_SCRIPT, path], text=True).split())
        # The two treat classes with zero variance differently, so compare the fitted means and not the probabilities.
        np.testing.assert_allclose(fetch_row(con, "SELECT sum(mean) FROM model"), means, rtol=1e-6)
        yield compare_speed("nb_fit and nb_predict, tweet1's 2,213 features", ours, "e1071", Timing(seconds, None))


def case_cross_validation():
    with open_database(10, 0, ROW_COUNT // 5) as con:
        table = fetch_array(con, "FROM t")
        y, x = table[:, 0].astype(int), np.ascontiguousarray(table[:, 1:])
        ours = time_call(lambda: fetch_row(con, "SELECT log_loss FROM nb_cross_validate('t', 'y')"))
        peer = time_call(lambda: cross_validate(GaussianNB(), x, y, scoring=["neg_log_loss", "accuracy"]))
        np.testing.assert_allclose(ours.result, -peer.result["test_neg_log_loss"].mean(), rtol=1e-3)
        yield compare_speed(f"nb_cross_validate, {len(y):,} rows, 10 features", ours, "scikit-learn", peer)
