"""eb_shrink beside a beta-binomial fit in SciPy."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from scipy import optimize, stats

import bayesql
from bayesql.udfs.core.arrays import Floats, Ints
from benchmarks.harness import Result, Timing, compare_overhead, compare_speed, time_call

ITEM_COUNT = 1_000_000


def _draw_items(other_fraction: float) -> tuple[Floats, Ints, Ints]:
    """Return the rates, successes and trials, with this fraction of the items from a second population."""
    rng = np.random.default_rng(0)
    trials = np.ceil(rng.lognormal(5, 1.5, ITEM_COUNT)).astype(int)
    rates = rng.beta(8, 24, ITEM_COUNT)
    rates[: round(other_fraction * ITEM_COUNT)] /= 10
    return rates, rng.binomial(trials, rates), trials


def _time_shrinkage(successes: Ints, trials: Ints) -> Timing:
    """Time eb_shrink. The result is the bounds, of shape (2, ITEM_COUNT)."""
    with bayesql.connect() as con:
        con.register("arrays", pa.table({"id": np.arange(ITEM_COUNT), "k": successes, "n": trials}))
        con.execute("CREATE TABLE items AS FROM arrays")
        timing = time_call(lambda: con.sql("FROM eb_shrink('items', 'k', 'n')").to_arrow_table())
    table = timing.result.sort_by("id")
    return Timing(timing.seconds, np.array([table["lower"], table["upper"]]))


def case_eb_shrink() -> Iterator[Result]:
    _, k, n = _draw_items(0)

    def compute_scipy_intervals() -> Floats:
        fit = optimize.minimize(
            lambda p: -stats.betabinom.logpmf(k, n, *np.exp(p)).mean(), np.zeros(2), method="L-BFGS-B"
        )
        alpha, beta = np.exp(fit.x)
        return np.array(stats.beta.interval(0.95, alpha + k, beta + (n - k)))

    ours = _time_shrinkage(k, n)
    peer = time_call(compute_scipy_intervals)
    np.testing.assert_allclose(ours.result, peer.result, atol=1e-3)
    yield compare_speed(
        "eb_shrink, 1M items", ours, "scipy.optimize on betabinom.logpmf, then beta.interval", peer, at_least=5
    )


def case_eb_shrink_mixture() -> Iterator[Result]:
    rates, k, n = _draw_items(0.1)
    ours = _time_shrinkage(k, n)
    assert 0.93 < np.mean((ours.result[0] <= rates) & (rates <= ours.result[1])) < 0.97
    single = _time_shrinkage(*_draw_items(0)[1:])
    yield compare_overhead("eb_shrink, 1M items from two populations", ours, "one population", single, at_most=3)
