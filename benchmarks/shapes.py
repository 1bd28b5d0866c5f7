"""Times every function on inputs that nothing was tuned to, beside its peer and beside the bare query that it needs.

A case runs at a hundredth and a tenth of its size first. If the next size would take long, its time is extrapolated.
"""

import argparse
import csv
import itertools
import math
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import astuple, dataclass, fields
from pathlib import Path

import duckdb

import bayesql
from bayesql import catalog
from benchmarks.shape_calls import BARE, CALLS, NOT_CALLED, TABLE, Call
from benchmarks.shape_peers import PEERS, Peer

Timer = Callable[[str], float | None]  # a statement's seconds, or None if it was stopped


@dataclass(frozen=True)
class Shape:
    group: str  # of row i
    row_fraction: float = 1
    missing: float = 0
    words: int = 1
    extra_columns: int = 0
    period: int = 100  # this many leading rows contain complete groups of every size but the largest

    @property
    def group_count(self) -> int:
        """The number of equal groups, or 1."""
        return int(self.group.removeprefix("i % ")) if self.group.startswith("i % ") else 1

    @property
    def numbers(self) -> list[str]:
        return ["x", "z", *(f"w{column}" for column in range(self.extra_columns))]

    def create(self, path: Path, rows: int) -> None:
        more = "".join(f", hash(hash(i, '{name}')) / 2 ^ 64 AS {name}" for name in self.numbers[2:])
        with bayesql.connect(path) as con:
            con.execute(TABLE.format(rows=max(int(rows * self.row_fraction), 100), more=more, **vars(self)))


SHAPES = {
    "100 rows": Shape("i % 2", row_fraction=0),
    "one group": Shape("0"),
    "1,000 groups": Shape("i % 1000"),
    "groups of 20": Shape("i // 20"),
    "one dominant group": Shape("CASE WHEN i % 100 = 0 THEN 1 + i // 2000 ELSE 0 END", period=2000),
    "95% NULL": Shape("i % 100", missing=0.95),
    "wide": Shape("i % 2", row_fraction=0.005, extra_columns=500),
    "long text": Shape("i % 100", row_fraction=0.005, words=125),
}
SIZE_FRACTIONS = (0.01, 0.1, 1)
FIXED_SECONDS = {"python": 0.15, "run": 1.2, "shell": 0.35}
PEER_SECONDS = 0.1  # a peer gets more and more rows, until it takes this long


@dataclass(frozen=True)
class Cell:
    interface: str
    shape: str
    function: str
    seconds: float
    fraction: float  # of the rows, in the largest run
    bare: float
    peer: float | None

    @property
    def shortfall(self) -> float:
        """At most 1 if it is twice as fast as its peer, or within 1.5 times the bare query."""
        return min(self.seconds / self.bare / 1.5, 2 * self.seconds / self.peer if self.peer else math.inf)

    @property
    def is_row_bound(self) -> bool:
        """Whether the rows, and not a fixed cost such as planning, decide the time."""
        return self.shape != "100 rows" and self.seconds > FIXED_SECONDS[self.interface]

    def __str__(self) -> str:
        estimate = f"~{self.seconds:,.{int(self.seconds < 10)}f}" if self.fraction else "long"
        text = f"{self.seconds:.2f}" if self.fraction == 1 else estimate
        return f"**{text}**" if self.is_row_bound and self.shortfall > 1 else text


def _extrapolate(seconds: dict[float, float], size: float) -> float:
    """Along the line through the last two sizes, so that a fixed cost is counted once."""
    (small, small_seconds), (large, large_seconds) = [(0, 0), *seconds.items()][-2:]
    return large_seconds + max(large_seconds - small_seconds, 0) / (large - small) * (size - large)


