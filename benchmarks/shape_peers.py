"""What a Python user would run in place of each call in shape_calls.py, on columns that are already in memory.

These only give the sweep a baseline. The bench_*.py cases check that a peer's results agree with ours.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import statsmodels.api as sm
from bayesian_testing.experiments import BinaryDataTest
from scipy import integrate, optimize, special, stats
from sklearn import metrics
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.model_selection import cross_validate
from sklearn.naive_bayes import CategoricalNB, GaussianNB
from sklearn.neighbors import BallTree
from sklearn.tree import DecisionTreeClassifier

RESAMPLES = 1_000
_generator = np.random.default_rng(0)


@dataclass(frozen=True)
class Peer:
    name: str
    job: Callable[[Any], object]
    prepare: Callable[[pd.DataFrame], Any] = lambda frame: frame  # not timed
    loops: bool = False  # over the groups, since the library has no grouped form


def _create_distribution_peers(
    name: str, family: Any, draw: Any, value: str, parameters: Callable[[Any], tuple], mass: str
) -> dict:
    def create_peer(method: str, column: str) -> Peer:
        return Peer("SciPy", lambda t: getattr(family, method)(t[column], *parameters(t)), _to_arrays)

    peers = {f"{name}_{method}": create_peer(method, value) for method in (mass, f"log{mass}", "cdf", "sf")}
    draws = Peer("NumPy", lambda t: draw(*parameters(t)), lambda frame: _to_arrays(frame.fillna(1)))
    return peers | {f"{name}_quantile": create_peer("ppf", "p"), f"{name}_random": draws}


def _to_arrays(frame: pd.DataFrame) -> dict[str, np.ndarray]:
    return {name: frame[name].to_numpy() for name in frame}


def _extract_numbers(frame: pd.DataFrame) -> np.ndarray:
    """scikit-learn's estimators take no NULLs."""
    return frame.filter(regex="^(x|z|w.*)$").fillna(0).to_numpy()


