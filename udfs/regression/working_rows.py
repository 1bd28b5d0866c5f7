"""Turns a block of a cell's rows into working rows, and adds them to the cell's totals and sample.

A row with monomials z, prior weight w, mean mu and variance function v becomes the working row sqrt(w * v) * z,
followed by its Pearson residual. What a pass does follows from the cell's parameters:

| pass | parameters | rows for the QR factor | totals |
| --- | --- | --- | --- |
| first | none | sqrt(w) * (z, y - offset) | Those that describe the response |
| Newton step, clusters | The coefficients | The working rows | The loss |
| sandwich | Those and a sampling plan | The scores, corrected for leverage | The residuals' fourth powers |

A block holds its rows transposed, so that LLVM vectorises every loop over them.
"""

import math
from enum import IntEnum, auto

import numpy as np

from bayesql.udfs.core.arrays import Floats
from bayesql.udfs.core.elementary import compute_exp, compute_log
from bayesql.udfs.core.jit import jit


class Family(IntEnum):
    """The codes of _bq_regression_encode_family."""

    GAUSSIAN = 1
    BINOMIAL = 2
    POISSON = 3


class Input(IntEnum):
    """The indices, from the end, of the values that follow the monomials in an input row."""

    RESPONSE = -4
    OFFSET = auto()
    WEIGHT = auto()
    PRIORITY = auto()  # uniform on [0, 1), from a hash of the row


class Total(IntEnum):
    """Sums over a cell's rows."""

    ROW_COUNT = 0
    LOSS = auto()  # -2 * log likelihood, up to a constant; in the sandwich pass, the residual's fourth power
    WEIGHT = auto()  # this and the rest are set by the first pass only
    NEGATIVE_WEIGHT_COUNT = auto()
    SQUARED_WEIGHT = auto()
    RESPONSE = auto()  # w * y
    EXPOSURE = auto()  # w * exp(offset)
    OFFSET_PRODUCT = auto()  # w * y * offset
    SATURATED_LOSS = auto()  # the loss where mu = y
    INVALID_RESPONSE_COUNT = auto()
    FRACTIONAL_RESPONSE_COUNT = auto()
    FRACTIONAL_PRODUCT_COUNT = auto()  # rows in which w * y is not an integer


class Parameter(IntEnum):
    """Indices in a cell's parameters. The sandwich pass appends a matrix T, with leverage |T * working row|^2."""

    LABEL = 0  # multiplies y: for a factor response, whether the cell has the modelled class
    SLOT_COUNT = auto()  # of the sample; 0 outside the sandwich pass
    IS_STRATIFIED = auto()  # otherwise the sample has a slot for every row
    RESIDUAL_SCALE = auto()
    LEVERAGE_SCALE = auto()
    COEFFICIENTS = auto()  # one for each monomial


TOTAL_COUNT = len(Total)
STRATUM_COUNT = 64
MAX_LEVERAGE = 1 - 1e-6  # above it, a row's residual is zero whatever its response
_MAX_LINEAR_PREDICTOR = 150.0  # keeps a rate's fourth power finite
# Bounds the Pearson residual of a gross outlier, whose rounding error would dominate the score.
_MIN_VARIANCE_RATIO = 1e-8


@jit(fastmath={"reassoc", "contract"})
def transform_block(block: Floats, family: int, parameters: Floats, totals: Floats) -> None:
    """Replace the monomials and the response in `block` by working rows, and add to `totals` all but the row count."""
    monomial_count = len(block) + Input.RESPONSE.value
    row_count = block.shape[1]
    if len(parameters) == 0:
        _add_response_totals(block, family, totals)
        family = Family.GAUSSIAN.value
    else:
        for row in range(row_count):
            block[Input.RESPONSE.value, row] *= parameters[Parameter.LABEL.value]
        for monomial in range(monomial_count):
            coefficient = parameters[Parameter.COEFFICIENTS.value + monomial]
            for row in range(row_count):
                block[Input.OFFSET.value, row] += coefficient * block[monomial, row]
    responses = block[Input.RESPONSE.value]
    predictors = block[Input.OFFSET.value]
    weights = block[Input.WEIGHT.value]
    if family == Family.GAUSSIAN.value:
        for row in range(row_count):
            weights[row] = math.sqrt(weights[row])
            responses[row] = weights[row] * (responses[row] - predictors[row])
    else:
        _evaluate_family(family, responses, predictors, weights)
        loss = 0.0
        for row in range(row_count):
            loss += predictors[row]
        totals[Total.LOSS.value] += loss
    for monomial in range(monomial_count):
        for row in range(row_count):
            block[monomial, row] *= weights[row]


