"""Newton's method for a batch of regressions, one step at a time, so that SQL can supply each step's rows."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesql.udfs.core.arrays import Flags, Floats, Ragged
from bayesql.udfs.regression.groups import Groups, Pieces
from bayesql.udfs.regression.sparse_rows import Factorization, SparseRows, factor_rows, multiply_rows
from bayesql.udfs.regression.working_rows import Family, Total

MAX_STEPS = 100
COLLINEARITY_TOLERANCE = 1e-12
_PERFECT_FIT_TOLERANCE = 1e-14  # the norm of the residuals over that of the response
_MEAN_DECREMENT_TOLERANCE = 1e-9  # the mean square change in the linear predictor at which the search ends
_SEPARATED_DECREMENT_TOLERANCE = 1e-7  # the same, as a total, while a variance diverges
_CELL_CHANGE_TOLERANCE = 3e-4  # and its root mean square in any cell; the error left is about its square
_TRUST_RADIUS = 5.0  # on the scale of the linear predictor
# Under separation each step moves the linear predictor by about 1, which multiplies a variance by about e.
_DIVERGENCE_RATIO = 1.5


@dataclass
class Search:
    """The state of each group's search. Shapes are (group_count, term_count), and from `loss` on (group_count,)."""

    coefficients: Floats  # where to evaluate next; once done, the estimate
    accepted: Floats  # the best coefficients that were evaluated
    variances: Floats  # model-based, at those
    is_collinear: Flags
    is_separated: Flags
    loss: Floats  # at the accepted coefficients; once done, at the estimate
    null_loss: Floats
    step_count: Floats
    is_done: Flags

    @staticmethod
    def create(group_count: int, term_count: int) -> Search:
        arrays: list[NDArray[Any]] = [
            *np.zeros((3, group_count, term_count)),
            *np.zeros((2, group_count, term_count), bool),
            *np.zeros((3, group_count)),
            np.zeros(group_count, bool),
        ]
        return Search(*arrays)

    def _list_matrices(self) -> list[NDArray[Any]]:
        return [getattr(self, field.name).reshape(len(self.loss), -1) for field in fields(self)]

    def pack(self) -> Floats:
        return np.concatenate(self._list_matrices(), axis=1, dtype=np.float64)

    @staticmethod
    def unpack(packed: Floats, term_count: int) -> Search:
        search = Search.create(len(packed), term_count)
        start = 0
        for matrix in search._list_matrices():
            matrix[:] = packed[:, start : start + matrix.shape[1]]
            start += matrix.shape[1]
        return search


def invert_factor(factorization: Factorization) -> Floats:
    """Return the inverse of R, with zeros for excluded columns. Times its transpose, it is the inverse information."""
    is_kept = ~factorization.is_excluded
    is_kept_pair = is_kept[:, :, None] & is_kept[:, None, :]
    triangles = np.where(is_kept_pair, factorization.triangles[:, :-1, :-1], np.eye(is_kept.shape[1]))
    return np.asarray(np.linalg.inv(triangles) * is_kept_pair)


def solve_least_squares(rows: SparseRows, term_count: int, tolerance: float) -> tuple[Search, Floats]:
    """Return the finished search for the regression of the rows' residuals, and the inverse factors.

    `loss` is the residual sum of squares, and `null_loss` the sum of squares that the first column leaves.
    """
    search = Search.create(len(rows.offsets) - 1, term_count)
    factorization = factor_rows(rows, search.is_collinear, tolerance)
    inverse_factors = invert_factor(factorization)
    effects = factorization.triangles[:, :, -1].copy()
    is_rounding = np.abs(effects) <= _PERFECT_FIT_TOLERANCE * np.linalg.norm(effects, axis=1, keepdims=True)
    search.coefficients = np.matvec(inverse_factors, effects[:, :-1])
    search.is_collinear = factorization.is_excluded
    search.loss = np.where(is_rounding[:, -1], 0, effects[:, -1] ** 2)
    search.null_loss = np.sum(effects[:, 1:] ** 2, axis=1, where=~is_rounding[:, 1:])
    search.is_done[:] = True
    return search, inverse_factors


def start_search(groups: Groups) -> tuple[Search, Floats]:
    """Return the search after the first pass, which completes a linear model, and the inverse factors."""
    formula = groups.request.formula
    rows = groups.first_pass_rows
    search, inverse_factors = solve_least_squares(rows, groups.design.term_count, COLLINEARITY_TOLERANCE)
    if groups.request.family is Family.GAUSSIAN:
        if not formula.has_intercept:
            search.null_loss = Ragged(rows.residuals**2, rows.offsets).reduce(np.add)
        return search, inverse_factors

    least_squares = search.coefficients
    explained = np.clip(np.nan_to_num(1 - search.loss / search.null_loss), 0, 0.8)
    intercepts, search.null_loss = _fit_null_model(groups)
    search.accepted[:, 0] = intercepts
    search.coefficients = search.accepted.copy()
    search.loss = np.full(len(groups), np.inf)
    search.is_done[:] = False
    if formula.has_intercept and not formula.parsed.offset:
        # Under the null model every row has one variance, so least squares gives the first Newton step.
        means, variances = _compute_null_moments(groups)
        if groups.request.family is Family.BINOMIAL:
            # Fisher's discriminant, which least squares gives too, is usually a step closer.
            variances = variances * (1 - explained)
            means = means + explained * (0.5 - means)
        least_squares[:, 0] -= means
        search.coefficients += _limit_steps(rows, least_squares / variances[:, None], search.accepted)[0]
        search.loss = search.null_loss.copy()
    return search, inverse_factors


