"""The mix of attacks and honest mishaps that a given model's localizer is trained on. docs/method.md states it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from stillwell.core.model import Floats, Mask
from stillwell.detectors.given.linear import LinearModel
from stillwell_sim.attacks.kinds import Attack, Generator, Indices, Kind, recording
from stillwell_sim.plants.plant import Random
from stillwell_training.lessons.physics import Discriminator
from stillwell_training.lessons.sources import Run, Source

FAMILIES = {
    "none": 0.09, "offset": 0.38, "coordinated": 0.19, "generated": 0.09, "freeze": 0.07, "replay": 0.07,
    "noise": 0.04, "scale": 0.02, "actuator": 0.05,
}  # fmt: skip
LEAN_FAMILIES = {"coordinated": 0, "generated": 0.02, "actuator": 0}  # for a model with no sensors to spare
SHAPES = {"step": 0.25, "ramp": 0.4, "sine": 0.17, "square": 0.05, "wander": 0.13}
USUAL_SENSORS = 40  # a larger plant gets one attack for each this many, all in one run
BRIEF = (8, 40)  # samples
UNDER_WAY = 0.07  # share of attacks that began before the run
NOTICEABLE = 0.4  # noise units; a smaller lie is labelled safe, as it can be neither seen nor harmful
LABEL_FADE = 0.9  # per sample; a lie that passes through zero stays a lie


@dataclass
class Episode:
    run: Run
    lie: Floats  # (N, m): what was added to the readings
    safe: Mask  # (N, m): the labels


def log_uniform(rng: Random, low: float, high: float, count: int | None = None) -> Any:
    """One number, or an array of so many."""
    return np.exp(rng.uniform(np.log(low), np.log(high), count))


def pick(shares: dict[str, float], rng: Random) -> str:
    weights = np.array(list(shares.values()))
    return str(rng.choice(list(shares), p=weights / weights.sum()))


def character(values: Floats) -> tuple[Floats, Mask]:
    """Each column's standard deviation, and whether it moves slowly."""
    spread, steps = (np.ma.filled(np.ma.masked_invalid(x).std(axis=0), 0) for x in (values, np.diff(values, axis=0)))
    return spread, steps < 0.55 * spread


def response_to(model: LinearModel, which: int, change: Floats) -> Floats:
    """What a change to one input, sample by sample, adds to the readings."""
    x, before, states = np.zeros(len(model.A)), 0.0, []
    for now in change:
        x, before = model.A @ x + model.B[:, which] * before + model.B_next[:, which] * now, now
        states.append(x)
    return np.asarray(np.array(states) @ model.C.T)


