"""python -m benchmarks [PATTERN...]: runs each bench_TOPIC.case_NAME whose "TOPIC.NAME" starts with a pattern.

With no pattern, that is every topic but the slow ones: "growth", "limits", "scale" (100M rows) and "spark".
"""

import importlib
import sys
from pathlib import Path


def main(patterns: list[str]) -> None:
    topics = [path.stem.removeprefix("bench_") for path in sorted(Path(__file__).parent.glob("bench_*.py"))]
    patterns = patterns or [topic for topic in topics if not topic.startswith(("growth", "limits", "scale", "spark"))]
    for topic in topics:
        if not topic.startswith(tuple(pattern.split(".")[0] for pattern in patterns)):
            continue
        print(f"\n### {topic}\n\n| case | bayesql | beside | ratio | target | met |\n|{' --- |' * 6}")
        for name, case in vars(importlib.import_module(f"benchmarks.bench_{topic}")).items():
            if name.startswith("case_") and f"{topic}.{name.removeprefix('case_')}".startswith(tuple(patterns)):
                for result in case():
                    cells = [result.case, result.ours, result.peer, result.ratio, result.target]
                    print("|", " | ".join(cells), "| yes |" if result.met else "| **no** |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
