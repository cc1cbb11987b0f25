"""What is to be captured, and how to tell the user where in it something happened."""

import os
import sysconfig
import time
import traceback
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path


class CaptureError(BaseException):
    """The script cannot be captured. It is no Exception, so that the script's own handlers let it through."""


@dataclass(frozen=True)
class Job:
    script: str
    is_module: bool
    arguments: list[str]
    ranks: int
    ranks_per_node: int
    output: Path
    # File systems keep coarser times than the clock does.
    started_ns: int = field(default_factory=lambda: time.time_ns() - 20_000_000)

    def environment(self, rank: int) -> dict[str, str]:
        """What torchrun gives a process. Nothing connects to the address."""
        values = {
            "RANK": rank,
            "WORLD_SIZE": self.ranks,
            "LOCAL_RANK": rank % self.ranks_per_node,
            "LOCAL_WORLD_SIZE": self.ranks_per_node,
            "GROUP_RANK": rank // self.ranks_per_node,
            "MASTER_ADDR": "localhost",
            "MASTER_PORT": 29500,
        }
        return {name: str(value) for name, value in values.items()}


def users_frame(frames: Iterable[traceback.FrameSummary]) -> traceback.FrameSummary | None:
    """The innermost frame of the user's own code, or failing that, of any package but PyTorch and this one."""
    packages = tuple(sysconfig.get_path(name) for name in ("purelib", "platlib"))
    ours = ("<", os.path.dirname(__file__), f"{os.sep}torch{os.sep}")
    candidates = [frame for frame in frames if not any(part in frame.filename for part in ours)]
    own = [frame for frame in candidates if not frame.filename.startswith((*packages, sysconfig.get_path("stdlib")))]
    return next(reversed(own or candidates), None)


def place_of(frame: traceback.FrameSummary | None) -> str:
    return f"{os.path.basename(frame.filename)}, line {frame.lineno}" if frame else "the script"


def current_place() -> str:
    return place_of(users_frame(traceback.extract_stack()))
