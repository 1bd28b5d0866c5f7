"""Equal-tailed intervals of many Beta posteriors.

Many groups have small counts, which repeat. DuckDB passes 2,048 groups at a time, too few to find the repeats among, so
results are cached between calls, in a hash table of fixed size.
"""

import threading

import numpy as np

from bayesql.udfs.core.arrays import Floats
from bayesql.udfs.posteriors.beta_quadrature import MIN_SHAPE, find_lower_logits
lazy from bayesql.udfs.distributions.incomplete_beta import compute_beta_quantiles

_SLOT_BITS = 17
_HASH_MULTIPLIERS = np.array([0x9E3779B97F4A7C15, 0x6A09E667F3BCC909, 0xBB67AE8584CAA73B], np.uint64)
_MAX_QUADRATURE_ROWS = 128  # a larger batch repays loading Numba

_cache = np.zeros((1 << _SLOT_BITS, 5))  # alpha, beta, level, lower, upper; no valid alpha is 0
_lock = threading.Lock()


def compute_intervals(alpha: Floats, beta: Floats, level: Floats) -> dict[str, Floats]:
    """Return the lower and upper bounds of Beta(alpha, beta) at `level`, for three arrays of one length."""
    # Integers differ only in their leading bits, which a product would shift out of the word.
    hashes = sum(
        key.view(np.uint64).byteswap() * multiplier
        for key, multiplier in zip((alpha, beta, level), _HASH_MULTIPLIERS, strict=True)
    )
    slots = (np.asarray(hashes) >> (64 - _SLOT_BITS)).view(np.int64)
    with _lock:
        entries = _cache.take(slots, axis=0)
    misses = np.flatnonzero((entries[:, 0] != alpha) | (entries[:, 1] != beta) | (entries[:, 2] != level))
    if len(misses):
        keys = np.column_stack([alpha[misses], beta[misses], level[misses]])
        # One row is computed for each slot, and then any row whose key collides with it.
        unique_slots, first_rows, slot_indices = np.unique(slots[misses], return_index=True, return_inverse=True)
        new_entries = _compute_entries(keys[first_rows], len(alpha))
        with _lock:
            _cache[unique_slots] = new_entries
        entries[misses] = new_entries[slot_indices]
        is_collision = (entries[misses, :3] != keys).any(axis=1)
        if is_collision.any():
            entries[misses[is_collision]] = _compute_entries(keys[is_collision], len(alpha))
    return {"lower": entries[:, 3], "upper": entries[:, 4]}


def _compute_entries(keys: Floats, batch_size: int) -> Floats:
    """Return `keys`, of shape (row_count, 3), with their bounds as two more columns."""
    alpha, beta, level = np.ascontiguousarray(keys.T)
    tail = (1 - level) / 2
    if batch_size <= _MAX_QUADRATURE_ROWS and not (np.minimum(alpha, beta) < MIN_SHAPE).any():
        logits = find_lower_logits(tail, alpha, beta), -find_lower_logits(tail, beta, alpha)
        return np.column_stack([keys, *(1 / (1 + np.exp(-logit)) for logit in logits)])
    return np.column_stack([keys, *(compute_beta_quantiles(p, alpha, beta) for p in (tail, 1 - tail))])
