"""Compiles a build's files for their errors alone. tools/check-syntax sets the build up.

Half the time would go on parsing the same few system headers. So those are precompiled, in each combination that
several files have, and a file is given only the ones that it includes anyway.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

# Clang loads a precompiled header much sooner than GCC does. The usual build is the one that gives warnings.
COMPILER = ["clang++-22", "-std=c++20", "-w"]
SLOW_HEADERS = (
    "algorithm",
    "filesystem",
    "functional",
    "map",
    "memory",
    "mutex",
    "random",
    "fmt/core.h",
    "nlohmann/json.hpp",
)
FEWEST_SHARERS = 4
# They would be a quarter of the time, and nothing is built on them.
TESTS = Path(__file__).resolve().parents[1] / "tests"


@dataclass
class Compilation:
    file: Path
    flags: list[str]
    folder: str

    def run(self, *more_flags: str) -> subprocess.CompletedProcess[str]:
        command = [*COMPILER, *self.flags, *more_flags, "-xc++", str(self.file)]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)


def preprocessor_flags(command: str) -> list[str]:
    words = shlex.split(command.replace("-isystem ", "-isystem"))
    return [word for word in words if word.startswith(("-D", "-I", "-isystem"))]


def read_sources(database: Path) -> list[Compilation]:
    entries = {entry["file"]: entry for entry in json.loads(database.read_text())}
    return [
        Compilation(Path(file), preprocessor_flags(entry["command"]), entry["directory"])
        for file, entry in entries.items()
        if not Path(file).resolve().is_relative_to(TESTS)
    ]


def lone_headers(sources: list[Compilation]) -> list[Compilation]:
    """A header with a source file of its name is that file's first include. Any other takes a neighbour's flags."""
    neighbours = {source.file.parent: source for source in sources}
    return [
        replace(neighbour, file=header)
        for folder, neighbour in neighbours.items()
        for header in sorted(folder.glob("*.hpp"))
        if not header.with_suffix(".cpp").exists()
    ]


def slow_headers_of(compilation: Compilation) -> tuple[str, ...]:
    included = compilation.run("-M").stdout.split()
    return tuple(header for header in SLOW_HEADERS if any(path.endswith("/" + header) for path in included))


def precompile(headers: tuple[str, ...], folder: str) -> list[str]:
    """Returns the flags that load the result."""
    source = Path(tempfile.mkdtemp(dir=folder)) / "headers.hpp"
    source.write_text("".join(f"#include <{header}>\n" for header in headers))
    result = str(source.with_suffix(".pch"))
    subprocess.run([*COMPILER, "-fpch-instantiate-templates", str(source), "-o", result], check=True)
    return ["-include-pch", result]


def errors_of(compilation: Compilation, precompiled: list[str]) -> str:
    done = compilation.run("-fsyntax-only", *precompiled)
    return f"{compilation.file} does not compile alone:\n{done.stderr}" if done.returncode else ""


def main() -> int:
    sources = read_sources(Path(sys.argv[1]))
    compilations = sources + lone_headers(sources)
    with ThreadPoolExecutor(os.cpu_count()) as pool, tempfile.TemporaryDirectory() as folder:
        combinations = list(pool.map(slow_headers_of, compilations))
        shared = [headers for headers, files in Counter(combinations).items() if files >= FEWEST_SHARERS]
        flags = pool.map(lambda headers: precompile(headers, folder), shared)
        precompiled = dict(zip(shared, flags, strict=True))
        results = pool.map(errors_of, compilations, [precompiled.get(headers, []) for headers in combinations])
        failures = [errors for errors in results if errors]
    print(*failures, f"{len(compilations) - len(failures)} of {len(compilations)} files compile alone.", sep="\n")
    return 1 if failures or not compilations else 0


if __name__ == "__main__":
    sys.exit(main())
