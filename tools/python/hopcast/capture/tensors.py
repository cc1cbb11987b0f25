"""Tensors with a shape and a device but no memory, and what is known of their values.

They are plain tensors, not PyTorch's FakeTensor, because libraries take that for a sign of compilation and run other
code. Small ones, and those of whole numbers, carry their values along on the host where those can be worked out.
"""

import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .graph import Graph
from .patching import Function, wrap

# The most elements whose values are kept. Tokens, masks and indices decide shapes; of real numbers only scalars do.
MOST_WHOLE_NUMBERS = 1 << 22
MOST_REAL_NUMBERS = 1 << 12
# More than any buffer takes.
ADDRESS_SPACING = 1 << 40


def is_real(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def tensors_in(values: Iterable[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, dict):
        return {key: map_tensors(function, each) for key, each in value.items()}
    return type(value)(map_tensors(function, each) for each in value) if type(value) in (list, tuple) else value


def without_kernel(operator: Function, *args: Any, **kwargs: Any) -> Any:
    """Runs an operator that touches only shapes and strides, by its implementation for the meta device."""
    with torch._C._DisableTorchDispatch(), torch._C._PreserveDispatchKeyGuard():
        torch._C._set_meta_in_tls_dispatch_include(True)
        return operator(*args, **kwargs)


class Shell(Tensor):
    """Only a subclass can be made with a storage that has a size and no memory. An alias of it is a plain tensor."""

    @classmethod
    def __torch_dispatch__(cls, *args: Any, **kwargs: Any) -> Any:
        return NotImplemented


@dataclass(slots=True)
class Buffer:
    """The storage of a tensor on the GPU, or of a large one on the host."""

    id: int
    size: int
    is_on_gpu: bool
    watcher: object
    values: torch.UntypedStorage | None = None
    assumption: str | None = None  # that its values rest on
    is_mostly_true: bool = True  # of a mask whose values are unknown
    await_arrival: Callable[[], None] | None = None  # while a message is filling it


class Tensors:
    def __init__(self, graph: Graph, gpu: torch.device) -> None:
        self.graph = graph
        self.gpu = gpu
        self.buffers: dict[int, Buffer] = {}  # by the address of the storage's object
        self.ids = itertools.count(1)

    def buffer_of(self, tensor: Tensor) -> Buffer | None:
        """None for an ordinary tensor."""
        return self.buffers.get(tensor.untyped_storage()._cdata) if tensor.layout is torch.strided else None

    def make(self, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype, is_on_gpu: bool) -> Tensor:
        if is_on_gpu:
            shell = Tensor._make_wrapper_subclass(Shell, shape, strides=strides, dtype=dtype, device=self.gpu)
            tensor: Tensor = without_kernel(torch.ops.aten.alias.default, shell)
        else:
            # Pages that are never written take no memory.
            tensor = torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
        storage = tensor.untyped_storage()
        address = storage._cdata
        watcher = weakref.ref(storage, lambda _: self.resize(self.buffers.pop(address), 0))
        size = torch._C.StorageBase.nbytes(storage)
        self.buffers[address] = Buffer(next(self.ids), 0, is_on_gpu, watcher)
        self.resize(self.buffers[address], size)
        return tensor

    def resize(self, buffer: Buffer, size: int) -> None:
        if buffer.is_on_gpu and size != buffer.size:
            self.graph.resize(buffer.id, size)
        buffer.size = size
        buffer.values = None

    def reshape(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        """As resize_() does, with new memory if it has too little."""
        like = torch.empty(shape, dtype=tensor.dtype, device="meta")
        storage, offset = tensor.untyped_storage(), tensor.storage_offset()
        if (offset + like.numel()) * like.element_size() > storage.nbytes():
            storage, offset = self.make(shape, like.stride(), like.dtype, True).untyped_storage(), 0
        place = torch.ops.aten.set_.source_Storage_storage_offset
        return without_kernel(place, tensor, storage, offset, shape, like.stride())

    def has_values(self, tensor: Tensor) -> bool:
        buffer = self.buffer_of(tensor)
        return not tensor.is_meta if buffer is None else buffer.values is not None

    def values_of(self, tensor: Tensor) -> Tensor:
        """Of a tensor that has them, on the host. Writing to them changes it."""
        buffer = self.buffer_of(tensor)
        if buffer is None:
            return tensor
        assert buffer.values is not None
        view = torch.empty(0, dtype=tensor.dtype, device="cpu")
        return view.set_(buffer.values, tensor.storage_offset(), tensor.shape, tensor.stride())

    def set_values(self, tensor: Tensor, values: Tensor | None, assumption: str | None = None) -> None:
        """With None they become unknown, as do those of the other tensors in its storage."""
        buffer = self.buffer_of(tensor)
        if buffer is not None:
            is_whole = tensor.numel() * tensor.element_size() == buffer.size
            if values is None or tensor.numel() > MOST_WHOLE_NUMBERS or (buffer.values is None and not is_whole):
                buffer.values = None
                return
            if buffer.values is None:
                buffer.values = torch.empty(buffer.size, dtype=torch.uint8, device="cpu").untyped_storage()
            buffer.assumption = assumption if is_whole else assumption or buffer.assumption
        if values is not None:
            self.values_of(tensor).copy_(values)

    def assumption_of(self, tensors: Iterable[Tensor]) -> str | None:
        buffers = (self.buffer_of(tensor) for tensor in tensors)
        return next((buffer.assumption for buffer in buffers if buffer and buffer.assumption), None)

    def install(self) -> None:
        """A storage's methods reach no operator. FSDP frees gathered weights by them, and deepcopy copies buffers."""

        @wrap(torch.UntypedStorage, "resize_")
        def resize(original: Function, storage: torch.UntypedStorage, size: int) -> Any:
            buffer = self.buffers.get(storage._cdata)
            if buffer is None:
                return original(storage, size)
            self.resize(buffer, size)
            return storage

        def size(original: Function, storage: torch.UntypedStorage) -> Any:
            buffer = self.buffers.get(storage._cdata)
            return original(storage) if buffer is None else buffer.size

        for name in ("size", "nbytes"):
            wrap(torch.UntypedStorage, name)(size)

        @wrap(torch.UntypedStorage, "data_ptr")
        def address(original: Function, storage: torch.UntypedStorage) -> Any:
            """Libraries compare addresses to find weights that are shared."""
            buffer = self.buffers.get(storage._cdata)
            return buffer.id * ADDRESS_SPACING if buffer is not None and buffer.is_on_gpu else original(storage)

        @wrap(Tensor, "data_ptr")
        def first_address(original: Function, tensor: Tensor) -> Any:
            if type(tensor) not in (Tensor, torch.nn.Parameter) or not tensor.is_cuda:
                return original(tensor)
            return tensor.untyped_storage().data_ptr() + tensor.storage_offset() * tensor.element_size()

        @wrap(torch.UntypedStorage, "clone")
        def clone(original: Function, storage: torch.UntypedStorage) -> Any:
            if storage._cdata not in self.buffers:
                return original(storage)
            as_bytes = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
            return as_bytes.clone().untyped_storage()
