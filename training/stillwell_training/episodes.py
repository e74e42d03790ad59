"""The mix of attacks and honest mishaps that the localizer is trained and calibrated on.

docs/method.md states this mix; the localizer's probabilities are calibrated for it.
"""

from dataclasses import dataclass

import numpy as np

from stillwell.core.kalman import Kalman
from stillwell.core.model import Floats, Mask, Model
from stillwell_sim.attacks import Attack, Generator, Indices, Kind, recording
from stillwell_sim.plant import Random
from stillwell_training.physics import Discriminator
from stillwell_training.sources import Run, Source

FAMILIES = {
    "none": 0.10, "offset": 0.30, "coordinated": 0.27, "generated": 0.09, "freeze": 0.07, "replay": 0.07,
    "noise": 0.04, "scale": 0.02, "actuator": 0.04,
}  # fmt: skip
SHAPES = {"step": 0.25, "ramp": 0.4, "sine": 0.17, "square": 0.05, "wander": 0.13}
UNDER_WAY = 0.1  # share of attacks that began before the run
NOTICEABLE = 0.4  # noise units; a smaller lie is labelled safe, as it can be neither seen nor harmful
LABEL_FADE = 0.9  # per sample; a lie that passes through zero stays a lie


@dataclass
class Episode:
    family: str
    run: Run
    lie: Floats  # (N, m): what was added to the readings
    safe: Mask  # (N, m): the labels


def log_uniform(rng: Random, low: float, high: float, count: int | None = None) -> Floats:
    return np.asarray(np.exp(rng.uniform(np.log(low), np.log(high), count)))


def pick(shares: dict[str, float], rng: Random) -> str:
    weights = np.array(list(shares.values()))
    return str(rng.choice(list(shares), p=weights / weights.sum()))


class Episodes:
    def __init__(self, model: Model, source: Source, generator: bytes | None) -> None:
        self.model, self._source = model, source
        self.unit = Kalman(model).nominal.unit
        self._generator = Generator(generator) if generator else None
        self._physics = Discriminator.of(model) if generator else None
        self._m = m = len(model.sensors)
        self._measured = np.flatnonzero(model.C.any(axis=0))
        # With no sensors to spare, a lie on many at once leaves nothing to learn from.
        spare = m > len(self._measured)
        self._most = max(1, round(0.55 * m) if spare else min(m // 2, 6))
        self._families = FAMILIES if spare else FAMILIES | {"coordinated": 0, "generated": 0.02}
        self._slowest = 500 if spare else 50  # samples in the slowest ramp

    def draw(self, length: int, rng: Random, family: str | None = None) -> Episode:
        run = self._source.run(length, rng)
        length, family = len(run.values), family or pick(self._families, rng)
        readings = run.values[:, : self._m]
        onset = 0 if rng.random() < UNDER_WAY else int(rng.integers(length // 20, length // 3 + 1))
        end = length if rng.random() < 0.6 else onset + int(log_uniform(rng, 5, length - onset))
        lie, active = np.zeros_like(readings), np.zeros(readings.shape, bool)
        if family == "actuator":
            readings[onset:] += self._actuator_fault(run, onset, end, rng)
        elif family != "none":
            self._attack(family, readings, lie, active, onset, end, rng)
            if rng.random() < 0.15:  # a second attack, unrelated to the first
                later = int(rng.integers(onset, length - 1))
                self._attack("offset", readings, lie, active, later, length, rng)
        readings += lie
        safe = self._labels(lie, active)
        self._untidy(run, safe, rng)
        return Episode(family, run, lie, safe)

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
        near = self.model.C[:, rng.choice(self._measured, 1 + count // 7)].any(axis=1) * (rng.random() < 0.5)
        sensors = np.argsort(rng.random(self._m) - 0.6 * near)[:count]
        # An attack under way at start-up is already at its full size.
        age = np.arange(end - onset) + (0 if onset else self._slowest)
        if family == "offset":
            shape = pick(SHAPES, rng)
            if rng.random() < 0.7:
                added = self._shape(shape, age, rng)[:, None]
            else:
                added = np.column_stack([self._shape(shape, age, rng) for _ in sensors])
            added = added * self._sizes(sensors, rng)
        elif family == "coordinated":
            sensors, sizes = self._coordinated(rng)
            added = self._shape(pick(SHAPES, rng), age, rng)[:, None] * sizes
        else:
            past = readings[: onset + 1] if onset else readings[::-1]
            attack = self._classic(family, sensors, past, rng)
            honest = readings[onset:end, attack.sensors]
            added = attack.forge(honest, age, rng) - honest
            if family == "freeze" and rng.random() < 0.3:  # disguised by noise
                added += np.sqrt(self.model.R.diagonal()[sensors]) * rng.standard_normal(added.shape)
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
        C = self.model.C
        states = rng.permutation(self._measured)[: rng.integers(1, 5)]
        sizes = rng.uniform(3, 35, len(states)) * rng.choice([-1, 1], len(states))
        shift = np.zeros(C.shape[1])
        shift[states] = (sizes[0] if rng.random() < 0.5 else sizes) / np.abs(C.T / self.unit)[states].max(
            axis=1
        )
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
        response = np.zeros((len(run.values) - onset, self._m))
        if not model.inputs:
            return response
        which = rng.integers(len(model.inputs))
        shortfall = np.nan_to_num(run.values[onset:, self._m + which]) * rng.uniform(-1, 0.5)
        shortfall[end - onset :] = 0
        x, before = np.zeros(len(model.A)), 0.0
        for t, now in enumerate(shortfall):
            x, before = model.A @ x + model.B[:, which] * before + model.B_next[:, which] * now, now
            response[t] = model.C @ x
        return response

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
            resolution = np.sqrt(self.model.R.diagonal()[which]) * log_uniform(rng, 0.5, 12)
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
                    outage[:, np.flatnonzero(self.model.C[:, rng.choice(self._measured)])] = np.nan
                case _:
                    outage[:, rng.random(values.shape[1]) < 0.2] = np.nan
