"""Compares what the daemon published with what the emulator did."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import numpy as np

from stillwell.core.alarms import clear_delay
from stillwell.core.model import Floats
from stillwell.core.values import ATTACK_ALARMS, AlarmKind
from stillwell.detectors.given.linear import LinearModel
from stillwell.errors import listing
from stillwell.service.display import LEAST_CLEAR_DELAY
from stillwell.units import DAY_S
from stillwell.wire.messages import Message
from stillwell_sim.attacks.falsifier import Falsifier, Planned
from stillwell_sim.field.emulator import Emulator
from stillwell_sim.field.faults import affected
from stillwell_sim.plants.process import Scan
from stillwell_sim.scenario import FaultSpec

RECOVERY_S = 5.0  # of real time, or three samples if that is longer
SETTLING_S = DAY_S
RECENT_SCANS = 2000


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    detail: str
    seconds: float | None = None  # the delay of a detection or a recovery


@dataclass
class _Recovery:
    fault: FaultSpec
    tags: set[str]
    end: int
    done: int | None = None


@dataclass
class _Sums:
    """Over the attacked scans: errors in the critical outputs."""

    count: int = 0
    squares: dict[str, float] = field(default_factory=lambda: {"value": 0.0, "unprotected": 0.0})
    scans: int = 0
    shift: Floats | float = 0


class Referee:
    def __init__(self, emulator: Emulator) -> None:
        self._emulator, self._model = emulator, emulator.model
        model = emulator.model
        self._critical = model.critical if isinstance(model, LinearModel) else np.ones((1, len(model.states)))
        process, period = emulator.process, emulator.model.period_s
        self._patience = max(RECOVERY_S / emulator.timeline.period_s, 3)
        self._recoveries = [
            _Recovery(fault, set(affected(fault, emulator.layout)), math.ceil(fault.end_s / period))
            for fault in process.scenario.fault
            if fault.end_s / period < process.length
        ]
        self._waiting = sorted(self._recoveries, key=lambda recovery: recovery.end)
        self._events: dict[int, tuple[int, Message]] = {}
        # A network's plant really is upset by these, and by controls that are lied to, and takes a while to settle.
        timed = (*process.scenario.event, *process.scenario.takeover, *process.scenario.attack) if process.town else ()
        self._upsets = [(each.start_s / period, (each.end_s + SETTLING_S) / period) for each in timed]
        self._recent: dict[int, Scan] = {}
        self._sums, self._judged = _Sums(), 0

    def scanned(self, scan: Scan) -> None:
        self._recent[scan.number] = scan
        self._recent.pop(scan.number - RECENT_SCANS, None)
        if scan.attacked.any():
            self._sums.scans += 1
            self._sums.shift += self._critical @ (scan.state - scan.target)

    def heard(self, kind: str, message: Message) -> None:
        if kind == "status" or not self._recent:
            return
        number = self._emulator.scan_at(message["time"])
        if number >= self._emulator.process.length:  # the plant has stopped, and a server that goes on is frozen
            return
        if kind == "alarm":
            self._events[message["id"]] = number, message
            return
        if message["quality"] == "unavailable" or not (scan := self._recent.get(number)):
            return
        self._judged += 1
        for recovery in self._waiting:
            if recovery.end > number:
                break
            if not recovery.tags & {*message["missing"], *message["uncertain"]}:
                recovery.done = number
                self._waiting = [other for other in self._waiting if other is not recovery]
        if scan.attacked.any():
            self._sums.count += 1
            for key in self._sums.squares:
                estimate = np.array([message["states"][state][key] for state in self._model.states], float)
                self._sums.squares[key] += float(np.sum((self._critical @ (estimate - scan.state)) ** 2))

    def _alarms(self, kinds: Collection[str]) -> list[tuple[int, float, Message]]:
        """Each state of these alarms, from its scan until the next event of its kind."""
        spans, until = [], dict[str, float]()
        for _, (number, event) in sorted(self._events.items(), reverse=True):
            if event["alarm"] in kinds and event["event"] != "cleared":
                spans.append((number, until.get(event["alarm"], math.inf), event))
            until[event["alarm"]] = number
        return spans[::-1]

    def _attack(self, planned: Planned, alarms: list[tuple[int, float, Message]]) -> Check:
        spec, period = planned.spec, self._model.period_s
        tags = self._emulator.process.falsifier.names(planned)
        name = f"{spec.kind} attack on {'the copy of ' * spec.shown}{listing(tags)} at {spec.start_s:g} s"
        last = min(planned.end, planned.start + (spec.within_s or math.inf) / period)
        during = [(a, e) for a, b, e in alarms if a <= last and b > planned.start]
        if not during:
            return Check(name, spec.expect == "nothing", "no alarm")
        named = {tag["name"]: number for number, event in reversed(during) for tag in event["tags"]}
        # An alarm that stood before, or that something else changed, says nothing of how soon this was seen.
        news = [a for a, e in during if e["event"] == "raised"] + [named[tag] for tag in tags if tag in named]
        first = min(((number - planned.start) * period for number in news if number >= planned.start), default=None)
        alarm = "an alarm stood already" if first is None else f"alarm after {first:g} s"
        if missed := [tag for tag in tags if tag not in named]:
            return Check(name, spec.expect != "named", f"{alarm}; not named: {listing(missed)}", first)
        if (everyone := (max(named[tag] for tag in tags) - planned.start) * period) < 0:
            return Check(name, True, "all were named already")
        return Check(name, True, f"{alarm}, all named after {everyone:g} s", everyone)

    def _in_town(self) -> Iterator[Check]:
        """A takeover must raise an alarm, and an honest event must accuse nobody."""
        scenario, falsifier = self._emulator.process.scenario, self._emulator.process.falsifier
        alarms, period = self._alarms(ATTACK_ALARMS), self._model.period_s

        def during(start_s: float, end_s: float) -> list[tuple[float, Message]]:
            return [(a * period - start_s, e) for a, b, e in alarms if a * period <= end_s and b * period > start_s]

        def how_soon(what: str, found: list[tuple[float, Message]]) -> str:
            return f"{what} after {found[0][0]:g} s" if found[0][0] >= 0 else f"{what} stood already"

        for each in scenario.takeover:
            name, found = f"takeover of {each.link} at {each.start_s:g} s", during(each.start_s, each.end_s)
            detail = how_soon("alarm", found) if found else "no alarm"
            yield Check(name, bool(found) or each.expect == "nothing", detail, max(found[0][0], 0) if found else None)
        liars = {tag for planned in falsifier.planned for tag in falsifier.names(planned)}
        for event in scenario.event:
            found = during(event.start_s, event.end_s)
            named = sorted({tag["name"] for _, each in found for tag in each["tags"]} - liars)
            detail = f"accused {listing(named)}" if named else how_soon("a mismatch", found) if found else "no alarm"
            yield Check(f"{event.kind} at {event.at or 'all nodes'} at {event.start_s:g} s", not named, detail)

    def _recovery(self, recovery: _Recovery) -> Check:
        fault = recovery.fault
        name = " ".join([fault.kind, "fault", *(["on", on] if (on := fault.device or listing(fault.tags)) else [])])
        name += f" at {fault.start_s:g} s"
        if recovery.done is None:
            return Check(name, False, "its tags had not come back by the end")
        seconds = (recovery.done - recovery.end) * self._emulator.timeline.period_s
        return Check(
            name, recovery.done - recovery.end <= self._patience, f"recovered {seconds:.3g} s after its end", seconds
        )

    def _wrong(self, falsifier: Falsifier, alarms: list[tuple[int, float, Message]]) -> tuple[list[str], set[str]]:
        """The alarms that no attack explains, and the honest tags that any names."""
        period, delay = self._model.period_s, clear_delay(self._model)
        delay = max(delay, LEAST_CLEAR_DELAY) if falsifier is self._emulator.process.hmi else delay
        false, blamed = [], set[str]()
        for number, _, event in alarms:
            causes = [planned for planned in falsifier.planned if planned.start <= number <= planned.end + 3 * delay]
            # An alarm may outlast its attack, but must not be raised afresh once that is over.
            excused = event["alarm"] == AlarmKind.PROCESS_MISMATCH and any(a <= number <= b for a, b in self._upsets)
            if event["event"] == "raised" and not (excused or any(number <= p.end + 2 * delay for p in causes)):
                false.append(f"{event['alarm']} at {number * period:g} s")
            blamed |= {tag["name"] for tag in event["tags"]} - {tag for p in causes for tag in falsifier.names(p)}
        return false, blamed

    def checks(self) -> list[Check]:
        process, attacks, false, blamed = self._emulator.process, list[Check](), list[str](), set[str]()
        for falsifier, kinds in ((process.falsifier, ATTACK_ALARMS), (process.hmi, [AlarmKind.DISPLAY_MISMATCH])):
            alarms = self._alarms(kinds)
            attacks += [self._attack(planned, alarms) for planned in falsifier.planned]
            more_false, more_blamed = self._wrong(falsifier, alarms)
            false, blamed = false + more_false, blamed | more_blamed
        return [
            Check(
                "the daemon gave estimates", self._judged > 0, f"for {self._judged} of {process.falsifier.scan} scans"
            ),
            *attacks,
            *self._in_town(),
            *map(self._recovery, self._recoveries),
            Check("no false attack alarm", not false, listing(false)),
            Check("no honest sensor named", not blamed, listing(sorted(blamed))),
        ]

    def figures(self) -> list[str]:
        sums = self._sums
        if not sums.count or np.isnan(sums.shift).any():
            return []
        ours, theirs = (math.sqrt(total / sums.count) for total in sums.squares.values())
        return [
            f"Under attack, the RMS error in the critical outputs was {ours:.3g} ({theirs:.3g} unprotected),",
            f"and their true value lay {np.linalg.norm(sums.shift) / sums.scans:.3g} from its set-point on average.",
        ]
