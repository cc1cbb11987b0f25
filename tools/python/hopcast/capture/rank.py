"""Runs the script as one rank, in a process of its own."""

import faulthandler
import os
import runpy
import sys
import threading
import traceback
from typing import NoReturn

import torch

from .accelerator import accept_cuda
from .chakra import write_chakra
from .collectives import Collectives
from .cuda import install_cuda
from .files import Files
from .graph import Graph, Step
from .job import CaptureError, Job, place_of, users_frame
from .kernels import choose_kernels
from .mailbox import Mailbox
from .operators import Recorder
from .patching import Function, wrap
from .process_groups import install_process_groups
from .steps import StepFinder
from .surroundings import install_surroundings
from .tensors import Tensors


def run_script(job: Job) -> None:
    sys.argv = [job.script, *job.arguments]
    try:
        if job.is_module:
            runpy.run_module(job.script, run_name="__main__", alter_sys=True)
        else:
            sys.path[0] = os.path.dirname(os.path.abspath(job.script))
            runpy.run_path(job.script, run_name="__main__")
    except SystemExit as exit:
        if exit.code:
            raise


def message_of(error: BaseException) -> str:
    frame = users_frame(traceback.extract_tb(error.__traceback__))
    cause = str(error) if isinstance(error, CaptureError) else "".join(traceback.format_exception_only(error)).strip()
    return f"{place_of(frame)}: {cause}\n    {frame.line}" if frame else cause


def run_rank(job: Job, rank: int, mailbox: Mailbox) -> NoReturn:
    os.environ.update(job.environment(rank))
    if rank > 0:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    faulthandler.enable(all_threads=False)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    graph = Graph()
    files = Files(job.started_ns)

    def leave(error: str | None) -> NoReturn:
        """At once, so that the script's handlers for its own end do not save or report a run that never was."""
        files.remove_stand_ins()
        sys.stdout.flush()
        sys.stderr.flush()
        mailbox.end(error)
        os._exit(0)

    @wrap(threading, "excepthook")
    def fail_in_thread(original: Function, failure: threading.ExceptHookArgs) -> None:
        """The main thread might wait for this one for ever."""
        if any(word in str(failure.exc_value) for word in ("CUDA", "NVIDIA")):
            leave(
                message_of(CaptureError("only the main thread may use the GPU").with_traceback(failure.exc_traceback))
            )
        original(failure)

    def finish(step: Step) -> NoReturn:
        if all(node.stream is None for node in step.nodes):
            raise CaptureError("the script's step does nothing on a GPU")
        write_chakra(job.output / f"capture.{rank}.et", graph, step, job.ranks)
        leave(None)

    try:
        kept_alive = accept_cuda()  # noqa: F841
        library = torch.library.Library("aten", "IMPL")
        choose_kernels(library)
        gpu = torch.device("cuda", rank % job.ranks_per_node)
        install_cuda(graph, gpu, job.ranks_per_node)
        install_process_groups(rank, job.ranks)
        install_surroundings(graph)
        files.install()
        tensors = Tensors(graph, gpu)
        tensors.install()
        steps = StepFinder(graph, finish)
        steps.install()
        recorder = Recorder(graph, tensors, Collectives(graph, tensors, mailbox, rank))
        recorder.values.install(library)
        with recorder:
            run_script(job)
        steps.finish_unsteady()
    except KeyboardInterrupt:
        os._exit(130)
    except BaseException as error:
        if not isinstance(error, CaptureError | SystemExit):
            traceback.print_exception(error)
        leave(message_of(error))
