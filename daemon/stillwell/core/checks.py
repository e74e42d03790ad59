"""Physical consistency of the kept sensors, and how far the estimate can be believed."""

from dataclasses import dataclass

import numpy as np

from stillwell.core.coasting import SPANS
from stillwell.core.delays import raise_delay
from stillwell.core.features import SETTLING
from stillwell.core.kalman import DIFFUSE, Gain, Kalman
from stillwell.core.model import HORIZON, Floats, some
from stillwell.core.tracker import DISCORD, Finding, Review, Track
from stillwell.core.tuning import Tuning
from stillwell.core.values import Codes, Quality

STATISTICS = (
    "kept sensors disagree",
    "estimate leaves the dynamics",
    "sensors hold small offsets",
    "commands are not what the levels call for",
    "all sensors disagree",
)
DEPARTURE, OFFSETS, COMMANDS = 1, 2, 3
OFFSET_SPANS = np.array([[64], [256]])  # samples
PREDICTOR_STATE = 66  # numbers; the first is its statistic
WIND_UP = 1.1  # times its threshold, at which a running statistic stops, so that it soon falls back
LONGEST_PULL_S = 4 * 3600  # a pull summed over longer would keep the alarm on long after its cause
FIT_SPAN_S = 86_400  # the published fit is a mean over about a day, so that it shows seasons, not incidents

FAR = 1.0  # noise units; a sensor nearer the estimate than this does not dispute it
GRAVE = 4.0  # noise units
CONVICTION = 5.0  # standard deviations from the model's path that show who is wrong without any vote
DOUBT_RATE = 1 / 8  # per sample
CONTESTED = 0.08  # the chance that a disputing sensor is right, above which the estimate is degraded
WIDE = 4.0  # times a state's usual standard deviation, above which it is degraded


@dataclass(slots=True)
class CheckMemory:
    disagreement: float
    unpruned: float
    fit: float
    doubt: Floats  # for each sensor that disputes the estimate, the chance that it is right
    offsets: Floats  # for each of OFFSET_SPANS, each sensor's mean distance from the others, in noise units
    predictor: Floats
    dark: int  # samples since any sensor was read

    @classmethod
    def start(cls, m: int) -> "CheckMemory":
        return cls(1.0, 1.0, 1.0, np.zeros(m), np.zeros((len(OFFSET_SPANS), m)), np.zeros(PREDICTOR_STATE), 0)


