"""What ab_test does with its arguments and with edge cases. test_ab_test_accuracy.py checks its integrals."""

import math
import re

import duckdb
import pytest
from scipy import stats

from support import approx_nested, fetch_rows, fetch_shell_rows

COLUMNS = [
    "arm", "n", "estimate", "lower", "upper", "prob_best", "prob_beats_control", "expected_loss",
    "lift", "lift_lower", "lift_upper", "srm_p_value", "sd", "observed", "diff", "diff_lower", "diff_upper",
    "decision", "note",
]  # fmt: skip
MODELS = ["rate", "count", "mean", "revenue"]
USERS = """CREATE TABLE users AS
    SELECT [NULL, 'web', 'app'][1 + i % 3] AS device, ['A', 'B'][1 + i % 2] AS arm,
        (hash(i) % 10 < 3)::INT AS rate, hash(i) % 4 AS count, sin(i) + 2 AS mean, rate * exp(2 * sin(i)) AS revenue
    FROM range(900) AS t(i)"""


def build_totals_query(values, options=""):
    return f"WITH totals(arm, k, n) AS (VALUES {values}) FROM ab_test('totals', 'arm', 'k', trials := 'n'{options})"


def build_rows_query(values, options=""):
    return f"WITH users(arm, y) AS (VALUES {values}) FROM ab_test('users', 'arm', 'y'{options})"


def get_column(result, name):
    return [row[name] for row in result]


def assert_same(result, expected, rel=1e-6):
    assert result == approx_nested(expected, rel=rel, abs=1e-8)


def test_one_trial_each_gives_the_closed_form(any_db):
    # Beta(1, 2) against Beta(2, 1): P(B > A) = 5/6, and E[max] = 7/10.
    a, b = fetch_rows(any_db, build_rows_query("('B', true), ('A', false), (NULL, true)", ", control := 'A'"))

    assert list(a) == COLUMNS
    assert (a["prob_best"], b["prob_best"], b["prob_beats_control"]) == pytest.approx((1 / 6, 5 / 6, 5 / 6))
    assert (a["expected_loss"], b["expected_loss"]) == pytest.approx((0.7 - 1 / 3, 0.7 - 2 / 3))
    assert (b["n"], b["lift"], b["lower"], b["upper"]) == pytest.approx((1, 1, 0.025**0.5, 0.975**0.5))
    assert [a[name] for name in ("prob_beats_control", "lift", "lift_lower", "lift_upper", "note")] == [None] * 5


def test_with_no_control_its_columns_are_null(db):
    result = fetch_rows(db, build_totals_query("('A', 300, 1000), ('B', 0, 1)", ", prior_alpha := 1"))

    assert result[1]["prob_best"] == pytest.approx(0.48965, abs=5e-6)
    assert {row[name] for row in result for name in COLUMNS if re.search("lift|control|diff|decision", name)} == {None}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.slow
def test_a_segment_is_independent_of_other_segments_row_order_and_threads(db, model):
    db.execute(USERS)
    call = f"ab_test('{{}}', 'arm', '{model}', model := '{model}', control := 'A', group_by := ['device'])"

    together = fetch_rows(db, f"FROM {call.format('users')}")
    db.execute("SET threads = 1")
    alone = fetch_rows(db, f"WITH one AS (FROM users WHERE device IS NULL ORDER BY mean) FROM {call.format('one')}")

    assert get_column(together, "device") == ["app", "app", "web", "web", None, None]
    assert_same(together[4:], alone, rel=1e-9)


@pytest.mark.parametrize("model", ["rate", "count"])
@pytest.mark.slow
def test_totals_match_rows(db, model):
    db.execute(USERS)
    db.execute(f"CREATE TABLE totals AS SELECT arm, device, sum({model}) AS k, count(*) AS n FROM users GROUP BY ALL")

    assert_same(
        fetch_rows(db, f"FROM ab_test('totals', 'arm', 'k', 'n', '{model}', 'A', independent_trials := true)"),
        fetch_rows(db, f"FROM ab_test('users', 'arm', '{model}', model := '{model}', control := 'A')"),
    )


@pytest.mark.parametrize("model", ["mean", "revenue"])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
@pytest.mark.slow
def test_units_do_not_matter(db, model, unit):
    db.execute(USERS)
    query = f"""WITH scaled AS (SELECT arm, {model} * {{0}} AS y FROM users)
        SELECT * REPLACE (estimate / {{0}} AS estimate, lower / {{0}} AS lower, upper / {{0}} AS upper,
            expected_loss / {{0}} AS expected_loss, sd / {{0}} AS sd, observed / {{0}} AS observed,
            diff / {{0}} AS diff, diff_lower / {{0}} AS diff_lower, diff_upper / {{0}} AS diff_upper)
        FROM ab_test('scaled', 'arm', 'y', model := '{model}', control := 'A')"""

    assert_same(fetch_rows(db, query.format(f"{unit:e}")), fetch_rows(db, query.format(1)))


