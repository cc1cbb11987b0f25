"""Writes the headers that are installed: those of the source, with the paths and names of earlier releases added.

Usage: headers.py SOURCE_FOLDER OUTPUT_FOLDER
"""

import re
import shutil
import sys
from pathlib import Path

INSTALLED = "cmake/installed_headers.txt"
RENAMED = "tools/compat/renamed.txt"
DEPRECATION_HEADER = "tools/compat/deprecated.hpp"
END_OF_NAMESPACE = "\n}  // namespace hopcast"


def rows_of(table: Path) -> list[list[str]]:
    return [line.split() for line in table.read_text().splitlines() if line and not line.startswith("#")]


def include(header: str) -> str:
    return f'#include "hopcast/{header}"\n'


def deprecation(new: str) -> str:
    return f'HOPCAST_DEPRECATED("use {new}")'


def found(pattern: str, text: str, name: str) -> re.Match[str]:
    match = re.search(pattern, text, re.MULTILINE)
    if not match:
        sys.exit(f"{RENAMED}: {name} is not declared in the header that its row names")
    return match


def at_end_of_namespace(text: str, declaration: str) -> str:
    before, end, after = text.rpartition(END_OF_NAMESPACE)
    return f"{before}{declaration}\n{end}{after}"


def with_type(text: str, old: str, new: str) -> str:
    found(rf"^((struct|class|enum|enum class) |using \w+::){new}\b", text, new)
    return at_end_of_namespace(text, f"using {old} {deprecation(new)} = {new};")


def with_constant(text: str, old: str, new: str) -> str:
    found(rf"^inline constexpr .* {new} =", text, new)
    return at_end_of_namespace(text, f"{deprecation(new)} inline constexpr const auto& {old} = {new};")


def with_enumerator(text: str, old: str, new: str) -> str:
    end = found(rf"^enum [^;]*\b{new}\b[^;]*?(?=\s*}};)", text, new).end()
    return f"{text[:end]}, {old} {deprecation(new)} = {new}{text[end:]}"


def with_function(text: str, old: str, new: str) -> str:
    """The old name gets the same signature, so that braced arguments and argument-dependent lookup still work."""
    signature = rf"^( *)([\w:<>&* ]+) {new}\(([^;{{]*?)\)( const)?(;| {{.*}})$"
    match = found(signature, text, new)
    indent, result, parameters, qualifier = match[1], match[2], match[3], match[4] or ""
    arguments = ", ".join(re.findall(r"[&*>\w] (\w+)(?: = [^,]+)?(?:,|$)", parameters))
    wrapper = f"inline {result} {old}({parameters}){qualifier} {{ return {new}({arguments}); }}"
    return f"{text[: match.end()]}\n{indent}{deprecation(new)} {wrapper}{text[match.end() :]}"


def with_moved(text: str, name: str, owner: str) -> str:
    end = found(rf"^ +\S.* {owner}\(\) const .*$", text, owner).end()
    wrapper = f"decltype(auto) {name}() const {{ return {owner}().{name}(); }}"
    return f"{text[:end]}\n  {deprecation(f'{owner}().{name}()')} {wrapper}{text[end:]}"


ADD_NAME = {
    "type": with_type,
    "constant": with_constant,
    "enumerator": with_enumerator,
    "function": with_function,
    "moved": with_moved,
}


def installed_headers(source: Path) -> dict[str, str]:
    headers = {path: (source / path).read_text() for (path,) in rows_of(source / INSTALLED)}
    for kind, header, *rest in rows_of(source / RENAMED):
        if kind == "header":
            headers[header] = "// This header has moved.\n#pragma once\n\n" + "".join(map(include, rest))
        elif kind == "adapter":
            headers[header] += "\n" + include(rest[0])
        else:
            text = ADD_NAME[kind](headers[header], *rest)
            if include(DEPRECATION_HEADER) not in text:
                text = text.replace("#pragma once\n", "#pragma once\n\n" + include(DEPRECATION_HEADER), 1)
            headers[header] = text
    return headers


def main() -> None:
    source, output = map(Path, sys.argv[1:])
    headers = installed_headers(source)
    shutil.rmtree(output, ignore_errors=True)
    for path, text in headers.items():
        (output / path).parent.mkdir(parents=True, exist_ok=True)
        (output / path).write_text(text)


if __name__ == "__main__":
    main()
