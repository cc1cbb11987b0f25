"""The main figures, in each place that publishes them: the accuracy page, the README and errors.json."""

import json
from pathlib import Path
from typing import NamedTuple

from scoring import runs, tables

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs/accuracy.md"
README = ROOT / "README.md"
ERRORS = ROOT / "planner/data/errors.json"

HEADLINES = {
    "Large copies": ("transfers", "large"),
    "Large collectives on NVLink": ("collectives", "nvlink large"),
    "Large collectives across nodes": ("collectives", "multi-node large"),
    "Large collectives on PCIe": ("collectives", "pcie large"),
    "Large collectives on NVL72": ("collectives", "nvl72 large"),
    "Large collectives on AMD": ("collectives", "amd large"),
    "DeepEP dispatch and combine": ("moe", "mean"),
    "Training step time": ("training", "step time"),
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
    rows = [["Prediction", "Fitted on the case", "With its source left out"]]
    for title, (kind, name) in HEADLINES.items():
        rows.append([title, f"{errors.in_sample[kind][name]:.1f}%", f"{errors.left_out[kind][name]:.1f}%"])
    return rows


def errors_file(errors: Errors) -> str:
    """The text of errors.json, from which the program takes its ranges and ties."""
    comment = "// The errors of training steps with their source left out, in percent. tools/score writes this file."
    values = {name: round(errors.left_out["training"][name], 1) for name in ("step time", "shape")}
    return f"{comment}\n{json.dumps(values)}\n"
