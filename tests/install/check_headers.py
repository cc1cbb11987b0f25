"""Holds the headers of the dev package to their list, and to what the package brings with it.

Usage: check_headers.py INCLUDE_FOLDER DEPENDS, where DEPENDS is that field of the package.
"""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def rows_of(table):
    return [line.split() for line in (ROOT / table).read_text().splitlines() if line and not line.startswith("#")]


def listed_headers():
    current = [row[0] for row in rows_of("cmake/installed_headers.txt")]
    moved = [row[1] for row in rows_of("tools/compat/renamed.txt") if row[0] == "header"]
    return {f"hopcast/{header}" for header in current + moved}


def package_of(header):
    """The Debian package that holds another library's header."""
    found = subprocess.run(["dpkg-query", "--search", f"/usr/include/{header}"], capture_output=True, text=True)
    return found.stdout.partition(":")[0] or "an unknown package"


def problems(folder, depends):
    installed = {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}
    yield from (f"{header} is listed, but not installed" for header in sorted(listed_headers() - installed))
    yield from (f"{header} is installed, but not listed" for header in sorted(installed - listed_headers()))
    for header in sorted(installed):
        text = (folder / header).read_text()
        for own in re.findall(r'^#include "(.+)"', text, re.MULTILINE):
            if own not in installed:
                yield f"{header} includes {own}, which is not installed"
        # The standard library's headers have no extension.
        for foreign in re.findall(r"^#include <(.+\.h(?:pp)?)>", text, re.MULTILINE):
            if package_of(foreign) not in depends:
                yield f"{header} includes {foreign}, but the package does not depend on {package_of(foreign)}"


if __name__ == "__main__":
    include_folder, depends_field = sys.argv[1:]
    sys.exit("\n".join(problems(Path(include_folder), re.split(r"[, ]+", depends_field))) or 0)
