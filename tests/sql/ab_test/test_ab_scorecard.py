"""Ratio, adjusted, capped and quantile metrics, the decision column, shrinkage, and ab_scorecard."""

import json
import re

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

from support import approx_nested, fetch_rows, fetch_shell_rows, get_extra_data

pytestmark = pytest.mark.slow


@pytest.fixture
def users(db):
    """Register the table users, and return its columns for the control and for the treatment."""
    rng = np.random.default_rng(0)
    arm = np.arange(6000) % 2
    past = rng.normal(50, 10, len(arm))
    visits = 1 + rng.poisson(3, len(arm))
    columns = {"arm": arm, "past": past, "visits": visits, "spend": visits * (past + rng.normal(arm, 5))}
    db.register("users", pa.table(columns | {"bought": rng.random(len(arm)) < 0.3}))
    return [{name: values[arm == index] for name, values in columns.items()} for index in (0, 1)]


def compare_spend(db, options):
    return fetch_rows(db, f"FROM ab_test('users', 'arm', 'spend', control := 0, {options})")


def assert_is_students_interval(row, values, common_std_error=0):
    std_error = np.hypot(stats.sem(values), common_std_error)
    expected = values.mean(), *stats.t(len(values) - 1, values.mean(), std_error).interval(0.95)
    assert (row["estimate"], row["lower"], row["upper"]) == pytest.approx(expected, rel=1e-9)


def linearize(spend, visits):
    ratio = spend.sum() / visits.sum()
    return ratio + (spend - ratio * visits) / visits.mean()


def test_a_ratio_has_the_delta_method_interval(db, users):
    for row, arm in zip(compare_spend(db, "per := 'visits'"), users, strict=True):
        assert_is_students_interval(row, linearize(arm["spend"], arm["visits"]))
        assert row["n"] == 3000


@pytest.mark.parametrize("is_ratio", [False, True])
@pytest.mark.parametrize("cap", [1, 0.9])
def test_a_covariate_a_cap_and_a_ratio_combine(db, users, is_ratio, cap):
    result = compare_spend(db, f"covariate := 'past', cap := {cap}" + ", per := 'visits'" * is_ratio)

    pooled = {name: np.concatenate([arm[name] for arm in users]) for name in users[0]}
    limit = np.quantile(pooled["spend"], cap)

    def compute_influence(arm):
        return linearize(np.minimum(arm["spend"], limit), arm["visits"] ** is_ratio)

    slope = stats.linregress(pooled["past"], compute_influence(pooled)).slope
    for row, arm in zip(result, users, strict=True):
        adjusted = compute_influence(arm) - slope * (arm["past"] - pooled["past"].mean())
        assert_is_students_interval(row, adjusted, slope * stats.sem(pooled["past"], ddof=0))
        assert row["observed"] == pytest.approx(compute_influence(arm).mean())


def test_a_cap_is_a_quantile_of_each_segments_non_zero_outcomes(any_db):
    result = fetch_rows(
        any_db,
        """WITH t AS (SELECT g, i % 2 AS arm, g * greatest(i - 4, 0) AS y FROM range(10) r(i), (VALUES (1), (10)) s(g))
           FROM ab_test('t', 'arm', 'y', model := 'revenue', cap := 0.5, group_by := ['g'])""",
    )

    # The non-zero outcomes are 1 to 5, so the arms have 2, 3 and 1, 3, 3.
    assert [row["observed"] for row in result] == pytest.approx([1, 1.4, 10, 14])


def test_a_quantile_has_the_asymptotic_standard_error(db, users):
    result = fetch_rows(db, "FROM ab_test('users', 'arm', 'past', model := 'quantile', q := 0.75, control := 0)")

    std_error = np.sqrt(0.75 * 0.25 / 3000) / stats.norm(50, 10).pdf(stats.norm(50, 10).ppf(0.75))
    assert [row["estimate"] for row in result] == pytest.approx([np.quantile(arm["past"], 0.75) for arm in users])
    assert [row["sd"] for row in result] == pytest.approx([std_error] * 2, rel=0.25)


