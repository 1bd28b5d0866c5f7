"""The model table of a regression: a fitted batch as rows, with the reason for whatever is missing."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.special import stdtrit

from bayesql.udfs.core.arrays import Flags, Floats, Ints
from bayesql.udfs.core.arrow import Notes, select_first_note, to_arrow
from bayesql.udfs.core.nested import nest_rows, nest_texts, nest_values, take_values, to_matrix
from bayesql.udfs.regression.design import DesignColumn, Levels
from bayesql.udfs.regression.expressions import list_columns
from bayesql.udfs.regression.groups import Groups
from bayesql.udfs.regression.intervals import Intervals, Solution
from bayesql.udfs.regression.model_format import DEPENDENCE_TOLERANCE
from bayesql.udfs.regression.newton import compute_deviances
from bayesql.udfs.regression.sparse_rows import SparseRows, factor_rows
from bayesql.udfs.regression.working_rows import Family, Total

_TERM_NUMBERS = ("estimate", "std_error", "lower", "upper", "coefficient", "df", "lower_stretch", "upper_stretch")
_TERM_MATRICES = ("covariance", "covariance_root", "dependence")
_GROUP_NUMBERS = ("deviance", "null_deviance", "residual_df")
_RELATIVE_DEPENDENCE_TOLERANCE = 1e-9  # of the typical size of the terms that a dependence cancels

_NOT_CONVERGED = "the fit did not converge"
_SATURATED = "no interval: there are no more rows than terms"
_FEW_CLUSTERS = "no interval: too few clusters decide this term"
_HEAVY_TAIL = "no interval: the errors have so heavy a tail that this may have no expected value; try log(y)"
_PERFECT_FIT = "a perfect fit: the interval has no width"


@dataclass(frozen=True)
class Fit:
    """The solution and intervals of a batch of groups, from which the model's rows are built."""

    solution: Solution
    intervals: Intervals
    rows: SparseRows  # with the cross products from which collinear columns were found
    collinearity_tolerance: float
    is_converged: Flags


def build_fitted_rows(groups: Groups, fit: Fit) -> pa.Array:
    """Return, for each group, a list of its terms."""
    solution = fit.solution
    search = solution.search
    intervals = fit.intervals
    is_unconverged = ~fit.is_converged[:, None]
    is_saturated = solution.residual_df[:, None] < 1
    is_empty = _find_empty_columns(groups) & search.is_collinear
    is_unbounded = np.isinf(intervals.stretches).any(axis=2)
    dependences, is_aliased = _compute_dependences(groups, fit)
    collinear_with = (
        "the absorbed effects or earlier terms" if groups.request.formula.parsed.absorbed else "earlier terms"
    )
    reasons = {
        _NOT_CONVERGED: is_unconverged,
        "no row has this combination of levels": is_empty,
        f"left out: constant, or collinear with {collinear_with}": search.is_collinear,
        "separation: it predicts the response perfectly, so it has no finite estimate": search.is_separated,
        _SATURATED: is_saturated,
        _FEW_CLUSTERS: intervals.has_few_clusters,
        _HEAVY_TAIL: is_unbounded,
        "includes the effect of a collinear term that was left out": is_aliased,
        _PERFECT_FIT: ~intervals.roots.any(axis=(1, 2))[:, None],
        "one row decides this term, so its interval assumes constant variance": intervals.has_one_deciding_row,
    }
    notes = select_first_note(reasons.items())

    coefficients = np.where(is_unconverged | is_empty | search.is_separated, np.nan, search.coefficients)
    estimates = np.where(search.is_collinear, np.nan, coefficients)
    has_no_error = np.isnan(coefficients) | is_saturated | intervals.has_few_clusters | is_unbounded
    roots = np.where(has_no_error[..., None], np.nan, intervals.roots)
    std_errors = np.where(search.is_collinear, np.nan, np.sqrt(np.vecdot(roots, roots)))
    df = np.where(std_errors >= 0, intervals.df, np.nan)
    stretches = np.moveaxis(np.where(df[..., None] > 0, intervals.stretches, np.nan), -1, 0)
    below, above = stretches * stdtrit(df, (1 + groups.request.options["level"]) / 2) * std_errors
    numbers = np.stack([estimates, std_errors, estimates - below, estimates + above, coefficients, df, *stretches])
    dependences[is_empty] = np.nan
    matrices = np.stack([roots @ roots.mT, roots, dependences])

    if groups.request.family is Family.GAUSSIAN:
        sigma_numbers = _summarize_sigma(fit)
        sigmas, errors = sigma_numbers[:2, :, None]
        reasons = {
            _NOT_CONVERGED: is_unconverged,
            _SATURATED: is_saturated,
            _FEW_CLUSTERS: np.isnan(errors),
            _PERFECT_FIT: sigmas == 0,
            _HEAVY_TAIL: np.isnan(sigma_numbers[_TERM_NUMBERS.index("upper"), :, None]),
        }
        notes = np.column_stack([notes, select_first_note(reasons.items())])
        numbers = np.concatenate([numbers, sigma_numbers[..., None]], axis=2)
        matrices = np.pad(matrices, ((0, 0), (0, 0), (0, 1), (0, 0)), constant_values=np.nan)
    _append_count_notes(notes, groups.out_of_domain_counts, "outside the domain of a formula function")
    _append_count_notes(notes, groups.row_counts - solution.row_counts, "alone in a level of an absorbed effect")
    deviances = [compute_deviances(groups, losses) for losses in (search.loss, search.null_loss)]
    summaries = np.where(fit.is_converged, [*deviances, solution.residual_df], np.nan)
    return _build_lists(groups, solution.row_counts, _describe_terms(groups), numbers, matrices, summaries, notes)


