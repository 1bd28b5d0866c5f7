"""blb_lm and blb_glm: agreement with other implementations, invariance, notes and errors."""

import csv
import json

import duckdb
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

from support import REFERENCE, approx_nested, fetch_rows, get_extra_data
from tests.sql.regression.helpers import fetch_frame, fetch_model, get_column

pytestmark = pytest.mark.slow


def read_reference(name):
    with (REFERENCE / name).open() as file:
        return list(csv.DictReader(file))


def test_trees_match_r(db):
    model, expected = fetch_model(db, "blb_lm('trees', 'Girth ~ Height + Volume')"), read_reference("lm_trees.csv")

    assert get_column(model, "estimate") == pytest.approx([float(row["estimate"]) for row in expected], rel=1e-10)
    assert model["(sigma)"]["estimate"] == pytest.approx(float(expected[0]["sigma"]), rel=1e-10)


def test_flights_match_r_in_each_group(db):
    result = fetch_rows(db, "FROM blb_lm('flights', 'arr_delay ~ dep_delay + distance', group_by := ['origin'])")
    model = {(row["origin"], row["term"]): row for row in result}

    assert len(model) == 12
    for expected in read_reference("lm_flights.csv")[:9]:
        row = model[expected["origin"], expected["term"]]
        assert (row["estimate"], row["n"]) == (pytest.approx(float(expected["estimate"]), rel=1e-9), int(expected["n"]))
        # The leverage of the longest delays adds about 0.1% to R's HC0.
        assert row["std_error"] / float(expected["se_hc0"]) == pytest.approx(1.001, abs=1e-3)
        assert model[expected["origin"], "(sigma)"]["estimate"] == pytest.approx(float(expected["sigma"]), rel=1e-9)


def test_clustering_flights_by_day_triples_the_errors(db):
    db.execute("CREATE VIEW ewr AS SELECT *, month * 100 + day AS date FROM flights WHERE origin = 'EWR'")
    clustered = fetch_model(db, "blb_lm('ewr', 'arr_delay ~ dep_delay + distance', cluster := 'date')")

    ratios = np.divide(
        get_column(clustered, "std_error"), [float(row["se_hc0"]) for row in read_reference("lm_flights.csv")[:3]]
    )

    assert ((ratios > 2.9) & (ratios < 3.8)).all(), ratios


def test_spam_matches_r_and_states_its_class(db):
    db.execute("CREATE TABLE spam AS FROM read_csv(?)", [str(get_extra_data("spam.csv"))])
    db.execute("CREATE TABLE model AS FROM blb_glm('spam', 'type ~ make + address + all')")
    model, expected = fetch_model(db, "model"), read_reference("glm_spam.csv")

    assert get_column(model, "estimate") == pytest.approx([float(row["estimate"]) for row in expected], rel=1e-6)
    assert get_column(model, "std_error") == pytest.approx([float(row["se_hc0"]) for row in expected], rel=0.03)
    assert set(get_column(model, "modelled_class")) == {"spam"}
    assert fetch_rows(
        db, "SELECT round(avg((predicted = type)::INT), 3) AS accuracy FROM blb_predict('spam', 'model')"
    ) == [{"accuracy": 0.636}]


@pytest.mark.parametrize(
    ("formula", "family", "cluster"),
    [
        ("y ~ a * b + f * g + a:f", "gaussian", None),
        ("y ~ f + g + a - 1", "gaussian", None),
        ("y ~ f / a", "gaussian", "shop"),
        ("won ~ a * g + f", "binomial", None),
        ("won ~ a + f", "binomial", "shop"),
        ("visits ~ a + b + f", "poisson", None),
    ],
)
def test_fits_match_statsmodels(db, data, formula, family, cluster):
    call = f"blb_lm('t', '{formula}'" if family == "gaussian" else f"blb_glm('t', '{formula}', family := '{family}'"
    model = fetch_model(db, call + (f", cluster := '{cluster}')" if cluster else ")"))
    errors = {"cov_type": "cluster", "cov_kwds": {"groups": data.shop}} if cluster else {"cov_type": "HC0"}
    expected = smf.glm(formula, data, family=getattr(sm.families, family.capitalize())()).fit(tol=1e-12, **errors)
    names = [term.strip("()").replace("[", "[" if "- 1" in formula and term[0] == "f" else "[T.") for term in model]
    names = [
        name.replace("f[T.", "f[") if "/" in formula and ":" in name else name for name in names if name != "sigma"
    ]

    assert get_column(model, "estimate") == pytest.approx(list(expected.params[names]), rel=1e-7)
    assert get_column(model, "std_error") == pytest.approx(list(expected.bse[names]), rel=0.04)
    assert all(row["lower"] < row["estimate"] < row["upper"] for row in model.values())


