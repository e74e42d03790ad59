"""A step of the tracker, from a sample to its verdict."""

from collections.abc import Collection, Sequence
from copy import deepcopy
from dataclasses import dataclass, fields, is_dataclass, replace
from math import exp, log, nan, sqrt
from typing import Any

import numpy as np
from scipy.special import expit

from stillwell.core.alarms import AlarmMemory, active_alarms, clear_delay, release
from stillwell.core.compiled import kernel
from stillwell.core.copies import Tape
from stillwell.core.detector import Detector, Reasons
from stillwell.core.lies import Diagnoser, LieMemory, diagnose
from stillwell.core.model import HORIZON, Floats, Indices, Mask, dense, some
from stillwell.core.pruning import prune
from stillwell.core.values import DETECTED, Alarm, AlarmKind, Codes, Quality, Sample, Status, Verdict
from stillwell.detectors.given import reasons
from stillwell.detectors.given.alarms import raise_delay, update_alarms
from stillwell.detectors.given.assessment import Gauges, assess
from stillwell.detectors.given.bank import Bank
from stillwell.detectors.given.costs import Costs
from stillwell.detectors.given.creeps import proposed
from stillwell.detectors.given.explanation import Explanation
from stillwell.detectors.given.features import Localizer, extract
from stillwell.detectors.given.filter import aged
from stillwell.detectors.given.linear import LinearModel
from stillwell.detectors.given.posterior import weigh
from stillwell.detectors.given.scenes import Context, follow, set_scene
from stillwell.detectors.given.terms import Scene
from stillwell.detectors.given.tracker import best_of, reconsidered, track
from stillwell.detectors.given.tuning import Tuning

FIT_SPAN_S = 86_400  # the published fit is a mean over about a day, so that it shows seasons, not incidents


@dataclass(slots=True)
class Memory:
    """All that the detector remembers. A detector given a copy goes on exactly as the original would."""

    beam: list[Explanation]
    context: Context
    tape: Tape
    window: Floats  # (HORIZON, sensors on which a lie could show): their residuals, newest first
    unprotected: Floats
    values: Floats  # the last scene's
    alarms: AlarmMemory
    lies: LieMemory
    fit: float = 1.0
    dark: int = 0  # samples since any sensor was read


def _is_like(given: Any, sound: Any) -> bool:
    """Whether each part has the type that it should. For any other, kernels would be compiled afresh."""
    if isinstance(sound, np.ndarray):
        return isinstance(given, np.ndarray) and (given.dtype, given.ndim) == (sound.dtype, sound.ndim)
    if isinstance(sound, float):
        return isinstance(given, float)
    if type(given) is not type(sound):
        return False
    if is_dataclass(sound):
        return all(_is_like(getattr(given, each.name), getattr(sound, each.name)) for each in fields(sound))
    if isinstance(sound, list):
        return all(_is_like(each, sound[0]) for each in given)
    return not isinstance(sound, tuple) or all(map(_is_like, given, sound))


@kernel
def _screen(values: Floats, status: Codes, plausible: Floats, levels: Floats) -> None:
    """A value outside its range, or a status with a third value, is an instrument's fault."""
    m = len(values) - levels.shape[1]
    for tag, value in enumerate(values):
        third = tag >= m and abs(value - levels[0, tag - m]) > 0 and abs(value - levels[1, tag - m]) > 0
        if third or value < plausible[0, tag] or value > plausible[1, tag]:
            values[tag], status[tag] = nan, Status.FAULT.value


@kernel
def _slide(window: Floats, bank: Bank) -> None:
    for course in range(window.shape[1]):
        for age in range(HORIZON - 1, 0, -1):
            window[age, course] = window[age - 1, course]
        window[0, course] = bank.score[0, course] / sqrt(bank.information[0, course] + 1e-300)


@kernel
def _misfit(window: Floats, sensors: Indices, kept: Mask, volatility: Floats) -> float:
    """The kept sensors' mean squared residual, in noise units; NaN if there are none."""
    total, count, logs = 0.0, 0.0, 0.0
    for course, sensor in enumerate(sensors):
        if kept[sensor]:
            total, count = total + min(window[0, course] ** 2, 36.0), count + 1
    for factor in volatility:
        logs += log(factor) if factor > 1 else 0
    return total / count * exp(logs / len(volatility)) if count else nan