def build_unfitted_rows(groups: Groups) -> pa.Array:
    """Return, for each group, a list of one row that gives its problem."""
    return _build_lists(
        groups,
        groups.row_counts,
        {name: pa.nulls(len(groups), field.type) for name, field in _describe_columns([], []).items()},
        np.full((len(_TERM_NUMBERS), len(groups), 1), np.nan),
        np.full((len(_TERM_MATRICES), len(groups), 1, 1), np.nan),
        np.full((len(_GROUP_NUMBERS), len(groups)), np.nan),
        groups.find_problems(),
    )


def _find_empty_columns(groups: Groups) -> Flags:
    is_used = np.zeros((len(groups), groups.design.term_count + 1), bool)
    is_used[groups.cell_codes.list_indices[:, None], groups.cell_columns] = True
    return ~is_used[:, :-1]


def _compute_dependences(groups: Groups, fit: Fit) -> tuple[Floats, Flags]:
    """Return the `dependence` of each collinear term, NaN for the others, and which terms absorb a collinear one."""
    is_collinear = fit.solution.search.is_collinear
    if not is_collinear.any():
        return np.full(fit.intervals.roots.shape, np.nan), is_collinear
    factorization = factor_rows(fit.rows, np.zeros_like(is_collinear), fit.collinearity_tolerance)
    sizes = (
        np.linalg.norm(factorization.triangles[:, :, :-1], axis=1) / np.sqrt(groups.sum_total(Total.WEIGHT))[:, None]
    )
    parts = np.abs(factorization.dependences) * sizes[:, None] * is_collinear[..., None]
    magnitudes = parts.sum(axis=2, keepdims=True)
    weights = np.where((parts < 1e-13 * magnitudes) | ~is_collinear[..., None], 0, factorization.dependences)
    weights *= DEPENDENCE_TOLERANCE / _RELATIVE_DEPENDENCE_TOLERANCE / np.maximum(magnitudes, 1e-30)
    is_aliased = (parts > 1e-6 * sizes[..., None]).any(axis=1)
    is_aliased[:, 0] &= not groups.request.formula.has_intercept
    return np.where(is_collinear[..., None], weights, np.nan), is_aliased


def _summarize_sigma(fit: Fit) -> Floats:
    """Return _TERM_NUMBERS for the residual standard deviation. Its margins apply on the log scale."""
    squares = fit.solution.search.loss
    residual_df = fit.solution.residual_df
    sigmas = np.sqrt(np.where((residual_df >= 1) & fit.is_converged, squares / residual_df, np.nan))
    errors = np.where(np.isfinite(fit.intervals.variance_errors), fit.intervals.variance_errors, np.nan)
    relative_errors = np.where(squares == 0, 0, errors / squares / 2)
    below, above = np.nan_to_num(fit.intervals.variance_margins, posinf=np.nan).T * relative_errors
    numbers = np.full((len(_TERM_NUMBERS), len(sigmas)), np.nan)
    below[np.isnan(above)] = np.nan
    numbers[:4] = sigmas * [np.ones(len(sigmas)), relative_errors, np.exp(-below), np.exp(above)]
    return numbers


def _append_count_notes(notes: Notes, counts: Ints, reason: str) -> None:
    for group in np.flatnonzero(counts):
        text = f"skipped {counts[group]:,} {'row' if counts[group] == 1 else 'rows'} {reason}"
        notes[group] = [f"{note}; {text}" if note else text for note in notes[group]]