@pytest.mark.parametrize(("table", "formula"), [("trees", "Girth ~ Volume"), ("t", "y ~ f + a")])
def test_errors_are_hc3_less_its_average_inflation(db, data, table, formula):
    expected = smf.ols(formula, fetch_frame(db, f"FROM {table}")).fit()

    model = fetch_model(db, f"blb_lm('{table}', '{formula}')")

    assert get_column(model, "std_error") == pytest.approx(
        list(expected.HC3_se * (expected.df_resid / expected.nobs) ** 0.5)
    )


@pytest.mark.parametrize("options", ["", ", cluster := 'shop'"])
def test_dot_is_every_column_without_a_role(db, data, options):
    dotted = fetch_model(
        db, f"blb_glm('t', 'won ~ . - y - visits - SHOP + a:b', group_by := ['g']{options}) WHERE g = 'u'"
    )
    db.execute("CREATE VIEW u AS FROM t WHERE g = 'u'")
    spelled = fetch_model(db, f"blb_glm('u', 'won ~ a + b + f + a:b'{options})")

    assert list(dotted) == ["(Intercept)", "a", "b", "f[q]", "f[r]", "a:b"]
    assert get_column(dotted, "estimate") == pytest.approx(get_column(spelled, "estimate"), rel=1e-6)
    # The information is that of the point before the last step, which is up to 3e-4 standard errors long.
    assert get_column(dotted, "std_error") == pytest.approx(get_column(spelled, "std_error"), rel=1e-4)


@pytest.mark.parametrize("call", ["blb_lm('v', 'y ~ a * f'", "blb_glm('v', 'won ~ a + f', cluster := 'shop'"])
def test_row_order_and_threads_do_not_matter(db, data, call):
    db.execute("SET threads = 1; CREATE TABLE v AS FROM t")
    first = fetch_model(db, f"{call})")
    db.execute("SET threads = 2; CREATE OR REPLACE TABLE v AS FROM t ORDER BY b")

    assert fetch_model(db, f"{call})") == approx_nested(first, rel=1e-7)


def test_grouped_equals_one_at_a_time(db, data):
    db.execute("CREATE VIEW parts AS SELECT *, nullif(shop % 13, 0) AS part FROM t WHERE b < 0.9")
    db.execute("CREATE VIEW alone AS FROM parts WHERE part IS NULL")
    for call in ("blb_lm('{}', 'y ~ a + f'", "blb_glm('{}', 'won ~ a', cluster := 'shop'"):
        grouped = fetch_model(db, call.format("parts") + ", group_by := ['part']) WHERE part IS NULL")
        alone = fetch_model(db, call.format("alone") + ")")

        for name in ("estimate", "lower", "upper"):
            assert get_column(grouped, name) == pytest.approx(get_column(alone, name), rel=1e-5)


def test_groups_with_different_levels_keep_their_own(db):
    db.execute(
        """CREATE TABLE t AS SELECT g, chr(97 + g + level::INT) AS f, 10 * g + level AS y
           FROM (VALUES (0), (1), (5)) v(g), range(2) r(level), range(3)"""
    )

    actual = db.execute(
        "SELECT term, known_levels FROM blb_lm('t', 'y ~ f', ['g']) WHERE position = 2 ORDER BY g"
    ).fetchall()

    assert actual == [("f[b]", [["a", "b"]]), ("f[c]", [["b", "c"]]), ("f[g]", [["f", "g"]])]


@pytest.mark.parametrize("formula", ["y ~ a + b", "y ~ ."])
def test_results_are_equivariant_to_a_change_of_units(db, data, formula):
    db.execute("CREATE TABLE plain AS SELECT row_number() OVER () AS id, y, a, b FROM t")
    db.execute("CREATE TABLE moved AS SELECT id, y, a + 1e9 AS a, b * 1e-9 AS b FROM plain")
    plain, moved = (fetch_model(db, f"blb_lm('{name}', '{formula}', key := 'id')") for name in ("plain", "moved"))

    for name in ("estimate", "std_error", "upper"):
        assert moved["a"][name] == pytest.approx(plain["a"][name], rel=1e-4)
        assert moved["b"][name] * 1e-9 == pytest.approx(plain["b"][name], rel=1e-4)


