"""Tells when one tag's messages come from several devices in turn, each of which would pass for the others."""

from collections import deque
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from stillwell.config.tags import spelt

KEYS = frozenset(spell(key) for key in ("id", "name", "tag") for spell in (str.lower, str.upper, str.title))
REMEMBERED, SETTLED = 200, 1000  # changes of a key; messages without one, after which they are forgotten
SHORTEST_COUNTER = 16  # values in a cycle; fewer are devices numbered in a row
LARGEST_COUNT, MOST_DEVICES = 4, 100  # by which a counter rises, if other topics share it; values that are "a few"


@dataclass
class _Key:
    values: deque[str] = field(default_factory=lambda: deque(maxlen=REMEMBERED))  # each differs from the one before
    run: int = 0  # messages with the last of them
    alternates: bool = False

    def add(self, value: str) -> bool:
        """Tells whether it breaks a run, as the first message from another device does."""
        if self.values and value == self.values[-1]:
            self.run += 1
            if self.run > SETTLED:
                self.values, self.alternates = deque([value], REMEMBERED), False
            return False
        breaks, self.run = self.run > 2, 1
        returns = value in self.values
        self.values.append(value)
        if returns:
            distinct = len(set(self.values))
            steps = [int(b) - int(a) for a, b in pairwise(self.values) if a.isdecimal() and b.isdecimal()]
            rises = sum(0 < step <= LARGEST_COUNT for step in steps) > 0.8 * len(self.values)
            counts = distinct > MOST_DEVICES or (distinct >= SHORTEST_COUNTER and rises)
            self.alternates = len(self.values) - distinct >= max(2, len(self.values) / 4) and not counts
        return breaks


class Senders:
    def __init__(self) -> None:
        self._keys: dict[tuple[int, str], _Key] = {}
        self.fault = ""

    def admits(self, steps: list[Any]) -> bool:
        """Give it what the tag's path passed through in each message."""
        stranger = False
        for depth, step in enumerate(steps):
            for key in KEYS.intersection(step) if isinstance(step, dict) else ():
                if not isinstance(step[key], dict | list):
                    stranger |= self._keys.setdefault((depth, key), _Key()).add(spelt(step[key])[:100])
        turns = [key for (_, key), each in self._keys.items() if each.alternates]
        self.fault = (
            f"its messages alternate among values of {turns[0]!r}; add where = {{ {turns[0]} = ... }}" if turns else ""
        )
        return not (stranger or turns)
