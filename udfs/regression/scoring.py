"""The native kernel of blb_predict for regressions: the linear predictor and its interval.

_bq_predict_score_regression packs a model as a sequence of numbers, in which a list follows its length:
the term count and the factor count; the list of columns that must be finite; for each factor, its column and the list
of its sorted codes; the offset's program; for each term, its coefficient, two critical values, and the lists of its
levels (column, code), program (operation, operand) and covariance root; then every dependence. Columns count from 1.
"""

import math
from enum import IntEnum, auto

import numpy as np

from bayesql.udfs.core.arrays import Floats, Ints
from bayesql.udfs.core.jit import jit
from bayesql.udfs.core.states import group_rows
from bayesql.udfs.core.vectors import (
    Chunk,
    Vector,
    count_fields,
    get_argument,
    get_field,
    get_packed,
    read_floats,
    read_strings,
    view_ints,
    write_floats,
)
from bayesql.udfs.regression.model_format import DEPENDENCE_TOLERANCE

_BLOCK_ROWS = 248  # not a power of two, whose stride would map a row's terms to one cache set


class Operation(IntEnum):
    """The order of _bq_predict_list_operations."""

    COLUMN = 1
    NUMBER = auto()
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    POWER = auto()
    NEGATE = auto()
    LOG = auto()
    LOG2 = auto()
    LOG10 = auto()
    LOG1P = auto()
    SQRT = auto()
    EXP = auto()
    ABS = auto()
    LOGIT = auto()


class Status(IntEnum):
    """The first that applies to a row. _bq_predict_describe_status gives their notes."""

    OK = 0
    NO_MODEL = auto()
    MISSING_VALUE = auto()
    UNSEEN_LEVEL = auto()
    OUT_OF_DOMAIN = auto()
    NO_ESTIMATE = auto()
    NOT_ESTIMABLE = auto()
    NO_INTERVAL = auto()


class _Sum(IntEnum):
    """What is accumulated over the terms, for each row of a block."""

    ETA = 0
    LOWER_CRITICAL = auto()
    UPPER_CRITICAL = auto()
    VARIANCE = auto()
    DOMAIN = auto()  # 0, or NaN if a value is not finite
    DEPENDENCE = auto()  # the largest violation


_SUM_COUNT = len(_Sum)


@jit()
def score_rows(chunk: Chunk, result: Vector) -> None:
    """Arguments: the packed model, or NULL; a STRUCT of the row's columns, from _bq_predict_encode."""
    models = read_strings(get_argument(chunk, 0))
    fields = get_argument(chunk, 1)
    columns = [read_floats(get_field(fields, index)) for index in range(count_fields(fields))]
    bounds = np.empty((3, chunk.row_count))
    bounds.fill(np.nan)
    statuses = view_ints(get_field(result, 3))
    statuses.fill(Status.NO_MODEL.value)
    all_rows, offsets = group_rows(models.addresses)
    for group in range(len(offsets) - 1):
        for start in range(offsets[group], offsets[group + 1], _BLOCK_ROWS):
            rows = all_rows[start : min(start + _BLOCK_ROWS, offsets[group + 1])]
            model = get_packed(models, rows[0])
            if len(model):
                _score_block(model, columns, rows, bounds, statuses)
    for index in range(3):
        write_floats(get_field(result, index), bounds[index])


@jit(forceinline=True)
def _split_list(packed: Floats) -> tuple[Floats, Floats]:
    """Return the list at the start of `packed`, and what follows it."""
    end = 1 + int(packed[0])
    return packed[1:end], packed[end:]


@jit(fastmath={"contract"})
def _score_block(model: Floats, columns: list[Floats], rows: Ints, bounds: Floats, statuses: Ints) -> None:
    term_count = int(model[0])
    packed = _check_inputs(model, columns, rows, statuses)
    scratch = np.zeros((2 * term_count + _SUM_COUNT, len(rows)))
    values = scratch[:term_count]
    errors = scratch[term_count : 2 * term_count]
    sums = scratch[2 * term_count :]

    program, packed = _split_list(packed)
    _run_program(program, columns, rows, sums[_Sum.ETA.value])
    for row in range(len(rows)):
        sums[_Sum.DOMAIN.value, row] = 0 * sums[_Sum.ETA.value, row]
    for term in range(term_count):
        packed = _add_term(packed, columns, rows, values[term], errors, sums)
    for term in range(term_count):
        for row in range(len(rows)):
            sums[_Sum.VARIANCE.value, row] += errors[term, row] * errors[term, row]
    for start in range(0, len(packed) - term_count + 1, term_count):
        errors[0].fill(0)
        for term in range(term_count):
            weight = packed[start + term]
            for row in range(len(rows) if weight else 0):
                errors[0, row] += weight * values[term, row]
        for row in range(len(rows)):
            sums[_Sum.DEPENDENCE.value, row] = max(sums[_Sum.DEPENDENCE.value, row], abs(errors[0, row]))

    for row in range(len(rows)):
        index = np.uint64(rows[row])
        eta = sums[_Sum.ETA.value, row]
        std_error = math.sqrt(sums[_Sum.VARIANCE.value, row])
        if statuses[index] != Status.OK.value:
            continue
        if math.isnan(sums[_Sum.DOMAIN.value, row]):
            statuses[index] = Status.OUT_OF_DOMAIN.value
        elif not math.isfinite(eta):
            statuses[index] = Status.NO_ESTIMATE.value
        elif sums[_Sum.DEPENDENCE.value, row] > DEPENDENCE_TOLERANCE:
            statuses[index] = Status.NOT_ESTIMABLE.value
        else:
            statuses[index] = Status.NO_INTERVAL.value if math.isnan(std_error) else Status.OK.value
            bounds[0, index] = eta
            bounds[1, index] = eta - sums[_Sum.LOWER_CRITICAL.value, row] * std_error
            bounds[2, index] = eta + sums[_Sum.UPPER_CRITICAL.value, row] * std_error


