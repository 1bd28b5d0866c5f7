"""Densities, tails and quantiles against R, SciPy and mpmath, in Python and in their stored forms."""

import duckdb
import mpmath
import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

from support import REFERENCE, fetch_rows, fetch_scalar, fetch_shell_rows

SHAPES = [0.01, 0.3, 1, 1.7, 12, 150, 260, 1000, 3e4]
LEVELS = [1e-12, 1e-4, 0.025, 0.3, 0.5, 0.8, 0.999, 1 - 1e-9]
# Each family's SciPy distribution, and the parameters to try.
FAMILIES = {
    "beta": (stats.beta, [(a, b) for a in SHAPES for b in SHAPES]),
    "gamma": (lambda shape, rate: stats.gamma(shape, scale=1 / rate), [(a, b) for a in SHAPES for b in (0.02, 7)]),
    "student_t": (stats.t, [(df,) for df in [*SHAPES[1:], 1e6, 1e9]]),
    "normal": (stats.norm, [(0, 1), (-40, 1e-2), (1e9, 1e8)]),
    "uniform": (lambda low, high: stats.uniform(low, high - low), [(0, 1), (-2, 0)]),
    "binomial": (stats.binom, [(n, p) for n in (1, 7, 100, 5000, 1e5) for p in (1e-6, 0.013, 0.45, 0.997)]),
    "poisson": (stats.poisson, [(rate,) for rate in (1e-6, *SHAPES)]),
}
DISCRETE = {"binomial", "poisson"}
REFERENCE_CHECKS = [
    ("qbeta", "beta_quantile(p, a, b)", "qbeta", 1e-300),
    ("pbeta", "beta_cdf(x, a, b)", "pbeta", 1e-300),
    ("pbeta", "beta_sf(x, a, b)", "upper", 1e-300),
    ("pbeta", "beta_logpdf(x, a, b)", "log_dbeta", 1e-12),
    ("dbinom", "binomial_pmf(k, n, p)", "dbinom", 1e-300),
    ("dbinom", "binomial_logpmf(k, n, p)", "log_dbinom", 1e-300),
    ("dbinom", "binomial_cdf(k, n, p)", "pbinom", 1e-300),
]
EDGES = {
    "beta_pdf(1, 3, 1)": 3,
    "beta_pdf(0, 1, 4)": 4,
    "beta_pdf(0, 0.5, 2)": np.inf,
    "beta_logpdf(1, 2, 2)": -np.inf,
    "beta_pdf(-1, 2, 2)": 0,
    "beta_cdf(-1, 2, 2)": 0,
    "beta_cdf(0, 300, 300)": 0,
    "beta_sf(7, 0.5, 0.5)": 0,
    "beta_cdf(1, 300, 300)": 1,
    "beta_quantile(0, 2, 3)": 0,
    "beta_quantile(1, 0.2, 0.1)": 1,
    "beta_quantile(0.999999, 4, 200000)": 1.0674578645e-4,
    # From mpmath. SciPy's betainc is 14% out at this point.
    "beta_cdf(0.177957319751028, 434.1217444958928, 31.976932370113165)": 1.678051314682508e-280,
    "beta_quantile(1e-200, 3, 1)": 1e-200 ** (1 / 3),
    "gamma_pdf(0, 1, 2)": 2,
    "gamma_pdf('inf'::DOUBLE, 2, 1)": 0,
    "gamma_cdf(-1, 2, 1)": 0,
    "gamma_sf('inf'::DOUBLE, 1e6, 1)": 0,
    "gamma_sf(1e300, 0.5, 1)": 0,
    "gamma_sf(700, 1, 1)": np.exp(-700),
    "gamma_quantile(0, 2, 1)": 0,
    "gamma_quantile(1, 2, 1)": np.inf,
    "normal_cdf('-inf'::DOUBLE, 0, 1)": 0,
    "normal_sf(37, 0, 1)": stats.norm.sf(37),
    "normal_quantile(1e-300, 0, 1)": stats.norm.ppf(1e-300),
    "normal_quantile(0.5000001, 0, 1)": stats.norm.ppf(0.5000001),
    "normal_quantile(0, 0, 1)": -np.inf,
    "student_t_cdf(0, 3)": 0.5,
    "student_t_cdf('inf'::DOUBLE, 3)": 1,
    "student_t_sf(1e200, 1)": 1 / (np.pi * 1e200),
    "student_t_logpdf(1e200, 1)": -np.log(np.pi) - 400 * np.log(10),
    "student_t_quantile(1e-200, 1)": -1 / (np.pi * 1e-200),
    "student_t_quantile(0.5, 3)": 0,
    "student_t_quantile(0, 3)": -np.inf,
    "student_t_quantile(1, 3)": np.inf,
    "uniform_pdf(0.2, 0, 0.2)": 5,
    "uniform_logpdf(0.39, 0, 0.2)": -np.inf,
    "uniform_cdf(9, 0, 1)": 1,
    "binomial_pmf(2.5, 10, 0.3)": 0,
    "binomial_pmf(11, 10, 0.3)": 0,
    "binomial_pmf(0, 0, 1)": 1,
    "binomial_cdf(0.9, 2, 0.5)": 0.25,
    "binomial_sf(-1, 2, 0.5)": 1,
    "binomial_quantile(0.5, 5, 0.5)": 2,
    "binomial_quantile(0.75, 2, 0.5)": 1,
    "binomial_quantile(0.3, 9, 1)": 9,
    "binomial_quantile(0.3, 0, 0.5)": 0,
    "binomial_quantile(1, 9, 0.5)": 9,
    "poisson_pmf(0, 0)": 1,
    "poisson_pmf(-1, 3)": 0,
    "poisson_cdf('inf'::DOUBLE, 3)": 1,
    "poisson_quantile(0.9, 0)": 0,
    "poisson_quantile(0, 3)": 0,
    "poisson_quantile(1, 3)": np.inf,
}


