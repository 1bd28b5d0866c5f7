"""What must hold for every function that reads rows, on one seeded table."""

import math
import re

import numpy as np
import pyarrow as pa
import pytest

from bayesql import catalog
from bayesql.udfs.core.quoting import quote_identifier, quote_literal
from support import approx_nested

pytestmark = pytest.mark.slow

# <x> is the column x as a string, `x` is it in a formula, and BY is the group_by option.
AGGREGATES = [
    "beta_posterior(flag)",
    "poisson_posterior(hits, tries)",
    "normal_posterior(x)",
    "dirichlet_posterior(kind)",
    "rating_posterior(1 + hits % 5)",
    "beta_prior_fit(hits, tries)",
    "blb_mean(x)",
    "blb_sum(x, cluster := id // 4)",
    "blb_sd(x)",
    "blb_median(x)",
    "blb_quantile(x, 0.3)",
    "blb_ratio(hits, tries)",
    "blb_corr(x, z)",
    "blb_diff(x, flag)",
    "roc_auc(flag, x)",
    "average_precision(flag, x)",
    "brier_score(flag, hits / tries)",
    "conditional_entropy(label, kind)",
    "info_gain(label, kind)",
    "gain_ratio(label, kind)",
    "bbox(lon, lat)",
    "grid_summary(id, tries)",
]
NB = "nb_fit('t', <label>, features := [<x>, <z>, <kind>], poisson := [<hits>], text := [<words>], BY)"
TABLE_FUNCTIONS = {
    "prob_table": "prob_table('t', <kind>, <label>, BY)",
    "independence_test": "independence_test('t', <kind>, <label>, BY)",
    "grid_posterior": "grid_posterior('t', <z>, BY)",
    "ab_test": "ab_test('t', <kind>, <hits>, trials := <tries>, BY)",
    "ab_test mean": "ab_test('t', <kind>, <z>, model := 'mean', BY)",
    "ab_scorecard": "ab_scorecard('t', <kind>, [{'name': 'rate', 'outcome': <hits>, 'trials': <tries>}], BY)",
    "threshold_curve": "threshold_curve('t', <flag>, <z>, BY)",
    "nb_cross_predict": "nb_cross_predict('t', <label>, features := [<x>, <kind>], key := <id>, BY)",
    "eb_shrink": "eb_shrink('t', <hits>, <tries>, covariates := [<z>], threshold := 0.3, BY)",
    "nb_fit": NB,
    "nb_predict": f"nb_predict('t', 'm', BY) WITH {NB}",
    "nb_explain": f"nb_explain('t', 'm', BY) WITH {NB}",
    "nb_merge": f"nb_merge('m', 'm', BY) WITH {NB}",
    "nb_cross_validate": "nb_cross_validate('t', <label>, features := [<x>, <kind>], key := <id>, BY)",
    "classification_report": "classification_report('t', <label>, <kind>, BY)",
    "confusion_matrix": "confusion_matrix('t', <label>, <kind>, BY)",
    "blb_summary": "blb_summary('t', <x>, key := <id>, BY)",
    "blb_lm": "blb_lm('t', '`z` ~ `x` + `kind`', BY)",
    "blb_glm": "blb_glm('t', '`flag` ~ `x`', BY)",
    "blb_predict": "blb_predict('t', 'm', BY) WITH blb_glm('t', '`flag` ~ `x` + `kind`', BY)",
    "blb_forest": "blb_predict('t', 'm', BY) WITH blb_forest('t', '`label` ~ `x` + `z`', trees := 20, BY)",
    "forest_importance": "forest_importance('m', BY) WITH blb_forest('t', '`label` ~ `x` + `z`', trees := 20, BY)",
    "feature_scores": "feature_scores('t', <label>, features := [<x>, <z>, <kind>], BY)",
    "feature_scores relieff": "feature_scores('t', <label>, 'relieff', [<x>, <z>, <kind>], BY)",
    "screen_features": "screen_features('t', features := [<x>, <z>, <kind>], BY)",
    "select_features": "select_features('t', <label>, features := [<x>, <z>, <kind>], key := <id>, BY)",
    "pca_fit": "pca_fit('t', features := [<x>, <z>], BY)",
    "pca_transform": "pca_transform('t', 'm', BY) WITH pca_fit('t', features := [<x>, <z>], scale := true, BY)",
    "standardize": "standardize('t', [<x>], prefix := 'new_', BY)",
    "one_hot": "one_hot('t', <kind>, ['a', 'b'], BY)",
    "pct_change": "pct_change('t', <x>, <id>, BY)",
    "lag_embed": "lag_embed('t', <x>, <id>, 3, BY)",
    "sample_rows": "sample_rows('t', n := 1, key := <id>, BY)",
    "split_rows": "split_rows('t', key := <id>, BY)",
    "bag_of_words": "bag_of_words('t', <id>, <words>, 'tf_idf', BY)",
    "spatial_lag": "spatial_lag('t', <x>, <lon>, <lat>, 3, BY)",
}
CASES = {call: call for call in AGGREGATES} | TABLE_FUNCTIONS
SCALE_FREE = ["blb_corr(x, z)", "roc_auc(flag, x)", "nb_predict", "nb_explain", "nb_cross_validate", "blb_predict"]
SCALE_FREE += ["feature_scores", "feature_scores relieff", "select_features", "pca_transform", "standardize"]


