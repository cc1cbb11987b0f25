"""Keeps a run that computed nothing from harming the user's files, or from leaving checkpoints that look real."""

import importlib
import importlib.util
import io
import os
import stat
import sys
from contextlib import suppress
from typing import Any

import torch
import torch.distributed.checkpoint

from .job import CaptureError
from .meta import on_meta
from .patching import Function, replace, returning, wrap
from .tensors import map_tensors


class Files:
    def __init__(self, started_ns: int) -> None:
        self.started_ns = started_ns
        self.stand_ins: set[str] = set()

    def install(self) -> None:
        sys.addaudithook(self.audit)

        @wrap(torch, "save")
        def save(original: Function, obj: object, f: Any, *args: Any, **kwargs: Any) -> None:
            """A file gets only the shapes, for a script that goes on to rename or load it."""
            if isinstance(f, io.BytesIO):
                original(obj, f, *args, **kwargs)
                return
            path = f if isinstance(f, str | os.PathLike) else f.name
            if not self.is_users(path):
                self.stand_ins.add(os.path.abspath(path))
                original(map_tensors(on_meta, obj), f, *args, **kwargs)

        finished: torch.futures.Future[None] = torch.futures.Future()
        finished.set_result(None)
        replace(finished, result=finished.value)
        replace(torch.distributed.checkpoint, save=returning(None), async_save=returning(finished))
        if importlib.util.find_spec("safetensors"):
            replace(importlib.import_module("safetensors.torch"), save_file=returning(None))

    def is_users(self, path: Any, folder: int = -1) -> bool:
        """Whether it is a file that had something in it before the capture began."""
        if isinstance(path, int) or "__pycache__" in os.fsdecode(path):
            return False
        try:
            status = os.lstat(path, dir_fd=folder if folder >= 0 else None)
        except OSError:
            return False
        return stat.S_ISREG(status.st_mode) and status.st_size > 0 and status.st_mtime_ns < self.started_ns

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[2] & os.O_TRUNC:
            self.protect(arguments[0], -1, "overwrite")
        elif event == "os.remove":
            self.protect(arguments[0], arguments[1], "delete")
        elif event == "os.rename":
            source, target, source_folder, target_folder = arguments
            self.protect(source, source_folder, "move")
            self.protect(target, target_folder, "overwrite")
            if os.path.abspath(source) in self.stand_ins:
                self.stand_ins.add(os.path.abspath(target))

    def protect(self, path: Any, folder: int, action: str) -> None:
        if self.is_users(path, folder):
            raise CaptureError(f"the script would {action} {os.fsdecode(path)}; give it a new folder for its output")

    def remove_stand_ins(self) -> None:
        for path in self.stand_ins:
            with suppress(OSError):
                os.remove(path)
