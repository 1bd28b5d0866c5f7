"""Reads what SQL sends of each group: the request, its cells, and the results of the row_sums aggregate.

There may be a million groups, so they are processed as arrays, in batches that share a design.
"""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from bayesql.udfs.core.arrays import Floats, Ints, Ragged
from bayesql.udfs.core.arrow import Notes, get_list_offsets, select_first_note, to_ints
from bayesql.udfs.core.errors import BayesqlError
from bayesql.udfs.core.nested import take_values
from bayesql.udfs.regression.design import Design, Levels
from bayesql.udfs.regression.formula_columns import resolve
from bayesql.udfs.regression.row_sums import Slot
from bayesql.udfs.regression.sparse_rows import SparseRows
from bayesql.udfs.regression.working_rows import TOTAL_COUNT, Family, Total

_MAX_NORM = 1e70  # fourth powers must stay finite
_MAX_BATCH_GROUPS = 512
_MAX_BATCH_ELEMENTS = 2**21  # in one square matrix for each group


class Request:
    """The arguments of the call, from _bq_regression_describe_call."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self.caller: str = fields["caller"]
        self.family = Family[fields["family"].upper()]
        self.modelled_class: str | None = fields["modelled_class"]
        self.cluster_count: int = fields["cluster_count"]  # of cluster columns
        self.options: dict[str, Any] = fields["options"]
        self.formula = resolve(self.caller, fields["formula"], **fields["schema"])
        response = self.formula.response
        is_binomial = self.family is Family.BINOMIAL
        if not is_binomial and response.is_factor and response.type != "BOOLEAN":
            raise BayesqlError(
                f"{self.caller}: the response must be a number; got {response.name}, which is a factor. "
                "Cast it in a view or, for two classes, use blb_glm with family := 'binomial'."
            )
        if self.modelled_class is not None and not (is_binomial and response.is_factor):
            raise BayesqlError(
                f"{self.caller}: modelled_class needs a binomial response that is text, boolean or an enum; "
                f"got {response.name}, a {response.type}, for family {fields['family']}. Leave it out."
            )

    def build_source_changed_error(self) -> BayesqlError:
        return BayesqlError(
            f"{self.caller}: the source must give the same rows each time it is read, and did not. "
            "If it samples or calls random(), store it in a table first."
        )


@dataclass(frozen=True, eq=False)
class Pieces:
    """Results of the row_sums aggregate. A piece is a cell, a cluster's part of one, or on Spark a chunk's part."""

    groups: Ragged  # each group's pieces; the values are their indices among the cells
    sums: pa.Array
    cell_columns: Ints  # see Design.locate_monomials

    @cached_property
    def totals(self) -> Floats:
        return _read_blobs(self.sums.field("totals")).values.reshape(-1, TOTAL_COUNT)

    def sum_total(self, field: Total) -> Floats:
        return self.groups.reduce(np.add, self.totals[:, field])

    def read_factor_rows(self) -> tuple[SparseRows, Ints]:
        """Return the triangularized rows, and the index of each one's piece."""
        table = self._read_table("factor", 0)
        return self._create_rows(table, table.values), table.list_indices

    def read_sample(self) -> tuple[SparseRows, Floats]:
        """Return the sampled rows, and their slots."""
        table = self._read_table("sample", Slot.WORKING_ROW + 1)
        if np.bincount(self.groups.values).max() > 1:
            table = _merge_strata(table, table.broadcast(self.groups.values))
        return self._create_rows(table, table.values[:, Slot.WORKING_ROW : Slot.LEVERAGE]), table.values

    def _read_table(self, field: str, extra_width: int) -> Ragged:
        width = self.cell_columns.shape[1] + 1 + extra_width
        numbers = _read_blobs(self.sums.field(field))
        return Ragged(numbers.values.reshape(-1, width), numbers.offsets // width)

    def _create_rows(self, table: Ragged, working_rows: Floats) -> SparseRows:
        return SparseRows(
            working_rows[:, :-1].copy(),
            working_rows[:, -1].copy(),
            table.broadcast(self.groups.values),
            self.cell_columns,
            table.offsets[self.groups.offsets],
        )


def _read_blobs(blobs: pa.Array) -> Ragged:
    """Return the DOUBLEs that are packed in each BLOB."""
    blobs = blobs.cast(pa.large_binary())
    _, offset_buffer, data = blobs.buffers()
    offsets = (
        np.frombuffer(offset_buffer, np.int64, len(blobs) + 1, 8 * blobs.offset) if len(blobs) else np.zeros(1, int)
    )
    return Ragged(
        np.frombuffer(data or b"", np.float64, (offsets[-1] - offsets[0]) // 8, offsets[0]), (offsets - offsets[0]) // 8
    )


def _merge_strata(slots: Ragged, cells: Ints) -> Ragged:
    """Keep one slot for each stratum of a cell that has several pieces, as row_sums.merge would."""
    values = slots.values.copy()
    strata = np.where(values[:, Slot.STRATUM] < 0, -1 - np.arange(len(values)), values[:, Slot.STRATUM])
    order = np.lexsort((values[:, Slot.LEVERAGE - 1], values[:, Slot.PRIORITY], strata, cells))
    starts = np.flatnonzero((np.diff(strata[order], prepend=np.inf) != 0) | (np.diff(cells[order], prepend=-1) != 0))
    values[order[starts], Slot.MULTIPLICITY] = np.add.reduceat(values[order, Slot.MULTIPLICITY], starts)
    kept = np.sort(order[starts])
    return Ragged(values[kept], kept.searchsorted(slots.offsets))


@dataclass(frozen=True, eq=False)
class Groups:
    """Groups that have as many levels of each factor, and so one design, and the same levels of the response."""

    request: Request
    indices: Ints  # among the rows of the kernel's call
    missing_counts: Ints
    out_of_domain_counts: Ints  # included in missing_counts
    level_sets: list[Levels]  # of the factors, and then of a factor response
    level_set_indices: Ints
    cell_codes: Ragged  # each group's cells: for each factor, an index in the group's levels
    cells: pa.Array  # the STRUCTs of _bq_regression_list_cells, in the same order. On Spark a cell may repeat

    def __len__(self) -> int:
        return len(self.indices)

    def take(self, chosen: Ints) -> Groups:
        return replace(
            self,
            indices=self.indices[chosen],
            missing_counts=self.missing_counts[chosen],
            out_of_domain_counts=self.out_of_domain_counts[chosen],
            level_set_indices=self.level_set_indices[chosen],
            cell_codes=self.cell_codes.take(chosen),
            cells=take_values(self.cells, self.cell_codes.locate_elements(chosen)),
        )

    def select_rows(self, column: pa.Array) -> pa.Array:
        """Return these groups' values of another argument of the kernel's call."""
        start = int(self.indices[0])
        is_contiguous = self.indices[-1] - start + 1 == len(self)
        return column[start : start + len(self)] if is_contiguous else take_values(column, self.indices)

    @cached_property
    def design(self) -> Design:
        return Design(self.request.caller, self.request.formula, self.level_sets[self.level_set_indices[0]])

    @cached_property
    def cell_ids(self) -> Ints:
        return to_ints(self.cells.field("cell"))

    @cached_property
    def cell_columns(self) -> Ints:
        return self.design.locate_monomials(self.cell_codes.values)

    @cached_property
    def cell_totals(self) -> Floats:
        return _read_blobs(self.cells.field("sums").field("totals")).values.reshape(-1, TOTAL_COUNT)

    def sum_total(self, field: Total, is_labelled: bool = False) -> Floats:
        """Return each group's total from the first pass; if `is_labelled`, of the modelled class's cells only."""
        return self.cell_codes.reduce(np.add, self.cell_totals[:, field] * (self.labels if is_labelled else 1))

    @cached_property
    def row_counts(self) -> Ints:
        return self.sum_total(Total.ROW_COUNT).astype(np.int64)

    @cached_property
    def first_pass_rows(self) -> SparseRows:
        """Rows with the cross products of sqrt(w) * (X, y - offset)."""
        cells = Ragged(np.arange(len(self.cells)), self.cell_codes.offsets)
        rows, _ = Pieces(cells, self.cells.field("sums"), self.cell_columns).read_factor_rows()
        # A factor response was read as 1, in the same units as the constant monomial.
        return rows._replace(residuals=rows.residuals + (self.labels[rows.cells] - 1) * rows.values[:, 0])

    @cached_property
    def centres(self) -> Floats:
        """For each group, the row of the design that has the baseline levels and the mean of each numeric term."""
        rows = self.first_pass_rows
        totals = Ragged(rows.values * rows.values[:, :1], rows.offsets).reduce(np.add)
        terms = self.request.formula.terms
        monomials = [0, *(term.monomial for term in terms if not any(column.is_factor for column in term.columns))]
        centres = np.zeros((len(self), self.design.term_count))
        if self.request.formula.has_intercept:
            centres[:, self.cell_columns[0, monomials]] = totals[:, monomials] / totals[:, :1]
        return centres

    def read_pieces(self, piece_lists: pa.Array) -> Pieces:
        """Return the pieces of a later pass, from a list for each of these groups."""
        pieces = piece_lists.flatten()
        cells = Ragged(self.locate_cells(to_ints(pieces.field("cell"))), get_list_offsets(piece_lists))
        result = Pieces(cells, pieces.field("sums"), self.cell_columns)
        if (result.sum_total(Total.ROW_COUNT) != self.row_counts).any():
            raise self.request.build_source_changed_error()
        return result

    def locate_cells(self, cell_ids: Ints) -> Ints:
        """Return the index among the cells of the first with each id."""
        known_ids, first_indices = np.unique(self.cell_ids, return_index=True)
        ranks = np.minimum(known_ids.searchsorted(cell_ids), len(known_ids) - 1)
        if (known_ids[ranks] != cell_ids).any():
            raise self.request.build_source_changed_error()
        return first_indices[ranks]

    @cached_property
    def classes(self) -> tuple[str | None, str | None]:
        """The modelled class and the other."""
        request = self.request
        response = request.formula.response
        if request.family is not Family.BINOMIAL:
            return None, None
        if not response.is_factor:
            return "1", "0"
        levels = ("false", "true") if response.type == "BOOLEAN" else self._get_response_levels()
        if len(levels) > 2 and request.modelled_class is None:
            raise BayesqlError(
                f"{request.caller}: a binomial response must have two values; got {len(levels):,} in {response.name}. "
                f"Pass modelled_class := '{levels[-1]}' to set one against the rest, or use blb_forest."
            )
        modelled = next(reversed(levels), None) if request.modelled_class is None else request.modelled_class
        others = [level for level in levels if level != modelled]
        return modelled, f"not {modelled}" if len(others) > 1 else next(iter(others), None)

    def _get_response_levels(self) -> tuple[str, ...]:
        levels: Levels = self.level_sets[self.level_set_indices[0]]
        return levels[self.request.formula.response]

    @cached_property
    def labels(self) -> Floats:
        """For each cell, what multiplies _bq_y to give the number that is modelled."""
        if not self.request.formula.response.is_factor:
            return np.ones(len(self.cells))
        modelled = self.classes[0] if self.request.family is Family.BINOMIAL else "true"
        is_modelled = np.array([level == modelled for level in self._get_response_levels()], np.float64)
        return np.asarray(is_modelled[self.cell_codes.values[:, -1]])

    def find_problems(self) -> Notes:
        """Return why each group has no fit, or None."""
        is_binomial = self.request.family is Family.BINOMIAL
        is_poisson = self.request.family is Family.POISSON
        factors = _read_blobs(self.cells.field("sums").field("factor"))
        values = Ragged(factors.values, factors.offsets[self.cell_codes.offsets])
        is_invalid = self.sum_total(Total.INVALID_RESPONSE_COUNT) > 0
        totals = self.sum_total(Total.RESPONSE, is_labelled=True)
        reasons = {
            "every row with no NULL is outside the domain of a formula function": (
                (self.row_counts == 0) & (self.out_of_domain_counts > 0)
            ),
            "no rows without a NULL": self.row_counts == 0,
            "a weight is negative": self.sum_total(Total.NEGATIVE_WEIGHT_COUNT) > 0,
            "a column holds NaN, infinity or a number beyond 1e70; filter those rows out": (
                ~(values.reduce(np.maximum, np.abs(values.values)) < _MAX_NORM)
            ),
            "an offset is too large: it must be on the log scale, as in offset(log(n))": (
                is_poisson & np.isinf(self.sum_total(Total.EXPOSURE))
            ),
            "a Poisson response must not be negative": is_poisson & is_invalid,
            "a binomial response must be 0 or 1; cast other codes to text": is_binomial & is_invalid,
            "separation: every row has the modelled class": is_binomial & (totals >= self.sum_total(Total.WEIGHT)),
            "separation: no row has the modelled class": is_binomial & (totals == 0),
            "separation: every count is 0": is_poisson & (totals == 0),
        }
        return select_first_note(reasons.items())


def read_batches(requests: pa.Array, summaries: pa.Array) -> Iterator[tuple[Groups, bool]]:
    """Yield batches of the groups in _bq_request and _bq_summary, each with whether its groups can be fitted."""
    request = Request(requests[0].as_py())
    missing_counts, out_of_domain_counts, cell_lists = summaries.flatten()
    cells = cell_lists.flatten()
    formula = request.formula
    factors = [*formula.factors, *([formula.response] if formula.response.is_factor else [])]
    levels = {}
    codes = Ragged(np.empty((len(cells), len(factors)), np.int64), get_list_offsets(cell_lists))
    for index, factor in enumerate(factors):
        levels[factor], codes.values[:, index] = factor.encode(cells.field("levels"))
    level_sets, level_set_indices = _restrict_levels(levels, codes)
    all_groups = Groups(
        request,
        np.arange(len(codes)),
        to_ints(missing_counts),
        to_ints(out_of_domain_counts),
        level_sets,
        level_set_indices,
        codes,
        cells,
    )
    shapes = [(level_set.get(formula.response), *map(len, level_set.values())) for level_set in level_sets]
    for indices in _group_indices_by_key(shapes[index] for index in level_set_indices.tolist()).values():
        groups = all_groups if len(indices) == len(all_groups) else all_groups.take(indices)
        has_problem = groups.find_problems().astype(bool)
        if has_problem.any():
            yield groups.take(np.flatnonzero(has_problem)), False
        if len(fitted := np.flatnonzero(~has_problem)):
            max_length = min(_MAX_BATCH_GROUPS, _MAX_BATCH_ELEMENTS // groups.design.term_count**2)
            for batch in np.array_split(fitted, -(-len(fitted) // max_length)):
                yield groups if len(batch) == len(groups) else groups.take(batch), True


def _group_indices_by_key[Key: Hashable](keys: Iterable[Key]) -> dict[Key, Ints]:
    indices: dict[Key, list[int]] = defaultdict(list)
    for index, key in enumerate(keys):
        indices[key].append(index)
    return {key: np.array(members) for key, members in indices.items()}


def _restrict_levels(levels: Levels, codes: Ragged) -> tuple[list[Levels], Ints]:
    """Return the distinct sets of levels that groups have, and each group's. `codes` become indices in those."""
    used_codes: list[list[tuple[int, ...]]] = []
    for index, known in enumerate(levels.values()):
        keys, ranks = np.unique(codes.list_indices * len(known) + codes.values[:, index], return_inverse=True)
        offsets = keys.searchsorted(np.arange(len(codes) + 1) * len(known))
        codes.values[:, index] = ranks - offsets[codes.list_indices]
        distinct = (keys % max(len(known), 1)).tolist()
        used_codes.append([tuple(distinct[start:end]) for start, end in itertools.pairwise(offsets.tolist())])
    level_sets = [] if levels else [levels]
    level_set_indices = np.zeros(len(codes), np.int64)
    for group_codes, groups in _group_indices_by_key(zip(*used_codes, strict=True)).items():
        level_set_indices[groups] = len(level_sets)
        pairs = zip(levels.items(), group_codes, strict=True)
        level_sets.append({factor: tuple(known[code] for code in chosen) for (factor, known), chosen in pairs})
    return level_sets, level_set_indices