@jit(fastmath=False)
def _evaluate_family(family: int, responses: Floats, predictors: Floats, weights: Floats) -> None:
    """Replace each response by its Pearson residual, linear predictor by its loss, and weight by sqrt(w * v)."""
    variances = np.empty(len(responses))
    if family == Family.BINOMIAL.value:
        for row in range(len(responses)):
            predictor = predictors[row]
            odds = compute_exp(-abs(predictor))
            tail = odds / (1 + odds)
            variances[row] = tail * (1 - tail)
            predictors[row] = ((predictor > 0) - responses[row]) * predictor + compute_log(1 + odds)
            responses[row] = responses[row] - 1 + tail if predictor > 0 else responses[row] - tail
    else:
        for row in range(len(responses)):
            predictor = _MAX_LINEAR_PREDICTOR if predictors[row] > _MAX_LINEAR_PREDICTOR else predictors[row]
            variances[row] = compute_exp(predictor)
            predictors[row] = variances[row] - responses[row] * predictor
            responses[row] -= variances[row]
    for row in range(len(responses)):
        floor = _MIN_VARIANCE_RATIO * abs(responses[row]) + 1e-200
        scale = math.sqrt(weights[row] * (variances[row] if variances[row] > floor else floor))
        responses[row] *= weights[row] / scale
        predictors[row] *= 2 * weights[row]
        weights[row] = scale


@jit(fastmath={"reassoc"})
def _add_response_totals(block: Floats, family: int, totals: Floats) -> None:
    total_weight = 0.0
    negative_count = 0
    for row in range(block.shape[1]):
        total_weight += block[Input.WEIGHT.value, row]
        negative_count += block[Input.WEIGHT.value, row] < 0
    totals[Total.WEIGHT.value] += total_weight
    totals[Total.NEGATIVE_WEIGHT_COUNT.value] += negative_count
    for row in range(0 if family == Family.GAUSSIAN.value else block.shape[1]):
        response = block[Input.RESPONSE.value, row]
        offset = block[Input.OFFSET.value, row]
        weight = block[Input.WEIGHT.value, row]
        product = weight * response
        totals[Total.SQUARED_WEIGHT.value] += weight * weight
        totals[Total.RESPONSE.value] += product
        totals[Total.EXPOSURE.value] += weight * math.exp(offset) if offset else weight
        totals[Total.OFFSET_PRODUCT.value] += product * offset
        totals[Total.FRACTIONAL_RESPONSE_COUNT.value] += response != np.rint(response)
        totals[Total.FRACTIONAL_PRODUCT_COUNT.value] += abs(product - np.rint(product)) > 1e-6 * product
        if family == Family.POISSON.value:
            totals[Total.INVALID_RESPONSE_COUNT.value] += response < 0
            if response > 0:
                totals[Total.SATURATED_LOSS.value] += 2 * product * (1 - math.log(response))
        elif response * (1 - response) != 0:
            totals[Total.INVALID_RESPONSE_COUNT.value] += not 0 < response < 1
            entropy = -product * math.log(response) - (weight - product) * math.log(1 - response)
            totals[Total.SATURATED_LOSS.value] += 2 * entropy


