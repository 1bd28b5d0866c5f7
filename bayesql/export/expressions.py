"""Builds SQL expressions that have the same value in every dialect that models are exported to."""

import sys
from collections.abc import Callable, Iterable, Sequence

from sqlglot import exp

type Sql = exp.Expr

# PostgreSQL raises an error where exp() would underflow or overflow.
MIN_EXPONENT = -700
_MAX_EXPONENT = 709


def to_literal(value: float) -> Sql:
    """Return a floating-point literal. It has an exponent, since most databases read 0.1 as a DECIMAL."""
    digits = repr(abs(float(value)))
    literal = exp.Literal(this=digits if "e" in digits else digits.removesuffix(".0") + "e0", is_string=False)
    return exp.Paren(this=exp.Neg(this=literal)) if value < 0 else literal


def cast(value: Sql, type_name: str) -> Sql:
    return exp.Cast(this=value, to=exp.DataType.build(type_name))


def build_case(branches: Iterable[tuple[Sql, Sql]], default: Sql | None = None) -> Sql:
    """Return a CASE of (condition, value) pairs."""
    ifs = [exp.If(this=condition, true=value) for condition, value in branches]
    return exp.Case(ifs=ifs, default=default) if ifs else default or exp.Null()


def coalesce(value: Sql, default: float) -> Sql:
    return exp.Coalesce(this=value, expressions=[to_literal(default)])


def add(*values: Sql) -> Sql:
    return _reduce_balanced(lambda left, right: exp.Paren(this=exp.Add(this=left, expression=right)), values)


def multiply(*values: Sql) -> Sql:
    return _reduce_balanced(lambda left, right: exp.Mul(this=left, expression=right), values)


def subtract(left: Sql, right: Sql) -> Sql:
    return exp.Paren(this=exp.Sub(this=left, expression=right))


def invert(value: Sql) -> Sql:
    return exp.Div(this=to_literal(1), expression=value, typed=True)


def square(value: Sql) -> Sql:
    return exp.Pow(this=value, expression=exp.Literal.number(2))


def exponentiate(value: Sql) -> Sql:
    """Return exp(value): 0 where it would underflow, and NULL where it would overflow."""
    return build_case([(value < MIN_EXPONENT, to_literal(0)), (value < _MAX_EXPONENT, exp.Exp(this=value))])


def require_all(conditions: Sequence[Sql]) -> Sql:
    if not conditions:
        return exp.true()
    return _reduce_balanced(lambda left, right: exp.Paren(this=exp.And(this=left, expression=right)), conditions)


def take_max(*values: Sql) -> Sql:
    """Return the greatest of `values`, which must not be NULL: databases disagree about that case."""
    return _reduce_balanced(lambda left, right: exp.Greatest(this=left, expressions=[right]), values)


def cap(value: Sql, maximum: float) -> Sql:
    """Return the lesser of `value`, which must not be NULL, and `maximum`."""
    return exp.Least(this=value, expressions=[to_literal(maximum)])


def is_finite(value: Sql, minimum: float = -sys.float_info.max) -> Sql:
    return exp.Between(this=value, low=to_literal(minimum), high=to_literal(sys.float_info.max))


def _reduce_balanced(combine: Callable[[Sql, Sql], Sql], values: Sequence[Sql]) -> Sql:
    """Combine `values` as a balanced tree, because parsers limit the depth of an expression."""
    middle = len(values) // 2
    if not middle:
        return values[0]
    return combine(_reduce_balanced(combine, values[:middle]), _reduce_balanced(combine, values[middle:]))
