"""Native kernels for the normal distribution, whose loops vectorise. The rational functions are normal.sql's."""

from math import inf, log, pi, sqrt

from bayesql.udfs.core.elementary import compute_exp, compute_log, evaluate_polynomial
from bayesql.udfs.core.jit import jit
from bayesql.udfs.core.vectors import Chunk, Vector, get_argument, read_floats, view_floats, write_floats

_TAIL_NUMERATOR = (
    0.5, 0.7191096941380092, 0.5101049502047352, 0.2272987197030915, 0.06888904333314333, 0.014498107595781632,
    0.0020738548746765343, 0.0001858108217051452, 8.121771019773711e-06,
)  # fmt: skip
_TAIL_DENOMINATOR = (
    1.0, 2.236103949079361, 2.304362717717522, 1.4411224202229058, 0.6051636621755534, 0.17783687243685758,
    0.03680712565370137, 0.005218741515425844, 0.0004657586595642038, 2.0358260877444708e-05,
)  # fmt: skip
_CENTRAL_QUANTILE_NUMERATOR = (
    3.2038789138614994, 85.46464429213724, 820.2299260116615, 3437.7486805536882, 6070.849574766848,
    3589.404613958689, 320.34980419558764,
)  # fmt: skip
_CENTRAL_QUANTILE_DENOMINATOR = (
    1.0, 29.108141176370612, 312.8631683363325, 1529.9244463968907, 3385.296301691392, 2910.9249177096735,
    621.6250564930585,
)  # fmt: skip
_TAIL_QUANTILE_NUMERATOR = (
    1.2513729290570343, 4.539923913888925, 6.31965885621292, 4.572545121487011, 1.9236365403485345,
    0.4906973025151172, 0.07555771790933717, 0.006678956523959323, 0.00030617429051855543, 6.111083491537796e-06,
    3.685400419775839e-08,
)  # fmt: skip
_TAIL_QUANTILE_DENOMINATOR = (
    1.0, 2.2421557172493998, 2.056129199903013, 1.0039638287936257, 0.28424090825363124, 0.0472770899246574,
    0.004419505552490151, 0.0002101689155828533, 4.28214120092811e-06, 2.6059662159591745e-08,
)  # fmt: skip


@jit(forceinline=True)
def _compute_cdf(z: float) -> float:
    u = 39.0 if abs(z) > 39 else abs(z)  # the tail is then 0
    scaled_tail = evaluate_polynomial(_TAIL_NUMERATOR, u) / evaluate_polynomial(_TAIL_DENOMINATOR, u)
    tail = compute_exp(-0.5 * u * u) * scaled_tail
    return 1 - tail if z > 0 else tail


@jit(forceinline=True)
def _compute_quantile(q: float) -> float:
    offset = q - 0.5
    u = 0.16 - offset * offset
    central = (
        offset
        * evaluate_polynomial(_CENTRAL_QUANTILE_NUMERATOR, u)
        / evaluate_polynomial(_CENTRAL_QUANTILE_DENOMINATOR, u)
    )
    tail = q if offset < 0 else 1 - q
    u = sqrt(-compute_log(tail)) - 1.5
    size = evaluate_polynomial(_TAIL_QUANTILE_NUMERATOR, u) / evaluate_polynomial(_TAIL_QUANTILE_DENOMINATOR, u)
    size = inf if tail <= 0 else size
    return central if abs(offset) <= 0.4 else -size if offset < 0 else size


@jit(forceinline=True)
def _compute_logpdf(z: float, sd: float) -> float:
    return -0.5 * z * z - compute_log(sd) - 0.5 * log(2 * pi)


@jit()
def write_cdf(chunk: Chunk, result: Vector) -> None:
    """Write P(Z <= z) for a standard normal Z."""
    z = read_floats(get_argument(chunk, 0))
    output = view_floats(result)
    for row in range(chunk.row_count):
        output[row] = _compute_cdf(z[row])
    write_floats(result, output)


@jit()
def write_quantile(chunk: Chunk, result: Vector) -> None:
    """Write the q-quantile of the standard normal distribution."""
    q = read_floats(get_argument(chunk, 0))
    output = view_floats(result)
    for row in range(chunk.row_count):
        output[row] = _compute_quantile(q[row])
    write_floats(result, output)


@jit()
def write_logpdf(chunk: Chunk, result: Vector) -> None:
    """Write the log density at z standard deviations, each of size sd, from the mean."""
    z = read_floats(get_argument(chunk, 0))
    sd = read_floats(get_argument(chunk, 1))
    output = view_floats(result)
    for row in range(chunk.row_count):
        output[row] = _compute_logpdf(z[row], sd[row])
    write_floats(result, output)
