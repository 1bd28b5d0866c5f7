"""Plots of posterior distributions: Beta and Gamma densities, densities from a mean and sd, and grids."""

from typing import Any

import numpy as np
from matplotlib.lines import Line2D
lazy from scipy import optimize, stats

from bayesql.errors import BayesqlError
from bayesql.plotting.canvas import COLORS, MUTED_COLOR, Canvas
from bayesql.plotting.data import (
    LABEL_SEPARATOR,
    MAX_COLORS,
    Request,
    Row,
    fetch_rows,
    get_arrays,
    reject_duplicates,
    split_series,
)

type Distribution = Any  # a frozen scipy.stats distribution

_MAX_GRID_POINTS = 200_000
_MAX_MARKED_GRID_POINTS = 120
_CURVE_POINT_COUNT = 400
_POSTERIOR_TAIL = 1e-4  # the probability beyond each end of a curve
_PRIOR_TAIL = 0.01
_PRIOR_STYLE: dict[str, Any] = {"color": MUTED_COLOR, "ls": "--", "lw": 1.2}


def draw_distributions(request: Request, canvas: Canvas) -> None:
    """Draw a curve for each posterior, in the form that the result's columns allow."""
    if request.y or request.has_columns("probability"):
        _draw_grid(request, canvas)
    elif request.has_columns("alpha", "beta"):
        _draw_densities(request, canvas, ("alpha", "beta"))
        canvas.xlabel = "probability"
    elif request.has_columns("shape", "rate"):
        _draw_densities(request, canvas, ("shape", "rate"))
        canvas.xlabel = "rate"
    elif request.has_columns("estimate", "sd", "lower", "upper"):
        if request.prior is not None:
            raise BayesqlError("plot: prior needs the columns alpha and beta, or shape and rate.")
        _draw_densities(request, canvas, ("estimate", "sd"))
        canvas.xlabel = "estimate"
        canvas.notes.append("Each curve is matched to its posterior's mean and sd.")
    else:
        raise BayesqlError(
            "plot: a distribution needs the columns alpha and beta; shape and rate; estimate, sd, lower and upper; "
            "or a grid's value and probability."
        )
    canvas.value_axis = "x"
    canvas.ax.set_ylim(bottom=0)


def _create_distribution(names: tuple[str, str], first: float, second: float) -> Distribution:
    if not (first > 0 and second > 0):
        raise BayesqlError(f"plot: {' and '.join(names)} must be positive; got {first:g} and {second:g}.")
    return stats.beta(first, second) if names[0] == "alpha" else stats.gamma(first, scale=1 / second)


def _match_moments(row: Row) -> Distribution | None:
    """Return the Beta, Gamma, lognormal or normal with the row's mean and sd that best fits its equal-tailed bounds."""
    mean, sd = row["first"], row["second"]
    if not sd > 0 or None in (row["lower"], row["upper"]):
        return None
    candidates = []
    if (concentration := mean * (1 - mean) / sd**2 - 1) > 0:
        candidates.append(stats.beta(mean * concentration, (1 - mean) * concentration))
    if mean > 0:
        log_variance = np.log1p((sd / mean) ** 2)
        candidates.append(stats.gamma((mean / sd) ** 2, scale=sd**2 / mean))
        candidates.append(stats.lognorm(np.sqrt(log_variance), scale=mean * np.exp(-log_variance / 2)))
    candidates.append(stats.norm(mean, sd))
    return min(
        candidates, key=lambda candidate: round(abs(candidate.cdf(row["lower"]) - candidate.sf(row["upper"])), 6)
    )


def _compute_range(distribution: Distribution, tail: float) -> list[float]:
    """Return the quantiles `tail` and 1 - `tail`. SciPy's ppf is wrong for a Beta such as Beta(1000, 3e8)."""
    mean = distribution.mean()
    max_distance = distribution.std() / np.sqrt(tail)  # Chebyshev's inequality
    low, high = np.clip([mean - max_distance, mean + max_distance], *distribution.support())
    return [
        optimize.brentq(lambda x, p=p: distribution.cdf(x) - p, low, high, xtol=1e-9 * max_distance)
        for p in (tail, 1 - tail)
    ]


