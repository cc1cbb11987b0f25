"""Records collectives, sends and receives, on the streams that NCCL's process group would use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._ops import OpOverload

from . import assumed
from .graph import Graph, Kind, Operation
from .job import CaptureError
from .mailbox import Channel, Mailbox, Values
from .meta import name_of, on_meta
from .process_groups import Completion, Work, group_named
from .shapes import by_name, described
from .tensors import Tensors, is_real, map_tensors, tensors_in

# Chakra's `comm_type` of each.
COMM_TYPES = {
    "all_reduce": 0,
    "reduce": 1,
    "all_gather": 2,
    "gather": 3,
    "scatter": 4,
    "broadcast": 5,
    "all_to_all": 6,
    "reduce_scatter": 7,
    "barrier": 9,
}
# The letters that an operator's name begins with, once its underscores are gone. The first that fits counts.
STEMS = {
    **{kind.replace("_", ""): kind for kind in sorted(COMM_TYPES, key=len, reverse=True)},
    "sharddimalltoall": "all_to_all",
    "monitoredbarrier": "barrier",
    "send": "send",
    "recv": "receive",
    "isend": "send",
    "irecv": "receive",
    "waittensor": "wait",
}


@dataclass
class Call:
    kind: str
    group: dist.ProcessGroup
    inputs: list[Tensor]
    outputs: list[Tensor]
    arguments: dict[str, Any]
    deliveries: list[Callable[[], None]] = field(default_factory=list)

    def named_rank(self) -> int:
        """The root or the peer, as a rank of the whole job."""
        in_group = next((self.arguments[key] for key in ("root_rank", "src", "dst") if key in self.arguments), None)
        if in_group is None:
            raise CaptureError("a receive from any rank cannot be captured; name its source")
        return int(dist.get_global_rank(self.group, in_group))

    def size(self) -> int:
        """Chakra counts a rank's input."""
        sent, received = (
            sum(each.numel() * each.element_size() for each in side) for side in (self.inputs, self.outputs)
        )
        if self.kind == "scatter":
            return received * int(self.group.size())
        return max(sent, received) if self.kind == "all_to_all" else sent

    def sums(self) -> bool:
        reduction = self.arguments["reduce_op"]
        return bool(reduction == "sum" if isinstance(reduction, str) else reduction.op() == int(dist.ReduceOp.SUM))


def kind_of(operator: OpOverload) -> str | None:
    letters = name_of(operator).replace("_", "")
    return next((kind for stem, kind in STEMS.items() if letters.startswith(stem)), None)


