"""The BLOB in which packing.py passes a group's forests to scoring.py: a table of byte offsets, then the sections."""

from enum import IntEnum

NOTES = ("a feature is NULL or not finite", "a level was not in the training data, so it follows the larger branch")
MISSING_FEATURE, UNKNOWN_LEVEL = range(len(NOTES))


class Section(IntEnum):
    """Nodes and leaves are numbered throughout the group."""

    Z_SQUARED = 0  # float64: the squared normal quantile of the level
    TEXT_OFFSETS = 1  # int64: into TEXTS
    TEXTS = 2  # UTF-8: NOTES, then the classes
    FIELD_INDICES = 3  # int64: each feature's index in the source's row
    LEVEL_OFFSETS = 4  # int64: each feature's span of LEVEL_CODES and LEVEL_INDICES, empty for a number
    LEVEL_CODES = 5  # float64: the levels as the source's row encodes them, ascending
    LEVEL_INDICES = 6  # float64: the value that the trees use for each code
    ROOTS = 7  # int64: each tree's first node, in order of subset
    FEATURES = 8  # int16: each node's feature index, or -1 for a leaf
    THRESHOLDS = 9  # float64
    SUCCESSORS = 10  # uint32: a split's right child, or a leaf's number
    UNKNOWN_GOES_LEFT = 11  # bool
    LEAF_SHARES = 12  # float32: (class_count, leaf_count)
    JACKKNIFE = 13  # float32: for each subset, the rows of its matrix to the left of the diagonal
    JACKKNIFE_NORMS = 14  # float64: the Frobenius norm of each subset's matrix
    UNIT_WEIGHTS = 15  # float64: for each class, the typical weight of one training unit in a prediction
    LEAF_WEIGHTS = 16  # float32: the weight of one training unit in each leaf's vote