def _prepare_training_data(frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return _extract_numbers(frame), frame.c.factorize()[0][:, None], frame.y.to_numpy()


def _compute_hdi(a: float, b: float) -> object:
    def compute_width(below: float) -> float:
        return special.betaincinv(a, b, below + 0.95) - special.betaincinv(a, b, below)

    return optimize.minimize_scalar(compute_width, bounds=(0, 0.05), options={"xatol": 1e-9})


def _compute_prob_greater(a: float, b: float, c: float, d: float) -> object:
    return integrate.quad(lambda p: special.betainc(c, d, special.betaincinv(a, b, p)), 0, 1, epsabs=1e-6)


def _create_bootstrap_peer(statistic: Any, *columns: str) -> Peer:
    def job(samples: list[np.ndarray]) -> object:
        options = {"n_resamples": RESAMPLES, "method": "percentile", "batch": 1 + 2**22 // (1 + len(samples[0]))}
        return len(samples[0]) > 1 and stats.bootstrap(samples, statistic, paired=True, **options)

    return Peer("SciPy", job, lambda frame: list(frame[list(columns)].dropna().to_numpy(float).T), loops=True)


def _fit_prior(t: Any) -> np.ndarray:
    def compute_loss(logs: np.ndarray) -> float:
        return -stats.betabinom.logpmf(t["k"], t["m"], *np.exp(logs)).mean()

    return np.exp(optimize.minimize(compute_loss, [0.0, 0.0], method="L-BFGS-B").x)


def _shrink_rates(t: Any) -> object:
    alpha, beta = _fit_prior(t)
    return stats.beta.interval(0.95, alpha + t["k"], beta + t["m"] - t["k"])


def _run_ab_test(frame: pd.DataFrame) -> object:
    test = BinaryDataTest()
    for arm, (won, users) in frame.groupby("c").y.agg(["sum", "size"]).iterrows():
        test.add_variant_data_agg(arm, int(users), int(won), 1, 1)
    return test.evaluate()


def _summarize_grid(frame: pd.DataFrame) -> object:
    mass = frame.groupby("x").p.sum()
    return mass @ mass.index, mass.cumsum().searchsorted(mass.sum() * np.array([0.025, 0.975]))


def _fit_naive_bayes(numbers: np.ndarray, codes: np.ndarray, y: np.ndarray) -> tuple[GaussianNB, CategoricalNB]:
    return GaussianNB().fit(numbers, y), CategoricalNB().fit(codes, y)


def _score_naive_bayes(data: tuple, models: tuple) -> object:
    joint = sum(model.predict_joint_log_proba(x) for model, x in zip(models, data, strict=False))
    return special.softmax(joint, axis=1)


def _build_design(frame: pd.DataFrame, response: str, *terms: str) -> tuple[np.ndarray, np.ndarray]:
    columns = pd.get_dummies(frame[[response, *terms]].fillna(0), drop_first=True).to_numpy(float)
    return columns[:, 0], np.column_stack([np.ones(len(frame)), columns[:, 1:]])


def _fit_stumps(numbers: np.ndarray, codes: np.ndarray, y: np.ndarray) -> object:
    stump = DecisionTreeClassifier(max_depth=1, criterion="entropy")
    return [stump.fit(column[:, None], y) for column in (*numbers.T, *codes.T)]


def _find_neighbors(frame: pd.DataFrame) -> object:
    points = np.radians(frame[["p", "z"]].dropna().to_numpy())
    return len(points) > 3 and BallTree(points, metric="haversine").query(points, 4)


def _create_looped_peer(
    name: str, job: Callable[..., object], prepare: Callable[[pd.DataFrame], tuple] = _prepare_training_data
) -> Peer:
    return Peer(name, lambda arguments: job(*arguments), prepare, loops=True)


def _create_polars_peer(job: Callable[[pl.DataFrame], object]) -> Peer:
    return Peer("Polars", job, pl.from_pandas)


def _create_aggregated_peer(finish: Callable[..., object], *aggregates: pl.Expr, by: tuple[str, ...] = ("g",)) -> Peer:
    named = {f"a{index}": aggregate for index, aggregate in enumerate(aggregates)}
    return Peer(
        "Polars, SciPy", lambda t: finish(*t.group_by(by).agg(**named).select(list(named)).to_numpy().T), pl.from_pandas
    )


def _compute_rate_interval(successes: np.ndarray, trials: np.ndarray) -> object:
    return stats.beta.interval(0.95, 1 + successes, 1 + trials - successes)


def _compute_mean_interval(n: np.ndarray, mean: np.ndarray, sd: np.ndarray) -> object:
    return stats.t.interval(0.95, n - 1, mean, sd / np.sqrt(n))


_X, _K, _NUMBERS = pl.col("x"), pl.col("k"), pl.col("^(x|z|w.*)$")
_SKLEARN = "scikit-learn"
_INFORMATION = _create_looped_peer(_SKLEARN, lambda _, codes, y: metrics.mutual_info_score(y, codes[:, 0]))

PEERS: dict[str, Peer] = {
    **_create_distribution_peers("beta", stats.beta, _generator.beta, "p", lambda t: (t["k"] + t["z"], t["m"]), "pdf"),
    **_create_distribution_peers(
        "binomial", stats.binom, _generator.binomial, "k", lambda t: (t["m"], t["z"] / 2), "pmf"
    ),
    **_create_distribution_peers(
        "gamma",
        stats.gamma,
        lambda a, _, b: _generator.gamma(a, b),
        "x",
        lambda t: (t["m"], 0, 1 / (t["z"] + 1)),
        "pdf",
    ),
    **_create_distribution_peers("normal", stats.norm, _generator.normal, "x", lambda t: (t["z"], t["m"]), "pdf"),
    **_create_distribution_peers("poisson", stats.poisson, _generator.poisson, "k", lambda t: (t["x"],), "pmf"),
    **_create_distribution_peers("student_t", stats.t, _generator.standard_t, "x", lambda t: (t["m"] + t["z"],), "pdf"),
    **_create_distribution_peers(
        "uniform",
        stats.uniform,
        lambda a, b: _generator.uniform(a, a + b),
        "x",
        lambda t: (t["z"], t["m"] - t["z"]),
        "pdf",
    ),
    "beta_hdi": Peer("SciPy", lambda t: list(map(_compute_hdi, t.x, t.m, strict=False)), pd.DataFrame.dropna),
    "beta_prob_greater": Peer(
        "SciPy", lambda t: list(map(_compute_prob_greater, t.k + 1, t.m, t.m, t.x, strict=False)), pd.DataFrame.dropna
    ),
    "beta_update": Peer("SciPy", lambda t: _compute_rate_interval(t["k"], t["m"]), _to_arrays),
    "beta_posterior": _create_aggregated_peer(_compute_rate_interval, (_X > 2).sum(), _X.count()),
    "poisson_posterior": _create_aggregated_peer(
        lambda k, n: stats.gamma.interval(0.95, k + 0.5, 0, 1 / n), _K.sum(), _K.count()
    ),
    "normal_posterior": _create_aggregated_peer(_compute_mean_interval, _X.count(), _X.mean(), _X.std()),
    "rating_posterior": _create_aggregated_peer(_compute_rate_interval, (_K % 5).sum(), 4 * _K.count()),
    "dirichlet_posterior": _create_aggregated_peer(lambda n: _compute_rate_interval(n, 3 * n), pl.len(), by=("g", "c")),
    "conditional_entropy": _INFORMATION,
    "info_gain": _INFORMATION,
    "gain_ratio": _INFORMATION,
    "independence_test": _create_looped_peer(
        "SciPy", lambda f: stats.chi2_contingency(pd.crosstab(f.c, f.y)), lambda f: (f,)
    ),
    "classification_report": _create_looped_peer(
        _SKLEARN, metrics.precision_recall_fscore_support, lambda f: (f.k.values,) * 2
    ),
    "confusion_matrix": _create_looped_peer(_SKLEARN, metrics.confusion_matrix, lambda f: (f.y.values,) * 2),
    "log_loss": _create_looped_peer(
        _SKLEARN, partial(metrics.log_loss, labels=[False, True]), lambda f: (f.y.values, f.p.fillna(0.5).values)
    ),
    "roc_auc": _create_looped_peer(_SKLEARN, metrics.roc_auc_score, lambda f: (f.y.values, f.x.fillna(0).values)),
    "ab_test": Peer("bayesian-testing", _run_ab_test, loops=True),
    "blb_mean": _create_bootstrap_peer(np.mean, "x"),
    "blb_summary": _create_bootstrap_peer(np.mean, "x"),
    "blb_sum": _create_bootstrap_peer(np.sum, "x"),
    "blb_sd": _create_bootstrap_peer(np.std, "x"),
    "blb_median": _create_bootstrap_peer(np.median, "x"),
    "blb_quantile": _create_bootstrap_peer(lambda x, axis: np.quantile(x, 0.9, axis), "x"),
    "blb_ratio": _create_bootstrap_peer(lambda x, z, axis: x.sum(axis) / z.sum(axis), "x", "z"),
    "blb_corr": _create_bootstrap_peer(lambda x, z, axis: stats.pearsonr(x, z, axis=axis).statistic, "x", "z"),
    "blb_diff": _create_bootstrap_peer(
        lambda x, y, axis: (x * y).sum(axis) / y.sum(axis) - (x * (1 - y)).sum(axis) / (1 - y).sum(axis), "x", "y"
    ),
    "beta_prior_fit": Peer("SciPy", _fit_prior, _to_arrays, loops=True),
    "eb_shrink": Peer("SciPy", _shrink_rates, _to_arrays, loops=True),
    "grid_summary": Peer("pandas", _summarize_grid, loops=True),
    "grid_posterior": _create_polars_peer(
        lambda t: t.with_columns(w=(pl.col("z") - pl.col("z").max().over("g")).exp()).with_columns(
            pl.col("w") / pl.col("w").sum().over("g")
        )
    ),
    "nb_fit": _create_looped_peer(_SKLEARN, _fit_naive_bayes),
    "nb_predict": _create_looped_peer(
        _SKLEARN,
        _score_naive_bayes,
        lambda f: (_prepare_training_data(f), _fit_naive_bayes(*_prepare_training_data(f))),
    ),
    "nb_cross_validate": _create_looped_peer(
        _SKLEARN, lambda x, _, y: cross_validate(GaussianNB(), x, y, scoring=["accuracy", "neg_log_loss"])
    ),
    "select_features": _create_looped_peer(
        _SKLEARN,
        lambda x, codes, y: SequentialFeatureSelector(GaussianNB(), n_features_to_select=1, scoring="neg_log_loss").fit(
            np.hstack([x, codes])[:100_000], y[:100_000]
        ),
    ),
    "feature_scores": _create_looped_peer(_SKLEARN, _fit_stumps),
    "screen_features": _create_looped_peer(
        "NumPy", lambda x, *_: (np.corrcoef(x.T), [len(pd.unique(column)) for column in x.T])
    ),
    "blb_lm": _create_looped_peer(
        "statsmodels", lambda y, x: sm.OLS(y, x).fit(cov_type="HC0").conf_int(), lambda f: _build_design(f, *"xzc")
    ),
    "blb_glm": _create_looped_peer(
        "statsmodels",
        lambda y, x: sm.GLM(y, x, sm.families.Binomial()).fit(cov_type="HC0").conf_int(),
        lambda f: _build_design(f, *"yx"),
    ),
    "blb_predict": _create_looped_peer(
        "statsmodels",
        lambda model: model.get_prediction(model.model.exog).conf_int(),
        lambda f: (sm.OLS(*_build_design(f, *"xzc")).fit(),),
    ),
    "blb_forest": _create_looped_peer(_SKLEARN, lambda x, _, y: RandomForestClassifier(10).fit(x[:, :2], y)),
    "forest_importance": _create_looped_peer(
        _SKLEARN,
        lambda model: model.feature_importances_,
        lambda f: (RandomForestClassifier(10).fit(_extract_numbers(f)[:1000, :2], f.y[:1000]),),
    ),
    "pca_fit": _create_looped_peer(_SKLEARN, lambda x, *_: PCA(2, svd_solver="covariance_eigh").fit(x)),
    "pca_transform": _create_looped_peer(
        _SKLEARN, lambda model, x: model.transform(x), lambda f: (PCA(2).fit(_extract_numbers(f)), _extract_numbers(f))
    ),
    "spatial_lag": Peer(_SKLEARN, _find_neighbors, loops=True),
    "bag_of_words": Peer(_SKLEARN, lambda f: TfidfVectorizer().fit_transform(f.s), loops=True),
    "standardize": _create_polars_peer(
        lambda t: t.with_columns((_NUMBERS - _NUMBERS.mean().over("g")) / _NUMBERS.std().over("g"))
    ),
    "pct_change": _create_polars_peer(lambda t: t.with_columns(change=_X.pct_change().over("g", order_by="id"))),
    "lag_embed": _create_polars_peer(
        lambda t: t.with_columns(_X.shift(lag).over("g", order_by="id").alias(f"lag{lag}") for lag in (1, 2))
    ),
}
