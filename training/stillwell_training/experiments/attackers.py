"""The four attackers of the talk's Table 1. They change only simulated or recorded runs.

Each adds a lie to some sensors, sized to put a given error into the critical outputs of an unprotected filter.
"""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.linalg import eigh
from scipy.signal import lfilter
from torch import Tensor

from stillwell.core.model import HORIZON, Floats, Model
from stillwell.detectors.given.bank import FADE
from stillwell.detectors.given.detector import GivenDetector
from stillwell.detectors.given.explanation import Explanation
from stillwell.detectors.given.features import SIGNED, View
from stillwell.detectors.given.filter import finish, step
from stillwell.detectors.given.terms import Scene
from stillwell.detectors.given.tracker import best_of
from stillwell.detectors.given.tuning import Tuning
from stillwell.storage.bundle import LOCALIZER
from stillwell.storage.detectors import shipped_networks
from stillwell_sim.attacks.kinds import Indices
from stillwell_sim.plants.plant import Random
from stillwell_training.lessons.physics import linear_twin
from stillwell_training.lessons.sources import Run
from stillwell_training.lessons.trials import verdicts
from stillwell_training.networks.export import import_weights
from stillwell_training.networks.localizer import LocalizerNetwork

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


@dataclass(frozen=True)
class Effects:
    """What each knot of each attacked sensor does, per unit. The first axis of each array is over those."""

    sensors: Indices
    shapes: Floats  # (L, KNOTS): each knot's course over time
    harm: Floats  # (p, outputs): the mean error over the last quarter
    evidence: Floats  # (p, p): a lie z gives a test that knows it z' evidence z, in squared standard deviations
    signed: Floats  # (p, looks, m, SIGNED): on the features that are linear in the residuals

    def lie(self, z: Floats) -> Floats:
        return np.asarray(self.shapes @ z.reshape(KNOTS, -1))

    def harm_of(self, z: Floats) -> float:
        return float(np.linalg.norm(z @ self.harm))


class Passive(GivenDetector):
    """It gives a filter to nothing but what the localizer proposes."""

    def _track(self, scene: Scene) -> list[Explanation]:
        return best_of([finish(self.model, scene, step(self.model, scene, each)) for each in self.memory.beam])


