"""Plots with a labeled row for each group: intervals, scorecards and bars."""

from collections.abc import Iterator
from dataclasses import replace

from matplotlib.lines import Line2D

from bayesql.errors import BayesqlError
from bayesql.plotting.canvas import COLORS, MUTED_COLOR, ROW_FILL, TEXT_COLOR, Canvas, compute_dodge
from bayesql.plotting.data import (
    LABEL_SEPARATOR,
    Request,
    Row,
    fetch_rows,
    get_arrays,
    group_rows,
    reject_duplicates,
    split_series,
)
from bayesql.udfs.core.quoting import quote_identifier

_MAX_ROWS = 300
_DECISION_COLORS = {"better": "#009E73", "non_inferior": "#0072B2", "inconclusive": "#8C8C8C", "worse": "#D55E00"}


def draw_intervals(request: Request, canvas: Canvas) -> None:
    """Draw a dot and an interval for each row."""
    value = request.infer_value()
    if not request.build_bounds_sql(value):
        raise BayesqlError(
            f"plot: intervals need the columns estimate, lower and upper, or {value}_lower and {value}_upper. "
            "For values without intervals, use the kind bar."
        )
    has_raw = value.lower() == "estimate" and request.has_columns("raw_estimate")
    extra_columns = {"raw": request.build_number_sql("raw_estimate")} if has_raw else {}
    for color, name, rows in _lay_out_rows(request, canvas, extra_columns):
        canvas.legend.append((name, _draw_interval_marks(canvas, rows, color)))
        if has_raw:
            canvas.ax.plot(*get_arrays(rows, "raw", "position"), "x", color=MUTED_COLOR, ms=4.5, mew=1)
    canvas.notes.append("Dots are estimates, and lines their intervals.")
    if has_raw:
        canvas.notes.append("Crosses are the raw estimates.")


def draw_scorecard(request: Request, canvas: Canvas) -> None:
    """Draw the lift of each arm but the control, colored by decision, from ab_scorecard or ab_test."""
    if request.by:
        raise BayesqlError(f"plot: a scorecard is colored by decision; got by={request.by}.")
    arms = request.data.filter(f"{quote_identifier(request.find_column('decision'))} IS NOT NULL").materialize()
    if not len(arms):
        raise BayesqlError("plot: decision is NULL in every row. Pass control to ab_scorecard or ab_test.")
    request = replace(request, data=arms, y=request.y or "lift", keep_order=True)
    # With one treatment, the arm belongs in the axis label and not in every row's.
    is_one_arm = request.has_columns("arm") and len(arms.project("arm").distinct()) == 1
    arm_label = f" of {arms.project('arm::VARCHAR').fetchall()[0][0]}" if is_one_arm else ""
    if is_one_arm and len(request.infer_keys()) > 1:
        request = replace(request, data=arms.project("* EXCLUDE (arm)"))

    [(_, _, rows)] = _lay_out_rows(request, canvas, {"decision": request.build_label_sql(["decision"])})
    rows_by_decision = group_rows(rows, "decision")
    for decision, color in _DECISION_COLORS.items():
        if decision in rows_by_decision:
            canvas.legend.append((decision, _draw_interval_marks(canvas, rows_by_decision[decision], color)))
    canvas.ax.axvline(0, color=MUTED_COLOR, lw=0.8, zorder=1)
    canvas.is_percent |= canvas.xlabel.lower() == "lift"
    canvas.xlabel += f"{arm_label} against the control"
    canvas.legend_title = "decision"
    canvas.notes.append("A decision allows for repeated looks and comparisons, so it is stricter than an interval.")


def draw_bars(request: Request, canvas: Canvas) -> None:
    """Draw a bar from zero for each row, with its interval if there is one."""
    for color, name, rows in _lay_out_rows(request, canvas, {}):
        positions, values, thickness = get_arrays(rows, "position", "value", "thickness")
        canvas.legend.append((name, canvas.ax.barh(positions, values, thickness, color=color, alpha=0.85)[0]))
        if "lower" in rows[0]:
            canvas.ax.hlines(positions, *get_arrays(rows, "lower", "upper"), color=TEXT_COLOR, lw=1.2)
            canvas.notes = ["Lines are intervals."]
    canvas.ax.axvline(0, color=MUTED_COLOR, lw=0.8)


def _draw_interval_marks(canvas: Canvas, rows: list[Row], color: str) -> Line2D:
    positions, values = get_arrays(rows, "position", "value")
    if "lower" in rows[0]:
        # Not errorbar(): a skewed interval need not contain its estimate.
        canvas.ax.hlines(
            positions, *get_arrays(rows, "lower", "upper"), color=color, lw=2.2, alpha=0.55, capstyle="butt"
        )
    return canvas.ax.plot(values, positions, "o", color=color, ms=5, clip_on=False)[0]


def _lay_out_rows(
    request: Request, canvas: Canvas, extra_columns: dict[str, str]
) -> Iterator[tuple[str, str, list[Row]]]:
    """Label the rows of the plot, and yield the color, name and rows of each series, with `position` set."""
    value = request.infer_value()
    keys = request.infer_keys()
    selected = request.select(
        label=request.build_label_sql(keys),
        series=request.build_series_sql(),
        value=request.build_number_sql(value),
        sort_key=quote_identifier(keys[0]) if request.is_ordinal(keys) else f"-({request.build_number_sql(value)})",
        n=request.build_number_sql("n") if request.has_columns("n") and value.lower() != "n" else "NULL",
        has_note="note IS NOT NULL" if request.has_columns("note") else "false",
        **request.build_bounds_sql(value),
        **extra_columns,
    )
    rows = fetch_rows(selected, _MAX_ROWS, "rows")
    reject_duplicates(rows, "label")
    series = split_series(rows)
    sort_keys = {
        label: [row["sort_key"] for row in label_rows if row["sort_key"] is not None]
        for label, label_rows in group_rows(rows, "label").items()
    }
    labels = list(sort_keys)
    # A model's terms are on different scales, so they are not ranked by value.
    if not (request.keep_order or "term" in keys):
        labels.sort(key=lambda label: (not sort_keys[label], min(sort_keys[label], default=0), label))

    canvas.set_row_labels(labels, len(series))
    canvas.xlabel = value
    canvas.ylabel = LABEL_SEPARATOR.join(keys)
    canvas.legend_title = request.by or ""
    for series_index, (name, series_rows) in enumerate(series.items()):
        for row in series_rows:
            row["position"] = labels.index(row["label"]) + compute_dodge(series_index, len(series))
            row["thickness"] = ROW_FILL / len(series)
            if remark := _format_remark(row):
                canvas.add_remark(row["position"], remark)
        yield COLORS[series_index], name, series_rows


def _format_remark(row: Row) -> str:
    """Return the row's sample size, and what is missing from its marks."""
    parts = [f"n = {row['n']:,.0f}"] if row["n"] is not None else []
    if row["value"] is None:
        parts.append("no estimate")
    elif row.get("lower", 0) is None or row.get("upper", 0) is None:
        parts.append("no interval")
    elif row["has_note"]:
        parts.append("see note")
    return ", ".join(parts)
