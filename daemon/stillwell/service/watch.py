"""What the daemon does with each sample, wherever it came from: judge it, announce its alarms, and keep it."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from stillwell.config.policy import read_advisor
from stillwell.config.site import bundle_of, read_site
from stillwell.config.tags import device_of
from stillwell.core.model import HORIZON, some
from stillwell.core.values import ATTACK_ALARMS, DETECTED, Alarm, AlarmKind, Sample, Status, Verdict
from stillwell.field.assembler import gain
from stillwell.files.tables import columns
from stillwell.outputs.board import Board
from stillwell.outputs.recorder import LARGE, Recorder
from stillwell.reports.evidence import alarm_event
from stillwell.service.display import Display
from stillwell.service.pace import Pace
from stillwell.storage.chunks import Entry, layout_for
from stillwell.storage.detectors import compile_for, load_detector
from stillwell.storage.plan import read_plan
from stillwell.storage.recording import Recording
from stillwell.storage.register_map import RegisterMap, read_register_map
from stillwell.units import DAY_S
from stillwell.wire.messages import Message, alarm_of, changes, iso, known, seconds_of

log = logging.getLogger(__name__)

RECENT = 4 * HORIZON  # samples on which the detector of a new bundle warms up
REMEMBER_S = 600  # between copies of the detector's memory, besides those at each alarm and at a stop
LARGE_REMEMBER_S = 60  # the least, for a large plant
UNKNOWN_GAP = 10**6  # samples, if the clock has gone back


class Settings:
    """A site file with all that it refers to, checked. Nothing is connected or written."""

    def __init__(self, path: Path) -> None:
        self.site = site = read_site(path)
        self.bundle = bundle_of(path, site)
        self.detector = load_detector(self.bundle, site.pruning)
        self.plan = read_plan(self.bundle)
        self.advisor = read_advisor(site.policy, self.bundle) if site.policy else None
        self.stored = read_register_map(site.state_dir) if site.publish.modbus else RegisterMap()
        if site.publish.modbus:
            self.stored.covering(self.bundle.model)
        compile_for(self.bundle.model)
        self.detector.step(Sample.of(0, self.bundle.model.usual))  # one that cannot must fail now


def _rearranged(samples: Iterable[Sample], old: Sequence[str], new: Sequence[str]) -> list[Sample]:
    """With the `new` tags, of which any that the samples lack is missing."""
    return [Sample.of(x.time, columns(x.values, old, new), columns(x.variance, old, new, 0)) for x in samples]


def _first(sample: Sample, count: int) -> Sample:
    return Sample(sample.time, sample.values[:count], sample.status[:count], sample.variance[:count])


class Watch:
    def __init__(self, board: Board, settings: Settings, forget_alarms: bool = False) -> None:
        """It goes on from the last run. The board's journal must be loaded."""
        self._board, journal = board, board.journal
        for event in list(journal.standing.values()) if forget_alarms else ():
            last = {key: value for key, value in event.items() if key not in ("id", "incident")}
            journal.add(last | {"event": "cleared", "time": iso(time.time())})
        self._announced: tuple[Alarm, ...] = tuple(map(alarm_of, journal.standing.values()))
        causes = [event for event in journal.recent if event["alarm"] in (*ATTACK_ALARMS, AlarmKind.BLIND)]
        if settings.advisor and causes:
            settings.advisor.resume(time.time() - seconds_of(causes[-1]["time"]))
        self._adopt(settings, None if forget_alarms else board.archive.recall())

    def reload(self, settings: Settings, then: Callable[[], None] = lambda: None) -> None:
        """If it fails, or what is `then` done does, the settings before go on as if nothing had happened."""
        self._recorder.finish()
        known, before = self._known(), self._settings
        try:
            self._adopt(settings, known)
            then()
        except Exception:
            self._adopt(before, known)
            raise

    def close(self) -> None:
        self._recorder.finish()
        self._board.archive.remember(self._known())

    def _known(self) -> Recording:
        """The samples are those that led up to the memory."""
        detector, layout = self._detector, self._layout
        return Recording(layout.bundle_sha256, detector.rule, layout.tags, detector.snapshot(), list(self._recent))

    def _adopt(self, settings: Settings, last: Recording | None) -> None:
        board, site, bundle, detector = self._board, settings.site, settings.bundle, settings.detector
        self._settings = settings
        self._detector, model, midnight = detector, bundle.model, time.time() // DAY_S * DAY_S
        self._to_plant, self._to_clock = Pace(midnight, site.speed), Pace(midnight, 1 / site.speed)
        steps = {tag: site.tags[tag].step * gain(site.tags[tag], model.period_s) for tag in site.order(model)}
        rates = tuple(tag for tag in steps if site.tags[tag].totalizer or tag in model.totalizers)
        self._layout = layout_for(model, steps, rates, site.speed, bundle.sha256)
        self._display = Display(site, model, self._announced)
        self._recent = deque(_rearranged(last.samples, last.tags, self._layout.tags) if last else (), RECENT)
        if not self._go_on(last):
            detector.restart(self._to_plant.alarms(self._announced))
            self._warm_up()
        detector.release(site.out_of_service)
        self._resumed, self._remembered, self._maintained = True, time.monotonic(), frozenset[str]()
        self._aside, self._remember_s = np.zeros(len(self._layout.tags), bool), REMEMBER_S
        self._recorder = Recorder(detector, bundle.sha256, board.journal.record)
        if bundle.sha256 != board.bundle.sha256:
            board.latest = None
            board.trend.clear()
            board.moment.clear()
        board.site, board.bundle, board.alarms = (
            site,
            bundle,
            self._to_clock.alarms(detector.alarms) + self._display.alarms,
        )
        board.readings, board.shown, board.plan = {}, {}, settings.plan
        board.journal.most_bytes = site.journal_mb * 2**20
        board.archive.days, board.archive.megabytes = site.archive_days, site.archive_mb
        board.advise_by(settings.advisor)

    def _go_on(self, last: Recording | None) -> bool:
        """From a memory of this bundle, unless a crash has left it older than the journal's alarms."""
        if not last or last.bundle_sha256 != self._layout.bundle_sha256 or isinstance(last.memory, tuple):
            return False
        try:
            self._detector.resume(last.memory)
        except ValueError:
            return False
        if not self._board.journal.recent:  # the journal has been lost, which must clear no alarm
            return True
        return not changes(tuple(each for each in self._announced if each.kind in DETECTED), self._detector.alarms)

    def _warm_up(self) -> None:
        """On the recent samples, if they came at this model's period and no alarm has come since."""
        steps = np.diff([each.time for each in self._recent]) * self._layout.speed / self._layout.period_s
        latest = max((event["time"] for event in self._board.journal.standing.values()), default="")
        if not (len(steps) and abs(np.median(steps) - 1) < 0.1 and iso(self._recent[-1].time) >= latest):
            self._recent.clear()
        recent, self._recent = self._recent, deque(maxlen=RECENT)
        for sample in recent:
            self._bridge(sample.time)
            self._detector.step(self._for_model(sample))
            self._recent.append(sample)

    def _bridge(self, now: float) -> None:
        """Tell the detector of the samples that it has missed."""
        if self._recent:
            missed = round((now - self._recent[-1].time) * self._layout.speed / self._layout.period_s) - 1
            self._detector.skip(missed if missed >= -1 else UNKNOWN_GAP, self._to_plant.time(now))

    def _for_model(self, sample: Sample) -> Sample:
        return self._to_plant.sample(_first(sample, len(self._detector.model.tags)))

    def _less_maintained(self, sample: Sample) -> Sample:
        """A tag that is being worked on is missing, whatever it reads or fails to."""
        maintained = frozenset(self._board.journal.maintenance(sample.time))
        if maintained != self._maintained:
            log.info("under maintenance: %s", " ".join(sorted(maintained)) or "nothing")
            self._recorder.finish()
            self._detector.release(maintained - self._maintained)
            self._recorder = Recorder(self._detector, self._layout.bundle_sha256, self._board.journal.record)
            self._display.release(np.isin(self._display.tags, list(maintained)))
            self._maintained, self._aside = maintained, np.isin(self._layout.tags, list(maintained))
        if not some(self._aside):
            return sample
        status = np.where(self._aside, Status.MISSING, sample.status).astype(np.int8)
        return Sample.of(sample.time, sample.values, sample.variance, status)

    def judge(self, read: Sample) -> Verdict:
        """`read` has all the site's tags, in `Site.order`, and then the HMI's copies."""
        return self.conclude(read, *self.step(self.prepare(read)))

    def prepare(self, read: Sample) -> Sample:
        if self._resumed:
            self._bridge(read.time)
            self._resumed = False
        self._recent.append(self._less_maintained(_first(read, len(self._layout.tags))))
        self._recorder.coming(sample := self._for_model(self._recent[-1]))
        return sample

    def step(self, sample: Sample) -> tuple[Verdict, float]:
        """With the seconds that it took. It touches only the detector, and so may run in another thread."""
        started = time.perf_counter()
        return self._detector.step(sample), time.perf_counter() - started

    def conclude(self, read: Sample, verdict: Verdict, seconds: float) -> Verdict:
        read, shown = _first(read, len(self._layout.tags)), read.values[len(self._layout.tags) :]
        verdict = verdict._replace(
            sample=verdict.sample._replace(time=read.time), alarms=self._to_clock.alarms(verdict.alarms)
        )
        if len(shown):
            self._display.step(read.time, self._recent[-1].values, shown)
            verdict = verdict._replace(alarms=verdict.alarms + self._display.alarms)
            self._board.shown = dict(zip(self._display.tags, shown.tolist(), strict=True))
        self._board.readings = dict(zip(self._layout.tags, self._recent[-1].values.tolist(), strict=True))
        self._board.post(verdict, seconds)
        self._board.archive.add(self._layout, Entry(read, self._aside, verdict))
        if verdict.alarms != self._announced:
            self._announce(verdict)
            self._remember_s = LARGE_REMEMBER_S if len(self._detector.model.sensors) > LARGE else 0
        if time.monotonic() >= self._remembered + self._remember_s:
            self._board.archive.remember(self._known())
            self._remembered, self._remember_s = time.monotonic(), REMEMBER_S
        return verdict

    def _more(self, alarm: Alarm) -> dict[str, Message]:
        if alarm.kind is AlarmKind.DISPLAY_MISMATCH:
            return {tag: {"shown": known(value)} for tag, value in self._board.shown.items()}
        places = self._board.site.tags
        return {tag: {"device": device_of(places[tag])} for tag in alarm.tags if tag in places}

    def _announce(self, verdict: Verdict) -> None:
        bundle = self._board.bundle
        for change, alarm in changes(self._announced, verdict.alarms):
            log.warning("%s %s %s", alarm.kind, change, " ".join(alarm.tags + alarm.near))
            message = alarm_event(change, alarm, self._detector, verdict, self._board.readings, self._more(alarm))
            message |= {"advice": advice.value} if (advice := self._board.advice) else {}
            event = self._board.journal.add(message | {"bundle_sha256": bundle.sha256})
            if change == "raised":
                self._recorder.raised(event["incident"], self._to_plant.time(alarm.onset))
        self._announced = verdict.alarms
