"""Parses the variables of a formula: column names, and calls of the formula functions."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from bayesql.udfs.core.errors import BayesqlError, suggest_name
from bayesql.udfs.regression.expressions import FUNCTIONS, Expression, build_sql, combine_expressions

_MAX_DEPTH = 50
_MAX_DEGREE = 10
_MATH_FUNCTIONS = [name for name in FUNCTIONS if name != "neg"]
_FACTOR_FUNCTIONS = ["factor", "as.factor", "C"]
_TOKEN = re.compile(
    r"""\s*(?: `(?P<backticked>(?:[^`]|``)+)` | "(?P<quoted>(?:[^"]|"")+)"
    | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)(?![\w.]) | (?P<word>[\w.]+) | (?P<symbol>\S) )""",
    re.VERBOSE,
)


class VariableKind(Enum):
    """The role of a variable in a formula."""

    COLUMN = auto()  # a number or a factor, according to its type
    NUMBER = auto()
    FACTOR = auto()
    OFFSET = auto()
    DOT = auto()


@dataclass(frozen=True)
class Variable:
    """A column or a function call in a formula."""

    identity: Expression  # equal for the same variable in any letter case
    kind: VariableKind
    name: str = field(compare=False)  # as R prints it
    expression: Expression = field(compare=False)
    call: str = ""  # for a column of poly(), the folded text of the call


class _Operand(NamedTuple):
    text: str  # as R prints it
    expression: Expression


def fold_case(name: str) -> str:
    """Return `name` as DuckDB compares identifiers: only ASCII letters lose their case."""
    return name.encode().lower().decode()


def _create_variable(kind: VariableKind, name: str, expression: Expression, call: str = "") -> Variable:
    return Variable(tuple(map(fold_case, expression)), kind, name, expression, fold_case(call))


class VariableParser:
    """The token stream of a formula, and recursive descent over its function calls."""

    def __init__(self, caller: str, text: str) -> None:
        self.caller = caller
        self.text = text
        self.tokens = list(_TOKEN.finditer(text.rstrip()))
        self.index = 0
        self.depth = 0
        self.spellings: dict[str, str] = {}  # of the column names, by folded name, in order of appearance
        self.polynomials: list[tuple[Expression, int]] = []

    def parse_variables(self) -> list[Variable]:
        """Parse a column name or a function call. Only poly() gives more than one variable."""
        function = self.peek_function()
        if not function:
            name = self.parse_column_name()
            return [_create_variable(VariableKind.COLUMN, name, (f"${name}",))]
        if function in _FACTOR_FUNCTIONS:
            self.index += 1
            with self.parse_parentheses():
                name = self.parse_column_name()
            return [_create_variable(VariableKind.FACTOR, f"{function}({name})", (f"${name}",))]
        if function == "poly":
            variables = self.parse_polynomial()
        else:
            operand = self.parse_call(["offset", "poly", *_FACTOR_FUNCTIONS])
            variables = [
                _create_variable(VariableKind.OFFSET if function == "offset" else VariableKind.NUMBER, *operand)
            ]
        try:
            build_sql(variables[-1].expression, str)
        except ValueError as error:
            raise self.build_error(str(error), "Compute the value in a view.") from None
        return variables

    def parse_polynomial(self) -> list[Variable]:
        """Parse poly(x, degree) or poly(x, degree, raw = TRUE)."""
        self.index += 1
        with self.parse_parentheses():
            argument = self.parse_arithmetic()
            self.expect_symbol(",")
            keyword = "degree = " * self.accept_keyword("degree")
            degree = self.parse_integer("the degree of poly()", _MAX_DEGREE)
            is_raw = bool(self.accept_symbol(","))
            if is_raw and not (self.accept_keyword("raw") and self.peek_token("word").upper() in ("TRUE", "T")):
                raise self.build_error("poly() takes one argument, a degree, and raw = TRUE", "Such as poly(x, 3).")
            self.index += is_raw
        call = f"poly({argument.text}, {keyword}{degree}{', raw = TRUE' * is_raw})"
        if is_raw:
            expressions = [(*argument.expression, str(power), "^") for power in range(1, degree + 1)]
        else:
            expressions = self.expand_orthogonal_polynomial(argument.expression, degree)
        return [
            _create_variable(VariableKind.NUMBER, f"{call}{power if degree > 1 else ''}", expression, call)
            for power, expression in enumerate(expressions, 1)
        ]

    def expand_orthogonal_polynomial(self, argument: Expression, degree: int) -> list[Expression]:
        """Return scale * (x - root_1) * ... * (x - root_k) for each degree k. polynomials.py computes the constants."""
        if (argument, degree) not in self.polynomials:
            self.polynomials.append((argument, degree))
        earlier = self.polynomials[: self.polynomials.index((argument, degree))]
        start = sum(other_degree * (other_degree + 3) // 2 for _, other_degree in earlier)
        expressions = []
        for power in range(1, degree + 1):
            differences = [(*argument, f"#{start + root}", "-") for root in range(1, power + 1)]
            expressions.append(combine_expressions([(f"#{start}",), *differences], "*"))
            start += power + 1
        return expressions

    def parse_call(self, outer_functions: list[str]) -> _Operand:
        """Parse a call of I(), a math function, or one of `outer_functions`."""
        function = self.peek_function()
        known = [*_MATH_FUNCTIONS, "I", *outer_functions]
        if function not in known:
            raise self.build_error(
                f"a function here must be one of {', '.join(known)}, not {function}",
                f"Compute others in a view.{suggest_name(function, known)}",
            )
        self.index += 1
        with self.parse_parentheses():
            argument = self.parse_arithmetic()
        operations = [function] if function in _MATH_FUNCTIONS else []
        return _Operand(f"{function}({argument.text})", (*argument.expression, *operations))

    def parse_arithmetic(self, operators: str = "+-") -> _Operand:
        """Parse a sum of products or, with operators "*/", one product."""

        def parse_operand() -> _Operand:
            return self.parse_arithmetic("*/") if operators == "+-" else self.parse_signed_power()

        left = parse_operand()
        while operator := self.accept_symbol(operators):
            right = parse_operand()
            separator = "/" if operator == "/" else f" {operator} "
            left = _Operand(left.text + separator + right.text, (*left.expression, *right.expression, operator))
        return left

    def parse_signed_power(self) -> _Operand:
        if self.accept_symbol("-"):
            with self.limit_depth():
                operand = self.parse_signed_power()
            return _Operand(f"-{operand.text}", (*operand.expression, "neg"))
        base = self.parse_primary()
        if not self.accept_symbol("^"):
            return base
        with self.limit_depth():
            exponent = self.parse_signed_power()
        return _Operand(f"{base.text}^{exponent.text}", (*base.expression, *exponent.expression, "^"))

    def parse_primary(self) -> _Operand:
        if self.peek_symbol("("):
            with self.parse_parentheses():
                inner = self.parse_arithmetic()
            return _Operand(f"({inner.text})", inner.expression)
        if self.peek_function():
            return self.parse_call([])
        if (number := self.peek_token("number")) and math.isfinite(float(number)):
            self.index += 1
            return _Operand(number, (number,))
        name = self.parse_column_name()
        return _Operand(name, (f"${name}",))

    def parse_column_name(self) -> str:
        name = (
            self.peek_token("backticked").replace("``", "`")
            or self.peek_token("quoted").replace('""', '"')
            or self.peek_token("word")
        )
        if not name or self.peek_token("word") == ".":
            raise self.build_syntax_error()
        self.index += 1
        return self.spellings.setdefault(fold_case(name), name)

    def parse_integer(self, description: str, maximum: int) -> int:
        number = self.peek_token("number")
        if number not in map(str, range(1, maximum + 1)):
            raise self.build_error(f"{description} must be an integer from 1 to {maximum}", "Such as 2.")
        self.index += 1
        return int(number)

    @contextmanager
    def parse_parentheses(self) -> Iterator[None]:
        self.expect_symbol("(")
        with self.limit_depth():
            yield
        self.expect_symbol(")")

    @contextmanager
    def limit_depth(self) -> Iterator[None]:
        self.depth += 1
        if self.depth > _MAX_DEPTH:
            raise self.build_error(f"parentheses and operators may nest {_MAX_DEPTH} deep", "Remove some.")
        yield
        self.depth -= 1

    def peek_token(self, kind: str, distance: int = 0) -> str:
        """Return the text of the token `distance` ahead if it is of this `kind`, a group of _TOKEN; else ""."""
        index = self.index + distance
        return (self.tokens[index][kind] or "") if index < len(self.tokens) else ""

    def peek_function(self) -> str:
        return self.peek_token("word") if self.peek_token("symbol", 1) == "(" else ""

    def peek_symbol(self, symbols: str) -> str:
        symbol = self.peek_token("symbol")
        return symbol if symbol in symbols else ""

    def accept_symbol(self, symbols: str) -> str:
        symbol = self.peek_symbol(symbols)
        self.index += bool(symbol)
        return symbol

    def accept_keyword(self, keyword: str) -> bool:
        is_present = self.peek_token("word") == keyword and self.peek_token("symbol", 1) == "="
        self.index += 2 * is_present
        return is_present

    def expect_symbol(self, symbol: str) -> None:
        if not self.accept_symbol(symbol):
            raise self.build_syntax_error()

    def build_syntax_error(self) -> BayesqlError:
        if self.index == len(self.tokens):
            return self.build_error("formula ends too soon", "Finish the last term, and close each parenthesis.")
        return self.build_error(
            f"formula has an unexpected {self.tokens[self.index][0].strip()}",
            'Join terms with + - * : / ^, and quote an unusual name: "unit price" or `unit price`.',
        )

    def build_error(self, rule: str, fix: str) -> BayesqlError:
        shown = self.text if len(self.text) <= 200 else self.text[:200] + "..."
        return BayesqlError(f"{self.caller}: {rule}; got '{shown}'. {fix}")