def evaluate(con, function, *columns):
    """The function of each row of the columns."""
    arrays = np.broadcast_arrays(*columns)
    con.register("inputs", pa.table({f"c{i}": array.astype(float).ravel() for i, array in enumerate(arrays)}))
    query = f"SELECT {function}({', '.join(f'c{i}' for i in range(len(arrays)))}) FROM inputs"
    return np.array(con.execute(query).fetchall(), float).reshape(arrays[0].shape)


def assert_close(actual, expected, atol=1e-300):
    np.testing.assert_allclose(np.array(actual, float), np.array(expected, float), 1e-8, atol, equal_nan=False)


@pytest.fixture(params=["python", "shell", "duckdb1.5"])
def run_query(request, installed_file):
    if request.param == "python":
        con = request.getfixturevalue("db")
        return lambda query: fetch_rows(con, query)
    return lambda query: fetch_shell_rows(installed_file, query, old=request.param == "duckdb1.5")


@pytest.mark.parametrize("name, call, column, atol", REFERENCE_CHECKS)
def test_matches_r_for_shapes_up_to_a_billion(run_query, name, call, column, atol):
    result = run_query(f"SELECT {call}::VARCHAR AS actual, {column}::VARCHAR AS expected FROM '{REFERENCE / name}.csv'")

    assert len(result) > 300
    assert_close([row["actual"] for row in result], [row["expected"] for row in result], atol)


def test_edges_and_far_tails_match_closed_forms(run_query):
    [result] = run_query("SELECT " + ", ".join(f'{call}::VARCHAR AS "{call}"' for call in EDGES))

    assert {call: float(value) for call, value in result.items()} == pytest.approx(EDGES, rel=1e-9, abs=0)


@pytest.mark.parametrize("family", FAMILIES)
def test_matches_scipy(any_db, family):
    distribution, cases = FAMILIES[family]
    parameters = np.array(cases, float).T[:, :, None]
    peer, density = distribution(*parameters), "pmf" if family in DISCRETE else "pdf"
    x = peer.ppf(LEVELS)

    assert_close(evaluate(any_db, f"{family}_quantile", LEVELS, *parameters), x)
    # SciPy stops at the smallest normal number, or overflows there.
    x = np.where(np.abs(x) < 1e-250, 1e-250 * (family in ("beta", "gamma")), x)
    for function in "cdf", "sf", density, f"log{density}":
        atol = 1e-10 if function.startswith("log") else 1e-300
        assert_close(evaluate(any_db, f"{family}_{function}", x, *parameters), getattr(peer, function)(x), atol)