def test_level_and_seed_take_effect(db, data):
    base, wide, other = (
        fetch_model(db, f"blb_lm('t', 'y ~ a'{more})") for more in ("", ", level := 0.99", ", seed := 1")
    )

    assert all(wide[term]["lower"] < row["lower"] < row["upper"] < wide[term]["upper"] for term, row in base.items())
    assert other["(sigma)"]["upper"] != base["(sigma)"]["upper"]


def test_constant_and_collinear_terms_are_noted_and_the_rest_are_right(db, data):
    db.execute("CREATE VIEW v AS SELECT *, 0.1 AS same, 'x' AS single, 3 * a - b AS mix FROM t")
    model, plain = (
        fetch_model(db, "blb_lm('v', 'y ~ same + a + b + mix + single')"),
        fetch_model(db, "blb_lm('v', 'y ~ a + b')"),
    )

    for term in ("same", "mix", "single[x]"):
        assert (model[term]["estimate"], model[term]["upper"]) == (None, None)
        assert "constant, or collinear" in model[term]["note"]
    for term, row in plain.items():
        assert model[term]["estimate"] == pytest.approx(row["estimate"])
        assert model[term]["std_error"] == pytest.approx(row["std_error"])
    assert [term for term in plain if "includes the effect" in (model[term]["note"] or "")] == ["a", "b"]


def test_rare_levels_have_their_own_degrees_of_freedom(db, data):
    data.loc[:2, "f"] = "rare"
    data.loc[3, "f"] = "single"
    db.execute("CREATE OR REPLACE TABLE t AS FROM data")
    model = fetch_model(db, "blb_lm('t', 'y ~ a + f')")
    expected = smf.ols("y ~ a + f", data).fit()

    assert sorted(get_column(model, "estimate")) == pytest.approx(sorted(expected.params))
    assert model["f[rare]"]["df"] == pytest.approx(3, rel=0.02)
    assert [term for term, row in model.items() if row["note"]] == ["f[single]"]
    assert "one row decides" in model["f[single]"]["note"]
    assert model["f[single]"]["std_error"] == pytest.approx(expected.bse["f[T.single]"], rel=0.01)


def test_the_sample_of_a_large_group_gives_nearly_the_intervals_of_all_its_rows(db):
    generator = np.random.default_rng(1)
    frame = pd.DataFrame({"x": generator.lognormal(size=20_000)})
    frame["y"] = (generator.random(len(frame)) < 0.002) * generator.lognormal(size=len(frame))
    db.execute("CREATE TABLE t AS FROM frame")

    sampled = fetch_model(db, "blb_lm('t', 'y ~ x')")
    whole = fetch_model(db, "blb_lm('t', 'y ~ x', subsets := 10, subset_size := 2000)")

    # The tail that extends (sigma)'s upper bound is fitted to single extreme rows, which a sample only approximates.
    for term in ("(Intercept)", "x"):
        row = whole[term]
        tolerance = 0.05 * (row["upper"] - row["lower"])
        assert (sampled[term]["lower"], sampled[term]["upper"]) == pytest.approx(
            (row["lower"], row["upper"]), abs=tolerance
        )


def test_complete_separation_is_named(db):
    db.execute("CREATE TABLE t AS SELECT range // 3 AS x, x AS y FROM range(6)")

    rows = db.execute("SELECT term, estimate, upper, note[:10] FROM blb_glm('t', 'y ~ x') ORDER BY position").fetchall()

    assert rows == [("(Intercept)", None, None, "separation"), ("x", None, None, "separation")]


def test_one_event_gives_the_model_based_interval(db):
    db.execute("CREATE TABLE t AS SELECT i / 1000 AS x, (i = 700)::INT AS y FROM range(1000) r(i)")
    frame = fetch_frame(db, "FROM t")

    for family in ("binomial", "poisson"):
        slope = fetch_model(db, f"blb_glm('t', 'y ~ x', family := '{family}')")["x"]
        expected = smf.glm("y ~ x", frame, family=getattr(sm.families, family.capitalize())()).fit().conf_int().loc["x"]

        assert (slope["lower"], slope["upper"]) == pytest.approx(tuple(expected), rel=0.01)


def test_a_mean_that_may_not_exist_has_no_interval(db):
    db.execute("CREATE TABLE t AS SELECT sin(i * i) AS x, (400 / i) ^ 1.5 AS y FROM range(1, 401) r(i)")

    intercept = fetch_model(db, "blb_lm('t', 'y ~ x')")["(Intercept)"]

    assert intercept["estimate"] > 0
    assert intercept["upper"] is None
    assert "heavy a tail" in intercept["note"]