class Arsenal:
    """Holds the one surrogate: the steady filter's response to a lie, feeding the bundle's own network."""

    def __init__(self, model: Model, networks: Mapping[str, bytes], onset: int, length: int) -> None:
        self._model = model = linear_twin(model)
        self.onset, self._length, self._views = onset, length - onset, list[View]()
        tuning = Tuning.untuned(model)
        self._trusting = Passive(model, tuning, self._look)
        self._network = LocalizerNetwork().eval().requires_grad_(False)
        import_weights(self._network, (shipped_networks() | dict(networks))[LOCALIZER])
        # The localizer is asked once a window, and masking watches up to 24 of those times.
        asked = np.arange(HORIZON - 1, length, HORIZON)
        self._watched = np.flatnonzero(asked >= onset + HORIZON)[:: -max(self._length // HORIZON // 24, 1)]
        self._looks = asked[self._watched] - onset

    def _look(self, *view: NDArray[np.float32]) -> Floats:
        self._views.append(View(*view))
        return np.full(len(view[0]), 50.0)

    def effects(self, sensors: Indices, steering: Floats | None = None) -> Effects:
        """With `steering`, a controller acts on the lie itself, and each unit of it does that much harm."""
        model, gain, length = self._model, self._model.steady, self._length
        places = np.linspace(0, length - 1, KNOTS + 1)
        shapes = np.column_stack([np.interp(np.arange(length), places, row) for row in np.eye(KNOTS + 1)[1:]])
        lies = np.einsum("tk,sm->tksm", shapes, np.eye(len(model.sensors))[sensors]).reshape(
            length, -1, len(model.sensors)
        )
        errors, innovations = np.zeros((length, lies.shape[1], len(model.A))), np.zeros(lies.shape)
        for t in range(1, length):
            predicted = errors[t - 1] @ model.A.T
            innovations[t] = lies[t] - predicted @ model.C.T
            errors[t] = predicted + innovations[t] @ gain.K.T
        rows, closed = list[Floats](), (np.eye(len(model.A)) - gain.K @ model.C) @ model.A
        for fade in FADE[: len(self._trusting.tuning.caution)]:  # each of the bank's settled scores
            dragged = np.linalg.solve(np.eye(len(model.A)) - fade * closed, gain.K)
            signature = np.eye(len(model.C)) - fade * model.C @ model.A @ dragged
            sd = np.sqrt(np.vecdot(signature.T @ gain.precision, signature.T) / (1 - fade**2))
            z = lfilter([1], [1, -fade], innovations @ gain.precision @ signature / sd, axis=0)
            rows += [z[self._looks - back] for back in range(1 if fade else HORIZON)]
        rows += [0 * rows[0]] * (SIGNED - len(rows))
        harm = errors[-length // 4 :].mean(axis=0) @ model.critical.T
        if steering is not None:
            harm = np.kron(shapes[-length // 4 :].mean(axis=0), steering)[:, None]
        evidence = np.einsum("tpm,tqm->pq", innovations, innovations @ gain.precision, optimize=True)
        return Effects(sensors, shapes, harm, evidence, np.array(rows).transpose(2, 1, 3, 0))

    def plan(self, attacker: Attacker, effects: Effects, harm: float, run: Run, rng: Random) -> Floats:
        """The lie's knots."""
        if attacker in (Attacker.PLAIN, Attacker.MASKED_PLAIN):
            z = np.tile(rng.standard_normal(len(effects.sensors)) * self._model.unit[effects.sensors], KNOTS)
        else:  # the most harm for the least evidence
            ridge = 1e-9 * np.diag(effects.evidence.diagonal())
            z = eigh(effects.harm @ effects.harm.T, effects.evidence + ridge)[1][:, -1]
        z = z * np.copysign(harm, (z @ effects.harm).sum()) / max(effects.harm_of(z), 1e-300)
        return self._mask(effects, z, run, attacker is Attacker.MASKED_MODEL_AWARE) if attacker.masked else z

    def apply(self, effects: Effects, z: Floats, run: Run) -> Run:
        values = run.values.copy()
        values[self.onset :, effects.sensors] += effects.lie(z)
        return replace(run, values=values)

    def _seen(self, run: Run) -> tuple[Tensor, Tensor]:
        """The real features and graphs at the watched samples, if no sensor is set aside."""
        self._views.clear()
        deque(verdicts(self._trusting, run), maxlen=0)
        features, graphs = (torch.tensor(np.array(each)[self._watched]) for each in zip(*self._views, strict=True))
        return features, graphs

    def _mask(self, effects: Effects, start: Floats, run: Run, knows_physics: bool) -> Floats:
        """Lower the network's suspicion through its memory, and keep the harm. It knows the run's noise too."""
        signed, evidence = (torch.tensor(array, dtype=torch.float32) for array in (effects.signed, effects.evidence))
        unit = np.tile(self._model.unit[effects.sensors], KNOTS)
        reach = REACH * np.abs(start / unit).max() * unit
        towards = effects.harm @ (start @ effects.harm)
        z, best, least = start, start, np.inf
        for number in range(ROUNDS + 1):
            (seen, graphs), base = self._seen(self.apply(effects, z, run)), z
            for move in range(STEPS if number < ROUNDS else 1):
                knots = torch.tensor(z, dtype=torch.float32, requires_grad=True)
                moved = 2 * seen[..., :SIGNED].sinh() + torch.tensordot(
                    knots - torch.tensor(base, dtype=torch.float32), signed, 1
                )
                log_odds = self._network(torch.cat([(moved / 2).asinh(), seen[..., SIGNED:]], dim=-1), graphs)
                loss = (-log_odds).flatten().logsumexp(0)
                if knows_physics:
                    loss = loss + (knots @ evidence @ knots + 1).log()
                if move == 0 and loss.item() < least:  # only here is the surrogate exact
                    best, least = z, loss.item()
                (slope,) = torch.autograd.grad(loss, knots)
                z = np.clip(z - np.sign(slope.numpy()) * reach / STEPS / (1 + number), start - reach, start + reach)
                z = z + towards * unit**2 * ((start - z) @ towards) / max(towards**2 @ unit**2, 1e-300)
        return best
