"""Feature engineering beside scikit-learn, skrebate, pandas and SciPy. Every peer starts from the same DuckDB table."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection
from numpy.testing import assert_allclose

import bayesql
from benchmarks.harness import Result, Timing, compare_overhead, compare_speed, time_call

WIDTH = 20
FEATURES = [f"x{index}" for index in range(WIDTH)]


def _create_table(rows: int) -> DuckDBPyConnection:
    """Table t: continuous features of growing variance, and a class y that depends on the first two."""
    con = bayesql.connect()
    features = ", ".join(
        f"(1 + {index} / 4) * (hash(hash(id, {index})) / 2 ** 64) AS x{index}" for index in range(WIDTH)
    )
    con.execute(f"""CREATE TABLE t AS SELECT *, (x0 + x1 + hash(id) / 2 ** 64 > 1.6)::INT AS y
                    FROM (SELECT id, {features} FROM range({rows}) AS ids(id))""")
    return con


def _fetch_matrix(con: DuckDBPyConnection, columns: list[str], table: str = "t") -> Any:
    """The peers' fastest way in: Arrow, then one column-major copy."""
    fetched = con.sql(f"SELECT {', '.join(columns)} FROM {table}").to_arrow_table()
    matrix = np.empty((len(fetched), len(columns)), order="F")
    for index, column in enumerate(fetched.columns):
        np.concatenate([chunk.to_numpy() for chunk in column.chunks], out=matrix[:, index])
    return matrix


def _fetch_scores(con: DuckDBPyConnection, method: str) -> list[float]:
    scores = dict(
        con.execute(f"SELECT feature, score FROM feature_scores('t', 'y', '{method}', {FEATURES})").fetchall()
    )
    return [scores[feature] for feature in FEATURES]


def case_split_scores() -> Iterator[Result]:
    from sklearn.tree import DecisionTreeClassifier

    def fit_stump() -> float:
        data = _fetch_matrix(con, ["x0", "y"])
        tree = DecisionTreeClassifier(criterion="entropy", max_depth=1).fit(data[:, :1], data[:, 1]).tree_
        return float(tree.impurity[0] - tree.impurity[1:] @ tree.n_node_samples[1:] / len(data))

    with _create_table(100) as con:
        _fetch_scores(con, "info_gain")  # compiles on first use
    with _create_table(5_000_000) as con:
        ours, peer = time_call(lambda: _fetch_scores(con, "info_gain")), time_call(fit_stump)
    assert_allclose(ours.result[0], peer.result, rtol=1e-4)  # scikit-learn rounds features to float32
    yield compare_speed("info_gain, 5M rows by 20", ours, "depth-1 tree (1 feature, times 20)", peer.scaled(WIDTH))


def case_relieff() -> Iterator[Result]:
    from skrebate import ReliefF

    def score_with_peer() -> Any:
        data = _fetch_matrix(con, [*FEATURES, "y"])
        return ReliefF(n_neighbors=10).fit(data[:, :-1], data[:, -1]).feature_importances_

    with _create_table(5_000) as con:
        _fetch_scores(con, "relieff")  # compiles on first use
        ours, peer = time_call(lambda: _fetch_scores(con, "relieff")), time_call(score_with_peer)
    # skrebate's diff has no ramp, so the scores differ in scale; both must single out the two real features.
    assert set(np.argsort(ours.result)[-2:]) == set(np.argsort(peer.result)[-2:]) == {0, 1}
    yield compare_speed("relieff, 5,000 rows by 20", ours, "skrebate", peer, at_least=10)


def case_sample() -> Iterator[Result]:
    def time_sample(key: str) -> Timing:
        query = f"SELECT count(*), sum(COLUMNS(*)) FROM sample_rows('u', fraction := 0.01, key := {key})"
        return time_call(lambda: con.execute(query).fetchall()[0][0])

    # A sample that does not depend on row order must know which rows are equal.
    repeats = "SELECT hash(UNPACK(COLUMNS(*))) AS content FROM u GROUP BY content HAVING count(*) > 1"
    with _create_table(5_000_000) as con:
        con.execute(f"CREATE VIEW u AS SELECT id, {', '.join(FEATURES[:5])} FROM t")
        ours, keyed, search = (
            time_sample("NULL"),
            time_sample("'id'"),
            time_call(lambda: con.execute(repeats).fetchall()),
        )
    assert ours.result == keyed.result == 50_000
    floor = Timing(keyed.seconds + search.seconds, None)
    yield compare_overhead("sample_rows with no key, 5M rows", ours, "with a key, plus finding equal rows", floor)


def case_tf_idf() -> Iterator[Result]:
    from sklearn.feature_extraction.text import TfidfVectorizer

    random = np.random.default_rng(0)
    letters = list("abcdefghijklmnopqrstuvwxyz")
    words = np.array(["".join(random.choice(letters, random.integers(2, 11))) for _ in range(30_000)], object)
    shape = (100_000, 30)
    pieces = words[random.zipf(1.1, shape) % len(words)] + random.choice(
        np.array([" "] * 8 + [", ", ". "], object), shape
    )
    texts = pa.table({"id": np.arange(shape[0]), "text": ["".join(row).capitalize() for row in pieces]})
    with bayesql.connect() as con:
        con.register("texts", texts)
        con.execute("CREATE TABLE t AS FROM texts")
        ours = time_call(lambda: con.sql("FROM bag_of_words('t', 'id', 'text', 'tf_idf')").to_arrow_table())
        peer = time_call(
            lambda: TfidfVectorizer().fit_transform(con.sql("FROM t").to_arrow_table()["text"].to_pylist())
        )
    assert_allclose(np.sort(ours.result["weight"]), np.sort(peer.result.data), rtol=1e-10)
    yield compare_speed("tf_idf, 100,000 texts of 30 words", ours, "TfidfVectorizer", peer)


def case_spatial_lag() -> Iterator[Result]:
    from sklearn.neighbors import BallTree

    def average_with_peer() -> Any:
        data = _fetch_matrix(con, ["x0", "x1", "x2"])
        locations = np.radians(data[:, [1, 0]])
        return data[BallTree(locations, metric="haversine").query(locations, 9, return_distance=False)[:, 1:], 2].mean(
            axis=1
        )

    with _create_table(100_000) as con:
        query = "SELECT id, neighbor_mean FROM spatial_lag('t', 'x2', 'x0', 'x1', 8) ORDER BY id"
        ours, peer = time_call(lambda: con.sql(query).to_arrow_table()["neighbor_mean"]), time_call(average_with_peer)
    assert_allclose(ours.result, peer.result, rtol=1e-9)
    yield compare_speed("spatial_lag, 100,000 points, k = 8", ours, "scikit-learn's BallTree", peer)