class Episodes:
    def __init__(self, model: LinearModel, source: Source, generator: bytes | None) -> None:
        self.model, self._source = model, source
        self.unit = model.unit
        self._generator = Generator(generator) if generator else None
        self._physics = Discriminator.of(model) if generator else None
        self._m = m = len(model.sensors)
        self._measured = np.flatnonzero(model.sees.any(axis=0))
        # With no sensors to spare, a lie on many at once leaves nothing to learn from.
        spare = m > len(self._measured)
        self._most = max(1, round(0.55 * min(m, 2 * USUAL_SENSORS - 1)) if spare else min(m // 2, 6))
        self._spare = spare
        self._families = FAMILIES if spare else FAMILIES | LEAN_FAMILIES
        self._slowest = 500 if spare else 72  # samples in the slowest ramp

    def draw(self, length: int, rng: Random) -> Episode:
        run = self._source.run(length, rng)
        lie, active = np.zeros((len(run.values), self._m)), np.zeros((len(run.values), self._m), bool)
        for _ in range(max(self._m // USUAL_SENSORS, 1)):
            for onset, end in self._times(len(lie), rng):
                self._add(pick(self._families, rng), run, lie, active, onset, end, rng)
        run.values[:, : self._m] += lie
        safe = self._labels(lie, active)
        self._untidy(run, safe, rng)
        return Episode(run, lie, safe)

    def _times(self, length: int, rng: Random) -> Iterator[tuple[int, int]]:
        """Where each sensor is like no other, it takes many onsets to learn them all, so most attacks are brief."""
        onset = 0 if rng.random() < UNDER_WAY else int(rng.integers(length // 20, length // 3 + 1))
        if self._spare or rng.random() < 0.25:
            yield onset, length if rng.random() < 0.6 else onset + int(log_uniform(rng, 5, length - onset))
            return
        while onset < length - BRIEF[0]:
            yield onset, (end := min(onset + int(log_uniform(rng, *BRIEF)), length))
            onset = end + int(log_uniform(rng, *BRIEF))

    def _add(self, family: str, run: Run, lie: Floats, active: Mask, onset: int, end: int, rng: Random) -> None:
        readings = run.values[:, : self._m]
        if family == "actuator":
            readings[onset:] += self._actuator_fault(run, onset, end, rng)
        elif family != "none":
            self._attack(family, readings, lie, active, onset, end, rng)
            if rng.random() < 0.15:  # a second attack, unrelated to the first
                last = len(readings) if self._spare else end
                self._attack("offset", readings, lie, active, int(rng.integers(onset, last - 1)), last, rng)

    def _labels(self, lie: Floats, active: Mask) -> Mask:
        size = np.abs(np.nan_to_num(lie)) / self.unit
        for t in range(1, len(size)):
            size[t] = np.maximum(size[t], np.minimum(size[t - 1], 2) * LABEL_FADE) * active[t]
        return size < NOTICEABLE

    def _attack(
        self, family: str, readings: Floats, lie: Floats, active: Mask, onset: int, end: int, rng: Random
    ) -> None:
        count = int(rng.integers(1, self._most + 1) if rng.random() < 0.7 else rng.integers(1, 4))
        # Half the attacks crowd round a few states, where few honest sensors are left to tell the truth.
        near = self.model.sight[:, rng.choice(self._measured, 1 + count // 7)].any(axis=1) * (rng.random() < 0.5)
        spread, slow = character(readings)
        # Levels and other slow tags steer the plant, so they are what an attacker wants.
        favoured = 0.6 * near if self._spare else 0.35 * slow + 0.1 * (spread > 0)
        sensors = np.argsort(rng.random(self._m) - favoured)[:count]
        # An attack under way at start-up is already at its full size.
        age = np.arange(end - onset) + (0 if onset else self._slowest)
        if family == "offset":
            shape = pick(SHAPES, rng)
            if rng.random() < 0.7:
                added = self._shape(shape, age, rng)[:, None]
            else:
                added = np.column_stack([self._shape(shape, age, rng) for _ in sensors])
            sizes = self._sizes(sensors, rng)
            if not self._spare and rng.random() < 0.5:  # as large as the tag's own swings
                sizes = np.sign(sizes) * np.maximum(spread[sensors] * rng.uniform(0.3, 2.5), np.abs(sizes) / 4)
            added = added * sizes
        elif family == "coordinated":
            sensors, sizes = self._coordinated(rng)
            added = self._shape(pick(SHAPES, rng), age, rng)[:, None] * sizes
        else:
            past = readings[: onset + 1] if onset else readings[::-1]
            attack = self._classic(family, sensors, past, rng)
            honest = readings[onset:end, attack.sensors]
            added = attack.forge(honest, age, rng) - honest
            if family == "freeze" and rng.random() < 0.3:  # disguised by noise
                added += self.unit[sensors] * rng.standard_normal(added.shape)
        lie[onset:end, sensors] += np.nan_to_num(added)
        active[onset:end, sensors] = True

    def _sizes(self, sensors: Indices, rng: Random) -> Floats:
        largest = 40 if rng.random() < 0.85 else 2000
        signs = rng.choice([-1, 1], len(sensors))
        return np.asarray(self.unit[sensors] * log_uniform(rng, 1, largest, len(sensors)) * signs)

    def _shape(self, shape: str, age: Indices, rng: Random) -> Floats:
        """A course over time, of size about 1."""
        if shape == "ramp":
            return np.minimum((age + 1) / rng.uniform(5, self._slowest), 1)
        wave = np.sin(2 * np.pi * (age + 1) / log_uniform(rng, 8, self._slowest))
        if shape == "sine":
            return np.asarray(wave)
        if shape == "square":
            return np.where(wave >= 0, 1.0, rng.choice([0.0, -1.0]))
        if shape == "wander":
            return np.asarray(rng.standard_normal(len(age)).cumsum() / rng.uniform(3, 20) + (age[0] > 0))
        return np.ones(len(age))

    def _coordinated(self, rng: Random) -> tuple[Indices, Floats]:
        """Sensors that agree on false values of a few states; at times all that see those states."""
        C = self.model.sight
        states = rng.permutation(self._measured)[: rng.integers(1, 5)]
        sizes = rng.uniform(3, 35, len(states)) * rng.choice([-1, 1], len(states))
        shift = np.zeros(C.shape[1])
        shift[states] = (sizes[0] if rng.random() < 0.5 else sizes) / np.abs(C.T / self.unit)[states].max(axis=1)
        seeing = rng.permutation(np.flatnonzero(np.abs(C @ shift) > 1e-6 * self.unit))
        sensors = seeing[: int(np.ceil(len(seeing) * rng.uniform(0.35, 1.2)))]
        return sensors, (C @ shift)[sensors]

    def _classic(self, family: str, sensors: Indices, past: Floats, rng: Random) -> Attack:
        if family == "generated":
            return self._generated(sensors, rng)
        kind, sizes = Kind(family), self._sizes(sensors, rng)
        if kind is Kind.SCALE:
            sizes = log_uniform(rng, 0.02, 0.5, len(sensors)) * np.sign(sizes)
        span = int(log_uniform(rng, 10, 400))
        return Attack(kind, sensors, sizes, span, recording(kind, past[:, sensors], span))

    def _generated(self, sensors: Indices, rng: Random) -> Attack:
        """Step 5 of Algorithm 1: only the generator's effective attacks are kept. Others become a bias."""
        if self._generator and self._physics:
            support = np.isin(np.arange(self._m), sensors)
            windows = self._generator.windows(np.tile(support, (8, 1)), rng)
            for window in windows[self._physics.successful_sliding(windows)][:1]:
                strength = np.full(len(sensors), 1 if rng.random() < 0.7 else rng.uniform(1, 4))
                return Attack(Kind.GENERATED, sensors, strength, tape=window[:, sensors])
        return Attack(Kind.BIAS, sensors, self._sizes(sensors, rng))

    def _actuator_fault(self, run: Run, onset: int, end: int, rng: Random) -> Floats:
        """What honest sensors show when an actuator does less or more than it reports."""
        model = self.model
        if not model.inputs:
            return np.zeros((len(run.values) - onset, self._m))
        which, share = int(rng.integers(len(model.inputs))), log_uniform(rng, 0.05, 1) * rng.choice([-1, -1, 0.5])
        shortfall = np.nan_to_num(run.values[onset:, self._m + which]) * share
        shortfall[end - onset :] = 0
        return response_to(model, which, shortfall)

    def _untidy(self, run: Run, safe: Mask, rng: Random) -> None:
        """Honest faults of real data: spikes, rounding, gaps and outages."""
        values, m = run.values, self._m
        length = len(values)
        if rng.random() < 0.2:
            spikes = rng.random((length, m)) < log_uniform(rng, 2e-4, 5e-3)
            sizes = log_uniform(rng, 4, 300, spikes.size).reshape(spikes.shape) * self.unit
            values[:, :m] += spikes * sizes * rng.choice([-1, 1], spikes.shape)
            safe &= ~spikes
        if rng.random() < 0.12:
            which = np.flatnonzero(rng.random(m) < rng.choice([0.2, 1]))
            resolution = self.unit[which] * log_uniform(rng, 0.5, 12)
            values[:, which] = np.round(values[:, which] / resolution) * resolution
            run.variance[which] += resolution**2 / 12
        if rng.random() < 0.15:
            chance = log_uniform(rng, 0.005, 0.2)
            columns = rng.choice([m, values.shape[1]])
            values[:, :columns][rng.random((length, columns)) < chance] = np.nan
            values[rng.random(length) < chance * rng.choice([0, 1])] = np.nan
        if rng.random() < 0.15:
            start = rng.integers(length)
            outage = values[start : start + int(log_uniform(rng, 3, 300))]
            match rng.integers(3):
                case 0:
                    outage[:] = np.nan
                case 1:
                    outage[:, np.flatnonzero(self.model.sight[:, rng.choice(self._measured)])] = np.nan
                case _:
                    outage[:, rng.random(values.shape[1]) < 0.2] = np.nan