class GivenDetector(Detector):
    def __init__(
        self, model: LinearModel, tuning: Tuning, localizer: Localizer | None = None, diagnoser: Diagnoser | None = None
    ) -> None:
        self.model: LinearModel = model
        self.rule = tuning.rule
        self.tuning, self.costs = tuning, Costs(model, tuning.caution)
        self._localizer, self._diagnoser, self._gauges = localizer, diagnoser, Gauges.of(self.costs)
        self._patience, self._levels = dense(tuning.patience), dense(model.levels)
        self._delay, self._hold = raise_delay(model), clear_delay(model)
        self._fit_span = model.samples(FIT_SPAN_S, 100, 100_000)
        # What the alarms were last made from, and those alarms.
        self._told: tuple[bytes, Memory | None, tuple[Alarm, ...]] = b"", None, ()
        self.rivals: Sequence[Explanation] = ()  # at the last sample, the best first; only to tell people why
        self.restart()

    def restart(self, standing: Sequence[Alarm] = ()) -> None:
        model, sensors = self.model, self.costs.sensors
        alarms, lies = AlarmMemory.start(model, standing), LieMemory.start(model, standing)
        named = alarms.of(AlarmKind.SENSOR_INCONSISTENT)["active"]
        self.memory = Memory(
            [Explanation.start(model).distrusting(model, sensors[named[sensors]])],
            Context.start(model),
            Tape.start(len(model.sensors)),
            np.zeros((HORIZON, len(sensors))),
            dense(np.resize(model.prior[0], len(model.states))),
            dense(model.usual),
            alarms,
            lies,
        )

    def snapshot(self) -> Memory:
        return deepcopy(self.memory)

    def resume(self, memory: object) -> None:
        """An earlier release began `fit` as a whole number."""
        if not (isinstance(memory, Memory) and _is_like(replace(memory, fit=float(memory.fit)), self.memory)):
            raise ValueError("the memory is not of this kind of detector")
        self.memory = memory

    def why_named(self, verdict: Verdict, tag: str) -> Reasons:
        return reasons.why_named(self.model, self.rivals, tag)

    def why_mismatched(self, verdict: Verdict, alarm: Alarm) -> Reasons:
        return reasons.why_mismatched(self.model, self.rivals, alarm)

    def release(self, tags: Collection[str]) -> None:
        memory, which = self.memory, np.isin(self.model.tags, list(tags))
        for kind in set(DETECTED) - {AlarmKind.BLIND}:
            release(memory.alarms.of(kind), which)
        sensors = which[: len(self.model.sensors)]
        memory.beam = [each.ending(np.flatnonzero(sensors)) for each in memory.beam]
        memory.tape.forget(sensors)

    def skip(self, count: int, time: float) -> None:
        model, memory = self.model, self.memory
        nothing = Sample.of(time, np.full(len(model.tags), np.nan))
        memory.context.inputs["gap"] += max(count - 2 * HORIZON, 0)
        for left in range(count, max(count - 2 * HORIZON, 0), -1):
            copied = memory.tape.watch(nothing.values, self._patience)[0]
            scene = set_scene(model, memory.context, nothing._replace(time=time - left * model.period_s), copied)
            memory.beam = self._track(scene)
            memory.lies.add(scene.readings)
            follow(model, memory.context, scene, memory.beam[0])
        if count > 2 * HORIZON:
            memory.beam = [aged(model, scene, each, count - 2 * HORIZON) for each in memory.beam]

    @property
    def alarms(self) -> tuple[Alarm, ...]:
        memory = self.memory
        source = memory.alarms.latches["active"].tobytes() + memory.lies.kinds.tobytes()
        if source != self._told[0] or memory is not self._told[1]:
            self._told = source, memory, memory.lies.told(active_alarms(self.model, memory.alarms), self.model)
        return self._told[2]

    def step(self, sample: Sample) -> Verdict:
        model, memory, costs, m = self.model, self.memory, self.costs, len(self.model.sensors)
        sample = self._screened(sample)
        copied, copied_for = memory.tape.watch(sample.values, self._patience)
        scene = set_scene(model, memory.context, sample, copied)
        memory.beam = self._track(scene)
        self._localize(scene)
        memory.beam, rivals = reconsidered(model, scene, memory.beam)
        best, self.rivals = memory.beam[0], rivals
        follow(model, memory.context, scene, best)

        posterior = weigh(model, scene, rivals, copied_for)
        seen = update_alarms(memory.alarms.latches, scene, sample.status, posterior, self._delay, self._hold)
        found = assess(costs, self._gauges, scene, rivals[0], posterior)

        memory.dark = 0 if seen else memory.dark + 1
        if scene.age < HORIZON - 1 or memory.dark >= min(self._delay, HORIZON):
            states, sensors = (np.full(len(each), Quality.UNAVAILABLE, np.int8) for each in (found.sd, found.kept))
            found = found._replace(quality=Quality.UNAVAILABLE, qualities=states, sensor_qualities=sensors)
        if (misfit := _misfit(memory.window, costs.sensors, found.kept, best.volatility)) >= 0:
            memory.fit += (misfit - memory.fit) / min(self._fit_span, scene.age + 100)
        memory.unprotected, memory.values = model.trusting(memory.unprotected, scene, memory.values), scene.values

        memory.lies.add(np.where(found.kept, found.expected, found.corrected))
        diagnose(memory.lies, memory.tape, self._diagnoser, memory.alarms.latches[0, :m], scene.time, model)
        unprotected, inputs = memory.unprotected + 0 * found.sd, best.values[m:]  # unknown where the estimate is
        return Verdict(sample, self.alarms, unprotected, inputs, memory.fit, *found)

    def _track(self, scene: Scene) -> list[Explanation]:
        return track(self.costs, scene, self.memory.beam)

    def _screened(self, sample: Sample) -> Sample:
        values, status = dense(sample.values), sample.status.astype(np.int8)
        _screen(values, status, self.model.plausible, self._levels)
        return Sample(sample.time, values, status, dense(sample.variance))

    def _localize(self, scene: Scene) -> None:
        """Once a window, the localizer and pruning propose which sensors to set aside together."""
        memory, tuning, sensors = self.memory, self.tuning, self.costs.sensors
        best = memory.beam[0]
        _slide(memory.window, best.bank)
        due = scene.age % HORIZON == HORIZON - 1
        if not (self._localizer and len(sensors) and due):
            return
        safe = expit(self._localizer(*extract(self.costs, scene, best, memory.window)))
        trusted = scene.used[sensors] & ~best.accuses(sensors)
        effects = best.bank.signature[:, 0, : len(sensors)] * self.model.unit[sensors]
        kept = prune(tuning.rule, safe, tuning.confidence[sensors], trusted, effects.T.dot(effects))
        if some(trusted & ~kept):
            memory.beam = best_of([*memory.beam, *proposed(self.costs, scene, best, np.flatnonzero(trusted & ~kept))])
