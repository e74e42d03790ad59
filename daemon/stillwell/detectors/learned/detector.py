"""A learned plant's detector: plausibility, expectations, the localizer, pruning and the pruned observer."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stillwell.core.alarms import LONG_WAIT_S, AlarmMemory, active_alarms, release, update_latches
from stillwell.core.copies import Tape
from stillwell.core.detector import Detector, Reasons
from stillwell.core.lies import Diagnoser, LieMemory, diagnose
from stillwell.core.model import Floats, Mask, dense, some
from stillwell.core.values import DETECTED, Alarm, Codes, Quality, Sample, Status, Verdict
from stillwell.detectors.learned import reasons
from stillwell.detectors.learned.calibration import Calibration
from stillwell.detectors.learned.features import BLOCK_READINGS
from stillwell.detectors.learned.insurance import ENDURING, forgive
from stillwell.detectors.learned.memory import Memory
from stillwell.detectors.learned.outlook import Localizer, Lookout, Outlook
from stillwell.detectors.learned.relations import LearnedModel

NAMED, MISMATCH, FAULT, LOST, BLIND = range(len(DETECTED))
CODES = np.array([Status.OK, Status.FAULT, Status.LOST, Status.UNCERTAIN], np.int8).reshape(-1, 1, 1)
SKIPPED_READINGS = 40_000  # the most that are stepped through for a gap; after a longer one the past says little


class LearnedDetector(Detector):
    def __init__(
        self, model: LearnedModel, calibration: Calibration, localizer: Localizer, diagnoser: Diagnoser | None
    ) -> None:
        self.model: LearnedModel = model
        self.rule, self._lookout, self._diagnoser = calibration.rule, Lookout(model, calibration, localizer), diagnoser
        self._patience, self._neighbours = dense(calibration.patience), calibration.expectations.neighbours
        # The window has weighed the evidence already, so these only bridge a torn sample or a flicker.
        self._delay, self._hold = model.samples(300, 2, 3), model.samples(3600, 2, 6)
        self._mismatch_delay = self._delay * (1 if model.period_s >= LONG_WAIT_S else 2)
        self._block = BLOCK_READINGS // len(model.tags) + 1
        self._latest: tuple[Outlook, int] | None = None  # only to tell people why
        self.restart()

    def restart(self, standing: Sequence[Alarm] = ()) -> None:
        model = self.model
        self._memory, self._tape = Memory(), Tape.start(len(model.sensors))
        self._latches, self._lies = AlarmMemory.start(model, standing), LieMemory.start(model, standing)
        self._dropped: Mask = self._latches.latches[NAMED]["active"].copy()
        self._told: tuple[bytes, tuple[Alarm, ...]] = b"", ()

    def snapshot(self) -> dict[str, NDArray[Any]]:
        tape, lies, alarms = self._tape, self._lies, self._latches
        kept = {
            "tape.past": tape.past,
            "tape.runs": tape.runs,
            "lies.past": lies.past,
            "lies.onsets": lies.onsets,
            "lies.kinds": lies.kinds,
            "counts": [tape.count, lies.count, lies.look],
            "alarms.latches": alarms.latches,
            "alarms.onsets": [alarms.onsets.get(kind, np.nan) for kind in DETECTED],
        }
        return {name: np.array(each) for name, each in (self._memory | kept).items()}

    def resume(self, memory: object) -> None:
        """Of another detector's memory, as an earlier release wrote, only the alarms are of use."""
        if not isinstance(memory, dict):
            alarms = getattr(memory, "alarms", None)
            self.restart(active_alarms(self.model, alarms) if alarms else ())
            return
        arrays = {name: np.array(each) for name, each in memory.items()}
        taped, count, look = arrays.pop("counts").tolist()
        onsets = dict(zip(map(str, DETECTED), arrays.pop("alarms.onsets").tolist(), strict=True))
        self._tape = Tape(arrays.pop("tape.past"), taped, arrays.pop("tape.runs"))
        self._lies = LieMemory(
            arrays.pop("lies.past"), count, arrays.pop("lies.onsets"), arrays.pop("lies.kinds"), look
        )
        self._latches = AlarmMemory(arrays.pop("alarms.latches"), {k: x for k, x in onsets.items() if np.isfinite(x)})
        self._memory, self._told = Memory(arrays), (b"", ())
        self._dropped = self._latches.latches[NAMED]["active"].copy()

    def release(self, tags: Collection[str]) -> None:
        which = np.isin(self.model.tags, list(tags))
        for latches in self._latches.latches[:BLIND]:
            release(latches, which)
        self._tape.forget(which[: len(self.model.sensors)])
        forgive(self._memory, which)
        self._lookout.features.restore(self._memory, which)
        self._dropped = self._dropped & ~which

    def skip(self, count: int, time: float) -> None:
        tags = len(self.model.tags)
        if count * tags > max(SKIPPED_READINGS, 8 * tags):
            unread = self._memory.get("observer.age", np.zeros(tags, np.float32)) + count
            self._memory = Memory({name: self._memory[name] for name in ENDURING if name in self._memory})
            self._memory["observer.age"] = unread
        elif count > 0:
            nothing = np.full((count, tags), np.nan)
            status = np.zeros(nothing.shape, np.int8)
            self._lookout.look(self._memory, nothing, status, np.zeros(tags), self._dropped)
            for row in nothing:
                self._tape.watch(row, self._patience)
                self._lies.add(row[: len(self.model.sensors)])

    @property
    def alarms(self) -> tuple[Alarm, ...]:
        source = self._latches.latches["active"].tobytes() + self._lies.kinds.tobytes()
        if source != self._told[0]:
            self._told = source, self._lies.told(active_alarms(self.model, self._latches), self.model)
        return self._told[1]

    def step(self, sample: Sample) -> Verdict:
        (verdict,) = self._judge(
            np.array([sample.time], float), sample.values[None], sample.status[None], sample.variance
        )
        return verdict

    def run(self, times: Floats, values: Floats, variance: Floats) -> Iterator[Verdict]:
        return self._judge(times, values, np.broadcast_to(np.int8(Status.OK), values.shape), variance)

    def _judge(self, times: Floats, values: Floats, status: Codes, variance: Floats) -> Iterator[Verdict]:
        """A block at a time. When the dropped tags change, it goes back and starts again from that sample."""

        def look(start: int, count: int) -> Outlook:
            rows = slice(start, start + count)
            return self._lookout.look(self._memory, values[rows], status[rows], variance, self._dropped)

        start, pruned, length = 0, -1, self._block
        while start < len(times):
            before = Memory(self._memory)
            outlook = look(start, length)
            troubles = self._troubles(outlook)
            for k, time in enumerate(times[start : start + length].tolist()):
                if start + k > pruned and self._accuse(time, outlook, k):
                    self._memory = before
                    if k:
                        look(start, k)
                    self._prune(time)
                    start = pruned = start + k
                    length = min(16, self._block)
                    break
                yield self._conclude(Sample(time, outlook.values[k], outlook.status[k], variance), outlook, troubles, k)
            else:
                start, length = start + length, min(2 * length, self._block)

    def _accuse(self, time: float, outlook: Outlook, k: int) -> bool:
        """Moves the latches of `sensor_inconsistent`, and tells whether the tags that they name have changed."""
        latches, accused, absolved = self._latches.latches[NAMED], outlook.accused[k], outlook.absolved[k]
        copied, self._copied_for = self._tape.watch(outlook.values[k], self._patience)
        if some(copied):
            copied = np.append(copied, np.zeros(len(self.model.inputs), bool)) & (outlook.status[k] == Status.OK)
            copied &= ~outlook.coarse
            accused, absolved = accused | copied, absolved & ~copied
        update_latches(latches, time, accused, absolved, self._delay, self._hold)
        return some(latches["active"] != self._dropped)

    def _prune(self, time: float) -> None:
        latches = self._latches.latches[NAMED]
        self._lookout.features.restore(self._memory, self._dropped & ~latches["active"])
        fresh, self._dropped = latches["active"] & ~self._dropped, latches["active"].copy()
        ages = self._lookout.features.drop(self._memory, fresh).astype(float)
        sensors = len(self._copied_for)
        ages[:sensors] = np.where(self._copied_for > 0, self._copied_for, ages[:sensors])
        latches["onset"][fresh] = np.minimum(latches["onset"], time - ages * self.model.period_s)[fresh]

    def _troubles(self, outlook: Outlook) -> tuple[Mask, Mask, Codes]:
        """Where each of FAULT, LOST and BLIND holds, and where it is over; and the quality of each sample."""
        status, m, critical = outlook.status, len(self.model.sensors), self.model.critical
        read, faulty, silent, uncertain = status == CODES
        seen = read[:, :m].any(axis=1, keepdims=True).repeat(read.shape[1], axis=1)
        holds = np.concatenate([faulty, silent, ~seen], axis=1)
        over = np.concatenate([read, read | faulty | uncertain, seen], axis=1)
        checked = ~np.isnan(outlook.bound[:, :m]) | (~outlook.kept[:, :m] & (self.model.span > 0))
        worst = np.where(critical if some(critical) else checked, outlook.qualities[:, :m], -1).max(axis=1)
        return holds, over, np.where(worst < 0, Quality.DEGRADED.value, worst)

    def _conclude(self, sample: Sample, outlook: Outlook, troubles: tuple[Mask, Mask, Codes], k: int) -> Verdict:
        model, latches, breaks, time = self.model, self._latches.latches, outlook.breaks, sample.time
        m, (holds, over, qualities) = len(model.sensors), troubles
        update_latches(latches[FAULT:].reshape(-1), time, holds[k], over[k], self._delay, self._hold)
        troubled = breaks.troubled[k] | breaks.ruled[k]
        read, active = outlook.status[k] == 0, latches[MISMATCH]["active"]
        normal = ~troubled & read
        if some(active):  # a tag that has been named or set aside accounts for its relations
            accounted = (self._dropped | ~(read | active)) @ model.members > 0
            normal &= ~active | (model.members @ (breaks.unsure[k] & ~accounted) == 0)
        update_latches(latches[MISMATCH], time, troubled, normal, self._mismatch_delay, self._hold)

        grades, quality = outlook.qualities[k, :m], qualities[k]
        if some(near := (troubled | latches[MISMATCH]["active"])[:m]):
            grades = np.maximum(grades, near)
            quality = max(quality, some(near & (model.critical if some(model.critical) else True)))
        corrected, expected, self._latest = outlook.corrected[k], outlook.expected[k, :m], (outlook, k)
        self._lies.add(expected)
        diagnose(self._lies, self._tape, self._diagnoser, latches[NAMED, :m], time, model)
        return Verdict(
            sample, self.alarms, sample.values[:m], corrected[m:], float(outlook.fit[k]), Quality(quality),
            corrected[:m], outlook.sd[k, :m], grades, expected, outlook.bound[k, :m], outlook.margin[k, :m], grades,
            corrected[:m], outlook.safe[k, :m], outlook.kept[k, :m],
        )  # fmt: skip

    def why_named(self, verdict: Verdict, tag: str) -> Reasons:
        assert self._latest
        (outlook, k), number = self._latest, self.model.tags.index(tag)
        rivals = [each for each in self._neighbours[:, number].tolist() if outlook.kept[k, each]]
        return reasons.why_named(self.model, number, outlook.odds[k], rivals)

    def why_mismatched(self, verdict: Verdict, alarm: Alarm) -> Reasons:
        assert self._latest
        outlook, k = self._latest
        return reasons.why_mismatched(self.model, outlook.breaks.relations[k], outlook.breaks.ruled[k])