def _compute_null_moments(groups: Groups) -> tuple[Floats, Floats]:
    """Return the weighted mean of the response, and the variance function at it."""
    means = groups.sum_total(Total.RESPONSE, is_labelled=True) / groups.sum_total(Total.WEIGHT)
    return means, means * (1 - means) if groups.request.family is Family.BINOMIAL else means


def _fit_null_model(groups: Groups) -> tuple[Floats, Floats]:
    """Return the intercept and the loss of the model with no other term. With a binomial offset the loss is NaN."""
    formula = groups.request.formula
    totals = groups.sum_total(Total.RESPONSE, is_labelled=True)
    if groups.request.family is Family.POISSON:
        exposures = groups.sum_total(Total.EXPOSURE)
        intercepts = np.log(totals / exposures) * formula.has_intercept
        products = intercepts * totals + groups.sum_total(Total.OFFSET_PRODUCT, is_labelled=True)
        return intercepts, 2 * (np.exp(intercepts) * exposures - products)
    weights = groups.sum_total(Total.WEIGHT)
    if formula.parsed.offset:
        return np.zeros(len(groups)), np.full(len(groups), np.nan)
    intercepts = np.log(totals / (weights - totals)) * formula.has_intercept
    return intercepts, 2 * (weights * np.logaddexp(0, intercepts) - intercepts * totals)


def compute_deviances(groups: Groups, losses: Floats) -> Floats:
    """Return each group's loss less that of the saturated model."""
    return np.maximum(losses - groups.sum_total(Total.SATURATED_LOSS, is_labelled=True), 0)


def advance_search(groups: Groups, search: Search, pieces: Pieces) -> Floats:
    """Take one step, given the working rows at `search.coefficients`, and return the inverse factors there."""
    rows, _ = pieces.read_factor_rows()
    losses = pieces.sum_total(Total.LOSS)
    is_improved = losses <= search.loss + 1e-10 * np.abs(search.loss)
    factorization = factor_rows(rows, search.is_collinear, COLLINEARITY_TOLERANCE)
    inverse_factors = invert_factor(factorization)
    effects = factorization.triangles[:, :-1, -1]
    decrements = np.vecdot(effects, effects)
    variances = np.vecdot(inverse_factors, inverse_factors)

    # Separation can make a column numerically collinear before the steps have become small.
    is_lost = factorization.is_excluded & ~search.is_collinear
    is_diverging = is_lost | ((variances > _DIVERGENCE_RATIO * search.variances) & (search.variances > 0))
    steps, changes = _limit_steps(rows, np.matvec(inverse_factors, effects), search.coefficients)
    mean_decrements = decrements / (groups.sum_total(Total.WEIGHT) * _compute_null_moments(groups)[1])
    is_converged = (is_improved & (mean_decrements < _MEAN_DECREMENT_TOLERANCE)) & np.where(
        is_diverging.any(axis=1),
        mean_decrements * groups.row_counts < _SEPARATED_DECREMENT_TOLERANCE,
        changes < _CELL_CHANGE_TOLERANCE,
    )

    backtracked = search.accepted + (search.coefficients - search.accepted) / 4
    search.accepted[is_improved] = search.coefficients[is_improved]
    search.coefficients = np.where(is_improved[:, None], search.coefficients + steps, backtracked)
    search.variances[is_improved] = variances[is_improved]
    search.is_separated = is_diverging & is_converged[:, None]
    search.loss[is_improved] = (losses - decrements * is_converged)[is_improved]
    search.step_count += 1
    search.is_done = is_converged | (search.step_count >= MAX_STEPS)
    return inverse_factors


def _limit_steps(rows: SparseRows, steps: Floats, coefficients: Floats) -> tuple[Floats, Floats]:
    """Return `steps`, shortened to the trust radius, and each group's largest change in a cell's linear predictor.

    In a cell, the root mean square change may be the radius plus the root mean square of the predictor itself.
    """
    products = multiply_rows(rows, np.stack([steps, coefficients], axis=2))
    weights = np.bincount(rows.cells, rows.values[:, 0] ** 2)
    changes, sizes = (np.sqrt(np.bincount(rows.cells, column**2) / weights)[rows.cells] for column in products.T)
    group_rows = Ragged(changes, rows.offsets)
    excesses = group_rows.reduce(np.fmax, changes / (sizes + _TRUST_RADIUS))
    return steps / np.fmax(excesses, 1)[:, None], group_rows.reduce(np.fmax)
