"""The evidence of a recording that is judged by a bundle: its detector's verdicts, and its relations' slow errors."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.ndimage import maximum_filter1d

from stillwell.core.detector import Detector
from stillwell.core.model import Floats, Mask
from stillwell.core.runs import runs_of
from stillwell.core.values import Status, Verdict
from stillwell.detectors.learned.calibration import Calibration
from stillwell.detectors.learned.drift import Residuals, drifting, medians
from stillwell.storage.bundle import Bundle
from stillwell.storage.detectors import load_detector
from stillwell.storage.upgrade import calibrated
from stillwell_training.audit.kinds import story_of
from stillwell_training.audit.plain import marked, plain_faults
from stillwell_training.audit.values import OFF_BY, Estimates, Evidence, Fault, Kind, Stretch, Task

RUN_UP = 512  # samples before a stretch, in which the detector settles
DOUBTFUL = 0.5  # the chance of being honest, below which a reading is doubtful
GROSS = 0.25  # spans: a fault that would swamp the relations' slow errors
SLIGHT = 0.02  # spans: the least drift that counts if only one relation shows it. With more, half of that does
TOLD_EVERY, BOUND_SAMPLES = 1000, 2000  # samples


@dataclass(frozen=True)
class _Replay:
    detector: Detector
    values: Floats
    places: Floats  # of each row, in periods
    variance: Floats

    def verdicts(self, start: int, end: int, without: Mask | None = None) -> Iterator[Verdict]:
        """From a fresh start."""
        breaks = start + 1 + np.flatnonzero(np.diff(self.places[start:end]) > 1)
        self.detector.restart()
        for first, last in pairwise([start, *breaks.tolist(), end]):
            times = self.places[first:last] * self.detector.model.period_s
            if first > start:
                self.detector.skip(int(self.places[first] - self.places[first - 1]) - 1, times[0])
            values = self.values[first:last]
            values = values if without is None else np.where(without[first:last], np.nan, values)
            yield from self.detector.run(times, values, self.variance)

    def estimate(self, wanted: Mask) -> Estimates:
        model, found = self.detector.model, Estimates.none(wanted.shape)
        m, squares = len(model.sensors), None if model.relates_readings else model.sight**2
        needed = maximum_filter1d(wanted.any(axis=1), RUN_UP, mode="constant", origin=-(RUN_UP // 2))
        for start, end in runs_of(needed):
            for row, verdict in enumerate(self.verdicts(start, end, wanted), start):
                found.value[row, :m] = verdict.corrected
                found.sd[row, :m] = verdict.sd if squares is None else np.sqrt(squares @ np.nan_to_num(verdict.sd) ** 2)
        unknown = ~wanted | np.isnan(found.value)
        found.value[unknown] = found.sd[unknown] = np.nan
        return found


def _watched(replay: _Replay, advance: Callable[[], None]) -> tuple[list[Stretch], Mask, Floats, Floats]:
    """The stretches that were named or implausible; the doubtful readings; the corrected ones; the usual bounds."""
    model, (length, count) = replay.detector.model, replay.values.shape
    m, numbers = len(model.sensors), {tag: k for k, tag in enumerate(model.sensors)}
    faulty, safe, corrected = np.zeros((length, m), bool), np.ones((length, count), np.float16), replay.values.copy()
    near, bounds = np.zeros((length, count), bool), []
    for row, verdict in enumerate(replay.verdicts(0, length)):
        faulty[row], safe[row, :m] = verdict.sample.status[:m] == Status.FAULT.value, verdict.safe
        corrected[row, :m] = verdict.corrected
        near[row, [numbers[tag] for alarm in verdict.alarms for tag in alarm.near if tag in numbers]] = True
        for alarm in verdict.alarms[:1] if verdict.suspects else ():
            for tag, onset in zip(alarm.tags, alarm.onsets_of(alarm.tags), strict=True):
                if tag in numbers:
                    is_new = not faulty[row - 1, numbers[tag]]
                    first = min(int(np.searchsorted(replay.places, onset / model.period_s)), row) if is_new else row
                    faulty[first : row + 1, numbers[tag]] = True
        if row % (length // BOUND_SAMPLES + 1) == 0:
            bounds.append(np.where(verdict.kept, np.nan_to_num(verdict.bound, nan=np.inf), np.nan))
        if row % TOLD_EVERY == TOLD_EVERY - 1:
            advance()
    lying = 1 - np.nan_to_num(safe)
    stretches = [
        Stretch(tag, start, end, max(float(lying[start:end, tag].max()), 0.51))
        for tag, column in enumerate(faulty.T)
        for start, end in runs_of(column)
    ]
    usual = np.pad(medians(np.array(bounds)), (0, count - m), constant_values=np.nan)
    return stretches, near | (safe < DOUBTFUL), corrected, np.where(np.isinf(usual), np.nan, usual)


def _departure(found: Residuals) -> Floats:
    """The error of one sensor that best explains each sample's residuals. NaN where those say next to nothing."""
    effect, errors = found.slopes / found.slack, found.values / found.slack
    information = ~np.isnan(errors) @ effect**2
    return np.asarray(
        np.nan_to_num(errors) @ effect / np.where(information > information.max() / 50, information, np.nan)
    )


