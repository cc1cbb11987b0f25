"""Writes the files that describe the program to editors, type checkers and the shell. The build runs it."""

import argparse
import json
from pathlib import Path

from generator.completion import completion
from generator.program import Program
from generator.schemas import schemas
from generator.stubs import stubs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Program)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()

    found = schemas(args.program)
    job_keys = found["job"]["properties"]
    files = {f"schemas/{name}.json": json.dumps(schema, indent=2) + "\n" for name, schema in found.items()}
    files["hopcast.pyi"] = stubs(args.program, job_keys)
    files["completion.bash"] = completion(args.program, job_keys)
    (args.folder / "schemas").mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (args.folder / name).write_text(text)


main()