def test_a_response_that_is_not_a_count_keeps_its_sandwich_errors(db, data):
    db.execute("CREATE VIEW v AS SELECT a, visits / 1e6 AS rate FROM t")
    rates = fetch_model(db, "blb_glm('v', 'rate ~ a', family := 'poisson')")
    counts = fetch_model(db, "blb_glm('t', 'visits ~ a', family := 'poisson')")

    assert get_column(rates, "std_error") == pytest.approx(get_column(counts, "std_error"), rel=1e-4)


@pytest.mark.parametrize(("response", "family"), [("won", "binomial"), ("visits", "poisson")])
@pytest.mark.parametrize("marker", ["(shop < 2)::INT", "shop < 2"])
def test_a_separated_term_leaves_the_others_right(db, data, response, family, marker):
    db.execute(f"CREATE VIEW v AS SELECT a, shop, {marker} AS few, {response} * (shop >= 2)::INT AS y FROM t")
    db.execute("CREATE VIEW rest AS FROM v WHERE shop >= 2")
    *others, few = fetch_model(db, f"blb_glm('v', 'y ~ a + few', family := '{family}')").values()
    expected = fetch_model(db, f"blb_glm('rest', 'y ~ a', family := '{family}')")

    assert few["estimate"] is None and "separation" in few["note"]
    assert [row["estimate"] for row in others] == pytest.approx(get_column(expected, "estimate"), rel=1e-6)
    assert [row["std_error"] for row in others] == pytest.approx(get_column(expected, "std_error"), rel=0.01)


def test_a_term_that_one_cluster_decides_has_no_interval(db, data):
    db.execute("CREATE VIEW v AS SELECT *, shop = 7 AS pilot FROM t")
    model = fetch_model(db, "blb_lm('v', 'y ~ a + pilot', cluster := 'shop')")

    assert model["pilot[true]"]["upper"] is None and "too few clusters" in model["pilot[true]"]["note"]
    assert model["a"]["upper"] is not None


def test_repeated_rows_in_clusters_add_nothing(db, data):
    db.execute("CREATE TABLE once AS SELECT row_number() OVER () AS person, a, y FROM t LIMIT 50")
    db.execute("CREATE VIEW repeated AS FROM once, range(10)")

    repeated = fetch_model(db, "blb_lm('repeated', 'y ~ a', cluster := 'person')")

    assert get_column(repeated, "std_error") == pytest.approx(
        get_column(fetch_model(db, "blb_lm('once', 'y ~ a')"), "std_error")
    )


def test_clusters_with_colliding_duckdb_hashes_stay_distinct(db, data):
    db.execute("CREATE VIEW v AS SELECT a, y, shop % 5 - 1 AS small, small::HUGEINT AS huge FROM t")
    small, huge = (fetch_model(db, f"blb_lm('v', 'y ~ a', cluster := '{name}')") for name in ("small", "huge"))

    assert get_column(huge, "std_error") == pytest.approx(get_column(small, "std_error"))


def test_every_cluster_counts_however_small_the_subsets(db, data):
    db.execute("CREATE TABLE v AS SELECT *, row_number() OVER () // 2 AS pair FROM t")
    sampled = fetch_model(db, "blb_lm('v', 'y ~ a', cluster := 'pair', subsets := 2, subset_size := 100)")
    whole = fetch_model(db, "blb_lm('v', 'y ~ a', cluster := 'pair')")

    assert get_column(sampled, "std_error") == pytest.approx(get_column(whole, "std_error"))


def test_one_large_cluster_among_very_many_is_never_missed(db):
    generator, shop = np.random.default_rng(0), np.maximum(np.arange(123_000) - 3_000, 0)
    frame = pd.DataFrame({"shop": shop, "x": generator.normal(size=len(shop))})
    frame["y"] = frame.x + 3 * (shop == 0) + generator.normal(size=len(shop))
    db.execute("CREATE TABLE v AS FROM frame")
    expected = smf.ols("y ~ x", frame).fit(cov_type="cluster", cov_kwds={"groups": shop})

    model = fetch_model(db, "blb_lm('v', 'y ~ x', cluster := 'shop')")

    assert get_column(model, "std_error") == pytest.approx(list(expected.bse), rel=0.05)


