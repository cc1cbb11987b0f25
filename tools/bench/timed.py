"""Runs a command, and prints its times and its peak of memory."""

import os
import subprocess
import sys
import tempfile
import time

ROW = "{:<19}{:<12}{:>9}{:>9}{:>7}"
HEADING = ROW.format("Case", "run by", "CPU s", "wall s", "MiB")


def measure(case: str, name: str, command: list[str], folder: str) -> bool:
    """Prints a row, and returns whether the command succeeded. The times include its start and its children."""
    with tempfile.TemporaryFile("w+") as errors:
        began = time.monotonic()
        child = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(child.pid, 0)
        wall = time.monotonic() - began
        if status != 0:
            errors.seek(0)
            print(f"{case}: {name} failed: {errors.read()[-2000:].strip()}", file=sys.stderr)
            return False
    cpu = usage.ru_utime + usage.ru_stime
    print(ROW.format(case, name, f"{cpu:.2f}", f"{wall:.2f}", usage.ru_maxrss // 1024), flush=True)
    return True
