"""The regressions' cells of the coverage study."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection
from scipy import stats
from scipy.special import expit

from tests.statistical.study import Columns, RateCheck, Study

CLUSTER_SIZE = 10
NONZERO_FRACTION = 0.2
LOGNORMAL_MEAN, LOGNORMAL_SQUARE = math.exp(0.5), math.exp(2)


@dataclass(frozen=True)
class Model:
    """Data for y ~ x, with its true terms."""

    family: str
    data: str
    response: Callable[[np.random.Generator, np.ndarray], np.ndarray]
    intercept: float
    slope: float
    sigma: float | None = None
    has_skewed_x: bool = False
    is_clustered: bool = False

    def draw(self, generator: np.random.Generator, row_count: int) -> Columns:
        x = generator.normal(size=row_count)
        if self.is_clustered:
            x = (x + draw_cluster_effects(generator, row_count)) / math.sqrt(2)
        x = np.exp(x) if self.has_skewed_x else x
        return {"x": x, "y": self.response(generator, x).astype(float), "unit": np.arange(row_count) // CLUSTER_SIZE}

    def build_call(self) -> str:
        call = "blb_lm(" if self.family == "gaussian" else "blb_glm("
        family = "" if self.family == "gaussian" else f", family := '{self.family}'"
        cluster = ", cluster := 'unit'" if self.is_clustered else ""
        return f"{call}'sample', 'y ~ x'{family}{cluster}, group_by := ['replication'], key := 'id', seed := $seed)"


def draw_cluster_effects(generator: np.random.Generator, row_count: int) -> np.ndarray:
    """Return one normal value for each cluster."""
    return np.repeat(generator.normal(size=row_count // CLUSTER_SIZE), CLUSTER_SIZE)


def draw_correlated(generator: np.random.Generator, row_count: int) -> np.ndarray:
    """Return standard normal values, with a correlation of one half within a cluster."""
    return (draw_cluster_effects(generator, row_count) + generator.normal(size=row_count)) / math.sqrt(2)


MODELS = [
    Model("gaussian", "normal", lambda g, x: x + g.normal(size=len(x)), 0, 1, 1),
    Model(
        "gaussian",
        "lognormal",
        lambda g, x: x + g.lognormal(size=len(x)),
        LOGNORMAL_MEAN,
        1,
        math.sqrt(LOGNORMAL_SQUARE - LOGNORMAL_MEAN**2),
    ),
    Model(
        "gaussian",
        "mostly zero",
        lambda g, x: (g.random(len(x)) < NONZERO_FRACTION) * g.lognormal(size=len(x)),
        NONZERO_FRACTION * LOGNORMAL_MEAN,
        0,
        math.sqrt(NONZERO_FRACTION * LOGNORMAL_SQUARE - (NONZERO_FRACTION * LOGNORMAL_MEAN) ** 2),
    ),
    Model("gaussian", "heteroscedastic", lambda g, x: x + np.sqrt(0.5 + x * x / 2) * g.normal(size=len(x)), 0, 1, 1),
    Model(
        "gaussian",
        "heteroscedastic, lognormal x",
        lambda g, x: x + np.sqrt(x) * g.normal(size=len(x)),
        0,
        1,
        has_skewed_x=True,
    ),
    Model("gaussian", "clustered", lambda g, x: x + draw_correlated(g, len(x)), 0, 1, 1, is_clustered=True),
    Model("binomial", "balanced", lambda g, x: g.random(len(x)) < expit(x), 0, 1),
    Model("binomial", "mostly zero", lambda g, x: g.random(len(x)) < expit(x / 2 - 1.5), -1.5, 0.5),
    Model(
        "binomial",
        "clustered",
        lambda g, x: stats.norm.cdf(draw_correlated(g, len(x))) < expit(x),
        0,
        1,
        is_clustered=True,
    ),
    Model("poisson", "Poisson", lambda g, x: g.poisson(np.exp(x / 2)), 0, 0.5),
    Model("poisson", "overdispersed", lambda g, x: g.poisson(np.exp(x / 2) * g.exponential(size=len(x))), 0, 0.5),
]

FAMILY_NAMES = {"gaussian": "linear", "binomial": "logistic", "poisson": "Poisson"}
# Larger sizes take most of the time, so only the hardest cases get them. Above 512 rows the bootstrap has a sample.
LARGER_SIZES = {
    ("linear intercept", "lognormal"): [1000],
    ("linear slope", "mostly zero"): [1000],
    ("linear slope", "heteroscedastic, lognormal x"): [1000, 10_000],
    ("linear slope", "clustered"): [1000],
    ("linear sigma", "lognormal"): [1000],
    ("logistic intercept", "mostly zero"): [1000],
    ("logistic slope", "mostly zero"): [1000, 10_000],
    ("Poisson slope", "overdispersed"): [1000],
}


def compute_least_squares(*sums: np.ndarray, axis: int, term: str) -> np.ndarray:
    n, x, y, xx, xy, yy = (values.sum(axis) for values in sums)
    slope = (xy - x * y / n) / (xx - x * x / n)
    if term == "(sigma)":
        return np.sqrt((yy - y * y / n - slope * (xy - x * y / n)) / (n - 2))
    return slope if term == "x" else (y - slope * x) / n


def compute_bca_interval(
    columns: Columns, generator: np.random.Generator, term: str, unit_size: int
) -> tuple[float, float]:
    x, y = columns["x"], columns["y"]
    sums = [values.reshape(-1, unit_size).sum(axis=1) for values in (np.ones(len(x)), x, y, x * x, x * y, y * y)]
    statistic = partial(compute_least_squares, term=term)
    return stats.bootstrap(sums, statistic, paired=True, n_resamples=999, rng=generator).confidence_interval


def list_term_studies() -> Iterator[Study]:
    for model in MODELS:
        terms = {
            "intercept": ("(Intercept)", model.intercept),
            "slope": ("x", model.slope),
            "sigma": ("(sigma)", model.sigma),
        }
        for name, (term, truth) in terms.items():
            if truth is None:
                continue
            statistic = f"{FAMILY_NAMES[model.family]} {name}"
            peer = partial(compute_bca_interval, term=term, unit_size=CLUSTER_SIZE if model.is_clustered else 1)
            sizes = [200] if model.is_clustered else [30, 200]
            for n in sizes + LARGER_SIZES.get((statistic, model.data), []):
                yield Study(
                    statistic,
                    model.data,
                    n,
                    truth,
                    model.draw,
                    f"FROM {model.build_call()} WHERE term = '{term}'",
                    peer if model.family == "gaussian" else None,
                    is_discrete=model.family != "gaussian",
                )


def draw_sparse_response(generator: np.random.Generator, row_count: int, shift: float = 0) -> Columns:
    """Return a lognormal response in 5% of the rows, whatever x is."""
    is_nonzero = generator.random(row_count) < 0.05
    return {"x": shift + generator.normal(size=row_count), "y": is_nonzero * generator.lognormal(size=row_count)}


def draw_rare_baseline(generator: np.random.Generator, row_count: int) -> Columns:
    """Return calendar years as x, and a factor f whose baseline has 5 rows in each 200."""
    x = generator.uniform(2000, 2020, row_count)
    return {"x": x, "f": np.arange(row_count) % 40 > 0, "y": x - 2010 + generator.normal(size=row_count)}


def build_prediction_query(call: str, values: str) -> str:
    return f"""WITH model AS (FROM {call}, group_by := ['replication'], seed := $seed)),
        new AS (SELECT DISTINCT replication, {values} FROM sample) FROM blb_predict('new', 'model', ['replication'])"""


def list_prediction_studies() -> Iterator[Study]:
    linear = "blb_lm('sample', 'y ~ x'"
    for shift, x in [(0, 0), (0, 1), (0, 2), (100, 100)]:
        draw = partial(draw_sparse_response, shift=shift)
        query = build_prediction_query(linear, f"{x} AS x")
        yield Study(f"linear prediction at {x}", "95% zero", 200, 0.05 * LOGNORMAL_MEAN, draw, query, is_discrete=True)
    query = build_prediction_query("blb_lm('sample', 'y ~ x + f'", "2010 AS x, false AS f")
    yield Study("linear prediction at a baseline", "5 rows in it", 200, 0, draw_rare_baseline, query)
    for model in MODELS:
        call = linear if model.family == "gaussian" else f"blb_glm('sample', 'y ~ x', '{model.family}'"
        query = build_prediction_query(call + ", cluster := 'unit'" * model.is_clustered, "1 AS x")
        eta = model.intercept + model.slope
        truth = {"gaussian": eta, "binomial": expit(eta), "poisson": math.exp(eta)}[model.family]
        statistic = f"{FAMILY_NAMES[model.family]} prediction at 1"
        yield Study(statistic, model.data, 200, truth, model.draw, query, is_discrete=model.family != "gaussian")


def draw_weighted(generator: np.random.Generator, row_count: int, is_precision: bool) -> Columns:
    """Return lognormal weights, which are the errors' precisions or are independent of them."""
    x = generator.normal(size=row_count)
    weights = generator.lognormal(size=row_count)
    return {"x": x, "w": weights, "y": x + generator.normal(size=row_count) / weights ** (0.5 * is_precision)}


