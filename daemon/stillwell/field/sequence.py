"""Puts one edge node's messages back in order, as a Sparkplug host must. It has no I/O and no clock."""

import math
from collections import deque
from typing import NamedTuple

from stillwell.wire.sparkplug import Message

REORDER_S = 2.0  # for which a message that is missing is awaited
NUMBERS, NEAR = 256, 16  # values of seq; how far from its place a message may turn up beside a birth
MOST_WAITING = NUMBERS // 2


class Heard(NamedTuple):
    kind: str
    device: str  # empty for the node itself
    message: Message
    arrival_s: float  # on a clock that is never set
    time: float  # of its arrival, since 1970
    fingerprint: int  # of its topic and its bytes


def _before(first: Heard, second: Heard) -> bool:
    """By the node's own clock."""
    return (first.message.time or math.inf) < (second.message.time or -math.inf)


class Sequence:
    """It gives the messages to act on, with None where some have been given up for lost."""

    def __init__(self) -> None:
        self.waiting: list[Heard] = []
        self._last: Heard | None = None
        self._birth: Heard | None = None
        self._ended: int | None = None  # the last seq before that birth
        self._seen = deque[int](maxlen=MOST_WAITING)
        self._given_up = deque[int](maxlen=MOST_WAITING)

    def _ahead(self, heard: Heard) -> int:
        """The messages that are missing before it."""
        if not self._last:
            return NUMBERS
        last, seq = self._last.message.seq, heard.message.seq
        return 0 if last is None or seq is None else (seq - last - 1) % NUMBERS

    def _is_old(self, heard: Heard) -> bool:
        """It is a repeat, or has come after it was given up, or after the birth that ended its session."""
        seq, birth = heard.message.seq, self._birth
        if not (heard.message.time and self._last and seq is not None):
            return False
        if heard.fingerprint in self._seen:
            return True
        if heard.kind.endswith("BIRTH") and seq not in self._given_up:
            return False
        if self._ahead(heard) and seq in self._given_up and not _before(self._last, heard):
            return heard.kind != "NBIRTH"
        if birth and self._ended is not None and heard.arrival_s < birth.arrival_s + REORDER_S:
            return _before(heard, birth) and (seq - self._ended + NEAR) % NUMBERS < 2 * NEAR
        return False

    def add(self, heard: Heard) -> list[Heard | None]:
        if self._is_old(heard):
            return []
        self._seen.append(heard.fingerprint)
        if heard.kind == "NBIRTH":  # of those that wait, only the ones that overtook it are of its session
            early = (each for each in self.waiting if 0 < (each.message.seq or 0) < NEAR and not _before(each, heard))
            self.waiting, self._ended = list(early), self._last.message.seq if self._last else None
            self._last = self._birth = heard
            self._given_up.clear()
            return [heard, *self.due(heard.arrival_s)]
        self.waiting.append(heard)
        return self.due(heard.arrival_s)

    def due(self, now_s: float) -> list[Heard | None]:
        ready: list[Heard | None] = []
        while self.waiting:
            first, oldest = min(self.waiting, key=self._ahead), self.waiting[0]
            if missing := self._ahead(first):
                is_stuck = missing == NUMBERS - 1 and self._last and _before(self._last, first)  # its seq never rises
                if now_s < oldest.arrival_s + REORDER_S and len(self.waiting) < MOST_WAITING and not is_stuck:
                    break
                if self._last and self._last.arrival_s > oldest.arrival_s and self._ahead(oldest) > MOST_WAITING:
                    del self.waiting[0]  # the others have gone on without it
                    continue
                self._given_up.extend(
                    ((first.message.seq or 0) - k) % NUMBERS for k in range(min(missing, NEAR), 0, -1)
                )
                ready.append(None)
            self.waiting.remove(first)
            ready.append(first)
            self._last = first
        return ready

    def end(self) -> None:
        """The node has died, so its next birth is no repeat."""
        self._seen.clear()
