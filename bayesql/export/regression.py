"""Exports a model from blb_lm or blb_glm: the linear predictor, its margins of error, and the inverse link."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import sqlglot
from duckdb import DuckDBPyConnection
from scipy.special import stdtrit
from sqlglot import exp

from bayesql.errors import BayesqlError
from bayesql.export import expressions as sql
from bayesql.export.expressions import Sql, to_literal
from bayesql.export.matching import match_groups, match_levels, read_number
from bayesql.export.models import Row, check_size, create_factor, fetch_model
from bayesql.export.query import QueryBuilder
from bayesql.udfs.core.quoting import quote_identifier, quote_literal
from bayesql.udfs.regression.expressions import build_sql, list_columns
from bayesql.udfs.regression.model_format import DEPENDENCE_TOLERANCE


@dataclass(frozen=True)
class _Fit:
    """One group's model: its rows, each row's column of the design matrix, and when a source row can be scored."""

    terms: list[Row]
    values: list[Sql]
    offset: Sql
    is_scored: Sql


def build_outputs(con: DuckDBPyConnection, model_name: str, builder: QueryBuilder) -> dict[str, Sql]:
    """Return the columns of blb_predict, except note, for the model `model_name`."""
    kinds = con.execute("SELECT DISTINCT family, group_by::VARCHAR[] FROM query_table(?)", [model_name]).fetchall()
    if len(kinds) != 1 or kinds[0][0] == "forest":
        raise BayesqlError(f"export-sql takes one model from nb_fit, blb_lm or blb_glm; {model_name} is not one.")
    [(family, keys)] = kinds
    arguments = f"'export-sql', {quote_literal(model_name)}, [{', '.join(map(quote_literal, keys))}]"
    model = fetch_model(
        con, f"FROM query(_bq_regression_build_model_query({arguments})) WHERE position IS NOT NULL", "position"
    )
    if not model.rows_by_group:
        raise BayesqlError(f"export-sql: {model_name} has no fitted terms. Its column note says why.")
    check_size(model_name, sum(len(terms) ** 2 for terms in model.rows_by_group.values()))

    level_conditions = _match_factors(con, builder, [term for terms in model.rows_by_group.values() for term in terms])
    group_conditions = match_groups(builder, model.keys, list(model.rows_by_group))
    fits = [
        _build_fit(builder, terms, condition, level_conditions)
        for terms, condition in zip(model.rows_by_group.values(), group_conditions, strict=True)
    ]
    fit_number = builder.define(sql.build_case((fit.is_scored, exp.convert(index)) for index, fit in enumerate(fits)))

    def select_by_fit(values: list[Sql]) -> Sql:
        return sql.build_case((fit_number.eq(index), value) for index, value in enumerate(values))

    def define_by_fit(values: list[Sql]) -> Sql:
        return builder.define(sql.cast(select_by_fit(values), "double"))

    predictor = define_by_fit(
        [sql.add(fit.offset, _combine(fit.values, [term["coefficient"] for term in fit.terms])) for fit in fits]
    )
    std_error = define_by_fit([_build_std_error(fit) for fit in fits])
    lower_margin = sql.multiply(
        std_error, define_by_fit([_build_critical_value(fit, "lower", "upper") for fit in fits])
    )
    upper_margin = sql.multiply(
        std_error, define_by_fit([_build_critical_value(fit, "upper", "lower") for fit in fits])
    )
    estimate = builder.define(_apply_inverse_link(family, predictor))
    outputs = {
        "estimate": estimate,
        "lower": _apply_inverse_link(family, sql.subtract(predictor, lower_margin)),
        "upper": _apply_inverse_link(family, sql.add(predictor, upper_margin)),
    }
    if family == "binomial":
        modelled, other = (
            select_by_fit([exp.convert(fit.terms[0][name]) for fit in fits])
            for name in ("modelled_class", "other_class")
        )
        outputs["predicted"] = sql.build_case([(estimate > 0.5, modelled), (estimate <= 0.5, other)])
        outputs["predicted_probability"] = sql.build_case(
            [(estimate > 0.5, estimate)], sql.subtract(to_literal(1), estimate)
        )
    return outputs


def _match_factors(con: DuckDBPyConnection, builder: QueryBuilder, terms: list[Row]) -> dict[str, dict[str, Sql]]:
    """Return, for each factor and each level that any group knows, the condition that a row has that level."""
    levels: defaultdict[tuple[str, str | None], set[str]] = defaultdict(set)
    for term in terms:
        for name, type_name, known_levels in zip(
            term["factors"], term["factor_types"], term["known_levels"], strict=True
        ):
            levels[name, type_name].update(known_levels)
    return {
        name: match_levels(builder, create_factor(con, name, list(known_levels), type_name))
        for (name, type_name), known_levels in levels.items()
    }


def _build_fit(
    builder: QueryBuilder, terms: list[Row], is_in_group: Sql, level_conditions: dict[str, dict[str, Sql]]
) -> _Fit:
    expressions = dict.fromkeys(
        tuple(term[name]) for term in terms for name in ("number_expression", "offset_expression")
    )
    numbers = {expression: _translate_expression(builder, expression) for expression in expressions if expression}
    values = []
    known_levels: dict[str, list[str]] = {}
    for term in terms:
        value = numbers.get(tuple(term["number_expression"])) or sql.cast(to_literal(1), "double")
        conditions = [
            level_conditions[name][level] for name, level in zip(term["factors"], term["levels"], strict=True)
        ]
        values.append(
            builder.share(sql.build_case([(sql.require_all(conditions), value)], to_literal(0)))
            if conditions
            else value
        )
        known_levels |= dict(zip(term["factors"], term["known_levels"], strict=True))
    columns = dict.fromkeys(name for expression in expressions for name in list_columns(expression))
    requirements = [
        is_in_group,
        *(sql.is_finite(read_number(builder, name)) for name in columns),
        *(sql.is_finite(number) for expression, number in numbers.items() if len(expression) > 1),
        *(
            sql.build_case(((level_conditions[name][level], exp.true()) for level in levels), exp.false())
            for name, levels in known_levels.items()
        ),
        # A row is estimable if it uses no term that the fit dropped, and keeps each dependence among the terms.
        *(value.eq(0) for term, value in zip(terms, values, strict=True) if term["coefficient"] is None),
        *(
            exp.Abs(this=_combine(values, term["dependence"])) <= to_literal(DEPENDENCE_TOLERANCE)
            for term in terms
            if term["dependence"]
        ),
    ]
    offset = numbers.get(tuple(terms[0]["offset_expression"])) or to_literal(0)
    return _Fit(terms, values, offset, sql.require_all(requirements))


def _translate_expression(builder: QueryBuilder, expression: Sequence[str]) -> Sql:
    """Return the value of one of the model's postfix expressions."""
    if len(expression) == 1 and expression[0].startswith("$"):
        return read_number(builder, expression[0][1:])
    tree = sqlglot.parse_one(build_sql(expression, quote_identifier), "duckdb")
    tree = tree.transform(lambda node: read_number(builder, node.name) if isinstance(node, exp.Column) else node)
    return builder.share(exp.Paren(this=tree))


