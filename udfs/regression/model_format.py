"""What the fit and the readers of a model share. docs/methods/regression.md gives the format."""

import pyarrow as pa

from bayesql.udfs.core.arrays import Ragged
from bayesql.udfs.core.arrow import pack_blobs

# A row obeys a term's `dependence` if the weighted sum of its values is no further than this from zero.
DEPENDENCE_TOLERANCE = 1e-4


def pack_models(models: Ragged) -> pa.Array:
    """Return each group's list of numbers as a BLOB, for scoring.score_rows. NULL becomes NaN."""
    return pack_blobs(models)
