#!/usr/bin/env python3
"""Score hopcast on the published measurements, and fail if an error is above the one that docs/accuracy.md gives.

Only the in-sample figures are checked, since the others need the many fits that tools/score makes.
"""

import argparse
import os
import sys

from scoring import figures, runs

# In percentage points: the page rounds, and compilers differ in the last bits.
SLACK = 0.1


def main() -> int:
    published = figures.published().in_sample
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="+", choices=list(published))
    parser.add_argument("--program", type=os.path.abspath, default="build/hopcast")
    args = parser.parse_args()

    is_worse = False
    for kind in args.kinds:
        errors = runs.figures_of(kind, runs.predict(args.program, kind, runs.read_cases(kind)))
        for name, limit in published[kind].items():
            fails = errors[name] > limit + SLACK
            print(f"{kind:12}{name:20}{errors[name]:6.1f}%" + (f"  worse than the published {limit}%" if fails else ""))
            is_worse |= fails
    return 1 if is_worse else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except runs.ScoringError as error:
        sys.exit(f"error: {error}")
