"""Plots that evaluate a classifier, from the results of threshold_curve and calibration_curve."""

from collections.abc import Iterator

from bayesql.errors import BayesqlError
from bayesql.plotting.canvas import COLORS, MUTED_COLOR, Canvas
from bayesql.plotting.data import LABEL_SEPARATOR, Request, Row, fetch_rows, get_arrays, reject_duplicates, split_series

_MAX_POINTS = 200_000
_CELLS_PER_AXIS = 1000
_AXIS_LIMITS = (-0.02, 1.02)


def draw_roc_curves(request: Request, canvas: Canvas) -> None:
    """Draw recall against the false positive rate for each group."""
    for color, name, rows in _fetch_threshold_curves(request, canvas, "false_positive_rate", "recall"):
        x, y = get_arrays([{"x": 0, "y": 0}, *rows], "x", "y")
        canvas.legend.append((name, canvas.ax.plot(x, y, color=color, lw=1.6)[0]))
    _draw_diagonal(canvas, "The dashed line is a random ranking.")
    _format_unit_square(canvas, "false positive rate", "true positive rate (recall)")


def draw_precision_recall_curves(request: Request, canvas: Canvas) -> None:
    """Draw precision against recall for each group, as the steps that average precision sums."""
    for color, name, rows in _fetch_threshold_curves(request, canvas, "recall", "precision"):
        x, y = get_arrays([rows[0] | {"x": 0}, *rows], "x", "y")
        canvas.legend.append((name, canvas.ax.plot(x, y, color=color, lw=1.6, drawstyle="steps-pre")[0]))
        if x[-1] == 1:
            canvas.ax.axhline(y[-1], color=color, ls=":", lw=1)
            canvas.notes = ["A dotted line is the precision at the lowest threshold."]
    _format_unit_square(canvas, "recall", "precision")


def draw_calibration_curves(request: Request, canvas: Canvas) -> None:
    """Draw the observed rate, with its interval, against the mean score of each bin."""
    keys = _infer_group_keys(request, "calibration_curve", "bin", "mean_score")
    selected = request.select(
        series=request.build_label_sql(keys),
        x=request.build_number_sql("mean_score"),
        **{name: request.build_number_sql(name) for name in ("estimate", "lower", "upper")},
    )
    rows = fetch_rows(selected.filter("x IS NOT NULL").order("x"), _MAX_POINTS, "bins")
    reject_duplicates(rows, "x")
    for color, (name, series_rows) in zip(COLORS, split_series(rows).items(), strict=False):
        x, estimates, lower, upper = get_arrays(series_rows, "x", "estimate", "lower", "upper")
        canvas.ax.vlines(x, lower, upper, color=color, lw=2.2, alpha=0.45)
        canvas.legend.append((name, canvas.ax.plot(x, estimates, color=color, lw=1.2, marker="o", ms=4.5)[0]))
    canvas.legend_title = LABEL_SEPARATOR.join(keys)
    _draw_diagonal(canvas, "The dashed line is perfect calibration. Vertical lines are intervals.")
    _format_unit_square(canvas, "mean score", "observed rate")


def _infer_group_keys(request: Request, producer: str, *first_columns: str) -> list[str]:
    """Return by, or else the columns before `first_columns`, which start the result of the function `producer`."""
    if request.x or request.y or not request.has_columns(first_columns[-1]):
        raise BayesqlError(f"plot: this kind takes the result of {producer}, with no x or y.")
    names = [name.lower() for name in request.data.columns]
    key_count = min(names.index(name) for name in first_columns if name in names)
    return [request.by] if request.by else request.data.columns[:key_count]


def _fetch_threshold_curves(request: Request, canvas: Canvas, x: str, y: str) -> Iterator[tuple[str, str, list[Row]]]:
    """Yield each group's color, name and points, by descending threshold, with one point for each cell of a grid."""
    keys = _infer_group_keys(request, "threshold_curve", "threshold")
    points = request.select(
        series=request.build_label_sql(keys),
        threshold="threshold",
        x=request.build_number_sql(x),
        y=request.build_number_sql(y),
    ).filter("x IS NOT NULL AND y IS NOT NULL")
    cells = points.aggregate(
        "series, min(threshold) AS threshold, unnest(arg_min({'x': x, 'y': y}, threshold))",
        f"series, round(x * {_CELLS_PER_AXIS}), round(y * {_CELLS_PER_AXIS})",
    )
    rows = fetch_rows(cells.order("threshold DESC"), _MAX_POINTS, "points")
    reject_duplicates(rows, "threshold")
    canvas.legend_title = LABEL_SEPARATOR.join(keys)
    for color, (name, series_rows) in zip(COLORS, split_series(rows).items(), strict=False):
        yield color, name, series_rows


def _draw_diagonal(canvas: Canvas, note: str) -> None:
    canvas.ax.plot([0, 1], [0, 1], color=MUTED_COLOR, ls="--", lw=1, zorder=1)
    canvas.notes.append(note)


def _format_unit_square(canvas: Canvas, xlabel: str, ylabel: str) -> None:
    canvas.ax.set(xlim=_AXIS_LIMITS, ylim=_AXIS_LIMITS, aspect="equal")
    canvas.ax.grid(axis="x")
    canvas.xlabel = xlabel
    canvas.ylabel = ylabel