@pytest.mark.parametrize(
    ("model", "posterior", "prior"),
    [
        ("rate", "beta_posterior", "prior_alpha := 30, prior_beta := 20"),
        ("count", "poisson_posterior", "prior_shape := 30, prior_rate := 20"),
        ("mean", "normal_posterior", "prior_mean := 1, prior_n := 30, prior_sd := 2"),
    ],
)
@pytest.mark.slow
def test_each_arm_has_its_conjugate_posterior(db, model, posterior, prior):
    db.execute(USERS)
    options = f"{prior}, level := 0.8"

    assert_same(
        fetch_rows(
            db, f"SELECT estimate, sd, lower, upper FROM ab_test('users', 'arm', '{model}', NULL, '{model}', {options})"
        ),
        fetch_rows(
            db,
            f"""SELECT p.estimate, p.sd, p.lower, p.upper
                FROM (SELECT arm, {posterior}({model}, {options}) AS p FROM users GROUP BY arm) ORDER BY arm""",
        ),
    )


@pytest.mark.parametrize("arms", [2, 3, 6])
def test_an_unplanned_split_is_a_mismatch(db, arms):
    sizes = [1000, 1190, 1010, 990, 1005, 980][:arms]

    result = fetch_rows(db, build_totals_query(", ".join(f"({arm}, 50, {n})" for arm, n in enumerate(sizes))))

    assert get_column(result, "srm_p_value") == pytest.approx([stats.chisquare(sizes).pvalue] * arms)
    assert all("sample-ratio mismatch" in note for note in get_column(result, "note"))


@pytest.mark.parametrize("allocation", ["MAP {'A': 0.8, 'B': 0.1, 'C': 0.1}", "{'C': 10, 'B': 10, 'A': 80}"])
def test_a_planned_split_is_not_a_mismatch(db, allocation):
    result = fetch_rows(
        db, build_totals_query("('A', 400, 8020), ('B', 50, 1010), ('C', 50, 970)", f", allocation := {allocation}")
    )

    assert result[0]["srm_p_value"] == pytest.approx(stats.chisquare([8020, 1010, 970], [8000, 1000, 1000]).pvalue)
    assert get_column(result, "note") == [None] * 3


def test_a_fractional_exposure_has_no_mismatch_test(db):
    result = fetch_rows(db, build_totals_query("('A', 5, 10.25), ('B', 500, 1000)", ", model := 'count'"))

    assert get_column(result, "srm_p_value") == get_column(result, "note") == [None, None]


@pytest.mark.parametrize(
    ("values", "options"),
    [("('A', 2, 4), ('B', 0, 0)", ""), ("('A', 2, 4)", ", allocation := MAP {'A': 1, 'B': 1}")],
    ids=["no trials", "no rows"],
)
def test_an_arm_with_no_data_is_its_prior_and_both_arms_say_so(db, values, options):
    a, b = fetch_rows(db, build_totals_query(values, options))

    assert (b["n"], b["estimate"], b["lower"], b["upper"]) == pytest.approx((0, 0.5, 0.025, 0.975))
    assert b["note"] == "no data: this is the prior"
    assert a["note"] == "another arm has no data: this is compared with its prior"


@pytest.mark.slow
def test_a_segment_that_lacks_the_control_gets_its_prior(db):
    result = fetch_rows(
        db,
        """WITH t(g, arm, y) AS (VALUES (1, 'A', 1), (1, 'B', 0), (2, 'B', 1))
           SELECT g, arm, n FROM ab_test('t', 'arm', 'y', control := 'A', group_by := ['g'])""",
    )

    assert [tuple(row.values()) for row in result] == [(1, "A", 1), (1, "B", 1), (2, "A", 0), (2, "B", 1)]


EDGE_CASES = """
    WITH samples(g, ys) AS (VALUES
        ('equal', [1, 1, 1]), ('fine', [0, 1, 1, 0]), ('infinite', [1, 'inf'::DOUBLE]), ('nan', [1, 'nan'::DOUBLE]),
        ('negative', [-1, 0, 1]), ('one', [1]), ('two', [0, 1]), ('zeros', [0, 0])
    ), users AS (
        SELECT g, 'B' AS arm, unnest(ys) AS y FROM samples
        UNION ALL SELECT g, 'A', unnest([1, 1, 0, 1, 1, 1]) FROM samples
    )
    FROM ab_test('users', 'arm', 'y', model := '{}', control := 'A', group_by := ['g'])"""