def _combine(values: list[Sql], weights: Sequence[float | None]) -> Sql:
    """Return sum(weight * value), without the terms whose weight is 0 or None."""
    products = [
        sql.multiply(to_literal(weight), value) for value, weight in zip(values, weights, strict=True) if weight
    ]
    return sql.add(*products) if products else sql.cast(to_literal(0), "double")


def _build_std_error(fit: _Fit) -> Sql:
    """Return |R'v|, for the covariance root R and the row v of the design matrix."""
    roots = [term["covariance_root"] for term in fit.terms]
    column_count = max(len(root or ()) for root in roots)
    if not column_count:
        return exp.Null()
    squares = (
        sql.square(_combine(fit.values, [root and root[index] for root in roots])) for index in range(column_count)
    )
    return exp.Sqrt(this=sql.add(*squares))


def _build_critical_value(fit: _Fit, side: str, opposite_side: str) -> Sql:
    """Return the largest stretched t quantile among the terms that a row uses, or NULL if one has no covariance.

    A term whose value is negative moves the bound `side` by its margin on `opposite_side`.
    """
    without_covariance: list[tuple[Sql, Sql]] = []
    candidates: list[tuple[float, Sql]] = []
    for term, value in zip(fit.terms, fit.values, strict=True):
        if term["covariance_root"] is None:
            without_covariance.append((value.neq(0), exp.Null()))
        elif term["df"]:
            quantile = stdtrit(term["df"], (1 + term["level"]) / 2)
            candidates.append((quantile * term[f"{side}_stretch"], value > 0))
            candidates.append((quantile * term[f"{opposite_side}_stretch"], value < 0))
    candidates.sort(key=lambda candidate: -candidate[0])
    branches = [(is_used, to_literal(critical_value)) for critical_value, is_used in candidates]
    return sql.build_case([*without_covariance, *branches], to_literal(0))


def _apply_inverse_link(family: str, value: Sql) -> Sql:
    if family == "poisson":
        return sql.exponentiate(value)
    if family == "binomial":
        logistic = sql.invert(sql.add(to_literal(1), sql.exponentiate(exp.Neg(this=value))))
        return sql.build_case([(value < sql.MIN_EXPONENT, to_literal(0))], logistic)
    return value