def _describe_terms(groups: Groups) -> dict[str, pa.Array]:
    """Return the columns that describe each group's terms, and then (sigma) if there is one."""
    has_constants = bool(groups.request.formula.parsed.polynomials)
    used, variants = np.unique(groups.level_set_indices, return_inverse=True)
    level_sets = [groups.level_sets[index] for index in (groups.level_set_indices if has_constants else used)]
    designs = [groups.design.list_columns(levels) for levels in level_sets]
    if has_constants:
        variants = np.arange(len(groups))
        constants = to_matrix(take_values(groups.cells.field("constants"), groups.cell_codes.starts)).tolist()
        designs = [
            [_substitute_constants(column, own) for column in design]
            for design, own in zip(designs, constants, strict=True)
        ]
    term_count = groups.design.term_count
    indices = variants[:, None] * term_count + np.arange(term_count)
    if groups.request.family is Family.GAUSSIAN:
        indices = np.pad(indices, ((0, 0), (0, 1)), constant_values=-1)
    fields = {
        name: take_values(field, indices.ravel()) for name, field in _describe_columns(level_sets, designs).items()
    }
    return fields | {"term": fields["term"].fill_null(to_arrow(["(sigma)"])[0])}


def _substitute_constants(column: DesignColumn, constants: list[float]) -> DesignColumn:
    tokens = (repr(constants[int(token[1:])]) if token.startswith("#") else token for token in column.expression)
    return DesignColumn(column.name, tuple(tokens), column.levels)


def _describe_columns(level_sets: list[Levels], designs: list[list[DesignColumn]]) -> dict[str, pa.Array]:
    terms = [term for columns in designs for term in columns]
    # A factor's levels are converted once, however many terms repeat them.
    factors = [(variant, factor) for variant, levels in enumerate(level_sets) for factor in levels]
    factor_indices = {key: index for index, key in enumerate(factors)}
    uses = [
        factor_indices[variant, factor]
        for variant, columns in enumerate(designs)
        for term in columns
        for factor in term.levels
    ]
    known = take_values(
        nest_texts([level_sets[variant][factor] for variant, factor in factors]), np.array(uses, np.int64)
    )
    return {
        "term": to_arrow([term.name for term in terms]),
        "position": to_arrow(np.array([index for columns in designs for index in range(len(columns))], np.int32) + 1),
        "numbers": nest_texts([list_columns(term.expression) for term in terms]),
        "factors": nest_texts([[factor.expression[0][1:] for factor in term.levels] for term in terms]),
        "levels": nest_texts([list(term.levels.values()) for term in terms]),
        "known_levels": nest_values(known, [len(term.levels) for term in terms]),
        "number_expression": nest_texts([term.expression for term in terms]),
        "factor_types": nest_texts([[factor.type for factor in term.levels] for term in terms]),
    }


def _build_lists(
    groups: Groups,
    row_counts: Ints,
    descriptions: dict[str, pa.Array],
    numbers: Floats,
    matrices: Floats,
    summaries: Floats,
    notes: Notes,
) -> pa.Array:
    """Return the rows of each group, with the fields that sql/regression/steps.sql declares."""
    request = groups.request
    formula = request.formula.parsed
    rows_per_group = numbers.shape[-1]
    row_groups = np.repeat(np.arange(len(groups)), rows_per_group)
    constants = {
        "modelled_class": [groups.classes[0]],
        "other_class": [groups.classes[1]],
        "response": [request.formula.response.name],
        "family": [request.family.name.lower()],
        "offset_expression": nest_texts([formula.offset]),
        "absorbed": nest_texts([["^".join(effect) for effect in formula.absorbed]]),
        "term_count": np.array([matrices.shape[-1] * descriptions["position"][0].is_valid], np.int32),
    }
    fields: dict[str, Any] = {
        **descriptions,
        **dict(zip(_TERM_NUMBERS, numbers.reshape(len(numbers), -1), strict=True)),
        **dict(zip(_TERM_MATRICES, map(nest_rows, matrices.reshape(len(matrices), len(row_groups), -1)), strict=True)),
        **dict(zip(_GROUP_NUMBERS, summaries[:, row_groups], strict=True)),
        **{name: take_values(values, np.zeros_like(row_groups)) for name, values in constants.items()},
        "n": row_counts[row_groups],
        "n_missing": groups.missing_counts[row_groups],
        "note": notes,
    }
    return nest_values(fields, np.full(len(groups), rows_per_group))
