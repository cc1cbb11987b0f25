"""Cuts a script's work into steps, and stops it once they repeat."""

import weakref
from collections import Counter
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook

from . import assumed
from .graph import Graph, Step
from .job import CaptureError
from .patching import wrap

MOST_STEPS = 8
# Within one step: of any one optimizer while another has not updated, and without any update.
MOST_UPDATES = 12
MOST_BACKWARD_PASSES = 4096


class StepFinder:
    """A step ends once every optimizer has updated, or in a script that has none, with its backward pass."""

    def __init__(self, graph: Graph, finish: Callable[[Step], NoReturn]) -> None:
        self.graph = graph
        self.finish = finish
        self.optimizers: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self.updates: Counter[int] = Counter()  # in this step, by optimizer
        self.backward_passes = 0
        self.depth = 0
        self.steps: list[Step] = []  # the first includes the script's set-up

    def install(self) -> None:
        register_optimizer_step_post_hook(lambda optimizer, args, kwargs: self.updated(optimizer))

        @wrap(Optimizer, "__init__")
        def note_optimizer(original: Callable[..., None], optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
            self.optimizers.add(optimizer)
            original(optimizer, *args, **kwargs)

        @wrap(torch.autograd, "backward")
        def note_backward(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
            # A checkpoint runs one backward pass within another.
            self.depth += 1
            try:
                original(*args, **kwargs)
            finally:
                self.depth -= 1
            if self.depth == 0:
                self.went_backward()

    def went_backward(self) -> None:
        self.backward_passes += 1
        if not self.optimizers:
            self.graph.assume("the script has no torch.optim optimizer, so each backward pass is taken for a step")
            self.end_step()
        elif self.backward_passes > MOST_BACKWARD_PASSES:
            raise CaptureError(
                f"no optimizer has updated in {MOST_BACKWARD_PASSES:,} backward passes; does that depend on the "
                f"assumption that {assumed.READS_AS_ONE}?"
            )

    def updated(self, optimizer: Optimizer) -> None:
        if any(weight.is_cpu for group in optimizer.param_groups for weight in group["params"][:1]):
            self.graph.assume(assumed.FREE_CPU)
        self.updates[id(optimizer)] += 1
        idle = [each for each in self.optimizers if id(each) not in self.updates]
        if idle and self.updates[id(optimizer)] == MOST_UPDATES:
            self.graph.assume(f"an optimizer that lets {MOST_UPDATES} updates of another pass is no part of a step")
            self.optimizers -= idle
        elif idle:
            return
        self.end_step()

    def end_step(self) -> None:
        self.updates.clear()
        self.backward_passes = 0
        self.steps.append(self.graph.end_step())
        if len(self.steps) > 2 and self.steps[-1].is_like(self.steps[-2]):
            self.finish(self.steps[-1])
        if len(self.steps) == MOST_STEPS:
            self.finish_unsteady()
        if len(self.steps) > 1:
            self.steps[-2].nodes.clear()

    def finish_unsteady(self) -> NoReturn:
        if len(self.steps) < 2:
            made = "only one training step" if self.steps else "no training step"
            raise CaptureError(f"the script ended after {made}; it must make at least two, and three are better")
        self.graph.assumptions[f"no two steps in a row were alike, so step {len(self.steps)} stands for all"] = ""
        self.finish(self.steps[-1])