@pytest.mark.parametrize("shape", [5e5, 1e9])
def test_large_gamma_and_poisson_match_mpmath_where_scipy_is_wrong(any_db, shape):
    # SciPy's gammainc is off by up to 60% in these lower tails.
    x = shape + np.array([-30, -5.5, 0.1, 8]) * shape**0.5
    with mpmath.workdps(30):

        def compute_log_density(value):
            return (shape - 1) * mpmath.log(value) - value - mpmath.loggamma(shape)

        def integrate_tail(start):
            step = np.sign(start - shape) * shape**0.5
            cuts = [start + step * sds for sds in (0, 0.1, 0.4, 1.5, 4, 10)]
            relative = mpmath.quad(
                lambda value: mpmath.exp(compute_log_density(value) - compute_log_density(start)), cuts
            )
            return abs(relative) * mpmath.exp(compute_log_density(start))

        tails, log_densities = (
            [float(integrate_tail(value)) for value in x],
            [float(compute_log_density(value)) for value in x],
        )

    assert_close(evaluate(any_db, "gamma_cdf", x[:2], shape, 1), tails[:2])
    assert_close(evaluate(any_db, "gamma_sf", x[2:], shape, 1), tails[2:])
    assert_close(evaluate(any_db, "poisson_sf", shape - 1, x[:2]), tails[:2])
    assert_close(evaluate(any_db, "gamma_pdf", x, shape, 1), np.exp(log_densities))
    assert_close(evaluate(any_db, "poisson_pmf", shape - 1, x), np.exp(log_densities))
    assert_close(evaluate(any_db, "gamma_quantile", tails[:2], shape, 1), x[:2])


@pytest.mark.parametrize("family, count", [("beta", 2), ("gamma", 2), ("student_t", 1)])
def test_stored_forms_equal_pythons_at_random_shapes_and_far_tails(db, stored_db, family, count):
    generator, size = np.random.default_rng(7), 3000
    shapes = 10 ** generator.uniform(-2, generator.choice([1, 3, 9], (count, size)))
    shapes = np.where(generator.random(shapes.shape) < 0.3, np.ceil(shapes), shapes)
    q = np.where(generator.random(size) < 0.6, generator.random(size), 10 ** -(280 ** generator.random(size)))

    x = evaluate(db, f"{family}_quantile", q, *shapes)

    assert_close(evaluate(stored_db, f"{family}_quantile", q, *shapes), x, atol=1e-290)
    x = np.where(np.abs(x) < 1e-290, 1e-290, x)
    for tail in f"{family}_cdf", f"{family}_sf":
        assert_close(evaluate(stored_db, tail, x, *shapes), evaluate(db, tail, x, *shapes), atol=1e-290)


def test_python_keeps_twelve_digits_from_the_smallest_shapes_up(db):
    generator = np.random.default_rng(5)
    (a, b), x = 10 ** generator.uniform(-9, 3.3, (2, 150)), generator.random(150)
    with mpmath.workdps(40):
        lower_tail = np.array(
            [float(mpmath.betainc(*case, regularized=True)) for case in zip(a, b, 0 * x, x, strict=True)]
        )
    is_sensitive = (lower_tail > 1e-200) & (lower_tail < 0.5) & (a > 0.01) & (b > 0.01)

    assert evaluate(db, "beta_cdf", x, a, b) == pytest.approx(lower_tail, rel=1e-12, abs=1e-290)
    assert evaluate(db, "beta_quantile", lower_tail, a, b)[is_sensitive] == pytest.approx(x[is_sensitive], rel=1e-12)
    assert is_sensitive.sum() > 10