@pytest.mark.parametrize(("shift", "decision"), [(0, "inconclusive"), (1, "better")])
def test_medians_with_ties_are_compared(any_db, shift, decision):
    _, arm = fetch_rows(
        any_db,
        f"""WITH t AS (SELECT i % 2 AS arm, i % 3 + {shift} * arm + 1 AS y FROM range(6000) r(i))
            FROM ab_test('t', 'arm', 'y', model := 'quantile', control := 0)""",
    )

    assert (arm["diff"], arm["decision"]) == (shift, decision)
    assert arm["prob_beats_control"] == pytest.approx(0.5 + shift / 2, abs=1e-6)


def fetch_treatment(con, columns, options):
    """Return the row of an arm of 100 units, beside a control of 10,000. `columns` is SQL in i and arm."""
    return fetch_rows(
        con,
        f"""WITH t AS (SELECT i // 10000 AS arm, {columns} FROM range(10100) r(i))
            FROM ab_test('t', 'arm', 'y', control := 0, allocation := MAP {{0: 100, 1: 1}}, {options})""",
    )[1]


def test_a_covariate_does_not_make_an_arm_without_events_precise(db):
    row = fetch_treatment(db, "i % 100 = 0 AND arm = 0 AS y, sin(i) AS z", "covariate := 'z'")

    assert (row["prob_beats_control"], row["decision"]) == (None, "inconclusive")
    assert "all outcomes are equal" in row["note"]


def test_a_negative_cap_does_not_change_zeros(db):
    assert fetch_treatment(db, "-13 * (i % 10 = 0)::INT AS y", "cap := 0.99")["observed"] == pytest.approx(-1.3)


def test_tied_medians_need_the_same_evidence_as_other_metrics(db):
    # 53% against 39% of twos, a z of 2.8.
    row = fetch_treatment(db, "1 + (i % 100 < 53 - 14 * arm)::INT AS y", "model := 'quantile'")

    assert (row["diff"], row["decision"]) == (-1, "inconclusive")


HILLSTROM = ("hillstrom.csv.gz", "segment", "No E-Mail", "Mens E-Mail")
COOKIE_CATS = ("cookie_cats.csv.gz", "version", "gate_30", "gate_40")
# The difference, the lift and the width of the difference's interval, from tea-tasting 2.0.0 with its defaults.
PEER_RESULTS = [
    (HILLSTROM, "'spend', model := 'mean'", (0.7698271558945, 1.179288770362, 0.569375)),
    (HILLSTROM, "'spend', covariate := 'history'", (0.7674384994278, 1.173482589984, 0.569251)),
    (HILLSTROM, "'conversion'", (0.006805006519616, 1.188421876286, 0.00360987)),
    (HILLSTROM, "'spend', per := 'visit', covariate := 'history'", (1.627853688591, 0.2645832980473, 3.86948)),
    (COOKIE_CATS, "'retention_7'", (-0.008201298315206, -0.04311903489646, 0.0101608)),
    (COOKIE_CATS, "'retention_7', per := 'retention_1'", (-0.01287699076985, -0.03034317020503, 0.0220696)),
]


@pytest.mark.parametrize(("experiment", "arguments", "expected"), PEER_RESULTS)
def test_real_experiments_match_tea_tasting(db, experiment, arguments, expected):
    name, column, control, arm = experiment
    db.register("experiment", db.read_csv(str(get_extra_data(name))))

    [row] = fetch_rows(
        db, f"FROM ab_test('experiment', '{column}', {arguments}, control := '{control}') WHERE arm = '{arm}'"
    )

    assert (row["diff"], row["lift"]) == pytest.approx(expected[:2], rel=1e-9)
    assert row["diff_upper"] - row["diff_lower"] == pytest.approx(expected[2], rel=0.03)


def decide(con, successes, options="", trials=(100_000, 100_000), segment_count=1):
    """Return the decision for arm 1, in the first of `segment_count` equal segments."""
    return fetch_rows(
        con,
        f"""WITH t AS (SELECT g, arm, {list(successes)}[arm + 1] AS k, {list(trials)}[arm + 1] AS n
                       FROM range({segment_count}) s(g), range(2) a(arm))
            FROM ab_test('t', 'arm', 'k', 'n', control := 0, group_by := ['g']{options}) WHERE g = 0""",
    )[1]["decision"]


