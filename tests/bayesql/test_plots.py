"""Plots are checked through their Axes, or the text of their SVG."""

import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.cbook import boxplot_stats
from matplotlib.figure import Figure
from sklearn import metrics

import bayesql
from bayesql import BayesqlError
from support import run_cli

ESTIMATES = """FROM (VALUES ('a', 0.2, 0.1, 0.6, 10), ('b', NULL, NULL, NULL, 0), (NULL, 0.5, NULL, NULL, 1))
               AS t(g, estimate, lower, upper, n)"""

SCORECARD = """FROM (VALUES ('spend', 'old', 9, NULL, NULL, NULL, NULL),
                           ('spend', 'new', 9, -0.1, -0.2, -0.05, 'worse'),
                           ('clicks', 'old', 9, NULL, NULL, NULL, NULL),
                           ('clicks', 'new', 9, 0.3, 0.1, 0.5, 'better'))
               AS t(metric, arm, n, lift, lift_lower, lift_upper, decision)"""


@pytest.fixture
def draw(db):
    return lambda query, kind="intervals", **options: bayesql.plot(
        db.sql(query), kind, ax=Figure().add_subplot(), **options
    )


def get_labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def get_remarks(ax):
    return [text.get_text() for text in ax.texts]


def read_svg_texts(path):
    return [element.text for element in ElementTree.parse(path).iterfind(".//{*}text")]


def test_intervals_are_drawn_as_given_and_no_row_is_hidden(draw):
    ax = draw(ESTIMATES)

    assert get_labels(ax) == ["NULL", "a", "b"]
    assert ax.collections[0].get_segments()[0].tolist() == [[0.1, 1], [0.6, 1]]
    assert ax.lines[0].get_xydata()[0].tolist() == [0.2, 1]
    assert get_remarks(ax)[:3] == ["n = 10", "n = 0, no estimate", "n = 1, no interval"]


def test_numeric_labels_are_sorted_and_terms_are_not(draw):
    numbered = "SELECT unnest([10, 9, 11]) AS {}, unnest([1, 2, 3]) AS estimate, 0 AS lower, 4 AS upper"

    assert get_labels(draw(numbered.format("hour"))) == ["9", "10", "11"]
    assert get_labels(draw(numbered.format("hour"), keep_order=True)) == ["10", "9", "11"]
    assert get_labels(draw(numbered.format("term"))) == ["10", "9", "11"]


def test_aggregate_struct_is_unnested(draw):
    ax = draw("SELECT species, island, beta_posterior(sex = 'male') FROM penguins GROUP BY ALL", by="Island")

    assert sorted(get_labels(ax)) == ["Adelie", "Chinstrap", "Gentoo"]
    assert [text.get_text() for text in ax.get_legend().texts] == ["Biscoe", "Dream", "Torgersen"]


def test_y_selects_its_own_bounds(draw):
    query = "SELECT 'b' AS arm, 5 AS estimate, 4 AS lower, 6 AS upper, 2 AS lift, 1 AS lift_lower, 3 AS lift_upper"

    assert draw(query, y="lift").collections[0].get_segments()[0][:, 0].tolist() == [1, 3]


def test_bars_start_at_zero(draw):
    ax = draw("SELECT unnest(['a', 'b']) AS g, unnest([100, 101]) AS total", "bar")

    assert ax.get_xlim()[0] == 0
    assert [bar.get_width() for bar in ax.patches] == [100, 101]


def test_beta_density_against_its_prior(draw):
    # One success on a uniform prior has the density 2x.
    posterior, prior = draw("SELECT beta_posterior(true)", "distribution", prior=(1, 1)).lines

    assert posterior.get_ydata() == pytest.approx(2 * posterior.get_xdata())
    assert prior.get_ydata() == pytest.approx(1)


def test_gamma_density_takes_a_rate(draw):
    [curve] = draw("SELECT 1 AS shape, 3 AS rate", "distribution").lines

    assert curve.get_ydata() == pytest.approx(3 * np.exp(-3 * curve.get_xdata()))


def test_narrow_posterior_is_resolved_under_a_wide_prior(draw):
    ax = draw("SELECT 5e6 AS alpha, 95e6 AS beta", "distribution", prior=(1, 1))

    assert np.trapezoid(ax.lines[0].get_ydata(), ax.lines[0].get_xdata()) == pytest.approx(1, abs=1e-3)
    assert np.ptp(ax.get_xlim()) < 0.002


def test_density_of_a_rare_rate_integrates_to_one(draw):
    [curve] = draw("SELECT beta_update(999, 300_000_000)", "distribution").lines

    assert np.trapezoid(curve.get_ydata(), curve.get_xdata()) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    "parameters", ["0.01 AS alpha, 0.01 AS beta", "0.5 AS alpha, 9 AS beta", "0.001 AS shape, 2 AS rate"]
)
def test_unbounded_density_is_drawn(draw, parameters):
    assert np.isfinite(draw(f"SELECT {parameters}", "distribution").get_ylim()).all()


