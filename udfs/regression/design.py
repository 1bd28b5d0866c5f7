"""The columns of a design matrix, coded as R codes them.

A block is the intercept or one term of the formula. A row has a value in at most one of a block's columns: its
factors choose the column, and the value is the block's monomial. Rows with equal factors, a cell, share their columns.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from bayesql.udfs.core.arrays import Ints
from bayesql.udfs.core.errors import BayesqlError
from bayesql.udfs.regression.expressions import Expression, combine_expressions
from bayesql.udfs.regression.formula import MAX_TERMS
from bayesql.udfs.regression.formula_columns import Column, ResolvedFormula, Term

type Levels = dict[Column, tuple[str, ...]]


@dataclass(frozen=True)
class _Block:
    term: Term
    first_levels: dict[Column, int]  # for each factor, 1 if level 0 is the baseline, and 0 if it has a column too


@dataclass(frozen=True)
class DesignColumn:
    """One column of the design matrix: `expression` in the rows that have all of `levels`, and otherwise 0."""

    name: str
    expression: Expression  # the product of its numbers
    levels: dict[Column, str]


class Design:
    """The design of every group whose factors have as many levels as in `levels`."""

    def __init__(self, caller: str, formula: ResolvedFormula, levels: Levels) -> None:
        self._level_counts = {factor: len(levels[factor]) for factor in formula.factors}
        self._blocks = _list_blocks(formula, levels)
        self._widths = [
            math.prod(len(levels[factor]) - first for factor, first in block.first_levels.items())
            for block in self._blocks
        ]
        self._monomial_count = formula.monomial_count
        self.term_count = sum(self._widths)
        if self.term_count > MAX_TERMS + 1:
            widest = max(self._level_counts, key=self._level_counts.__getitem__)
            raise BayesqlError(
                f"{caller}: a model may have up to {MAX_TERMS:,} terms; got {self.term_count:,}, as {widest.name} has "
                f"{len(levels[widest]):,} levels. Absorb it in blb_lm, as in 'y ~ x | {widest.expression[0][1:]}', "
                "merge its rare levels, or move it to group_by."
            )

    def list_columns(self, levels: Levels) -> list[DesignColumn]:
        """Return the design's columns, named by one group's `levels`."""
        columns = []
        for block in self._blocks:
            numbers = [column.expression for column in block.term.columns if not column.is_factor]
            # The first factor varies fastest.
            choices = [levels[factor][first:] for factor, first in reversed(block.first_levels.items())]
            for choice in itertools.product(*choices):
                chosen = dict(zip(block.first_levels, reversed(choice), strict=True))
                parts = (f"{part.name}[{chosen[part]}]" if part.is_factor else part.name for part in block.term.columns)
                columns.append(
                    DesignColumn(":".join(parts) or "(Intercept)", combine_expressions(numbers, "*"), chosen)
                )
        return columns

    def locate_monomials(self, cell_codes: Ints) -> Ints:
        """Return the design column of each monomial, of shape (cell_count, monomial_count); -1 where it has none.

        Args:
            cell_codes: The index of each factor's level, of shape (cell_count, factor_count).
        """
        codes = dict(zip(self._level_counts, cell_codes.T, strict=False))
        columns = np.full((len(cell_codes), self._monomial_count), -1)
        for block, start in zip(self._blocks, itertools.accumulate(self._widths, initial=0), strict=False):
            column = np.full(len(cell_codes), start)
            is_baseline = np.zeros(len(cell_codes), bool)
            stride = 1
            for factor, first in block.first_levels.items():
                column += (codes[factor] - first) * stride
                is_baseline |= codes[factor] < first
                stride *= self._level_counts[factor] - first
            columns[:, block.term.monomial] = np.where(is_baseline, -1, column)
        return columns


def _list_blocks(formula: ResolvedFormula, levels: Levels) -> list[_Block]:
    """A factor has a baseline where an earlier term spans the rest of its term (Chambers and Hastie's rule)."""
    blocks = [_Block(Term((), 0), {})] if formula.has_intercept else []
    spans_constant = formula.has_intercept or bool(formula.parsed.absorbed)
    for index, term in enumerate(formula.terms):
        first_levels = {}
        for factor in (column for column in term.columns if column.is_factor):
            others = set(term.columns) - {factor}
            if others:
                is_spanned = any(others <= set(earlier.columns) for earlier in formula.terms[:index])
            else:
                is_spanned = spans_constant
                spans_constant = True
            # A factor with one level keeps its column, to be noted as constant.
            first_levels[factor] = int(is_spanned and len(levels[factor]) > 1)
        blocks.append(_Block(term, first_levels))
    return blocks
