"""Section VII's closed loop: the valves are steered by whatever a strategy makes of the readings."""

from dataclasses import dataclass

import numpy as np

from stillwell.core.detector import Detector
from stillwell.core.model import HORIZON, Floats, Mask
from stillwell.core.values import Sample
from stillwell.detectors.given.tuning import Tuning
from stillwell.storage.detectors import make_detector
from stillwell.storage.networks import as_function
from stillwell_sim.plants.tanks import tanks_model, tanks_plant
from stillwell_training.experiments.baselines import l1_observer, pruned, raw
from stillwell_training.lessons.physics import WindowObserver

NOISE_M = 0.1  # at which the paper's alpha and epsilon hide an attack
ONSET, LENGTH = 120, 220
UNPROTECTED, L1, ORACLE = "unprotected (everything is safe)", "l1 observer", "oracle"
MODEL = tanks_model(NOISE_M)


@dataclass(frozen=True)
class Contestants:
    mlps: dict[str, tuple[bytes, Floats]]  # each with its confidence vector
    ours: dict[str, tuple[Tuning, dict[str, bytes]]]

    @property
    def names(self) -> list[str]:
        return [UNPROTECTED, L1, *(name + end for name in self.mlps for end in ("", " + pruning")), ORACLE, *self.ours]


@dataclass(frozen=True)
class Trace:
    """From the onset on."""

    level: Floats  # the true sum of the levels
    residual: Floats  # of the window about the strategy's estimate, over all sensors: equation 14
    kept: Mask
    alarm: Mask  # our detector's own


def run_loop(name: str, contestants: Contestants, attack: Floats, seed: int) -> Trace:
    """`attack` is one window, played in a loop."""
    model, plant = MODEL, tanks_plant(np.random.default_rng(seed), NOISE_M, swing=0)
    observer, l1, honest = WindowObserver(model), l1_observer(model), np.asarray(~attack.any(axis=0))
    backwards = observer.H0 @ np.linalg.inv(observer.power)
    detector: Detector | None = make_detector(model, *contestants.ours[name]) if name in contestants.ours else None
    network, confidence = contestants.mlps.get(name.partition(" ")[0], (None, np.empty(0)))
    mlp = as_function(network) if network else None
    readings, drives, rows = [], [model.setpoint - model.A @ model.setpoint], []
    kept: Mask = np.ones(len(honest), bool)
    estimate, alarm = model.setpoint, False
    for t in range(LENGTH):
        u = plant.control(model.A @ estimate + drives[-1])  # a sample holds the inputs, so they cannot wait for it
        readings.append(plant.read(u) + attack[t % HORIZON] * (t >= ONSET))
        window, pushes = np.array(readings[-HORIZON:]), np.array(drives[-HORIZON:])
        if detector:
            verdict = detector.step(Sample.of(t * model.period_s, np.append(readings[-1], u)))
            estimate, kept, alarm = verdict.estimate, verdict.kept, verdict.attack_alarm
        elif t < ONSET - 2 * HORIZON:  # these have no memory to warm
            estimate = plant.state(u)
        elif name == L1:
            estimate = l1(window, pushes)
        else:
            if mlp:
                (safe,) = mlp(raw(model, window))
                kept = pruned(safe, confidence) if name.endswith("pruning") else safe >= 0.5
            elif name == ORACLE:
                kept = honest | (t < ONSET)
            estimate = observer.estimate(window, pushes, kept)[0]
        if t >= ONSET:
            y, forced = observer.unforced(window, pushes)
            rows.append((plant.state(u).sum(), np.linalg.norm(y - backwards @ (estimate - forced)), kept, alarm))
        drives.append(model.B @ u + model.offset)
        plant.advance(u)
    return Trace(*map(np.array, zip(*rows, strict=True)))
