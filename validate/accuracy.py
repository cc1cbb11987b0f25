#!/usr/bin/env python3
"""Score hopcast on the published measurements, and fail if it has got worse.

Each figure is held to the one that docs/accuracy.md publishes, so the page cannot drift from the program.
"""

import argparse
import contextlib
import io
import json
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from reference import score

REFERENCE = Path(__file__).parent / "reference"
PAGE = Path(__file__).parent.parent / "docs" / "accuracy.md"
# In percentage points: the page rounds, and compilers differ in the last bits.
SLACK = 0.1


def published_figures(page: str) -> dict[str, score.Figures]:
    """By kind, from rows that begin "| `kind` | name | figure |"."""
    figures: dict[str, score.Figures] = {}
    for kind, name, value in re.findall(r"^\| `(\w+)` \| ([\w -]+) \| ([\d.]+) \|", page, re.MULTILINE):
        if kind in score.KINDS:
            figures.setdefault(kind, {})[name] = float(value)
    return figures


def read_cases(kind: str, held_out: Path | None) -> list[score.Json]:
    """With `held_out`, each case is given the profile that was fitted without its source."""
    cases = [json.loads(line) for line in (REFERENCE / f"{kind}.jsonl").read_text().splitlines()]
    if held_out:
        profiles = json.loads((held_out / "index.json").read_text())
        for case in cases:
            # Runs that no fit uses, such as those that ran out of memory, go with the rest of their source.
            name = profiles.get(case["id"], f"{kind}-without-{case.get('group')}.json")
            if (held_out / name).exists():
                case["options"] = case.get("options", {}) | {"profile": held_out / name}
    return cases


def measure(program: str, kind: str, cases: list[score.Json]) -> score.Figures:
    command, scorer = score.KINDS[kind]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        answers = list(pool.map(lambda case: score.predict(program, command, case), cases))
    with contextlib.redirect_stdout(io.StringIO()):
        figures = scorer(list(zip(cases, answers, strict=True)))
    return figures | {"refused": 100 * answers.count({}) / len(answers)}


def main() -> int:
    published = published_figures(PAGE.read_text())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="+", choices=list(published))
    parser.add_argument("--program", type=os.path.abspath, default="build/hopcast")
    parser.add_argument("--held-out", type=Path, help="score the profiles of `hopcast-fit --leave-one-out` instead")
    args = parser.parse_args()

    is_worse = False
    for kind in args.kinds:
        figures = measure(args.program, kind, read_cases(kind, args.held_out))
        for name, value in figures.items():
            limit = published[kind].get(name, 0)
            fails = not args.held_out and value > limit + (SLACK if limit else 0)
            print(f"{kind:12}{name:20}{value:6.1f}%" + (f"  worse than the published {limit}%" if fails else ""))
            is_worse |= fails
    return 1 if is_worse else 0


if __name__ == "__main__":
    sys.exit(main())
