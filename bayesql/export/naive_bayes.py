"""Exports naive Bayes: for each class, a sum of the terms of _bq_nb_compute_terms, and then a softmax."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence

from duckdb import DuckDBPyConnection
from sqlglot import exp

from bayesql.errors import BayesqlError
from bayesql.export import expressions as sql
from bayesql.export.expressions import Sql, to_literal
from bayesql.export.matching import match_groups, match_levels, read_number
from bayesql.export.models import Row, check_size, create_factor, fetch_model
from bayesql.export.query import QueryBuilder
from bayesql.udfs.core.quoting import quote_literal

_MISSING_SCORE = -1e308  # below any real score
_MAX_SUFFIX_LENGTH = 32
_MAX_MAGNITUDE = 1e150  # its square fits a DOUBLE. Some databases raise an error on overflow or underflow.


def build_outputs(con: DuckDBPyConnection, model_name: str, builder: QueryBuilder) -> dict[str, Sql]:
    """Return the columns predicted, predicted_probability and probability_CLASS for the model `model_name`."""
    [(row_count,)] = con.execute("SELECT count(*) FROM query_table(?)", [model_name]).fetchall()
    check_size(model_name, row_count)
    model = fetch_model(
        con,
        f"""WITH _bq_model AS (FROM query(_bq_nb_build_model_query('export-sql', {quote_literal(model_name)}, NULL)))
            SELECT *, dense_rank() OVER (ORDER BY class_label) AS class_rank FROM _bq_nb_compute_terms('_bq_model')""",
        order_by="class_rank, distribution <> 'prior', feature, feature_level",
    )
    all_terms = [term for terms in model.rows_by_group.values() for term in terms]
    priors = {term["class_rank"]: term for term in all_terms if term["distribution"] == "prior"}
    if not priors:
        raise BayesqlError(f"export-sql: {model_name} has no classes, because it was fitted to no labeled rows.")
    level_conditions = {
        feature: match_levels(
            builder, create_factor(con, feature, [term["feature_level"] for term in terms], terms[0]["feature_type"])
        )
        for feature, terms in _group_terms(
            [term for term in all_terms if term["distribution"] == "categorical"]
        ).items()
    }

    branches = defaultdict(list)
    group_conditions = match_groups(builder, model.keys, list(model.rows_by_group))
    for condition, group_terms in zip(group_conditions, model.rows_by_group.values(), strict=True):
        for rank in (term["class_rank"] for term in group_terms if term["distribution"] == "prior"):
            features = _group_terms([term for term in group_terms if term["class_rank"] == rank])
            evidence = (_build_evidence(builder, terms, level_conditions) for terms in features.values())
            branches[rank].append((condition, sql.add(*evidence)))
    scores = [builder.define(sql.build_case(branches[rank])) for rank in sorted(priors)]
    return _build_softmax(builder, scores, [priors[rank] for rank in sorted(priors)])


def _group_terms(terms: list[Row]) -> dict[str, list[Row]]:
    """Group by feature. The prior's rows name the label's column, which is never a feature."""
    terms_by_feature = defaultdict(list)
    for term in terms:
        terms_by_feature[term["feature"]].append(term)
    return terms_by_feature


def _build_evidence(builder: QueryBuilder, terms: list[Row], level_conditions: dict[str, dict[str, Sql]]) -> Sql:
    """Return what one feature, or the prior, adds to the score of one class."""
    feature, distribution, base, slope = (terms[0][name] for name in ("feature", "distribution", "base", "slope"))
    if distribution == "prior":
        return sql.cast(to_literal(base), "double")
    if distribution == "text":
        raise BayesqlError(
            f"export-sql cannot split text into words in another database; got the text feature {feature}. "
            "Score with nb_predict, or fit a model on columns of word counts."
        )
    if distribution == "categorical":
        conditions = level_conditions[feature]
        levels = [term for term in terms if term["feature_level"] is not None]
        return sql.build_case(
            ((conditions[term["feature_level"]], to_literal(term["base"])) for term in levels), to_literal(0)
        )
    if distribution == "gaussian":
        if slope == 0:
            return to_literal(0)
        x = read_number(builder, feature)
        scale = math.sqrt(-slope)
        deviation = sql.subtract(x, to_literal(terms[0]["center"]))
        distance = sql.take_max(exp.Abs(this=deviation), to_literal(1 / (_MAX_MAGNITUDE * min(scale, 1))))
        is_valid = sql.is_finite(x)
        value = sql.square(sql.cap(distance, _MAX_MAGNITUDE / max(scale, 1)))
    else:
        x = read_number(builder, feature, allows_boolean=True)
        is_valid = sql.is_finite(x, minimum=0)
        value = exp.Sign(this=x) if distribution == "bernoulli" else sql.cap(x, _MAX_MAGNITUDE)
    return sql.build_case(
        [(is_valid, sql.add(to_literal(base), sql.multiply(to_literal(slope), value)))], to_literal(0)
    )


def _build_softmax(builder: QueryBuilder, scores: list[Sql], priors: list[Row]) -> dict[str, Sql]:
    """Return the output columns, from each class's log score, which is NULL where a row's group lacks the class."""
    max_score = sql.take_max(*(sql.coalesce(score, _MISSING_SCORE) for score in scores))
    max_score = builder.define(exp.Nullif(this=max_score, expression=to_literal(_MISSING_SCORE)))
    weights = [sql.exponentiate(sql.subtract(score, max_score)) for score in scores]
    total_weight = sql.add(*(sql.coalesce(weight, 0) for weight in weights))
    max_probability = builder.define(sql.invert(exp.Nullif(this=total_weight, expression=to_literal(0))))
    labels = [
        exp.convert(
            label
            if isinstance(label := prior["class_label"], int | float) and math.isfinite(label)
            else prior["class_name"]
        )
        for prior in priors
    ]
    suffixes = _create_suffixes([prior["class_name"] for prior in priors])
    return {
        "predicted": sql.build_case((score.eq(max_score), label) for score, label in zip(scores, labels, strict=True)),
        "predicted_probability": max_probability,
        **{
            f"probability_{suffix}": sql.multiply(weight, max_probability)
            for suffix, weight in zip(suffixes, weights, strict=True)
        },
    }


def _create_suffixes(class_names: Sequence[str]) -> list[str]:
    """Return a suffix for each class's column that is valid, and distinct from the others, in every database."""
    suffixes = [re.sub(r"[^A-Za-z0-9]", "_", name)[:_MAX_SUFFIX_LENGTH] for name in class_names]
    if len({suffix.lower() for suffix in suffixes}) == len(suffixes):
        return suffixes
    return [f"{number}_{suffix}" for number, suffix in enumerate(suffixes, start=1)]
