"""A formula, resolved against the names and types of the source's columns."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from bayesql.udfs.core.arrays import Ints
from bayesql.udfs.core.arrow import get_list_offsets, to_ints
from bayesql.udfs.core.errors import BayesqlError
from bayesql.udfs.core.nested import take_values
from bayesql.udfs.regression.expressions import Expression
from bayesql.udfs.regression.formula import MAX_TERMS, Formula, parse
from bayesql.udfs.regression.variables import Variable, VariableKind, fold_case


@dataclass(frozen=True)
class Column:
    """A variable whose type is known: a column of the source, or a function of some."""

    name: str
    type: str
    expression: Expression
    level_index: int | None = None  # of a factor, in _bq_levels

    @property
    def is_factor(self) -> bool:
        return self.level_index is not None

    def encode(self, level_lists: pa.Array) -> tuple[tuple[str, ...], Ints]:
        """Return this factor's levels in SQL's order, and each row's index among them, from rows of _bq_levels."""
        assert self.level_index is not None
        encoded = take_values(
            level_lists.flatten(), get_list_offsets(level_lists)[:-1] + self.level_index
        ).dictionary_encode()
        levels = encoded.dictionary.to_pylist()
        if self.type.startswith("ENUM"):
            labels = re.findall("'((?:[^']|'')*)'", self.type)
            ranks = {label.replace("''", "'"): rank for rank, label in enumerate(labels)}
            keys: list[Any] = [ranks[level] for level in levels]
        elif re.fullmatch(r"\w*INT|\w*INTEGER|BIGNUM|FLOAT|DOUBLE|DECIMAL\(.*\)", self.type):
            keys = [(level.endswith("nan"), float(level), level) for level in levels]
        else:
            keys = levels
        order = sorted(range(len(levels)), key=keys.__getitem__)
        return tuple(levels[code] for code in order), np.argsort(order)[to_ints(encoded.indices)]


@dataclass(frozen=True)
class Term:
    """A main effect or an interaction, as a product of resolved columns."""

    columns: tuple[Column, ...]
    monomial: int  # the index of the _bq_z column that holds the product of its numbers


@dataclass(frozen=True, eq=False)
class ResolvedFormula:
    """A formula whose variables are resolved to the source's columns."""

    parsed: Formula
    response: Column
    terms: tuple[Term, ...]  # without the intercept
    monomial_count: int  # the constant included

    @cached_property
    def factors(self) -> list[Column]:
        return list(dict.fromkeys(column for term in self.terms for column in term.columns if column.is_factor))

    @property
    def has_intercept(self) -> bool:
        """Whether the design has a constant column. Absorbed effects replace it."""
        return self.parsed.has_intercept and not self.parsed.absorbed


def resolve(caller: str, text: str, names: list[str], types: list[str], dotted: list[str]) -> ResolvedFormula:
    """Return the formula in `text` with typed columns, and with "." expanded.

    Args:
        caller: The public function, for error messages.
        text: The formula.
        names: The columns that the formula uses as they are. This and the next two are the fields of _bq_schema.
        types: Their types, and then the type of each argument of factor().
        dotted: The columns that "." stands for, and the response.
    """
    formula = parse(caller, text)
    columns = {
        fold_case(name): Column(
            name, type_name, (f"${name}",), index if type_name.startswith(("VARCHAR", "BOOLEAN", "ENUM")) else None
        )
        for index, (name, type_name) in enumerate(zip(names, types, strict=False))
    }
    explicit_factors = [variable for variable in formula.variables if variable.kind is VariableKind.FACTOR]

    def resolve_variable(variable: Variable) -> Column:
        if variable.kind is VariableKind.NUMBER:
            return Column(variable.name, "DOUBLE", variable.expression)
        if variable.kind is VariableKind.FACTOR:
            index = len(names) + explicit_factors.index(variable)
            return Column(variable.name, types[index], variable.expression, index)
        # DuckDB has rejected most unknown names by now, but takes a few, such as user, for functions.
        if fold_case(variable.name) not in columns:
            raise BayesqlError(
                f"{caller}: formula must name columns of the source; got {variable.name}. Check its spelling."
            )
        return columns[fold_case(variable.name)]

    response = resolve_variable(formula.response)
    terms = [Term(tuple(map(resolve_variable, term)), index) for index, term in enumerate(formula.terms, 1)]
    monomial_count = 1 + len(terms)
    if formula.dot_position is not None:
        terms[formula.dot_position : formula.dot_position] = [
            Term((columns[fold_case(name)],), index)
            for index, name in enumerate(dotted, monomial_count)
            if fold_case(name) != fold_case(formula.mentioned[0])
        ]
        monomial_count += len(dotted)
    resolved = ResolvedFormula(formula, response, tuple(terms), monomial_count)
    if len(terms) > MAX_TERMS or not (terms or resolved.has_intercept):
        raise BayesqlError(
            f"{caller}: formula must have from 1 to {MAX_TERMS:,} terms; got {len(terms):,}. Name the columns to use."
        )
    return resolved
