"""What is noted of each tag at each sample. Sizes are squashed by asinh, so a large one counts by its logarithm."""

import numpy as np
from scipy.sparse import csr_array

from stillwell.core.model import Mask
from stillwell.detectors.learned import modes
from stillwell.detectors.learned.errors import Errors, Witnesses
from stillwell.detectors.learned.expectations import LEVEL, MODELS, RIVALS, SHORT, STEP, Expectations, apply
from stillwell.detectors.learned.memory import Memory, Singles
from stillwell.detectors.learned.observer import Estimate

JUMP = 1.5  # times the error that 1% pass, from which a tag's step goes with a new mode
SWING_KEEP = np.full((1, 1), 7 / 8, np.float32)


def squash(sizes: Singles) -> Singles:
    """Overwrites them with their asinh. NumPy's own is several times slower, as it takes one number at a time."""
    growth = np.square(sizes)
    growth += 1
    np.sqrt(growth, out=growth)
    growth += np.abs(sizes)
    np.copysign(np.log(growth, out=growth), sizes, out=sizes)
    return sizes


class Signal:
    """The place of each. One that has several is by horizon, and the first SIGNED change sign with the readings."""

    SCORES = slice(0, MODELS)  # each regression's error over its spread
    BEST = slice(0, MODELS, RIVALS)
    TESTIFIED = slice(12, 16)
    EXCUSED = slice(16, 19)
    ERRORS = slice(19, 22)  # in spans
    OUTSIDE = 22  # the reading, beyond its range in the history
    POSITION = 23  # in that range
    SIGNED = 24
    STEPS, BENDS, SWING = 24, 25, 26  # its roughness, in units of its noise
    ACTIVITY = 27  # the same for what the witnesses predict
    UNFAMILIAR = 28  # how far those are beyond their own ranges
    NEGATIVE = 29  # below zero, where it has never been
    SQUASHED = 30
    SIZES = slice(30, 34)  # of the BEST
    SHARES = slice(34, 38)  # of the errors around it, which its lie would account for
    RIVALRY = slice(38, 42)  # how much more the best of its neighbours is testified against
    COMPANY = 42  # how surprising its neighbours are
    PERSISTENCE = 43  # whether this step goes on from the last, as a process does, or undoes it, as noise does
    TRUST = slice(44, 46)
    AT_REST = 46  # at zero
    AT_EDGE = 47  # of its range, as a full tank or a saturated analyser is
    NEW_MODE = 48  # some tag that never moved has, and this one's errors jumped then
    COUNT = 49


class Signals:
    def __init__(self, expectations: Expectations) -> None:
        self._expectations, self.witnesses, count = expectations, Witnesses(expectations), expectations.count
        self._leaning = csr_array(abs(expectations.slopes.value[LEVEL * RIVALS * count :][:count]).minimum(1))

    def note(
        self, memory: Memory, out: Singles, errors: Errors, estimate: Estimate, present: Mask, noise: Singles
    ) -> None:
        """Fills `out`, which is (samples, Signal.COUNT, tags)."""
        scales, testimony = self._expectations.scales, self.witnesses.hear(errors, estimate)
        (low, high), told, steps = scales.extremes, errors.told, errors.steps
        inside = np.minimum(np.maximum(told, low), high)
        position = (2 * inside - low - high) / (high - low + 1e-6)
        earlier = memory.previous("signals.steps", steps)
        swing = memory.leaky("signals.swing", steps * SWING_KEEP, SWING_KEEP)
        strange = np.abs(estimate.value - np.minimum(np.maximum(estimate.value, low), high))

        out[:, Signal.SCORES] = (2 * errors.errors / errors.spread).reshape(len(out), MODELS, -1)
        out[:, Signal.TESTIFIED] = 2 * testimony.score
        out[:, Signal.EXCUSED] = 2 * testimony.excused[:, SHORT:]
        out[:, Signal.ERRORS] = 10 * errors.errors[:, SHORT:, 0] * errors.trust[:, SHORT:, 0]
        out[:, Signal.OUTSIDE] = 10 * (told - inside)
        out[:, Signal.POSITION] = position
        out[:, Signal.STEPS] = np.abs(steps) / (2 * noise)
        out[:, Signal.BENDS] = np.abs(steps - earlier) / (3 * noise)
        out[:, Signal.SWING] = np.abs(swing) / noise
        out[:, Signal.ACTIVITY] = errors.change / noise
        out[:, Signal.UNFAMILIAR] = 10 * apply(self._leaning, strange)
        out[:, Signal.NEGATIVE] = np.maximum(scales.zero - told, 0) * (100 * (scales.zero <= low))
        squash(out[:, : Signal.SQUASHED])

        testified = np.abs(out[:, Signal.TESTIFIED])
        around = (testified * scales.moves)[:, :, self._expectations.neighbours]  # a new mode is no rival
        out[:, Signal.SIZES] = np.abs(out[:, Signal.BEST])
        out[:, Signal.SHARES] = 3 * testimony.share
        out[:, Signal.RIVALRY] = squash(3 * (around.max(axis=2) - testified))
        out[:, Signal.COMPANY] = 2 * around[:, STEP].mean(axis=1)
        out[:, Signal.PERSISTENCE] = 3 * steps * earlier / (steps**2 + earlier**2 + noise**2)
        out[:, Signal.TRUST] = errors.trust[:, SHORT::2, 0] * present[:, None]
        out[:, Signal.AT_REST] = np.abs(told - scales.zero) < noise
        out[:, Signal.AT_EDGE] = np.square(np.square(np.square(position)))
        jumped = np.abs(errors.errors[:, STEP, 0]) > JUMP * errors.spread[:, STEP, 0]
        out[:, Signal.NEW_MODE] = modes.excused(memory, "signals", (strange > 0) & ~scales.moves, jumped)
