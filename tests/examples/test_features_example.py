"""The worked example of feature selection, from the raw file to the evaluation."""

import pytest
from sklearn.metrics import log_loss, roc_auc_score

import bayesql
from support import ROOT, fetch_rows, fetch_scalar

pytestmark = pytest.mark.slow


def test_the_selected_features_beat_the_base_rate_on_unseen_days(monkeypatch):
    monkeypatch.chdir(ROOT)
    with bayesql.connect() as con:
        bayesql.run(con, "examples/features")
        rejected = fetch_scalar(con, "SELECT list(feature) FROM screening WHERE NOT keep")
        selected = fetch_scalar(con, "SELECT list(feature ORDER BY step) FROM selection")
        shared_days = fetch_scalar(
            con, "SELECT count(*) FROM (SELECT date FROM training INTERSECT SELECT date FROM testing)"
        )
        scored = con.execute("SELECT late, probabilities['true'] FROM nb_predict('testing', 'model')").fetchall()
        [evaluation] = fetch_rows(con, "FROM evaluation")

    late, risk = zip(*scored, strict=True)
    assert set(rejected) == {"year", "sched_dep_time", "booking_code"}
    assert selected[0] == "hour" and "carrier" in selected and "distance" not in selected
    assert shared_days == 0
    assert (evaluation["auc"], evaluation["log_loss"]) == pytest.approx(
        (roc_auc_score(late, risk), log_loss(late, risk))
    )
    assert evaluation["auc"] > 0.6 and evaluation["log_loss"] < evaluation["baseline_log_loss"]
