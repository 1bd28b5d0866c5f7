"""Seeded draws follow their distributions, repeat exactly, and are independent."""

import numpy as np
import pytest
from scipy import stats

from support import approx_nested, fetch_rows, fetch_scalar, fetch_shell_rows

pytestmark = pytest.mark.slow

DRAWS = {
    "beta_random(0.4, 30, i, 1)": stats.beta(0.4, 30),
    "gamma_random(2.5, 4, i, 1)": stats.gamma(2.5, scale=0.25),
    "normal_random(3, 2, i, 1)": stats.norm(3, 2),
    "student_t_random(2, i, 1)": stats.t(2),
    "uniform_random(-1, 3, i, 1)": stats.uniform(-1, 4),
    "binomial_random(12, 0.3, i, 1)": stats.binom(12, 0.3),
    "poisson_random(4.5, i, 1)": stats.poisson(4.5),
}


@pytest.mark.parametrize("call", DRAWS)
def test_draws_follow_the_distribution(any_db, call):
    draws = np.array(fetch_scalar(any_db, f"SELECT list({call}) FROM range(10000) AS t(i)"))
    cuts = DRAWS[call].ppf(np.linspace(0.01, 0.99, 50))

    # By the Dvoretzky-Kiefer-Wolfowitz inequality, a true sample deviates this far once in 1,000 times.
    assert (draws[:, None] <= cuts).mean(axis=0) == pytest.approx(DRAWS[call].cdf(cuts), abs=0.0195)


@pytest.mark.parametrize(
    "first, second",
    [
        ("i, 0", "i, 1"),
        ("i, 'a'", "i, 'b'"),
        ("i, 0", "i + 1, 0"),
        ("i, 0", "0, i + 1"),
        ("i, i", "i, i + 1"),
        ("i, 0, seed := 1", "i, 1, seed := 0"),
        ("'user' || i, 0", "'user' || i, 0, seed := 1"),
        ("(i, 1), 0", "(i, 2), 0"),
    ],
)
def test_keys_streams_and_seeds_are_independent(db, first, second):
    counts = fetch_scalar(
        db,
        f"""SELECT list(n) FROM (SELECT count(*) AS n FROM range(50000) AS t(i)
            GROUP BY floor(uniform_random(0, 10, {first})), floor(uniform_random(0, 10, {second})))""",
    )

    assert len(counts) == 100
    assert stats.chisquare(counts).pvalue > 1e-4


@pytest.mark.parametrize("other", ["beta_random(2, 5, i, 2)", "normal_random(0, 1, i, 1)"])
def test_another_stream_or_family_is_uncorrelated(db, other):
    correlation = fetch_scalar(db, f"SELECT corr(beta_random(2, 5, i, 1), {other}) FROM range(20000) AS t(i)")

    assert abs(correlation) < 4 / 20000**0.5


@pytest.mark.parametrize("old", [False, True])
def test_every_client_draws_the_same(db, installed_file, old):
    calls = [*DRAWS, "normal_random(0, 1, 'a key longer than twelve bytes ' || i, 'noise', seed := 7)"]
    query = f"SELECT [{', '.join(calls)}] AS draws FROM range(20) AS t(i) ORDER BY i"

    assert fetch_shell_rows(installed_file, query, old) == approx_nested(fetch_rows(db, query), rel=1e-8)


@pytest.mark.parametrize("call", DRAWS)
def test_a_draw_does_not_depend_on_its_position_in_a_chunk(db, call):
    query = f"SELECT list({call} ORDER BY i) FROM {{}} AS t(i) WHERE i % 37 = 0"

    assert fetch_scalar(db, query.format("range(5000)")) == fetch_scalar(db, query.format("range(4995, -1, -37)"))


def test_a_null_key_gives_null(any_db):
    assert fetch_scalar(any_db, "SELECT [poisson_random(3, NULL, 1), normal_random(0, 1, 1, NULL)]") == [None, None]


@pytest.mark.parametrize("key", ["i::HUGEINT - 20", "list_resize([0], i, 0)", "to_days(i % 2) + to_months(i // 2)"])
def test_keys_with_colliding_duckdb_hashes_get_distinct_draws(any_db, key):
    query = f"SELECT count(DISTINCT uniform_random(0, 1, {key}, 1)) FROM (SELECT range::INT AS i FROM range(40))"

    assert any_db.execute(query).fetchall() == [(40,)]
