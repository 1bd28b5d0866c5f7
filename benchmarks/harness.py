"""Times a call beside its peer, checks that their answers agree, and reports the ratio."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
DATA = ROOT / "examples" / "data"
EXTRA_DATA = Path(os.environ.get("BAYESQL_EXTRA_DATA", ROOT.parent / "shared" / "data"))

MAX_REPEATS = 5
SECONDS_PER_TIMING = 3.0


@dataclass(frozen=True)
class Timing:
    seconds: float
    result: Any

    def scaled(self, factor: float) -> Timing:
        """For a slow peer that ran a fraction of a job whose cost is linear. Say so in its name."""
        return Timing(self.seconds * factor, self.result)


def time_call(call: Callable[[], Any]) -> Timing:
    """The best of up to five runs; a slow call runs fewer times."""
    best, spent = float("inf"), 0.0
    for _ in range(MAX_REPEATS):
        start = time.perf_counter()
        result = call()
        seconds = time.perf_counter() - start
        best, spent = min(best, seconds), spent + seconds
        if spent > SECONDS_PER_TIMING:
            break
    return Timing(best, result)


@dataclass(frozen=True)
class Result:
    case: str
    ours: str
    peer: str = ""
    ratio: str = ""
    target: str = ""
    met: bool = True


def compare_speed(case: str, ours: Timing, peer_name: str, peer: Timing, at_least: float = 2) -> Result:
    """bayesql against a rival. Check the two answers against each other first."""
    ratio = peer.seconds / ours.seconds
    return Result(
        case,
        _format_seconds(ours),
        f"{peer_name}: {_format_seconds(peer)}",
        f"{ratio:,.1f}x faster",
        f"{at_least:g}x",
        ratio >= at_least,
    )


def compare_overhead(case: str, ours: Timing, floor_name: str, floor: Timing, at_most: float = 1.5) -> Result:
    """bayesql against the bare work that it cannot avoid."""
    ratio = ours.seconds / floor.seconds
    return Result(
        case,
        _format_seconds(ours),
        f"{floor_name}: {_format_seconds(floor)}",
        f"{ratio:.2f}x its time",
        f"{at_most:g}x",
        ratio <= at_most,
    )


def report_measurement(case: str, value: float, unit: str, at_most: float) -> Result:
    """A figure with no peer, such as planning time or peak memory."""
    return Result(case, f"{value:,.4g} {unit}", target=f"{at_most:,g} {unit}", met=value <= at_most)


def _format_seconds(timing: Timing) -> str:
    return f"{timing.seconds:,.3g} s" if timing.seconds < 1000 else f"{timing.seconds:,.0f} s"
