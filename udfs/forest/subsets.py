"""Encodes each group's sample as numbers, and partitions it into the disjoint subsets that get a forest each."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from bayesql.udfs.bootstrap.resampling import Options, read_options
from bayesql.udfs.core.arrays import Floats, Ints
from bayesql.udfs.core.arrow import to_ints
from bayesql.udfs.core.errors import BayesqlError
from bayesql.udfs.core.nested import flatten_lists, nest_texts, nest_values, take_values, to_matrix
from bayesql.udfs.regression.formula_columns import ResolvedFormula, resolve

_MAX_SUBSETS, _ROWS_PER_SUBSET = 10, 2000  # by default; _bq_forest_fit draws enough for them
_CLUSTERS_PER_SUBSET = 20
_MAX_CLASSES = 100
_MIN_IDENTIFIER_ROWS, _MIN_IDENTIFIER_FRACTION = 50, 0.95  # of distinct values, as in nb_fit
_MAX_ROWS_TIMES_TREES = 500_000_000  # rows times trees, in one group


@dataclass(frozen=True)
class _Subset:
    number: int = 0
    note: str | None = None
    classes: tuple[str, ...] = ()
    levels: tuple[tuple[str, ...], ...] = ()  # of each feature; none for a number
    values: Floats = field(default_factory=lambda: np.empty((0, 0)))  # a level is its index
    labels: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    units: Ints = field(default_factory=lambda: np.empty(0, np.int64))  # each row's own number, or its cluster's


def partition_samples(
    formulas: pa.Array,
    schemas: pa.Array,
    samples: pa.Array,
    is_clustered: Ints,
    trees: Ints,
    options: pa.Array,
) -> pa.Array:
    """Return each group's subsets, or one with a note if the group cannot be fitted."""
    formula = resolve("blb_forest", formulas[0].as_py(), **schemas[0].as_py())
    _check_formula(formula)
    rows, spans = flatten_lists(samples)
    resampling = read_options(options)[0]
    groups = [
        _partition_sample(_encode_sample(formula, rows[span], bool(is_clustered[0])), int(trees[0]), resampling)
        for span in spans
    ]
    subsets = [subset for group in groups for subset in group]
    names = [term.columns[0].name for term in formula.terms]
    sizes = np.array([len(subset.labels) for subset in subsets])
    classes = np.array([len(subset.classes) for subset in subsets])
    levels = [levels for subset in subsets for levels in subset.levels]
    fields: dict[str, Any] = {
        "subset": take_values(
            np.arange(1, 1 + max(map(len, groups)), dtype=np.int32), np.array([s.number - 1 for s in subsets])
        ),
        "rows": sizes,
        "note": [subset.note for subset in subsets],
        "response": [formula.response.name] * len(subsets),
        "classes": nest_texts([subset.classes for subset in subsets]),
        "features": nest_texts([names] * len(subsets)),
        "feature_types": nest_texts([[term.columns[0].type for term in formula.terms]] * len(subsets)),
        "levels": nest_values(nest_texts(levels), [len(subset.levels) for subset in subsets]),
        # An estimate, by which SQL divides the work into tasks. Trees depend on it, so it must not be measured.
        "seconds_per_tree": 1e-5 + 2e-9 * sizes * np.log2(sizes + 1) * math.sqrt(len(names)) * (4 + classes),
        "values": nest_values(np.concatenate([subset.values.ravel() for subset in subsets]), sizes * len(names)),
        "labels": nest_values(np.concatenate([subset.labels for subset in subsets]), sizes),
        "units": nest_values(np.concatenate([subset.units for subset in subsets]), sizes),
    }
    return nest_values(fields, [len(group) for group in groups])


def _check_formula(formula: ResolvedFormula) -> None:
    if not formula.terms:
        raise BayesqlError("blb_forest: formula must name a feature; got none. For all columns, write 'y ~ .'.")
    for term in formula.terms:
        if len(term.columns) > 1:
            raise BayesqlError(
                f"blb_forest: formula must have no interactions; got {':'.join(c.name for c in term.columns)}. "
                "Trees find them, so join the columns with +."
            )