def _crept(
    replay: _Replay, named: list[Stretch], corrected: Floats, noise: Floats
) -> Iterator[tuple[Fault, list[int]]]:
    """Sensors that have crept away too slowly to be named, each with any whose drift would look the same."""
    model, values = replay.detector.model, replay.values
    errors = (medians(np.abs(values[each.place] - corrected[each.place])) for each in named)
    gross = (each for each, error in zip(named, errors, strict=True) if not error < GROSS * model.span[each.tag])
    unusable = marked(values.shape, gross) | np.isnan(values)
    # A learned relation that lacks a tag is passed over, but a given model's residuals need every sensor.
    mended = np.where(unusable, np.nan if model.relates_readings else corrected, values)
    mended[np.diff(replay.places, prepend=np.nan) > 1] = np.nan  # a change over a gap is none over one period
    for drift, found in drifting(model, mended):
        tag, departure = drift.sensor, _departure(found)
        (rows,) = (~np.isnan(departure) & ~unusable[:, tag]).nonzero()
        if len(rows) and abs(drift.size) * min(drift.witnesses, 2) >= SLIGHT * model.span[tag]:
            readings, stretch = values[rows, tag], Stretch(tag, 0, len(values), 1 / (1 + len(drift.others(model))))
            story = story_of(readings, readings - departure[rows], 0, len(rows), model.span[tag], noise[tag])
            story = story._replace(kind=story.kind if story.kind in OFF_BY else Kind.DRIFT, size=drift.size)
            witnesses = list(dict.fromkeys([*drift.alike, *model.witnesses(tag).tolist()]))
            fault = story.fault(stretch, rows, witnesses)
            yield fault._replace(stretch=fault.stretch._replace(end=len(values))), drift.alike


def evidence_of(bundle: Bundle, values: Floats, places: Floats, resolution: Floats, task: Task) -> Evidence:
    """`values` are those of the bundle's tags, and `places` count the periods to each row."""
    bundle = calibrated(bundle)
    model, m, tuning = bundle.model, len(bundle.model.sensors), bundle.tuning
    plain = [each for k, column in enumerate(values.T) for each in plain_faults(k, column, model.limits[:, k], k < m)]
    told = np.where(marked(values.shape, (each.stretch for each in plain)), np.nan, values)
    replay = _Replay(load_detector(bundle), told, places, model.rounding_variance(resolution))
    named, doubtful, corrected, bounds = _watched(replay, task("Judging every reading", len(values) // TOLD_EVERY))

    scales = tuning.expectations.scales if isinstance(tuning, Calibration) else None
    noise = (scales.noise * scales.span)[:m] if scales else model.reading_noise
    spans, noise = (np.pad(each, (0, len(model.inputs)), constant_values=np.nan) for each in (model.span, noise))
    crept = list(_crept(replay, named, corrected, noise))
    for fault, alike in crept:
        doubtful[fault.stretch.start :, alike] = True
    witnesses = [model.witnesses(k).tolist() for k in range(len(model.tags))]
    return Evidence(
        model.tags,
        model.units,
        model.period_s,
        values,
        plain=plain,
        crept=[fault for fault, _ in crept],
        stretches=named,
        doubtful=doubtful,
        estimate=replay.estimate,
        witnesses=witnesses,
        neighbours=witnesses,
        spans=spans,
        noise=noise,
        bounds=bounds,
    )
