"""The four attackers of the talk's Table 1. They change only simulated or recorded runs.

Each adds a lie to some sensors, sized to put a given error into the critical outputs of an unprotected filter.
"""

from dataclasses import dataclass, replace
from enum import Enum

import numpy as np
import torch
from scipy.linalg import eigh
from scipy.signal import lfilter
from torch import Tensor

from stillwell.core import features
from stillwell.core.coasting import SPANS
from stillwell.core.kalman import Kalman
from stillwell.core.model import HORIZON, Floats, Model
from stillwell.core.tracker import Tracker
from stillwell.core.tuning import Tuning
from stillwell.core.values import Sample
from stillwell_sim.attacks import Indices
from stillwell_sim.plant import Random
from stillwell_training.classifier import LocalizerNetwork
from stillwell_training.export import import_weights
from stillwell_training.sources import Run

KNOTS = 8  # the lie runs straight between this many points, since jitter would give it away
ROUNDS, STEPS = 3, 8  # of the basic iterative method; the real detector is consulted before each round
REACH = 0.6  # how far masking may move a lie, as a share of its largest value


class Attacker(Enum):
    PLAIN = "plain"
    MODEL_AWARE = "model-aware"
    MASKED_PLAIN = "plain, masked"
    MASKED_MODEL_AWARE = "model-aware, masked"

    @property
    def masked(self) -> bool:
        return self.value.endswith("masked")


def _running(signal: Floats, span: float) -> Floats:
    return np.asarray(lfilter([1 / span], [1, 1 / span - 1], signal, axis=0))


@dataclass(frozen=True)
class Effects:
    """What each knot of each attacked sensor does, per unit. The first axis of each array is over those."""

    sensors: Indices
    shapes: Floats  # (L, KNOTS): each knot's course over time
    harm: Floats  # (p, outputs): the mean error over the last quarter
    evidence: Floats  # (p, p): a lie z gives a test that knows it z' evidence z, in squared standard deviations
    signed: Floats  # (p, looks, SIGNED, m): on the features that are linear in the residuals

    def lie(self, z: Floats) -> Floats:
        return np.asarray(self.shapes @ z.reshape(KNOTS, -1))

    def harm_of(self, z: Floats) -> float:
        return float(np.linalg.norm(z @ self.harm))


