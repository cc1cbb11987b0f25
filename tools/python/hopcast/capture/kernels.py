"""The choices of kernel that PyTorch makes in its CUDA library, which a capture does not have or cannot ask."""

from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten
# Each is one kernel on a GPU. A build without CUDA would split it into several.
FUSED_ON_CUDA = ("_fused_rms_norm", "silu_backward", "mish_backward")
WIDEST_FUSED_HEAD = 256


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """In the order of PyTorch 2.11 on an H100, among the kernels that the script has left enabled."""
    enabled = torch.backends.cuda
    is_batched = query.dim() == 4
    suits_tensor_cores = is_batched and query.element_size() == 2 and query.shape[-1] <= WIDEST_FUSED_HEAD
    needs_backward = torch.is_grad_enabled() and any(each.requires_grad for each in (query, key, value))
    if attn_mask is not None and attn_mask.dtype is torch.bool:
        zero, blocked = (torch.scalar_tensor(each, dtype=query.dtype, device=query.device) for each in (0, -torch.inf))
        attn_mask = torch.where(attn_mask, zero, blocked)
    operands = query, key, value
    if suits_tensor_cores and enabled.cudnn_sdp_enabled():
        cudnn = aten._scaled_dot_product_cudnn_attention
        return cudnn(*operands, attn_mask, needs_backward, dropout_p, is_causal, scale=scale)[0]
    if suits_tensor_cores and attn_mask is None and enabled.flash_sdp_enabled():
        return aten._scaled_dot_product_flash_attention(*operands, dropout_p, is_causal, scale=scale)[0]
    if is_batched and query.shape[1] == key.shape[1] and enabled.mem_efficient_sdp_enabled():
        bias = None if attn_mask is None else attn_mask.expand(*query.shape[:3], key.shape[2])
        efficient = aten._scaled_dot_product_efficient_attention
        return efficient(*operands, bias, needs_backward, dropout_p, is_causal, scale=scale)[0]
    unfused = aten._scaled_dot_product_attention_math
    return unfused(*operands, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa)[0]


def never_called(*args: Any, **kwargs: Any) -> None:
    raise NotImplementedError("a GPU's kernel was called outside the thread that is being captured")


def choose_kernels(library: torch.library.Library) -> None:
    # Recurrent layers would call into cuDNN itself.
    torch.backends.cudnn.enabled = False
    for key in ("AutogradCUDA", "CUDA"):
        library.impl("scaled_dot_product_attention", attention, key)
    for name in FUSED_ON_CUDA:
        if not torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", "CUDA"):
            library.impl(name, never_called, "CUDA")
