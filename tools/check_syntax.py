"""Runs a build's compile commands for their errors alone. tools/check-syntax sets the build up."""

import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path


@dataclass
class Compilation:
    file: Path
    compiler_and_flags: list[str]
    folder: str


def read_sources(database: Path) -> list[Compilation]:
    sources = {}
    for entry in json.loads(database.read_text()):
        words = shlex.split(entry["command"])
        sources[entry["file"]] = Compilation(Path(entry["file"]), words[: words.index("-o")], entry["directory"])
    return list(sources.values())


def lone_headers(sources: list[Compilation]) -> list[Compilation]:
    """A header with a source file of its name is that file's first include. Any other takes a neighbour's flags."""
    neighbours = {source.file.parent: source for source in sources}
    return [
        replace(neighbour, file=header)
        for folder, neighbour in neighbours.items()
        for header in sorted(folder.glob("*.hpp"))
        if not header.with_suffix(".cpp").exists()
    ]


def errors_of(compilation: Compilation) -> str:
    file = str(compilation.file)
    # A header is included, since the compiler warns of #pragma once in a main file.
    source = ["-include", file, "-xc++", os.devnull] if file.endswith(".hpp") else [file]
    command = [*compilation.compiler_and_flags, "-fsyntax-only", *source]
    done = subprocess.run(command, cwd=compilation.folder, capture_output=True, text=True, check=False)
    return f"{compilation.file} does not compile alone:\n{done.stderr}" if done.returncode else ""


def main() -> int:
    sources = read_sources(Path(sys.argv[1]))
    compilations = sources + lone_headers(sources)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        failures = [errors for errors in pool.map(errors_of, compilations) if errors]
    print(*failures, f"{len(compilations) - len(failures)} of {len(compilations)} files compile alone.", sep="\n")
    return 1 if failures or not compilations else 0


if __name__ == "__main__":
    sys.exit(main())