@pytest.mark.parametrize(
    ("successes", "options", "expected"),
    [
        (10_600, "", "better"),
        (10_350, "", "inconclusive"),  # z = 2.6, which a single look would accept
        (9400, "", "worse"),
        (9400, ", lower_is_better := true", "better"),
        (10_000, ", margin := 0.05", "non_inferior"),
        (10_000, ", margin := 0.02", "inconclusive"),
        (9400, ", margin := 0.2", "non_inferior"),
        (8800, ", margin := 0.05", "worse"),
        (10_100, ", margin := 0.08, lower_is_better := true", "non_inferior"),
        (10_600, ", margin := 0.05", "better"),
        (12_000, ", allocation := MAP {0: 55, 1: 45}", "inconclusive"),
    ],
)
def test_decision(db, successes, options, expected):
    assert decide(db, (10_000, successes), options) == expected


@pytest.mark.parametrize("segment_count", [1, 50])
def test_decision_changes_where_the_mixture_likelihood_ratio_crosses_its_threshold(db, segment_count):
    successes = np.arange(10_300, 10_800)
    rates = successes / 100_000
    pooled = (rates + 0.1) / 2
    std_error = np.sqrt((pooled * (1 - pooled) + rates * (1 - rates)) / 100_000)
    ratios = stats.norm.pdf(rates, 0.1, np.hypot(std_error, 0.1 * rates)) / stats.norm.pdf(rates, 0.1, std_error)
    first = int(successes[ratios > segment_count / 0.05][0])

    decisions = [decide(db, (10_000, k), segment_count=segment_count) for k in (first - 1, first)]

    assert decisions == ["inconclusive", "better"]


def test_shrink_matches_morris_formula_for_equal_variances(any_db):
    lifts = np.array([-0.06, 0.01, 0.02, 0.03, 0.05, 0.12])
    any_db.register("segments", pa.table({"g": np.arange(6), "lift": lifts}))

    result = fetch_rows(
        any_db,
        """WITH t AS (  -- The control is almost exact, and the arm's mean has a standard error of 0.03.
               SELECT g, arm, 1 + arm * lift + (2 * (i % 2) - 1) * [1e-6, 0.03 * sqrt(999)][arm + 1] AS y
               FROM segments, range(2) a(arm), range(1000) r(i))
           FROM ab_test('t', 'arm', 'y', model := 'mean', control := 0, group_by := ['g'], shrink := true)
           WHERE arm = 1""",
    )

    shrinkage = 3 / 5 * 0.03**2 / lifts.var(ddof=1)
    deviations = lifts - lifts.mean()
    variance = 0.03**2 * (1 - shrinkage) + shrinkage**2 * (lifts.var(ddof=1) / 6 + 2 / 3 * deviations**2)
    expected = stats.norm(lifts - shrinkage * deviations, np.sqrt(variance))
    assert [row["lift"] for row in result] == pytest.approx(expected.mean())
    assert [row["lift_upper"] for row in result] == pytest.approx(expected.ppf(0.975))
    assert [row["diff_lower"] for row in result] == pytest.approx(expected.ppf(0.025))


METRICS = [
    {"outcome": "bought"},
    {"outcome": "visits", "model": "count", "margin": 0.1, "lower_is_better": True},
    {"outcome": "spend", "per": "visits", "cap": 0.99, "covariate": "past"},
    {"outcome": "spend", "model": "revenue", "level": 0.9, "prior_alpha": 2},
    {"outcome": "past", "model": "quantile", "q": 0.9},
]


def test_a_scorecard_has_the_rows_of_ab_test_for_each_metric(db, users):
    result = fetch_rows(db, f"FROM ab_scorecard('users', 'arm', {METRICS}, 0)")

    assert [row.pop("metric") for row in result][::2] == ["bought", "visits", "spend / visits", "spend", "past"]
    options = [", ".join(f"{name} := {value!r}" for name, value in metric.items()) for metric in METRICS]
    expected = [
        row for text in options for row in fetch_rows(db, f"FROM ab_test('users', 'arm', control := 0, {text})")
    ]
    assert result == approx_nested(expected, rel=1e-9)


def test_a_scorecards_decision_allows_for_its_metrics(db):
    db.execute("CREATE TABLE t AS FROM (VALUES (0, 10000, 100000), (1, 10440, 100000)) v(arm, k, n)")

    def fetch_decision(metric_count):
        metrics = [{"name": f"m{index}", "outcome": "k", "trials": "n"} for index in range(metric_count)]
        return fetch_rows(db, f"FROM ab_scorecard('t', 'arm', {metrics}, 0)")[1]["decision"]

    assert (fetch_decision(1), fetch_decision(5)) == ("better", "inconclusive")


