"""The weighted sums behind the Beta, Poisson and rating posteriors, as one aggregate, so that they take OVER.

The arguments are y, t and a weight w. The state is the row count, then the sums of w times y, t, y^2, y t and t^2.
"""

from math import isnan

from bayesql.udfs.core.arrays import Floats
from bayesql.udfs.core.jit import jit
from bayesql.udfs.core.states import State, States, get_values, resize_state
from bayesql.udfs.core.vectors import Chunk, get_argument, read_floats

_STATE_LENGTH = 6


@jit()
def update(states: States, chunk: Chunk) -> None:
    """Add the rows that have no NULL."""
    ys = read_floats(get_argument(chunk, 0))
    ts = read_floats(get_argument(chunk, 1))
    weights = read_floats(get_argument(chunk, 2))
    for row in range(chunk.row_count):
        y = ys[row]
        t = ts[row]
        weight = weights[row]
        if isnan(y) or isnan(t) or isnan(weight):
            continue
        sums = get_values(states[row])
        if not len(sums):
            sums = resize_state(states[row], _STATE_LENGTH)
        sums[0] += 1
        sums[1] += weight * y
        sums[2] += weight * t
        sums[3] += weight * y * y
        sums[4] += weight * y * t
        sums[5] += weight * t * t


@jit()
def merge(target: State, source: Floats) -> None:
    """Add the sums of `source` to those of `target`."""
    sums = get_values(target)
    for index in range(_STATE_LENGTH):
        sums[index] += source[index]
