"""Compares what the HMI shows with what the field said. It has no I/O and no clock."""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np

from stillwell.config.site import Site, shown_key
from stillwell.core.alarms import LATCH, clear_delay, release, update_latches
from stillwell.core.model import Floats, Mask, Model
from stillwell.core.values import Alarm, AlarmKind
from stillwell.field.assembler import gain

LEAST_LAG, RAISE_DELAY, LEAST_CLEAR_DELAY = 4, 3, 10  # samples
USUAL_DEADBAND = 0.01  # of a tag's range, or else of its largest value, where the HMI's is not given
NOISE = 3.0  # sd, by which two scans at different moments may differ
ROUNDINGS = 10.0 ** -np.arange(7)


class Display:
    """An honest copy lies within what the field has lately read, give or take rounding, deadbands and noise."""

    def __init__(self, site: Site, model: Model, standing: Sequence[Alarm] = ()) -> None:
        self.tags, order, places = tuple(site.shown), site.order(model), site.places
        self._field = [order.index(tag) for tag in self.tags]
        pairs = [(places[tag], places[shown_key(tag)]) for tag in self.tags]
        noise = dict(zip(model.sensors, np.minimum(model.reading_noise, model.unit), strict=True))
        self._analogue = np.array([tag not in model.statuses for tag in self.tags], bool)
        self._margin = np.array(
            [
                sum((each.step + each.deadband) * gain(each, model.period_s) for each in pair)
                + NOISE * noise.get(tag, 0)
                for tag, pair in zip(self.tags, pairs, strict=True)
            ]
        )
        self._share = np.array([USUAL_DEADBAND * (not copy.deadband) for _, copy in pairs])
        ranges = [model.ranges.get(tag, (own.min, own.max)) for tag, (own, _) in zip(self.tags, pairs, strict=True)]
        self._range = np.ptp(np.array(ranges, float).reshape(-1, 2), axis=1)
        self._largest, self._rounding = np.zeros(len(pairs)), np.ones(len(pairs))
        self._finest = np.ones(len(pairs))  # of the field's own values
        # The copy is judged one sample late, since the HMI may also have scanned after we did.
        lag = max(LEAST_LAG, math.ceil(site.shown_delay_s / model.period_s))
        self._recent = deque[Floats](maxlen=lag + 2)
        self._hold, self._latches = max(clear_delay(model), LEAST_CLEAR_DELAY), np.zeros(len(pairs), LATCH)
        self.shown = np.full(len(pairs), np.nan)
        self._onset: float | None = None
        for alarm in (each for each in standing if each.kind is AlarmKind.DISPLAY_MISMATCH):
            self._latches["active"], self._onset = np.isin(self.tags, alarm.tags), alarm.onset
            self._latches["onset"] = alarm.onsets_of(self.tags)
        self.release(np.isin(self.tags, site.out_of_service))

    def release(self, which: Mask) -> None:
        release(self._latches, which)

    def step(self, time: float, readings: Floats, shown: Floats) -> None:
        """`readings` are in the site's order."""
        copy, self.shown, field = self.shown, shown, readings[self._field]
        self._recent.append(field)
        self._largest = np.fmax(self._largest, np.abs(field))
        self._rounding, self._finest = (
            np.fmin(self._rounding, _rounding(shown)),
            np.fmin(self._finest, _rounding(field)),
        )
        rounding = self._rounding * (self._rounding > self._finest)
        slack = self._margin + rounding + self._share * np.where(np.isnan(self._range), self._largest, self._range)
        recent = np.array(self._recent)
        excess = np.maximum(copy - np.fmax.reduce(recent), np.fmin.reduce(recent) - copy)
        agrees = excess <= slack * self._analogue
        # It may show a value that we did not get, so a difference counts only if most were read.
        read = (len(recent) == self._recent.maxlen) & (2 * np.isfinite(recent).sum(axis=0) > len(recent))
        differs = (excess > slack * self._analogue) & read
        update_latches(self._latches, float(time), differs, agrees, RAISE_DELAY, self._hold)

    @property
    def alarms(self) -> tuple[Alarm, ...]:
        (which,) = self._latches["active"].nonzero()
        if not len(which):
            self._onset = None
            return ()
        self._onset = self._onset or float(self._latches["onset"][which].min())
        return (
            Alarm(
                AlarmKind.DISPLAY_MISMATCH,
                self._onset,
                tuple(self.tags[i] for i in which),
                onsets=tuple(self._latches["onset"][which].tolist()),
            ),
        )


def _rounding(values: Floats) -> Floats:
    """The coarsest decimal step, up to 1, of which each is a multiple as far as 32 bits show."""
    steps = values[:, None] / ROUNDINGS
    fits = ~(np.abs(steps - steps.round()) > 2e-7 * np.abs(steps))
    return np.asarray((fits * ROUNDINGS).max(axis=1, initial=0))
