"""Resamples influence values, and returns the bounds of the BCa interval in standard errors.

Each unit's Poisson weights are a window of one long table, chosen by a hash of its influence value. The values are
rounded to integers, whose float32 sums are exact. So no result depends on the order of the units, and none is sorted.
"""

import math

import numpy as np
from numpy.typing import NDArray

from bayesql.udfs.bootstrap.selection import select_value
from bayesql.udfs.core.arrays import Floats, Integer, Ints
from bayesql.udfs.core.jit import jit
from bayesql.udfs.core.vectors import check_cancelled

# The defaults of the built-in statistics.
MAX_WHOLE_UNITS = 4_000
DEFAULT_SUBSETS = 4
DEFAULT_SUBSET_SIZE = 100
DEFAULT_RESAMPLES = 256  # of each subset; a group that is resampled whole gets twice as many from 1,000 units on

_BLOCK_LENGTH = 256
_WINDOW_COUNT = 4_096
_RATES = (1, 4, 16, 64)  # the mean weights; a larger one gives the same shape
_SUBSET_NORM = 32_749.3  # the Euclidean norm of a subset's rounded influence values
_MAX_ROUNDED = 2.0**17
_SMOOTHING = 0.5  # a quantile is the mean of the resamples within this distance of its normal score


def _build_weights(rate: int) -> NDArray[np.float32]:
    """Return shuffled quantiles of Poisson(rate), less rate. The first block is repeated at the end."""
    counts = np.arange(3 * rate + 10)
    probabilities = np.cumsum(np.exp(np.cumsum(np.log(rate / np.maximum(counts, 1))) - rate) / rate)
    quantiles = np.searchsorted(probabilities, (np.arange(_WINDOW_COUNT) + 0.5) / _WINDOW_COUNT) - rate
    shuffled = quantiles[np.argsort(np.random.PCG64(rate).random_raw(_WINDOW_COUNT))]
    return np.concatenate([shuffled, shuffled[:_BLOCK_LENGTH]]).astype(np.float32)


_WEIGHTS = np.array([_build_weights(rate) for rate in _RATES])


@jit()
def mix_bits(bits: Integer) -> int:
    """Return a 53-bit hash of a 64-bit integer."""
    mixed = np.uint64(bits)
    mixed = (mixed ^ mixed >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)
    return np.int64((mixed ^ mixed >> np.uint64(32)) >> np.uint64(11))  # type: ignore[return-value]


@jit()
def approximate_t_quantile(z: float, df: float) -> float:
    """Return the quantile of Student's t at the normal score z > 0, as _bq_approximate_t_quantile does."""
    score = z / (1 + (z * z + 3) / (48 * (df - 0.5) * (df - 0.5) + (10 + 2.2 * z * z) * df**0.65))
    return math.sqrt(df * math.expm1(score * score / (df - 0.5)))


@jit()
def compute_degrees_of_freedom(squares: float, fourths: float, unit_count: float) -> float:
    """Return Satterthwaite's degrees of freedom, from the sums of the influence values' second and fourth powers."""
    excess = fourths / (squares * squares) - 1 / unit_count
    return max(min(2 / excess, unit_count - 1) if excess > 0 else unit_count - 1, 1.0)


@jit()
def resample_scores(
    influence: Floats,
    counts: Floats,
    unit_count: float,
    acceleration: float,
    z: float,
    seed: int,
    subsets: int,
    subset_size: int,
    resamples: int,
) -> tuple[float, float]:
    """Return the lower and upper bound of the BCa interval, in standard errors from the estimate.

    The resamples' mean, variance and skewness are control variates: they are replaced by those of all the units.

    Args:
        influence: Finite influence values on any scale, in any order: those of every unit, or of a sample.
        counts: The relative number of units that each value stands for, or an empty array if every unit has a value.
        unit_count: The number of units in the group.
        acceleration: sum(u^3) / (6 * sum(u^2)^1.5) over all of them (Efron 1987).
        z: The normal score of the upper bound.
        seed: Selects the subsets and the weights.
        subsets: Their number. For this and the next two, 0 selects the default.
        subset_size: The expected number of units in each. A group no larger than that is resampled whole.
        resamples: The number for each subset.
    """
    subsets = subsets or DEFAULT_SUBSETS
    is_whole = len(counts) == 0 and unit_count <= (subset_size or MAX_WHOLE_UNITS)
    size = unit_count if is_whole else float(subset_size or DEFAULT_SUBSET_SIZE)
    if is_whole:
        resamples *= subsets
        subsets = 1
    rate_index = 0 if is_whole else min(max(int(math.log(unit_count / size) / math.log(4.0) + 0.5), 0), len(_RATES) - 1)
    values, expected_copies = _tally_values(influence, counts, size)
    sums = np.empty(resamples or DEFAULT_RESAMPLES * (2 if is_whole and unit_count >= 1_000 else 1))

    lower = 0.0
    upper = 0.0
    for subset in range(subsets):
        _resample_subset(values, expected_copies, rate_index, mix_bits(mix_bits(seed) + subset), sums)
        skewness = _standardize_sums(sums)
        if math.isfinite(skewness):
            lower += _compute_residual(sums, skewness, acceleration, -z)
            upper += _compute_residual(sums, skewness, acceleration, z)
    lower_scale = max(1 - acceleration * (acceleration - z), 0.5)
    upper_scale = max(1 - acceleration * (acceleration + z), 0.5)
    return (
        (acceleration - z) / (lower_scale * lower_scale) + lower / subsets,
        (acceleration + z) / (upper_scale * upper_scale) + upper / subsets,
    )


