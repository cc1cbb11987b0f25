"""What an operator returns, reads and writes, worked out once for each set of arguments on the meta device."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils.flop_counter import flop_registry

from .graph import Arguments, Kind, Operation
from .meta import name_of, on_meta, run_on_meta
from .tensors import map_tensors, tensors_in

# These launch no kernel.
ALLOCATORS = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
# These do not read their first argument, but only take its shape or overwrite it.
IGNORE_FIRST = ALLOCATORS | {
    *("zeros_like", "ones_like", "full_like", "rand_like", "randn_like", "randint_like"),
    *("new_zeros", "new_ones", "new_full", "fill_", "zero_", "copy_", "normal_", "uniform_", "random_", "bernoulli_"),
    *("_foreach_copy_", "_foreach_zero_"),
}
# These read no more of their first argument than they return.
GATHERS = {"embedding", "index", "index_select", "gather", "take", "nll_loss_forward"}
# These change no more of their first argument than they are given.
SCATTERS = {"index_put_", "_index_put_impl_", "index_add_", "index_copy_", "scatter_", "scatter_add_"}


@dataclass(frozen=True)
class Result:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    offset: int
    source: int | None  # the input that it is, or is a view of
    is_source: bool


@dataclass(frozen=True)
class Outline:
    structure: Any  # what the operator returns, with meta tensors
    results: list[Result]
    written: list[int]  # inputs
    read: list[int]
    operation: Operation | None  # None if it launches no kernel
    has_flops: bool


def signature_of(value: Any) -> object:
    """Real numbers are left out, since they decide no tensor's shape and a learning rate differs in every step."""
    if isinstance(value, Tensor):
        return value.size(), value.stride(), value.dtype, value.is_cuda
    if isinstance(value, list | tuple):
        return tuple(map(signature_of, value))
    return type(value) if isinstance(value, float | torch.Generator) else (type(value), value)


def bytes_of(tensor: Tensor) -> int:
    """A dimension that was broadcast is read once."""
    sizes = (size if stride > 0 else min(size, 1) for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return math.prod(sizes) * tensor.element_size()


def described(values: Sequence[Any]) -> Arguments:
    def entry(value: Any) -> tuple[Any, ...]:
        if isinstance(value, Tensor):
            return None, list(value.shape), f"Tensor({str(value.dtype).removeprefix('torch.')})"
        if isinstance(value, list | tuple) and any(isinstance(each, Tensor) for each in value):
            return tuple(zip(*map(entry, value), strict=True))
        is_whole = all(isinstance(each, int) for each in (value if isinstance(value, list | tuple) else [value]))
        return value if is_whole else None, [], type(value).__name__

    columns = zip(*map(entry, values), strict=True)
    return Arguments(*(json.dumps(column, separators=(",", ":")) for column in columns))


def by_name(operator: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Every argument in the order of the schema, with its default if it was left out."""
    return {
        each.name: args[index] if index < len(args) else kwargs.get(each.name, each.default_value)
        for index, each in enumerate(operator._schema.arguments)
    }


def traffic_of(name: str, read: list[Tensor], written: list[Tensor], made: list[Tensor]) -> int:
    sizes = [bytes_of(tensor) for tensor in read]
    output = sum(map(bytes_of, written + made))
    if name in GATHERS:
        sizes[0] = min(sizes[0], output)
    if name in SCATTERS:
        sizes[0] = output = min(output, sum(sizes[1:]))
    if name == "nll_loss_backward":
        sizes[1] = 0
    return sum(sizes) + output


def allows_tf32(name: str) -> bool:
    backend = torch.backends.cudnn.conv if name.startswith("convolution") else torch.backends.cuda.matmul
    return bool(backend.fp32_precision == "tf32")


def result_of(output: Tensor, inputs: list[Tensor]) -> Result:
    storages = [each.untyped_storage()._cdata for each in inputs]
    address = output.untyped_storage()._cdata
    source = storages.index(address) if address in storages else None
    is_source = source is not None and output is inputs[source]
    return Result(tuple(output.shape), output.stride(), output.dtype, int(output.storage_offset()), source, is_source)


def outline_of(operator: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], structure: Any = None) -> Outline:
    """`structure` is what the operator returns, if its shapes depend on values and are already known."""
    name = name_of(operator)
    args, kwargs = map_tensors(on_meta, (tuple(args), kwargs))
    if "device" in kwargs:
        kwargs["device"] = "meta"
    if "generator" in kwargs:
        kwargs["generator"] = None
    if structure is None:
        structure = run_on_meta(operator, args, kwargs)
    inputs = list(tensors_in([*args, *kwargs.values()]))
    outputs = list(tensors_in([structure]))
    results = [result_of(output, inputs) for output in outputs]

    index_of = {id(tensor): index for index, tensor in enumerate(inputs)}
    named = by_name(operator, args, kwargs)
    read: list[int] = []
    written: list[int] = []
    for position, argument in enumerate(operator._schema.arguments):
        indices = [index_of[id(tensor)] for tensor in tensors_in([named[argument.name]])]
        # A fused optimizer writes its gradients only to unscale them.
        is_untouched = argument.name == "grads" and named.get("grad_scale") is None
        if argument.alias_info is not None and argument.alias_info.is_write and not is_untouched:
            written += indices
        if not argument.is_out and not (position == 0 and name in IGNORE_FIRST):
            read += indices

    made = [output for output, result in zip(outputs, results, strict=True) if result.source is None]
    count_flops = flop_registry.get(operator.overloadpacket)
    operation = None
    if name not in ALLOCATORS and any(tensor.numel() > 0 for tensor in made + [inputs[index] for index in written]):
        traffic = traffic_of(name, [inputs[index] for index in read], [inputs[index] for index in written], made)
        attributes: list[tuple[str, int | str]] = [("tensor_size", traffic)]
        if count_flops is not None and "attention" not in name:
            attributes += [("num_ops", count_flops(*args, **kwargs, out_val=structure))]
            attributes += [("allows_tf32", allows_tf32(name))]
        operation = Operation(
            operator._schema.name, Kind.COMPUTE, tuple(attributes), described(list(named.values())), described(outputs)
        )
    return Outline(structure, results, written, read, operation, count_flops is not None)
