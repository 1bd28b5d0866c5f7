"""Coverage of calibration_curve's intervals, and the calibration of naive Bayes when its assumptions fail."""

from functools import partial

import numpy as np
import pyarrow as pa

from tests.statistical.study import RateCheck, Study

# Rows, and the concentration of the clusters' Beta-distributed rates: the intraclass correlation is 1 / (1 + that).
CLUSTERS = {"independent": (1, None), "clusters of 10": (10, 2), "unequal clusters": (None, 2)}


def draw_outcomes(generator, row_count, n, rate, design):
    """Draw outcomes whose mean is `rate`, from clusters that stay within one replication of `n` rows."""
    size, concentration = CLUSTERS[design]
    rows = np.arange(row_count)
    starts = rows % size == 0 if size else generator.random(row_count) < generator.beta(2, 10, row_count)
    cluster = np.cumsum(starts | (rows % n == 0)) - 1
    rates = generator.beta(rate * concentration, (1 - rate) * concentration, row_count) if concentration else rate
    return {"y": generator.random(row_count) < np.broadcast_to(rates, row_count)[cluster], "user_key": cluster}


def create_study(design, rate, n):
    """Return the coverage study of calibration_curve for `n` rows with event probability `rate`."""
    cluster = "NULL" if design == "independent" else "'user_key'"
    query = f"""WITH scored AS (SELECT *, {rate} AS p FROM sample)
        FROM calibration_curve('scored', 'y', 'p', cluster := {cluster}, group_by := ['replication'])"""
    draw = partial(draw_outcomes, n=n, rate=rate, design=design)
    return Study("calibration_curve", f"{design}, rate {rate}", n, rate, draw, query, is_discrete=True)


def measure_calibration_error(con, correlation, is_recalibrated):
    """Return the mean absolute gap between predicted and observed rates, for 8 equally correlated Gaussian features."""
    generator = np.random.default_rng(0)
    y = generator.random(20_000) < 0.25
    shared, own = generator.normal(size=len(y)), generator.normal(size=(8, len(y)))
    features = 0.6 * y + np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * own
    con.register("sample", pa.table({"y": y} | {f"x{index}": x for index, x in enumerate(features)}))
    risk = "estimate FROM blb_predict('scored', 'calibrator')" if is_recalibrated else "p FROM scored"
    [(error,)] = con.execute(f"""
        WITH scored AS MATERIALIZED (
            SELECT y, probabilities['true'] AS p, ln(p / probabilities['false']) AS log_odds
            FROM nb_cross_predict('sample', 'y')
        ),
        calibrator AS (FROM blb_glm('scored', 'y ~ log_odds')),
        risks(y, risk) AS (SELECT y, {risk})
        SELECT weighted_avg(abs(estimate - mean_score), n) FROM calibration_curve('risks', 'y', 'risk')""").fetchall()
    con.unregister("sample")
    return error


def list_studies():
    """Return this topic's cases for the coverage study."""
    studies = [create_study(design, rate, n) for design in CLUSTERS for rate in (0.02, 0.3) for n in (30, 150, 1000)]
    cases = {"independent features": (0, False), "correlation 0.7, recalibrated": (0.7, True)}
    return studies + [
        RateCheck(
            f"naive Bayes calibration error, {label}",
            partial(measure_calibration_error, correlation=correlation, is_recalibrated=is_recalibrated),
            maximum=0.015,
        )
        for label, (correlation, is_recalibrated) in cases.items()
    ]