class Arsenal:
    """Holds the one surrogate: the steady filter's response to a lie, feeding the bundle's own network."""

    def __init__(self, model: Model, tuning: Tuning, localizer: bytes, onset: int, length: int) -> None:
        self._model, self._tuning, self.onset, self._length = model, tuning, onset, length - onset
        self._gain = Kalman(model).nominal
        self._trusting = Tracker(model, tuning, lambda seen: np.full(seen.shape[1], 50.0))
        self._network = LocalizerNetwork(model).eval().requires_grad_(False)
        import_weights(self._network, localizer)
        self._looks = np.arange(self._length - 1, 0, -max(self._length // 24, 1))[
            ::-1
        ].copy()  # samples that masking watches

    def effects(self, sensors: Indices, steering: Floats | None = None) -> Effects:
        """With `steering`, a controller acts on the lie itself, and each unit of it does that much harm."""
        model, gain, length = self._model, self._gain, self._length
        places = np.linspace(0, length - 1, KNOTS + 1)
        shapes = np.column_stack([np.interp(np.arange(length), places, row) for row in np.eye(KNOTS + 1)[1:]])
        lies = np.einsum("tk,sm->tksm", shapes, np.eye(len(model.sensors))[sensors]).reshape(
            length, -1, len(model.sensors)
        )
        errors, innovations = np.zeros((length, lies.shape[1], len(model.A))), np.zeros(lies.shape)
        pulls = np.zeros((length, len(SPANS), *errors.shape[1:]))
        for t in range(1, length):
            predicted = errors[t - 1] @ model.A.T
            innovations[t] = lies[t] - predicted @ model.C.T
            errors[t] = predicted + innovations[t] @ gain.K.T
            pulls[t] = (1 - 1 / SPANS[:, None]) * (pulls[t - 1] @ model.A.T) + errors[t] - predicted
        offsets = lies - errors @ model.C.T
        residual, looks = gain.left_out(offsets), self._looks
        parity = offsets @ [self._trusting.witness.parity(gain.weights, row) for row in np.eye(lies.shape[2])]
        pull = (pulls[looks] @ model.C.T).swapaxes(0, 1)
        _, variance = self._trusting.coasting.along_sensors(self._trusting.start().pull)
        lately = np.array([_running(offsets, span)[looks] for span in features.OFFSET_SPANS])
        blur = gain.fitted + gain.weights.noise / (2 * np.c_[features.OFFSET_SPANS] - 1)
        signals = {features.RESIDUAL: residual, features.UNPRUNED: residual, features.PARITY: parity}
        rows = [
            (innovations * gain.surprise)[looks], residual[looks], residual[looks], parity[looks],
            *[residual[looks]] * (HORIZON - 1),
            *(_running(signals[signal], span)[looks] * np.sqrt(2 * span - 1) for signal, span in features.MEANS),
            *pull / np.sqrt(variance[:, None, None]),
            *(pull + lately) / np.sqrt(variance + blur)[:, None, None],
        ]  # fmt: skip
        harm = errors[-length // 4 :].mean(axis=0) @ model.critical.T
        if steering is not None:
            harm = np.kron(shapes[-length // 4 :].mean(axis=0), steering)[:, None]
        evidence = np.einsum("tpm,tqm->pq", innovations, gain.weigh(innovations), optimize=True)
        return Effects(sensors, shapes, harm, evidence, np.array(rows).transpose(2, 1, 0, 3))

    def plan(self, attacker: Attacker, effects: Effects, harm: float, run: Run, rng: Random) -> Floats:
        """The lie's knots."""
        if attacker in (Attacker.PLAIN, Attacker.MASKED_PLAIN):
            z = np.tile(rng.standard_normal(len(effects.sensors)) * self._gain.unit[effects.sensors], KNOTS)
        else:  # the most harm for the least evidence
            ridge = 1e-9 * np.diag(effects.evidence.diagonal())
            z = eigh(effects.harm @ effects.harm.T, effects.evidence + ridge)[1][:, -1]
        z = z * np.copysign(harm, (z @ effects.harm).sum()) / max(effects.harm_of(z), 1e-300)
        return self._mask(effects, z, run, attacker is Attacker.MASKED_MODEL_AWARE) if attacker.masked else z

    def apply(self, effects: Effects, z: Floats, run: Run) -> Run:
        values = run.values.copy()
        values[self.onset :, effects.sensors] += effects.lie(z)
        return replace(run, values=values)

    def _seen(self, run: Run) -> Tensor:
        """The real features at the watched samples, before their squashing, if no sensor is set aside."""
        track, seen = self._trusting.start(), []
        for t, values in enumerate(run.values):
            if watched := t - self.onset in self._looks:
                track.calm = b""
            review = self._trusting.step(track, Sample.of(0, values, run.variance)).review
            seen += [review.features] if watched and review else []
        return torch.tensor(np.array(seen))

    def _mask(self, effects: Effects, start: Floats, run: Run, knows_physics: bool) -> Floats:
        """Lower the network's suspicion through its memory, and keep the harm. It knows the run's noise too."""
        signed, evidence = (torch.tensor(array, dtype=torch.float32) for array in (effects.signed, effects.evidence))
        unit = np.tile(self._gain.unit[effects.sensors], KNOTS)
        reach = REACH * np.abs(start / unit).max() * unit
        towards = effects.harm @ (start @ effects.harm)
        z, best, least = start, start, np.inf
        for number in range(ROUNDS + 1):
            seen, base = self._seen(self.apply(effects, z, run)), z
            for step in range(STEPS if number < ROUNDS else 1):
                knots = torch.tensor(z, dtype=torch.float32, requires_grad=True)
                moved = 2 * seen[:, : features.SIGNED].sinh() + torch.tensordot(
                    knots - torch.tensor(base, dtype=torch.float32), signed, 1
                )
                log_odds = self._network(torch.cat([(moved / 2).asinh(), seen[:, features.SIGNED :]], dim=1))
                loss = (-self._tuning.slope * log_odds).flatten().logsumexp(0)
                if knows_physics:
                    loss = loss + (knots @ evidence @ knots + 1).log()
                if step == 0 and loss.item() < least:  # only here is the surrogate exact
                    best, least = z, loss.item()
                (slope,) = torch.autograd.grad(loss, knots)
                z = np.clip(z - np.sign(slope.numpy()) * reach / STEPS / (1 + number), start - reach, start + reach)
                z = z + towards * unit**2 * ((start - z) @ towards) / max(towards**2 @ unit**2, 1e-300)
        return best
