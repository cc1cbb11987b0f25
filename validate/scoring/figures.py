"""The main figures, in each place that publishes them: the accuracy page, the README and each errors.json."""

import json
import math
from pathlib import Path
from statistics import median
from typing import NamedTuple

from reference import score
from scoring import runs, spreads, tables

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs/accuracy.md"
README = ROOT / "README.md"
ERRORS = ROOT / "planner/data/errors.json"
SERVING_ERRORS = ROOT / "serving/data/errors.json"

HEADLINES = {
    "Training step time": ("training", "step time"),
    "The best plan's lag behind the best measured": ("training", "regret"),
    "Peak memory": ("training", "memory"),
    "Runs wrongly said to fit, or not to": ("training", "wrong fit"),
    "Serving: throughput": ("serving", "throughput"),
    "Serving: time of each token (TPOT)": ("serving", "tpot"),
    "Serving: time to the first token (TTFT)": ("serving", "ttft"),
    "Large copies": ("transfers", "large"),
    "Large collectives on NVLink": ("collectives", "nvlink large"),
    "Large collectives across nodes": ("collectives", "multi-node large"),
    "Large collectives on PCIe": ("collectives", "pcie large"),
    "Large collectives on NVL72": ("collectives", "nvl72 large"),
    "Large collectives on AMD": ("collectives", "amd large"),
    "DeepEP dispatch and combine": ("moe", "mean"),
}

RANGE_TITLES = {
    "usual": "A dense model on Megatron, on a GPU whose kernels were measured",
    "own_code": "`own_code`: a framework that runs the user's own model code",
    "large_groups": "`large_groups`: gradients sharded over 128 ranks or more",
    "guessed_gpu": "`guessed_gpu`: a generation whose GEMMs were not measured",
    "host_bound": "`host_bound`: a tenth of the step or more waits for the host",
    "experts": "`experts`: a mixture of experts",
    "calibrated": "After `calibrate --step-time` on a job of the same kind",
}


class Errors(NamedTuple):
    """In percent."""

    in_sample: runs.FiguresByKind
    left_out: runs.FiguresByKind


def main_table(errors: Errors) -> list[tables.Row]:
    rows = [["Kind", "Figure", "Error", "Source left out", "Target"]]
    for kind, targets in json.loads((runs.REFERENCE / "targets.json").read_text()).items():
        for name, target in targets.items():
            in_sample, left_out = errors.in_sample[kind][name], errors.left_out[kind][name]
            rows.append([f"`{kind}`", name, f"{in_sample:.1f}", f"{left_out:.1f}", f"{target:g}"])
    return rows


def published() -> Errors:
    """Those of the accuracy page."""
    errors = Errors({}, {})
    _, *rows = tables.read_table(PAGE.read_text(), "figures")
    for kind, name, in_sample, left_out, _target in rows:
        errors.in_sample.setdefault(kind.strip("`"), {})[name] = float(in_sample)
        errors.left_out.setdefault(kind.strip("`"), {})[name] = float(left_out)
    return errors


def headline_table(errors: Errors) -> list[tables.Row]:
    rows = [["Prediction", "With its source left out of the fit", "Fitted on the case"]]
    for title, (kind, name) in HEADLINES.items():
        rows.append([title, f"{errors.left_out[kind][name]:.1f}%", f"{errors.in_sample[kind][name]:.1f}%"])
    return rows


def errors_file(errors: Errors, training: score.Results) -> str:
    """The text of errors.json, from which the program takes its ranges and ties. `training` was left out of the fit."""
    comment = "// The errors of training steps with their source left out, in percent. tools/score writes this file."
    values: score.Json = {name: round(errors.left_out["training"][name], 1) for name in ("step time", "shape")}
    values["difference"] = spreads.difference(training)
    values |= spreads.fit_spread(training)
    values["ranges"] = spreads.ranges(training)
    return f"{comment}\n{json.dumps(values, indent=2)}\n"


def serving_errors_file(errors: Errors) -> str:
    """The text of the file from which serving answers say how sure they are."""
    comment = "// The errors of serving runs with their source left out, in percent. tools/score writes this file."
    values = {name: round(errors.left_out["serving"][name], 1) for name in ("throughput", "tpot", "ttft")}
    return f"{comment}\n{json.dumps(values, indent=2)}\n"


def read_errors_file(text: str) -> score.Json:
    _comment, values = text.split("\n", 1)
    errors: score.Json = json.loads(values)
    return errors


def range_table(errors: score.Json) -> list[tables.Row]:
    return [["Prediction", "Within a factor of"]] + [
        [title, f"{1 + errors['ranges'][name] / 100:.2f}"] for name, title in RANGE_TITLES.items()
    ] + [["The ratio of two plans' steps", f"{1 + errors['difference'] / 100:.2f}"]]


def source_table(in_sample: score.Results, left_out: score.Results) -> list[tables.Row]:
    """The median error in step time of each group of training runs, and its median ratio when it is left out."""
    rows = [["Group", "Timed runs", "Error", "Left out", "Predicted over measured"]]
    blind = dict(score.grouped(spreads.timed(left_out), "group"))
    for group, members in score.grouped(spreads.timed(in_sample), "group"):
        ratios = [[math.exp(spreads.log_error(c, a)) for c, a in each] for each in (members, blind[group])]
        errors = [f"{100 * median(abs(ratio - 1) for ratio in each):.1f}" for each in ratios]
        rows.append([f"`{group}`", str(len(members)), *errors, f"{median(ratios[1]):.2f}"])
    return rows


def serving_source_table(in_sample: score.Results, left_out: score.Results) -> list[tables.Row]:
    """Each cell has a group's median error with its source left out, and then in brackets that in sample."""
    rows = [["Group", "Runs", "Throughput", "TPOT", "TTFT", "KV transfer"]]
    blind = dict(score.grouped(left_out, "group"))
    for group, members in score.grouped(in_sample, "group"):
        fitted, unseen = runs.figures_of("serving", members), runs.figures_of("serving", blind[group])
        cells = [f"{unseen[name]:.1f} ({fitted[name]:.1f})" if name in fitted else "" for name in score.SERVING_KEYS]
        rows.append([f"`{group}`", str(len(members)), *cells])
    return rows
