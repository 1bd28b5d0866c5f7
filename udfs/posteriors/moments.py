"""The means and covariances of three variables y, t and z, and the third moment of y, as one aggregate.

The state is the row count, an origin for each variable (its first value, which keeps the sums accurate), and the sums
of y, t, z, yy, yt, tt, yz, tz, zz and yyy, each measured from the origins.
"""

from math import isnan

from bayesql.udfs.core.arrays import Floats
from bayesql.udfs.core.jit import jit
from bayesql.udfs.core.states import State, States, get_values, resize_state
from bayesql.udfs.core.vectors import Chunk, get_argument, read_floats

COUNT, ORIGIN_Y, ORIGIN_T, ORIGIN_Z, Y, T, Z, YY, YT, TT, YZ, TZ, ZZ, YYY, STATE_LENGTH = range(15)


@jit(fastmath={"contract"})
def update(states: States, chunk: Chunk) -> None:
    """Add the rows that have no NULL."""
    ys = read_floats(get_argument(chunk, 0))
    ts = read_floats(get_argument(chunk, 1))
    zs = read_floats(get_argument(chunk, 2))
    for row in range(chunk.row_count):
        if isnan(ys[row]) or isnan(ts[row]) or isnan(zs[row]):
            continue
        if not len(get_values(states[row])):
            state = resize_state(states[row], STATE_LENGTH)
            state[ORIGIN_Y] = ys[row]
            state[ORIGIN_T] = ts[row]
            state[ORIGIN_Z] = zs[row]
        state = get_values(states[row])
        y = ys[row] - state[ORIGIN_Y]
        t = ts[row] - state[ORIGIN_T]
        z = zs[row] - state[ORIGIN_Z]
        state[COUNT] += 1
        state[Y] += y
        state[T] += t
        state[Z] += z
        state[YY] += y * y
        state[YT] += y * t
        state[TT] += t * t
        state[YZ] += y * z
        state[TZ] += t * z
        state[ZZ] += z * z
        state[YYY] += y * y * y


@jit()
def merge(target: State, source: Floats) -> None:
    """Add the sums of `source`, moved to the origins of `target` by the binomial theorem."""
    state = get_values(target)
    count = source[COUNT]
    y = source[ORIGIN_Y] - state[ORIGIN_Y]
    t = source[ORIGIN_T] - state[ORIGIN_T]
    z = source[ORIGIN_Z] - state[ORIGIN_Z]
    state[COUNT] += count
    state[Y] += source[Y] + count * y
    state[T] += source[T] + count * t
    state[Z] += source[Z] + count * z
    state[YY] += source[YY] + y * (2 * source[Y] + count * y)
    state[YT] += source[YT] + y * source[T] + t * (source[Y] + count * y)
    state[TT] += source[TT] + t * (2 * source[T] + count * t)
    state[YZ] += source[YZ] + y * source[Z] + z * (source[Y] + count * y)
    state[TZ] += source[TZ] + t * source[Z] + z * (source[T] + count * t)
    state[ZZ] += source[ZZ] + z * (2 * source[Z] + count * z)
    state[YYY] += source[YYY] + y * (3 * source[YY] + y * (3 * source[Y] + count * y))