@pytest.mark.parametrize("old", [False, True], ids=["python", "duckdb1.5"])
@pytest.mark.parametrize(
    ("model", "null_groups"),
    [
        ("rate", ["infinite", "nan", "negative"]),
        ("count", ["infinite", "nan", "negative"]),
        ("mean", ["equal", "infinite", "nan", "one", "zeros"]),
        ("revenue", ["infinite", "nan", "negative"]),
    ],
)
@pytest.mark.slow
def test_an_arm_without_a_posterior_nulls_only_its_segments_ranking(db, installed_file, model, null_groups, old):
    query = EDGE_CASES.format(model)
    result = fetch_shell_rows(installed_file, query, old=True) if old else fetch_rows(db, query)

    assert [row["g"] for row in result if row["lower"] is None] == null_groups
    assert [row["g"] for row in result if row["prob_best"] is None] == sorted(null_groups * 2)
    assert all(row["note"] for row in result if row["expected_loss"] is None)
    assert all(math.isfinite(row[name] or 0) for row in result for name in COLUMNS[1:-2])


def test_lift_is_null_where_the_control_may_be_zero(db):
    _, b = fetch_rows(
        db, build_rows_query("(0, -1), (0, 1), (0, 0.5), (1, 5), (1, 6), (1, 7)", ", model := 'mean', control := 0")
    )

    assert b["prob_beats_control"] > 0.9
    assert (b["lift"], b["lift_lower"], b["note"]) == (None, None, "no lift: the control's interval includes 0")


def test_revenue_of_an_arm_with_no_orders_uses_the_pooled_order_size(db):
    db.execute("CREATE TABLE users AS SELECT i % 2 AS arm, (i % 20 = 0)::INT * 30 AS y FROM range(2000) AS t(i)")

    a, b = fetch_rows(db, "FROM ab_test('users', 'arm', 'y', model := 'revenue')")

    assert (a["estimate"], b["estimate"]) == pytest.approx((30 * 100 / 1000, 30 / 1001))
    assert a["prob_best"] > 0.999


@pytest.mark.parametrize(
    ("model", "note"), [("count", "vary more than Poisson"), ("mean", "too skewed"), ("revenue", "under 30 orders")]
)
def test_data_that_violate_the_model_get_a_note(db, model, note):
    db.execute("CREATE TABLE users AS SELECT i % 2 AS arm, (i < 10)::INT * 40 AS y FROM range(1000) AS t(i)")

    assert note in fetch_rows(db, f"FROM ab_test('users', 'arm', 'y', model := '{model}')")[0]["note"]


def test_a_skewed_mean_is_students_interval_widened(db):
    db.execute("CREATE TABLE users AS SELECT i % 2 AS arm, (i < 10)::INT * 40 AS y FROM range(1000) AS t(i)")
    values = [40] * 5 + [0] * 495

    a, _ = fetch_rows(db, "FROM ab_test('users', 'arm', 'y', model := 'mean')")

    widening = 1 + 2 * ((stats.skew(values) ** 2 - 54 / 500) / 500 - 1 / 25)
    assert (a["lower"], a["upper"]) == pytest.approx(stats.t(499, 0.4, widening * stats.sem(values)).interval(0.95))


def test_one_arm_and_no_rows(db):
    [only] = fetch_rows(db, build_totals_query("('A', 1, 2)"))

    assert (only["prob_best"], only["srm_p_value"], only["note"]) == (1, None, "the only arm: nothing to compare")
    assert (
        fetch_rows(db, "WITH t AS (SELECT 'A' AS arm, 1 AS y LIMIT 0) FROM ab_test('t', 'arm', 'y', control := 'A')")
        == []
    )


@pytest.mark.parametrize(
    ("first", "second", "control"),
    [("false", "true", "false"), ("0e0", "1e0", "0"), ("DATE '2024-01-01'", "DATE '2024-01-02'", "'2024-01-01'"),
     ("'a'::ENUM('a', 'b')", "'b'::ENUM('a', 'b')", "'a'"), ("'a''; --'", "'b\"'", "'a''; --'")],
)  # fmt: skip
@pytest.mark.slow
def test_arms_of_any_type_keep_it(db, first, second, control):
    result = fetch_rows(db, build_rows_query(f"({first}, 0), ({second}, 1)", f", control := {control}"))

    assert tuple(get_column(result, "arm")) == db.execute(f"SELECT {first}, {second}").fetchall()[0]
    assert get_column(result, "lift") == [None, 1]


def test_a_fractional_control_is_not_rounded_to_an_arm(db):
    with pytest.raises(duckdb.Error, match=r"ab_test: the arms are integers.*got 1\.5"):
        fetch_rows(db, build_rows_query("(1, 0), (2, 1)", ", control := 1.5"))


