"""The worked examples in examples/ab_test and examples/ranking give the results that their comments state."""

import pytest

import bayesql
from support import ROOT, fetch_rows, fetch_scalar, fetch_shell_rows

pytestmark = pytest.mark.slow


def test_the_ab_test_finds_what_was_simulated(database_file):
    with bayesql.connect(database_file) as con:
        bayesql.run(con, ROOT / "examples" / "ab_test")
        conversion = fetch_rows(con, "FROM conversion WHERE arm = 'one_page'")

    [decision] = fetch_shell_rows(database_file, "FROM decision", old=True)

    assert [row["device"] for row in conversion] == ["desktop", "phone"]
    assert all(
        row["prob_best"] > 0.95 and row["lift_lower"] < 0.06 / 0.05 - 1 < row["lift_upper"] for row in conversion
    )
    true_lift = (0.15 * 200 + 0.15 * 20 + 0.7 * 5) / (0.05 * 200 + 0.25 * 20 + 0.7 * 5) - 1
    assert decision["page"] == "upsell"
    assert decision["lift_lower"] < true_lift < decision["lift_upper"]


def test_the_shrunken_ranking_generalizes_better_than_the_raw_one(database_file, monkeypatch):
    monkeypatch.chdir(ROOT)
    with bayesql.connect(database_file) as con:
        bayesql.run(con, "examples/ranking")
        shrunken, raw = fetch_rows(con, "FROM top_hundreds")
        punctual = fetch_scalar(
            con, "SELECT sum(held_out_on_time) / sum(held_out_flown) FROM aircraft SEMI JOIN punctual USING (tailnum)"
        )

    assert raw["promised"] == 1 and raw["flown"] < 10 < shrunken["flown"]
    assert shrunken["delivered"] > raw["delivered"]
    assert abs(shrunken["promised"] - shrunken["delivered"]) < abs(raw["promised"] - raw["delivered"]) / 3
    assert punctual > 0.75