def test_grid_prior_is_normalized(draw):
    posterior, prior = draw(
        "FROM (VALUES (2, 1, 0.9), (1, 3, 0.1)) AS t(value, prior, probability)", "distribution"
    ).lines

    assert posterior.get_xydata().tolist() == [[1, 0.1], [2, 0.9]]
    assert prior.get_ydata().tolist() == [0.75, 0.25]


def test_box_matches_matplotlib_statistics(db, draw):
    seats = [value for (value,) in db.execute("SELECT seats FROM planes").fetchall()]
    [expected] = boxplot_stats(seats)

    low, high, median, outliers = (line.get_xdata() for line in draw("FROM planes", "box", y="seats").lines)

    assert [*low, *high] == [expected["q1"], expected["whislo"], expected["q3"], expected["whishi"]]
    assert median[0] == expected["med"]
    assert set(outliers) == set(expected["fliers"]) != set()


def test_scatter_notes_omitted_rows(draw):
    ax = draw("SELECT range AS x, nullif(range, 7) AS y FROM range(30000)", "scatter")

    assert get_remarks(ax) == ["A random 20,000 of 29,999 points. Rows with a missing value, not drawn: 1."]
    assert ax.collections[0].get_offsets()[:, 0].mean() == pytest.approx(15_000, rel=0.02)


def test_line_is_in_order_with_a_gap_at_null(draw):
    query = "SELECT DATE '2024-01-01' + unnest([2, 0, 1]) AS day, unnest([5, 3, NULL]) AS sales"

    np.testing.assert_array_equal(draw(query, "line").lines[0].get_ydata(), [3, np.nan, 5])


def test_scorecard_has_a_row_for_each_metric_colored_by_decision(draw):
    ax = draw(SCORECARD)

    better, worse = ax.collections
    assert get_labels(ax) == ["spend", "clicks"]
    assert better.get_segments()[0].tolist() == [[0.1, 1], [0.5, 1]]
    assert worse.get_segments()[0].tolist() == [[-0.2, 0], [-0.05, 0]]
    assert better.get_color().tolist() != worse.get_color().tolist()
    assert [text.get_text() for text in ax.get_legend().texts] == ["better", "worse"]
    assert ax.get_xlabel() == "lift of new against the control"


def test_density_from_mean_and_sd_recovers_a_beta(draw):
    # Beta(2, 1) has the density 2x.
    [curve] = draw("SELECT estimate, sd, lower, upper FROM (SELECT unnest(beta_update(1, 1)))", "distribution").lines

    assert curve.get_ydata() == pytest.approx(2 * curve.get_xdata())


@pytest.mark.parametrize("value", ["bill_length_mm", "body_mass_g", "year", "(body_mass_g % 7) / 10", "1.5"])
def test_histogram_matches_numpy(db, draw, value):
    values = [x for (x,) in db.execute(f"SELECT ({value})::DOUBLE AS x FROM penguins WHERE x IS NOT NULL").fetchall()]

    counts, edges, _ = draw(f"SELECT {value} AS x FROM penguins", "histogram").patches[0].get_data()

    assert counts.tolist() == np.histogram(values, edges.round(9))[0].tolist()
    assert counts.sum() == len(values)


def test_histogram_notes_outliers_and_nulls(draw):
    ax = draw(
        "SELECT CASE range WHEN 0 THEN 1e9 WHEN 1 THEN NULL ELSE range END FROM range(1000)", "histogram", bins=10
    )

    assert get_remarks(ax) == ["Not drawn: 1 at or above 1000, 1 missing."]


@pytest.mark.slow
@pytest.mark.parametrize("x", ["range", "TIMESTAMP '2024-01-01' + INTERVAL (range) DAY"])
def test_fitted_line_matches_polyfit(draw, x):
    index = np.arange(0, 100, 2)
    expected = np.polyval(np.polyfit(index, index + index % 7, 1), [0, 98])

    query = f"SELECT {x} AS x, range % 2 AS g, range + range % 7 AS y FROM range(100)"
    ax = draw(query, "scatter", x="x", y="y", by="g", fit=True)

    assert ax.lines[0].get_ydata()[[0, -1]] == pytest.approx(expected)
    band = ax.collections[1].get_paths()[0].vertices[:, 1]
    assert band.min() < expected[0] and expected[1] < band.max()


