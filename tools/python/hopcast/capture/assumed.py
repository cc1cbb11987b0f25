"""Values that stand in for those that only a real run would know. Each has the sentence that tells the user."""

from typing import Any

import torch
from torch import Tensor

READS_AS_ONE = "a number that is read from the GPU, such as the loss, is 1 and finite"
EVEN_CHOICES = "a top-k or an argmax picks every choice equally often, so experts are evenly loaded"
EVEN_GROUPS = "the groups of a grouped matrix product are of one size, so experts are evenly loaded"
SORTED = "a sort leaves its input in order, with each row beginning one place further on"
FULL_MASK = "a mask that depends on the data selects every element"
UNFILLED = "a large tensor that was made on the host, and was not filled in, holds ones"
FREE_CPU = "work on the CPU takes no time"
RANKS_ALIKE = "the other ranks hold the same counts and sizes as the captured one"

# The place among its results of each operator's indices.
CHOOSERS = {"topk": 1, "max": 1, "min": 1, "argmax": 0, "argmin": 0}


def even_choices(indices: Tensor, dim: int, choices: int) -> Tensor:
    """Deals the choices out in turn. Rows that each take them all, as in a sort, begin at different ones."""
    rows_last = indices.movedim(dim, -1).shape
    places = torch.arange(indices.numel(), device="cpu")
    if rows_last[-1] == choices:
        places = places + places // choices
    return (places % choices).view(rows_last).movedim(-1, dim)


def assumed_result(name: str, arguments: dict[str, Any], outputs: list[Tensor]) -> tuple[Tensor, Tensor, str] | None:
    """For an operator whose input is unknown: one of its outputs, the values for that, and the assumption."""
    if name not in ("sort", *CHOOSERS) or arguments.get("dim") is None or arguments["self"].dim() == 0:
        return None
    indices = outputs[CHOOSERS.get(name, 1)]
    dim = arguments["dim"]
    choices = arguments["self"].shape[dim]
    shape = torch.empty(indices.shape, device="meta")
    if shape.dim() < arguments["self"].dim():
        shape = shape.unsqueeze(dim)
    return indices, even_choices(shape, dim, choices).reshape(indices.shape), SORTED if name == "sort" else EVEN_CHOICES
