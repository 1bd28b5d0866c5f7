"""Principal components from the states of moments.py. Arrays have the group as their first axis."""

from itertools import pairwise

import numpy as np
import pyarrow as pa

from bayesql.udfs.core.arrays import Floats, Ints, Ragged, batch_groups
from bayesql.udfs.core.arrow import select_first_note, to_arrow
from bayesql.udfs.core.nested import nest_values, take_values
from bayesql.udfs.core.threads import map_in_parallel
from bayesql.udfs.pca.moments import COUNT, HEADER_LENGTH, MISSING_COUNT, WIDTH

# Relative differences below these are rounding error.
_VARIANCE_TOLERANCE = 1e-13
_TIE_TOLERANCE = 1e-9

_MAX_BATCH_CELLS = 1 << 20


def decompose(states: Ragged, components: Ints, scale: Ints) -> pa.Array:
    """Return each group's fit, with at most `components` components, on standardised features if `scale` is 1."""
    width = int(states.values[WIDTH])
    counts = states.values[states.starts + COUNT].astype(np.int64)
    lengths = HEADER_LENGTH + np.where(counts > width, width + width * (width + 1) // 2, counts * width)

    def fit_batch(groups: Ints) -> pa.Array:
        batch = states.values[states.starts[groups, None] + np.arange(lengths[groups[0]])]
        return _fit_groups(batch, width, int(components[0]), bool(scale[0]))

    batches = batch_groups(np.minimum(counts, width + 1), lengths, _MAX_BATCH_CELLS)
    return take_values(pa.concat_arrays(map_in_parallel(fit_batch, batches, 1)), np.concatenate(batches).argsort())


def _fit_groups(states: Floats, width: int, components: int, scale: bool) -> pa.Array:
    """Fit states of one length, of shape (group_count, length): all of moments, or all of equally many rows."""
    group_count = len(states)
    n = states[:, COUNT]
    payload = states[:, HEADER_LENGTH:]
    has_moments = n[0] > width
    if has_moments:
        center = payload[:, :width]
        covariance = np.zeros((group_count, width, width))  # eigh reads only the lower triangle
        covariance[:, np.tri(width, dtype=bool)] = payload[:, width:] / n[:, None]
        feature_sd = np.sqrt(covariance.diagonal(axis1=1, axis2=2))
    else:
        rows = payload.reshape(group_count, -1, width) if n[0] else np.zeros((group_count, 1, width))
        shifted = rows - rows[:, :1]
        center = rows[:, 0] + shifted.mean(axis=1)
        deviations = (shifted - shifted.mean(axis=1, keepdims=True)) / np.sqrt(rows.shape[1])
        feature_sd = np.sqrt((deviations**2).sum(axis=1))

    failures = {
        "needs at least two complete rows": n < 2,
        "a feature is too large to square: rescale it": ~np.isfinite(feature_sd).all(axis=1),
        "every feature is constant": ~feature_sd.any(axis=1),
    }
    notes = failures | {"a constant feature adds no variance": ~feature_sd.all(axis=1)}
    failed = np.any(list(failures.values()), axis=0)
    kept_counts = np.where(failed, 1, np.minimum(min(components, width), n - 1)).astype(int)

    unit = np.where(feature_sd > 0, feature_sd, 1)
    standardized = covariance / unit[:, None] / unit[..., None] if has_moments else deviations / unit[:, None]
    standardized[failed] = 0
    root, rank = _factor_correlation(standardized) if has_moments else _factor_rows(standardized)
    # Deciding the rank on correlations, and only then restoring the units, keeps small components beside huge ones.
    _, sd, axes = np.linalg.svd(root if scale else root * np.where(failed[:, None], 0, feature_sd)[:, None], False)
    sd[np.arange(sd.shape[1]) >= rank[:, None]] = 0
    relative_variance = (sd / sd[:, :1]) ** 2  # the variances themselves may overflow
    axes = _canonicalize_axes(axes, sd, rank, np.where(failed, 0, kept_counts))

    def build_lists(values: Floats, lengths: Ints | int) -> pa.Array:
        lengths = np.broadcast_to(lengths, group_count)
        return nest_values(
            np.where(failed[:, None], np.nan, values)[np.arange(values.shape[1]) < lengths[:, None]], lengths
        )

    return to_arrow(
        {
            "n": n.astype(np.int64),
            "n_missing": states[:, MISSING_COUNT].astype(np.int64),
            "center": build_lists(center, width),
            "scale": build_lists(unit if scale else np.ones_like(unit), width),
            "sd": build_lists(sd, kept_counts),
            "proportion": build_lists(relative_variance / relative_variance.sum(axis=1, keepdims=True), kept_counts),
            "loadings": build_lists(axes.reshape(group_count, -1), kept_counts * width),
            "note": select_first_note(notes.items()),
        }
    )


def _factor_correlation(correlation: Floats) -> tuple[Floats, Ints]:
    """Return R with R'R = `correlation`, and its rank. Rows of R beyond the rank are zero."""
    variances, axes = np.linalg.eigh(correlation)
    is_nonzero = variances > _VARIANCE_TOLERANCE * variances[:, -1:]
    return (axes * np.sqrt(np.where(is_nonzero, variances, 0))[:, None]).swapaxes(1, 2), is_nonzero.sum(axis=1)


def _factor_rows(rows: Floats) -> tuple[Floats, Ints]:
    """Return _factor_correlation(rows' rows) without forming that matrix, for no more rows than columns."""
    variances, combinations = np.linalg.eigh(rows @ rows.swapaxes(1, 2))
    is_nonzero = variances > _VARIANCE_TOLERANCE * variances[:, -1:]
    return (combinations * is_nonzero[:, None]).swapaxes(1, 2) @ rows, is_nonzero.sum(axis=1)


def _canonicalize_axes(axes: Floats, sd: Floats, rank: Ints, kept_counts: Ints) -> Floats:
    """Return the kept axes, with fixed rules for what the data leave open: signs, and directions of equal variance."""
    magnitudes = np.abs(axes)
    pivots = (magnitudes >= magnitudes.max(axis=2, keepdims=True) - _TIE_TOLERANCE).argmax(axis=2, keepdims=True)
    result: Floats = axes * np.sign(np.take_along_axis(axes, pivots, axis=2))
    ties_next = sd[:, 1:] >= sd[:, :-1] * (1 - _TIE_TOLERANCE)
    for group in np.flatnonzero((ties_next & (np.arange(ties_next.shape[1]) < kept_counts[:, None])).any(axis=1)):
        spanning = axes[group, : rank[group]]
        count = kept_counts[group]
        for start, end in pairwise([0, *np.flatnonzero(~ties_next[group, : len(spanning) - 1]) + 1, len(spanning)]):
            if end - start > 1 and start < count:
                result[group, start:end] = _compute_basis(spanning[start:end].T @ spanning[start:end], end - start)
        if count > len(spanning):
            null_projector = np.eye(axes.shape[2]) - spanning.T @ spanning
            result[group, len(spanning) : count] = _compute_basis(null_projector, count - len(spanning))
    return result[:, : max(1, kept_counts.max())] + 0.0  # no negative zeros


def _compute_basis(projector: Floats, count: int) -> Floats:
    """Return `count` orthonormal rows in a subspace, each as close as possible to one feature, by pivoted Cholesky."""
    basis = np.zeros((count, len(projector)))
    residual = projector.diagonal().copy()
    for row in range(count):
        pivot = (residual >= residual.max() - _TIE_TOLERANCE).argmax()
        basis[row] = (projector[pivot] - basis[:row, pivot] @ basis[:row]) / np.sqrt(residual[pivot])
        residual -= basis[row] ** 2
    return basis
