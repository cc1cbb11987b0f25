"""Writes docs/keys.md from the program's tables of keys, or checks that the page is up to date."""

import argparse
import difflib
import re
import sys
from collections import Counter
from pathlib import Path

from generator.program import Json, Program

INTRODUCTION = """\
<!-- tools/write-keys writes this page from the tables of keys in the code. Edit the help strings there. -->

# Keys

What may a file say? This page lists the keys of the input files. [Files](files.md) has an example of each file and
the rules that span several keys, and the [glossary](glossary.md) explains the terms.

A size is a number that may have a unit: `"64KiB"` and `"8k"` are binary, and `"1MB"` is decimal. An upper limit is left
out here if it is over a thousand times the lower one. The message for a value that is out of range gives both."""

JOB_NOTE = """\
Each key is also a flag, so `micro_batch` is `--micro-batch`. A switch is false unless its row gives a default. "By
framework" means that the job's [framework](models/software.md#frameworks) sets the default."""

TYPE_NAMES = {
    "count": "Whole number",
    "number": "Number",
    "size": "Size",
    "flag": "`true` or `false`",
    "text": "Text",
    "nested": "Object",
    # A job's keys have the placeholders of --help.
    "N": "Whole number",
    "X": "Number",
    "SIZE": "Size",
    "BOOL": "`true` or `false`",
    "NAME": "Text",
    "FILE": "Path",
    "LIST": "Text",
}
# The tables say only that these are nested.
NESTED_NAMES = {
    "gpu": "Name or object",
    "devices": "List",
    "links": "List",
    "node_types": "List",
    "mixers": "Pattern",
    "feed_forwards": "Pattern",
}
WIDEST_SHOWN_RANGE = 1024


def listed(names: list[str]) -> str:
    return " or ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def number_text(value: float) -> str:
    return f"{value:,f}".rstrip("0").rstrip(".")


def values_cell(name: str, key: Json) -> str:
    key_type = key.get("type") or key["value"]
    if key["choices"]:
        choices = listed([f"`{choice}`" for choice in key["choices"]])
        return f"Any of {choices}" if key_type == "NAMES" else choices
    if key_type == "nested" and name in NESTED_NAMES:
        return NESTED_NAMES[name]
    if "range" not in key:
        return TYPE_NAMES[key_type]
    if key_type == "LIST":
        return "List of whole numbers"
    low, high = key["range"]
    if high <= WIDEST_SHOWN_RANGE * max(low, 1):
        return f"{TYPE_NAMES[key_type]}, {number_text(low)} to {number_text(high)}"
    return TYPE_NAMES[key_type] + (f" from {number_text(low)}" if low > 0 else "")


def meaning_cell(key: Json) -> str:
    text = " ".join(key["help"].split())
    if key["choices"]:
        # --help lists them in the text, and here they have a column.
        text = text.replace(": " + listed(key["choices"]), "")
    # A word with an underscore is the name of a key or of a variable.
    text = re.sub(r"`[^`]*`|(\w+_\w+)", lambda found: f"`{found[1]}`" if found[1] else found[0], text)
    return text.replace("|", r"\|")


def table(keys: Json) -> str:
    rows = [f"| `{name}` | {values_cell(name, key)} | {meaning_cell(key)} |" for name, key in keys.items()]
    return "\n".join(["| Key | Values | Meaning |", "|---|---|---|", *rows])


def subsections(groups: dict[str, Json]) -> list[str]:
    """The group without a title has no heading."""
    return [f"### {title}\n\n{table(keys)}" if title else table(keys) for title, keys in groups.items()]


def by_topic(keys: Json) -> dict[str, Json]:
    """Groups the keys whose help begins alike, as in "Latent attention: ...", and takes those words off."""
    topics = Counter(key["help"].partition(": ")[0] for key in keys.values())
    groups: dict[str, Json] = {"": {}}
    for name, key in keys.items():
        topic, _, rest = key["help"].partition(": ")
        if rest and topics[topic] > 1:
            groups.setdefault(topic, {})[name] = key | {"help": rest[0].upper() + rest[1:]}
        else:
            groups[""][name] = key
    return dict(sorted(groups.items()))


def by_group(job_keys: Json) -> dict[str, Json]:
    groups: dict[str, Json] = {}
    for name, key in job_keys.items():
        groups.setdefault("" if key["group"] == "Job" else key["group"], {})[name] = key
    return groups


def page(program: Program) -> str:
    keys = program.file_keys
    cluster = {
        "The whole cluster": keys["cluster"],
        "A node": keys["node"],
        "A GPU": keys["gpu"],
        "A device": keys["device"],
        "A link": keys["link"],
    }
    sections = {
        "Cluster": subsections(cluster),
        "Model": subsections(by_topic(keys["model"])),
        "Job": [JOB_NOTE, *subsections(by_group(program.job_keys))],
        "Deployment": subsections({"The whole deployment": keys["deployment"], "A pool": keys["pool"]}),
        "Load": [table(keys["load"])],
        "Offer": [table(keys["offer"])],
    }
    blocks = [block for title, body in sections.items() for block in (f"## {title}", *body)]
    return "\n\n".join([INTRODUCTION, *blocks]) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Program)
    parser.add_argument("page", type=Path)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if the page would change")
    args = parser.parse_args()

    wanted = page(args.program)
    if not args.check:
        args.page.write_text(wanted, encoding="utf-8")
        return
    found = args.page.read_text(encoding="utf-8") if args.page.exists() else ""
    if found != wanted:
        sys.stdout.writelines(difflib.unified_diff(found.splitlines(True), wanted.splitlines(True), n=0))
        sys.exit(f"{args.page} differs from the program's tables of keys. Run tools/write-keys.")


if __name__ == "__main__":
    main()
