"""Coverage of the bootstrap aggregates and blb_summary. Every truth is a closed form."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import product

import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection
from scipy import optimize, stats

from tests.statistical.study import Columns, RateCheck, Study

CLUSTER_SIZE = 5
BUYER_FRACTION = 0.05
PEER_RESAMPLES = 1000
# A bound that is NULL because the true value may not exist stands for infinity. Any other NULL bound is a miss.
READ_HEAVY_TAILS_AS_UNBOUNDED = """
    SELECT * REPLACE (
        coalesce(lower, CASE WHEN note LIKE '%too heavy%' THEN '-inf'::DOUBLE END) AS lower,
        coalesce(upper, CASE WHEN note LIKE '%too heavy%' THEN 'inf'::DOUBLE END) AS upper
    ) FROM ({query})"""


@dataclass(frozen=True)
class Population:
    draw: Callable[[np.random.Generator, int], np.ndarray]
    mean: float
    sd: float
    cdf: Callable[[float], float]

    def compute_quantile(self, q: float) -> float:
        return 0.0 if self.cdf(0) >= q > self.cdf(-1e-12) else optimize.brentq(lambda x: self.cdf(x) - q, -50, 50)


def _draw_clustered(generator: np.random.Generator, rows: int) -> np.ndarray:
    return (np.repeat(generator.normal(size=rows // CLUSTER_SIZE), CLUSTER_SIZE) + generator.normal(size=rows)) / 2**0.5


LOGNORMAL = stats.lognorm(1)
POPULATIONS = {
    "normal": Population(lambda generator, rows: generator.normal(1, 1, rows), 1, 1, stats.norm(1).cdf),
    "lognormal": Population(
        lambda generator, rows: generator.lognormal(size=rows), LOGNORMAL.mean(), LOGNORMAL.std(), LOGNORMAL.cdf
    ),
    "mostly zero": Population(
        lambda generator, rows: generator.lognormal(size=rows) * (generator.random(rows) < BUYER_FRACTION),
        BUYER_FRACTION * LOGNORMAL.mean(),
        math.sqrt(BUYER_FRACTION * LOGNORMAL.moment(2) - (BUYER_FRACTION * LOGNORMAL.mean()) ** 2),
        lambda x: (1 - BUYER_FRACTION) * (x >= 0) + BUYER_FRACTION * LOGNORMAL.cdf(x),
    ),
    # A quarter of the rows are treated, and have three times the others' standard deviation.
    "heteroscedastic": Population(
        lambda generator, rows: generator.normal(size=rows),
        0,
        math.sqrt(3),
        lambda x: 0.75 * stats.norm.cdf(x) + 0.25 * stats.norm.cdf(x / 3),
    ),
    "clustered": Population(_draw_clustered, 0, 1, stats.norm.cdf),
}


def draw_columns(data: str, arguments: str, generator: np.random.Generator, rows: int) -> Columns:
    """x; treated, with no effect; visits, from 1 to 3; and y, which is x plus noise of the same standard deviation."""
    population = POPULATIONS[data]
    columns = {"x": population.draw(generator, rows)}
    size = CLUSTER_SIZE if data == "clustered" else 1
    if data == "heteroscedastic" or "treated" in arguments:
        columns["treated"] = np.repeat(
            generator.random(rows // size) < (0.25 if data == "heteroscedastic" else 0.5), size
        )
    if data == "heteroscedastic":
        columns["x"] *= 1 + 2 * columns["treated"]
    if "visits" in arguments:
        columns["visits"] = generator.integers(1, 4, rows).astype(float)
    if ", y" in arguments:
        columns["y"] = columns["x"] + population.sd * generator.normal(size=rows)
    if data == "clustered":
        columns["user_id"] = np.arange(rows) // size
    return columns


def _compute_corr(x: np.ndarray, y: np.ndarray, axis: int) -> np.ndarray:
    return ((x * y).mean(axis) - x.mean(axis) * y.mean(axis)) / (x.std(axis) * y.std(axis))


def _compute_diff(x: np.ndarray, treated: np.ndarray, axis: int) -> np.ndarray:
    return (x * treated).sum(axis) / treated.sum(axis) - (x * (1 - treated)).sum(axis) / (1 - treated).sum(axis)


# The call's arguments, the truth for a population and n, and the statistic as SciPy takes it.
STATISTICS = {
    "mean": ("x", lambda population, _: population.mean, np.mean),
    "sum": ("x", lambda population, n: n * population.mean, np.sum),
    "sd": ("x", lambda population, _: population.sd, partial(np.std, ddof=1)),
    "median": ("x", lambda population, _: population.compute_quantile(0.5), np.median),
    "quantile": ("x, 0.9", lambda population, _: population.compute_quantile(0.9), partial(np.quantile, q=0.9)),
    "ratio": ("x, visits", lambda population, _: population.mean / 2, lambda x, y, axis: x.sum(axis) / y.sum(axis)),
    "corr": ("x, y", lambda *_: 0.5**0.5, _compute_corr),
    "diff": ("x, treated", lambda *_: 0, _compute_diff),
}


def compute_scipy_bca(statistic: str, columns: Columns, generator: np.random.Generator) -> tuple[float, float]:
    """Resamples rows, or clusters where there are any."""
    arguments, _, function = STATISTICS[statistic]
    size = CLUSTER_SIZE if "user_id" in columns else 1
    units = [columns[name].reshape(-1, size).astype(float) for name in arguments.split(", ") if name in columns]

    def compute_statistic(indices: np.ndarray, axis: int) -> np.ndarray:
        return function(*(values[indices].reshape(*indices.shape[:-1], -1) for values in units), axis=-1)

    all_indices = (np.arange(len(units[0])),)
    return stats.bootstrap(
        all_indices, compute_statistic, n_resamples=PEER_RESAMPLES, batch=200, rng=generator
    ).confidence_interval


def build_study(statistic: str, data: str, n: int, replications: int = 2000, table_form: bool = False) -> Study:
    """Return the coverage study of `statistic` on samples of `n` rows from the population named `data`."""
    arguments, truth, _ = STATISTICS[statistic]
    options = "seed := $seed" + (", cluster := {user_id}" if data == "clustered" else "")
    options += ", fixed_count := true" if statistic == "sum" else ""
    if table_form:
        second = arguments.partition(", ")[2]
        options += {"": "", "0.9": ", q := 0.9"}.get(second, f", other := '{second}'")
        call = f"blb_summary('sample', 'x', '{statistic}', group_by := ['replication'], {options})"
        query = "FROM " + call.format(user_id="'user_id'")
    else:
        call = f"blb_{statistic}({arguments}, {options})"
        query = f"SELECT replication, unnest({call.format(user_id='user_id')}) FROM sample GROUP BY replication"
    return Study(
        f"summary of {statistic}" if table_form else statistic,
        data,
        n,
        truth(POPULATIONS[data], n),
        partial(draw_columns, data, arguments),
        READ_HEAVY_TAILS_AS_UNBOUNDED.format(query=query),
        partial(compute_scipy_bca, statistic),
        replications,
        # These quantiles are exactly 0, and so is the difference where nobody bought: a fifth of samples of 30.
        is_discrete=data == "mostly zero" and (statistic in ("median", "quantile") or (statistic, n) == ("diff", 30)),
    )


def build_random_count_study(data: str, expected_count: int, is_clustered: bool = False) -> Study:
    """Return the study of a total of a Poisson number of orders, or of clusters of two. The other rows are NULL."""
    size = 2 if is_clustered else 1
    unit_count = 2 * expected_count + 20

    def draw_orders(generator: np.random.Generator, row_count: int) -> Columns:
        users = np.arange(row_count) // size
        counts = generator.poisson(expected_count, row_count // (size * unit_count))
        x = generator.lognormal(size=row_count) if data == "lognormal" else generator.choice([49.0, 51.0], row_count)
        return {"x": x, "user_id": users, "is_order": users % unit_count < counts[users // unit_count]}

    call = f"blb_sum(CASE WHEN is_order THEN x END, seed := $seed{', cluster := user_id' if is_clustered else ''})"
    return Study(
        "sum of a random count",
        f"{data}, {expected_count:,} {'clusters' if is_clustered else 'rows'} expected",
        size * unit_count,
        size * expected_count * (LOGNORMAL.mean() if data == "lognormal" else 50),
        draw_orders,
        f"SELECT replication, unnest({call}) FROM sample GROUP BY replication",
        is_discrete=data != "lognormal" and expected_count < 100,  # the total is almost a multiple of 50
    )


@cache
def measure_pareto_rates(con: DuckDBPyConnection, call: str, truth: float, index: float, n: int) -> tuple[float, ...]:
    """Return the fractions of intervals that cover `truth`, that miss it with no note, and that have a NULL bound."""
    replications = min(2000, 10_000_000 // n)
    generator = np.random.default_rng([n, round(100 * index)])
    ids = np.arange(replications * n)
    con.register("sample", pa.table({"x": np.exp(generator.exponential(1 / index, len(ids))), "id": ids}))
    query = f"SELECT unnest({call})) FROM (SELECT *, id // {n} AS replication FROM sample)"
    [rates] = con.execute(
        f"""SELECT avg(is_covered::INT), avg((NOT is_covered AND note IS NULL)::INT), avg(isinf(upper - lower)::INT)
            FROM (
                SELECT *, (? BETWEEN lower AND upper) IS TRUE AS is_covered
                FROM ({READ_HEAVY_TAILS_AS_UNBOUNDED.format(query=query + " GROUP BY replication")})
            )""",
        [truth],
    ).fetchall()
    con.unregister("sample")
    return rates


def build_pareto_checks(index: float, n: int, statistic: str = "mean") -> list[RateCheck]:
    """Return the checks of a statistic of Pareto data, whose variance is infinite up to an `index` of 2."""
    mean = index / (index - 1)
    call, truth = {
        "mean": ("blb_mean(x", mean),
        "sum": ("blb_sum(x, fixed_count := true", n * mean),
        "ratio": ("blb_ratio(x, 1 + 2 * (id % 2)", mean / 2),
        "diff, 1 in 10 treated": ("blb_diff(x, id % 10 = 0", 0),
        "clustered mean": ("blb_mean(x, cluster := id // 2", mean),
    }[statistic]
    label = f"{statistic}, Pareto {index}, n={n}"
    return [
        RateCheck(
            f"{label}: covered",
            lambda con: measure_pareto_rates(con, call, truth, index, n)[0],
            minimum=0.8 if index < 1.5 else 0.9,
        ),
        RateCheck(
            f"{label}: missed with no note",
            lambda con: measure_pareto_rates(con, call, truth, index, n)[1],
            maximum=0.07,
        ),
        RateCheck(
            f"{label}: a NULL bound",
            lambda con: measure_pareto_rates(con, call, truth, index, n)[2],
            maximum=0.5 if index < 1.5 else 0.2,
        ),
    ]


def measure_tail_widening(data: str, n: int, con: DuckDBPyConnection) -> float:
    """Return the fraction by which the fitted tail widens a mean's interval, on average."""
    ids = np.arange(1_000_000)
    con.register("sample", pa.table({"x": getattr(np.random.default_rng(n), data)(size=len(ids)), "id": ids}))
    [(widening,)] = con.execute(
        f"""SELECT sum(extension) / sum(width - extension) FROM (
                SELECT abs(_bq_compute_tail_extension(_bq_fit_tail(
                        {n}, avg(x), {n} * var_pop(x), skewness(x), max(x, 33), min(x, 33)
                    ))) / {n} AS extension,
                    blb_mean(x).upper - blb_mean(x).lower AS width
                FROM sample GROUP BY id // {n}
            )"""
    ).fetchall()
    con.unregister("sample")
    return widening


