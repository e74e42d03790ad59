"""What the localizer sees of each sensor.

Everything is a residual in noise units, never a raw reading, so one network serves any operating point.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stillwell.core.kalman import Gain
from stillwell.core.model import HORIZON, Floats, Mask, some

Features = NDArray[np.float32]  # (FEATURES, m)

CLIP = 6.0  # noise units; keeps one wild reading from filling a long mean
SETTLING = 64  # samples for which a sensor must agree with the rest before it counts as witnessed

# Running means of each sensor: (signal, samples). `absorb` lists the signals in this order.
RESIDUAL, UNPRUNED, PARITY, _SQUARE, _CHANGE, _ASIDE, _OFFSET = range(7)
MEANS = [*((RESIDUAL, span) for span in (4, 16, 64, 256)), (UNPRUNED, 3), (UNPRUNED, 16), (PARITY, 6), (PARITY, 48)]
OFFSET_SPANS = [3, 6, 12, 24]  # one for each span of the pull
_RUNNING = [
    *MEANS,
    *((_SQUARE, span) for span in (4, 16, 64)),
    *((_CHANGE, span) for span in (3, 24)),
    *((_ASIDE, span) for span in (8, 128)),
    *((_OFFSET, span) for span in OFFSET_SPANS),
]
_MEANS, _SPREADS, _ASIDES, _OFFSETS = slice(0, 8), slice(8, 13), slice(13, 15), slice(15, 19)
_SIGNAL = np.array([signal for signal, _ in _RUNNING])
_RATE = np.array([[1 / span] for _, span in _RUNNING])
_MEAN_VARIANCE = _RATE / (2 - _RATE)  # of a running mean of white noise
_MEAN_SCALE = _MEAN_VARIANCE[_MEANS] ** -0.5

FEATURES = 52
SIGNED = 27  # the first this many change sign with the readings
PARITY_NOW, PARITIES, STRAYED, LIVELINESS = 3, slice(17, 19), slice(23, 27), 34  # rows that `veto` reads


def unsquash(features: Features) -> Features:
    """Signed features, back in standard deviations."""
    return np.asarray(2 * np.sinh(features))


@dataclass(slots=True)
class Traces:
    """The running statistics behind the features. Columns are sensors."""

    age: int
    recent: Floats  # the window's earlier residuals, newest first
    running: Floats  # the means listed in _RUNNING
    last: Floats  # the last reading; NaN before the first
    against: Floats  # the strongest sign, while it has been set aside, that the sensor left the model's path
    favour: Floats  # and that the estimate did
    usual_pull: Floats  # the mean square of the short pull since start-up: how well the model has held
    agreed: Floats  # samples for which the sensor has agreed with the rest

    @classmethod
    def start(cls, m: int) -> "Traces":
        running = np.zeros((len(_RUNNING), m))
        running[_SPREADS] = 1
        against, favour, agreed = np.zeros((3, m))
        recent, last = np.zeros((HORIZON - 1, m)), np.full(m, np.nan)
        return cls(0, recent, running, last, against, favour, np.ones(m), agreed)

    @property
    def lately(self) -> Floats:
        """The same as `offset`, but quicker and noisier."""
        return np.asarray(self.running[_OFFSETS][1])

    @property
    def offset(self) -> Floats:
        """Each sensor's recent mean distance from the estimate, in its own units."""
        return np.asarray(self.running[_OFFSETS][2])


class Look(NamedTuple):
    """This sample's residuals under one kept set; zero where the reading is missing."""

    gain: Gain
    offset: Floats  # y - C x, in the sensors' units
    residual: Floats  # against the model and the other kept sensors, in noise units

    @classmethod
    def of(cls, gain: Gain, y: Floats, expected: Floats, present: Mask) -> "Look":
        offset = (y - expected) * present
        return cls(gain, offset, gain.left_out(offset))


