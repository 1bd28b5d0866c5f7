"""exp and log for compiled loops. They have no branches or calls, so LLVM vectorises a loop that uses them.

Both are within about 2 units in the last place, and treat infinities, NaN and subnormal numbers as the C library does.
"""

import numpy as np

from bayesql.udfs.core.jit import jit

_LOG2_E = 1.4426950408889634
_LN2_HIGH = 0.6931471803691238  # its last 21 bits are zero, so its product with an exponent is exact
_LN2_LOW = 1.9082149292705877e-10
_ROUNDER = 1.5 * 2.0**52  # adding it rounds to an integer, which is left in the low bits
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_EXP_SERIES = tuple(1 / np.prod(np.arange(1.0, power + 1)) for power in range(14))
_ATANH_SERIES = tuple(2 / (2 * power + 3) for power in range(10))


@jit(forceinline=True, fastmath={"contract"})
def evaluate_polynomial(coefficients: tuple[float, ...], x: float) -> float:
    """Return sum(coefficients[i] * x^i), by Horner's rule."""
    total = coefficients[-1]
    for index in range(len(coefficients) - 2, -1, -1):
        total = total * x + coefficients[index]
    return total


@jit(forceinline=True, fastmath=False)
def _compute_power_of_two(rounded: float) -> float:
    return float(np.int64((np.float64(rounded).view(np.int64) + 1023) << 52).view(np.float64))


@jit(forceinline=True, fastmath=False)
def compute_exp(x: float) -> float:
    """Return exp(x) = 2^k exp(r), where |r| <= ln(2) / 2."""
    x = -750.0 if x < -750 else x
    x = 710.0 if x > 710 else x
    exponent = (x * _LOG2_E + _ROUNDER) - _ROUNDER
    remainder = x - exponent * _LN2_HIGH - exponent * _LN2_LOW
    half = 0.5 * exponent + _ROUNDER  # 2^k is applied in two factors, since it may not be a normal number
    other_half = exponent - (half - _ROUNDER) + _ROUNDER
    return evaluate_polynomial(_EXP_SERIES, remainder) * _compute_power_of_two(half) * _compute_power_of_two(other_half)


@jit(forceinline=True, fastmath=False)
def compute_log(x: float) -> float:
    """Return ln(x) = k ln(2) + 2 atanh(f / (2 + f)), where x = 2^k (1 + f) and 1 + f lies in [0.707, 1.414)."""
    is_tiny = x < 1e-300
    bits = np.float64(x * 2.0**100 if is_tiny else x).view(np.int64)
    power = (bits - _SQRT_HALF_BITS) >> 52
    fraction = np.int64(bits - (power << 52)).view(np.float64) - 1
    exponent = np.float64(np.int32(power)) - (100.0 if is_tiny else 0.0)
    ratio = fraction / (2 + fraction)
    series = ratio * ratio * evaluate_polynomial(_ATANH_SERIES, ratio * ratio)
    logarithm = exponent * _LN2_HIGH + (fraction - (ratio * (fraction - series) - exponent * _LN2_LOW))
    limit = -np.inf if x == 0 else (x if x > 0 else np.nan)
    return float(logarithm if (x > 0) & (x < np.inf) else limit)
