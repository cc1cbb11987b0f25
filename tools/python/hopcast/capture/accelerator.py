"""Makes PyTorch's C++ core accept tensors that are on "cuda", in a build that has no CUDA or sees no GPU.

Tensors that really say "cuda" get CUDA's rules for autocast, dropout and optimizers. But autograd then asks for a
device guard, and checks that CUDA is the build's accelerator. PyTorch lets Python answer both only for a vendor's own
device, so the two answers are put in place through ctypes. A test of the result follows at once.
"""

import ctypes
from typing import Any

import torch

from .job import CaptureError
from .patching import replace, returning

# Values of c10::DeviceType.
CUDA = 1
PRIVATE_USE = 20
# Places in the table of virtual functions of at::AcceleratorHooksInterface, after its two destructors.
IS_BUILT = 2
HAS_PRIMARY_CONTEXT = 4
# More than at::CUDAHooksInterface has. Before them come the offset and the type of the object.
VIRTUAL_FUNCTIONS = 128
HEADER = 2
POINTER_BYTES = ctypes.sizeof(ctypes.c_void_p)


def install_device_guard() -> object:
    class Guard(torch._C._acc.DeviceGuard):
        def type_(self) -> Any:
            return torch._C._autograd.DeviceType.CUDA

    guard = Guard()
    torch._C._acc.register_python_privateuseone_device_guard(guard)
    guards = ctypes.c_void_p * (PRIVATE_USE + 1)
    registry = guards.in_dll(ctypes.CDLL("libc10.so"), "_ZN3c104impl26device_guard_impl_registryE")
    registry[CUDA] = registry[PRIVATE_USE]
    return guard


def install_hooks() -> object:
    get_cuda_hooks = ctypes.CDLL("libtorch_cpu.so")["_ZN2at6detail12getCUDAHooksEv"]
    get_cuda_hooks.restype = ctypes.POINTER(ctypes.c_void_p)
    hooks = get_cuda_hooks()
    table = (ctypes.c_void_p * (HEADER + VIRTUAL_FUNCTIONS))()
    ctypes.memmove(table, hooks[0] - HEADER * POINTER_BYTES, ctypes.sizeof(table))
    yes = ctypes.CFUNCTYPE(ctypes.c_bool)(lambda: True)
    for function in (IS_BUILT, HAS_PRIMARY_CONTEXT):
        table[HEADER + function] = ctypes.cast(yes, ctypes.c_void_p)
    hooks[0] = ctypes.addressof(table) + HEADER * POINTER_BYTES
    return table, yes


def accept_cuda() -> object:
    """Returns what must be kept alive for as long as PyTorch is used."""
    refusal = f"PyTorch {torch.__version__} cannot be captured; use 2.10 or later, on Linux"
    try:
        kept = install_device_guard(), install_hooks()
    except (AttributeError, OSError, ValueError) as error:
        raise CaptureError(refusal) from error
    if torch.accelerator.current_accelerator() != torch.device("cuda"):
        raise CaptureError(refusal)
    replace(torch.cuda, _lazy_init=returning(None))
    replace(torch._subclasses.fake_tensor, init_gpu_context=returning(None))
    # torch.tensor(data, device="cuda") then makes its tensor on the host, and moves it by an operator.
    torch._C._set_only_lift_cpu_tensors(True)
    torch.autograd.set_multithreading_enabled(False)
    return kept
