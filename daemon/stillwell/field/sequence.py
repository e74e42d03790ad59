"""Puts one edge node's messages back in order, as a Sparkplug host must. It has no I/O and no clock."""

import math
from collections import deque
from enum import Enum, auto
from typing import NamedTuple

from stillwell.wire.sparkplug import Message

REORDER_S, LATEST_S = 2.0, 300.0  # for which a missing message is awaited; and a late or repeated one is known for that
NUMBERS, NEAR = 256, 16  # values of seq; how far from its place a message may turn up
MOST_WAITING = NUMBERS // 2


class Heard(NamedTuple):
    kind: str
    device: str  # empty for the node itself
    message: Message
    arrival_s: float  # on a clock that is never set
    time: float  # of its arrival, since 1970
    fingerprint: int  # of its topic and its bytes
    is_late: bool = False  # a birth that had been given up: its aliases count, but not its values


class Gap(Enum):
    """Messages that have been given up for lost."""

    DATA = auto()
    BIRTH = auto()  # the node's may have been among them


def _before(first: Heard, second: Heard) -> bool:
    """By the node's own clock."""
    return (first.message.time or math.inf) < (second.message.time or -math.inf)


def _lately(marks: deque[tuple[int, float]], mark: int, now_s: float) -> bool:
    return any(each == mark and now_s < at_s + LATEST_S for each, at_s in marks)


class Sequence:
    """Its methods give what to act on now, in order."""

    def __init__(self) -> None:
        self.waiting: list[Heard] = []
        self._last: Heard | None = None
        self._birth: Heard | None = None
        self._ended: int | None = None  # the last seq before that birth
        # Fingerprints, and values of seq, each with its moment.
        self._seen = deque[tuple[int, float]](maxlen=MOST_WAITING)
        self._given_up = deque[tuple[int, float]](maxlen=MOST_WAITING)

    def _ahead(self, heard: Heard) -> int:
        """The messages that are missing before it."""
        if not self._last:
            return NUMBERS
        last, seq = self._last.message.seq, heard.message.seq
        return 0 if last is None or seq is None else (seq - last - 1) % NUMBERS

    def _was_given_up(self, heard: Heard) -> bool:
        if not self._last or not self._ahead(heard) or _before(self._last, heard):
            return False
        return _lately(self._given_up, heard.message.seq or 0, heard.arrival_s)

    def _is_of_last_session(self, heard: Heard) -> bool:
        """It was overtaken by the birth that ended that."""
        birth, seq = self._birth, heard.message.seq
        if not birth or self._ended is None or seq is None or heard.kind.endswith("BIRTH"):
            return False
        is_soon = heard.arrival_s < birth.arrival_s + (LATEST_S if self._ahead(heard) else REORDER_S)
        return is_soon and _before(heard, birth) and (seq - self._ended + NEAR) % NUMBERS < 2 * NEAR

    def add(self, heard: Heard) -> list[Heard | Gap]:
        if heard.message.time and heard.message.seq is not None:  # or nothing tells it from a new one
            if _lately(self._seen, heard.fingerprint, heard.arrival_s) or self._is_of_last_session(heard):
                return []
            self._seen.append((heard.fingerprint, heard.arrival_s))
            if self._was_given_up(heard):
                return [heard._replace(is_late=True)] if heard.kind.endswith("BIRTH") else []
        if heard.kind == "NBIRTH":  # of those that wait, only the ones that overtook it are of its session
            early = (each for each in self.waiting if 0 < (each.message.seq or 0) < NEAR and not _before(each, heard))
            self.waiting, self._ended = list(early), self._last.message.seq if self._last else None
            self._last = self._birth = heard
            self._given_up.clear()
            return [heard, *self.due(heard.arrival_s)]
        self.waiting.append(heard)
        return self.due(heard.arrival_s)

    def due(self, now_s: float) -> list[Heard | Gap]:
        ready: list[Heard | Gap] = []
        while self.waiting:
            first, oldest, last = min(self.waiting, key=self._ahead), self.waiting[0], self._last
            if missing := self._ahead(first):
                is_stuck = missing == NUMBERS - 1 and last and _before(last, first)  # its seq never rises
                if now_s < oldest.arrival_s + REORDER_S and len(self.waiting) < MOST_WAITING and not is_stuck:
                    break
                if last and last.arrival_s > oldest.arrival_s and self._ahead(oldest) > MOST_WAITING:
                    del self.waiting[0]  # the others have gone on without it
                    continue
                seq = first.message.seq or 0
                self._given_up.extend(((seq - k) % NUMBERS, now_s) for k in range(1, min(missing, NEAR) + 1))
                ready.append(Gap.BIRTH if missing >= max(seq, NEAR) and not is_stuck else Gap.DATA)
            self.waiting.remove(first)
            ready.append(first)
            self._last = first
        return ready
