"""A call of every public function, and the bare query that its job needs, for shapes.py."""

from dataclasses import dataclass

from bayesql import catalog

TABLE = """
    CREATE TABLE t AS
    SELECT i AS id, ({group})::INT AS g, CASE WHEN u >= {missing} THEN exp(v) + y::INT END AS x, v + u AS z, y,
        CASE WHEN u >= {missing} THEN v END AS p, (v * 5)::INT AS k, 5 + (u * 20)::INT AS m,
        repeat('a level ', {words}) || (v * 2)::INT AS c, repeat('word' || k || ' and word' || m || ' ', {words}) AS s
        {more}
    FROM (
        SELECT i, hash(hash(i, 1)) / 2 ^ 64 AS u, hash(hash(i, 2)) / 2 ^ 64 AS v, hash(hash(i, 3)) % 3 = 0 AS y
        FROM range({rows}) r(i)
    )"""

BARE = {
    "scan": "SELECT x * z FROM t",
    "rule": "SELECT p * z / nullif(p * z + (1 - p) * 0.2, 0) FROM t",
    "haversine": "SELECT asin(sqrt(sin(radians(m - z) / 2) ^ 2 + cos(radians(z)) * cos(radians(m))"
    " * sin(radians(k - x) / 2) ^ 2)) FROM t",
    "text": "SELECT string_split(s, ' ') FROM t",
    "text pairs": "SELECT list_transform(range(1, len(w)), lambda i: w[i] || ' ' || w[i + 1])"
    " FROM (SELECT string_split(s, ' ') AS w FROM t)",
    "sums": "SELECT g, avg(x), avg(z) FROM t GROUP BY g",
    "moments": "SELECT g, count(x), avg(x), var_pop(x) FROM t GROUP BY g",
    "map": "SELECT g, avg(({'true': p, 'false': 1 - p}::MAP(VARCHAR, DOUBLE))[y::VARCHAR]) FROM t GROUP BY g",
    "counts": "SELECT g, c, y, count(*) FROM t GROUP BY ALL",
    "lists": "SELECT g, len(list(x)) FROM t GROUP BY g",
    "sorted lists": "SELECT g, len(list_sort(list((x, p)))) FROM t GROUP BY g",
    "features": "SELECT g, c, avg(COLUMNS('^(x|z|w.*)$')) FROM t GROUP BY g, c",
    "copy": "FROM t",
    "copy and map": "SELECT *, map([UNPACK(alias(COLUMNS('^(x|z|k|w.*)$')))], [UNPACK(COLUMNS('^(x|z|k|w.*)$'))])"
    " FROM t",
    "sort": "SELECT *, lag(x) OVER (PARTITION BY g ORDER BY id) FROM t",
    "words": "SELECT id, word, count(*) FROM (SELECT id, unnest(string_split(s, ' ')) AS word FROM t) GROUP BY ALL",
}


@dataclass(frozen=True)
class Call:
    name: str
    query: str
    bare: str

    @property
    def kind(self) -> str:
        return catalog.load().macros[self.name].kind


def _build_calls(bare: str, *texts: str) -> list[Call]:
    calls = []
    for text in texts:
        name = text.split("(")[0]
        query = {
            "scalar": f"SELECT {text} FROM t",
            "aggregate": f"SELECT g, {text} FROM t GROUP BY g",
            "table": f"FROM {text.removesuffix(')')}, group_by := ['g'])",
        }[catalog.load().macros[name].kind]
        calls.append(Call(name, query, bare))
    return calls


def _list_distribution(name: str, value: str, parameters: str, mass: str = "pdf") -> list[str]:
    at_value = [f"{name}_{part}({value}, {parameters})" for part in (mass, f"log{mass}", "cdf", "sf")]
    return [*at_value, f"{name}_quantile(p, {parameters})", f"{name}_random({parameters}, id, 'draw')"]