class Collectives:
    def __init__(self, graph: Graph, tensors: Tensors, mailbox: Mailbox, rank: int) -> None:
        self.graph = graph
        self.tensors = tensors
        self.mailbox = mailbox
        self.rank = rank
        self.streams: dict[tuple[str, str, int], int] = {}
        self.works: list[Work] = []  # C++ holds them, but does not keep their Python halves alive

    @staticmethod
    def knows(operator: OpOverload) -> bool:
        return kind_of(operator) is not None

    def call(self, operator: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        kind = kind_of(operator)
        assert kind is not None
        for buffer in map(self.tensors.buffer_of, tensors_in(args)):
            if buffer is not None and buffer.await_arrival is not None:
                buffer.await_arrival()
        if kind == "wait":
            return args[0]
        arguments = by_name(operator, args, kwargs)
        if operator.namespace == "c10d":
            return self.call_in_place(operator, kind, arguments)
        result = self.functional_result(operator, args, kwargs)
        group = group_named(arguments["group_name"])
        self.start(Call(kind, group, list(tensors_in(args[:1])), list(tensors_in([result])), arguments), operator)
        return result

    def call_in_place(self, operator: OpOverload, kind: str, arguments: dict[str, Any]) -> Any:
        """Its tensors come before its group: the outputs and then the inputs, or one list that is both."""
        given = list(arguments.values())[: list(arguments).index("process_group")]
        group = dist.ProcessGroup.unbox(arguments["process_group"])
        call = Call(kind, group, list(tensors_in(given[-1:])), list(tensors_in(given[:1])), arguments)
        work = Work(self.start(call, operator))
        self.works.append(work)
        returns = len(operator._schema.returns)
        return None if returns == 0 else work.boxed() if returns == 1 else (given[0], work.boxed())

    def functional_result(self, operator: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if "out" in kwargs or name_of(operator).endswith("_") or kind_of(operator) in ("send", "receive"):
            return kwargs.get("out", args[0])
        is_on_gpu = next(tensors_in(args)).is_cuda

        def make(like: Tensor) -> Tensor:
            return self.tensors.make(like.shape, like.stride(), like.dtype, is_on_gpu)

        return map_tensors(make, operator(*map_tensors(on_meta, tuple(args)), **kwargs))

    def start(self, call: Call, operator: OpOverload) -> Completion:
        name = self.name_of_group(call.group)
        self.pass_values(call, name)
        is_on_gpu = call.outputs[0].is_cuda if call.outputs else call.inputs[0].is_cuda
        is_message = call.kind in ("send", "receive")
        stream = self.graph.stream
        if is_message or call.arguments.get("async_op", True):
            lane = (name, call.kind, call.named_rank()) if is_message else (name, "", 0)
            if lane not in self.streams:
                self.streams[lane] = self.graph.new_stream()
            stream = self.streams[lane]
            self.graph.wait(stream, self.graph.mark(self.graph.stream))
        if call.group.size() > 1 and (is_on_gpu or call.kind == "barrier"):
            self.graph.issue(self.operation_of(call, name, operator), stream)
        if call.kind == "barrier":
            self.graph.synchronize(self.graph.mark(stream))

        # The process group holds a collective's tensors until it is waited for.
        held = [] if is_message else [tensor.untyped_storage() for tensor in call.inputs]
        completion = Completion(self.graph, self.tensors, stream, held, call.deliveries)
        if stream == self.graph.stream:
            completion.wait()
        elif call.kind != "send":
            completion.guard(call.outputs)
        return completion

    def name_of_group(self, group: dist.ProcessGroup) -> str:
        name = str(group.group_name)
        if name not in self.graph.groups:
            self.graph.groups[name] = group.group_desc, dist.get_process_group_ranks(group)
        return name

    @staticmethod
    def operation_of(call: Call, group: str, operator: OpOverload) -> Operation:
        attributes: list[tuple[str, int | str]] = [("pg_name", group), ("comm_size", call.size())]
        if call.kind in COMM_TYPES:
            kind = Kind.COLLECTIVE
            attributes.append(("comm_type", COMM_TYPES[call.kind]))
        else:
            kind = Kind.SEND if call.kind == "send" else Kind.RECEIVE
            attributes.append(("comm_dst" if call.kind == "send" else "comm_src", call.named_rank()))
        return Operation(
            operator._schema.name, kind, tuple(attributes), described(call.inputs[:1]), described(call.outputs[:1])
        )

    def pass_values(self, call: Call, group: str) -> None:
        if call.kind in ("send", "receive"):
            peer = call.named_rank()
            self.mailbox.meet(peer)
            self.by_mail(call, Channel(group, *((self.rank, peer) if call.kind == "send" else (peer, self.rank))))
        elif call.kind == "broadcast":
            self.by_mail(call, Channel(group, call.named_rank(), None))
        elif call.kind != "barrier":
            self.from_alike_ranks(call)

    def by_mail(self, call: Call, channel: Channel) -> None:
        for source, target in zip(call.inputs, call.outputs, strict=True):
            is_known = self.tensors.has_values(source)
            own = self.tensors.values_of(source) if is_known and call.kind != "receive" else None
            if target is not source or own is None:
                self.tensors.set_values(target, own)
            if is_real(source.dtype):
                continue
            if channel.sender == self.rank:
                self.mailbox.post(channel, None if own is None else own.flatten().tolist())
            else:
                call.deliveries.append(self.delivery(self.mailbox.expect(channel), target))

    def delivery(self, fetch: Callable[[], Values], target: Tensor) -> Callable[[], None]:
        def deliver() -> None:
            values = fetch()
            if values is not None:
                self.tensors.set_values(
                    target, torch.tensor(values, dtype=target.dtype, device="cpu").view(target.shape)
                )

        return deliver

    def from_alike_ranks(self, call: Call) -> None:
        """Every member is taken to hold what this rank does."""
        if not call.inputs or not all(map(self.tensors.has_values, call.inputs)):
            for output in call.outputs:
                self.tensors.set_values(output, None)
            return
        size, own = call.group.size(), call.group.rank()
        values = torch.cat([self.tensors.values_of(each).flatten() for each in call.inputs])
        if call.kind in ("reduce_scatter", "all_to_all", "scatter"):
            splits = list(call.arguments.get("input_split_sizes") or [])
            rows = values.view(sum(splits), -1) if sum(splits) > 0 else values
            values = (rows.split(splits) if sum(splits) > 0 else rows.tensor_split(size))[own].flatten()
        if "reduce" in call.kind and call.sums():
            values = values * size
        sizes = [output.numel() for output in call.outputs]
        copies = 1 if "reduce" in call.kind or call.kind == "scatter" else size
        # The parts of a coalesced call do not line up, and uneven parts cannot all be this rank's.
        is_coalesced = (
            len(call.inputs) > 1
            and len(call.inputs) == len(call.outputs)
            and call.kind in ("all_gather", "reduce_scatter")
        )
        is_simple = not is_coalesced and sum(sizes) == values.numel() * copies
        assumption = self.tensors.assumption_of(call.inputs) or (assumed.RANKS_ALIKE if size > 1 else None)
        parts = values.repeat(copies).split(sizes) if is_simple else [None] * len(sizes)
        for output, part in zip(call.outputs, parts, strict=True):
            self.tensors.set_values(output, None if part is None else part.view(output.shape), assumption)
