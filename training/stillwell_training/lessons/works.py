"""Made-up process plants and rivers, with control loops, analysers and set-points. No figure is reported on any.

A few hidden drivers move many sensors, loosely and each in its own way, and nothing stays quite as it was.
"""

import numpy as np
from scipy.signal import lfilter

from stillwell.core.model import Floats
from stillwell.units import DAY_S
from stillwell_sim.plants.plant import Random
from stillwell_training.history.cleaning import Cleaned, simulated
from stillwell_training.lessons import lies
from stillwell_training.lessons.episodes import log_uniform
from stillwell_training.lessons.troubles import Lesson, wander

HISTORY, LATER, SETTLING = (2000, 9000), 6000, 500  # samples


def _lagged(values: Floats, samples: float) -> Floats:
    pole = np.exp(-1 / samples)
    return np.asarray(lfilter([1 - pole], [1, -pole], values))


def _standard(values: Floats) -> Floats:
    return np.asarray((values - values.mean()) / (values.std() + 1e-9))


class _Works:
    def __init__(self, length: int, period_s: float, rng: Random) -> None:
        self._length, self._rng, self._days = length, rng, np.arange(length) * period_s / DAY_S
        self._restless = rng.uniform(0.1, 1)  # how far this plant departs from its own habits
        self._weather = self._slow(log_uniform(rng, 30, 1000))
        self.statuses, self.settings = list[Floats](), list[Floats]()
        kinds = [self._daily, self._daily, self._smooth, self._smooth, self._storms, self._modes, self._phases]
        self._drivers = [_standard(kinds[k]()) for k in rng.integers(len(kinds), size=rng.integers(2, 7))]

    def _slow(self, memory: float) -> Floats:
        return _lagged(wander(self._rng.standard_normal(self._length), memory), memory / 8)

    def _kicks(self) -> Floats:
        """Heavy-tailed, and larger in some weathers and seasons."""
        rng = self._rng
        mood = rng.uniform(0, 0.6) * self._weather + rng.uniform(0, 0.5) * self._slow(log_uniform(rng, 10, 4000))
        return np.asarray(rng.standard_t(rng.choice([3, 5, 30]), self._length) * np.exp(mood))

    def _held(self, dwell: float, levels: int) -> Floats:
        moves = np.cumsum(self._rng.random(self._length) < 1 / dwell)
        return np.asarray(self._rng.standard_normal(levels)[self._rng.integers(levels, size=moves[-1] + 1)][moves])

    def _daily(self) -> Floats:
        rng, harmonics = self._rng, np.arange(1, 6)
        clock = self._days - rng.uniform(0, 0.08) * ((self._days + 3) % 7 >= 5) + 0.015 * self._slow(500)
        weights = rng.standard_normal(5) / harmonics ** rng.uniform(1, 3)
        shape = np.sin(2 * np.pi * (clock[:, None] * harmonics + rng.random(5))) @ weights
        strength = np.exp(0.25 * self._slow(150) + 0.4 * self._restless * self._slow(5000))
        return np.asarray(_standard(shape) * strength + rng.uniform(0, 1) * self._smooth())

    def _smooth(self) -> Floats:
        rng = self._rng
        quick = _lagged(wander(self._kicks(), log_uniform(rng, 3, 500)), log_uniform(rng, 0.3, 15))
        return np.asarray(_standard(quick) + rng.uniform(0, 2) * self._restless * self._slow(6000))

    def _storms(self) -> Floats:
        rng = self._rng
        rain = (rng.random(self._length) < log_uniform(rng, 1e-3, 1e-2)) * rng.lognormal(0, 1, self._length)
        return _lagged(_lagged(rain, log_uniform(rng, 0.3, 8)), log_uniform(rng, 5, 100))

    def _modes(self) -> Floats:
        """An operator's settings, of which some are tags."""
        modes = self._held(log_uniform(self._rng, 10, 1500), int(self._rng.integers(2, 12)))
        if self._rng.random() < 0.5:
            self.settings.append(modes)
        return _lagged(modes, log_uniform(self._rng, 0.1, 8))

    def _phases(self) -> Floats:
        rng = self._rng
        turns = np.cumsum(np.exp(rng.uniform(0, 0.3) * self._slow(50))) / log_uniform(rng, 8, 400)
        running = (turns % 1 < rng.uniform(0.15, 0.85)).astype(float)
        if rng.random() < 0.7:
            self.statuses.append(running)
        return _lagged(running, log_uniform(rng, 0.1, 6))

    def _mixed(self) -> Floats:
        rng, total = self._rng, np.zeros(self._length)
        for k in rng.permutation(len(self._drivers))[: rng.integers(1, 4)]:
            driver = np.roll(self._drivers[k], rng.choice([0, 0, 0, 0, 1, 2, 6]))
            if rng.random() < 0.4:
                driver = _standard(_lagged(driver, log_uniform(rng, 0.5, 100)))
            total += rng.standard_normal() * driver * np.exp(0.25 * self._restless**2 * self._slow(4000))
        return _standard(total)

    def quantity(self) -> Floats:
        """What one instrument measures. Others may come to depend on it."""
        rng, value = self._rng, self._mixed()
        if rng.random() < 0.25:
            value = np.exp(rng.uniform(0.2, 1) * value.clip(-4, 5))
        elif rng.random() < 0.15:
            value = np.maximum(value, rng.uniform(-1.2, 0))
        value = _standard(value)
        for memory in ((1, 30), (30, 600), (600, 8000)):
            own = _lagged(wander(self._kicks(), log_uniform(rng, *memory)), log_uniform(rng, 0.1, 4))
            value += log_uniform(rng, 0.01, 1) * self._restless * _standard(own)
        if rng.random() < 0.2:  # a cleaning or a new batch moves it a little, for good
            value += log_uniform(rng, 0.02, 0.3) * self._held(log_uniform(rng, 300, 4000), 50)
        if rng.random() < 0.15:  # upsets of its own
            value += log_uniform(rng, 0.05, 0.5) * _standard(self._storms())
        if rng.random() < 0.4:
            self._drivers.append(_standard(value))
        return value

    def loop(self, lie: Floats) -> tuple[Floats, Floats]:
        """A value, and the actuator of the PI controller that holds it to a set-point but is told a lie."""
        rng = self._rng
        pole, gain, reset = np.exp(-1 / log_uniform(rng, 1, 10)), rng.uniform(0.2, 1), log_uniform(rng, 0.01, 0.3)
        control, plant = np.array([gain + reset, -gain]), np.array([0, 1 - pole])
        closed = np.convolve([1, -1], [1, -pole]) + np.convolve(control, plant)
        setpoint, load = self._held(log_uniform(rng, 500, 8000), 6) * rng.uniform(0, 0.6), self.quantity()
        actuator = lfilter(np.convolve(control, [1, -pole]), closed, setpoint - load - lie)
        return load + lfilter(plant, [1, -pole], actuator), actuator

    def read(self, value: Floats) -> tuple[Floats, float]:
        """Through an instrument, with the step to which that rounds."""
        rng, spread = self._rng, value.std()
        value = value + spread * log_uniform(rng, 0.002, 0.3) * (self._kicks() if rng.random() < 0.3 else self._white())
        if rng.random() < 0.1:  # an analyser holds each result
            cycle = rng.integers(2, 8)
            value = value[np.arange(self._length) // cycle * cycle]
        value = value - value.min() * (rng.random() < 0.9) + spread * log_uniform(rng, 0.01, 60)
        if self.statuses and rng.random() < 0.2:
            value *= self.statuses[rng.integers(len(self.statuses))]
        step = spread * float(log_uniform(rng, 0.1, 1.5) if rng.random() < 0.12 else log_uniform(rng, 1e-4, 0.03))
        return np.round(value / step) * step, step

    def _white(self) -> Floats:
        return self._rng.standard_normal(self._length)


def random_works(rng: Random) -> tuple[Cleaned, Lesson]:
    """Its honest history, and a later life in which the values that its loops hold are sometimes false."""
    period_s, count = float(rng.choice([1, 60, 300, 900, 900, 3600])), int(rng.integers(*HISTORY))
    length = SETTLING + count + LATER
    works, found, added = _Works(length, period_s, rng), list[tuple[Floats, float]](), list[Floats]()
    for _ in range(rng.choice([0, 0, 1, 2, 3])):
        added.append(lie := np.zeros(length))
        for start in rng.integers(length - LATER, length, 3):
            span = len(lie[start : start + lies.draw_length(rng)])
            course = np.ones(span) if rng.random() < 0.5 else np.linspace(0, 1.5, span)
            lie[start : start + span] = course * rng.choice([-1, 1]) * log_uniform(rng, 0.2, 2)
        found += map(works.read, works.loop(lie))
    found += [works.read(works.quantity()) for _ in range(int(log_uniform(rng, 4, 24)))]
    found += [(each, 0.0) for each in works.settings + works.statuses]
    values, steps = np.column_stack([each[0] for each in found]), np.array([each[1] for each in found])
    if rng.random() < 0.15:  # a historian that closes up the hours of standstill
        values = values[
            (np.arange(length) + np.cumsum(rng.integers(200, size=length) * (rng.random(length) < 2e-3))) % length
        ]
        added = []
    history = simulated(values[SETTLING:-LATER], period_s, len(works.statuses), steps, len(works.settings))
    lesson = Lesson.of(values[-LATER:])
    for k, lie in enumerate(added):
        told = np.round(lie[-LATER:] / steps[2 * k]) * steps[2 * k] * (lesson.honest[:, 2 * k] != 0)
        lesson.told[:, 2 * k] += told
        lesson.lying[:, 2 * k] = lie[-LATER:] != 0
    return history, lesson