def test_roc_and_precision_recall_curves_enclose_their_areas():
    generator = np.random.default_rng(0)
    labels = generator.random(50_000) < 0.3
    scores = labels + generator.normal(size=len(labels))
    false_positive_rate, recall, threshold = (
        column[1:] for column in metrics.roc_curve(labels, scores, drop_intermediate=False)
    )
    precision = recall * labels.sum() / (recall * labels.sum() + false_positive_rate * (~labels).sum())
    curve = pa.table(
        {"threshold": threshold, "precision": precision, "recall": recall, "false_positive_rate": false_positive_rate}
    )

    roc, steps = (bayesql.plot(curve, kind, ax=Figure().add_subplot()).lines[0] for kind in ("roc", "precision_recall"))

    assert len(roc.get_xdata()) < 2010
    assert np.trapezoid(roc.get_ydata(), roc.get_xdata()) == pytest.approx(
        metrics.roc_auc_score(labels, scores), abs=1e-3
    )
    area = np.diff(steps.get_xdata()) @ steps.get_ydata()[1:]
    assert area == pytest.approx(metrics.average_precision_score(labels, scores), abs=1e-3)


def test_calibration_curve_has_a_line_for_each_key(draw):
    query = """FROM (VALUES ('b', 1, 0.2, 0.3, 0.1, 0.5), ('a', 2, 0.9, 0.6, 0.5, 0.7), ('a', 1, 0.1, 0.2, 0.1, 0.4))
               AS t(g, bin, mean_score, estimate, lower, upper)"""

    first, second, _ = draw(query, "calibration").lines

    assert (first.get_xydata().tolist(), second.get_xydata().tolist()) == ([[0.1, 0.2], [0.9, 0.6]], [[0.2, 0.3]])


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_frame_is_accepted(frame):
    ax = bayesql.plot(frame({"g": ["a", "b"], "x": [1, 2]}), "bar", ax=Figure().add_subplot())

    assert get_labels(ax) == ["b", "a"]


def test_labels_are_escaped(db, tmp_path):
    special_texts = ["$5 to $10", r"$\frac{$", r"a\$b$", "<script>&", "_hidden"]
    query = 'SELECT unnest($1) AS "$x$ "";", unnest($1) || \'\x01\' AS "by", 1 AS y'

    bayesql.plot(db.sql(query, params=[special_texts]), "bar", by="by", title="$a^2$", output=tmp_path / "a.svg")

    texts = [text.strip() for text in read_svg_texts(tmp_path / "a.svg")]
    assert [texts.count(text) for text in special_texts] == [2] * 5
    assert {"$a^2$", '$x$ ";'} <= set(texts)


@pytest.mark.parametrize(
    ("query", "options", "message"),
    [
        (ESTIMATES, {"kind": "pie"}, "kind must be one of"),
        (ESTIMATES, {"y": "estmate"}, "no column estmate. Did you mean estimate"),
        (ESTIMATES, {"kind": "bar", "y": "g"}, "g must be numeric"),
        (ESTIMATES, {"kind": "distribution"}, "needs the columns alpha and beta"),
        (ESTIMATES, {"output": "a.gif"}, "must end in .png"),
        (ESTIMATES + " WHERE false", {}, "no rows"),
        ("SELECT 'a' AS g, 1 AS x", {}, "intervals need the columns"),
        ("SELECT species, year FROM penguins LIMIT 2", {"kind": "bar"}, "several rows have the position Adelie"),
        ("SELECT range AS g, 1 AS x FROM range(1e12::BIGINT)", {"kind": "bar"}, "more than 300 rows"),
        ("FROM planes", {"kind": "scatter", "x": "year", "y": "seats", "by": "model"}, "at most 10 groups"),
        ("FROM planes", {"kind": "line"}, "pass y"),
        ("FROM planes", {"kind": "histgram"}, "Did you mean histogram"),
        ("FROM planes", {"kind": "line", "fit": True}, "fit needs the kind scatter"),
        ("FROM planes", {"kind": "histogram", "x": "seats", "bins": 0}, "bins must be from 1"),
        ("FROM planes", {"kind": "roc"}, "takes the result of threshold_curve"),
        (SCORECARD + " WHERE decision IS NULL", {}, "Pass control"),
    ],
)
def test_invalid_request_is_rejected(draw, query, options, message):
    with pytest.raises(BayesqlError, match=message):
        draw(query, **options)


def test_missing_matplotlib_names_the_extra(db, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)

    with pytest.raises(BayesqlError, match=r"bayesql\[plot\]"):
        bayesql.plot(db.sql(ESTIMATES))


@pytest.mark.slow
def test_command_draws_a_query_and_a_table(samples_file, tmp_path):
    query = "SELECT species, blb_mean(body_mass_g) FROM penguins WHERE year = $year GROUP BY ALL"

    run_cli(
        "plot",
        "intervals",
        query,
        "--param",
        "year=2008",
        "--db",
        samples_file,
        "--output",
        tmp_path / "a.svg",
        check=True,
    )
    run_cli("plot", "line", "air_passengers", "--db", samples_file, "--output", tmp_path / "a.png", check=True)

    assert {"Adelie", "n = 50"} <= set(read_svg_texts(tmp_path / "a.svg"))
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