def _draw_densities(request: Request, canvas: Canvas, names: tuple[str, str]) -> None:
    """Draw the density that the two columns `names` define for each row."""
    keys = [*request.infer_keys(), *([request.by] if request.by else [])]
    columns = {"first": names[0], "second": names[1]}
    if request.prior is None and request.has_columns(*(f"prior_{name}" for name in names)):
        columns |= {f"prior_{alias}": f"prior_{name}" for alias, name in columns.items()}
    selected = request.select(
        series=request.build_label_sql(keys),
        **{alias: request.build_number_sql(name) for alias, name in columns.items()},
        **request.build_bounds_sql("estimate"),
    )
    rows = fetch_rows(selected, MAX_COLORS, "distributions")
    reject_duplicates(rows, "series")
    posteriors = {}
    for name, [row] in split_series(rows).items():
        if None not in (row["first"], row["second"]):
            posterior = (
                _match_moments(row) if names[1] == "sd" else _create_distribution(names, row["first"], row["second"])
            )
            if posterior is not None:
                posteriors[name] = (posterior, row)
    if not posteriors:
        raise BayesqlError(f"plot: {' or '.join(names)} is NULL in every row.")
    if "lower" in rows[0]:
        canvas.notes.append("Shading marks the intervals.")
    if missing_names := [row["series"] for row in rows if row["series"] not in posteriors]:
        canvas.notes.append(f"No posterior: {', '.join(missing_names)}.")

    max_density = 0.0
    ranges = np.array([_compute_range(posterior, _POSTERIOR_TAIL) for posterior, _ in posteriors.values()])
    for color, (name, (posterior, row)), (start, stop) in zip(COLORS, posteriors.items(), ranges, strict=False):
        points = np.linspace(start, stop, _CURVE_POINT_COUNT)
        densities = posterior.pdf(points)
        canvas.legend.append((name or "posterior", canvas.ax.plot(points, densities, color=color)[0]))
        is_unbounded = np.isinf(posterior.pdf(posterior.support())).any()
        max_density = max(max_density, (densities[10:-10] if is_unbounded else densities).max())
        if row.get("lower") is not None and row.get("upper") is not None:
            interval_points = np.linspace(row["lower"], row["upper"], _CURVE_POINT_COUNT)
            canvas.ax.fill_between(interval_points, posterior.pdf(interval_points), color=color, alpha=0.2, lw=0)

    row_priors = dict.fromkeys((row.get("prior_first"), row.get("prior_second")) for _, row in posteriors.values())
    prior_parameters = [request.prior] if request.prior else [pair for pair in row_priors if None not in pair]
    _draw_priors(canvas, [_create_distribution(names, *pair) for pair in prior_parameters], ranges.min(), ranges.max())
    canvas.ax.set_ylim(top=1.05 * max_density)
    canvas.ylabel = "density"
    canvas.legend_title = LABEL_SEPARATOR.join(keys)


def _draw_priors(canvas: Canvas, priors: list[Distribution], low: float, high: float) -> None:
    """Draw the priors over the posteriors' range (low, high), extended by at most twice its width on each side."""
    if not priors:
        return
    ends = np.clip([_compute_range(prior, _PRIOR_TAIL) for prior in priors], 3 * low - 2 * high, 3 * high - 2 * low)
    points = np.linspace(min(low, ends.min()), max(high, ends.max()), _CURVE_POINT_COUNT)
    for prior in priors:
        canvas.ax.plot(points, prior.pdf(points), **_PRIOR_STYLE)
    canvas.legend.append(("prior", Line2D([], [], **_PRIOR_STYLE)))


def _draw_grid(request: Request, canvas: Canvas) -> None:
    if request.prior is not None:
        raise BayesqlError("plot: a grid's prior is its column named prior. Omit the option.")
    x = request.find_column(request.x or "value")
    y = request.find_column(request.y or "probability")
    has_prior = request.has_columns("prior") and y.lower() != "prior"
    selected = request.select(
        x=request.build_number_sql(x),
        y=request.build_number_sql(y),
        prior=request.build_number_sql("prior") if has_prior else "NULL",
        series=request.build_series_sql(),
    )
    rows = fetch_rows(selected.filter("x IS NOT NULL").order("x"), _MAX_GRID_POINTS, "grid points")
    reject_duplicates(rows, "x")
    for color, (name, series_rows) in zip(COLORS, split_series(rows).items(), strict=False):
        points, masses, prior_weights = get_arrays(series_rows, "x", "y", "prior")
        marker = "o" if len(series_rows) <= _MAX_MARKED_GRID_POINTS else ""
        canvas.legend.append((name or "posterior", canvas.ax.plot(points, masses, color=color, marker=marker, ms=3)[0]))
        canvas.ax.fill_between(points, masses, color=color, alpha=0.15, lw=0)
        if (total_weight := np.nansum(prior_weights)) > 0:
            canvas.ax.plot(points, prior_weights / total_weight, **_PRIOR_STYLE)
    if has_prior:
        canvas.legend.append(("prior", Line2D([], [], **_PRIOR_STYLE)))
    canvas.xlabel = x
    canvas.ylabel = y
    canvas.legend_title = request.by or ""
