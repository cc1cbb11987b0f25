"""Markdown tables that stand between the lines `<!-- tools/score: NAME -->` and `<!-- end -->`."""

import re

from scoring.runs import ScoringError

Row = list[str]


def find(page: str, name: str) -> re.Match[str]:
    """The first group is the text between the markers."""
    # Only a table may lie between them, so that a lost end marker cannot cost the prose up to the next one.
    pattern = rf"^<!-- tools/score: {re.escape(name)} -->\n((?:\|.*\n|\n)*)<!-- end -->$"
    found = list(re.finditer(pattern, page, re.MULTILINE))
    if len(found) != 1:
        raise ScoringError(f"expected one pair of markers around the table '{name}', but found {len(found)}")
    return found[0]


def with_table(page: str, name: str, rows: list[Row]) -> str:
    """The page with that table replaced. The first row is the heading."""
    heading, *body = (f"| {' | '.join(row)} |\n" for row in rows)
    rule = "|---" * len(rows[0]) + "|\n"
    start, end = find(page, name).span(1)
    # Some renderers take a line next to a table for one of its rows.
    return "".join([page[:start], "\n", heading, rule, *body, "\n", page[end:]])


def read_table(page: str, name: str) -> list[Row]:
    """The first row is the heading."""
    lines = [line for line in find(page, name)[1].splitlines() if line.startswith("| ")]
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]
