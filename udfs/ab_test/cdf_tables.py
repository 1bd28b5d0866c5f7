"""A posterior's CDF as a table of polynomials: the compiled form of sql/ab_test/cdf_tables.sql, which defines it."""

from math import asinh, exp, expm1, floor, log, log1p, sinh, sqrt
from typing import NamedTuple

import numpy as np

from bayesql.udfs.core.arrays import Floats, Integer
from bayesql.udfs.core.elementary import compute_log
from bayesql.udfs.core.jit import jit

IDENTITY, LOG, LOGIT = 1, 2, 3  # the links, by their positions in the list of _bq_ab_compare_many

_CELL_POINTS = (np.polynomial.legendre.leggauss(8)[0] + 1) / 2
_EXP_CELL_POINTS = np.exp(_CELL_POINTS / 3)
_INTEGRATION_MATRIX = np.linalg.inv(np.vander(_CELL_POINTS, increasing=True) * np.arange(1, 9))
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(4)


class CdfTable(NamedTuple):
    """Cell i covers u = center + scale * sinh((first + i + s) / 3), for s from 0 to 1."""

    center: float
    scale: float
    first: int
    edges: Floats  # in u, between the cells
    cells: Floats  # shape (cell_count, 9): the coefficients of the CDF in s


@jit()
def tabulate_cdf(link: Integer, a: float, b: float, location: float, scale: float) -> CdfTable:
    """Return the table of u = location + scale * t(a) under the identity link, or else location + logit(Beta(a, b))."""
    sign = 1.0
    offset = 0.0
    if link == IDENTITY:
        width = 3 * sqrt(a / (a + 3))
        high = sqrt(a * expm1(48 / max(a - 1, 1.0)))
        low = -high
    else:
        location += log(a / b)
        offset = log((1 + 1 / a) / (1 + 1 / b))
        width = 3 * sqrt(1 / (a + 1) + 1 / (b + 1))
        low = -(6.7 * width / 3 + (8 + 128 / (8 + a)) / a)
        high = 6.7 * width / 3 + (8 + 128 / (8 + b)) / b
        if a > b:
            a, b = b, a
            sign = -1.0
    if not 0 < (high - low) / width < 1e100:
        raise ValueError("ab_test: a posterior's parameters are not finite")
    first = floor(3 * asinh(low / width)) - 1
    edge_count = floor(3 * asinh(high / width)) + 1 - first
    center = location + scale * offset
    mode = a / (a + b)
    edges = np.empty(edge_count)
    cells = np.zeros((edge_count + 1, 9))
    total = 0.0
    for cell in range(1, edge_count + 1):
        exp_edge = exp((first + cell) / 3)
        edges[cell - 1] = center + scale * width * (exp_edge - 1 / exp_edge) / 2
        cells[cell, 0] = total
        for point in range(8 if cell < edge_count else 0):
            exp_t = exp_edge * _EXP_CELL_POINTS[point]
            v = sign * (offset + width * (exp_t - 1 / exp_t) / 2)
            if link == IDENTITY:
                log_density = -(a + 1) / 2 * log1p(v * v / a)
            else:
                log_density = a * v - (a + b) * (v + log(mode) if v > 600 else log1p(mode * expm1(v)))
            density = (exp_t + 1 / exp_t) * exp(log_density)
            for power in range(8):
                cells[cell, power + 1] += _INTEGRATION_MATRIX[power, point] * density
        for power in range(1, 9):
            total += cells[cell, power]
    for cell in range(len(cells)):
        for power in range(9):
            cells[cell, power] /= total
    return CdfTable(center, scale * width, first, edges, cells)


@jit()
def evaluate_cell(cells: Floats, cell: int, s: float) -> tuple[float, float]:
    """Return the CDF at `s` in the cell at index `cell`, and its derivative in s."""
    cdf = cells[cell, 8]
    density = 0.0
    for power in range(7, -1, -1):
        density = density * s + cdf
        cdf = cdf * s + cells[cell, power]
    return cdf, density


@jit()
def evaluate_table(table: CdfTable, points: Floats) -> tuple[Floats, Floats]:
    """Return the CDF and the density at each u in `points`. The first loop, which locates them, vectorises."""
    cdfs = np.empty(len(points))
    densities = np.empty(len(points))
    for index in range(len(points)):
        z = (points[index] - table.center) / table.scale
        cosh_t = sqrt(1 + z * z)
        t = compute_log(abs(z) + cosh_t)
        cdfs[index] = 3 * (t if z > 0 else -t) - table.first
        densities[index] = 3 / (table.scale * cosh_t)
    for index in range(len(points)):
        position = min(cdfs[index], float(len(table.edges))) if cdfs[index] > 0 else 0.0
        cdfs[index], density = evaluate_cell(table.cells, int(position), position - int(position))
        densities[index] *= density
    return cdfs, densities


@jit()
def invert_cdf(table: CdfTable, p: float) -> float:
    """Return the u at which the CDF equals `p`, by Newton's method within its cell."""
    cell = np.int64(1)
    while cell < len(table.cells) - 2 and table.cells[cell + 1, 0] < p:
        cell += 1
    s = 0.5
    for _ in range(9):
        cdf, density = evaluate_cell(table.cells, int(cell), s)
        previous = s
        s = min(max(s - (cdf - p) / density, 0.0), 1.0)
        if abs(s - previous) < 1e-8:
            break
    return table.center + table.scale * sinh((table.first + cell + s) / 3)


@jit()
def invert_link(link: int, u: float) -> float:
    """Return the metric's value at `u`."""
    return 1 / (1 + exp(-u)) if link == LOGIT else exp(u) if link == LOG else u


@jit()
def merge_sorted(first: Floats, second: Floats) -> Floats:
    """Return the distinct values of two ascending arrays, in order."""
    merged = np.empty(len(first) + len(second))
    i = j = size = 0
    while i < len(first) or j < len(second):
        if j == len(second) or (i < len(first) and first[i] <= second[j]):
            value = first[i]
            i += 1
        else:
            value = second[j]
            j += 1
        if size == 0 or value > merged[size - 1]:
            merged[size] = value
            size += 1
    return merged[:size]


@jit()
def build_nodes(breakpoints: Floats) -> tuple[Floats, Floats]:
    """Return the points and the weights of a 4-point Gauss-Legendre rule in each interval of `breakpoints`."""
    points = np.empty(4 * len(breakpoints) - 4)
    weights = np.empty(len(points))
    for index in range(len(points)):
        half_width = (breakpoints[index // 4 + 1] - breakpoints[index // 4]) / 2
        points[index] = breakpoints[index // 4] + half_width * (1 + _NODES[index % 4])
        weights[index] = half_width * _WEIGHTS[index % 4]
    return points, weights