@pytest.mark.parametrize("family", sorted(DISCRETE))
def test_a_discrete_quantile_is_the_first_count_to_reach_q(any_db, family):
    generator, size = np.random.default_rng(3), 3000
    scale = 10 ** generator.uniform(-3, 9, size)
    probability = 1 / (1 + np.exp(generator.normal(0, 6, size)))
    parameters = [np.ceil(scale), probability] if family == "binomial" else [scale]
    q = np.where(generator.random(size) < 0.6, generator.random(size), 10 ** -(280 ** generator.random(size)))

    k = evaluate(any_db, f"{family}_quantile", q, *parameters)

    assert np.all(evaluate(any_db, f"{family}_cdf", k, *parameters) >= q)
    assert np.all(evaluate(any_db, f"{family}_cdf", k - 1, *parameters) < q)


def test_the_normal_distribution_is_standard_by_default(any_db):
    query = "SELECT [normal_cdf(1), normal_sf(1), normal_pdf(1), normal_logpdf(1), normal_quantile(0.9, sd := 2)]"
    expected = [stats.norm.cdf(1), stats.norm.sf(1), stats.norm.pdf(1), stats.norm.logpdf(1), 2 * stats.norm.ppf(0.9)]

    assert fetch_scalar(any_db, query) == pytest.approx(expected)


def test_textbook_binomial(any_db):
    query = "SELECT [binomial_pmf(13, 100, 0.1), binomial_cdf(14, 100, 0.1) - binomial_cdf(12, 100, 0.1)]"

    assert fetch_scalar(any_db, query) == pytest.approx([0.074, 0.126], abs=5e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_missing_argument_gives_null(any_db, family):
    arguments = np.array([1, *FAMILIES[family][1][-1]], float)
    density = "pmf" if family in DISCRETE else "pdf"
    names = [f"c{i}" for i in range(len(arguments))]
    # Each argument is NULL in one row.
    columns = {name: [*np.where(np.arange(len(names)) == i, None, arguments[i])] for i, name in enumerate(names)}
    any_db.register("inputs", pa.table(columns))
    functions = [density, f"log{density}", "cdf", "sf"]
    calls = [f"{family}_{function}({', '.join(names)})" for function in [*functions, "quantile"]]
    calls += [f"{family}_{function}('NaN'::DOUBLE, {', '.join(names[1:])})" for function in functions]

    assert any_db.execute(f"SELECT DISTINCT unnest([{', '.join(calls)}]) FROM inputs").fetchall() == [(None,)]


@pytest.mark.parametrize(
    "call, message",
    [
        ("beta_cdf(0.5, 0, 1)", r"beta_cdf: alpha must be a positive number, from 1e-9 to 1e18; got 0\."),
        ("beta_pdf(0.5, 1, 1e19)", "beta_pdf: beta must be a positive number, from 1e-9 to 1e18"),
        ("beta_quantile(95, 1, 1)", r"beta_quantile: q must be between 0 and 1; got 95\.0\. For 5%, pass 0\.05"),
        ("gamma_logpdf(1, 1, -2)", "gamma_logpdf: rate must be a positive number; got -2"),
        ("normal_pdf(1, 0, 0)", "normal_pdf: sd must be a positive number; got 0"),
        ("normal_random('NaN'::DOUBLE, 1, 1, 1)", "normal_random: mean must be a finite number; got nan"),
        ("student_t_quantile(0.1, -1)", "student_t_quantile: df must be a positive number"),
        (
            "uniform_cdf(1, 2, 2)",
            r"uniform_cdf: low and high must be finite, with low below high; got \[2\.0, 2\.0\]",
        ),
        ("binomial_pmf(1, 2.5, 0.5)", r"binomial_pmf: n must be an integer from 0 to 1e15; got 2\.5"),
        ("binomial_sf(1, 2, 10)", "binomial_sf: p must be between 0 and 1; got 10"),
        ("poisson_cdf(1, -1)", "poisson_cdf: rate must be a number from 0 to 1e15; got -1"),
    ],
)
def test_impossible_arguments_raise(any_db, call, message):
    with pytest.raises(duckdb.Error, match=message):
        any_db.execute(f"SELECT {call}").fetchall()
