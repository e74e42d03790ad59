"""The one detector that the daemon, replay, training and every evaluation run."""

from collections.abc import Collection, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from stillwell.core import priors
from stillwell.core.alarms import AlarmMemory, Breaches, active_alarms, raise_delay, update_alarms
from stillwell.core.copies import Tape, watch
from stillwell.core.costs import Costs
from stillwell.core.creeps import proposed
from stillwell.core.explanation import Explanation
from stillwell.core.features import Localizer, extract
from stillwell.core.filter import aged
from stillwell.core.lies import LIES, Diagnoser, LieMemory, diagnose
from stillwell.core.model import HORIZON, Floats, Model, Scene, some
from stillwell.core.posterior import assess, weigh
from stillwell.core.pruning import prune
from stillwell.core.scenes import Context, follow, set_scene
from stillwell.core.tracker import best_of, reconsidered, track
from stillwell.core.tuning import Tuning
from stillwell.core.values import DETECTED, Alarm, AlarmKind, Lie, Quality, Sample, Status, Verdict, suspects_in

FIT_SPAN_S = 86_400  # the published fit is a mean over about a day, so that it shows seasons, not incidents


@dataclass(slots=True)
class Memory:
    """All that the detector remembers. A detector given a copy goes on exactly as the original would."""

    beam: list[Explanation]
    context: Context
    tape: Tape
    window: Floats  # (HORIZON, sensors on which a lie could show): their residuals, newest first
    breaches: Breaches
    unprotected: Floats
    alarms: AlarmMemory
    lies: LieMemory
    fit: float = 1
    dark: int = 0  # samples since any sensor was read


