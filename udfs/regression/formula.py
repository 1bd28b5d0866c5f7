"""Parses R's model formulas, with a fixed list of functions and fixest's absorbed effects. Nothing is evaluated."""

from dataclasses import dataclass
from functools import lru_cache

from bayesql.udfs.core.errors import BayesqlError
from bayesql.udfs.regression.expressions import Expression, combine_expressions, list_columns
from bayesql.udfs.regression.variables import Variable, VariableKind, VariableParser, fold_case

MAX_TERMS = 1000
_MAX_CHARACTERS = 50_000

type _TermSet = dict[frozenset[Variable], None]  # an ordered set


@dataclass(frozen=True)
class Formula:
    """A parsed formula, before its names are resolved against the source's columns."""

    response: Variable
    terms: tuple[tuple[Variable, ...], ...]  # in R's order: main effects, then interactions by their size
    has_intercept: bool
    offset: Expression  # empty for none
    absorbed: tuple[tuple[str, ...], ...]  # the columns of each absorbed effect
    polynomials: tuple[tuple[Expression, int], ...]  # the argument and the degree of each orthogonal poly()
    dot_position: int | None  # the index among the terms at which "." inserts the other columns
    excluded_from_dot: tuple[str, ...]
    mentioned: tuple[str, ...]  # every column name, subtracted ones included

    @property
    def variables(self) -> list[Variable]:
        """The response and the distinct variables of the terms."""
        return list(dict.fromkeys([self.response, *(variable for term in self.terms for variable in term)]))


@lru_cache(maxsize=64)
def parse(caller: str, text: str | None) -> Formula:
    """Return the formula in `text`, or raise a BayesqlError that names `caller`, the public function."""
    if text is None or len(text) > _MAX_CHARACTERS:
        actual = "NULL" if text is None else f"{len(text):,} characters"
        raise BayesqlError(f"{caller}: formula must be text of up to {_MAX_CHARACTERS:,} characters; got {actual}.")
    return _FormulaParser(caller, text).parse_formula()


_DOT = Variable((), VariableKind.DOT, ".", ())
_DOT_TERM = frozenset([_DOT])


