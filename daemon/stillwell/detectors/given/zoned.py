"""One detector for each zone of a large plant. Each tag's verdict is that of the zone which owns it."""

from collections.abc import Collection, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from stillwell.core.detector import Detector, Reasons
from stillwell.core.lies import Diagnoser
from stillwell.core.model import Indices, Model, dense
from stillwell.core.values import DETECTED, Alarm, AlarmKind, Quality, Sample, Verdict
from stillwell.detectors.given.assessment import counted, worst
from stillwell.detectors.given.detector import GivenDetector, Memory
from stillwell.detectors.given.features import Localizer
from stillwell.detectors.given.tuning import Tuning
from stillwell.detectors.learned.zones import Zone, zones_of

MOST_REMEMBERED = 1000  # sensors. Of a larger plant only the alarms are saved, as all would take over 20 kB for each
BY_SENSOR = (
    "estimate", "sd", "qualities", "unprotected", "expected", "bound", "margin", "sensor_qualities", "corrected",
    "safe", "kept",
)  # fmt: skip


@dataclass(slots=True)
class Memories:
    zones: list[Memory]
    onsets: dict[str, float]  # of the plant's active alarms, which outlive the zone that first raised them


def _among(alarm: Alarm, names: Collection[str]) -> Alarm | None:
    """With only these tags; None if that leaves it none."""
    kept = [tag in names for tag in alarm.tags]
    tags, near = tuple(compress(alarm.tags, kept)), tuple(tag for tag in alarm.near if tag in names)
    lies, onsets = tuple(compress(alarm.lies, kept)), tuple(compress(alarm.onsets, kept))
    gone = not (tags or near or alarm.kind is AlarmKind.BLIND)
    return None if gone else replace(alarm, tags=tags, lies=lies, near=near, onsets=onsets)


def _picks(zones: Sequence[Zone], first: int, last: int) -> Indices:
    """For each tag in that range: where its owner's value is, among all zones' values for that range, end to end."""
    tags, own = np.concatenate([zone.tags for zone in zones]), np.concatenate([zone.own for zone in zones])
    inside = (first <= tags) & (tags < last)
    (places,) = own[inside].nonzero()
    return np.asarray(places[np.argsort(tags[inside][places])])


class ZonedDetector(Detector):
    def __init__(self, model: Model, tuning: Tuning, localizer: Localizer, diagnoser: Diagnoser) -> None:
        self.model, self.tuning, self._zones, m = model, tuning, zones_of(model), len(model.sensors)
        self._detectors = [
            GivenDetector(zone.model, its, localizer, diagnoser, turn)
            for turn, (zone, its) in enumerate(zip(self._zones, tuning.split(self._zones), strict=True))
        ]
        self.rule = tuning.rule
        self._names = [frozenset(compress(zone.model.tags, zone.own)) for zone in self._zones]
        self._tags, self._sensors, self._inputs = (
            _picks(self._zones, *ends) for ends in ((0, len(model.tags)), (0, m), (m, len(model.tags)))
        )
        self._order = {tag: k for k, tag in enumerate(model.tags)}
        self._onsets, self._verdicts = dict[str, float](), list[Verdict]()

    @property
    def memory(self) -> Memories:
        return Memories([each.memory for each in self._detectors], self._onsets)

    def snapshot(self) -> Memories | tuple[Alarm, ...]:
        return deepcopy(self.memory) if len(self.model.sensors) <= MOST_REMEMBERED else self.alarms

    def resume(self, memory: object) -> None:
        assert isinstance(memory, Memories)
        self._onsets = memory.onsets
        for detector, its in zip(self._detectors, memory.zones, strict=True):
            detector.resume(its)

    def restart(self, standing: Sequence[Alarm] = ()) -> None:
        self._onsets = {alarm.kind.value: alarm.onset for alarm in standing}
        for detector in self._detectors:
            names = set(detector.model.tags)
            detector.restart(list(filter(None, (_among(alarm, names) for alarm in standing))))

    def release(self, tags: Collection[str]) -> None:
        for detector in self._detectors:
            detector.release({*tags} & {*detector.model.tags})

    def skip(self, count: int, time: float) -> None:
        for detector in self._detectors:
            detector.skip(count, time)

    def _owner(self, tag: str) -> int:
        return next(k for k, names in enumerate(self._names) if tag in names)

    def why_named(self, verdict: Verdict, tag: str) -> Reasons:
        return self._detectors[self._owner(tag)].why_named(self._verdicts[self._owner(tag)], tag)

    def why_mismatched(self, verdict: Verdict, alarm: Alarm) -> Reasons:
        zones = dict.fromkeys(map(self._owner, alarm.near[:50]))
        whys = [self._detectors[k].why_mismatched(self._verdicts[k], alarm) for k in zones]
        broken = list(dict.fromkeys(text for why in whys for text in why["broken"]))
        return max(whys, key=lambda why: bool(why["broken"])) | {"broken": broken}

    def _joined(self, by_zone: Sequence[tuple[Alarm, ...]]) -> tuple[Alarm, ...]:
        """The plant is blind only when every zone is."""
        owned = [_among(alarm, names) for alarms, names in zip(by_zone, self._names, strict=True) for alarm in alarms]
        joined = []
        for kind in DETECTED:
            parts = [alarm for alarm in owned if alarm and alarm.kind is kind]
            if len(parts) < (len(by_zone) if kind is AlarmKind.BLIND else 1):
                self._onsets.pop(kind.value, None)
                continue
            lies = {tag: lie for part in parts for tag, lie in zip(part.tags, part.lies, strict=False)}
            onsets = {tag: onset for part in parts for tag, onset in zip(part.tags, part.onsets, strict=True)}
            tags, near = (
                tuple(sorted(names, key=self._order.__getitem__))
                for names in (onsets, [tag for part in parts for tag in part.near])
            )
            onset = self._onsets.setdefault(kind.value, min(onsets.values() or [part.onset for part in parts]))
            joined.append(
                Alarm(kind, onset, tags, tuple(lies[x] for x in tags if lies), near, tuple(onsets[x] for x in tags))
            )
        return tuple(joined)

    @property
    def alarms(self) -> tuple[Alarm, ...]:
        return self._joined([each.alarms for each in self._detectors])

    def step(self, sample: Sample) -> Verdict:
        time, values, status, variance = sample
        self._verdicts = verdicts = [
            detector.step(Sample(time, values[zone.tags], status[zone.tags], variance[zone.tags]))
            for zone, detector in zip(self._zones, self._detectors, strict=True)
        ]
        found = {key: np.concatenate([getattr(each, key) for each in verdicts])[self._sensors] for key in BY_SENSOR}
        screened = (np.concatenate([each.sample[k] for each in verdicts])[self._tags] for k in (1, 2, 3))
        counts = counted(self.model.critical_states.copy(), dense(self.model.span), found["bound"], found["kept"])
        return Verdict(
            sample=Sample(time, *screened),
            quality=Quality(worst(found["qualities"], counts)),
            alarms=self._joined([each.alarms for each in verdicts]),
            inputs=np.concatenate([each.inputs for each in verdicts])[self._inputs],
            fit=float(np.mean([each.fit for each in verdicts])),
            **found,
        )
