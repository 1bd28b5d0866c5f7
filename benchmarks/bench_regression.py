"""blb_lm, blb_glm and blb_predict beside polars-ols, pyfixest, scikit-learn, statsmodels and NumPy.

Each peer has its data in memory, and only the textbook loops resample.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from duckdb import DuckDBPyConnection
from sklearn.linear_model import LogisticRegression
lazy import polars as pl
lazy import pyfixest

import bayesql
from benchmarks.harness import EXTRA_DATA, Result, Timing, compare_speed, time_call

ROW_COUNT = 5_000_000
PREDICTORS = ["a", "b", "c"]


def create_table(row_count: int, **level_counts: int) -> tuple[DuckDBPyConnection, pd.DataFrame]:
    """Return a connection with the table t, and its rows. Each keyword adds an integer column with that many levels."""
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(generator.normal(size=(row_count, 3)), columns=PREDICTORS)
    eta = frame.a - frame.b + frame.c / 2
    frame["y"] = 1 + eta + generator.normal(size=row_count)
    frame["won"] = (generator.logistic(size=row_count) < eta).astype(np.int8)
    for name, level_count in level_counts.items():
        frame[name] = generator.integers(level_count, size=row_count)
    con = bayesql.connect()
    con.from_df(frame).create("t")
    return con, frame


def time_fit(con: DuckDBPyConnection, call: str, order: str = "position") -> Timing:
    """Time a fit. The result has the estimates and the standard errors, of shape (2, term_count)."""
    query = f"SELECT estimate, std_error FROM {call} WHERE position IS NOT NULL ORDER BY {order}"
    return time_call(lambda: np.array(list(con.sql(query).fetchnumpy().values())))


def compare_with_polars_ols(group_count: int, at_least: float) -> Result:
    import polars_ols

    con, frame = create_table(ROW_COUNT, g=group_count)
    table = pl.from_pandas(frame)
    statistics = polars_ols.compute_least_squares(pl.col("y"), *PREDICTORS, add_intercept=True, mode="statistics")
    if group_count == 1:
        ours = time_fit(con, "blb_lm('t', 'y ~ a + b + c')")
        peer = time_call(lambda: table.select(statistics))
    else:
        ours = time_fit(con, "blb_lm('t', 'y ~ a + b + c', group_by := ['g'])", "g, position")
        peer = time_call(lambda: table.group_by("g").agg(statistics).sort("g"))
    coefficients = peer.result["statistics"].struct.field("coefficients").explode().to_numpy().reshape(-1, 4)
    np.testing.assert_allclose(ours.result[0].reshape(-1, 4), np.roll(coefficients, 1, axis=1), atol=1e-9)
    groups = f" in {group_count:,} groups" if group_count > 1 else ""
    return compare_speed(f"blb_lm, 5M rows{groups}, 3 predictors", ours, "polars-ols", peer, at_least)


def case_linear() -> Iterator[Result]:
    yield compare_with_polars_ols(1, 2)
    yield compare_with_polars_ols(10, 1)


def case_linear_groups() -> Iterator[Result]:
    yield compare_with_polars_ols(1000, 1)


def case_linear_small_groups() -> Iterator[Result]:
    yield compare_with_polars_ols(100_000, 1)


def compare_with_pyfixest(name: str, row_count: int, formula: str, cluster: str | None, **level_counts: int) -> Result:
    con, frame = create_table(row_count, **level_counts)
    ours = time_fit(con, f"blb_lm('t', '{formula}', cluster := {f"'{cluster}'" if cluster else 'NULL'})")
    peer = time_call(lambda: pyfixest.feols(formula, frame, vcov={"CRV1": cluster} if cluster else "hetero", lean=True))
    np.testing.assert_allclose(ours.result[0], peer.result.coef(), atol=1e-6)
    np.testing.assert_allclose(ours.result[1], peer.result.se(), rtol=0.05)
    return compare_speed(f"blb_lm, {row_count:,} rows, {name}", ours, "pyfixest", peer)


def case_levels() -> Iterator[Result]:
    yield compare_with_pyfixest("500 levels absorbed", 2_000_000, "y ~ a + b + c | f", None, f=500)
    yield compare_with_pyfixest("500 levels as terms", 100_000, "y ~ a + C(f)", None, f=500)


def case_absorbed() -> Iterator[Result]:
    name = "20,000 by 1,000 levels absorbed, clustered"
    yield compare_with_pyfixest(name, 2_000_000, "y ~ a + b + c | firm + day", "firm", firm=20_000, day=1000)


def case_logistic() -> Iterator[Result]:
    con, frame = create_table(ROW_COUNT)
    features = frame[PREDICTORS].to_numpy()
    ours = time_fit(con, "blb_glm('t', 'won ~ a + b + c')")
    peer = time_call(lambda: LogisticRegression(alpha=0, solver="newton-cholesky").fit(features, frame.won))
    np.testing.assert_allclose(ours.result[0, 1:], peer.result.coef_[0], rtol=2e-3)
    yield compare_speed("blb_glm, 5M rows, 3 predictors", ours, "scikit-learn, newton-cholesky", peer)


def case_predict() -> Iterator[Result]:
    con, frame = create_table(ROW_COUNT)
    con.execute("CREATE TABLE model AS FROM blb_lm('t', 'y ~ a * b')")
    model = smf.ols("y ~ a * b", frame).fit(cov_type="HC0")
    for row_count in (2_000_000, ROW_COUNT):
        con.execute(f"CREATE OR REPLACE TABLE new AS SELECT a, b, c FROM t LIMIT {row_count}")
        rows = frame[:row_count]
        ours = time_call(lambda: con.execute("SELECT avg(upper - lower) FROM blb_predict('new', 'model')").fetchall())
        peer = time_call(lambda rows=rows: np.diff(model.get_prediction(rows).conf_int()).mean())  # type: ignore[misc]
        np.testing.assert_allclose(ours.result, peer.result, rtol=1e-3)
        yield compare_speed(f"blb_predict, {row_count // 10**6}M rows", ours, "statsmodels", peer)


def run_textbook_bootstrap(
    x: np.ndarray, y: np.ndarray, fit: Callable[..., np.ndarray], subsets: int, size: int, resamples: int
) -> np.ndarray:
    """Return the root mean square of the subsets' standard errors. It refits each resample, on two threads."""
    order = np.random.default_rng(0).permutation(len(y))

    def compute_variances(subset: int) -> np.ndarray:
        generator = np.random.default_rng(subset)
        rows = order[subset * size : (subset + 1) * size]
        counts = generator.multinomial(len(y), np.full(size, 1 / size), resamples)
        return np.var([fit(x[rows], y[rows], weights) for weights in counts], axis=0)

    with ThreadPoolExecutor(2) as pool:
        return np.sqrt(np.mean(list(pool.map(compute_variances, range(subsets))), axis=0))