def _encode_sample(formula: ResolvedFormula, rows: pa.Array, is_clustered: bool) -> _Subset:
    """Return the whole sample, in an order that depends only on its content."""
    if len(rows) == 0:
        return _Subset(note="no rows without a NULL")
    numbers = to_matrix(rows.field("values"))
    texts = rows.field("levels")
    if not np.isfinite(numbers).all():
        return _Subset(note="a column holds NaN or infinity; filter those rows out")
    values = numbers[:, [term.monomial for term in formula.terms]]
    levels: list[tuple[str, ...]] = [()] * len(formula.terms)
    for index, term in enumerate(formula.terms):
        if term.columns[0].is_factor:
            levels[index], values[:, index] = term.columns[0].encode(texts)
    classes, labels = (
        formula.response.encode(texts)
        if formula.response.is_factor
        else _encode_integer_classes(formula, numbers[:, 0])
    )
    if len(classes) > _MAX_CLASSES:
        raise BayesqlError(
            f"blb_forest: the response may have up to {_MAX_CLASSES} classes; got {len(classes):,} in "
            f"{formula.response.name}. Merge some, or for a quantity use blb_lm."
        )
    for term, own_levels in zip(formula.terms, levels, strict=True):
        if len(rows) >= _MIN_IDENTIFIER_ROWS and len(own_levels) > _MIN_IDENTIFIER_FRACTION * len(rows):
            name = term.columns[0].name
            raise BayesqlError(
                f"blb_forest: {name} looks like an identifier or free text, with {len(own_levels):,} values in "
                f"{len(rows):,} rows. Leave it out of formula, as in '{formula.response.name} ~ . - {name}'."
            )
    if len(classes) == 1:
        return _Subset(note=f"every row that was drawn has the class {classes[0]}", classes=classes)
    clusters = to_ints(rows.field("cluster"))
    order = np.lexsort((labels, *values.T, clusters))
    units = np.unique(clusters[order], return_inverse=True)[1] if is_clustered else np.arange(len(order))
    return _Subset(0, None, classes, tuple(levels), values[order], labels[order], units)


def _encode_integer_classes(formula: ResolvedFormula, response: Floats) -> tuple[tuple[str, ...], Ints]:
    numbers, labels = np.unique(response, return_inverse=True)
    invalid = numbers[(numbers != np.trunc(numbers)) | (np.abs(numbers) >= 2**53)]
    if len(invalid):
        raise BayesqlError(
            f"blb_forest: the response must be a class; got {invalid[0]:g} in {formula.response.name}. "
            "Cast codes to text, or for a quantity use blb_lm."
        )
    return tuple(str(int(number)) for number in numbers), labels


def _partition_sample(sample: _Subset, trees: int, options: Options) -> list[_Subset]:
    if sample.note:
        return [sample]
    row_count = len(sample.labels)
    units = int(sample.units[-1]) + 1
    target_size = options.subset_size or _ROWS_PER_SUBSET
    subsets = options.subsets or min(
        _MAX_SUBSETS, row_count // target_size, units // min(target_size, _CLUSTERS_PER_SUBSET)
    )
    # The intervals take the subsets to be independent, so they may not overlap.
    subsets = max(1, min(subsets, row_count // (options.subset_size or 10), units // 2))
    size = options.subset_size or row_count
    if min(subsets * size, row_count) * trees > _MAX_ROWS_TIMES_TREES:
        raise BayesqlError(
            f"blb_forest: a group's rows in subsets times trees may be up to {_MAX_ROWS_TIMES_TREES:,}; "
            f"got {min(subsets * size, row_count):,} x {trees:,}. Lower trees, subsets or subset_size."
        )
    if subsets == 1 and size >= row_count:
        return [replace(sample, number=1)]
    generator = np.random.default_rng(options.seed)
    parts = []
    for number, unit_indices in enumerate(generator.choice(units, (subsets, units // subsets), replace=False), 1):
        rows = np.flatnonzero(np.isin(sample.units, unit_indices))
        rows = np.sort(generator.permutation(rows)[:size])
        own_units = np.unique(sample.units[rows], return_inverse=True)[1]
        parts.append(
            replace(sample, number=number, values=sample.values[rows], labels=sample.labels[rows], units=own_units)
        )
    return parts
