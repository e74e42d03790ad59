"""What is known of one Sparkplug edge node, from its births, data and deaths. It has no I/O and no clock."""

import math
from collections import defaultdict
from typing import NamedTuple

from stillwell.core.values import Status
from stillwell.field.sequence import NUMBERS, REORDER_S, Gap, Heard
from stillwell.wire.sparkplug import MOST_METRICS, REBIRTH, SESSION, Metric, number

WILL_S = 300.0  # after a birth, for which the will of the session before it may still come
ANSWER_S = 10.0  # in which a birth answers a request for one
DOUBT_S = 60.0  # in which a node must speak, after a death that may have been its own
LONGEST_NAME = 500
Key = tuple[str, str]  # a device, which is empty for the node itself, and a metric
CAUSES = {
    Status.MISSING: "its metric is null, or is no number",
    Status.FAULT: "its metric's quality is bad, or it is not finite",
    Status.UNCERTAIN: "its metric's quality is uncertain",
}
UNTIMELY = "its metric's time is over max_skew_s from now, so it is not live"


class Value(NamedTuple):
    number: float
    status: Status
    time: float | None = None
    cause: str = ""  # for which it is not live


UNKNOWN = Value(math.nan, Status.LOST)


class EdgeNode:
    """Its methods give the metrics whose values they change."""

    def __init__(self, max_skew_s: float) -> None:
        self.values: dict[Key, Value] = {}
        self.born = self.dead = False
        self.missed = False  # a message, since its birth
        self.devices = set[str]()  # that have been born, and have not died
        self._offset_s = math.inf  # of its clock at its birth, from ours that is never set
        self._max_skew_s = max_skew_s
        self._names: dict[tuple[str, str, int], str] = {}  # by device, template and alias
        self._types: dict[Key, int] = {}
        self._members = defaultdict[Key, set[Key]](set)  # of each template
        self._sessions: list[int] = []  # the bdSeq of each birth on its present connection
        self._owed: list[int] = []  # and of the connection before, whose will has not come
        self._born_at = self._died_at = -math.inf
        self._doubted_until = math.inf
        self._asked_at = -math.inf  # for a rebirth, by anyone
        self._early_will: tuple[float | None, float] = None, -math.inf  # a bdSeq that no birth had, and its moment
        self._birth_time: float | None = None

    def value(self, key: Key) -> Value:
        return UNKNOWN if self.dead else self.values.get(key, UNKNOWN)

    def miss(self, gap: Gap) -> list[Key]:
        """Any value may have changed meanwhile. The aliases last, unless it may have been born again."""
        changed = self.forget() if self.dead or gap is Gap.BIRTH else self._lose(None)
        self.missed = True
        return changed

    def forget(self) -> list[Key]:
        """A birth may have been missed, and have given the aliases to other metrics."""
        self.born, self.missed, self._names = False, False, {}
        return self._lose(None)

    def _lose(self, device: str | None) -> list[Key]:
        gone = [key for key in self.values if device in (None, key[0])]
        for key in gone:
            del self.values[key]
        return gone

    def wait(self, now_s: float) -> list[Key]:
        return self._die(now_s) if now_s > self._doubted_until else []

    def _die(self, now_s: float) -> list[Key]:
        self.dead, self._died_at, self._doubted_until = True, now_s, math.inf
        return list(self.values)

    def overhear_command(self, heard: Heard) -> None:
        if heard.message.find(REBIRTH):
            self._asked_at = heard.arrival_s

    def hear_death(self, heard: Heard) -> list[Key]:
        """Some publishers omit bdSeq, some raise it by one on the same connection, and some restart it at a reboot.

        So only soon after a birth that nobody asked for can a death be the late will of the connection before.
        """
        session, now_s = heard.message.find(SESSION), heard.arrival_s
        if session is not None and session not in self._sessions + self._owed:
            self._early_will = session, now_s
        if not isinstance(session, int) or not self._sessions or now_s > self._born_at + WILL_S:
            return self._die(now_s)
        is_own, is_owed = session in self._sessions, session in self._owed
        self._owed = [] if is_owed else self._owed
        if not is_owed and (is_own or session == (self._sessions[-1] + 1) % NUMBERS):
            return self._die(now_s)
        is_earlier = (self._sessions[-1] - session) % NUMBERS < NUMBERS / 2
        if is_own or not (is_owed or is_earlier):
            self._doubted_until = min(self._doubted_until, now_s + DOUBT_S)
        return []

    def hear(self, heard: Heard) -> list[Key]:
        """A birth, data or a device's death, in its place in the sequence."""
        kind, device, changed = heard.kind, heard.device, list[Key]()
        if kind == "NBIRTH":
            changed = self._be_born(heard)
        elif self.dead and heard.arrival_s > self._died_at + REORDER_S:  # so that death was another's
            self.dead, changed = False, list(self.values)
        if heard.arrival_s > self._doubted_until - DOUBT_S + REORDER_S:
            self._doubted_until = math.inf
        if kind in ("DBIRTH", "DDEATH"):
            self._names = {key: name for key, name in self._names.items() if key[0] != device}
            self.devices = self.devices | {device} if kind == "DBIRTH" else self.devices - {device}
            changed += self._lose(device)
        if kind != "DDEATH":  # of several values of one metric, the newest counts
            for metric in sorted(heard.message.metrics, key=lambda each: each.time or math.inf):
                changed += self._store(heard, metric)
        if heard.is_late:
            self._lose(device)
            self.missed = True
        return changed

    def _be_born(self, heard: Heard) -> list[Key]:
        changed, session = self.forget(), heard.message.find(SESSION)
        if self.dead or heard.arrival_s > self._asked_at + ANSWER_S:
            self._sessions, self._owed = [], [] if self.dead else self._sessions
        self._sessions = self._sessions[-9:] + ([session] if isinstance(session, int) else [])
        self.born, self._born_at, self.devices = True, heard.arrival_s, {""}
        self.dead, self._asked_at, self._birth_time = False, -math.inf, heard.message.time
        self._offset_s, self._doubted_until = (heard.message.time or heard.time) - heard.arrival_s, math.inf
        if session == self._early_will[0] and heard.arrival_s < self._early_will[1] + REORDER_S:
            self._doubted_until = heard.arrival_s + DOUBT_S  # its will may have overtaken it
        self._types.clear()
        self._members.clear()
        return changed

    def _named(self, device: str, metric: Metric, is_birth: bool) -> list[str]:
        """Each template that it is in, from the outermost, and then itself; as far as they are known."""
        path = list[str]()
        for name, alias in metric.path:
            above = path[-1] if path else ""
            whole = f"{above}/{name}" if above and name else name or self._names.get((device, above, alias or 0))
            if not whole or len(whole) > LONGEST_NAME or (not name and alias is None):
                break
            if is_birth and alias is not None:
                self._names[device, above, alias] = whole
                self._names.setdefault((device, "", alias), whole)  # a member may be sent by its alias alone
            path.append(whole)
        return path

    def _store(self, heard: Heard, metric: Metric) -> list[Key]:
        if len(self._names) + len(self._types) + len(self.values) + len(self._members) > 4 * MOST_METRICS:
            return []
        device, is_birth = heard.device, heard.kind.endswith("BIRTH")
        if not (keys := [(device, name) for name in self._named(device, metric, is_birth)]):
            return []
        key, is_known = keys[-1], len(keys) == len(metric.path)
        for template in keys[:-1]:
            self._members[template].add(key)
        if metric.datatype and is_known:
            self._types[key] = metric.datatype
        if metric.historical or self._is_outdated(heard, metric, self.values.get(key, UNKNOWN)):
            return []
        value = number(metric.raw, self._types.get(key, 0)) if metric.raw is not None and is_known else None
        if status := metric.status or (Status.MISSING if value is None else Status.OK):
            changed = [key, *self._members.get(key, ())]  # what holds of a template holds of all that is in it
            self.values |= dict.fromkeys(changed, Value(math.nan, status, metric.time, CAUSES[status]))
            return changed
        assert value is not None
        self.values[key] = Value(
            value, status, metric.time, "" if is_birth or self._timely(heard, metric) else UNTIMELY
        )
        return [key]

    def _is_outdated(self, heard: Heard, metric: Metric, held: Value) -> bool:
        """It is from a little before the value that is held, and not because the node's clock was set back."""
        if not (metric.time and held.time and heard.message.time):
            return False
        return metric.time < held.time <= heard.message.time and self._timely(heard, metric)

    def _timely(self, heard: Heard, metric: Metric) -> bool:
        """By our clock, or by the node's as it was at its birth."""
        is_stuck = metric.time == heard.message.time == self._birth_time
        time = heard.time if is_stuck else metric.time or heard.time
        return min(abs(time - heard.time), abs(time - heard.arrival_s - self._offset_s)) <= self._max_skew_s
