"""The cache of Beta intervals, and the quadrature that serves small queries."""

import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import special, stats

from bayesql.udfs.distributions.incomplete_beta import compute_beta_quantiles
from bayesql.udfs.posteriors import beta_interval
from bayesql.udfs.posteriors.beta_quadrature import MIN_SHAPE, find_lower_logits


def test_concurrent_hash_collisions_return_the_right_intervals(monkeypatch):
    monkeypatch.setattr(beta_interval, "_SLOT_BITS", 4)

    def check_intervals(seed):
        rng = np.random.default_rng(seed)
        alpha, beta = rng.integers(1, 6, (2, 300)).astype(float)
        level = rng.choice([0.9, 0.95], 300)
        result = beta_interval.compute_intervals(alpha, beta, level)
        np.testing.assert_allclose([result["lower"], result["upper"]], stats.beta.interval(level, alpha, beta), 1e-9)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check_intervals, range(40)))


def test_the_quadrature_matches_the_continued_fraction():
    shapes = [MIN_SHAPE, 1, 3.5, 100, 1e4, 1e9]
    cases = itertools.product([1e-15, 5e-7, 0.025, 0.4999], shapes, [*shapes, 1e30])
    p, a, b = np.array(list(cases)).T.copy()

    np.testing.assert_allclose(special.expit(find_lower_logits(p, a, b)), compute_beta_quantiles(p, a, b), 1e-10)


@pytest.mark.parametrize("p", [1e-15, 5e-7, 0.025, 0.4999])
def test_the_quadrature_gives_upper_gamma_quantiles(p):
    shapes = np.array([MIN_SHAPE, 1, 3.5, 100, 1e4])

    logits = find_lower_logits(np.full(5, p), np.full(5, 1e30), shapes)

    np.testing.assert_allclose(1e30 * np.exp(-logits), stats.gamma.isf(p, shapes), 1e-10)


@pytest.mark.slow
def test_small_queries_load_neither_numba_nor_scipy():
    script = """
import sys, bayesql
con = bayesql.connect()
con.execute("CREATE TABLE t AS SELECT i % 2 AS arm, i % 3 = 0 AS won FROM range(100) AS r(i)")
con.execute("SELECT beta_posterior(won), beta_update(13, 100), dirichlet_posterior(arm) FROM t").fetchall()
con.execute("FROM ab_test('t', 'arm', 'won', control := 0)").fetchall()
print(sorted({"numba", "scipy"} & sys.modules.keys()))"""

    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"
