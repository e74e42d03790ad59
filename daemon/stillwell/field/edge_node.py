"""What is known of one Sparkplug edge node, from its births, data and deaths. It has no I/O and no clock."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from stillwell.core.values import Status
from stillwell.wire.sparkplug import REBIRTH, SESSION, Message, Metric, number

WILL_S = 300.0  # after a birth, for which the will of the session before it may still come
MOST_METRICS = 200_000
Key = tuple[str, str]  # a device, which is empty for the node itself, and a metric


class Value(NamedTuple):
    number: float
    status: Status
    time: float | None = None


UNKNOWN = Value(math.nan, Status.LOST)


@dataclass
class EdgeNode:
    values: dict[Key, Value] = field(default_factory=dict)
    born: bool = False  # and no message has been missed since
    dead: bool = False
    _names: dict[tuple[str, int], str] = field(default_factory=dict)  # by device and alias
    _types: dict[Key, int] = field(default_factory=dict)
    _seq: int | None = None
    _sessions: list[int] = field(default_factory=list)  # the bdSeq of each birth on its present connection
    _born_at: float = -math.inf
    _asked: bool = False  # for a rebirth, by anyone

    def value(self, key: Key) -> Value:
        return UNKNOWN if self.dead else self.values.get(key, UNKNOWN)

    def miss(self) -> list[Key]:
        """Any value may have changed meanwhile, and a birth may have given the aliases to other metrics."""
        self.born, self._seq, self._names = False, None, {}
        return self._forget(None)

    def _forget(self, device: str | None) -> list[Key]:
        gone = [key for key in self.values if device in (None, key[0])]
        for key in gone:
            del self.values[key]
        return gone

    def hear(self, kind: str, device: str, message: Message, now_s: float) -> list[Key]:
        """Gives the metrics whose values this changes."""
        if kind == "NCMD":
            self._asked |= bool(message.find(REBIRTH))
        if kind == "NDEATH":
            self.dead |= self._is_own_death(message.find(SESSION), now_s)
            return list(self.values) if self.dead else []
        if kind not in ("NBIRTH", "NDATA", "DBIRTH", "DDATA", "DDEATH"):
            return []
        if kind == "NBIRTH":
            changed, session = self.miss(), message.find(SESSION)
            self._sessions = self._sessions[-9:] if self._asked and not self.dead else []
            self._sessions += [session] if isinstance(session, int) else []
            self.born, self._born_at, self._asked, self._types = True, now_s, False, {}
        elif self._seq is not None and message.seq not in (None, (self._seq + 1) % 256):
            changed = self.miss()
        else:
            changed = list(self.values) if self.dead else []  # it goes on where it was, so that death was another's
        self.dead, self._seq = False, message.seq
        if kind in ("DBIRTH", "DDEATH"):
            self._names = {key: name for key, name in self._names.items() if key[0] != device}
            changed += self._forget(device)
        if kind != "DDEATH":
            changed += filter(None, [self._store(device, metric, kind.endswith("BIRTH")) for metric in message.metrics])
        return changed

    def _is_own_death(self, session: float | None, now_s: float) -> bool:
        """Some publishers omit bdSeq, and some raise it without a new connection. So only an earlier one, soon after a
        birth that nobody asked for, is the late will of a session that has been replaced."""
        if not isinstance(session, int) or not self._sessions or session in self._sessions:
            return True
        return (self._sessions[-1] - session) % 256 > 128 or now_s > self._born_at + WILL_S

    def _store(self, device: str, metric: Metric, birth: bool) -> Key | None:
        name = metric.name or (None if metric.alias is None else self._names.get((device, metric.alias)))
        if name is None or len(self._names) + len(self._types) + len(self.values) > 3 * MOST_METRICS:
            return None
        if birth and metric.alias is not None:
            self._names[device, metric.alias] = name
        key = device, name + metric.member
        if metric.datatype:
            self._types[key] = metric.datatype
        if metric.historical:
            return None
        value = None if metric.raw is None else number(metric.raw, self._types.get(key, 0))
        status = metric.status or (Status.MISSING if value is None else Status.OK)
        self.values[key] = Value(math.nan if value is None or status else value, status, metric.time)
        return key
