"""The integrals over the posteriors of a set of arms: the compiled form of sql/ab_test/compare.sql."""

from math import exp, frexp, inf, isnan, ldexp, log, log1p, nan

import numpy as np

from bayesql.udfs.ab_test.cdf_tables import (
    IDENTITY,
    LOG,
    LOGIT,
    CdfTable,
    build_nodes,
    evaluate_table,
    invert_cdf,
    invert_link,
    merge_sorted,
    tabulate_cdf,
)
from bayesql.udfs.ab_test.contrasts import (
    LOG_DIFFERENCE,
    LOGIT_DIFFERENCE,
    LOGIT_RATIO,
    PRODUCT,
    SHIFT,
    build_piecewise_nodes,
    find_contrast_bound,
    integrate_tail,
)
from bayesql.udfs.core.arrays import Floats
from bayesql.udfs.core.jit import jit
from bayesql.udfs.core.vectors import (
    Chunk,
    Vector,
    check_cancelled,
    get_argument,
    get_field,
    read_flags,
    read_floats,
    read_ints,
    read_lists,
    view_floats,
    write_floats,
    write_lists,
)

_PARAMETER_COUNT = 4  # of a distribution: a, b, location and scale


@jit()
def compare_arms(chunk: Chunk, result: Vector) -> None:
    """Write _bq_integrals for each set of arms.

    The arguments are the link, the arms' distributions end to end, the control's index from 1 (NULL unless the set is
    a pair), lower_is_better and level.
    """
    links = read_ints(get_argument(chunk, np.int64(0)))
    elements, starts, ends = read_lists(get_argument(chunk, np.int64(1)))
    parameters = read_floats(elements)
    control_indices = read_ints(get_argument(chunk, np.int64(2)))
    lower_is_better = read_flags(get_argument(chunk, np.int64(3)))
    levels = read_floats(get_argument(chunk, np.int64(4)))
    arm_counts = np.empty(chunk.row_count, np.int64)
    for row in range(chunk.row_count):
        arm_counts[row] = (ends[row] - starts[row]) // _PARAMETER_COUNT
    arm_results = [view_floats(write_lists(get_field(result, field), arm_counts)) for field in range(3)]
    lower, upper, prob_best = arm_results[0], arm_results[1], arm_results[2]
    set_results = np.empty((5, chunk.row_count))  # best_mean, then the bounds of the difference and of the ratio
    set_results.fill(nan)
    offset = 0
    for row in range(chunk.row_count):
        check_cancelled()
        link = links[row]
        values = parameters[starts[row] : ends[row]]
        tables = [
            tabulate_cdf(link, values[index], values[index + 1], values[index + 2], values[index + 3])
            for index in range(0, arm_counts[row] * _PARAMETER_COUNT, _PARAMETER_COUNT)
        ]
        quantiles = np.empty((len(tables), 3))
        for arm in range(len(tables)):
            for index in range(3):
                quantiles[arm, index] = invert_cdf(tables[arm], (1 + (index - 1) * levels[row]) / 2)
            lower[offset + arm] = invert_link(link, quantiles[arm, 0])
            upper[offset + arm] = invert_link(link, quantiles[arm, 2])
        if len(tables):
            set_results[0, row] = _rank_arms(link, tables, lower_is_better[row], prob_best[offset:])
        offset += len(tables)
        control = control_indices[row] - 1
        if len(tables) == 2 and 0 <= control < 2:
            has_ratio = link != IDENTITY or quantiles[control, 0] * quantiles[control, 2] > 0
            for is_ratio in range(1 + has_ratio):
                bounds = _bound_contrast(link, is_ratio == 1, tables, values, quantiles, control, levels[row])
                set_results[1 + 2 * is_ratio, row], set_results[2 + 2 * is_ratio, row] = bounds
    for index in range(5):
        write_floats(get_field(result, 3 + index), set_results[index])


@jit()
def compute_prob_greater(chunk: Chunk, result: Vector) -> None:
    """Write P(Beta(a1, b1) > Beta(a2, b2)), for the arguments a1, b1, a2 and b2."""
    shapes = [read_floats(get_argument(chunk, index)) for index in range(4)]
    probabilities = np.empty(chunk.row_count)
    link = np.int64(LOGIT)
    kind = np.int64(SHIFT)
    for row in range(chunk.row_count):
        probabilities[row] = nan
        if not isnan(shapes[0][row] + shapes[1][row] + shapes[2][row] + shapes[3][row]):
            first = tabulate_cdf(link, shapes[0][row], shapes[1][row], 0.0, 1.0)
            second = tabulate_cdf(link, shapes[2][row], shapes[3][row], 0.0, 1.0)
            nodes = build_piecewise_nodes(kind, first, second, 0.0)
            probabilities[row] = min(integrate_tail(kind, first, nodes, 0.0, np.bool_(True)), 1.0)
    write_floats(result, probabilities)


