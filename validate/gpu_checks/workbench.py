"""Runs the programs for one check, in a folder that is archived, and within the check's time."""

from __future__ import annotations

import json
import os
import shlex
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any


class Failed(Exception):
    """The check has found a fault."""


class Skipped(Exception):
    """This machine cannot run the check."""


def stop(process: subprocess.Popen[bytes]) -> None:
    """With whatever it has started, as hopcast starts the probe."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    # A process that is stuck in the driver may never end.
    with suppress(subprocess.TimeoutExpired):
        process.wait(timeout=2)


@dataclass
class Workbench:
    programs: Path
    folder: Path
    log: Path
    deadline: float  # on the monotonic clock

    @property
    def probe(self) -> str:
        return str(self.programs / "hopcast-probe")

    def run_together(
        self, command: Sequence[str], environments: Sequence[Mapping[str, str]], answer: IO[bytes] | None = None
    ) -> list[int]:
        """Starts a process with each environment, and gives their exit statuses."""
        with self.log.open("ab", buffering=0) as log, ExitStack() as cleanup:
            log.write(f"$ {shlex.join(command)}\n".encode())
            processes = []
            for environment in environments:
                process = subprocess.Popen(
                    command,
                    cwd=self.folder,
                    env={**os.environ, **environment},
                    stdin=subprocess.DEVNULL,
                    stdout=answer or log,
                    stderr=log,
                    start_new_session=True,
                )
                cleanup.callback(stop, process)
                processes.append(process)
            try:
                return [process.wait(timeout=max(0, self.deadline - time.monotonic())) for process in processes]
            except subprocess.TimeoutExpired:
                raise Failed(f"it ran out of time after: {self.last_line()}") from None

    def require(self, command: Sequence[str], environments: Sequence[Mapping[str, str]] = ({},)) -> None:
        if any(self.run_together(command, environments)):
            raise Failed(self.last_line())

    def hopcast(self, line: str, saved_as: str, more: Sequence[str] = ()) -> Any:
        """A verdict of no is an answer too."""
        command = [str(self.programs / "hopcast"), *line.split(), *more, "--json"]
        with (self.folder / saved_as).open("wb") as answer:
            (status,) = self.run_together(command, [{}], answer)
        if status not in (0, 1):
            raise Failed(self.last_line())
        return self.read(saved_as)

    def validate(self, arguments: str, saved_as: str) -> Any:
        """The one plan that was played."""
        return self.hopcast(f"validate {arguments}", saved_as, ["--probe", self.probe])["plans"][0]

    def read(self, name: str) -> Any:
        if not (self.folder / name).exists():
            raise Failed(f"an earlier check left no {name}")
        return json.loads((self.folder / name).read_text())

    def write(self, name: str, value: Any) -> None:
        (self.folder / name).write_text(json.dumps(value, indent=1) + "\n")

    def last_line(self) -> str:
        """The last error in the log, or else its last line."""
        lines = self.log.read_text(errors="replace").strip().splitlines()
        return [lines[-1], *(line for line in lines if line.startswith("error"))][-1]
