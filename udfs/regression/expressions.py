"""Arithmetic on columns, in the postfix notation that a model stores, and its translation to SQL.

A token is a column ("$name"), a number, a key of FUNCTIONS or OPERATORS, or "#i", the i-th of a group's constants.
A fitted model has numbers in place of the constants.
"""

from collections.abc import Callable, Sequence

type Expression = tuple[str, ...]

# Each template gives NULL outside its domain.
FUNCTIONS = {
    "neg": "(- {0})",
    "log": "CASE WHEN {0} > 0 THEN ln({0}) END",
    "log2": "CASE WHEN {0} > 0 THEN ln({0}) / ln(2e0) END",
    "log10": "CASE WHEN {0} > 0 THEN ln({0}) / ln(10e0) END",
    "log1p": "CASE WHEN {0} > -1 THEN ln(1 + {0}) END",
    "sqrt": "CASE WHEN {0} >= 0 THEN sqrt({0}) END",
    "exp": "exp({0})",
    "abs": "abs({0})",
    "logit": "CASE WHEN {0} > 0 AND {0} < 1 THEN ln({0} / (1 - {0})) END",
}
OPERATORS = {
    "+": "({0} + {1})",
    "-": "({0} - {1})",
    "*": "({0} * {1})",
    "/": "({0} / nullif({1}, 0))",
    "^": "CASE WHEN {0} > 0 OR ({0} = 0 AND {1} >= 0) OR ({0} < 0 AND {1} = floor({1})) THEN power({0}, {1}) END",
}
_MAX_SQL_LENGTH = 100_000  # templates repeat their operands, so the length is exponential in the depth


def list_columns(expression: Sequence[str]) -> list[str]:
    """Return the distinct names of the columns that `expression` reads."""
    return list(dict.fromkeys(token[1:] for token in expression if token.startswith("$")))


def combine_expressions(expressions: Sequence[Expression], operator: str) -> Expression:
    """Return the sum or product of `expressions`; an empty expression if there are none."""
    return tuple(token for index, part in enumerate(expressions) for token in (*part, *[operator] * bool(index)))


def build_sql(expression: Sequence[str], read_column: Callable[[str], str]) -> str:
    """Return SQL for the value of a nonempty `expression`, which is NULL outside the domain of any of its functions.

    Args:
        expression: Postfix tokens.
        read_column: Returns SQL for the DOUBLE value of the column with the given name.

    Raises:
        ValueError: If a token is unknown, or the SQL would be too long.
    """
    stack: list[str] = []
    for index, token in enumerate(expression):
        if token in FUNCTIONS:
            sql = FUNCTIONS[token].format(stack.pop())
        elif token in OPERATORS:
            right, left = stack.pop(), stack.pop()
            is_integer_power = token == "^" and expression[index - 1].isdecimal()
            sql = ("power({0}, {1})" if is_integer_power else OPERATORS[token]).format(left, right)
        elif token.startswith("$"):
            sql = read_column(token[1:])
        elif token.startswith("#"):
            sql = f"_bq_constants[{int(token[1:]) + 1}]"
        else:
            sql = f"({float(token):.17e})"
        if len(sql) > _MAX_SQL_LENGTH:
            raise ValueError("functions are nested too deeply")
        stack.append(sql)
    [sql] = stack
    return sql
