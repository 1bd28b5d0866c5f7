"""Plots of many rows: boxes, histograms, scatter plots and lines. DuckDB reduces the rows to what can be seen."""

import math

import numpy as np
from duckdb import DuckDBPyRelation
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from bayesql.errors import BayesqlError
from bayesql.plotting.canvas import COLORS, Canvas, compute_dodge
from bayesql.plotting.data import (
    LABEL_SEPARATOR,
    MAX_COLORS,
    Request,
    fetch_rows,
    get_arrays,
    group_rows,
    reject_duplicates,
    split_series,
)
from bayesql.udfs.core.quoting import quote_identifier
lazy from bayesql.functions import get_function

_MAX_BOXES = 300
_MAX_UNTHINNED_OUTLIERS = 500
_OUTLIER_PIXEL_COUNT = 2000
_MAX_BINS = 1000
_MAX_DEFAULT_BINS = 60
_HISTOGRAM_TAIL = 0.005
_QUANTILE_SAMPLE_SIZE = 100_000
_MAX_SCATTER_POINTS = 20_000
_MIN_DENSE_POINTS = 2000
_FIT_SEGMENT_COUNT = 60
_MAX_LINE_POINTS = 200_000
_MAX_MARKED_LINE_POINTS = 40


def draw_boxes(request: Request, canvas: Canvas) -> None:
    """Draw Tukey's box plot for each group: whiskers end at the farthest values within 1.5 IQR of the box."""
    value = request.infer_value()
    keys = request.infer_keys() if request.x or not request.y else []
    values = request.select(
        label=request.build_label_sql(keys),
        series=request.build_series_sql(),
        sort_key=quote_identifier(keys[0]) if request.is_ordinal(keys) else "NULL",
        y=request.build_number_sql(value),
    ).filter("y IS NOT NULL")
    quartiles = values.aggregate("label, series, quantile_cont(y, [0.25, 0.5, 0.75]) AS q", "label, series")
    lower_fence = "(2.5 * q[1] - 1.5 * q[3])"
    upper_fence = "(2.5 * q[3] - 1.5 * q[1])"
    # The column names are those that Axes.bxp reads.
    boxes = (
        values.set_alias("cells")
        .join(quartiles.set_alias("quartiles"), "label, series")
        .aggregate(
            f"""label, series, min(sort_key) AS sort_key, count(*) AS n,
            any_value(q[1]) AS q1, any_value(q[2]) AS med, any_value(q[3]) AS q3,
            least(q1, min(y) FILTER (y >= {lower_fence})) AS whislo,
            greatest(q3, max(y) FILTER (y <= {upper_fence})) AS whishi,
            list(DISTINCT y) FILTER (y NOT BETWEEN {lower_fence} AND {upper_fence}) AS fliers""",
            "label, series",
        )
    )
    rows = fetch_rows(boxes.order("sort_key, med DESC, label"), _MAX_BOXES, "boxes")
    series = split_series(rows)
    labels = list(group_rows(rows, "label"))

    canvas.set_row_labels(labels, len(series))
    canvas.notes.append("Boxes span the quartiles. Whiskers extend at most 1.5 box lengths further.")
    for series_index, (name, series_rows) in enumerate(series.items()):
        color = COLORS[series_index]
        positions = [labels.index(row["label"]) + compute_dodge(series_index, len(series)) for row in series_rows]
        for row, position in zip(series_rows, positions, strict=True):
            row["fliers"] = _thin_outliers(row["fliers"] or [])
            canvas.add_remark(position, f"n = {row['n']:,}")
        artists = canvas.ax.bxp(
            series_rows,
            positions,
            widths=0.6 / len(series),
            orientation="horizontal",
            manage_ticks=False,
            patch_artist=True,
            showcaps=False,
            boxprops={"facecolor": (color, 0.25), "edgecolor": color},
            medianprops={"color": color, "lw": 2, "solid_capstyle": "butt"},
            whiskerprops={"color": color},
            flierprops={"marker": ".", "markersize": 4, "markerfacecolor": (color, 0.5), "markeredgewidth": 0},
        )
        canvas.legend.append((name, artists["boxes"][0]))
    _set_labels(request, canvas, value, LABEL_SEPARATOR.join(keys))


def _thin_outliers(outliers: list[float]) -> list[float]:
    """Keep one of the outliers that would share a pixel."""
    values = np.sort(outliers)
    if len(values) <= _MAX_UNTHINNED_OUTLIERS:
        return list(values)
    pixels = np.round((values - values[0]) / np.ptp(values) * _OUTLIER_PIXEL_COUNT)
    return [*values[np.unique(pixels, return_index=True)[1]], values[-1]]