class Checks:
    def __init__(self, kalman: Kalman, tuning: Tuning) -> None:
        model, nominal = kalman.model, kalman.nominal
        usual = nominal.after.diagonal()
        self._wide = WIDE**2 * usual
        unknown = kalman.prior.P.diagonal() / DIFFUSE**0.5
        self._unknown = np.where(unknown > usual, unknown, np.inf)
        self._backed = ~nominal.weights.unbacked
        # How far each state must move, at most, to explain one unit of each sensor's offset, squared.
        size = np.abs(model.C)
        self._reach = (size / np.maximum(size.max(axis=1, keepdims=True) ** 2, 1e-150)) ** 2
        self._any_checked = some(nominal.weights.checked)
        spare = (1 - nominal.weights.alone) * nominal.weights.checked  # weights that make the sum chi-squared
        self._offset_weights = (2 * OFFSET_SPANS - 1) * spare / max(spare.sum(), 1)
        self._witnessed = model.C[nominal.weights.checked].any(axis=0)
        self._seen = model.C.any(axis=0)
        rates = np.hstack([model.A - np.eye(len(model.A)), model.B + model.B_next])
        self._rate_errors = (tuning.model_error / 2 * rates) ** 2  # an alarm takes about 7 of these
        self._trusts_dynamics = tuning.model_error > 0
        self._rate = 1 / model.samples(600, 3, 16) / len(model.sensors)
        self._darkness = min(raise_delay(model), HORIZON)  # no later than the alarm for blindness
        self._fit_rate = 1 / model.samples(FIT_SPAN_S, 100, 100_000)
        self._kept_top, _, _, self._commands_top, self._all_top = (WIND_UP * tuning.mismatch_on).tolist()
        watched = np.maximum(LONGEST_PULL_S / model.period_s, SPANS[0]) >= SPANS
        self._watched, self._longest = self._seen & watched, SPANS[watched].max() == SPANS

    def absorb(self, memory: CheckMemory, finding: Finding, age: int, named: bool) -> None:
        """Every sample's residuals join the running means."""
        kept, present = finding.final.gain.weights.count, np.count_nonzero(finding.evidence.present)
        memory.dark = 0 if present else memory.dark + 1
        if not present:
            return
        kept_squares, all_squares = finding.squares
        if kept:
            memory.fit += max(self._fit_rate, 1 / (age + 100)) * (kept_squares / kept - memory.fit)
        if self._any_checked:
            # Where sensors can check each other, leave the model out: a small error in it is no disagreement.
            weights, unpruned = finding.final.gain.weights, finding.evidence.parity
            parity = unpruned if kept == present else weights.parity(finding.final.offset)
            kept_squares, all_squares = float(parity.dot(parity)), float(unpruned.dot(unpruned))
            # All sensors count, or a lie that is set aside now and then, but never named, would hide.
            if not named and all_squares < DISCORD * present:
                memory.offsets += (unpruned * weights.fine - memory.offsets) / OFFSET_SPANS
        memory.disagreement = self._follow(memory.disagreement, kept_squares, kept, self._kept_top)
        memory.unpruned = self._follow(memory.unpruned, all_squares, int(present), self._all_top)

    def _follow(self, mean: float, squares: float, count: int, top: float) -> float:
        """Each reading has the same weight, however few there are, and one wild sample raises no alarm."""
        return min(mean + self._rate * (min(squares, DISCORD * count) - count * mean), top)

    def consistency(self, memory: CheckMemory, track: Track, gain: Gain, named: bool) -> Floats:
        """The statistics named in STATISTICS. Only the one on commands uses a network."""
        # Rates that are a few percent off pull the estimate too, in proportion to what they multiply.
        tolerance = self._rate_errors @ np.concatenate([track.window.belief.x, track.inputs.peak]) ** 2
        size = track.pull.size
        if memory.unpruned < self._all_top / WIND_UP:
            # If a state's sensors were all set aside but agree with each other, the fault may be an actuator's.
            # That gap may have grown for long, so it gets the longest span's tolerance.
            gap = (track.unpruned.x - track.window.belief.x) * (gain.weights.unbacked & self._witnessed)
            size = size + gap * self._longest
        departure = size**2 / (track.pull.variance + SPANS**2 * tolerance + gain.after.diagonal()) * self._watched
        memory.predictor[0] = min(memory.predictor[0], self._commands_top)
        memory.predictor *= not named  # its memory holds levels that were false, so it starts afresh
        # Lies too small to pin on any sensor still add up. Once some are named, the alarm is already on.
        memory.offsets *= not named
        offsets = np.vecdot(memory.offsets**2, self._offset_weights).max()
        return np.array([memory.disagreement, departure.max() ** 0.5, offsets, memory.predictor[0], memory.unpruned])

    def grade(
        self, memory: CheckMemory, track: Track, finding: Finding, review: Review, mismatch: bool
    ) -> tuple[Floats, Codes]:
        """Each state's standard deviation (NaN if it is unknown) and quality."""
        gain, traces, present = finding.final.gain, track.traces, finding.evidence.present
        own = variance = np.abs(gain.after.diagonal())
        degraded = (self._backed & gain.weights.unbacked) | (own > self._wide)

        # A sensor that was set aside may be the honest one. If it has disagreed from the start and the
        # dynamics have not shown it wrong, only a vote stands against it, and the liars may be the majority.
        disputes = (present ^ finding.kept) & (np.abs(traces.offset) > FAR * gain.unit)
        if some(disputes) or some(memory.doubt):
            outvoted = (traces.agreed < SETTLING) & (traces.against < CONVICTION)
            doubt = np.maximum(review.safe, 0.5 * outvoted) * disputes
            memory.doubt += (1 - (1 - DOUBT_RATE) ** review.samples) * (doubt - memory.doubt)
            memory.doubt[memory.doubt < 1e-4] = 0
            (contested,) = (memory.doubt > CONTESTED).nonzero()
            if len(contested):
                # It can be right about a state only if every kept sensor of that state lies. But sensors that
                # have captured the estimate look honest, so that is no comfort where much is at stake.
                grave = outvoted | (np.abs(traces.offset) > GRAVE * gain.unit)
                all_lie = 1 - ((review.safe * finding.kept)[:, None] * (self._reach > 0)).max(axis=0)
                chance = np.minimum(memory.doubt[contested, None], np.maximum(all_lie, grave[contested, None]))
                spread = chance * (chance > CONTESTED) * traces.offset[contested, None] ** 2 * self._reach[contested]
                variance = variance + spread.max(axis=0)
                degraded |= spread.any(axis=0)

        # Where the estimate has left the model's path, either of them may be wrong, by that much.
        pull = track.pull.size**2
        astray = pull > CONVICTION**2 * track.pull.variance
        if mismatch or (self._trusts_dynamics and some(astray)):
            variance = variance + (pull * astray).max(axis=0)
            degraded |= astray.any(axis=0) | mismatch

        qualities, sd, unknown = degraded.astype(np.int8), np.sqrt(variance), own > self._unknown
        if traces.age < HORIZON or memory.dark >= self._darkness:
            qualities[:] = Quality.UNAVAILABLE
        if some(unknown):
            qualities[unknown], sd[unknown] = Quality.UNAVAILABLE, np.nan
        return sd, qualities