def _time_peer(peer: Peer, shape: Shape, path: Path) -> float:
    # Where groups are equal, a loop is timed on one.
    group_count = shape.group_count if peer.loops else 1
    seconds: dict[float, float] = {}
    with duckdb.connect(path, read_only=True) as con, warnings.catch_warnings(action="ignore"):
        [(rows,)] = con.execute("SELECT count(*) FROM t").fetchall()
        for size in (min(rows, shape.period * group_count * 4**step) for step in itertools.count()):
            frame = con.sql(f"FROM t WHERE id < {size} AND g % {group_count} = 0").to_arrow_table().to_pandas()
            parts = [peer.prepare(part) for _, part in (frame.groupby("g") if peer.loops else [(0, frame)])]
            for _ in range(1 if seconds else 2):  # the first call loads what it needs
                start = time.perf_counter()
                for part in parts:
                    peer.job(part)
                seconds[size] = group_count * (time.perf_counter() - start)
            if size == rows or seconds[size] > max(PEER_SECONDS * group_count, 2.5 * min(seconds.values())):
                break
    return _extrapolate(seconds, rows)


@contextmanager
def _open_timer(interface: str, path: Path, timeout: float) -> Iterator[Timer]:
    def time_with_timeout(work: Callable[[], object], stop: Callable[[], None]) -> float | None:
        alarm, start = threading.Timer(timeout, stop), time.perf_counter()
        alarm.start()
        try:
            work()
        except duckdb.Error, subprocess.CalledProcessError:
            if time.perf_counter() - start < timeout:
                raise
            return None
        finally:
            alarm.cancel()
        return time.perf_counter() - start

    def run_in_process(statement: str) -> float | None:
        con.execute("DROP TABLE IF EXISTS result")
        return time_with_timeout(lambda: con.execute(statement), con.interrupt)

    def run_as_command(statement: str) -> float | None:
        job, scripts = path.with_suffix(".sql"), Path(sys.executable).parent
        job.write_text(statement)
        command = {
            "run": [scripts / "bayesql", "run", job, "--db", path],
            "shell": [scripts / "duckdb", "-readonly", "-bail", path, "-f", job],
        }[interface]
        # The shell's launcher starts a second process, which must be stopped too.
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, start_new_session=True)
        return time_with_timeout(
            lambda: subprocess.CompletedProcess(command, process.wait()).check_returncode(),
            lambda: os.killpg(process.pid, signal.SIGKILL),
        )

    if interface == "python":
        with bayesql.connect(path, read_only=True) as con:
            con.execute("SET enable_progress_bar = false")
            yield run_in_process
    else:
        yield run_as_command


def _build_statement(call: Call, shape: Shape, directory: Path) -> str | None:
    """None if the call needs a model that was not made."""
    models = {name: directory / f"{name}.parquet" for name in re.findall(r"<(\w+)>", call.query)}
    if not all(model.exists() for model in models.values()):
        return None
    query = re.sub(r"<(\w+)>", lambda name: str(models[name[1]]), call.query)
    query = query.replace("NUMBERS", ", ".join(map(repr, shape.numbers)))
    if any(f"<{call.name}>" in other.query for other in CALLS):
        return f"COPY ({query}) TO '{directory / call.name}.parquet' (USE_TMP_FILE true)"
    return f"CREATE TEMP TABLE result AS {query}"


def _time_bare_query(query: str, timers: dict[float, Timer]) -> float:
    """Scaled from the largest size that ends in time."""
    for fraction in sorted(timers, reverse=True):
        if seconds := timers[fraction](f"CREATE TEMP TABLE result AS {query}"):
            return seconds / fraction
    raise TimeoutError(query)