def draw_histogram(request: Request, canvas: Canvas) -> None:
    """Draw the count of each series in bins of equal width, each of which includes its left edge."""
    if request.bins is not None and not 1 <= request.bins <= _MAX_BINS:
        raise BayesqlError(f"plot: bins must be from 1 to {_MAX_BINS:,}; got {request.bins}.")
    name = request.find_column(request.x) if request.x else request.infer_value()
    values = request.select(x=request.build_number_sql(name), series=request.build_series_sql())
    edges = _choose_bin_edges(values, request.bins)
    bin_count = len(edges) - 1
    # The 1e-9 keeps a value such as 0.3 in the bin whose computed left edge is 0.30000000000000004.
    bin_sql = f"floor((x - {edges[0]:.17e}) / {np.ptp(edges) / bin_count:.17e} + 1e-9)"
    counts = values.project(
        f"series, CASE WHEN x IS NOT NULL THEN least(greatest({bin_sql}, -1), {bin_count})::INT END AS bin"
    )
    rows = fetch_rows(
        counts.aggregate("series, bin, count(*) AS n", "series, bin"), MAX_COLORS * (_MAX_BINS + 50), "bins"
    )

    series = split_series(rows)
    for color, (series_name, series_rows) in zip(COLORS, series.items(), strict=False):
        counts_by_bin = {row["bin"]: row["n"] for row in series_rows}
        heights = [counts_by_bin.get(index, 0) for index in range(bin_count)]
        fill = (color, 0.7 if len(series) == 1 else 0.2)
        canvas.legend.append((series_name, canvas.ax.stairs(heights, edges, fill=True, fc=fill, ec=color, lw=1.2)))
    omitted = {-1: f"below {edges[0]:g}", bin_count: f"at or above {edges[-1]:g}", None: "missing"}
    totals = {text: sum(row["n"] for row in rows if row["bin"] == index) for index, text in omitted.items()}
    if any(totals.values()):
        canvas.notes.append(f"Not drawn: {', '.join(f'{total:,} {text}' for text, total in totals.items() if total)}.")
    canvas.value_axis = "x"
    _set_labels(request, canvas, name, "count")


def _choose_bin_edges(values: DuckDBPyRelation, bin_count: int | None) -> np.ndarray:
    """Return round edges. They leave out a tail that is over twice as wide as the central 99% of the values."""
    [(count, minimum, maximum, is_integer)] = values.aggregate(
        "count(x), min(x), max(x), bool_and(x = floor(x))"
    ).fetchall()
    if not count:
        raise BayesqlError("plot: there are no values to draw.")
    step = count // _QUANTILE_SAMPLE_SIZE + 1  # exact quantiles would hold every value in memory
    sample = values.filter("x IS NOT NULL").project("x, row_number() OVER () AS number").filter(f"number % {step} = 0")
    [((low, high),)] = sample.aggregate(f"quantile_disc(x, [{_HISTOGRAM_TAIL}, {1 - _HISTOGRAM_TAIL}])").fetchall()
    max_tail_width = 2 * (high - low) or math.inf
    start = minimum if low - minimum <= max_tail_width else low
    stop = maximum if maximum - high <= max_tail_width else high
    bin_count = bin_count or min(math.ceil(3 * count ** (1 / 3)), _MAX_DEFAULT_BINS)
    ticks = np.asarray(
        MaxNLocator(bin_count, steps=[1, 2, 5, 10]).tick_values(start, stop if stop > start else start + 1)
    )
    width = ticks[1] - ticks[0]
    if is_integer and width <= 1:
        return np.arange(start - 0.5, stop + 1)
    first_index, last_index = np.floor(np.array([start, stop]) / width + 1e-9)
    return np.asarray(np.arange(first_index, last_index + 2) * width)


