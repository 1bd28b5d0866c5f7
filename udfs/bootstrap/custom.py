"""The kernel behind a user's own weighted statistic. sql/bootstrap/interval.sql finishes its result."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.special import ndtr, ndtri

from bayesql.udfs.bootstrap.resampling import Options, Plan, create_plan, read_options
from bayesql.udfs.bootstrap.tails import fit_tail
from bayesql.udfs.core.arrays import Floats, Ints, Ragged
from bayesql.udfs.core.arrow import get_list_offsets, to_floats, to_ints
from bayesql.udfs.core.threads import map_in_parallel

FIELDS = (
    "n", "unit_count", "is_finite", "estimate", "std_error", "squares", "cubes", "fourths", "lower_score",
    "upper_score", "tail_index", "tail_scale", "failed_fraction",
)  # fmt: skip

_MAX_JACKKNIFE_PARTS = 200
_MAX_WEIGHTS = 2**21  # in one call of the function
_MIN_TAIL_RESAMPLES = 20
_TIE_TOLERANCE = 1e-6  # in standard errors


@dataclass(frozen=True)
class CustomStatistic:
    """`function` takes the columns and then the weights: a vector or, if `vectorized`, a matrix of resamples."""

    function: Callable[..., Any]
    vectorized: bool

    def summarize_groups(self, row_lists: pa.Array, options: pa.Array) -> dict[str, Floats]:
        """Return FIELDS for each group.

        Args:
            row_lists: For each group, its complete rows: STRUCTs of _bq_blb_hash_cluster and the columns.
            options: For each group, _bq_blb_check_options.
        """
        clusters, *columns = row_lists.flatten().flatten()
        groups = Ragged(to_ints(clusters.view(pa.int64())), get_list_offsets(row_lists))
        matrix = np.array([to_floats(column) for column in columns])
        group_options = read_options(options)
        summaries = map_in_parallel(
            lambda task: self._summarize_group(matrix[:, task[0]], groups.values[task[0]], task[1]),
            list(zip(groups.iterate_slices(), group_options, strict=True)),
            group_options[0].threads,
        )
        return {field: np.array([summary.get(field, np.nan) for summary in summaries], np.float64) for field in FIELDS}

    def _summarize_group(self, columns: Floats, clusters: Ints, options: Options) -> dict[str, Any]:
        summary: dict[str, Any] = {"n": len(clusters), "is_finite": np.isfinite(columns).all()}
        if not len(clusters) or not summary["is_finite"]:
            return summary
        columns, units = _sort_units(columns, clusters)
        [estimate] = self._evaluate(columns, np.ones((1, len(clusters))))
        summary |= {"estimate": estimate, "unit_count": len(units)}
        if len(units) < 2 or not np.isfinite(estimate):
            return summary

        def restrict_statistic(subset: Ints) -> Callable[[Floats], Floats]:
            """Return the statistic as a function of these units' weights, which it scales to the whole group."""
            rows = units.take(subset)
            subset_columns = columns.take(rows.values, axis=1)

            def evaluate(weights: Floats) -> Floats:
                weights = weights * (len(units) / weights.sum(axis=1, keepdims=True))
                if len(rows.values) == len(subset):
                    return self._evaluate(subset_columns, weights)
                parts = np.array_split(weights, min(len(weights), 1 + len(weights) * len(rows.values) // _MAX_WEIGHTS))
                return np.concatenate([self._evaluate(subset_columns, part.repeat(rows.lengths, 1)) for part in parts])

            return evaluate

        def resample_subset(subset: Ints) -> Floats:
            evaluate = restrict_statistic(subset)
            values = np.concatenate([evaluate(weights) for weights in plan.iterate_weights()])
            return values - evaluate(np.ones((1, len(subset))))

        plan = create_plan(len(units), options)
        subsets = plan.draw_subsets()
        offsets = np.array(map_in_parallel(resample_subset, list(subsets), options.threads))
        summary["failed_fraction"] = 1 - np.isfinite(offsets).mean()
        offsets[np.abs(offsets) <= 1e-13 * abs(estimate)] = 0

        influence = _compute_jackknife_influence(restrict_statistic(subsets[0]), plan)
        squares, cubes, fourths = (float(np.sum(influence**power)) for power in (2, 3, 4))
        summary["tail_index"], summary["tail_scale"] = fit_tail(influence, float(len(influence)), squares, cubes)
        ratio = plan.unit_count / plan.size
        summary |= {"squares": ratio * squares, "cubes": ratio * cubes, "fourths": ratio * fourths}
        acceleration = cubes / squares**1.5 / np.sqrt(ratio) / 6 if squares else 0.0
        return summary | _compute_scores([row[np.isfinite(row)] for row in offsets], acceleration, options.level, plan)

    def _evaluate(self, columns: Floats, weights: Floats) -> Floats:
        """Return the statistic for each row of `weights`, or NaN for a resample that drew no unit."""
        columns.flags.writeable = False
        values = np.full(len(weights), np.nan)
        is_drawn = np.isfinite(weights[:, 0])
        usable = weights if is_drawn.all() else weights[is_drawn]
        result = (
            self.function(*columns, usable) if self.vectorized else [self.function(*columns, row) for row in usable]
        )
        if np.shape(result) != (len(usable),):
            raise ValueError("blb_statistic: the function must return one number for each set of weights.")
        values[is_drawn] = np.asarray(result, np.float64)
        return values


def _sort_units(columns: Floats, clusters: Ints) -> tuple[Floats, Ragged]:
    """Return the columns in an order that only their content decides, and each unit's row indices."""
    rows = np.arange(len(clusters))
    if clusters[0]:
        order = clusters.argsort()
        return columns.take(order, axis=1), Ragged.from_lengths(rows, np.unique(clusters, return_counts=True)[1])
    ordered = np.sort(columns) if len(columns) == 1 else columns.take(np.lexsort(columns[::-1]), axis=1)
    return ordered, Ragged(rows, np.arange(len(clusters) + 1))


def _compute_jackknife_influence(evaluate: Callable[[Floats], Floats], plan: Plan) -> Floats:
    """Return centered influence values, at most 1 in size, from omitting each unit or each random part of a subset."""
    part_count = min(plan.size, _MAX_JACKKNIFE_PARTS)
    parts = np.random.default_rng(plan.seed).permutation(plan.size) % part_count
    values = np.concatenate([evaluate((parts != part)[None].astype(np.float64)) for part in range(part_count)])
    values = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    influence: Floats = values.mean() - values
    return influence / (np.abs(influence).max() or 1.0)


def _compute_scores(offsets: list[Floats], acceleration: float, level: float, plan: Plan) -> dict[str, Any]:
    """Return std_error, and the bounds of the BCa interval in standard errors, as lower_score and upper_score.

    `offsets` has, for each subset, each resample's statistic less the subset's own.
    """
    offsets = [row for row in offsets if len(row) > 1]
    variances = [row.var(ddof=1) for row in offsets]
    if not any(variances):
        return {"std_error": 0.0}
    std_error = np.sqrt(np.mean(variances))  # the root mean square, so that a rare large value counts in full
    if plan.is_whole:
        scores = offsets[0] / std_error
        bias = ndtri((np.sum(scores < -_TIE_TOLERANCE) + np.sum(scores <= _TIE_TOLERANCE) + 1) / (2 * len(scores) + 2))
        skew_correction = 0.0
    else:
        scores = np.concatenate([(row - row.mean()) / row.std(ddof=1) for row in offsets if row.std() > 0])
        bias = acceleration
        skew_correction = acceleration - np.mean(scores**3) / 6
    shifted = bias + ndtri((1 + level) / 2) * np.array([-1, 1])
    targets = bias + shifted / np.maximum(1 - acceleration * shifted, 0.5)
    # The last few resamples are noisy, so a far bound is extrapolated along the normal scale.
    max_target = -ndtri(min(_MIN_TAIL_RESAMPLES / (len(scores) + 1), 0.1))
    median = np.median(scores)
    bounds = np.quantile(scores, ndtr(np.clip(targets, -max_target, max_target)), method="weibull")
    bounds = median + (bounds - median) * np.maximum(np.abs(targets) / max_target, 1)
    bounds += skew_correction * (bounds**2 - 1)
    return {"std_error": std_error, "lower_score": bounds[0], "upper_score": bounds[1]}