def explain(con, query):
    return json.loads(con.execute(f"EXPLAIN (FORMAT json) {query}").fetchall()[0][1])[0]


def test_a_scorecard_scans_its_source_once(db):
    metrics = [{"name": name, "outcome": "distance", "per": name} for name in ("hour", "minute", "day")]

    plan = explain(db, f"FROM ab_scorecard('flights', 'origin', {metrics}, 'JFK')")

    assert len(re.findall(r"'Table': '[\w.]*flights'", str(plan))) == 1


@pytest.mark.parametrize("group_by", [["g"], ["g", "h"]])
def test_a_filter_on_a_segment_is_applied_before_the_integrals(any_db, group_by):
    any_db.execute("CREATE TABLE t AS SELECT i // 3 AS g, 0 AS h, i % 3 AS arm, 60 AS k, 100 AS n FROM range(300) r(i)")
    any_db.execute(f"CREATE VIEW v AS FROM ab_test('t', 'arm', 'k', 'n', control := 0, group_by := {group_by})")

    def list_paths(node, path=()):
        if node["name"] == "FILTER" and "77" in str(node["extra_info"]):
            yield path
        for child in node["children"]:
            yield from list_paths(child, (*path, node["name"]))

    paths = list(list_paths(explain(any_db, "FROM v WHERE g = 77")))

    assert paths
    assert any("WINDOW" in path for path in paths)


def test_a_scorecard_runs_in_the_old_shell_with_text_kept_as_text(samples_file, db):
    query = """WITH t AS (SELECT *, body_mass_g > 4000 AS "it's big" FROM penguins WHERE sex IS NOT NULL)
        FROM ab_scorecard('t', 'sex', [
            {'outcome': 'it''s big', 'shrink': true},
            {'name': '''); --', 'outcome': 'body_mass_g', 'per': 'flipper_length_mm', 'cap': 0.9, 'covariate': 'year'},
            {'outcome': 'bill_depth_mm', 'model': 'quantile'}
        ], 'male', group_by := ['species', 'island'])"""

    result = fetch_shell_rows(samples_file, query, old=True)

    assert [row["metric"] for row in result[:6:2]] == ["it's big", "'); --", "bill_depth_mm"]
    assert result == approx_nested(fetch_rows(db, query), rel=1e-6, abs=1e-8)


def test_a_list_of_names_is_a_list_of_rates(db, users):
    assert fetch_rows(db, "FROM ab_scorecard('users', 'arm', ['bought'], 0)") == fetch_rows(
        db, "SELECT 'bought' AS metric, * FROM ab_test('users', 'arm', 'bought', control := 0)"
    )


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        ("'bought'", "metrics must be a list of 1 to 100 STRUCTs.*got VARCHAR"),
        ("[]", "metrics must be a list of 1 to 100 STRUCTs"),
        (
            "[{'outcome': 'spend', 'cap': 0.99, 'covariat': 'past'}]",
            "a metric has no field covariat. Did you mean covariate",
        ),
        ("[{'outcome': 'spend', 'control': 0}]", "a metric has no field control. Pass it to ab_scorecard itself"),
        ("['bought', 'bought']", "each metric needs a distinct name"),
        ("[{'name': 'x'}]", "metric 'x': outcome must name a column"),
        ("[{'outcome': 'spend', 'cap': 99}]", "metric 'spend': cap must be a quantile.*got 99"),
        ("[{'outcome': 'bought', 'model': 'rate', 'cap': 0.9}]", "metric 'bought': cap does not apply to model 'rate'"),
        (
            "[{'outcome': 'spend', 'model': 'quantile', 'covariate': 'past'}]",
            ".*'quantile' takes no per, covariate or cap",
        ),
        (
            "[{'outcome': 'bought', 'model': 'rate', 'covariate': 'past', 'prior_alpha': 2}]",
            ".*covariate take no prior",
        ),
    ],
)
def test_invalid_metrics_are_rejected(db, users, metrics, message):
    with pytest.raises(duckdb.Error, match=f"ab_scorecard: {message}"):
        fetch_rows(db, f"FROM ab_scorecard('users', 'arm', {metrics}, 0)")