@jit()
def _tally_values(influence: Floats, counts: Floats, size: float) -> tuple[Ints, Floats]:
    """Return the distinct rounded influence values, and the expected number of each among `size` units."""
    total_count = 0.0
    squares = 0.0
    for index in range(len(influence)):
        count = counts[index] if len(counts) else 1.0
        total_count += count
        squares += count * influence[index] * influence[index]
    scale = _SUBSET_NORM / math.sqrt(squares * size / total_count) if squares > 0 else 0.0

    slot_count = 16
    while slot_count < 4 * min(len(influence), _MAX_ROUNDED):
        slot_count *= 2
    slots = np.zeros(slot_count, np.int32)  # an open-addressing table of 1 + each value's index
    values = np.empty(min(len(influence), slot_count), np.int64)
    copies = np.zeros(len(values))
    value_count = 0
    for index in range(len(influence)):
        value = math.floor(max(-_MAX_ROUNDED, min(_MAX_ROUNDED, influence[index] * scale)) + 0.5)
        slot = value * 0x2545F4914F6CDD1D >> 32 & slot_count - 1
        while slots[slot] and values[slots[slot] - 1] != value:
            slot = slot + 1 & slot_count - 1
        if not slots[slot]:
            values[value_count] = value
            value_count += 1
            slots[slot] = value_count
        copies[slots[slot] - 1] += counts[index] if len(counts) else 1.0
    for index in range(value_count):
        copies[index] *= size / total_count
    return values[:value_count], copies[:value_count]


@jit(fastmath={"contract"})
def _resample_subset(values: Ints, expected_copies: Floats, rate_index: int, seed: int, sums: Floats) -> None:
    """Draw a subset of the values, and fill `sums` with its sum under each resample's centered Poisson weights."""
    weights = _WEIGHTS[rate_index]
    block = np.empty(_BLOCK_LENGTH, np.float32)
    for start in range(0, len(sums), _BLOCK_LENGTH):
        check_cancelled()
        block.fill(0)
        # Units wait until there are four, which share one pass over the block.
        value0 = value1 = value2 = np.float32(0)
        window0 = window1 = window2 = np.uint64(0)
        waiting_count = 0
        for index in range(len(values) + 1):
            is_padding = index == len(values)
            value3 = np.float32(0 if is_padding else values[index])
            key = mix_bits(seed + np.int64(value3))
            for copy in range(3 if is_padding else int(expected_copies[index] + (key >> 1) / 2.0**52)):
                window3 = np.uint64(mix_bits(key + (start << 24) + copy) % _WINDOW_COUNT)
                waiting_count += 1
                if waiting_count % 4 == 0:
                    for position in range(np.uint64(_BLOCK_LENGTH)):
                        block[position] = (
                            block[position]
                            + value0 * weights[window0 + position]
                            + value1 * weights[window1 + position]
                            + value2 * weights[window2 + position]
                            + value3 * weights[window3 + position]
                        )
                value0, value1, value2 = value1, value2, value3
                window0, window1, window2 = window1, window2, window3
        part = sums[start : start + _BLOCK_LENGTH]
        for index in range(len(part)):
            part[index] = block[index]


@jit(_nrt=False, fastmath={"reassoc"})
def _standardize_sums(sums: Floats) -> float:
    """Give `sums` mean 0 and variance 1 in place, and return their skewness, which is NaN if they are all equal."""
    total = 0.0
    squares = 0.0
    for index in range(len(sums)):
        total += sums[index]
        squares += sums[index] * sums[index]
    mean = total / len(sums)
    scale = 1 / math.sqrt(squares / len(sums) - mean * mean)
    cubes = 0.0
    for index in range(len(sums)):
        sums[index] = (sums[index] - mean) * scale
        cubes += sums[index] * sums[index] * sums[index]
    return cubes / len(sums)


@jit()
def _compute_residual(sums: Floats, skewness: float, acceleration: float, z: float) -> float:
    """Return the BCa quantile of the standardized `sums` at the normal score z, less its Cornish-Fisher prediction."""
    max_score = math.sqrt(2 * math.log(max(len(sums) / 40, 1.1)))  # keeps the smoothing window among the resamples
    score = acceleration + (acceleration + z) / max(1 - acceleration * (acceleration + z), 0.5)
    side = -1.0 if z < 0 else 1.0
    far = max(-max_score, min(max_score, -side * score)) - _SMOOTHING
    near = far + 2 * _SMOOTHING
    far_probability = math.erfc(-far / math.sqrt(2.0)) / 2
    near_probability = math.erfc(-near / math.sqrt(2.0)) / 2
    start = int(len(sums) * far_probability + 0.5)
    end = max(int(len(sums) * near_probability + 0.5), start + 1)

    # Selecting among the values beyond a loose threshold is several times faster than among all of them.
    tail = np.empty(len(sums))
    tail_length = np.uint64(0)
    threshold = near + 0.2 - side * skewness / 6 * (near * near - 1)
    while tail_length < end:
        tail_length = np.uint64(0)
        for index in range(len(sums)):
            tail[tail_length] = -side * sums[index]
            tail_length += np.uint64(-side * sums[index] < threshold)
        threshold += 1 + abs(threshold)
    select_value(tail[:tail_length], end - 1)
    select_value(tail[:end], start)
    total = 0.0
    for index in range(start, end):
        total += tail[index]
    far_term = math.exp(-far * far / 2) * (1 - side * skewness / 6 * far)
    near_term = math.exp(-near * near / 2) * (1 - side * skewness / 6 * near)
    predicted = (far_term - near_term) / (math.sqrt(2 * math.pi) * (near_probability - far_probability))
    return -side * (total / (end - start) - predicted)