def test_groups_that_cannot_be_fitted_do_not_affect_the_others(db):
    db.execute(
        """CREATE TABLE t AS FROM (VALUES ('one', 3), ('null', NULL), ('inf', 'inf'::DOUBLE), ('inf', 1), ('fine', 1),
           ('fine', 3), ('fine', NULL)) t(g, y) UNION ALL SELECT 'sevens', 7 FROM range(8)"""
    )
    result = fetch_rows(db, "FROM blb_lm('t', 'y ~ 1', group_by := ['g']) WHERE term IS DISTINCT FROM '(sigma)'")
    actual = {row["g"]: [row[name] for name in ("estimate", "lower", "n", "n_missing", "note")] for row in result}

    assert actual.pop("fine")[2:] == [2, 1, None]
    assert actual == {
        "one": [3, None, 1, 0, "no interval: there are no more rows than terms"],
        "null": [None, None, 0, 1, "no rows without a NULL"],
        "inf": [None, None, 2, 0, "a column holds NaN, infinity or a number beyond 1e70; filter those rows out"],
        "sevens": [*[pytest.approx(7, rel=1e-15)] * 2, 8, 0, "a perfect fit: the interval has no width"],
    }


@pytest.mark.parametrize(
    ("response", "family", "note"),
    [
        ("won + 1", "binomial", "must be 0 or 1"),
        ("-visits", "poisson", "negative"),
        ("false", "binomial", "no row has"),
    ],
)
def test_an_impossible_response_is_noted(db, data, response, family, note):
    db.execute(f"CREATE VIEW v AS SELECT a, {response} AS y FROM t")

    [row] = fetch_rows(db, f"FROM blb_glm('v', 'y ~ a', family := '{family}')")

    assert row["estimate"] is None and note in row["note"]


def test_groups_in_several_batches_each_get_their_own_fit(db):
    db.execute(
        """CREATE TABLE t AS SELECT i % 3000 AS g, sin(i) AS x, CASE WHEN g % 7 > 0 THEN g * x + 1 END AS y
           FROM range(15000) r(i)"""
    )

    rows = fetch_rows(db, "SELECT estimate FROM blb_lm('t', 'y ~ x', ['g']) WHERE coalesce(term, 'x') = 'x' ORDER BY g")

    assert [row["estimate"] for row in rows] == approx_nested([float(g) if g % 7 else None for g in range(3000)])


def test_an_empty_source_gives_no_rows(db):
    assert fetch_rows(db, "WITH nothing AS (FROM trees LIMIT 0) FROM blb_lm('nothing', 'Girth ~ .')") == []


def test_enums_and_modelled_class_choose_the_baselines(db, data):
    db.execute("CREATE VIEW v AS SELECT f::ENUM('r', 'q', 'p', 'it''s') AS f, g FROM t")
    later, earlier = (fetch_model(db, f"blb_glm('v', 'g ~ f'{more})") for more in ("", ", modelled_class := 'u'"))

    assert list(later) == ["(Intercept)", "f[q]", "f[p]"]
    assert (later["f[q]"]["modelled_class"], earlier["f[q]"]["modelled_class"]) == ("v", "u")
    assert get_column(later, "estimate") == pytest.approx(-np.array(get_column(earlier, "estimate")))


@pytest.mark.parametrize("formula", ['"y"";--" ~ `all` + "it\'s \\0 (a)" + user', '"y"";--" ~ .'])
def test_unusual_column_names_are_quoted(db, data, formula):
    db.execute(
        """CREATE VIEW source AS SELECT y AS "y"";--", a AS "all", b AS "it's \\0 (a)", g || ''';' AS user FROM t"""
    )
    model = fetch_model(db, "blb_lm('source', '{}')".format(formula.replace("'", "''")))

    assert list(model) == ["(Intercept)", "all", "it's \\0 (a)", "user[v';]", "(sigma)"]
    assert get_column(model, "estimate") == pytest.approx(
        list(smf.ols("y ~ a + b + g", data).fit().params.iloc[[0, 2, 3, 1]])
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("blb_lm('trees', 'Girth ~ Hieght')", r'(?s)"Hieght" not found.*"Height"'),
        ("blb_lm('trees', 'Girth ~ . - Hieght')", '"Hieght" not found'),
        ("blb_lm('trees', 'Girth ~ user')", "must name columns of the source; got user"),
        ("blb_lm('iris', 'Sepal.Width ~ log(Species)')", "Species must be a number; got a VARCHAR"),
        ("blb_lm('iris', 'Sepal.Width ~ 1', weight := 'Species')", "Species must be a number; got a VARCHAR"),
        ("blb_lm('trees', 'Girth ~ 1', cluster := ['Girth', 'Height', 'Volume'])", "up to two columns"),
        ("blb_glm('iris', 'Sepal.Width ~ Sepal.Length | Species')", "only blb_lm absorbs effects"),
        ("blb_forest('iris', 'Species ~ log(Sepal.Length)')", "takes column names, not functions"),
        ("blb_lm('trees', 'Girth ~ .', level := 95)", "blb_lm: level must be between 0 and 1"),
        ("blb_lm('iris', 'Species ~ .')", "the response must be a number; got Species"),
        ("blb_lm('flights', 'distance ~ time_hour')", "takes numbers, text, booleans and enums; got time_hour"),
        ("blb_lm('planes', 'seats ~ tailnum')", "up to 1,000 terms; got 3,322, as tailnum has 3,322 levels"),
        ("blb_glm('iris', 'Species ~ .')", "must have two values; got 3 in Species. Pass modelled_class"),
        ("blb_glm('iris', 'Species ~ .', family := 'poison')", "Did you mean 'poisson'"),
        ("blb_glm('trees', 'Height ~ .', modelled_class := 'a')", "modelled_class needs a binomial response"),
    ],
)
def test_bad_calls_are_rejected(db, call, message):
    with pytest.raises(duckdb.Error, match=message):
        fetch_rows(db, f"FROM {call}")


