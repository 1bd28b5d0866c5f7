"""A failed check must raise wherever its value is used, whatever the optimizer can prove about that value."""

import duckdb
import pytest


@pytest.mark.parametrize(
    "query",
    [
        "SELECT count(*) FROM iris WHERE _bq_check('f', -1, false, 'n must be positive') IS NULL",
        "SELECT count(*) FROM range(9) t(i) WHERE i < _bq_check('f', -1, false, 'n must be positive')",
        "SELECT count(*) FROM range(9) t(i) WHERE _bq_check('f', i, i > 0, 'n must be positive') > 100",
        "SELECT count(*) FROM sample_rows('iris', -1)",
        "FROM feature_scores('iris', 'Species', 'relief', sample_size := 1e9)",
    ],
)
def test_optimizer_keeps_a_failed_check(db, query):
    with pytest.raises(duckdb.Error, match=" must be "):
        db.execute(query).fetchall()


@pytest.mark.parametrize(
    ("value", "ending"),
    [("raet", r"got raet\. Did you mean 'rate'\?'"), ("ratio", r"got ratio\.'"), ("p90", r"got p90\.'")],
)
def test_only_a_close_choice_is_suggested(db, value, ending):
    with pytest.raises(duckdb.Error, match=ending):
        db.execute("SELECT _bq_check_choice('f', 'model', ?, ['rate', 'sd'])", [value]).fetchall()
