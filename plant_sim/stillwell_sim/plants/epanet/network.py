"""What an EPANET file describes, as plain data that can pass between processes."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

DISTRICTS = 6


class Node(NamedTuple):
    name: str
    kind: Literal["junction", "reservoir", "tank"]
    x: float
    y: float
    demand: float
    depth: float  # a tank's, when it is full


class Link(NamedTuple):
    name: str
    kind: Literal["pipe", "pump", "valve"]
    start: int
    end: int
    check: bool  # it has a check valve, and so cannot be shut
    regulates: bool = False  # it is a valve that works to a setting


@dataclass(frozen=True)
class Network:
    """Nodes and links are numbered from 0."""

    nodes: tuple[Node, ...]
    links: tuple[Link, ...]
    controls: tuple[tuple[int | None, int], ...]  # the node that each control or rule watches, and a link that it moves

    @cached_property
    def at(self) -> list[list[int]]:
        """The links at each node."""
        found: list[list[int]] = [[] for _ in self.nodes]
        for k, link in enumerate(self.links):
            found[link.start].append(k)
            found[link.end].append(k)
        return found

    @cached_property
    def districts(self) -> list[int]:
        """Each node's. They are strips from west to east, with as many nodes each."""
        ranks = {k: rank for rank, k in enumerate(sorted(range(len(self.nodes)), key=lambda k: self.nodes[k].x))}
        return [ranks[k] * DISTRICTS // len(self.nodes) for k in range(len(self.nodes))]

    def hops(self, starts: Iterable[int]) -> dict[int, int]:
        """To every node that can be reached, nearest first."""
        found = dict.fromkeys(starts, 0)
        waiting = deque(found)
        while waiting:
            node = waiting.popleft()
            for other in (end for k in self.at[node] for end in self.links[k][2:4] if end not in found):
                found[other] = found[node] + 1
                waiting.append(other)
        return found

    def number(self, name: str, of_link: bool) -> int:
        """Raises ValueError if there is none of that name."""
        names = [each.name for each in (self.links if of_link else self.nodes)]
        if name not in names:
            raise ValueError(f"the network has no {'link' if of_link else 'node'} {name!r}")
        return names.index(name)
