"""Process groups that talk to no one, and the handles that their calls return."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import torch
import torch.distributed as dist
import torch.testing._internal.distributed.fake_pg  # noqa: F401 (It registers the backend.)
from torch import Tensor
from torch.distributed import distributed_c10d
from torch.nn.parallel import DistributedDataParallel
from torch.utils._python_dispatch import _disable_current_modes

from .graph import Graph
from .patching import Function, replace, returning, wrap
from .tensors import Tensors, tensors_in


def group_named(name: Any) -> dist.ProcessGroup:
    return distributed_c10d._resolve_process_group(name) if isinstance(name, str) else name


class Completion:
    """The end of a call on another stream."""

    def __init__(
        self, graph: Graph, tensors: Tensors, stream: int, held: list[Any], deliveries: list[Callable[[], None]]
    ) -> None:
        self.graph = graph
        self.tensors = tensors
        self.stream = stream
        self.mark = graph.mark(stream)
        self.held = held
        self.deliveries = deliveries
        self.outputs: list[Tensor] = []

    def guard(self, outputs: Sequence[Tensor]) -> None:
        """DDP waits in C++, where it cannot be seen. So whatever first uses the result waits too."""
        self.outputs = list(outputs)
        self.set_guards(self.wait)

    def set_guards(self, guard: Callable[[], None] | None) -> None:
        for buffer in map(self.tensors.buffer_of, self.outputs):
            if buffer is not None:
                buffer.await_arrival = guard

    def wait(self) -> None:
        self.graph.wait(self.graph.stream, self.mark)
        self.set_guards(None)
        with _disable_current_modes():
            for deliver in self.deliveries:
                deliver()
        self.held, self.deliveries, self.outputs = [], [], []


class Future(torch.futures.Future[Any]):
    completion: Completion

    def wait(self) -> Any:
        self.completion.wait()
        return super().wait()

    def then(self, callback: Function) -> Any:
        """NCCL runs a callback, such as a DDP hook's, after the call and beside the compute stream."""
        first, graph = self.completion, self.completion.graph
        caller, graph.stream = graph.stream, first.stream
        result = callback(self)
        graph.stream = caller
        completion = Completion(graph, first.tensors, first.stream, [], [])
        completion.guard(list(tensors_in([result])))
        return future_of(result, completion)


def future_of(result: Any, completion: Completion) -> Future:
    future = Future()
    future.completion = completion
    future.set_result(result)
    return future


class Work(dist.Work):
    def __init__(self, completion: Completion) -> None:
        super().__init__()
        self.completion = completion

    def wait(self, timeout: Any = None) -> bool:
        self.completion.wait()
        return True

    def is_completed(self) -> bool:
        return True

    def get_future(self) -> Future:
        return future_of(self.completion.outputs, self.completion)


def install_process_groups(rank: int, ranks: int) -> None:
    def rendezvous(*args: Any, **kwargs: Any) -> Iterator[tuple[dist.Store, int, int]]:
        yield dist.HashStore(), rank, ranks

    replace(distributed_c10d, rendezvous=rendezvous, is_nccl_available=returning(True))
    replace(distributed_c10d, _get_default_timeout=returning(dist.default_pg_timeout))
    replace(dist, is_nccl_available=returning(True))

    @wrap(distributed_c10d, "_new_process_group_helper")
    def new_group(original: Function, *args: Any, **kwargs: Any) -> Any:
        arguments = inspect.signature(original).bind(*args, **kwargs).arguments
        asked_for = arguments["backend"]
        group, store = original(**{**arguments, "backend": "fake", "backend_options": None, "device_id": None})
        # get_backend() then gives what the script asked for.
        if group in distributed_c10d._world.pg_map:
            distributed_c10d._world.pg_map[group] = asked_for, store
        return group, store

    stop_ddp_timers()


def stop_ddp_timers() -> None:
    """DDP times its first iterations, and then one in so many, by CUDA events that it records in C++."""
    timed_iterations = 10
    never = (1 << 31) - 1
    replace(dist.Logger, set_runtime_stats_and_log=returning(None))

    @wrap(DistributedDataParallel, "__init__")
    def skip_timed_iterations(original: Function, ddp: DistributedDataParallel, *args: Any, **kwargs: Any) -> None:
        original(ddp, *args, **kwargs)
        ddp.reducer._set_ddp_runtime_logging_sample_rate(never)
        for _ in range(timed_iterations):
            with suppress(RuntimeError):
                ddp.reducer.prepare_for_forward()