@pytest.mark.slow
def test_columns_may_be_named_like_arguments_or_keywords(db):
    result = fetch_rows(
        db,
        """WITH source(model, "a.""b"";", level, "select", control) AS (VALUES ('x', 1, 2, 'g', 9), ('y', 2, 2, 'g', 9))
           FROM ab_test('source', 'MODEL', 'a."b";', trials := 'level', control := 'x', group_by := ['select'])""",
    )

    assert [(row["select"], row["arm"], row["observed"]) for row in result] == [("g", "x", 0.5), ("g", "y", 1)]


@pytest.mark.slow
def test_a_dashboard_query_runs_in_a_read_only_client(samples_file, db):
    query = """
        WITH filtered AS (
            SELECT month, origin, arr_delay > 15 AS late FROM flights WHERE dest = 'SEA' AND late IS NOT NULL
        )
        FROM ab_test('filtered', 'origin', 'late', control := 'EWR', lower_is_better := true, group_by := ['month'])"""

    assert_same(fetch_shell_rows(samples_file, query, old=True), fetch_rows(db, query), rel=1e-9)


def test_null_outcomes_are_rejected(db):
    with pytest.raises(duckdb.Error, match=r"must not be NULL.*got 1 in arm B\. Use coalesce.*WHERE"):
        fetch_rows(
            db,
            """WITH users(id, arm) AS (VALUES (1, 'A'), (2, 'B')), orders(id, paid) AS (VALUES (1, 20)),
                   joined AS (FROM users LEFT JOIN orders USING (id))
               SELECT arm FROM ab_test('joined', 'arm', 'paid', model := 'revenue')""",
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            "model := 'rates'",
            "model must be one of rate, count, mean, revenue, quantile; got rates. Did you mean 'rate'",
        ),
        ("model := 'ratio'", "model must be one of.*name the denominator's column: per :="),
        ("model := 'p90'", "model must be one of.*model := 'quantile' and, for the 90th, q := 0.9"),
        ("per := 'n'", "per and cap need one row for each unit"),
        ("q := 0.9", "q goes with model := 'quantile'; got model 'rate'"),
        ("margin := 2", "margin must be a relative loss.*got 2.0. For 2%, pass 0.02"),
        ("shrink := true", "shrink pools the segments of group_by; got no group_by"),
        ("allocation := MAP {'A': 0, 'B': 0}", "allocation must map arms to shares of 0 or more, not all 0"),
        ("model := 'mean'", "trials goes with the models rate and count"),
        ("control := 'a'", "control must be one of the arms; got a. The arms include A"),
        ("allocation := MAP {'A': 1}", "allocation must give a share to every arm.*none for B"),
        ("allocation := MAP {'A': 1, 'B': -1}", "allocation must map arms to shares of 0 or more"),
        ("level := 95", "level must be between 0 and 1; got 95. For 95%, pass 0.95"),
        ("lower_is_better := NULL", "lower_is_better must be true or false"),
        ("prior_alpha := 0", "prior_alpha must be a positive number"),
        ("prior_shape := 2", "the prior must suit the model"),
        ("model := 'count', prior_rate := -1", "prior_rate must be finite and not negative; got -1"),
        ("group_by := ['arm']", "group_by has a column named arm"),
    ],
)
def test_invalid_arguments_are_rejected(db, options, message):
    with pytest.raises(duckdb.Error, match=f"ab_test: {message}"):
        fetch_rows(db, build_totals_query("('A', 1, 2), ('B', 1, 2)", f", {options}"))


@pytest.mark.slow
def test_a_column_of_ids_is_rejected_as_arms(db):
    with pytest.raises(duckdb.Error, match="at most 1,000 arms; got 50000"):
        fetch_rows(db, "WITH t AS (SELECT i, 1 AS y FROM range(50000) AS r(i)) FROM ab_test('t', 'i', 'y')")


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("DATE '2024-01-01'", "DATE 2024-01-01.*date_diff"),
        ("INTERVAL 2 DAY", "INTERVAL.*epoch"),
        ("'yes'", "VARCHAR yes"),
    ],
)
def test_an_outcome_that_is_not_a_number_is_rejected_by_name(db, value, message):
    with pytest.raises(duckdb.Error, match=f"ab_test: column y must hold numbers or booleans; got the {message}"):
        fetch_rows(db, build_rows_query(f"('A', {value})", ", model := 'mean'"))


def test_an_option_passed_with_an_equals_sign_is_explained(db):
    with pytest.raises(duckdb.Error, match=r"ab_test: an option was passed with =.*Write it with :="):
        fetch_rows(db, build_rows_query("('A', 1)", ", control = 'A'"))


def test_revenue_with_no_model_names_the_revenue_model(db):
    result = fetch_rows(db, build_rows_query("('A', 0), ('A', 19.99), ('B', 0), ('B', 25)"))

    assert ["model := 'revenue'" in note for note in get_column(result, "note")] == [True, True]
