"""What a rank's process and the launcher tell each other.

Ranks send each other shapes and pickled objects as whole numbers, so those really have to arrive. Floating-point
tensors never do, which lets the ranks run without waiting for each other.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import NamedTuple

# A tensor's elements in order, or None if they are not known.
Values = list[int] | None


class Channel(NamedTuple):
    group: str
    sender: int
    receiver: int | None  # None for a broadcast


@dataclass
class Meet:
    peer: int


@dataclass
class Post:
    channel: Channel
    values: Values


@dataclass
class Fetch:
    channel: Channel
    index: int


@dataclass
class Ended:
    error: str | None


class Mailbox:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.peers: set[int] = set()
        self.expected: Counter[Channel] = Counter()

    def meet(self, peer: int) -> None:
        if peer not in self.peers:
            self.peers.add(peer)
            self.connection.send(Meet(peer))

    def post(self, channel: Channel, values: Values) -> None:
        self.connection.send(Post(channel, values))

    def expect(self, channel: Channel) -> Callable[[], Values]:
        """Claims the channel's next message. The function that it returns waits for it."""
        request = Fetch(channel, self.expected[channel])
        self.expected[channel] += 1

        def fetch() -> Values:
            self.connection.send(request)
            values: Values = self.connection.recv()
            return values

        return fetch

    def end(self, error: str | None) -> None:
        self.connection.send(Ended(error))
