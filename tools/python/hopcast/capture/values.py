"""Works out the values of small tensors, since they can decide the script's branches and other tensors' shapes."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import _disable_current_modes

from . import assumed
from .graph import Graph
from .job import CaptureError
from .meta import name_of, on_meta
from .shapes import ALLOCATORS, Outline, by_name
from .tensors import MOST_REAL_NUMBERS, MOST_WHOLE_NUMBERS, Tensors, is_real, map_tensors, tensors_in

aten = torch.ops.aten


class Values:
    def __init__(self, graph: Graph, tensors: Tensors) -> None:
        self.graph = graph
        self.tensors = tensors

    def install(self, library: torch.library.Library) -> None:
        """torch.tensor([x, y]) reads GPU tensors where no dispatch mode sees it."""
        item = aten._local_scalar_dense.default

        def read_unseen(tensor: Tensor) -> Any:
            with _disable_current_modes():
                return self.read(item, (tensor,), {}, [tensor])

        with warnings.catch_warnings():
            # A build with CUDA warns that its own kernel is replaced.
            warnings.simplefilter("ignore")
            library.impl(item, read_unseen, "CUDA", allow_override=True)

    def read(self, operator: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], inputs: list[Tensor]) -> Any:
        """For an operator such as item(), which returns a Python value."""
        self.reach_host(inputs, assumed.READS_AS_ONE)
        is_known = all(map(self.tensors.has_values, inputs))
        return (
            self.compute(operator, args, kwargs) if is_known or operator is aten._local_scalar_dense.default else True
        )

    def shaped_result(
        self, operator: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], inputs: list[Tensor]
    ) -> Any:
        """What the operator returns, as meta tensors, if values decide its shape. Otherwise None."""
        if torch.Tag.dynamic_output_shape not in operator.tags or kwargs.get("output_size") is not None:
            return None
        if operator is aten.index.Tensor:
            return self.masked_index(args[0], args[1])
        if operator is aten.masked_select.default:
            shape = torch.broadcast_shapes(args[0].shape, args[1].shape)
            return on_meta(args[0]).new_empty(int(self.mask(args[1]).expand(shape).sum()))
        if operator is aten.nonzero.default:
            return on_meta(self.mask(args[0]).nonzero())
        if not all(map(self.tensors.has_values, inputs)):
            raise CaptureError(
                f"the shape that {operator} returns depends on values that only a real run has; use an operator "
                "whose shape is fixed"
            )
        self.reach_host(inputs, "")
        return map_tensors(on_meta, self.compute(operator, args, kwargs))

    def follow(
        self,
        operator: OpOverload,
        outline: Outline,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        inputs: list[Tensor],
        outputs: list[Tensor],
    ) -> None:
        """Gives values to what the operator returned or wrote, or takes away those that are no longer known."""
        name = name_of(operator)
        read = [inputs[index] for index in outline.read]
        written = [inputs[index] for index in outline.written]
        made = [output for output, result in zip(outputs, outline.results, strict=True) if result.source is None]
        # GradScaler would skip every update if this left its flag unknown.
        if name == "_amp_foreach_non_finite_check_and_unscale_" or not made + written:
            return
        if "grouped_mm" in name:
            self.graph.assume(assumed.EVEN_GROUPS)
        assumption = self.tensors.assumption_of(read)
        is_known = all(map(self.tensors.has_values, read))
        if self.tensors.buffer_of((made + written)[0]) is None:
            self.note(read, assumed.READS_AS_ONE)
        if not is_known and self.is_small_test(read, made):
            is_known, assumption = True, assumed.READS_AS_ONE
        if is_known and not outline.has_flops and self.is_worth_computing(operator, read, made + written):
            if name in ALLOCATORS:
                return self.tensors.set_values(made[0], torch.zeros((), device="cpu"))
            return self.compute_into(operator, outline, args, kwargs, made, written, assumption)
        for tensor in written:
            self.tensors.set_values(tensor, None)
        if not is_known and made and made[0].dtype is torch.bool:
            self.guess_mask(operator, args, kwargs, made[0])
        elif not is_known and made and made[-1].numel() <= MOST_WHOLE_NUMBERS and not is_real(made[-1].dtype):
            if guess := assumed.assumed_result(name, by_name(operator, args, kwargs), outputs):
                self.tensors.set_values(*guess)

    def guess_mask(self, operator: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], mask: Tensor) -> None:
        """Takes the mask as it would be for one number, 1. So nothing is a NaN, and some scores are over zero."""

        def sample(tensor: Tensor) -> Tensor:
            buffer = self.tensors.buffer_of(tensor)
            return torch.tensor([buffer is None or buffer.is_mostly_true], device="cpu").to(tensor.dtype)

        buffer = self.tensors.buffer_of(mask)
        if name_of(operator) in ("any", "all"):
            self.tensors.set_values(mask, sample(args[0])[0].bool(), assumed.READS_AS_ONE)
        elif torch.Tag.pointwise in operator.tags and buffer is not None:
            buffer.is_mostly_true = bool(self.on_host(operator, *map_tensors(sample, (tuple(args), kwargs))))

    def is_small_test(self, read: list[Tensor], made: list[Tensor]) -> bool:
        """As of whether the loss is finite."""
        return len(made) == 1 and made[0].dtype is torch.bool and all(each.numel() == 1 for each in read)

    def is_worth_computing(self, operator: OpOverload, read: list[Tensor], targets: list[Tensor]) -> bool:
        # Uniform numbers are mostly drawn to make masks, and real numbers that come from whole ones to count.
        decides_shapes = name_of(operator) in ("rand", "rand_like") or any(not is_real(each.dtype) for each in read)
        is_noise = torch.Tag.nondeterministic_seeded in operator.tags and not decides_shapes
        for target in targets:
            if is_real(target.dtype) and (is_noise or target.element_size() == 1):
                return False
            most = MOST_WHOLE_NUMBERS if decides_shapes or not is_real(target.dtype) else MOST_REAL_NUMBERS
            if target.numel() > most:
                return False
        return True

    def compute_into(
        self,
        operator: OpOverload,
        outline: Outline,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        made: list[Tensor],
        written: list[Tensor],
        assumption: str | None,
    ) -> None:
        args, kwargs = map_tensors(self.copy_on_host, (tuple(args), kwargs))
        results: list[Tensor | None] = [None] * len(made + written)
        try:
            returned = tensors_in([self.on_host(operator, args, kwargs)])
            inputs = list(tensors_in([*args, *kwargs.values()]))
            results = [each for each, result in zip(returned, outline.results, strict=True) if result.source is None]
            results += [inputs[index] for index in outline.written]
        except NotImplementedError:
            # The CPU has no such kernel, so the values stay unknown.
            pass
        for target, result in zip(made + written, results, strict=True):
            self.tensors.set_values(
                target, result if result is not None and result.shape == target.shape else None, assumption
            )

    def copy_on_host(self, tensor: Tensor) -> Tensor:
        if self.tensors.has_values(tensor):
            return self.tensors.values_of(tensor).clone()
        ones = torch.ones((), dtype=tensor.dtype, device="cpu").expand(tensor.shape)
        return ones.clone() if tensor.numel() <= MOST_WHOLE_NUMBERS else ones

    def compute(self, operator: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return self.on_host(operator, *map_tensors(self.copy_on_host, (tuple(args), kwargs)))

    @staticmethod
    def on_host(operator: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        # Only CUDA counts whole numbers.
        if operator is aten.histc.default:
            return operator(args[0].double(), *args[1:]).to(args[0].dtype)
        return operator(*args, **({**kwargs, "device": "cpu"} if "device" in kwargs else kwargs))

    def masked_index(self, source: Tensor, indices: Sequence[Tensor | None]) -> Tensor | None:
        if not any(index is not None and index.dtype is torch.bool for index in indices):
            return None
        positions: list[Tensor | None] = []
        for index in indices:
            is_mask = index is not None and index.dtype is torch.bool
            positions += self.mask(index).nonzero().unbind(1) if index is not None and is_mask else [index]
        result: Tensor = aten.index.Tensor(on_meta(source), map_tensors(on_meta, positions))
        return result

    def mask(self, tensor: Tensor) -> Tensor:
        self.reach_host([tensor], assumed.FULL_MASK)
        return self.copy_on_host(tensor)

    def reach_host(self, tensors: list[Tensor], if_unknown: str) -> None:
        self.note(tensors, if_unknown)
        if any(tensor.is_cuda for tensor in tensors):
            self.graph.synchronize(self.graph.mark(self.graph.stream))

    def note(self, tensors: list[Tensor], if_unknown: str) -> None:
        """An assumption is worth telling only once the host acts on it."""
        assumption = self.tensors.assumption_of(tensors) if all(map(self.tensors.has_values, tensors)) else if_unknown
        if assumption == assumed.READS_AS_ONE and not any(tensor.is_cuda for tensor in tensors):
            assumption = assumed.UNFILLED
        if assumption:
            self.graph.assume(assumption)
