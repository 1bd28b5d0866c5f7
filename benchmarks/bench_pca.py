"""PCA beside scikit-learn, whose arrays are already in memory."""

import numpy as np
import pyarrow as pa
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA

import bayesql
from benchmarks.harness import compare_speed, time_call


def create_table(con, row_count, width, **other_columns):
    """Create the table t of features with different scales, and return them as a matrix."""
    matrix = np.random.default_rng(0).random((row_count, width)) * np.linspace(1, 6, width)
    con.register("arrays", pa.table({f"x{index}": matrix[:, index] for index in range(width)} | other_columns))
    con.execute("CREATE OR REPLACE TABLE t AS FROM arrays")
    return matrix


def compare_fit(con, width):
    matrix = create_table(con, 5_000_000, width)
    query = "SELECT proportion FROM pca_fit('t') WHERE feature = 'x0' ORDER BY component"
    ours = time_call(lambda: con.execute(query).fetchnumpy()["proportion"])
    peer = time_call(lambda: PCA().fit(matrix).explained_variance_ratio_)
    assert_allclose(ours.result, peer.result, rtol=1e-8)
    return compare_speed(f"pca_fit, 5M rows by {width}", ours, "scikit-learn", peer, at_least=1.5)


def case_fit():
    with bayesql.connect() as con:
        yield compare_fit(con, 5)
        yield compare_fit(con, 20)


def case_transform():
    with bayesql.connect() as con:
        matrix = create_table(con, 5_000_000, 20)
        con.execute("CREATE TABLE model AS FROM pca_fit('t', components := 3)")
        model = PCA(3).fit(matrix)
        ours = time_call(lambda: con.execute("SELECT max(abs(scores[1])) FROM pca_transform('t', 'model')").fetchone())
        peer = time_call(lambda: np.abs(model.transform(matrix)[:, 0]).max())
    assert_allclose(ours.result[0], peer.result, rtol=1e-8)
    yield compare_speed("pca_transform, 5M rows by 20", ours, "scikit-learn", peer)


def case_groups():
    query = "SELECT proportion FROM pca_fit('t', group_by := ['g']) WHERE component = 1 AND feature = 'x0' ORDER BY g"
    with bayesql.connect() as con:
        groups = np.split(create_table(con, 500_000, 3, g=np.arange(500_000) // 20), 25_000)
        ours = time_call(lambda: con.execute(query).fetchnumpy()["proportion"])
    peer = time_call(lambda: [PCA().fit(rows).explained_variance_ratio_[0] for rows in groups[:1000]])
    assert_allclose(ours.result[:1000], peer.result, rtol=1e-8)
    yield compare_speed("pca_fit, 25,000 groups of 20 by 3", ours, "scikit-learn (1,000, scaled)", peer.scaled(25))
