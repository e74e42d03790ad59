"""All that a block of samples shows while the set of dropped tags stays as it is."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from stillwell.core.model import Floats, Mask, some
from stillwell.core.pruning import Rule, foremost
from stillwell.core.values import Codes, Quality, Status
from stillwell.detectors.learned import modes
from stillwell.detectors.learned.calibration import Calibration, discounted
from stillwell.detectors.learned.expectations import HORIZONS, LEVEL, LONG, STEP, apply
from stillwell.detectors.learned.features import Features, View
from stillwell.detectors.learned.insurance import Breaks, Insurance
from stillwell.detectors.learned.memory import Memory, Singles
from stillwell.detectors.learned.observer import TAIL
from stillwell.detectors.learned.plausibility import Plausibility
from stillwell.detectors.learned.relations import LearnedModel

Localizer = Callable[[Singles], Singles]  # features give each tag's log-odds of lying, as (samples, 1, tags)

COVER = 3.3  # standard deviations, which an error passes once in a thousand samples
EASED = 3.0  # nats under the threshold, below which the localizer lets a dropped tag go
DOUBTED = 1.0  # the same, above which a kept tag's quality is lowered
UPSET = 1.0  # nats more that a tag needs while a witness is dropped, since that lie may have upset the plant
APART = 4.0  # standard deviations of its estimate, or a span, beyond which a dropped tag is not yet back
TRUSTED = 0.7  # the share of its regressions' usual precision without which a tag has lost its witnesses
WARM = 64  # samples after a start, before which only its witnesses can clear a tag that was named
JOLT = 3.0  # times the error that 1% pass: a step that is too large to have come with a new mode by chance
COARSE, BLUNT = 0.004, 0.25  # spans of added rounding, from which readings repeat by chance; and say nothing
LEAST_LIE = 0.06  # spans. A smaller one does not matter
BACKED = 0.3  # spans: the bound beyond which an estimate rests on too little to be good
VAGUE = 0.5  # spans: the sd beyond which an estimate says nothing


class Outlook(NamedTuple):
    """Each has a row for each sample, and a column for each tag, in the tags' own units."""

    values: Floats  # NaN unless the status is OK
    status: Codes
    odds: Singles  # the discounted log-odds of a lie
    accused: Mask  # pruning would drop it
    absolved: Mask  # nothing speaks for its being dropped
    breaks: Breaks
    corrected: Floats
    sd: Floats
    expected: Floats
    bound: Floats
    margin: Floats
    safe: Floats
    kept: Mask
    qualities: Codes
    fit: Singles  # (samples)
    coarse: Mask  # (tags): rounded so much more than in the history that a copy means nothing


