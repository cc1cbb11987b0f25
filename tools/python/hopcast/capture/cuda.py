"""torch.cuda and torch.accelerator for a GPU that is not there. Streams and events go into the graph."""

from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

import torch
import torch.cuda.nccl
from torch.distributed.tensor._random import _RNGStateTracker

from .accelerator import CUDA
from .graph import Graph
from .job import CaptureError
from .patching import Function, replace, returning

# A script that asks is told of an H100. The capture is priced for any GPU afterwards.
PROPERTIES = {
    "name": "NVIDIA H100 80GB HBM3",
    "major": 9,
    "minor": 0,
    "multi_processor_count": 132,
    "total_memory": 85_017_493_504,
    "L2_cache_size": 50 << 20,
    "clock_rate": 1_980_000,
    "memory_clock_rate": 2_619_000,
    "memory_bus_width": 5120,
    "warp_size": 32,
    "max_threads_per_multi_processor": 2048,
    "shared_memory_per_block": 48 << 10,
    "shared_memory_per_block_optin": 227 << 10,
    "is_integrated": 0,
}
CUDA_VERSION = "13.0"
NCCL_VERSION = 2, 28, 9


def stream_functions(graph: Graph, gpu: torch.device) -> dict[str, Any]:
    class Event:
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            self.mark: dict[int, int] = {}

        def record(self, stream: "Stream | None" = None) -> None:
            self.mark = graph.mark(graph.stream if stream is None else stream.stream_id)

        def wait(self, stream: "Stream | None" = None) -> None:
            graph.wait(graph.stream if stream is None else stream.stream_id, self.mark)

        def synchronize(self) -> None:
            graph.synchronize(self.mark)

        query = returning(True)
        elapsed_time = returning(1.0)

    class Stream:
        device = gpu
        device_index = gpu.index
        device_type = CUDA

        def __init__(self, *args: Any, stream_id: int | None = None, **kwargs: Any) -> None:
            self.stream_id = graph.new_stream() if stream_id is None else stream_id
            self.outer: list[int] = []

        def __eq__(self, other: object) -> bool:
            return isinstance(other, Stream) and other.stream_id == self.stream_id

        def __hash__(self) -> int:
            return self.stream_id

        def __enter__(self) -> "Stream":
            self.outer.append(graph.stream)
            graph.stream = self.stream_id
            return self

        def __exit__(self, *error: object) -> None:
            graph.stream = self.outer.pop()

        def record_event(self, event: Event | None = None) -> Event:
            event = event or Event()
            event.record(self)
            return event

        def wait_event(self, event: Event) -> None:
            event.wait(self)

        def wait_stream(self, stream: "Stream") -> None:
            self.wait_event(stream.record_event())

        def synchronize(self) -> None:
            self.record_event().synchronize()

        query = returning(True)
        is_capturing = returning(False)

    return {
        "Event": Event,
        "Stream": Stream,
        "stream": lambda stream: nullcontext() if stream is None else stream,
        "current_stream": lambda device=None: Stream(stream_id=graph.stream),
        "default_stream": lambda device=None: Stream(stream_id=0),
        "set_stream": lambda stream: setattr(graph, "stream", stream.stream_id),
        "synchronize": lambda device=None: graph.synchronize(*graph.fronts),
    }


def memory_functions(graph: Graph) -> dict[str, Function]:
    def statistics(device: object = None) -> dict[str, int]:
        sizes = {"current": graph.allocated, "peak": graph.peak}
        kinds = ("allocated", "active", "reserved")
        counts = {f"{kind}_bytes.all.{when}": size for kind in kinds for when, size in sizes.items()}
        return {**counts, "num_alloc_retries": 0, "num_ooms": 0}

    resets = ("reset_peak_memory_stats", "reset_max_memory_allocated", "reset_accumulated_memory_stats")
    total = PROPERTIES["total_memory"]
    return {
        **dict.fromkeys(("memory_allocated", "memory_reserved"), lambda device=None: graph.allocated),
        **dict.fromkeys(("max_memory_allocated", "max_memory_reserved"), lambda device=None: graph.peak),
        **dict.fromkeys(("empty_cache", "set_per_process_memory_fraction", *resets), returning(None)),
        "memory_stats": statistics,
        "memory_summary": returning(""),
        "mem_get_info": returning((total, total)),
    }


class AnyGenerator(type(torch.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch._C.Generator)


class HostGenerator(torch.Generator, metaclass=AnyGenerator):
    """Whatever device it is asked for, it is the host's."""

    def __new__(cls, device: object = None) -> Any:
        return torch._C.Generator()


def refuse_graphs(*args: Any, **kwargs: Any) -> None:
    raise CaptureError("CUDA graphs cannot be captured; turn them off, and expect the host's time to be overstated")


def install_cuda(graph: Graph, gpu: torch.device, gpus_per_node: int) -> None:
    shared = {
        **stream_functions(graph, gpu),
        **memory_functions(graph),
        "is_available": returning(True),
        "device_count": returning(gpus_per_node),
    }
    seeds = ("manual_seed", "manual_seed_all", "seed", "seed_all", "set_rng_state", "set_rng_state_all")
    replace(
        torch.cuda,
        **shared,
        **dict.fromkeys(("init", "set_device", *seeds), returning(None)),
        initial_seed=returning(0),
        is_initialized=returning(True),
        current_device=returning(gpu.index),
        _exchange_device=returning(gpu.index),
        _maybe_exchange_device=returning(gpu.index),
        get_device_properties=returning(SimpleNamespace(**PROPERTIES)),
        get_device_name=returning(PROPERTIES["name"]),
        get_device_capability=returning((PROPERTIES["major"], PROPERTIES["minor"])),
        is_bf16_supported=returning(True),
        is_current_stream_capturing=returning(False),
        # CUDA's generator has a seed and an offset, of eight bytes each.
        get_rng_state=lambda device=None: torch.zeros(16, dtype=torch.uint8, device="cpu"),
        get_rng_state_all=returning([]),
    )
    replace(torch.cuda.CUDAGraph, __new__=refuse_graphs)
    replace(torch, Generator=HostGenerator)
    replace(torch.version, cuda=torch.version.cuda or CUDA_VERSION)
    replace(torch.cuda.nccl, version=returning(NCCL_VERSION))
    replace(torch.cuda.nvtx, **dict.fromkeys(("range_push", "range_pop", "mark"), returning(0)))
    replace(
        torch.accelerator,
        **{name: value for name, value in shared.items() if hasattr(torch.accelerator, name)},
        current_accelerator=returning(torch.device("cuda")),
        current_device_index=returning(gpu.index),
        set_device_index=returning(None),
    )
    replace(torch._C, _get_accelerator=returning(torch.device("cuda")))
    replace(torch.Tensor, record_stream=returning(None))
    # DTensor would move the GPU's generator on for each shard.
    replace(_RNGStateTracker, distribute_region_enabled=False)