def _time_calls(name: str, calls: list[Call], args: argparse.Namespace) -> Iterator[Cell]:
    shape = SHAPES[name]
    with tempfile.TemporaryDirectory() as directory:
        paths = {
            fraction: Path(directory, str(fraction), "t.duckdb")
            for fraction in (SIZE_FRACTIONS if shape.row_fraction else [1])
        }
        for fraction, path in paths.items():
            path.parent.mkdir()
            shape.create(path, int(args.rows * fraction))
        peers = {call.name: _time_peer(PEERS[call.name], shape, paths[1]) for call in calls if call.name in PEERS}
        completed_in_python: set[str] = set()
        for interface in args.interfaces:
            with ExitStack() as stack:
                timers = {
                    fraction: stack.enter_context(_open_timer(interface, path, 5 * args.seconds))
                    for fraction, path in paths.items()
                }
                bare = {kind: _time_bare_query(BARE[kind], timers) for kind in {call.bare for call in calls}}
                for call in calls:
                    if interface == "shell" and catalog.load().needs_python(call.name):
                        continue
                    seconds: dict[float, float] = {}
                    is_known = interface == "run" and call.name in completed_in_python
                    for fraction, path in ({1: paths[1]} if is_known else paths).items():
                        statement = _build_statement(call, shape, path.parent)
                        if not statement or (len(seconds) > 1 and _extrapolate(seconds, fraction) > args.seconds):
                            break
                        if interface == "python" and not seconds:
                            timers[fraction](statement)  # loads the kernels
                        if (elapsed := timers[fraction](statement)) is None:
                            break
                        seconds[fraction] = elapsed
                    full_seconds = _extrapolate(seconds, 1) if seconds else math.inf
                    fraction = max(seconds, default=0)
                    if interface == "python" and fraction == 1:
                        completed_in_python.add(call.name)
                    yield Cell(
                        interface, name, call.name, full_seconds, fraction, bare[call.bare], peers.get(call.name)
                    )


def print_report(cells: list[Cell]) -> None:
    """A table for each interface, with the functions in the order of their worst shortfall on a large table."""
    for interface in dict.fromkeys(cell.interface for cell in cells):
        by_case = {(cell.function, cell.shape): cell for cell in cells if cell.interface == interface}
        shapes = list(dict.fromkeys(shape for _, shape in by_case))
        ranked = sorted(by_case.values(), key=lambda cell: (not cell.is_row_bound, -cell.shortfall))
        print(f"\n| {interface} |", " | ".join(shapes), "| worst | its peer | bare |")
        print("| --- |" + " ---: |" * len(shapes) + " --- | ---: | ---: |")
        for function in dict.fromkeys(cell.function for cell in ranked):
            worst = next(cell for cell in ranked if cell.function == function)
            times = (str(by_case.get((function, shape), "")) for shape in shapes)
            peer = f"{PEERS[function].name} {worst.peer:,.2f}" if worst.peer else ""
            print(f"| `{function}` |", " | ".join(times), f"| {worst.shape} | {peer} | {worst.bare:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.shapes", description=__doc__)
    parser.add_argument("rows", type=int, nargs="?", default=20_000_000)
    parser.add_argument("pattern", nargs="?", default="", help="of the functions' names")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--interfaces", nargs="+", choices=["python", "run", "shell"], default=["python"])
    parser.add_argument("--seconds", type=float, default=10, help="skip a full run that would take longer")
    parser.add_argument("--csv", type=argparse.FileType("w", bufsize=1), default=sys.stderr, help="for every timing")
    args = parser.parse_args()
    missing = {macro.name for macro in catalog.load().public} - {call.name for call in CALLS} - NOT_CALLED
    if missing:
        parser.error(f"shape_calls.py has no call of {', '.join(sorted(missing))}")
    selected = [call for call in CALLS if re.search(args.pattern, call.name)]
    log, cells = csv.writer(args.csv, lineterminator="\n"), []
    log.writerow(field.name for field in fields(Cell))
    for name in args.shapes:
        calls = [call for call in selected if _applies_to(call, name)]
        for cell in _time_calls(name, calls, args):
            log.writerow(round(value, 3) if isinstance(value, float) else value for value in astuple(cell))
            cells.append(cell)
    print_report(cells)


def _applies_to(call: Call, shape: str) -> bool:
    """A scalar function knows nothing of groups, and only a table function of other columns."""
    if call.kind == "scalar":
        return shape in ("100 rows", "one group", "long text" if "text" in call.bare else "95% NULL")
    return call.kind == "table" or shape != "wide"


if __name__ == "__main__":
    main()
