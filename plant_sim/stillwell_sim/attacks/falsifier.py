"""Applies a scenario's attacks to the emulator's readings as the scans go by."""

from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from stillwell.core.model import Floats, Mask
from stillwell.errors import listing
from stillwell.storage.bundle import Bundle
from stillwell_sim.attacks.kinds import Attack, Generator, Indices, Kind, recording
from stillwell_sim.plants.plant import Random
from stillwell_sim.scenario import AttackSpec

TAPE_SCANS = 10_000  # the longest replay
USUAL_SIZE = 10  # noise units
USUAL_SPAN = {Kind.RAMP: 300, Kind.OSCILLATION: 100, Kind.REPLAY: 200}  # scans


@dataclass
class Planned:
    spec: AttackSpec
    attack: Attack
    start: int  # scans
    end: float


class Falsifier:
    def __init__(self, bundle: Bundle, rng: Random) -> None:
        self._bundle, self._model, self._rng = bundle, bundle.model, rng
        self._unit = np.append(bundle.model.unit, np.ones(len(bundle.model.inputs)) / USUAL_SIZE)
        self._past: deque[Floats] = deque(maxlen=TAPE_SCANS + 1)
        self._waiting: list[Planned] = []
        self.planned: list[Planned] = []
        self.scan = 0

    def add(self, spec: AttackSpec) -> Planned:
        """Its times count from the present scan. Raises ValueError if it does not fit the plant."""
        period = self._model.period_s
        start = self.scan + round(spec.start_s / period)
        end = start + max(round(spec.duration_s / period), 1) if spec.duration_s else float("inf")
        planned = Planned(spec, self._build(spec), start, end)
        self.planned.append(planned)
        self._waiting.append(planned)
        return planned

    def stop(self) -> None:
        for planned in self._waiting:
            planned.end = min(planned.end, self.scan)

    def names(self, planned: Planned) -> list[str]:
        return [self._model.tags[i] for i in planned.attack.sensors]

    def _build(self, spec: AttackSpec) -> Attack:
        model, kind = self._model, spec.kind
        sensors = _find(spec.sensors, model.tags, "tag")
        span = max(round(spec.span_s / model.period_s), 1) if spec.span_s else USUAL_SPAN.get(kind, 1)
        if kind is Kind.REPLAY and span > TAPE_SCANS:
            raise ValueError(f"a replay can be at most {TAPE_SCANS} scans long")
        if kind is Kind.GENERATED:
            sensors = _find(spec.sensors, model.sensors, "sensor")
            generator = Generator.checked(self._bundle.generator(), len(model.sensors))
            return generator.attack(sensors, len(model.sensors), self._rng, 1 if spec.size is None else spec.size)
        if kind is Kind.COORDINATED:
            effect = model.sight[:, _find(spec.states, model.states, "state")].sum(axis=1)
            sensors = _find(spec.sensors, model.sensors, "sensor") if spec.sensors else np.flatnonzero(effect)
            if blind := [model.sensors[i] for i in sensors if not effect[i]] or list(spec.states) * (not len(sensors)):
                raise ValueError(f"a lie about {listing(spec.states)} changes no reading of {listing(blind)}")
            usual = USUAL_SIZE * (self._unit[sensors] / np.abs(effect[sensors])).min()
            return Attack(kind, sensors, effect[sensors] * (usual if spec.size is None else spec.size), span)
        sizes = np.full(len(sensors), 0.2) if kind is Kind.SCALE else USUAL_SIZE * self._unit[sensors]
        return Attack(kind, sensors, sizes if spec.size is None else np.full(len(sensors), spec.size), span)

    def forge(self, honest: Floats) -> tuple[Floats, Mask]:
        """This scan's values as the RTUs report them, and which of them are under attack."""
        self._past.append(honest)
        values, attacked = honest.copy(), np.zeros(len(honest), bool)
        self._waiting = [planned for planned in self._waiting if planned.end > self.scan]
        for planned in self._waiting:
            if planned.start > self.scan:
                continue
            sensors, kind = planned.attack.sensors, planned.attack.kind
            if planned.start == self.scan and kind in (Kind.FREEZE, Kind.REPLAY):
                earlier = list(self._past)[: -1 if kind is Kind.REPLAY and self.scan else None]
                past = np.array(earlier[-planned.attack.span :])[:, sensors]
                planned.attack = replace(planned.attack, tape=recording(kind, past, planned.attack.span))
            age = np.array([self.scan - planned.start])
            values[sensors], attacked[sensors] = (planned.attack.forge(values[None, sensors], age, self._rng)[0], True)
        self.scan += 1
        return values, attacked


def _find(names: tuple[str, ...], known: tuple[str, ...], what: str) -> Indices:
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"there is no {what} {listing(unknown)}; there are {listing(known, 60)}")
    return np.array([known.index(name) for name in dict.fromkeys(names)], np.intp)