def make_rows(count=180):
    random = np.random.default_rng(7)
    label = random.integers(0, 3, count)
    x = random.lognormal(label / 2, 0.5)
    tries = random.integers(5, 60, count)
    return pa.table(
        {
            "g": [("north", "south", None)[row % 3] for row in range(count)],
            "id": np.arange(count),
            "x": pa.array(x, mask=random.random(count) < 0.05),
            "z": x / 2 + random.normal(size=count),
            "flag": random.random(count) < x / (2 + x),
            "tries": tries,
            "hits": random.binomial(tries, random.beta(3, 7, count)),
            "label": np.array(["a", "b", "c"])[label],
            "kind": np.array(["a", "b", "c"])[(label + (random.random(count) < 0.4)) % 3],
            "words": [" ".join(random.choice(["red", "green", "blue", "grey"][row:], 3)) for row in label],
            "lon": random.uniform(-10, 10, count),
            "lat": random.uniform(40, 50, count),
        }
    )


ROWS = make_rows()
PLAIN = {name: name for name in ROWS.column_names}
HOSTILE = {name: f"""{name} "q" 'r'; DROP TABLE t; -- \\ é $1 {{}} %s""" for name in PLAIN} | {
    "id": "select",
    "z": "model",
}


def run_case(con, case, rows="FROM seeded", names=PLAIN, grouped=True):
    """The case's rows, in a fixed order, as dicts."""
    con.register("seeded", ROWS)
    renamed = ", ".join(f"{name} AS {quote_identifier(names[name])}" for name in PLAIN)
    con.execute(f"CREATE OR REPLACE TEMP TABLE t AS SELECT {renamed} FROM ({rows})")
    call = CASES[case]
    if case in AGGREGATES:
        query = f"SELECT g, {call} AS answer FROM t GROUP BY g" if grouped else f"SELECT {call} AS answer FROM t"
    else:
        call = call.replace("BY", "group_by := [<g>]" if grouped else "group_by := []")
        call = re.sub(r"<(\w+)>", lambda name: quote_literal(names[name[1]]), call)
        call = re.sub(r"`(\w+)`", lambda name: quote_literal(f"`{names[name[1]]}`")[1:-1], call)
        query, _, model = f"FROM {call}".partition(" WITH ")
        if model:
            con.execute(f"CREATE OR REPLACE TEMP TABLE m AS FROM {model}")
    return sorted(con.sql(query).to_dicts(), key=lambda row: str([value for value in row.values() if is_label(value)]))


def is_label(value):
    return isinstance(value, str | int)


def list_numbers(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [number for item in value for number in list_numbers(item)]
    return [value] if isinstance(value, float) else []


def drop_columns(result, *columns):
    return [{name: value for name, value in row.items() if name not in columns} for row in result]


def approx_rows(result):
    assert result
    return approx_nested(result, rel=1e-7, abs=1e-9)


def test_every_function_that_reads_rows_has_a_case():
    readers = {macro.name for macro in catalog.load().public if macro.kind != "scalar"}

    assert readers - set(re.findall(r"(\w+)\(", " ".join(CASES.values()))) == {
        "calibration_curve",
        "log_loss",
        "param_grid",
        "read_data",
        "regression_summary",
    }


@pytest.mark.parametrize("case", CASES)
def test_order_threads_other_groups_and_client_do_not_matter(db, stored_db, case):
    expected = run_case(db, case)

    # Without Python, the blb_ functions give closed-form bounds, which tests/sql/bootstrap compares.
    if not any(catalog.load().needs_python(name) or "blb_" in name for name in re.findall(r"(\w+)\(", CASES[case])):
        assert run_case(stored_db, case) == approx_rows(expected)
    alone = run_case(db, case, "FROM seeded WHERE g IS NULL", grouped=False)
    null_group = [row for row in expected if row["g"] is None]
    assert drop_columns(alone, "g", "group_by") == approx_rows(drop_columns(null_group, "g", "group_by"))
    db.execute("SET threads = 1")
    assert run_case(db, case, "FROM seeded ORDER BY hash(id)") == approx_rows(expected)


@pytest.mark.parametrize("case", SCALE_FREE)
def test_units_do_not_matter(db, case):
    rescaled = run_case(db, case, "SELECT * REPLACE (x * 1000 + 50000 AS x) FROM seeded")

    assert drop_columns(rescaled, "x") == approx_rows(drop_columns(run_case(db, case), "x"))


@pytest.mark.parametrize("case", TABLE_FUNCTIONS)
def test_column_names_never_become_sql(db, case):
    hostile, plain = run_case(db, case, names=HOSTILE), run_case(db, case)

    assert len(hostile) == len(plain)
    assert sorted(list_numbers(hostile)) == approx_nested(sorted(list_numbers(plain)), rel=1e-7, abs=1e-9)


@pytest.mark.parametrize("case", CASES)
def test_degenerate_groups_give_no_nan_and_do_not_affect_the_others(db, case):
    degenerate = """
        FROM seeded
        UNION ALL BY NAME SELECT * REPLACE ('single' AS g, id + 1000 AS id) FROM seeded WHERE id = 0
        UNION ALL BY NAME
        SELECT s.* REPLACE ('constant' AS g, i AS id) FROM seeded s, range(2000, 2009) r(i) WHERE id = 0
        UNION ALL BY NAME
        SELECT * REPLACE ('missing' AS g, id + 3000 AS id, NULL AS x, NULL AS flag, NULL AS label, NULL AS words)
        FROM seeded WHERE id < 9
        UNION ALL BY NAME
        SELECT * REPLACE ('infinite' AS g, id + 4000 AS id, ['inf', '-inf', 'nan', '1e308', '2'][id + 1]::DOUBLE AS x)
        FROM seeded WHERE id < 5"""

    result = run_case(db, case, degenerate)

    assert not any(math.isnan(number) for number in list_numbers(drop_columns(result, *PLAIN)))
    assert [row for row in result if row["g"] in ("north", "south", None)] == approx_rows(run_case(db, case))
