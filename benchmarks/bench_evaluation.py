"""Classifier metrics and curves beside scikit-learn, whose arrays are already in memory."""

from functools import partial

import numpy as np
from sklearn import calibration, metrics

import bayesql
from benchmarks.harness import compare_speed, time_call

ROW_COUNT = 2_000_000

# Each query reduces its result to one number, as does the peer's function of is_positive and the score.
CASES = {
    "roc_auc": ("SELECT roc_auc(y, p) FROM t", metrics.roc_auc_score),
    "average_precision": ("SELECT average_precision(y, p) FROM t", metrics.average_precision_score),
    "brier_score": ("SELECT brier_score(y, p) FROM t", metrics.brier_score_loss),
    "log_loss": ("SELECT log_loss(y, p) FROM t", metrics.log_loss),
    "threshold_curve": (
        "SELECT sum(precision + recall) FROM threshold_curve('t', 'y', 'p')",
        lambda y, p: np.sum(metrics.precision_recall_curve(y, p)[:2]) - 1,
    ),
    "calibration_curve": (
        "SELECT sum(estimate + mean_score) + 0 * sum(lower + upper) FROM calibration_curve('t', 'y', 'p')",
        lambda y, p: np.sum(calibration.calibration_curve(y, p, n_bins=10)),
    ),
}


def case_metrics():
    with bayesql.connect() as con:
        con.execute(f"""CREATE TABLE t AS
            SELECT hash(i) / 2 ^ 64 AS p, hash(hash(i)) / 2 ^ 64 < p AS y FROM range(1, {ROW_COUNT} + 1) r(i)""")
        columns = con.execute("FROM t").fetchnumpy()
        for name, (query, peer_function) in CASES.items():
            ours = time_call(lambda query=query: con.execute(query).fetchall()[0][0])
            peer = time_call(partial(peer_function, columns["y"], columns["p"]))
            np.testing.assert_allclose(ours.result, peer.result, rtol=1e-9)
            yield compare_speed(f"{name}, {ROW_COUNT:,} rows", ours, "scikit-learn", peer)
