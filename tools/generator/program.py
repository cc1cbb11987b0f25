"""Asks the built program what it has."""

import json
import subprocess
from typing import Any

Json = dict[str, Any]


class Program:
    def __init__(self, path: str) -> None:
        self.path = path
        description = json.loads(self.run("--describe").stdout)
        self.commands: Json = description["commands"]
        self.job_keys: Json = description["job_keys"]
        self.file_keys: Json = description["file_keys"]
        listed = json.loads(self.run("list", "--json").stdout)
        self.presets = {kind: [entry["name"] for entry in listed[kind + "s"]] for kind in ("cluster", "model", "gpu")}

    def run(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run([self.path, *arguments], capture_output=True, text=True)