@pytest.mark.parametrize(
    "call",
    [
        "blb_lm('huge', 'y ~ x'",
        "blb_lm('huge', 'y ~ poly(x, 2)', cluster := ['day', 'y']",
        "blb_glm('huge', 'y ~ .', cluster := 'day'",
        "blb_forest('huge', 'y ~ x'",
    ],
)
@pytest.mark.parametrize("key", ["'i'", "NULL"])
def test_no_operator_materializes_the_sources_rows(db, call, key):
    db.execute(
        "CREATE VIEW huge AS SELECT i, i % 100 AS g, i % 7 AS day, i / 2 AS x, i % 2 AS y FROM range(1000000000) r(i)"
    )
    plan = db.execute(f"EXPLAIN (FORMAT json) FROM {call}, group_by := ['g'], key := {key})").fetchall()[0][1]

    def yields_source_rows(node):
        children, name = [yields_source_rows(child) for child in node["children"]], node["name"]
        assert not (name == "CTE" and children[0]) and not ("JOIN" in name and children[1]), name
        if "JOIN" in name and "_bq_fraction" in str(node["extra_info"]):
            return False  # only the sample passes
        is_scan = name == "RANGE" and node["extra_info"]["Estimated Cardinality"] == "1000000000"
        scans.append(is_scan)
        return is_scan or (any(children) and "GROUP_BY" not in name and "LIMIT" not in name)

    scans = []
    yields_source_rows(json.loads(plan)[0])

    assert sum(scans) >= 2


def test_an_identifier_used_as_a_factor_is_rejected(db):
    db.execute("CREATE VIEW v AS SELECT range AS i, range::VARCHAR AS name, 1 AS y FROM range(500001)")

    with pytest.raises(duckdb.Error, match="up to 500,000 combinations of factor levels; got 500001"):
        fetch_rows(db, "FROM blb_lm('v', 'y ~ name', key := 'i')")


def test_a_collation_changes_nothing(db):
    db.execute("""CREATE TABLE plain AS SELECT ['a', 'A', 'b', 'B'][1 + i % 4] AS f, i % 4 + sin(i) AS y
            FROM range(400) t(i);
        CREATE TABLE folded(f VARCHAR COLLATE NOCASE, y DOUBLE); INSERT INTO folded FROM plain;
        CREATE TABLE model AS FROM blb_lm('folded', 'y ~ f')""")

    predicted = db.sql("SELECT f COLLATE C, avg(estimate) FROM blb_predict('folded', 'model') GROUP BY 1").fetchall()

    assert dict(predicted) == pytest.approx(dict(db.sql("SELECT f, avg(y) FROM plain GROUP BY f").fetchall()))


def test_a_source_that_changes_between_passes_is_rejected(db, data):
    # Each pass keeps about 900 rows fewer than the last, so no two agree by chance.
    db.execute("CREATE SEQUENCE seen; CREATE VIEW v AS FROM t, range(20) WHERE random() < 1 - nextval('seen') / 1e6")

    with pytest.raises(duckdb.Error, match="must give the same rows each time"):
        fetch_rows(db, "FROM blb_lm('v', 'y ~ a')")
