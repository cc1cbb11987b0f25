"""Sees every operator that a script calls. It records those of the GPU, and returns tensors without computing them."""

import functools
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from . import assumed
from .collectives import Collectives
from .graph import Graph, Kind, Operation
from .job import CaptureError
from .meta import name_of, on_meta
from .shapes import ALLOCATORS, Outline, Result, by_name, outline_of, signature_of
from .tensors import MOST_REAL_NUMBERS, MOST_WHOLE_NUMBERS, Tensors, is_real, map_tensors, tensors_in, without_kernel
from .values import Values

aten = torch.ops.aten
COMMUNICATION = ("c10d", "_c10d_functional", "_dtensor")
COPIES = (aten._to_copy.default, aten.copy_.default)
# A real number is part of the shape of what these return.
SHAPED_BY_REALS = ("arange", "range", "upsample")
# Beyond so many elements, a new tensor on the host is not filled in. Layers make their weights empty.
MOST_EMPTY_ON_HOST = 1 << 16
MOST_REAL_NUMBERS_ON_HOST = 1 << 22
MOST_WHOLE_NUMBERS_ON_HOST = 1 << 26


@functools.cache
def is_composite(operator: OpOverload) -> bool:
    def has_kernel(key: str) -> bool:
        return torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), key)

    return (
        torch._C._dispatch_has_kernel(operator.name())
        and has_kernel("CompositeImplicitAutograd")
        and not has_kernel("CUDA")
    )