# NUMBERS stands for the numeric features, many in the wide shape. <fit> is the model that an earlier call made.
CALLS = [
    *_build_calls(
        "scan",
        *_list_distribution("beta", "p", "k + z, m"),
        *_list_distribution("binomial", "k", "m, z / 2", "pmf"),
        *_list_distribution("gamma", "x", "m, z + 1"),
        *_list_distribution("normal", "x", "z, m"),
        *_list_distribution("poisson", "k", "x", "pmf"),
        *_list_distribution("student_t", "x", "m + z"),
        *_list_distribution("uniform", "x", "z, m"),
        "beta_hdi(x, m)",
        "beta_prob_greater(k + 1, m, m, x)",
        "beta_update(k, m)",
        "ab_sample_size(z / 4 + 0.01, 0.1)",
        "ab_min_detectable_lift(z / 4 + 0.01, 1000 * m)",
        "in_period(DATE '2010-02-20' + m, '2010-02-26/2010-03')",
    ),
    *_build_calls("map", "log_loss(y, {'true': p, 'false': 1 - p}::MAP(VARCHAR, DOUBLE))"),
    *_build_calls("rule", "bayes_rule(p, z / 2, 0.1)"),
    *_build_calls("haversine", "haversine_km(x, z, k, m)"),
    *_build_calls("text", "tokens(s)"),
    *_build_calls("text pairs", "ngrams(s, 2)"),
    *_build_calls("moments", "poisson_posterior(k)", "normal_posterior(x)", "rating_posterior(1 + k % 5)"),
    *_build_calls("sorted lists", "grid_summary(x, p)"),
    *_build_calls(
        "sums",
        "beta_posterior(x > 2)",
        "bbox(x, z)",
        "brier_score(y, p)",
        "calibration_curve('t', 'y', 'p')",
        "blb_summary('t', 'x', key := 'id')",
    ),
    *_build_calls(
        "counts",
        "dirichlet_posterior(c)",
        "conditional_entropy(y, c)",
        "info_gain(y, c)",
        "gain_ratio(y, c)",
        "prob_table('t', 'c', 'y')",
        "independence_test('t', 'c', 'y')",
        "classification_report('t', 'k', 'k')",
        "confusion_matrix('t', 'y', 'y')",
        "ab_test('t', 'c', 'y')",
        "ab_scorecard('t', 'c', [{'outcome': 'y'}, {'outcome': 'z', 'model': 'mean'}])",
    ),
    *_build_calls(
        "lists",
        *(f"blb_{statistic}(x)" for statistic in ("mean", "sum", "sd", "median")),
        "blb_quantile(x, 0.9)",
        "blb_ratio(x, z)",
        "blb_corr(x, z)",
        "blb_diff(x, y)",
        "beta_prior_fit(k, m)",
        "roc_auc(y, x)",
        "average_precision(y, x)",
    ),
    *_build_calls(
        "features",
        "nb_fit('t', 'y', [NUMBERS, 'c'])",
        "nb_merge('<nb_fit>', '<nb_fit>')",
        "nb_cross_validate('t', 'y', [NUMBERS, 'c'], key := 'id')",
        "blb_lm('t', 'x ~ z + c', key := 'id')",
        "blb_glm('t', 'y ~ x', key := 'id')",
        "blb_forest('t', 'y ~ x + z', trees := 10, key := 'id')",
        "forest_importance('<blb_forest>')",
        "feature_scores('t', 'y', features := [NUMBERS, 'c'])",
        "screen_features('t', features := [NUMBERS, 'c'])",
        "select_features('t', 'y', [NUMBERS, 'c'], max_features := 3, key := 'id')",
        "pca_fit('t', [NUMBERS], 2)",
    ),
    *_build_calls(
        "copy",
        "nb_predict('t', '<nb_fit>')",
        "blb_predict('t', '<blb_lm>')",
        "pca_transform('t', '<pca_fit>')",
        "eb_shrink('t', 'k', 'm')",
        "grid_posterior('t', 'z')",
        "standardize('t', [NUMBERS])",
        "one_hot('t', 'k', [1, 2, 3])",
        "nb_cross_predict('t', 'y', [NUMBERS, 'c'], key := 'id')",
    ),
    *_build_calls("copy and map", "nb_explain('t', '<nb_fit>')"),
    *_build_calls("sort", "sample_rows('t', fraction := 0.1, key := 'id')", "split_rows('t', key := 'id')"),
    *_build_calls(
        "sort", "pct_change('t', 'x', 'id')", "lag_embed('t', 'x', 'id', 3)", "spatial_lag('t', 'x', 'z', 'p', 3)"
    ),
    *_build_calls("sort", "threshold_curve('t', 'y', 'x')"),
    Call("regression_summary", "FROM regression_summary('<blb_lm>')", "features"),
    *_build_calls("words", "bag_of_words('t', 'id', 's', 'tf_idf')"),
]

# These take no table. bench_files.py times read_data.
NOT_CALLED = {"param_grid", "read_data"}
