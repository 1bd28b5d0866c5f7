"""prob_table, independence_test and bayes_rule."""

import duckdb
import numpy as np
import pytest
from scipy import stats

from support import approx_nested, fetch_rows, fetch_scalar, fetch_shell_rows

PEOPLE = """WITH people("the sex", x, n) AS (
    VALUES ('man', 'A', 87), ('woman', 'A', 57), ('man', 'B', 44), ('woman', 'B', 96),
           (NULL, 'B', 5), ('man', 'B', NULL), ('man', 'C', 0))"""


def compute_log_evidence(counts):
    """Return the log probability of one sequence with these counts, under a flat Dirichlet prior."""
    counts = np.ravel(counts)
    flat = np.ones(len(counts))
    orders = stats.multinomial.logpmf(counts, counts.sum(), flat / len(flat)) + counts.sum() * np.log(len(flat))
    return stats.dirichlet_multinomial.logpmf(counts, flat, counts.sum()) - orders


def test_textbook_table(any_db):
    result = fetch_rows(any_db, f"{PEOPLE} FROM prob_table('people', 'the sex', 'x', weight := 'n') ORDER BY x, y")

    assert len(result) == 4
    assert result[0] == approx_nested(
        {
            "x": "man",
            "y": "A",
            "n": 87,
            "joint": 0.306338,
            "p_x": 0.4612676,
            "p_y": 0.5070423,
            "p_x_given_y": 0.6041667,
            "p_y_given_x": 87 / 131,
        },
        abs=1e-7,
    )


@pytest.mark.parametrize("function", ["prob_table", "independence_test"])
def test_grouped_counts_equal_one_groups_raw_rows(any_db, function):
    raw = "WITH crew AS (SELECT Sex, Survived, unnest(range(Freq)) FROM titanic WHERE Class = 'Crew')"

    grouped = fetch_rows(
        any_db,
        f"""SELECT * EXCLUDE (Class) FROM {function}('titanic', 'Sex', 'Survived', 'Freq', group_by := ['Class'])
            WHERE Class = 'Crew' ORDER BY ALL""",
    )

    assert grouped == approx_nested(
        fetch_rows(any_db, f"{raw} FROM {function}('crew', 'Sex', 'Survived') ORDER BY ALL")
    )


@pytest.mark.parametrize("table", [[[87, 57], [44, 96]], [[44, 56, 52], [0, 68, 0], [124, 0, 0]], [[10, 20], [30, 60]]])
def test_independence_matches_scipy(any_db, table):
    table = np.array(table)
    cells = ", ".join(f"({x}, {y}, {n})" for (x, y), n in np.ndenumerate(table))
    peer = stats.chi2_contingency(table, correction=False)

    [result] = fetch_rows(any_db, f"WITH t(x, y, n) AS (VALUES {cells}) FROM independence_test('t', 'x', 'y', 'n')")

    assert [result["chi_square"], result["df"], result["p_value"], result["log_bayes_factor"]] == pytest.approx(
        [
            *peer[:1],
            peer.dof,
            peer.pvalue,
            compute_log_evidence(table) - sum(compute_log_evidence(table.sum(axis)) for axis in (0, 1)),
        ],
        rel=1e-8,
        abs=1e-300,
    )
    assert result["note"] is None


@pytest.mark.parametrize("table", [[[3, 1], [1, 3]], [[1, 0], [0, 999]], [[2, 0, 1], [3, 90, 40]]])
def test_a_sparse_table_uses_the_moments_of_the_permutation_distribution(any_db, table):
    table = np.array(table)
    cells = ", ".join(f"({x}, {y}, {n})" for (x, y), n in np.ndenumerate(table))
    columns, first_total = table.sum(axis=0), table[0].sum()
    first_rows = np.array([row for row in np.ndindex(*np.minimum(columns, first_total) + 1) if sum(row) == first_total])
    probabilities = stats.multivariate_hypergeom.pmf(first_rows, columns, first_total)
    statistics = np.array([stats.chi2_contingency([row, columns - row], correction=False)[0] for row in first_rows])
    mean = probabilities @ statistics
    variance = probabilities @ (statistics - mean) ** 2

    [result] = fetch_rows(any_db, f"WITH t(x, y, n) AS (VALUES {cells}) FROM independence_test('t', 'x', 'y', 'n')")

    assert result["chi_square"] == pytest.approx(stats.chi2_contingency(table, correction=False)[0])
    assert result["p_value"] == pytest.approx(
        stats.gamma.sf(result["chi_square"], mean**2 / variance, 0, variance / mean)
    )
    # Pearson's own p-value for the second table is 1e-219, where the exact one is 0.001.
    assert result["p_value"] > probabilities[statistics >= result["chi_square"] - 1e-9].sum() / 10
    assert "fewer than 5 rows" in result["note"]


@pytest.mark.slow
@pytest.mark.parametrize("old", [False, True])
def test_a_group_that_cannot_be_tested_gets_a_note(installed_file, old):
    result = fetch_shell_rows(
        installed_file,
        """WITH t(g, x, y) AS (VALUES (1, 'a', 1), (1, 'a', 2), (2, NULL, 1), (NULL, 'a', 1), (NULL, 'b', 2))
           SELECT g, chi_square, n, n_missing, note
           FROM independence_test('t', 'x', 'y', group_by := ['g']) ORDER BY g""",
        old,
    )

    assert [list(row.values())[:4] for row in result] == [[1, None, 2, 0], [2, None, 0, 1], [None, 2, 2, 0]]
    assert result[0]["note"] == result[1]["note"] == "x and y each need at least two values"


def test_bayes_rule_for_a_rare_condition(any_db):
    query = "SELECT [bayes_rule(0.01, 0.9, 0.05), bayes_rule(0.5, 0, 0), bayes_rule(NULL, 1, 1), bayes_rule(0.5, 6, 2)]"

    assert fetch_scalar(any_db, query) == approx_nested([9 / (9 + 49.5), None, None, 0.75])


@pytest.mark.parametrize(
    "query, message",
    [
        ("SELECT bayes_rule(10, 0.9, 0.1)", "bayes_rule: prior must be between 0 and 1; got 10"),
        ("SELECT bayes_rule(0.1, 0.9, -1)", "bayes_rule: likelihood_otherwise must be finite and not negative; got -1"),
        (
            "FROM prob_table('flights', 'origin', 'month', 'dep_delay')",
            "weights must be finite and not negative; got -",
        ),
        ("FROM prob_table('flights', 'orign', 'month')", "origin"),
        ("FROM independence_test('flights', NULL, 'month')", "independence_test: x must name a column"),
        (f"{PEOPLE} FROM prob_table('people', 'the sex', 'x', group_by := ['n'])", "group_by has a column named n"),
    ],
)
def test_impossible_arguments_raise(db, query, message):
    with pytest.raises(duckdb.Error, match=message):
        db.execute(query).fetchall()
