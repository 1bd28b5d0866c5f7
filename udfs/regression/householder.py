"""Updates a QR factor with a block of rows, by Householder reflections."""

import math

from bayesql.udfs.core.arrays import Floats
from bayesql.udfs.core.jit import jit


@jit(fastmath={"reassoc", "contract"})
def fold_block(triangle: Floats, block: Floats) -> None:
    """Make `triangle` the R of the QR decomposition of its own rows and those of `block`, as LAPACK's tpqrt does.

    Args:
        triangle: An upper triangular matrix of shape (width, width), flattened.
        block: The further rows, transposed: of shape (width, row_count). It is overwritten.
    """
    width, row_count = block.shape
    for pivot in range(width):
        squares = 0.0
        for row in range(row_count):
            squares += block[pivot, row] * block[pivot, row]
        if squares == 0:
            continue
        diagonal = triangle[pivot * width + pivot]
        norm = math.copysign(math.sqrt(squares + diagonal * diagonal), diagonal)
        head = diagonal + norm
        scale = 1 / (norm * head)
        triangle[pivot * width + pivot] = -norm
        for column in range(pivot + 1, width):
            product = head * triangle[pivot * width + column]
            for row in range(row_count):
                product += block[pivot, row] * block[column, row]
            product *= scale
            triangle[pivot * width + column] -= product * head
            for row in range(row_count):
                block[column, row] -= product * block[pivot, row]
