"""The coverage study's cells for the conjugate posteriors, on data that violate their models."""

from functools import partial

import numpy as np
import pyarrow as pa

from tests.statistical.study import RateCheck, Study


def build_study(call, data, n, truth, draw):
    query = f"SELECT replication, p.lower, p.upper FROM (SELECT replication, {call} AS p FROM sample GROUP BY 1)"
    return Study(call.split("(")[0], data, n, truth, draw, query)


def draw_clicks(rng, row_count, is_unequal=False):
    views = np.ceil(rng.lognormal(3, 1, row_count)).astype(int) if is_unequal else np.full(row_count, 50)
    return {"t": views, "y": rng.binomial(views, rng.beta(1, 9, row_count))}


def draw_events(rng, row_count):
    return {"y": rng.negative_binomial(1, 0.25, row_count)}


def draw_categories(rng, row_count):
    return {"y": rng.integers(1, 100, row_count) * (rng.random(row_count) < 0.5)}


def measure_silent_misses(tail_index, n, con, replications=1000):
    """Return the fraction of Pareto samples whose interval misses the mean and has no note."""
    values = 1 + np.random.default_rng(n).pareto(tail_index, n * replications)
    con.register("sample", pa.table({"g": np.arange(len(values)) // n, "y": values}))
    return con.execute(
        """SELECT avg((p.note IS NULL AND ? NOT BETWEEN p.lower AND p.upper)::INT)
           FROM (SELECT normal_posterior(y) AS p FROM sample GROUP BY g)""",
        [tail_index / (tail_index - 1)],
    ).fetchall()[0][0]


def list_studies():
    """Return this topic's cases for the coverage study."""
    return [
        *(build_study("beta_posterior(y, t)", "users who differ", n, 0.1, draw_clicks) for n in (30, 300)),
        build_study(
            "beta_posterior(y, t)", "users with unequal trials", 300, 0.1, partial(draw_clicks, is_unequal=True)
        ),
        *(build_study("poisson_posterior(y)", "users who differ", n, 3, draw_events) for n in (30, 300)),
        build_study("dirichlet_posterior(y)[1]", "100 categories", 300, 0.5, draw_categories),
        build_study(
            "rating_posterior(y, 100)", "a scale of 100", 300, 70, lambda rng, n: {"y": rng.integers(40, 101, n)}
        ),
        *(
            RateCheck(
                f"normal_posterior misses with no note: Pareto {tail_index}, n={n}",
                partial(measure_silent_misses, tail_index, n),
                maximum=0.07,
            )
            for tail_index in (1.16, 1.5, 2.5)
            for n in (100, 1000, 10_000)
        ),
    ]
