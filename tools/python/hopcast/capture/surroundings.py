"""What a script does beside training: loading data, compiling and printing."""

import copy
from typing import Any

import torch
import torch._dynamo
from torch.utils.data import DataLoader, dataloader

from .graph import Graph
from .patching import Function, replace, returning, wrap


def install_surroundings(graph: Graph) -> None:
    # A checkpoint's tensors stay on the host, whichever GPU they were saved from.
    torch.serialization.register_package(
        0, returning(None), lambda storage, place: storage if "cuda" in place else None
    )

    class InProcessLoader(dataloader._SingleProcessDataLoaderIter):
        def __next__(self) -> Any:
            # Workers would have done this beside the training loop.
            with graph.python_calls:
                return super().__next__()

    @wrap(DataLoader, "_get_iterator")
    def load_in_this_process(original: Function, loader: DataLoader[Any]) -> Any:
        if loader.num_workers == 0:
            return original(loader)
        without_workers = copy.copy(loader)
        replace(without_workers, num_workers=0, timeout=0)
        return InProcessLoader(without_workers)

    torch.compiler.set_stance("force_eager")

    @wrap(torch, "compile")
    def note_compilation(original: Function, *args: Any, **kwargs: Any) -> Any:
        graph.assume("torch.compile fuses nothing, so the step's time and memory are overstated")
        return original(*args, **{**kwargs, "backend": "eager", "mode": None, "options": None})

    @wrap(torch.Tensor, "__repr__")
    def describe(original: Function, tensor: torch.Tensor, **kwargs: Any) -> Any:
        is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
        return original(tensor.detach().cpu() if is_plain and tensor.is_cuda else tensor, **kwargs)
