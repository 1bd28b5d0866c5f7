"""python -m benchmarks.coverage [PATTERN...]: measures how often 95% intervals contain the truth.

Each tests/statistical/studies_TOPIC.py has a list_studies() of Study and RateCheck cells. This runs those whose
"TOPIC: label" matches a regular expression, and prints Markdown. It exits with 1 if a cell fails.
"""

import importlib
import math
import re
import sys
import warnings
from collections import defaultdict
from dataclasses import dataclass

from duckdb import DuckDBPyConnection

import bayesql
from benchmarks.harness import ROOT
from tests.statistical.study import RateCheck, Study

MIN_COVERAGE = 0.935
MAX_COVERAGE = 0.965
MAX_DEFICIT_TO_PEER = 0.015
RERUN_FACTOR = 5
MAX_RERUN_ROWS = 200_000_000
MAX_PEER_ROWS = 1_000_000
MIN_PEER_REPLICATIONS = 200


@dataclass(frozen=True)
class Cell:
    passed: bool
    text: str

    def __str__(self) -> str:
        return self.text if self.passed else f"**{self.text}**"


def run_study(con: DuckDBPyConnection, study: Study) -> Cell:
    """Measure coverage, again with more replications if it is within three standard errors outside the limits."""
    coverage = study.measure_coverage(con, study.replications)
    marks = ""
    excess = max(MIN_COVERAGE - coverage, -1 if study.is_discrete else coverage - MAX_COVERAGE)
    std_error = math.sqrt(0.95 * 0.05 / study.replications)
    if 0 < excess < 3 * std_error and RERUN_FACTOR * study.replications * study.n <= MAX_RERUN_ROWS:
        coverage = study.measure_coverage(con, RERUN_FACTOR * study.replications)
        marks = "†"
    passed = coverage >= MIN_COVERAGE and (coverage <= MAX_COVERAGE or study.is_discrete)
    peer_replications = min(study.replications, MAX_PEER_ROWS // study.n)
    if coverage < MIN_COVERAGE and study.peer and peer_replications >= MIN_PEER_REPLICATIONS:
        with warnings.catch_warnings(action="ignore"):  # SciPy warns of each sample that has no variation
            peer_coverage = study.measure_peer_coverage(peer_replications)
        passed = peer_coverage < MIN_COVERAGE and coverage >= peer_coverage - MAX_DEFICIT_TO_PEER
        marks += f" ({100 * peer_coverage:.1f})"
    return Cell(passed, f"{100 * coverage:.1f}{marks}")


def report_studies(con: DuckDBPyConnection, studies: list[Study]) -> list[Cell]:
    rows: defaultdict[tuple[str, str], dict[int, Cell]] = defaultdict(dict)
    for study in studies:
        cell = rows[study.statistic, study.data][study.n] = run_study(con, study)
        print(f"{study.label}: {cell}", file=sys.stderr)
    sizes = sorted({study.n for study in studies})
    if studies:
        print("\n| statistic | data |", *(f"{n:,} |" for n in sizes))
        print("| --- | --- |" + " ---: |" * len(sizes))
    for (statistic, data), cells in rows.items():
        print(f"| {statistic} | {data} |", *(f"{cells[n]} |" if n in cells else "|" for n in sizes))
    return [cell for cells in rows.values() for cell in cells.values()]


def report_rate_checks(con: DuckDBPyConnection, checks: list[RateCheck]) -> list[Cell]:
    cells = []
    if checks:
        print("\n| rate | % | limits |\n| --- | ---: | ---: |")
    for check in checks:
        rate = check.measure(con)
        cells.append(Cell(check.minimum <= rate <= check.maximum, f"{100 * rate:.1f}"))
        print(f"| {check.label} | {cells[-1]} | {100 * check.minimum:g} to {100 * check.maximum:g} |", flush=True)
    return cells


def main(patterns: list[str]) -> int:
    cells = []
    with bayesql.connect() as con:
        for path in sorted((ROOT / "tests" / "statistical").glob("studies_*.py")):
            topic = path.stem.removeprefix("studies_")
            studies = importlib.import_module(f"tests.statistical.{path.stem}").list_studies()
            selected = [study for study in studies if re.search("|".join(patterns), f"{topic}: {study.label}")]
            if selected:
                print(f"\n### {topic.replace('_', ' ').capitalize()}")
                cells += report_studies(con, [study for study in selected if isinstance(study, Study)])
                cells += report_rate_checks(con, [check for check in selected if isinstance(check, RateCheck)])
    return int(not cells or not all(cell.passed for cell in cells))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