def measure_stored_difference(study: Study, con: DuckDBPyConnection) -> float:
    """Return the difference in coverage between the stored and the resampled form, on the same data."""
    with con.cursor() as stored:
        return abs(study.measure_coverage(stored, study.replications) - study.measure_coverage(con, study.replications))


def list_studies() -> Iterator[Study | RateCheck]:
    """Return this topic's cases for the coverage study."""
    for n, statistic, data in product((30, 150, 1000, 5000), STATISTICS, POPULATIONS):
        if (data, n) != ("clustered", 30):  # 150 rows are 30 clusters
            study = build_study(statistic, data, n)
            yield study
            if n <= 150 and statistic not in ("median", "quantile"):  # the two forms of a quantile are equal
                label = f"stored less resampled coverage, {study.label}"
                yield RateCheck(label, partial(measure_stored_difference, study), maximum=0.01)
    for data in ("mostly zero", "clustered"):
        yield build_study("mean", data, 100_000, table_form=True)
    yield build_study("mean", "mostly zero", 1_000_000, replications=1000)
    for data, expected_count in product(("49 or 51", "lognormal"), (20, 200, 2500)):
        yield build_random_count_study(data, expected_count)
    yield build_random_count_study("lognormal", 200, is_clustered=True)
    for index, n in product((1.16, 1.5, 2, 2.5), (100, 1000, 10_000)):
        yield from build_pareto_checks(index, n)
    for statistic in ("sum", "ratio", "diff, 1 in 10 treated", "clustered mean"):
        yield from build_pareto_checks(1.5, 1000, statistic)
    for data, n in product(("normal", "exponential"), (100, 1000, 10_000)):
        yield RateCheck(f"mean, {data}, n={n}: wider by", partial(measure_tail_widening, data, n), maximum=0.02)
