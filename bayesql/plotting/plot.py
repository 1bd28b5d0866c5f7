"""The public plot function, which checks the options and dispatches on the kind."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

lazy import matplotlib
lazy from matplotlib.axes import Axes

from bayesql.errors import BayesqlError, suggest_name
from bayesql.files import PathLike, replace_file
lazy from bayesql.plotting import curves, distributions, estimates, rows
lazy from bayesql.plotting.canvas import STYLE, Canvas
lazy from bayesql.plotting.data import Request, to_relation

KINDS = (
    *("intervals", "scorecard", "bar", "distribution"),
    *("box", "histogram", "scatter", "line"),
    *("roc", "precision_recall", "calibration"),
)
_FILE_EXTENSIONS = (".png", ".svg", ".pdf")


def plot(
    data: Any,
    kind: str = "intervals",
    *,
    x: str | None = None,
    y: str | None = None,
    by: str | None = None,
    title: str | None = None,
    xlabel: str | None = None,
    ylabel: str | None = None,
    reference: float | None = None,
    percent: bool = False,
    keep_order: bool = False,
    prior: tuple[float, float] | None = None,
    bins: int | None = None,
    fit: bool = False,
    ax: Axes | None = None,
    output: PathLike | None = None,
) -> Axes:
    """Draw a query result or a data frame, and return Matplotlib's Axes.

    Args:
        data: A DuckDB relation, or a pandas, Polars or Arrow frame.
        kind: intervals, scorecard, bar, distribution, box, histogram, scatter, line, roc, precision_recall or
            calibration. By default, the result of ab_scorecard is drawn as a scorecard.
        x: The column of labels or positions. By default, the result's keys.
        y: The column of values. By default, estimate.
        by: A column with a color for each of its values.
        title: The text above the plot.
        xlabel: The label of the horizontal axis.
        ylabel: The label of the vertical axis.
        reference: Draw a dashed line at this value.
        percent: Format 0.25 as 25%.
        keep_order: Keep the order of the rows in intervals and bar.
        prior: The two parameters of a Beta or Gamma prior to add to a distribution.
        bins: The approximate number of bins of a histogram.
        fit: Add each group's least-squares line, with its 95% band, to a scatter plot.
        ax: The Axes to draw on.
        output: A .png, .svg or .pdf file to write.
    """
    if kind not in KINDS:
        raise BayesqlError(f"plot: kind must be one of {', '.join(KINDS)}; got {kind}.{suggest_name(kind, KINDS)}")
    if output is not None and Path(output).suffix.lower() not in _FILE_EXTENSIONS:
        raise BayesqlError(f"plot: output must end in {', '.join(_FILE_EXTENSIONS)}; got {output}.")
    for option, value, required_kind in [
        ("prior", prior, "distribution"),
        ("bins", bins, "histogram"),
        ("fit", fit or None, "scatter"),
    ]:
        if value is not None and kind != required_kind:
            raise BayesqlError(f"plot: {option} needs the kind {required_kind}; got {kind}.")
    if find_spec("matplotlib") is None:
        raise BayesqlError("plot needs Matplotlib: pip install 'bayesql[plot]'")

    request = Request(to_relation(data), x, y, by, keep_order, prior, bins, fit)
    if kind == "intervals" and y is None and request.has_columns("metric", "lift", "decision"):
        kind = "scorecard"
    draw = {
        "intervals": estimates.draw_intervals,
        "scorecard": estimates.draw_scorecard,
        "bar": estimates.draw_bars,
        "distribution": distributions.draw_distributions,
        "box": rows.draw_boxes,
        "histogram": rows.draw_histogram,
        "scatter": rows.draw_scatter,
        "line": rows.draw_lines,
        "roc": curves.draw_roc_curves,
        "precision_recall": curves.draw_precision_recall_curves,
        "calibration": curves.draw_calibration_curves,
    }[kind]
    with matplotlib.rc_context(STYLE):
        canvas = Canvas(ax, is_for_file=output is not None, is_percent=percent)
        draw(request, canvas)
        canvas.add_annotations(title, xlabel, ylabel, reference)
        if output is not None:
            with replace_file(output) as temporary_path:
                canvas.save(temporary_path)
    return canvas.ax
