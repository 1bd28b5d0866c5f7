"""examples/late_risk finds overconfident probabilities, and corrects them as scikit-learn would."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import bayesql
from support import ROOT, fetch_rows, fetch_scalar


@pytest.mark.slow
def test_risks_are_recalibrated(database_file, monkeypatch):
    monkeypatch.chdir(ROOT)
    with bayesql.connect(database_file) as con:
        bayesql.run(con, "examples/late_risk")
        late, log_odds = np.array(con.execute("SELECT late, log_odds FROM scored").fetchall()).T
        risks = fetch_scalar(con, "SELECT list_sort(list(risk)) FROM recalibrated")
        highest_bin = fetch_rows(con, "FROM calibration ORDER BY bin")[-1]
        threshold = fetch_scalar(con, "SELECT threshold FROM decision")

    peer = LogisticRegression(alpha=0, tol=1e-10).fit(log_odds[:, None], late)
    assert risks == pytest.approx(np.sort(peer.predict_proba(log_odds[:, None])[:, 1]), abs=1e-3)
    assert highest_bin["mean_score"] > highest_bin["upper"]
    assert threshold == pytest.approx(1 / 3, abs=0.07)
