"""DuckDB's aggregate and window functions that are translated to Spark, in the format of functions.py.

{over} stands for the call's FILTER and OVER clauses. A template accepts DISTINCT, IGNORE NULLS or an ORDER BY of its
input only if it has the field {distinct}, {nulls}, or {order} or {sort_keys}.
"""

from bayesql.spark.functions import Template, format_division

_COUNT = "count({0}){over}"
_SORTED_VALUES = "sort_array(collect_list({0}){over})"
_SUM_XX = "regr_sxx({0}, {1}){over}"
_SUM_XY = "regr_sxy({0}, {1}){over}"
_SUM_YY = "regr_syy({0}, {1}){over}"
# Spark's collect_list drops NULLs, so each value is wrapped in a STRUCT, beside its sort keys.
_ORDERED_LIST = (
    "transform(array_sort(collect_list(named_struct('value', {0}{sort_keys})){over}, (a, b) -> {comparator}), "
    "item -> item.value)"
)


def _format_discrete_quantile(fraction: str) -> str:
    rank = f"{_COUNT} - floor({_COUNT} - {_COUNT} * {fraction})"
    return f"try_element_at({_SORTED_VALUES}, int(greatest({rank}, 1)))"


AGGREGATE_FUNCTIONS: dict[str, Template] = {
    "count_star|count()": "count(*){over}",
    "count(any)": "count({distinct}{0}){over}",
    "count_if|countif(boolean)": "sum(int({0})){over}",
    "sum(boolean)": "sum(int({0})){over}",
    "sum(decimal)": "sum({distinct}{0}){over}",
    "sum(double)": "sum({distinct}{0}){over}",
    "avg|mean(integer)": "avg({distinct}{0}){over}",
    "avg|mean(decimal)": "double(sum({distinct}{0}){over}) / nullif(count({distinct}{0}){over}, 0)",
    "avg|mean(double)": "avg({distinct}{0}){over}",
    "min(comparable)": "min({0}){over}",
    "max(comparable)": "max({0}){over}",
    "bool_and(boolean)": "bool_and({0}){over}",
    "bool_or(boolean)": "bool_or({0}){over}",
    "any_value(any)": "any_value({0}, true){over}",
    "arg_min|argmin|min_by(any, sort_key)": "min_by({0}, IF({0} IS NULL, NULL, {1})){over}",
    "arg_max|argmax|max_by(any, sort_key)": "max_by({0}, IF({0} IS NULL, NULL, {1})){over}",
    "median(real)": "percentile({0}, 0.5){over}",
    "quantile_cont(real, fraction)": "percentile({0}, double({1})){over}",
    "quantile_disc|quantile(comparable, fraction)": _format_discrete_quantile("{1}"),
    "stddev|stddev_samp(finite)": "stddev_samp({0}){over}",
    "stddev_pop(finite)": "stddev_pop({0}){over}",
    "variance|var_samp(finite)": "var_samp({0}){over}",
    "var_pop(finite)": "var_pop({0}){over}",
    # DuckDB corrects these two for the sample size.
    "skewness(finite)": f"try_divide(skewness({{0}}){{over}} * sqrt({_COUNT} * ({_COUNT} - 1e0)), {_COUNT} - 2)",
    "kurtosis(finite)": (
        f"try_divide((({_COUNT} + 1) * kurtosis({{0}}){{over}} + 6) * ({_COUNT} - 1), "
        f"({_COUNT} - 2e0) * ({_COUNT} - 3))"
    ),
    "covar_pop(finite, finite)": "covar_pop({0}, {1}){over}",
    "covar_samp(finite, finite)": "covar_samp({0}, {1}){over}",
    "corr(finite, finite)": format_division(_SUM_XY, f"(sqrt({_SUM_XX}) * sqrt({_SUM_YY}))"),
    "regr_slope(finite, finite)": format_division(_SUM_XY, _SUM_XX),
    "regr_intercept(finite, finite)": "regr_intercept({0}, {1}){over}",
    "regr_r2(finite, finite)": (
        f"IF({_SUM_YY} = 0 AND {_SUM_XX} > 0, 1, try_divide(pow({_SUM_XY}, 2), {_SUM_XX} * {_SUM_YY}))"
    ),
    "list|array_agg(any)": f"IF(count(*){{over}} = 0, NULL, {_ORDERED_LIST})",
    "first(any)": "first({0}){over}",
    "last(any)": "last({0}){over}",
    "first(common)": f"get({_ORDERED_LIST}, 0)",
    "last(common)": f"try_element_at({_ORDERED_LIST}, -1)",
    "string_agg|listagg|group_concat(text)": "listagg({distinct}{0}, ','){order}{over}",
    "string_agg|listagg|group_concat(text, constant_text)": "listagg({distinct}{0}, {1}){order}{over}",
}

WINDOW_FUNCTIONS: dict[str, Template] = {
    **{f"{name}()": f"{name}(){{over}}" for name in ("row_number", "rank", "dense_rank", "percent_rank", "cume_dist")},
    "ntile(position)": "ntile(int({0})){over}",
    "lag(any)": "lag({0}){nulls}{over}",
    "lag(any, position)": "lag({0}, int({1})){nulls}{over}",
    "lag(any, position, default)": "lag({0}, int({1}), {2}){over}",
    "lead(any)": "lead({0}){nulls}{over}",
    "lead(any, position)": "lead({0}, int({1})){nulls}{over}",
    "lead(any, position, default)": "lead({0}, int({1}), {2}){over}",
    "first_value|first(any)": "first_value({0}){nulls}{over}",
    "last_value|last(any)": "last_value({0}){nulls}{over}",
    "nth_value(any, position)": "nth_value({0}, int({1})){nulls}{over}",
}
