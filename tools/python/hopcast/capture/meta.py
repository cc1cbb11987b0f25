"""Runs an operator on the meta device, and gives what CUDA would where that device does not."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from .tensors import map_tensors

# The operators of SyncBatchNorm, with how many results each has for every channel. The others keep their input's shape.
STATISTICS = {"batch_norm_stats": 2, "batch_norm_gather_stats_with_counts": 2, "batch_norm_backward_reduce": 4}
NORMALISATIONS = ("batch_norm_elemt", "batch_norm_backward_elemt")


def name_of(operator: OpOverload) -> str:
    return str(operator._schema.name).partition("::")[2]


def on_meta(tensor: Tensor) -> Tensor:
    return torch.empty_strided(tensor.size(), tensor.stride(), dtype=tensor.dtype, device="meta")


def has_channels_last(tensor: Tensor) -> bool:
    return tensor.dim() == 4 and tensor.is_contiguous(memory_format=torch.channels_last) and not tensor.is_contiguous()


def with_channels_last(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.dim() == 4 else tensor


def run_on_meta(operator: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    name = name_of(operator)
    if name in STATISTICS:
        return tuple(args[0].new_empty(args[0].shape[1], dtype=torch.float32) for _ in range(STATISTICS[name]))
    if name in NORMALISATIONS:
        return torch.empty_like(args[0])
    # CUDA takes any precision for this, but the meta device only bf16.
    if name == "_grouped_mm" and args[0].dtype is not torch.bfloat16:
        return operator(args[0].bfloat16(), args[1].bfloat16(), *args[2:3]).to(args[0].dtype)
    result = operator(*args, **kwargs)
    # cuDNN keeps the layout of its input or its weights.
    operands = {"convolution": args[:2], "convolution_backward": args[1:3]}.get(name, ())
    return map_tensors(with_channels_last, result) if any(map(has_channels_last, operands)) else result