def draw_exposures(generator: np.random.Generator, row_count: int) -> Columns:
    x = generator.normal(size=row_count)
    exposures, weights = generator.lognormal(size=(2, row_count))
    return {"x": x, "exposure": exposures, "w": weights, "y": generator.poisson(exposures * np.exp(x - 1))}


def draw_panel(generator: np.random.Generator, row_count: int, has_trends: bool) -> Columns:
    """Return panels of 30 firms by 20 years. x and the error each have firm and year effects, and optionally trends."""
    firms = np.arange(row_count) // 20
    years = np.arange(row_count) % 20

    def draw_variable() -> np.ndarray:
        firm_effects, trends = generator.normal(size=(2, row_count // 20))[:, firms]
        year_effects = generator.normal(size=(row_count // 600, 20))[firms // 30, years]
        return firm_effects + year_effects + has_trends * trends * years / 5 + generator.normal(size=row_count)

    x = draw_variable()
    return {"firm": firms, "year": years, "x": x, "y": x + draw_variable()}


def list_design_studies() -> Iterator[Study]:
    panel = partial(draw_panel, has_trends=False)
    trending_panel = partial(draw_panel, has_trends=True)
    weighted = "blb_lm('sample', 'y ~ x', weight := 'w'"
    absorbed = "blb_lm('sample', 'y ~ x | firm + year'"
    rates = "blb_glm('sample', 'y ~ x + offset(log(exposure))', 'poisson', weight := 'w'"
    for statistic, data, n, draw, call in [
        ("weighted slope", "sampling weights", 200, partial(draw_weighted, is_precision=False), weighted),
        ("weighted slope", "precision weights", 200, partial(draw_weighted, is_precision=True), weighted),
        ("weighted Poisson slope", "with an offset", 200, draw_exposures, rates),
        ("slope with absorbed effects", "panel", 600, panel, absorbed),
        ("slope with absorbed effects", "clustered panel", 600, trending_panel, f"{absorbed}, cluster := 'firm'"),
        ("slope with two-way clusters", "panel", 600, panel, "blb_lm('sample', 'y ~ x', cluster := ['firm', 'year']"),
    ]:
        query = f"FROM {call}, group_by := ['replication'], seed := $seed) WHERE term = 'x'"
        yield Study(statistic, data, n, 1, draw, query, is_discrete="Poisson" in statistic)


def count_misses(con: DuckDBPyConnection, columns: Columns, n: int, query: str, truth: float) -> tuple[int, int]:
    """Return in how many replications, of n rows each, `query` misses the truth, and in how many it gives bounds."""
    con.register("sample", pa.table(columns | {"replication": np.arange(len(columns["y"])) // n}))
    [counts] = con.execute(
        f"SELECT countif(? NOT BETWEEN lower AND upper), count(lower) FROM ({query})", [truth]
    ).fetchall()
    con.unregister("sample")
    return counts


def measure_rare_event_coverage(
    con: DuckDBPyConnection, family: str, event_count: int, is_prediction: bool = False, replications: int = 2000
) -> float:
    """Return the coverage of a slope of 0.5, or of the prediction at x = 1. A sample with no event has no bounds."""
    generator = np.random.default_rng(event_count)
    n = 300
    x = generator.normal(size=replications * n)
    intercept = math.log(event_count / n) - 0.125
    invert_link = expit if family == "binomial" else np.exp
    means = invert_link(intercept + x / 2)
    y = generator.binomial(1, means) if family == "binomial" else generator.poisson(means)
    call = f"blb_glm('sample', 'y ~ x', '{family}'"
    query = f"FROM {call}, group_by := ['replication']) WHERE term = 'x'"
    truth = 0.5
    if is_prediction:
        query = build_prediction_query(call, "1 AS x").replace("$seed", "0")
        truth = float(invert_link(intercept + 0.5))
    miss_count, reported_count = count_misses(con, {"x": x, "y": y}, n, query, truth)
    return 1 - miss_count / reported_count


def measure_pareto_misses(con: DuckDBPyConnection, index: float, n: int, term: str) -> float:
    """Return the fraction of all replications that report an interval which misses the truth."""
    generator = np.random.default_rng(n)
    replications = 1000
    columns = {"x": generator.normal(size=replications * n), "y": generator.pareto(index, replications * n)}
    query = f"FROM blb_lm('sample', 'y ~ x', ['replication']) WHERE term = '{term}'"
    return count_misses(con, columns, n, query, 0 if term == "x" else 1 / (index - 1))[0] / replications


def list_rate_checks() -> Iterator[RateCheck]:
    for family in ("binomial", "poisson"):
        for event_count in (1, 3, 10, 30):
            measure = partial(measure_rare_event_coverage, family=family, event_count=event_count)
            data = f"{event_count} expected events: coverage of the reported intervals"
            yield RateCheck(f"{FAMILY_NAMES[family]} slope, {data}", measure, 0.935)
            if family == "binomial":
                yield RateCheck(f"logistic prediction, {data}", partial(measure, is_prediction=True), 0.935)
    for name, term, index, n in [
        ("intercept", "(Intercept)", 1.5, 200),
        ("intercept", "(Intercept)", 1.5, 2000),
        ("intercept", "(Intercept)", 2.5, 2000),
        ("slope", "x", 1.5, 200),
    ]:
        label = f"linear {name}, Pareto errors of index {index}, n={n}: intervals that miss"
        yield RateCheck(label, partial(measure_pareto_misses, index=index, n=n, term=term), maximum=0.07)


def list_studies() -> Iterator[Study | RateCheck]:
    """Return this topic's cases for the coverage study."""
    yield from list_term_studies()
    yield from list_prediction_studies()
    yield from list_design_studies()
    yield from list_rate_checks()
