"""What the localizer sees of each tag: a window of its signals, its strongest recent jump, its stillness and traits.

The features are the same for every tag of every plant.
"""

from typing import NamedTuple

import numpy as np

from stillwell.core.model import Mask
from stillwell.detectors.learned import jumps, stillness
from stillwell.detectors.learned.errors import Errors, errors_of
from stillwell.detectors.learned.expectations import KEEP, LEVEL, LONG, MODELS, RIVALS, SHORT, STEP, Expectations
from stillwell.detectors.learned.memory import Memory, Singles
from stillwell.detectors.learned.observer import TAIL, Estimate, Observer
from stillwell.detectors.learned.signals import Signal, Signals

WINDOWS = (5, 24, 128, 512)  # samples: the time constants of each signal's means
RATES = 1 / np.array(WINDOWS, np.float32).reshape(1, -1, 1, 1)
TRAITS = 28
WINDOWED = (1 + len(WINDOWS)) * Signal.COUNT
FEATURES = WINDOWED + jumps.COUNT + stillness.COUNT + TRAITS + 1
BLOCK_READINGS = 8192  # that are best judged at once, as their features then stay in the processor's cache
SUDDEN, NOTICED = 2.0, 8  # the strength of a jump that can be a lie's onset; samples before that may show otherwise
LASTING = [LONG * RIVALS, LONG * RIVALS + 1, *range(LEVEL * RIVALS, MODELS)]  # the regressions that show a slow lie


class View(NamedTuple):
    features: Singles  # (samples, FEATURES, tags)
    estimate: Estimate
    errors: Errors
    oddness: Singles  # (samples, tags): about 1 from where a reading is not plainly honest
    age: Singles  # (samples, 1): since the start
    lasting: Singles  # (samples, tags): the error by the regressions that would show a slow lie
    spread: Singles  # of that


def _lasting(errors: Errors, age: Singles) -> tuple[Singles, Singles]:
    """Each tag's error and its spread, mostly by the tightest of the regressions that would show a slow lie."""
    shape = len(age), MODELS, -1
    sizes, spreads = (each.reshape(shape)[:, LASTING] for each in (errors.errors, errors.spread))
    # Of a lie that was there at the start, the long sums have only seen a part.
    spreads[:, :2] /= 1 - KEEP[0, LONG, 0, 0] ** age[:, None]
    least = spreads.min(axis=1)
    weights = np.square(np.square(least[:, None] / spreads))
    return (weights * sizes).sum(axis=1) / weights.sum(axis=1), least


class Features:
    def __init__(self, expectations: Expectations) -> None:
        self.expectations, self._observer, self._signals = expectations, Observer(expectations), Signals(expectations)
        scales = expectations.scales
        traits = [  # so that one network can treat each tag as its history deserves
            *np.log(10 * expectations.usual.reshape(MODELS, -1)) / 2,
            *np.log(expectations.rare[:, 0]),
            *np.log(expectations.steady[LONG:, 0]),
            *np.log1p(self._signals.witnesses.information[[STEP, LONG, LEVEL]]) / 2,
            np.log(100 * scales.noise) / 2,
            np.minimum(scales.resolution / scales.noise, 4) / 2,
            np.log1p(np.abs(scales.zero)) / 2,
            np.log(np.ptp(scales.extremes, axis=0) + 0.1),
            scales.stillness[0] / 2,
            2 * scales.is_status,
            expectations.gates >= 0,
        ]
        self._traits = np.array(traits, np.float32)

    def view(self, memory: Memory, readings: Singles, dropped: Mask, rounding: Singles) -> View:
        """`readings` are scaled, and NaN where there is none."""
        present, length, count = ~np.isnan(readings), *readings.shape
        estimate = self._observer.estimate(memory, readings, present & ~dropped)
        errors = errors_of(self.expectations, memory, readings, estimate, rounding)
        noise = np.maximum(self.expectations.scales.noise, 2 * rounding)
        features = np.empty((length, FEATURES, count), np.float32)
        windows = features[:, :WINDOWED].reshape(length, -1, Signal.COUNT, count)
        self._signals.note(memory, windows[:, 0], errors, estimate, present, noise)
        np.multiply(windows[:, :1], RATES, out=windows[:, 1:])
        memory.leaky("windows", windows[:, 1:], 1 - RATES)

        held = features[:, WINDOWED : WINDOWED + jumps.COUNT].reshape(length, jumps.SIGNALS, -1, count)
        jumps.hold(memory, held, windows, errors)
        rest = features[:, WINDOWED + jumps.COUNT :]
        stillness.note(self.expectations, memory, rest[:, : stillness.COUNT], errors, present, noise)
        rest[:, stillness.COUNT : -1] = self._traits

        # A lie and its mirror image are one lesson. Which way it goes is a feature of its own.
        lately = windows[:, 1, Signal.BEST][:, SHORT:]
        sign = np.copysign(np.float32(1), lately.sum(axis=1) + held[:, 0, 0])
        oddness = np.abs(lately).max(axis=1) / 1.5 + held[:, -1, 0] / 6 + np.maximum(rest[:, 3] + 1, 0) / 2
        windows[:, :, : Signal.SIGNED] *= sign[:, None, None]
        held[:, : jumps.SIGNED] *= sign[:, None, None]
        rest[:, 0] *= sign
        rest[:, -1] = sign / 2

        age = memory.streak("age", np.ones((length, 1), bool))
        lasting, spread = _lasting(errors, age)
        memory.streak("off", np.abs(lasting) > spread / 2)
        return View(features, estimate, errors, oddness, age, lasting, spread)

    @staticmethod
    def restore(memory: Memory, which: Mask) -> None:
        """These tags are trusted again, and their errors go on without the echo of their lies."""
        if "errors.told" in memory:
            memory["errors.sums"] = np.where(which, memory["errors.told"], memory["errors.sums"])

    def drop(self, memory: Memory, which: Mask) -> Singles:
        """Start the observer from before these tags' lies. Gives the samples since each began."""
        if "off" not in memory:
            return np.zeros(len(which), np.float32)
        usual = self.expectations.usual[:, 0] / TAIL
        (strength, age, since), off = memory["jumps.state"][:, 0], memory["off"]
        sudden = (strength > SUDDEN) & (age <= off + NOTICED)
        lie = np.where(sudden, since, memory["errors.sums"][0, LONG, 0])
        sd = np.where(sudden, usual[SHORT] * np.sqrt(age / NOTICED), np.hypot(usual[LONG], lie / 4))
        self._observer.begin(memory, which, memory["errors.values"][0] - lie, sd)
        return np.where(sudden, age, off)
