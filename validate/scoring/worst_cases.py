"""The cases that are predicted worst. The run chooses them, and likely_causes.json explains them by patterns of ids."""

import json
from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from reference import score
from scoring import tables

# A case is listed if it is this many percent off, or more.
LISTED_FROM = {"transfers": 10, "collectives": 40, "moe": 15, "training": 40, "serving": 50}
REGRET_LISTED_FROM = 10
NO_CAUSE = "Not known"


class Miss(NamedTuple):
    case: str
    quantity: str
    error: float


def errors_by_band(case: score.Json, answer: score.Json) -> score.Figures:
    times = {point["bytes"]: point["time_us"] for point in answer.get("points", [])}
    figures = {}
    for band, (low, high) in score.BANDS.items():
        errors = [score.error(times.get(size), time) for size, time in case["points"] if low <= size <= high]
        if errors:
            figures[f"{band} sizes"] = mean(errors)
    return figures


def errors_of(kind: str, case: score.Json, answer: score.Json) -> score.Figures:
    """By the name of each measured time or rate. TTFT is left out, as a queue magnifies any other error in it."""
    if kind == "collectives":
        return errors_by_band(case, answer)
    names = {"time_us": "time", "dispatch_us": "dispatch", "combine_us": "combine", "step_time_s": "step time"}
    names |= {"output_tokens_per_s": "throughput", "tpot_ms": "TPOT", "kv_transfer_ms": "KV transfer"}
    return {names[key]: score.error(answer[key], value) for key, value in case["measured"].items() if key in names}


def misses_of(kind: str, results: score.Results) -> Iterator[Miss]:
    for case, answer in results:
        for quantity, error in errors_of(kind, case, answer).items():
            if error >= LISTED_FROM[kind]:
                yield Miss(case["id"], quantity, error)
    for name, sweep in score.grouped(results, "sweep"):
        regret = score.layout_regret(sweep) if kind == "serving" else score.regret(sweep)
        if regret is not None and regret >= REGRET_LISTED_FROM:
            yield Miss(name, "regret", regret)


def read_causes() -> dict[str, list[str]]:
    causes: dict[str, list[str]] = json.loads((Path(__file__).parent / "likely_causes.json").read_text())
    return causes


def explain(case: str, causes: dict[str, list[str]]) -> tuple[str, str]:
    """The pattern that stands for the case, and its likely cause."""
    for cause, patterns in causes.items():
        for pattern in patterns:
            if fnmatchcase(case, pattern):
                return pattern, cause
    return case, NO_CAUSE


def describe(misses: list[Miss]) -> str:
    """Such as "45 to 89 (small sizes, medium sizes)"."""
    errors = [round(miss.error) for miss in misses]
    span = f"{min(errors)} to {max(errors)}" if min(errors) < max(errors) else f"{errors[0]}"
    quantities = dict.fromkeys(miss.quantity for miss in misses)
    return f"{span} ({', '.join(quantities)})"


def table(results_by_kind: dict[str, score.Results], causes: dict[str, list[str]]) -> list[tables.Row]:
    """The cases of one pattern share a row, and each kind's worst row comes first."""
    rows = [["Kind", "Cases", "Error", "Likely cause"]]
    for kind, results in results_by_kind.items():
        alike = defaultdict(list)
        for miss in sorted(misses_of(kind, results), key=lambda miss: -miss.error):
            alike[explain(miss.case, causes)].append(miss)
        rows += [[f"`{kind}`", f"`{pattern}`", describe(misses), cause] for (pattern, cause), misses in alike.items()]
    return rows
