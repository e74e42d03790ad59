"""Makes one sample for each model period from readings that arrive at their own times."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import compress

import numpy as np

from stillwell.core.model import Model
from stillwell.core.values import Sample, Status
from stillwell.field.timeline import Timeline
from stillwell.formats.site import Site
from stillwell.formats.tags import MqttTag

Reading = tuple[str, float, Status]  # a tag, its value and its status

NOTHING = (math.nan, Status.MISSING)

ON_TIME = 0.05  # periods; a reading this near a sample's time is that sample's
PATIENCE = 1.5  # times a tag's interval, after which its last reading is too old
LEAST_SILENCE_S = 2.0  # before a tag counts as lost


class Assembler:
    """Each sample takes each tag's last reading up to its time.

    A sample is complete when every tag has reported or `wait_s` has passed. A reading is never used twice,
    except that a tag sent on change holds its value. Nothing here reads a clock: callers give positions.
    """

    def __init__(self, site: Site, model: Model, timeline: Timeline) -> None:
        names = site.order(model)
        period, tags = timeline.period_s, [site.tags[name] for name in names]
        self._timeline, self._tags = timeline, site.in_service
        self._index = {name: i for i, name in enumerate(names)}
        self.wait = (site.wait_s or min(max(period / 2, 0.25), 30)) / period
        self.next = math.ceil(timeline.now())
        self.dropped: Counter[str] = Counter()  # readings and messages, by cause

        sent = [tag if isinstance(tag, MqttTag) else None for tag in tags]
        self._on_change = [bool(tag and tag.on_change) for tag in sent]
        # These take their time from their arrival, so there is nothing to wait for once a sample is due.
        self._stamped = [not tag or bool(tag.time_field and not tag.on_change) for tag in sent]
        interval = np.array([tag.every_s / model.period_s if tag and tag.every_s else 1.0 for tag in sent])
        self._lifetime = (interval * PATIENCE).tolist()
        self._silence = np.maximum(np.maximum(interval, 1) * PATIENCE, LEAST_SILENCE_S / period).tolist()
        is_sensor = np.arange(len(tags)) < len(model.sensors)
        self._variance = is_sensor * [tag.step**2 / 12 for tag in tags] + [tag.uncertainty for tag in tags]

        # Plain lists, as readings come a few at a time.
        self._slots: dict[int, list[tuple[float, Status]]] = {}
        self._last = [NOTHING] * len(tags)
        resting = [name in site.out_of_service for name in names]  # always missing, and never lost
        self._reported = [math.inf if rests else -math.inf for rests in resting]  # the last sample it is done with
        self._heard = [math.inf if rests else self.next for rests in resting]

    def inherit(self, before: "Assembler", held: bool) -> None:
        """Go on from its next sample, with what it has of the tags that are unchanged; of held ones only if `held`."""
        self.next = before.next
        for name in (name for name, tag in self._tags.items() if before._tags.get(name) == tag):
            new, old = self._index[name], before._index[name]
            if held or not self._on_change[new]:
                self._last[new], self._heard[new] = before._last[old], before._heard[old]
                self._reported[new] = before._reported[old]
                for key, slot in before._slots.items():
                    self._slots.setdefault(key, [NOTHING] * len(self._last))[new] = slot[old]

    def put(self, position: float, readings: list[Reading]) -> None:
        """A MISSING reading says only that there is no need to wait."""
        number = math.ceil(position - ON_TIME)
        finished = math.floor(position + ON_TIME)
        reported, missing, key = self._reported, Status.MISSING, max(number, self.next)
        for name, value, status in readings:
            i = self._index[name]
            if reported[i] < finished:
                reported[i] = finished
            on_change = self._on_change[i]
            if status is missing and not on_change:
                continue
            if number < self.next and not on_change:
                self.dropped["late"] += 1
                continue
            self._heard[i] = position
            if on_change or number - position <= self._lifetime[i]:
                slot = self._slots.get(key) or self._slots.setdefault(key, [NOTHING] * len(self._last))
                # For a held tag, no value has to differ from no news.
                slot[i] = value, Status.LOST if status is missing else status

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
            for i in [i for i, reading in enumerate(slot) if reading is NOTHING]:
                if self._on_change[i] and self._last[i] is not NOTHING:
                    slot[i] = self._last[i]
                elif self.next - self._heard[i] > self._silence[i]:
                    slot[i] = math.nan, Status.LOST
            self._last = slot
            self.next += 1
            values, status = zip(*slot, strict=True)
            time = self._timeline.time_of(self.next - 1)
            yield Sample.of(time, np.array(values, float), self._variance, np.frombuffer(bytes(status), np.int8))
