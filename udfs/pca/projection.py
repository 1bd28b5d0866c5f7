"""The native kernels of pca_transform."""

import numpy as np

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
    read_lists,
    read_strings,
    view_floats,
    write_bytes,
    write_lists,
    write_null,
)


@jit()
def pack_model(chunk: Chunk, result: Vector) -> None:
    """Write each DOUBLE[] as a BLOB, which DuckDB can repeat beside the rows without copying it."""
    elements, starts, ends = read_lists(get_argument(chunk, 0))
    values = read_floats(elements)
    for row in range(chunk.row_count):
        write_bytes(result, row, values[starts[row] : ends[row]])


@jit()
def write_scores(chunk: Chunk, result: Vector) -> None:
    """Write each row's scores, or NULL if it has no model or a feature that is not finite.

    The arguments are a STRUCT of every column of the source as a DOUBLE, and a packed model: the number of features,
    their positions among the columns from 1, and then for each component its origin and a weight for each feature.
    """
    columns = get_argument(chunk, 0)
    models = read_strings(get_argument(chunk, 1))
    lengths = np.zeros(chunk.row_count, np.int64)
    for row in range(chunk.row_count):
        model = get_packed(models, row)
        if len(model):
            lengths[row] = len(model) // int(model[0] + 1) - 1
    scores = view_floats(write_lists(result, lengths))
    ends = np.cumsum(lengths)

    matrix = np.empty((count_fields(columns), chunk.row_count))
    rows, offsets = group_rows(models.addresses)
    sorted_rows = rows.view(np.uint64)
    is_gathered = np.zeros(len(matrix), np.bool_)
    totals = np.empty(chunk.row_count)
    for group in range(len(offsets) - 1):
        start = offsets[group]
        size = offsets[group + 1] - start
        model = get_packed(models, rows[start])
        component_count = lengths[rows[start]]
        for component in range(component_count):
            width = int(model[0])
            axis = model[(component + 1) * (width + 1) :]
            totals[:size].fill(-axis[0])
            for feature in range(width):
                column_index = int(model[1 + feature]) - 1
                if not is_gathered[column_index]:
                    is_gathered[column_index] = True
                    values = read_floats(get_field(columns, column_index))
                    for index in range(chunk.row_count):
                        matrix[column_index, index] = values[sorted_rows[index]]
                run = matrix[column_index, start:]
                weight = axis[1 + feature]
                for index in range(size):
                    totals[index] += weight * run[index]
            for index in range(size):
                scores[ends[rows[start + index]] - component_count + component] = totals[index]
    for row in range(chunk.row_count):
        if lengths[row] == 0 or not abs(scores[ends[row] - lengths[row]]) < np.inf:
            write_null(result, row)
