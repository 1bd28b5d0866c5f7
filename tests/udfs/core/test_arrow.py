import numpy as np
import pyarrow as pa

from bayesql.udfs.core.arrays import Floats, Ints, Ragged
from bayesql.udfs.core.arrow import adapt_kernel


def test_sliced_and_chunked_columns_arrive_whole_with_nulls_as_nan():
    def kernel(x: Floats, k: Ints, lists: Ragged):
        sums = np.array([lists[row].sum() for row in range(len(lists))])
        return {"x": x * k, "sum": sums, "big": x > 2, "note": ["é" if np.isnan(v) else None for v in x], "same": lists}

    result = adapt_kernel(kernel)(
        pa.chunked_array([pa.array([9, 1, None, 3], pa.int32())[1:]]),
        pa.chunked_array([[2], [2, None]]),
        pa.chunked_array([pa.array([[9.0], [1.0, 2.0], None, [4.0]])[1:]]),
    )

    assert result.to_pylist() == [
        {"x": 2, "sum": 3, "big": False, "note": None, "same": [1, 2]},
        {"x": None, "sum": 0, "big": False, "note": "é", "same": []},
        {"x": 0, "sum": 4, "big": True, "note": None, "same": [4]},
    ]
