"""Runs the `sh` blocks of a page as typed, and checks that the `text` blocks show what they print."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path


def main(programs, page):
    failures = 0
    commands = 0
    printed = ""
    environment = {**os.environ, "PATH": f"{Path(programs).resolve()}{os.pathsep}{os.environ['PATH']}"}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "examples").symlink_to(Path("examples").resolve())
        for kind, body in re.findall(r"^```(\w*)\n(.*?)^```", Path(page).read_text(), re.MULTILINE | re.DOTALL):
            wrong = []
            if kind == "sh":
                commands += 1
                # The README's commands build first, which the tests have done.
                command = ["bash", "-euc", body.replace("tools/run", "hopcast").replace("tools/test", "")]
                run = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
                printed = run.stdout + run.stderr
                if run.returncode != (1 if "# exits with 1" in body else 0):
                    wrong.append(f"status {run.returncode}")
                wrong += [f"too wide: {line}" for line in run.stdout.splitlines() if len(line) > 100]
            elif kind == "text":
                wrong = [f"not printed: {line}" for line in body.splitlines() if line != "..." and line not in printed]
            if wrong:
                failures += 1
                print(body, *wrong, "It printed:", printed, sep="\n")
    return 1 if failures or not commands else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