@jit()
def _check_inputs(model: Floats, columns: list[Floats], rows: Ints, statuses: Ints) -> Floats:
    """Set each row's status from its numbers and levels, and return the model from the offset's program on."""
    for row in rows:
        statuses[row] = Status.OK.value
    numbers, packed = _split_list(model[2:])
    for number in numbers:
        column = columns[int(number) - 1]
        for row in rows:
            if not math.isfinite(column[np.uint64(row)]):
                statuses[row] = Status.MISSING_VALUE.value
    for _ in range(int(model[1])):
        column = columns[int(packed[0]) - 1]
        codes, packed = _split_list(packed[1:])
        for row in rows:
            start = 0
            length = len(codes)
            while length > 1:
                start += length // 2 if codes[start + length // 2] <= column[row] else 0
                length -= length // 2
            if math.isnan(column[row]):
                statuses[row] = Status.MISSING_VALUE.value
            elif codes[start] != column[row] and statuses[row] == Status.OK.value:
                statuses[row] = Status.UNSEEN_LEVEL.value
    return packed


@jit(fastmath={"contract"})
def _add_term(
    packed: Floats, columns: list[Floats], rows: Ints, values: Floats, errors: Floats, sums: Floats
) -> Floats:
    """Compute the `values` of the term at the start of `packed`, add it to `errors` and `sums`, and return the rest."""
    coefficient = packed[0]
    lower_critical = packed[1]
    upper_critical = packed[2]
    levels, packed = _split_list(packed[3:])
    program, packed = _split_list(packed)
    root, packed = _split_list(packed)
    values.fill(1)
    _run_program(program, columns, rows, values)
    for index in range(0, len(levels), 2):
        column = columns[int(levels[index]) - 1]
        for row in range(len(rows)):
            values[row] = values[row] if column[np.uint64(rows[row])] == levels[index + 1] else 0.0

    # A term without an estimate or a standard error does no harm to a row in which it is zero.
    variance = 0.0 if len(root) == len(errors) else np.nan
    etas = sums[_Sum.ETA.value]
    domains = sums[_Sum.DOMAIN.value]
    variances = sums[_Sum.VARIANCE.value]
    for row in range(len(rows)):
        etas[row] += coefficient * values[row] if values[row] != 0 else 0.0
        domains[row] += 0 * values[row]
        variances[row] += variance if values[row] != 0 else 0.0
    _raise_criticals(sums[_Sum.LOWER_CRITICAL.value], values, lower_critical, upper_critical)
    _raise_criticals(sums[_Sum.UPPER_CRITICAL.value], values, upper_critical, lower_critical)
    for row in range(len(rows) if len(levels) and variance == 0 else 0):
        for index in range(len(root) if values[row] != 0 else 0):
            errors[index, row] += root[index] * values[row]
    for index in range(len(root) if len(levels) == 0 and variance == 0 else 0):
        weight = root[index]
        for row in range(len(rows)):
            errors[index, row] += weight * values[row]
    return packed


@jit()
def _raise_criticals(criticals: Floats, values: Floats, if_positive: float, if_negative: float) -> None:
    for row in range(len(values)):
        critical = if_positive if values[row] > 0 else (if_negative if values[row] < 0 else 0.0)
        criticals[row] = critical if critical > criticals[row] else criticals[row]


@jit()
def _run_program(program: Floats, columns: list[Floats], rows: Ints, output: Floats) -> None:
    """Write the program's value for each row, NaN outside a domain. An empty program leaves `output` as it is."""
    if len(program) == 0:
        return
    stack = np.empty((len(program) // 2, len(rows)))
    depth = 0
    for index in range(0, len(program), 2):
        operation = int(program[index])
        operand_count = 0 if operation <= Operation.NUMBER.value else 2 if operation <= Operation.POWER.value else 1
        if depth < operand_count:
            raise ValueError("blb_predict: the model has an invalid expression")
        depth += 1 - operand_count
        if operation == Operation.COLUMN.value:
            column = columns[int(program[index + 1]) - 1]
            for row in range(len(rows)):
                stack[depth - 1, row] = column[np.uint64(rows[row])]
        elif operation == Operation.NUMBER.value:
            stack[depth - 1].fill(program[index + 1])
        elif operation == Operation.MULTIPLY.value:
            for row in range(len(rows)):
                stack[depth - 1, row] *= stack[depth, row]
        else:
            for row in range(len(rows)):
                value = _apply_operation(operation, stack[depth - 1, row], stack[depth - 2 + operand_count, row])
                stack[depth - 1, row] = value if math.isfinite(value) else np.nan
    for row in range(len(rows)):
        output[row] = stack[depth - 1, row]


@jit()
def _apply_operation(operation: int, first: float, second: float) -> float:
    """A function of one argument ignores `second`."""
    match operation:
        case Operation.ADD.value:
            return first + second
        case Operation.SUBTRACT.value:
            return first - second
        case Operation.DIVIDE.value:
            return first / second
        case Operation.POWER.value:
            return first * first if second == 2 else float(first**second)
        case Operation.NEGATE.value:
            return -first
        case Operation.LOG.value:
            return math.log(first)
        case Operation.LOG2.value:
            return math.log2(first)
        case Operation.LOG10.value:
            return math.log10(first)
        case Operation.LOG1P.value:
            return math.log(1 + first)
        case Operation.SQRT.value:
            return math.sqrt(first)
        case Operation.EXP.value:
            return math.exp(first)
        case Operation.ABS.value:
            return abs(first)
        case _:
            return math.log(first / (1 - first))
