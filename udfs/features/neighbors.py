"""Sums over the nearest locations on a sphere, through a k-d tree."""

import numpy as np
from scipy.spatial import KDTree

from bayesql.udfs.core.arrays import Floats, Ints, Ragged
from bayesql.udfs.core.threads import map_in_parallel

# No chord of the unit sphere is longer than 2, so a fourth coordinate keeps groups apart within one tree.
GROUP_SPACING = 4.0
MAX_GROUP_DISTANCE = 3.0
# Chords this close, under a micrometre on the ground, differ by rounding alone.
TIE_TOLERANCE = 1e-13
CELLS_PER_BLOCK = 200_000


def sum_neighbors(
    lon: Ragged, lat: Ragged, counts: Ragged, totals: Ragged, k: Ints, threads: Ints
) -> dict[str, Ragged]:
    """Return, for each location, the sum of the values at other locations that complete its k nearest neighbours.

    A row with a value is not its own neighbour, so it needs one more than a row without: hence the two results.

    Args:
        lon: Longitudes in degrees of each group's distinct locations, of shape (group_count, location_count).
        lat: Their latitudes.
        counts: The number of non-NULL values at each location.
        totals: The sum of those values.
        k: The number of neighbours, the same for every group.
        threads: The number of threads to use, the same for every group.
    """
    longitude, latitude = np.radians(lon.values), np.radians(lat.values)
    coordinates = [np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)]
    if len(lon) > 1:
        coordinates.append(np.repeat(np.arange(len(lon)) * GROUP_SPACING, np.diff(lon.offsets)))
    points = np.column_stack(coordinates)
    occupied = np.flatnonzero(counts.values)
    tree = KDTree(points[occupied], balanced_tree=False, compact_nodes=False)
    # The tree gives its own size for a neighbour that does not exist.
    location_indices = np.append(occupied, -1)
    padded_counts, padded_totals = np.append(counts.values[occupied], 0), np.append(totals.values[occupied], 0)
    needed_counts = np.maximum(k[0] - counts.values + np.array([[1], [0]]), 0)
    neighbor_sums = np.zeros_like(needed_counts)

    def search_block(locations: Ints, neighbor_count: int) -> None:
        distance, index = map(
            np.asarray, tree.query(points[locations], neighbor_count, distance_upper_bound=MAX_GROUP_DISTANCE)
        )
        index = np.where(location_indices[index] == locations[:, None], tree.n, index)
        count, total = padded_counts[index], padded_totals[index]
        neighbor_sums[0, locations], radius = _sum_nearest(distance, count, total, needed_counts[0, locations])
        has_null = needed_counts[1, locations] > 0
        neighbor_sums[1, locations[has_null]], _ = _sum_nearest(
            distance[has_null], count[has_null], total[has_null], needed_counts[1, locations[has_null]]
        )
        has_unseen_ties = np.isfinite(distance[:, -1]) & (distance[:, -1] <= radius + TIE_TOLERANCE)
        if has_unseen_ties.any():
            search_block(locations[has_unseen_ties], 2 * neighbor_count)

    # In the tree's own order, successive searches touch the same memory.
    order = np.concatenate([occupied[tree.indices], np.flatnonzero(counts.values == 0)])
    order = order[needed_counts[0, order] > 0]
    neighbor_count = int(k[0]) + 3
    blocks = np.array_split(order, len(order) * neighbor_count // CELLS_PER_BLOCK + 1)
    map_in_parallel(lambda block: search_block(block, neighbor_count), blocks, int(threads[0]))
    return {
        "sum_for_value": Ragged(neighbor_sums[0], lon.offsets),
        "sum_for_null": Ragged(neighbor_sums[1], lon.offsets),
    }


def _sum_nearest(distance: Floats, count: Floats, total: Floats, needed_counts: Floats) -> tuple[Floats, Floats]:
    """Return the sum over the nearest `needed_counts` rows, weighting ties equally, and the distance of the last."""
    is_enough = count.cumsum(axis=1) >= needed_counts[:, None]
    radius = np.where(is_enough[:, -1], distance[np.arange(len(needed_counts)), is_enough.argmax(axis=1)], np.nan)
    nearer = distance < (radius - TIE_TOLERANCE)[:, None]
    tied = ~nearer & (distance <= (radius + TIE_TOLERANCE)[:, None])
    tie_weight = (needed_counts - _sum_where(count, nearer)) / _sum_where(count, tied)
    return _sum_where(total, nearer) + tie_weight * _sum_where(total, tied), radius


def _sum_where(values: Floats, mask: np.ndarray) -> Floats:
    total: Floats = np.einsum("ij,ij->i", values, mask)
    return total