def draw_scatter(request: Request, canvas: Canvas) -> None:
    """Draw the points, or a random sample of them, and with `fit` each series' line."""
    x, y = _infer_axes(request)
    all_points = request.select(
        x=request.build_position_sql(x), y=request.build_number_sql(y), series=request.build_series_sql()
    )
    is_complete = "x IS NOT NULL AND y IS NOT NULL"
    [(total_count, complete_count)] = all_points.aggregate(f"count(*), count(*) FILTER ({is_complete})").fetchall()
    points = all_points.filter(is_complete)
    # In a random order, no series is always on top.
    shuffled = points.project("*, hash(hash(row_number() OVER ())) AS sort_key").order("sort_key")
    rows = fetch_rows(shuffled.limit(_MAX_SCATTER_POINTS), _MAX_SCATTER_POINTS, "points")
    colors = dict(zip(split_series(rows), COLORS, strict=False))

    is_dense = len(rows) > _MIN_DENSE_POINTS
    canvas.ax.scatter(
        [row["x"] for row in rows],
        [row["y"] for row in rows],
        c=[colors[row["series"]] for row in rows],
        s=7 if is_dense else 22,
        alpha=(0.35 if is_dense else 0.75) * (0.6 if request.fit else 1),
        linewidths=0,
        rasterized=is_dense,
    )
    canvas.legend += [(name, Line2D([], [], marker="o", ls="", color=color)) for name, color in colors.items()]
    if request.fit:
        _draw_fitted_lines(canvas, points, colors, request.is_temporal(x))
    if len(rows) < complete_count:
        canvas.notes.append(f"A random {len(rows):,} of {complete_count:,} points.")
    if complete_count < total_count:
        canvas.notes.append(f"Rows with a missing value, not drawn: {total_count - complete_count:,}.")
    _set_labels(request, canvas, x, y)


def _draw_fitted_lines(canvas: Canvas, points: DuckDBPyRelation, colors: dict[str, str], is_temporal: bool) -> None:
    """Draw blb_predict's estimate and interval, from a blb_lm fit to all of each series' points."""
    if is_temporal:
        points = points.project("* REPLACE (epoch(x) AS x)")
    model = get_function("blb_lm")(points, "y ~ x", group_by=["series"])
    grid = points.aggregate("series, min(x) AS low, max(x) AS high", "series").project(
        f"series, low + (high - low) * unnest(range({_FIT_SEGMENT_COUNT + 1})) / {_FIT_SEGMENT_COUNT} AS x"
    )
    predictions = get_function("blb_predict")(grid.materialize(), model, group_by=["series"])
    rows_by_series = group_rows(predictions.order("x").to_dicts(), "series")
    canvas.notes.append("Lines are least-squares fits to all rows, with 95% bands for the mean.")
    for name, color in colors.items():
        x, estimates, lower, upper = get_arrays(rows_by_series[name], "x", "estimate", "lower", "upper")
        if is_temporal:
            x = (x * 1e6).astype("datetime64[us]")
        canvas.ax.plot(x, estimates, color=color, lw=1.8)
        canvas.ax.fill_between(x, lower, upper, color=color, alpha=0.2, lw=0)
        if np.isnan(lower).all():
            canvas.notes.append(f"No band for {name or 'the line'}.")


def draw_lines(request: Request, canvas: Canvas) -> None:
    """Draw a line for each series in the order of x, with a gap at each NULL, and a band if there are intervals."""
    x, y = _infer_axes(request)
    bounds = request.build_bounds_sql(y)
    selected = request.select(
        x=request.build_position_sql(x), y=request.build_number_sql(y), series=request.build_series_sql(), **bounds
    )
    rows = fetch_rows(selected.filter("x IS NOT NULL").order("x"), _MAX_LINE_POINTS, "points")
    reject_duplicates(rows, "x")
    for color, (name, series_rows) in zip(COLORS, split_series(rows).items(), strict=False):
        positions = np.array([row["x"] for row in series_rows])
        [values] = get_arrays(series_rows, "y")
        is_present = np.pad(~np.isnan(values), 1)
        is_isolated = ~is_present[:-2] & ~is_present[2:]  # a value between two gaps is invisible without a marker
        is_marked = is_present[1:-1] & (is_isolated | (len(series_rows) <= _MAX_MARKED_LINE_POINTS))
        [line] = canvas.ax.plot(positions, values, color=color, lw=1.6, marker="o", ms=3.5, markevery=list(is_marked))
        canvas.legend.append((name, line))
        if bounds:
            lower, upper = get_arrays(series_rows, "lower", "upper")
            canvas.ax.fill_between(positions, lower, upper, color=color, alpha=0.18, lw=0)
    if bounds:
        canvas.notes.append("Bands join the pointwise intervals.")
    _set_labels(request, canvas, x, y)


def _infer_axes(request: Request) -> tuple[str, str]:
    y = request.infer_value()
    keys = request.infer_keys()
    if len(keys) != 1:
        raise BayesqlError("plot: pass x, the column of the horizontal axis, and by for a column of groups.")
    return keys[0], y


def _set_labels(request: Request, canvas: Canvas, xlabel: str, ylabel: str) -> None:
    canvas.xlabel = xlabel
    canvas.ylabel = ylabel
    canvas.legend_title = request.by or ""