def case_lm() -> Iterator[Result]:
    def solve_least_squares(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        weighted = x.T * weights
        return np.linalg.solve(weighted @ x, weighted @ y)

    con, frame = create_table(30_000)
    x = sm.add_constant(frame[PREDICTORS].to_numpy())
    size = round(len(x) ** 0.7)
    ours = time_fit(con, "blb_lm('t', 'y ~ a + b + c', subsets := 10, resamples := 5000)")
    peer = time_call(lambda: run_textbook_bootstrap(x, frame.y.to_numpy(), solve_least_squares, 10, size, 500))
    np.testing.assert_allclose(ours.result[1], peer.result, rtol=0.1)
    yield compare_speed(
        "blb_lm, 30,000 rows, 10 x 5,000 resamples", ours, "NumPy loop (a tenth, scaled)", peer.scaled(10), 40
    )


def case_glm() -> Iterator[Result]:
    def fit_logistic(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return sm.GLM(y, x, sm.families.Binomial(), freq_weights=weights).fit().params

    if not (EXTRA_DATA / "spam.csv").exists():
        return
    con = bayesql.connect()
    frame = pd.read_csv(EXTRA_DATA / "spam.csv")
    con.from_df(frame).create("spam")
    x = sm.add_constant(frame[["make", "address", "all"]].to_numpy())
    y = (frame.type == "spam").to_numpy(float)
    ours = time_fit(con, "blb_glm('spam', 'type ~ make + address + all', subsets := 2, resamples := 500)")
    peer = time_call(lambda: run_textbook_bootstrap(x, y, fit_logistic, 2, len(y) // 2, 100))
    np.testing.assert_allclose(ours.result[1], peer.result, rtol=0.25)
    yield compare_speed(
        "blb_glm, spam, 2 x 500 resamples", ours, "statsmodels loop (a fifth, scaled)", peer.scaled(5), 20
    )