class Recorder(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, graph: Graph, tensors: Tensors, collectives: Collectives) -> None:
        super().__init__()
        self.graph = graph
        self.tensors = tensors
        self.collectives = collectives
        self.values = Values(graph, tensors)
        self.outlines: dict[Hashable, Outline] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Nothing is compiled, so there is no need to pay for turning that off around each call."""
        return False

    def __torch_dispatch__(
        self,
        operator: OpOverload,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        with self.graph.python_calls, torch._C.DisableTorchFunction():
            return self.dispatch(operator, types, args, kwargs or {})

    def dispatch(self, operator: OpOverload, types: Sequence[type], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        # DTensor works its shardings out on PyTorch's own fake tensors, of the whole shape.
        if torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None:
            return operator(*args, **kwargs)
        # A subclass such as DTensor turns the call into calls on plain tensors, which come back here.
        if any(each.__torch_dispatch__ is not Tensor.__torch_dispatch__ for each in types):  # type: ignore[attr-defined]
            return NotImplemented
        if not isinstance(operator, OpOverload):
            raise CaptureError(f"{operator.name()} needs the compiler, and cannot be captured; use ordinary operators")
        if is_composite(operator):
            # Autograd splits these, but not under inference_mode or within a subclass's own dispatch.
            with self:
                return operator._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        if operator.is_view or torch.Tag.inplace_view in operator.tags:
            return self.change_view(operator, args, kwargs)
        if operator.namespace in COMMUNICATION and self.collectives.knows(operator):
            return self.collectives.call(operator, args, kwargs)
        if name_of(operator) == "_wrap_tensor_autograd":
            # It only wraps a collective's result, so that its first use waits.
            return operator(*args, **kwargs)
        if operator is aten.is_pinned.default:
            return not args[0].is_cuda
        if kwargs.get("pin_memory"):
            kwargs = {**kwargs, "pin_memory": False}
        return self.run(operator, args, kwargs)

    def change_view(self, operator: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if not args[0].is_cuda:
            return operator(*args, **kwargs)
        if operator is aten.resize_.default:
            return self.tensors.reshape(args[0], args[1])
        return without_kernel(operator, *args, **kwargs)

    def run(self, operator: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        inputs = list(tensors_in([*args, *kwargs.values()]))
        buffers = [buffer for buffer in map(self.tensors.buffer_of, inputs) if buffer is not None]
        reads_gpu = any(buffer.is_on_gpu for buffer in buffers)
        device = torch.device(kwargs.get("device") or ("cuda" if reads_gpu else "cpu")).type
        follows_meta_input = "device" not in kwargs and not buffers and any(tensor.is_meta for tensor in inputs[:1])
        if device == "meta" or follows_meta_input:
            return operator(*map_tensors(lambda each: on_meta(each) if each.is_cuda else each, args), **kwargs)
        if not buffers and device == "cpu" and not self.makes_large_tensor(operator, args, kwargs, inputs):
            return operator(*args, **kwargs)
        if self.is_already_there(operator, args, kwargs):
            return without_kernel(aten.alias.default, args[0])
        for buffer in buffers:
            if buffer.await_arrival is not None:
                buffer.await_arrival()
        if torch.Tag.data_dependent_output in operator.tags:
            return self.values.read(operator, args, kwargs, inputs)

        shaped_by_values = self.values.shaped_result(operator, args, kwargs, inputs)
        outline = self.outline(operator, args, kwargs, shaped_by_values)
        if outline.has_flops and reads_gpu and inputs[0].is_cuda != inputs[1].is_cuda:
            raise CaptureError(f"{operator} is given tensors on the GPU and on the CPU, which would fail on a GPU too")
        outputs = [self.output(result, inputs, device == "cuda", reads_gpu) for result in outline.results]
        if operator in COPIES and inputs[-1].is_cuda != outputs[0].is_cuda:
            self.record_transfer(operator, outputs[0], by_name(operator, args, kwargs)["non_blocking"])
        elif outline.operation is not None and device == "cuda":
            self.graph.issue(outline.operation)
        elif outline.operation is not None and not reads_gpu and self.graph.has_stepped:
            self.graph.assume(assumed.FREE_CPU)
        self.values.follow(operator, outline, args, kwargs, inputs, outputs)
        each_output = iter(outputs)
        return map_tensors(lambda _: next(each_output), outline.structure)

    def makes_large_tensor(
        self, operator: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], inputs: list[Tensor]
    ) -> bool:
        """So a model can be built on the host, however large it is. Tensors that are made from data stay real."""
        if inputs or operator.namespace != "aten" or "device" not in kwargs:
            return False
        (result,) = self.outline(operator, args, kwargs).results
        most = MOST_REAL_NUMBERS_ON_HOST if is_real(result.dtype) else MOST_WHOLE_NUMBERS_ON_HOST
        if name_of(operator) in ALLOCATORS and is_real(result.dtype):
            most = MOST_EMPTY_ON_HOST
        return torch.Size(result.shape).numel() > most

    def is_already_there(self, operator: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
        """PyTorch's core takes "cuda" for GPU 0, so on another it would copy a tensor to where it is."""
        if operator is not aten._to_copy.default or not args[0].is_cuda or "device" not in kwargs:
            return False
        is_other_gpu = kwargs["device"].type == "cuda" and kwargs["device"] != self.tensors.gpu
        return bool(is_other_gpu and kwargs.get("dtype", args[0].dtype) == args[0].dtype)

    def outline(self, operator: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], known: Any = None) -> Outline:
        if known is not None or name_of(operator).startswith(SHAPED_BY_REALS):
            return outline_of(operator, args, kwargs, known)
        key = operator, signature_of(args), tuple(kwargs), signature_of(tuple(kwargs.values()))
        if key not in self.outlines:
            try:
                self.outlines[key] = outline_of(operator, args, kwargs)
            except NotImplementedError as error:
                raise CaptureError(
                    f"the shapes that {operator} returns cannot be told without running it; if it is your own, give it "
                    "an implementation by torch.library.register_fake"
                ) from error
        return self.outlines[key]

    def output(self, result: Result, inputs: list[Tensor], is_on_gpu: bool, reads_gpu: bool) -> Tensor:
        if result.source is None:
            is_small = torch.Size(result.shape).numel() <= (MOST_WHOLE_NUMBERS if reads_gpu else MOST_REAL_NUMBERS)
            if is_small and not is_on_gpu:
                return torch.empty_strided(result.shape, result.strides, dtype=result.dtype, device="cpu").fill_(1)
            return self.tensors.make(result.shape, result.strides, result.dtype, is_on_gpu)
        source = inputs[result.source]
        if not result.is_source:
            offset = source.storage_offset() + result.offset
            view: Tensor = without_kernel(aten.as_strided.default, source, result.shape, result.strides, offset)
            return view
        if source.shape != result.shape:
            self.change_view(aten.resize_.default, (source, result.shape), {})
        return source

    def record_transfer(self, operator: OpOverload, target: Tensor, non_blocking: bool) -> None:
        kind = Kind.FROM_HOST if target.is_cuda else Kind.TO_HOST
        size = target.numel() * target.element_size()
        self.graph.issue(Operation(operator._schema.name, kind, (("tensor_size", size),)))
        if not non_blocking:
            self.graph.synchronize(self.graph.mark(self.graph.stream))