@jit()
def _list_breakpoints(table: CdfTable, piece_count: int) -> Floats:
    """Return ascending multiples of powers of two across `table`, at least `piece_count` to a cell."""
    breakpoints = np.empty((len(table.edges) - 1) * 2 * piece_count + 1)
    exp_t = exp((table.first + 1) / 3)
    exp_step = exp(1 / (6 * piece_count))
    for index in range(len(breakpoints)):
        step = ldexp(0.5, frexp(table.scale * (exp_t + 1 / exp_t) / (6 * piece_count))[1])
        breakpoints[index] = np.floor((table.center + table.scale * (exp_t - 1 / exp_t) / 2) / step + 0.5) * step
        exp_t *= exp_step
    return breakpoints


@jit()
def _rank_arms(link: int, tables: list[CdfTable], lower_is_better: bool, prob_best: Floats) -> float:
    """Fill the start of `prob_best` with each arm's probability of being the best, and return the best arm's mean."""
    min_high = inf
    max_low = -inf
    for table in tables:
        min_high = min(min_high, table.edges[-1])
        max_low = max(max_low, table.edges[0])
    breakpoints = np.empty(0)
    for table in tables:
        if table.edges[0] <= min_high if lower_is_better else table.edges[-1] >= max_low:
            breakpoints = merge_sorted(breakpoints, _list_breakpoints(table, int(log(len(tables) + 1) + 0.6)))
    points, weights = build_nodes(breakpoints)
    evaluations = [evaluate_table(table, points) for table in tables]
    for prob_worse, _ in evaluations:  # each weight gains the probability that every arm is worse than its point
        for index in range(len(points)):
            prob_worse[index] = abs(lower_is_better - prob_worse[index])
            weights[index] *= prob_worse[index]
    for index in range(len(points)):
        points[index] = invert_link(link, points[index])
    total_mass = total_value = 0.0
    for arm in range(len(tables)):
        prob_worse, densities = evaluations[arm]
        prob_best[arm] = 0
        for index in range(len(points)):
            mass = abs(densities[index]) * weights[index] / max(prob_worse[index], 1e-300)
            prob_best[arm] += mass
            total_value += mass * points[index]
        total_mass += prob_best[arm]
    for arm in range(len(tables)):
        prob_best[arm] /= total_mass
    return total_value / total_mass


@jit()
def _bound_contrast(
    link: int, is_ratio: bool, tables: list[CdfTable], parameters: Floats, quantiles: Floats, control: int, level: float
) -> tuple[float, float]:
    """Return the interval of arm / control, or of arm - control, for a pair with `quantiles` (shape (2, 3)) in u."""
    if is_ratio:
        kind = LOGIT_RATIO if link == LOGIT else SHIFT if link == LOG else PRODUCT
    else:
        kind = LOGIT_DIFFERENCE if link == LOGIT else LOG_DIFFERENCE if link == LOG else SHIFT
    values = np.empty((2, 3))
    widths = np.empty(2)
    is_near_gaussian = True
    for arm in range(2):
        for index in range(3):
            u = quantiles[arm, index]
            log_rate = min(u, 0.0) - log1p(exp(-abs(u)))
            values[arm, index] = invert_link(link, u) if not is_ratio else log_rate if link == LOGIT else u
        widths[arm] = (values[arm, 2] - values[arm, 0]) / (values[arm, 1] if kind == PRODUCT else 1.0)
        is_near_gaussian &= parameters[_PARAMETER_COUNT * arm] >= (1.5 if is_ratio else 10)
        is_near_gaussian &= parameters[_PARAMETER_COUNT * arm + 1] >= 10
        is_near_gaussian &= kind != PRODUCT or tables[arm].edges[0] > 0
    second = int(widths[0] >= widths[1]) if is_near_gaussian else control
    bounds = np.empty(2)
    for index in range(2):
        p = (1 + (2 * index - 1) * level) / 2
        root = find_contrast_bound(
            kind, tables[1 - second], tables[second], values[1 - second], values[second], is_near_gaussian, p
        )
        if second != control:
            root = 1 / root if kind == PRODUCT else -root
        bounds[index] = exp(root) if is_ratio and kind != PRODUCT else root
    return min(bounds[0], bounds[1]), max(bounds[0], bounds[1])
