"""Counts the Python calls that a script makes. Between its kernels, they are most of the host's time."""

import sys
from types import FrameType


class PythonCalls:
    """Within `with`, calls are the capture's own, and do not count."""

    def __init__(self) -> None:
        self.count = 0
        self.pauses = 0

    def start(self) -> None:
        def on_event(frame: FrameType, event: str, argument: object) -> None:
            if not self.pauses and event == "call":
                self.count += 1

        sys.setprofile(on_event)

    def take(self) -> int:
        count, self.count = self.count, 0
        return count

    def __enter__(self) -> None:
        self.pauses += 1

    def __exit__(self, *error: object) -> None:
        self.pauses -= 1