class Detector:
    def __init__(
        self, model: Model, tuning: Tuning, localizer: Localizer | None = None, diagnoser: Diagnoser | None = None
    ) -> None:
        self.model, self.tuning, self.costs = model, tuning, Costs(model, tuning.caution)
        self._localizer, self._diagnoser = localizer, diagnoser
        self.rivals: Sequence[Explanation] = ()  # at the last sample, the best first; only to tell people why
        self.restart()

    def restart(self, standing: Sequence[Alarm] = ()) -> None:
        """Forget every sample. The `standing` alarms stay active, and the sensors they name distrusted."""
        model, sensors = self.model, self.costs.sensors
        alarms, lies = AlarmMemory.start(model, standing), LieMemory.start(model)
        named = alarms.of(AlarmKind.SENSOR_INCONSISTENT).active
        self.memory = Memory(
            [Explanation.start(model).distrusting(model, sensors[named[sensors]])],
            Context.start(model),
            Tape.start(len(model.sensors)),
            np.zeros((HORIZON, len(sensors))),
            Breaches(*np.zeros((2, len(model.tags)))),
            np.resize(model.prior[0], len(model.states)),
            alarms,
            lies,
        )
        for tag, lie in (pair for alarm in standing for pair in zip(alarm.tags, alarm.lies, strict=False)):
            if tag in model.sensors:
                sensor = model.sensors.index(tag)
                lies.kinds[sensor], lies.onsets[sensor] = LIES.index(lie), -np.inf

    def snapshot(self) -> Memory:
        return deepcopy(self.memory)

    def resume(self, memory: object) -> None:
        """From a snapshot of a detector with the same bundle."""
        assert isinstance(memory, Memory)
        self.memory = memory

    def around(self, tag: str, verdict: Verdict) -> tuple["Detector", Verdict]:
        """The detector that answers for this tag, with its own part of the last verdict."""
        return self, verdict

    def release(self, tags: Collection[str]) -> None:
        """Take tags that are no longer read out of the alarms, which could otherwise never clear."""
        memory, which = self.memory, np.isin(self.model.tags, list(tags))
        for kind in set(DETECTED) - {AlarmKind.BLIND}:
            latches = memory.alarms.of(kind)
            latches.active[which] = latches.evidence[which] = 0
        sensors = which[: len(self.model.sensors)]
        memory.beam = [each.ending(np.flatnonzero(sensors)) for each in memory.beam]
        memory.tape.still[sensors] = memory.tape.matched[sensors] = memory.breaches.left[which] = 0

    def skip(self, count: int, time: float) -> None:
        """Allow for so many samples that were never taken, before the one at `time`. Losing data clears no alarm."""
        model, memory, m = self.model, self.memory, len(self.model.sensors)
        nothing = Sample.of(time, np.full(len(model.tags), np.nan))
        for left in range(count, max(count - 2 * HORIZON, 0), -1):
            copied, last = np.logical_or(*watch(memory.tape, nothing.values[:m], self.tuning.patience)), memory.beam[0]
            scene = set_scene(model, memory.context, nothing._replace(time=time - left * model.period_s), copied, last)
            memory.beam = self._track(scene)
            follow(model, memory.context, scene, last, memory.beam[0])
        if count > 2 * HORIZON:
            memory.beam = [aged(model, scene, each, count - 2 * HORIZON) for each in memory.beam]

    @property
    def alarms(self) -> tuple[Alarm, ...]:
        alarms = active_alarms(self.model, self.memory.alarms)
        if not suspects_in(alarms):
            return alarms
        named = self.memory.alarms.of(AlarmKind.SENSOR_INCONSISTENT).active
        lies = [LIES[code] for code in self.memory.lies.kinds[named[: len(self.model.sensors)]].tolist()]
        lies += [Lie.UNKNOWN] * (len(alarms[0].tags) - len(lies))  # statuses
        return replace(alarms[0], lies=tuple(lies)), *alarms[1:]

    def step(self, sample: Sample) -> Verdict:
        """Judge the sample that follows the last one by one period."""
        model, memory, costs, m = self.model, self.memory, self.costs, len(self.model.sensors)
        sample, inputs_before = self._screened(sample), memory.context.inputs.value
        frozen, replayed = watch(memory.tape, sample.values[:m], self.tuning.patience)
        last = memory.beam[0]
        scene = set_scene(model, memory.context, sample, frozen | replayed, last)
        memory.beam = self._track(scene)
        self._localize(scene)
        memory.beam, rivals = reconsidered(model, scene, memory.beam)
        best, self.rivals = memory.beam[0], rivals
        follow(model, memory.context, scene, last, best)

        broken = memory.breaches.update(model.broken_rules(sample.values), model.samples(priors.BROKEN_S, 2, 1000))
        copied_for = np.where(frozen, memory.tape.still, memory.tape.matched * replayed)
        posterior = weigh(model, scene, rivals, copied_for, broken)
        update_alarms(model, memory.alarms, sample, posterior, warm=scene.age >= HORIZON)
        found = assess(costs, scene, rivals, posterior)

        memory.dark = 0 if some(sample.status[:m] == Status.OK) else memory.dark + 1
        if scene.age < HORIZON - 1 or memory.dark >= min(raise_delay(model), HORIZON):
            states, sensors = (np.full(len(each), Quality.UNAVAILABLE, np.int8) for each in (found.sd, found.kept))
            found = found._replace(quality=Quality.UNAVAILABLE, qualities=states, sensor_qualities=sensors)
        if some(kept := found.kept[costs.sensors]):
            square = np.minimum(memory.window[0, kept] ** 2, 36).mean() * np.exp(np.log(best.volatility).mean())
            memory.fit += (square - memory.fit) / min(model.samples(FIT_SPAN_S, 100, 100_000), scene.age + 100)
        memory.unprotected = model.trusting(memory.unprotected, scene, inputs_before)

        memory.lies.add(scene.readings, np.where(found.kept, found.expected, found.corrected))
        latches = memory.alarms.of(AlarmKind.SENSOR_INCONSISTENT)
        if self._diagnoser and (some(latches.active) or some(~np.isnan(memory.lies.onsets))):
            ages = np.maximum(sample.time - latches.onset[:m], 0) / model.period_s
            diagnose(memory.lies, self._diagnoser, latches.active[:m], ages, model.unit)
        memory.lies.kinds[frozen], memory.lies.kinds[replayed] = LIES.index(Lie.FROZEN), LIES.index(Lie.REPLAYED)
        return Verdict(
            sample=sample,
            alarms=self.alarms,
            unprotected=np.where(np.isnan(found.sd), np.nan, memory.unprotected),
            inputs=best.values[m:],
            fit=memory.fit,
            **found._asdict(),
        )

    def _track(self, scene: Scene) -> list[Explanation]:
        return track(self.costs, scene, self.memory.beam)

    def _screened(self, sample: Sample) -> Sample:
        """A value outside its range, or a status with a third value, is an instrument's fault."""
        model, m = self.model, len(self.model.sensors)
        bad = (sample.values < model.plausible[0]) | (sample.values > model.plausible[1])
        if model.statuses:
            bad[m:] |= np.abs(sample.values[m:] - model.levels).min(axis=0) > 0
        if not some(bad):
            return sample
        status = np.where(bad, Status.FAULT, sample.status).astype(np.int8)
        return Sample.of(sample.time, sample.values, sample.variance, status)

    def _localize(self, scene: Scene) -> None:
        """Once a window, the localizer and pruning propose which sensors to set aside together."""
        memory, tuning, sensors = self.memory, self.tuning, self.costs.sensors
        best = memory.beam[0]
        memory.window[1:], memory.window[0] = memory.window[:-1], best.bank.z[0, : len(sensors)]
        if not (self._localizer and len(sensors) and scene.age % HORIZON == HORIZON - 1):
            return
        safe = expit(self._localizer(*extract(self.costs, scene, best, memory.window)))
        trusted = scene.used[sensors] & ~np.isin(sensors, best.faults)
        effects = best.bank.signature[:, 0, : len(sensors)] * self.model.unit[sensors]
        kept = prune(tuning.rule, safe, tuning.confidence[sensors], trusted, effects.T.dot(effects))
        if some(trusted & ~kept):
            memory.beam = best_of([*memory.beam, *proposed(self.costs, scene, best, np.flatnonzero(trusted & ~kept))])