@jit(fastmath={"reassoc", "contract"})
def sample_block(block: Floats, parameters: Floats, totals: Floats, sample: Floats) -> None:
    """Offer the working rows in `block` to `sample`, and then make them scores: scale by residual / (1 - leverage).

    A stratified sample bins rows by residual, leverage and hash, and keeps each bin's count and its row of least
    priority. So it depends only on the set of rows, and it includes the rare rows that decide an interval.
    """
    monomial_count = len(block) + Input.RESPONSE.value
    row_count = block.shape[1]
    residuals = block[Input.RESPONSE.value]
    leverages = block[Input.OFFSET.value]
    scratch = block[Input.WEIGHT.value]
    priorities = block[Input.PRIORITY.value]
    root_start = Parameter.COEFFICIENTS.value + monomial_count
    leverages.fill(0)
    for first in range(monomial_count):
        scratch.fill(0)
        for second in range(first, monomial_count):
            factor = parameters[root_start + first * monomial_count + second]
            for row in range(row_count):
                scratch[row] += factor * block[second, row]
        for row in range(row_count):
            leverages[row] += scratch[row] * scratch[row]

    slot_count = int(parameters[Parameter.SLOT_COUNT.value])
    residual_scale = parameters[Parameter.RESIDUAL_SCALE.value]
    leverage_scale = parameters[Parameter.LEVERAGE_SCALE.value]
    bin_count = float(slot_count // STRATUM_COUNT)
    is_stratified = parameters[Parameter.IS_STRATIFIED.value] != 0
    first_slot = totals[Total.ROW_COUNT.value]
    fourth_powers = 0.0
    for row in range(row_count):
        fourth_powers += residuals[row] * residuals[row] * residuals[row] * residuals[row]
        # The edges avoid round numbers, on which the rows of a balanced design would fall.
        shifted = residuals[row] + 0.001237 * residual_scale
        stratum = 8.0 * (shifted > 0)
        for edge in (0.2713, 0.6713, 1.2713, 2.1713, 3.7713, 7.7713, 17.713):
            stratum += abs(shifted) > edge * residual_scale
        for edge in (0.7123, 4.3123, 37.123):
            stratum += 16.0 * (leverages[row] > edge * leverage_scale)
        # The last stratum is unbounded, so its bins follow the residual too: rows that share one are of similar size.
        excess = 1 - 17.713 * residual_scale / abs(shifted)
        position = 0.8 * excess + 0.2 * priorities[row] if excess > 0 else priorities[row]
        slot = stratum + STRATUM_COUNT * np.floor(position * bin_count)
        scratch[row] = slot if is_stratified else first_slot + row
    totals[Total.LOSS.value] = totals[Total.LOSS.value] + fourth_powers
    for row in range(row_count):
        slot_index = int(scratch[row])
        if 0 <= slot_index < slot_count and offer_row(
            sample, slot_count, slot_index, priorities[row], 1.0, residuals[row]
        ):
            start = 2 * slot_count + slot_index * (monomial_count + 2)
            for index in range(monomial_count + 2):
                sample[start + index] = block[index, row]

    for row in range(row_count):
        scratch[row] = residual_scale if leverages[row] > MAX_LEVERAGE else residuals[row] / (1 - leverages[row])
    for monomial in range(monomial_count):
        for row in range(row_count):
            block[monomial, row] *= scratch[row]


@jit(forceinline=True, fastmath=False)
def offer_row(
    sample: Floats, slot_count: int, slot: int, priority: float, multiplicity: float, residual: float
) -> bool:
    """Count rows in a slot, and return whether the offered one, being first by priority and residual, must be stored.

    `sample` has each slot's multiplicity and priority, and then each slot's working row and leverage.
    """
    kept_priority = sample[2 * slot + 1]
    is_first = sample[2 * slot] == 0 or priority < kept_priority
    if priority == kept_priority and not is_first:
        is_first = residual < sample[2 * slot_count + (slot + 1) * (len(sample) // slot_count - 2) - 2]
    sample[2 * slot] += multiplicity
    if is_first:
        sample[2 * slot + 1] = priority
    return bool(is_first)
