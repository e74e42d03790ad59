"""Makes one sample for each model period from readings that arrive at their own times."""

import logging
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import compress

import numpy as np

from stillwell.config.site import Site, shown_key
from stillwell.config.tags import MqttTag, Tag
from stillwell.core.model import Model
from stillwell.core.values import Sample, Status
from stillwell.errors import listing
from stillwell.field.source import LEAST_SILENCE_S, Intake, Reading
from stillwell.field.timeline import ON_TIME, Timeline
from stillwell.files.totals import Totalizer
from stillwell.units import HOUR_S

log = logging.getLogger(__name__)

NOTHING = (math.nan, Status.MISSING)

PATIENCE = 1.5  # times a tag's interval, after which its last reading is too old


def gain(tag: Tag, period_s: float) -> float:
    """By how much a sample magnifies the tag's rounding and deadband."""
    return HOUR_S / period_s if tag.totalizer else 1


class Assembler(Intake):
    """Each sample takes each tag's last reading up to its time.

    A sample is complete when every tag has reported or `wait_s` has passed. A reading is never used twice,
    except that a tag sent on change holds its value. Nothing here reads a clock: callers give positions.
    """

    def __init__(self, site: Site, model: Model, timeline: Timeline) -> None:
        super().__init__(site, timeline)
        names, places = [*site.order(model), *map(shown_key, site.shown)], site.places
        tags, resting = [places[name] for name in names], site.resting
        self._tags = {name: tag for name, tag in places.items() if name not in resting}
        self._index = {name: i for i, name in enumerate(names)}
        self.next = math.ceil(timeline.now())

        self._held = [tag.held for tag in tags]
        self._stamped = [tag.stamped for tag in tags]  # the others take their time from their arrival
        interval = np.array([(isinstance(tag, MqttTag) and tag.every_s) or model.period_s for tag in tags])
        self._lifetime = (interval / model.period_s * PATIENCE).tolist()
        self._silence = np.maximum(np.maximum(self._lifetime, PATIENCE), LEAST_SILENCE_S / timeline.period_s).tolist()
        # Errors are spread evenly across a step, and across a deadband on each side. A status is exact.
        is_sensor = np.arange(len(tags)) < len(model.sensors)
        self._variance = is_sensor * [tag.step**2 / 12 for tag in tags] + [tag.deadband**2 / 3 for tag in tags]
        self._variance *= [gain(tag, model.period_s) ** 2 for tag in tags]
        self._totals = {i: (tag, Totalizer(model.period_s, tag.scale)) for i, tag in enumerate(tags) if tag.totalizer}

        # Plain lists, as readings come a few at a time.
        self._slots: dict[int, list[tuple[float, Status]]] = {}
        self._last = [NOTHING] * len(tags)
        self._reported = [
            math.inf if name in resting else -math.inf for name in names
        ]  # the last sample it is done with
        self._heard = [math.inf if name in resting else self.next for name in names]  # resting tags are never lost
        self._changed = [self.next] * len(tags)  # the sample of a held tag's latest change
        self._until = [math.inf] * len(tags)  # to which a held value is vouched for
        self.causes: dict[str, str] = {}  # each with the tags that it leaves without a value
        self._explained = -math.inf  # the sample at which those were last looked into

    def inherit(self, before: "Assembler", held: Collection[str]) -> None:
        """Go on from its next sample, with what it has of the unchanged tags; of held ones, only the `held`."""
        self.next, self._changed = before.next, [before.next] * len(self._last)
        for name in (name for name, tag in self._tags.items() if before._tags.get(name) == tag):
            new, old = self._index[name], before._index[name]
            self.remark(name, before.remarks.get(name, ""))
            if new in self._totals:
                self._totals[new] = before._totals[old]
            if name in held or not self._held[new]:
                self._last[new], self._heard[new] = before._last[old], before._heard[old]
                self._reported[new], self._changed[new] = before._reported[old], before._changed[old]
                self._until[new] = before._until[old]
                for key, slot in before._slots.items():
                    self._slot(key)[new] = slot[old]

    def _slot(self, number: int) -> list[tuple[float, Status]]:
        return self._slots.get(number) or self._slots.setdefault(number, [NOTHING] * len(self._last))

    def put(self, position: float, readings: list[Reading]) -> None:
        number, finished = math.ceil(position - ON_TIME), math.floor(position + ON_TIME)
        reported, remarks, missing = self._reported, self.remarks, Status.MISSING
        for name, value, status in readings:
            i, key = self._index[name], number
            if reported[i] < finished:
                reported[i] = finished
            if remarks and not status:
                remarks.pop(name, None)
            if self._held[i]:  # changes keep their order, whatever their times say
                key = max(number, self.next, self._changed[i])
                if (lapse := max(self._until[i] + 1, self.next, self._changed[i] + 1)) < key:
                    self._slot(math.floor(lapse))[i] = math.nan, missing  # it changed at some time while unheard
                self._changed[i] = key
            elif status is missing:
                continue
            elif number < self.next:
                self.dropped["late"] += 1
                continue
            self._heard[i] = position
            if self._held[i] or number - position <= self._lifetime[i]:
                # For a held tag, no value has to differ from no news.
                self._slot(key)[i] = value, Status.LOST if status is missing else status

    def vouch(self, names: Iterable[str], through: float, until: float) -> None:
        finished, reported = math.floor(through + ON_TIME), self._reported
        for i in map(self._index.__getitem__, names):
            self._until[i] = until
            if reported[i] < finished:
                reported[i] = finished

    def _explain(self, statuses: Sequence[Status]) -> None:
        groups = defaultdict[str, list[str]](list)
        for name, status in zip(self._index, statuses, strict=True):
            if status not in (Status.OK, Status.MISSING) and (cause := self.cause(name, status)):
                groups[cause].append(name)
        causes, self._explained = {cause: listing(names) for cause, names in groups.items()}, self.next
        for cause, names in causes.items() - self.causes.items():
            log.warning("%s: %s", names, cause)
        self.causes = causes

    def deadline(self, now: float) -> float:
        """The position at which `due` may next have something, if no reading comes first."""
        waits = now >= self.next or all(self._stamped)
        return self.next + self.wait if waits else self.next

    def ready(self, now: float) -> bool:
        awaited = compress(self._reported, self._stamped) if now >= self.next else self._reported
        return min(awaited, default=math.inf) >= self.next or now >= self.next + self.wait

    def due(self, now: float) -> Iterator[Sample]:
        while self.ready(now):
            slot = self._slots.pop(self.next, None) or [NOTHING] * len(self._last)
            last, self._last = self._last, slot.copy()
            for i in [i for i, reading in enumerate(slot) if reading is NOTHING]:
                heard = self._heard[i]
                if self._held[i] and last[i] is not NOTHING:
                    self._last[i], heard = last[i], self._until[i]
                    if self.next <= heard or last[i][1] is Status.LOST:
                        slot[i] = last[i]
                if self.next - heard > self._silence[i]:
                    slot[i] = math.nan, Status.LOST
            for i, (tag, totalizer) in self._totals.items():
                rate = totalizer.rate(slot[i][0])
                slot[i] = rate, slot[i][1] or (Status.OK if math.isnan(rate) or tag.within(rate) else Status.FAULT)
            self.next += 1
            values, status = zip(*slot, strict=True)
            if (self.next - self._explained) * self.timeline.period_s >= LEAST_SILENCE_S:
                self._explain(status)
            time = self.timeline.time_of(self.next - 1)
            yield Sample.of(time, np.array(values, float), self._variance, np.frombuffer(bytes(status), np.int8))
