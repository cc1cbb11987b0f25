"""Runs the program on the published cases, and stops at any case that would distort a figure."""

import contextlib
import io
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from reference import score

REFERENCE = Path(score.__file__).parent
# The stage of `hopcast-fit` that is fitted on each kind of case.
STAGES = {
    "transfers": "communication",
    "collectives": "communication",
    "moe": "experts",
    "training": "training",
    "serving": "serving",
}

# Some runs give these, which are not scored.
UNPREDICTED = {"device_used_gib", "first_rank_memory_gib"}

FiguresByKind = dict[str, score.Figures]


class ScoringError(Exception):
    """The figures would be wrong, or have nowhere to go."""


def read_cases(kind: str) -> list[score.Json]:
    return [json.loads(line) for line in (REFERENCE / f"{kind}.jsonl").read_text().splitlines()]


def with_left_out_profiles(kind: str, cases: list[score.Json], folder: Path) -> list[score.Json]:
    """Gives each case the profile that `hopcast-fit --leave-one-out` fitted without its source."""
    index_path = folder / f"{STAGES[kind]}.json"
    if not index_path.exists():
        raise ScoringError(f"{index_path} is missing; fit the stage '{STAGES[kind]}' again")
    profiles = {case_id: folder / name for case_id, name in json.loads(index_path.read_text()).items()}
    lacking = [case["id"] for case in cases if case["id"] not in profiles or not profiles[case["id"]].exists()]
    if lacking:
        raise ScoringError(f"{folder} has no profile for {', '.join(lacking)}; fit the stage '{STAGES[kind]}' again")
    return [case | {"options": case.get("options", {}) | {"profile": profiles[case["id"]]}} for case in cases]


def is_answered(case: score.Json, answer: score.Json) -> bool:
    """Whether all that was measured has a prediction."""
    if "points" in case:
        timed = {point["bytes"] for point in answer.get("points", []) if point.get("time_us") is not None}
        return all(size in timed for size, _ in case["points"])
    return all(name in answer for name in case["measured"] if name not in UNPREDICTED)


def predict(program: str, kind: str, cases: list[score.Json]) -> score.Results:
    command, _ = score.KINDS[kind]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(lambda case: (case, score.predict(program, command, case)), cases))
    # The scorer would count each as 100% off, which passes for an error of the model.
    unanswered = [case["id"] for case, answer in results if not is_answered(case, answer)]
    if unanswered:
        raise ScoringError(f"the program refused, or answered only in part: {', '.join(unanswered)}")
    return results


def figures_of(kind: str, results: score.Results) -> score.Figures:
    _, scorer = score.KINDS[kind]
    with contextlib.redirect_stdout(io.StringIO()):
        return scorer(results)
