"""Scores the program in sample and with each source left out, and writes the figures. tools/score runs it."""

import argparse
import os
import sys
from pathlib import Path

from scoring import figures, other_checks, runs, tables, worst_cases


def publish(program: str, left_out_folder: Path, stages: list[str]) -> None:
    """The kinds of case that other stages are fitted on keep the left-out figures that they have."""
    cases = {kind: runs.read_cases(kind) for kind in runs.STAGES}
    chosen = [kind for kind, stage in runs.STAGES.items() if stage in stages]
    blind_cases = {kind: runs.with_left_out_profiles(kind, cases[kind], left_out_folder) for kind in chosen}
    in_sample = {kind: runs.predict(program, kind, cases[kind]) for kind in cases}
    left_out = {kind: runs.predict(program, kind, blind_cases[kind]) for kind in chosen}
    errors = figures.Errors(
        in_sample={kind: runs.figures_of(kind, results) for kind, results in in_sample.items()},
        left_out=figures.published().left_out | {kind: runs.figures_of(kind, left_out[kind]) for kind in chosen},
    )

    texts = {figures.SERVING_ERRORS: figures.serving_errors_file(errors)}
    page = figures.PAGE.read_text()
    if "training" in chosen:
        errors_text = texts[figures.ERRORS] = figures.errors_file(errors, left_out["training"])
        page = tables.with_table(page, "sources", figures.source_table(in_sample["training"], left_out["training"]))
        page = tables.with_table(page, "ranges", figures.range_table(figures.read_errors_file(errors_text)))
    if "serving" in chosen:
        by_source = figures.serving_source_table(in_sample["serving"], left_out["serving"])
        page = tables.with_table(page, "serving sources", by_source)
    page = tables.with_table(page, "figures", figures.main_table(errors))
    page = tables.with_table(page, "worst cases", worst_cases.table(in_sample, worst_cases.read_causes()))
    texts[figures.PAGE] = tables.with_table(page, "other checks", other_checks.table(program))
    texts[figures.README] = tables.with_table(figures.README.read_text(), "headlines", figures.headline_table(errors))

    # Nothing is written until all is known, so that a failure leaves the files in agreement.
    for path, text in texts.items():
        path.write_text(text)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scoring", description=__doc__)
    parser.add_argument("--program", type=os.path.abspath, required=True)
    parser.add_argument("--left-out", type=Path, required=True, help="the folder of `hopcast-fit --leave-one-out`")
    stages = sorted(set(runs.STAGES.values()))
    parser.add_argument("--stages", nargs="+", choices=stages, default=stages, help="whose left-out figures to score")
    args = parser.parse_args()
    try:
        publish(args.program, args.left_out, args.stages)
    except runs.ScoringError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