class Lookout:
    def __init__(self, model: LearnedModel, calibration: Calibration, localizer: Localizer) -> None:
        self._model, self._calibration, self._localizer = model, calibration, localizer
        self.features, self._scales = Features(calibration.expectations), calibration.expectations.scales
        self._plausibility = Plausibility(self._scales, model.limits)
        self._insurance = Insurance(model, calibration.tolerance)
        self._judged = self._scales.moves & np.isin(model.tags, [*model.sensors, *model.statuses])
        self._discount, (slope, intercept) = discounted(calibration.confidence).astype(np.float32), calibration.odds
        # The paper calls a sensor unsafe once it is more likely false than true.
        self._threshold = calibration.threshold if calibration.rule is Rule.RISK else float(-intercept / slope)
        self._leaning = calibration.expectations.leaning
        self._rounded: tuple[bytes, Singles] = b"", np.empty(0)
        self._fit_rate = np.full((1, 1), 1 / model.samples(86_400, 100, 100_000), np.float32)

    def look(self, memory: Memory, values: Floats, status: Codes, variance: Floats, dropped: Mask) -> Outlook:
        scales = self._scales
        readings = scales.scaled(values)
        status = np.where(status == 0, self._plausibility.judge(memory, values, readings), status)
        present = status == Status.OK.value
        values, readings = np.where(present, values, np.nan), np.where(present, readings, np.nan)
        kept, rounding = present & ~dropped, self._rounding(variance)
        view = self.features.view(memory, readings, dropped, rounding)
        outside = (readings + 2 * rounding < scales.extremes[0]) | (readings - 2 * rounding > scales.extremes[1])
        new_mode = outside & ~scales.moves
        breaks = self._insurance.check(
            memory, np.where(kept, values, np.nan), outside, new_mode, rounding * scales.span
        )

        odds = self._localizer(view.features)[:, 0] + self._discount
        if some(dropped):
            odds -= UPSET * (self._leaning @ dropped > 0) * ~dropped
        age, error, spread = view.age, view.lasting, view.spread
        # A status is false only if its witnesses show the other state.
        credible = present & self._judged & ~(scales.is_status & (np.abs(view.errors.errors[:, LEVEL, 0]) < 0.5))
        jolted = np.abs(view.errors.errors[:, STEP, 0]) > JOLT * view.errors.spread[:, STEP, 0]
        jolted &= odds > self._threshold - DOUBTED
        unfamiliar = modes.excused(memory, "outlook", new_mode, jolted, HORIZONS[LONG])
        lost = self._lost(view, present)
        credible &= (dropped | ~unfamiliar & (lost < 1)) & (rounding < BLUNT)
        margins = np.where(credible, odds - self._threshold, -np.inf)
        accused = foremost(np.where(dropped, -np.inf, margins), self._calibration.expectations.neighbours)
        estimate, sd = view.estimate.value, view.estimate.sd
        apart = np.abs(readings - estimate) > (APART * np.hypot(sd, rounding)).clip(LEAST_LIE, 1)

        cover = COVER * np.where(kept, spread / TAIL, sd)
        bound = np.where(
            kept, np.maximum(np.abs(error) + cover, self._calibration.smallest), cover + COVER * scales.noise
        )
        checked = (bound < 1) & np.isfinite(self._calibration.smallest)
        cleared = (margins < -EASED) & ~apart & (checked | (age > WARM)) & (lost == 0)
        absolved = present & np.where(dropped, cleared, ~accused)
        doubted = (margins > -DOUBTED) | (np.abs(error) > np.maximum(self._calibration.smallest, 2 * spread))
        qualities = (~checked | np.where(kept, doubted, bound > BACKED) | breaks.unfamiliar | unfamiliar).astype(
            np.int8
        )
        vague = ~kept & ((sd > VAGUE) | ~scales.moves)
        qualities[vague] = Quality.UNAVAILABLE.value

        unknown = np.where(vague, np.nan, 0)
        inferred = self._unscaled(np.where(scales.is_status, estimate > 0.5, estimate)) + unknown
        expected = np.where(kept, self._unscaled(np.where(scales.is_status, readings, readings - error)), inferred)
        slope, intercept = self._calibration.odds
        safe = expit(-slope * np.where(dropped, np.maximum(odds, self._threshold), odds) - intercept)
        return Outlook(
            values,
            status,
            odds,
            accused,
            absolved,
            breaks,
            corrected=np.where(kept, values, inferred),
            sd=np.hypot(sd, np.hypot(scales.noise, rounding)) * scales.span + unknown,
            expected=np.where(scales.moves, expected, np.nan),
            bound=np.where(checked, bound * scales.span, np.nan),
            margin=np.where(checked, bound, cover) * scales.span + unknown,
            safe=np.where(present & (checked | dropped), safe, np.nan),
            kept=kept,
            qualities=qualities,
            fit=self._fit(memory, view, kept),
            coarse=rounding > COARSE,
        )

    def _lost(self, view: View, present: Mask) -> Singles | int:
        """The share of each tag's witnesses that are missing, where that has weakened its regressions."""
        if not some(~present):
            return 0
        weakened = view.errors.trust[:, LONG:, 0].min(axis=1) < TRUSTED
        missing = apply(self._leaning, (~present).astype(np.float32))
        return np.asarray(weakened * missing / np.maximum(self._leaning.sum(axis=1), 1))

    def _rounding(self, variance: Floats) -> Singles:
        """It seldom changes."""
        if variance.tobytes() != self._rounded[0]:
            self._rounded = variance.tobytes(), self._scales.rounding(variance)
        return self._rounded[1]

    def _unscaled(self, scaled: Singles) -> Floats:
        low, high = self._model.limits
        return np.asarray(np.minimum(np.maximum(self._scales.centre + self._scales.span * scaled, low), high))

    def _fit(self, memory: Memory, view: View, kept: Mask) -> Singles:
        """The kept tags' mean squared error, in standard deviations, over about a day."""
        counted = kept & self._judged
        scores = TAIL * view.errors.errors[:, LEVEL, 0] / view.errors.spread[:, LEVEL, 0]
        sums = np.stack([np.minimum(scores**2, 36) * counted, counted], axis=1, dtype=np.float32).sum(axis=2)
        squares, count = memory.leaky("outlook.fit", sums, 1 - self._fit_rate).T
        return np.asarray((squares + 10) / (count + 10))