class Evidence(NamedTuple):
    """What a sample shows whatever the verdicts were, in noise units; zero where the reading is missing."""

    y: Floats
    present: Mask
    unpruned: Floats  # the residual in a filter that trusts every sensor
    parity: Floats  # the sign of a steady bias, which needs no verdict on the others
    change: Floats  # the squared step since the last reading: about 1 for noise, 0 if frozen


def compare_paths(traces: Traces, gain: Gain, pull: Floats, variance: Floats, samples: int) -> Floats:
    """From the pull along each sensor: how far the estimate lies from the model's path, then each reading."""
    running = traces.running
    pulled = pull / np.sqrt(variance)
    rate = samples / min(traces.age + 16, 1000)
    traces.usual_pull += (np.minimum(pulled[1] ** 2, CLIP**2) - traces.usual_pull) * rate
    sd = np.sqrt(variance + gain.fitted + _MEAN_VARIANCE[_OFFSETS] * gain.weights.noise)
    strayed = (pull + running[_OFFSETS]) / sd
    lead = np.abs(strayed) - np.abs(pull) / sd
    still_aside = running[_ASIDES.start] > 0.05
    traces.against = np.maximum(traces.against * still_aside, lead.max(axis=0))
    traces.favour = np.maximum(traces.favour * still_aside, -lead.min(axis=0))
    traces.agreed += samples * (gain.weights.used & (np.abs(running[1]) < 1))
    return np.concatenate([pulled, strayed])


def extract(
    traces: Traces, evidence: Evidence, innovation: Floats, trial: Look, paths: Floats, votes: Floats, unit: Floats
) -> Features:
    """`trial` is this sample under the last verdict's kept set, and `unit` the usual noise units."""
    gain, running = trial.gain, traces.running
    out = np.empty((FEATURES, len(unit)), np.float32)
    out[0] = innovation * gain.surprise
    out[1] = trial.residual
    out[2] = evidence.unpruned
    out[3] = evidence.parity
    out[4:11] = traces.recent
    out[11:19] = running[_MEANS] * _MEAN_SCALE
    out[19:27] = paths
    out[27] = traces.against
    out[28] = traces.favour
    out[29] = evidence.change
    out[30:35] = running[_SPREADS]
    out[35] = gain.unit / unit
    out[36] = gain.weights.coarseness
    out[37] = gain.surprise * unit
    out[30:38] = np.log(out[30:38] + 1e-3) * 3
    np.arcsinh(out[:38] * 0.5, out=out[:38])
    out[38:40] = running[_ASIDES]
    out[40] = gain.weights.used
    out[41] = evidence.present
    out[42] = np.minimum(traces.agreed / SETTLING, 1)
    out[43] = evidence.y == traces.last
    out[44] = traces.age < HORIZON
    out[45] = min(traces.age / SETTLING, 1)
    out[46] = min(traces.age / 512, 1)
    out[47] = np.log(traces.usual_pull)
    out[48] = gain.weights.alone
    out[49:52] = np.log(np.abs(votes) + 0.5)
    return np.maximum(np.minimum(out, CLIP, out=out), -CLIP, out=out)


def absorb(traces: Traces, evidence: Evidence, final: Look) -> tuple[float, float]:
    """Take in a sample once its verdict is known. Gives the summed squares of the kept, then of all, residuals."""
    weights, present, residual = final.gain.weights, evidence.present, final.residual
    signals = np.array(
        [residual, evidence.unpruned, evidence.parity, residual, evidence.change, weights.aside, final.offset]
    )
    clipped = signals[:4]
    np.maximum(np.minimum(clipped, CLIP, out=clipped), -CLIP, out=clipped)
    squares, unpruned = signals[_SQUARE], signals[UNPRUNED]
    squares *= squares
    move = signals.take(_SIGNAL, axis=0)
    move -= traces.running
    move *= _RATE
    if some(~present):
        move *= present
    traces.running += move
    traces.recent[1:] = traces.recent[:-1]
    traces.recent[0] = residual
    np.copyto(traces.last, evidence.y, where=present)
    traces.age += 1
    return float(squares.dot(weights.used)), float(unpruned.dot(unpruned))
