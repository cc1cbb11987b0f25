"""Starts the ranks that have to be captured, each in its own process, and passes their small messages on.

Rank 0 always runs. So does any rank that a running one sends to or receives from, which gives one rank of each stage of
a pipeline.
"""

import multiprocessing
import shutil
import tempfile
from collections import defaultdict
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path

from .job import CaptureError, Job
from .mailbox import Channel, Ended, Fetch, Mailbox, Meet, Post, Values
from .rank import run_rank

MOST_CAPTURED_RANKS = 64


@dataclass
class Running:
    process: BaseProcess
    connection: Connection
    awaits: Fetch | None = None


class Launcher:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.started: list[int] = []
        self.running: dict[int, Running] = {}
        self.posted: dict[Channel, list[Values]] = defaultdict(list)

    def run(self) -> list[int]:
        try:
            self.start(0)
            while self.running:
                ready = wait([each.connection for each in self.running.values()])
                for rank in [rank for rank, each in self.running.items() if each.connection in ready]:
                    self.listen_to(rank)
                self.answer()
        finally:
            for each in self.running.values():
                each.process.kill()
        return sorted(self.started)

    def start(self, rank: int) -> None:
        if rank in self.started:
            return
        if len(self.started) == MOST_CAPTURED_RANKS:
            raise CaptureError(f"sends and receives join more than the limit of {MOST_CAPTURED_RANKS} ranks")
        # Forked ranks share the memory and the time that loading PyTorch took.
        context = multiprocessing.get_context("fork")
        ours, theirs = context.Pipe()
        process = context.Process(target=run_rank, args=(self.job, rank, Mailbox(theirs)))
        process.start()
        theirs.close()
        self.started.append(rank)
        self.running[rank] = Running(process, ours)

    def listen_to(self, rank: int) -> None:
        running = self.running[rank]
        try:
            message = running.connection.recv()
        except EOFError:
            running.process.join()
            raise CaptureError(
                f"rank {rank} died with status {running.process.exitcode}. If its last lines are shown above, they "
                "probably call native code that reads a GPU tensor, which has no memory here"
            ) from None
        match message:
            case Meet(peer):
                self.start(peer)
            case Post(channel, values):
                self.posted[channel].append(values)
            case Fetch():
                running.awaits = message
            case Ended(None):
                self.running.pop(rank).process.join()
            case Ended(error):
                raise CaptureError(error if rank == 0 else f"rank {rank}: {error}")

    def answer(self) -> None:
        for each in self.running.values():
            if each.awaits is None:
                continue
            posted = self.posted[each.awaits.channel]
            sender = each.awaits.channel.sender
            if each.awaits.index < len(posted):
                self.reply(each, posted[each.awaits.index])
            elif sender in self.started and sender not in self.running:
                self.reply(each, None)
        waiting = {rank: each.awaits.channel.sender for rank, each in self.running.items() if each.awaits}
        if not waiting or len(waiting) < len(self.running):
            return
        # Only now is it certain that no rank will start the root of a broadcast.
        hopeless = [rank for rank, sender in waiting.items() if sender not in self.started]
        if not hopeless:
            waits = ", ".join(f"rank {rank} for rank {sender}" for rank, sender in waiting.items())
            raise CaptureError(f"the ranks wait for each other for ever: {waits}")
        for rank in hopeless:
            self.reply(self.running[rank], None)

    @staticmethod
    def reply(running: Running, values: Values) -> None:
        running.awaits = None
        running.connection.send(values)


def capture(job: Job) -> list[int]:
    """Returns the ranks that were captured. The output gets the files of all of them, or nothing."""
    job.output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=job.output.parent, prefix=".hopcast-") as drafts:
        ranks = Launcher(replace(job, output=Path(drafts))).run()
        job.output.mkdir(exist_ok=True)
        for draft in Path(drafts).iterdir():
            shutil.move(draft, job.output)
    return ranks
