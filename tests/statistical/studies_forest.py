"""Coverage of a forest's intervals for the probability of a rare class."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from tests.statistical.study import RateCheck

TRAINING_ROWS = 60_000  # over all replications
NEW_ROWS = 100  # in each replication


def measure_coverage(probability, feature_count, row_count, class_count, con):
    """The features are noise. The rare class is 0, and the others are equally likely."""
    rng = np.random.default_rng(0)
    replications = max(20, TRAINING_ROWS // row_count)
    for name, size in (("training", row_count), ("new", NEW_ROWS)):
        count = replications * size
        columns = {f"x{index}": rng.random(count) for index in range(feature_count)}
        labels = np.where(rng.random(count) < probability, 0, rng.integers(1, class_count, count))
        con.register(name, pa.table(columns | {"g": np.arange(count) // size, "y": labels}))
    return con.execute(
        f"""WITH model AS (FROM blb_forest('training', 'y ~ .', trees := 200, group_by := ['g']))
            SELECT avg(({probability} BETWEEN intervals['0'].lower AND intervals['0'].upper)::INTEGER)
            FROM blb_predict('new', 'model', group_by := ['g'])"""
    ).fetchall()[0][0]


def list_studies() -> Iterator[RateCheck]:
    """Return this topic's cases for the coverage study."""
    for cell in [
        (0.02, 1, 1000, 2),
        (0.02, 3, 1000, 2),
        (0.02, 10, 1000, 2),
        (0.005, 5, 1000, 2),
        (0.1, 1, 1000, 2),
        (0.1, 5, 1000, 2),
        (0.02, 5, 1000, 3),
        (0.02, 5, 10_000, 2),
        (0.002, 5, 10_000, 2),
    ]:
        label = "blb_forest, a {:.1%} class, {} noise features, {:,} rows, {} classes: coverage".format(*cell)
        yield RateCheck(label, partial(measure_coverage, *cell), minimum=0.935)
