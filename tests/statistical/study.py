"""The cells of the coverage study: how often an interval contains a known value, and other simulated rates."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection

Columns = dict[str, np.ndarray]

ROWS_PER_QUERY = 4_000_000
# Groups of one query share their resampling weights, so a study uses several seeds.
MIN_QUERIES = 4


@dataclass(frozen=True)
class RateCheck:
    """A simulated rate with limits of its own: false winners, false discoveries, power, or one-sided coverage."""

    label: str
    measure: Callable[[DuckDBPyConnection], float]  # seeded
    minimum: float = 0
    maximum: float = 1


@dataclass(frozen=True)
class Study:
    """A simulation that measures how often a query's intervals contain the true value."""

    statistic: str
    data: str
    n: int
    truth: float
    draw: Callable[[np.random.Generator, int], Columns]  # takes a row count; each run of n rows is a replication
    query: str  # of the table sample, which adds replication and id; gives replication, lower, upper. May use $seed
    peer: Callable[[Columns, np.random.Generator], tuple[float, float]] | None = None  # SciPy's BCa of one replication
    replications: int = 2000
    is_discrete: bool = False  # such a statistic may over-cover

    @property
    def label(self) -> str:
        return f"{self.statistic}, {self.data}, n={self.n}"

    def measure_coverage(self, con: DuckDBPyConnection, replications: int) -> float:
        """Return the fraction of intervals that contain the truth. A NULL bound is a miss."""
        hits = 0
        for seed, columns in enumerate(self._draw_samples(replications)):
            ids = np.arange(len(next(iter(columns.values()))))
            con.register("sample", pa.table(columns | {"replication": ids // self.n, "id": ids}))
            query = self.query.replace("$seed", str(seed))
            hits += con.execute(
                f"SELECT count(*) FROM ({query}) WHERE ? BETWEEN lower AND upper", [self.truth]
            ).fetchall()[0][0]
            con.unregister("sample")
        return hits / replications

    def measure_peer_coverage(self, replications: int) -> float:
        """Return the peer's coverage on the same data."""
        assert self.peer
        generator = np.random.default_rng(0)
        bounds = (
            self.peer(columns, generator) for columns in islice(self._draw_replications(replications), replications)
        )
        return sum(lower <= self.truth <= upper for lower, upper in bounds) / replications

    def _draw_samples(self, replications: int) -> Iterator[Columns]:
        generator = np.random.default_rng(zlib.crc32(self.label.encode()))
        step = max(1, min(ROWS_PER_QUERY // self.n, self.replications // MIN_QUERIES))
        for start in range(0, replications, step):
            yield self.draw(generator, min(step, replications - start) * self.n)

    def _draw_replications(self, replications: int) -> Iterator[Columns]:
        for columns in self._draw_samples(replications):
            for start in range(0, len(next(iter(columns.values()))), self.n):
                yield {name: values[start : start + self.n] for name, values in columns.items()}
