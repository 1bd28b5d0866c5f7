"""examples/tickets gives scikit-learn's results."""

import csv

import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import LeaveOneOut, cross_val_score
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

import bayesql
from support import ROOT, fetch_rows, fetch_scalar

pytestmark = pytest.mark.slow


def test_tickets_are_routed_as_scikit_learn_would(database_file, monkeypatch):
    monkeypatch.chdir(ROOT)
    tickets = list(csv.DictReader((ROOT / "examples/tickets/tickets.csv").read_text().splitlines()))
    messages, teams = ([ticket[name] for ticket in tickets] for name in ("message", "team"))
    peer = make_pipeline(CountVectorizer(token_pattern=r"\w+"), MultinomialNB())

    with bayesql.connect(database_file) as con:
        bayesql.run(con, "examples/tickets")
        routed, loss = fetch_rows(con, "FROM routed"), fetch_scalar(con, "SELECT log_loss FROM quality")

    def compute_log_loss(model, x, y):
        return -model.predict_log_proba(x)[0, list(model.classes_).index(y[0])]

    expected = peer.fit(messages[:30], teams[:30]).predict_proba(messages[30:]).max(axis=1)
    assert [row["team"] for row in routed] == ["billing", "delivery", "technical", None]
    assert [row["predicted_probability"] for row in routed] == pytest.approx(expected, abs=1e-9)
    assert routed[2]["strongest_word"] == "app"
    losses = cross_val_score(peer, messages[:30], teams[:30], cv=LeaveOneOut(), scoring=compute_log_loss)
    assert loss == pytest.approx(losses.mean(), abs=1e-9)
