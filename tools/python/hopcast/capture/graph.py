"""What one rank issues to its GPU: operations on streams, what they wait for, and the memory that they take."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum

from .job import CaptureError, current_place
from .python_calls import PythonCalls

MOST_OPERATIONS = 2_000_000
# PyTorch's caching allocator hands out multiples of this many bytes.
BLOCK_BYTES = 512


class Kind(IntEnum):
    """Chakra's types of node."""

    METADATA = 1
    FROM_HOST = 2
    TO_HOST = 3
    COMPUTE = 4
    SEND = 5
    RECEIVE = 6
    COLLECTIVE = 7


@dataclass(frozen=True)
class Arguments:
    """JSON lists with an entry for each argument or result, as in PyTorch's execution traces."""

    values: str = ""
    shapes: str = ""
    types: str = ""


@dataclass(frozen=True)
class Operation:
    """What a node does. The nodes of every layer and step share a few of these."""

    name: str
    kind: Kind
    attributes: tuple[tuple[str, int | str], ...] = ()
    inputs: Arguments = Arguments()
    outputs: Arguments = Arguments()


@dataclass(slots=True)
class Node:
    id: int
    operation: Operation
    stream: int | None  # None for the host
    after: tuple[int, ...]
    # What happened to memory since the node before, its own results included: a buffer's id and its new size, in turn.
    memory: list[int]
    python_calls: int  # since the kernel before


@dataclass
class Step:
    held: dict[int, int]  # the size of each buffer as it begins
    nodes: list[Node] = field(default_factory=list)

    def is_like(self, other: "Step") -> bool:
        return [node.operation for node in self.nodes] == [node.operation for node in other.nodes]


class Graph:
    def __init__(self) -> None:
        self.step = Step({})
        self.has_stepped = False
        self.stream = 0
        # For each stream, the nodes that its next one must wait for: at most one of each stream.
        self.fronts: list[dict[int, int]] = [{}]
        self.sizes: dict[int, int] = {}
        self.allocated = 0
        self.peak = 0
        self.assumptions: dict[str, str] = {}  # with the place where each was first made
        self.groups: dict[str, tuple[str, list[int]]] = {}  # the description and the ranks of each
        self.python_calls = PythonCalls()
        self._memory: list[int] = []
        self._next_id = 1

    def new_stream(self) -> int:
        self.fronts.append({})
        return len(self.fronts) - 1

    def mark(self, stream: int) -> dict[int, int]:
        """What an event that is recorded on the stream stands for."""
        return dict(self.fronts[stream])

    def wait(self, stream: int, mark: dict[int, int]) -> None:
        front = self.fronts[stream]
        for other, node in mark.items():
            front[other] = max(node, front.get(other, 0))

    def issue(self, operation: Operation, stream: int | None = None) -> None:
        stream = self.stream if stream is None else stream
        node = self._add(operation, stream, self.fronts[stream].values())
        self.fronts[stream] = {stream: node}

    def synchronize(self, *marks: dict[int, int]) -> None:
        """The host waits."""
        waiting = Operation("synchronize", Kind.COMPUTE, (("is_cpu_op", True),))
        self._add(waiting, None, {node for mark in marks for node in mark.values()})

    def resize(self, buffer: int, size: int) -> None:
        size = -(-size // BLOCK_BYTES) * BLOCK_BYTES
        self.allocated += size - self.sizes.pop(buffer, 0)
        self.peak = max(self.peak, self.allocated)
        if size > 0:
            self.sizes[buffer] = size
        self._memory += (buffer, size)

    def assume(self, sentence: str) -> None:
        if sentence not in self.assumptions:
            self.assumptions[sentence] = current_place()

    def end_step(self) -> Step:
        step, self.step = self.step, Step(dict(self.sizes))
        self.has_stepped = True
        # Counting slows Python down, so the script's set-up is spared.
        self.python_calls.start()
        self._memory = []
        return step

    def _add(self, operation: Operation, stream: int | None, after: Iterable[int]) -> int:
        if len(self.step.nodes) == MOST_OPERATIONS:
            raise CaptureError(f"no step has ended within the limit of {MOST_OPERATIONS:,} operations")
        memory, self._memory = self._memory, []
        is_kernel = operation.kind is Kind.COMPUTE and stream is not None
        calls = self.python_calls.take() if is_kernel else 0
        self.step.nodes.append(Node(self._next_id, operation, stream, tuple(sorted(after)), memory, calls))
        self._next_id += 1
        return self._next_id - 1
