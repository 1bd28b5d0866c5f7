"""eb_shrink where one Beta does not describe the items."""

from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np
import pyarrow as pa
from scipy.special import expit

from tests.statistical.study import RateCheck

ITEMS_PER_STUDY = 20_000
MIN_GROUPS = 30

# The Beta shapes, or the constant rate, of the main and the other population; then the threshold.
POPULATIONS = {
    "0.9 with 0.2": (0.9, 0.2, 0.91),
    "Beta(2, 18) with 0": ((2, 18), 0.0, 0.15),
    "Beta(50, 450) with Beta(30, 70)": ((50, 450), (30, 70), 0.12),
}


def draw_rates(rng, population, count):
    return rng.beta(*population, count) if isinstance(population, tuple) else np.full(count, population)


def draw_two_populations(main, other, fraction, rng, count):
    rates = np.where(rng.random(count) < fraction, draw_rates(rng, other, count), draw_rates(rng, main, count))
    trials = rng.integers(10, 210, count)
    return rates, rng.binomial(trials, rates), trials


def draw_more_trials_for_better_items(rng, count):
    trials = np.ceil(rng.lognormal(4, 1.5, count)).astype(int)
    means = expit(-1.8 + 0.15 * np.log(trials))
    rates = rng.beta(500 * means, 500 * (1 - means))
    return rates, rng.binomial(trials, rates), trials


def draw_trials_until_ten_failures(rng, count):
    rates = rng.beta(30, 20, count)
    successes = rng.negative_binomial(10, 1 - rates)
    return rates, successes, successes + 10


def list_checks(label: str, draw: Callable, threshold: float, item_count: int) -> Iterator[RateCheck]:
    @cache
    def measure(con):
        count = max(ITEMS_PER_STUDY, MIN_GROUPS * item_count)
        rates, successes, trials = draw(np.random.default_rng(0), count)
        groups = np.arange(count) // item_count
        con.register("items", pa.table({"g": groups, "rate": rates, "k": successes, "n": trials}))
        return con.execute(
            f"""SELECT avg(coverage), avg(false_count / greatest(discovery_count, 1)) FROM (
                    SELECT count_if(rate BETWEEN lower AND upper) / count(*) AS coverage,
                        count_if(q_value <= 0.05) AS discovery_count,
                        count_if(q_value <= 0.05 AND rate <= {threshold}) AS false_count
                    FROM eb_shrink('items', 'k', 'n', threshold := {threshold}, group_by := ['g']) GROUP BY g)"""
        ).fetchall()[0]

    label = f"eb_shrink, {label}, {item_count} items"
    yield RateCheck(f"{label}: coverage", lambda con: measure(con)[0], minimum=0.92)
    yield RateCheck(f"{label}: false discoveries", lambda con: measure(con)[1], maximum=0.07)


def list_studies() -> Iterator[RateCheck]:
    """Return this topic's cases for the coverage study."""
    for item_count in (100, 2000):
        for name, (main, other, threshold) in POPULATIONS.items():
            for fraction in (0.01, 0.05, 0.3):
                draw = partial(draw_two_populations, main, other, fraction)
                yield from list_checks(f"{name} at {fraction:.0%}", draw, threshold, item_count)
        yield from list_checks("more trials for better items", draw_more_trials_for_better_items, 0.25, item_count)
        yield from list_checks("trials until 10 failures", draw_trials_until_ten_failures, 0.55, item_count)