class _FormulaParser(VariableParser):
    """Recursive descent over the operators + - * / : ^, with R's precedence.

    `is_added` is false inside a subtraction, where 1 removes the intercept and 0 restores it.
    """

    def __init__(self, caller: str, text: str) -> None:
        super().__init__(caller, text)
        self.has_intercept = True
        self.first_uses: dict[Variable, Variable] = {}  # in order of appearance
        self.subtracted: list[Variable] = []

    def parse_formula(self) -> Formula:
        if not any(token["symbol"] == "~" for token in self.tokens) or self.peek_symbol("~"):
            raise self.build_error("formula must have the form response ~ terms", "For example: 'y ~ a + b'.")
        [response], *others = self.parse_variable_terms()
        if others or response.kind in (VariableKind.DOT, VariableKind.OFFSET) or not self.accept_symbol("~"):
            raise self.build_error("the response must be one column", "Write arithmetic inside I(): 'I(a + b) ~ x'.")
        terms = self.parse_sum(is_added=True)
        absorbed = self.parse_absorbed() if self.accept_symbol("|") else ()
        if self.index < len(self.tokens):
            raise self.build_syntax_error()
        self.check_terms(response, terms, has_intercept=self.has_intercept and not absorbed)

        ranks = {variable: rank for rank, variable in enumerate(self.first_uses)}
        offsets = [variable.expression for term in terms for variable in term if variable.kind is VariableKind.OFFSET]
        ordered = [
            tuple(self.first_uses[variable] for variable in sorted(term, key=ranks.__getitem__))
            for term in sorted(terms, key=len)
            if all(variable.kind is not VariableKind.OFFSET for variable in term)
        ]
        main_effects = [term[0] for term in ordered if len(term) == 1]
        return Formula(
            response,
            tuple(term for term in ordered if term != (_DOT,)),
            self.has_intercept,
            combine_expressions(offsets, "+"),
            absorbed,
            tuple(self.polynomials),
            ordered.index((_DOT,)) if (_DOT,) in ordered else None,
            (
                *list_columns(response.expression),
                *(name for effect in absorbed for name in effect),
                *(item.name for item in (*self.subtracted, *main_effects) if item.kind is VariableKind.COLUMN),
            ),
            tuple(self.spellings.values()),
        )

    def check_terms(self, response: Variable, terms: _TermSet, has_intercept: bool) -> None:
        kinds = [{variable.kind for variable in term} for term in terms]
        interacting = {variable.kind for term in terms if len(term) > 1 for variable in term}
        if any(response in term for term in terms):
            raise self.build_error(f"the response {response.name} cannot also be a predictor", "Remove it.")
        if VariableKind.DOT in interacting:
            raise self.build_error("'.' stands for main effects only", "Name the columns that interact: 'y ~ . + a:b'.")
        if VariableKind.OFFSET in interacting:
            raise self.build_error("offset() cannot be part of an interaction", "Add it with +.")
        if not has_intercept and all(VariableKind.OFFSET in term_kinds for term_kinds in kinds):
            raise self.build_error("formula must have at least one term", "For the mean alone, write 'y ~ 1'.")

    def parse_absorbed(self) -> tuple[tuple[str, ...], ...]:
        """Parse effects joined by +. An effect is a column, or the combination of columns joined by ^ or :."""
        effects: dict[frozenset[str], tuple[str, ...]] = {}
        while not effects or self.accept_symbol("+"):
            names = [self.parse_column_name()]
            while self.accept_symbol("^:"):
                names.append(self.parse_column_name())
            effects.setdefault(frozenset(map(fold_case, names)), tuple(names))
        return tuple(effects.values())

    def parse_sum(self, is_added: bool) -> _TermSet:
        terms: _TermSet = {}
        sign = self.accept_symbol("+-") or "+"
        while sign:
            operand = self.parse_product(is_added == (sign == "+"))
            if sign == "+":
                terms = self.check_size(terms | operand)
            elif _DOT_TERM in operand:
                raise self.build_error("'.' cannot be subtracted", "Name the columns to leave out: 'y ~ . - a'.")
            else:
                if _DOT_TERM in terms:
                    self.subtracted += [variable for term in operand if len(term) == 1 for variable in term]
                terms = {term: None for term in terms if term not in operand}
            sign = self.accept_symbol("+-")
        return terms

    def parse_product(self, is_added: bool) -> _TermSet:
        terms = self.parse_interaction(is_added)
        while operator := self.accept_symbol("*/"):
            right = self.parse_interaction(is_added)
            if operator == "*":
                terms = self.check_size(terms | right | self.cross_terms(terms, right))
            else:
                outer: _TermSet = {frozenset[Variable]().union(*terms): None} if terms else {}
                terms = self.check_size(terms | self.cross_terms(outer, right))
        return terms

    def parse_interaction(self, is_added: bool) -> _TermSet:
        terms = self.parse_crossing(is_added)
        while self.accept_symbol(":"):
            terms = self.cross_terms(terms, self.parse_crossing(is_added))
        return terms

    def parse_crossing(self, is_added: bool) -> _TermSet:
        terms = base = self.parse_atom(is_added)
        if self.accept_symbol("^"):
            order = self.parse_integer("the order of interaction after ^", 9)
            # R would silently read x^2 as x, and a bare "." as one column here.
            if len(base) == 1:
                raise self.build_error(
                    "^ crosses several named terms and is not a power", "Write I(x^2) for a power, or (a + b)^2."
                )
            for _ in range(order - 1):
                terms = self.cross_terms(base, terms)
        return terms

    def parse_atom(self, is_added: bool) -> _TermSet:
        if self.peek_symbol("("):
            with self.parse_parentheses():
                return self.parse_sum(is_added)
        if (number := self.peek_token("number")) in ("0", "1"):
            self.has_intercept = is_added == (number == "1")
            self.index += 1
            return {}
        return self.parse_variable_terms()

    def parse_variable_terms(self) -> _TermSet:
        if self.peek_token("word") == ".":
            self.index += 1
            variables = [_DOT]
        else:
            variables = self.parse_variables()
        return {frozenset([self.first_uses.setdefault(variable, variable)]): None for variable in variables}

    def cross_terms(self, left: _TermSet, right: _TermSet) -> _TermSet:
        if not left or not right:
            raise self.build_error("both sides of *, : and / must name columns", "Use 0 and 1 only with + and -.")
        terms: _TermSet = {}
        for left_term in left:
            terms = self.check_size(terms | dict.fromkeys(left_term | right_term for right_term in right))
        # The columns of one poly() are one variable in R, and never interact with each other.
        return {term: None for term in terms if len({variable.call or variable for variable in term}) == len(term)}

    def check_size(self, terms: _TermSet) -> _TermSet:
        if len(terms) > MAX_TERMS:
            raise self.build_error(f"formula may have up to {MAX_TERMS:,} terms", "Use fewer interactions.")
        return terms
