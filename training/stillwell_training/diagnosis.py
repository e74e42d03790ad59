"""Trains the network that tells what kind of lie a named sensor tells."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stillwell.core.lies import FEWEST, describe, watch_span
from stillwell.core.model import Floats, Model
from stillwell.core.tracker import Tracker
from stillwell.core.tuning import Tuning
from stillwell.core.values import Lie, Sample
from stillwell.formats.bundle import DIAGNOSER
from stillwell_sim.attacks import Attack, Indices, Kind, recording
from stillwell_sim.plant import Random
from stillwell_training.codings import Recipe, train_classifier
from stillwell_training.episodes import log_uniform
from stillwell_training.export import export, prepare_torch
from stillwell_training.sources import Source

KINDS = {
    Lie.OFFSET: Kind.BIAS, Lie.DRIFT: Kind.RAMP, Lie.SCALE: Kind.SCALE, Lie.FROZEN: Kind.FREEZE,
    Lie.REPLAYED: Kind.REPLAY, Lie.NOISY: Kind.NOISE,
}  # fmt: skip
SHIPPED = Recipe(adversarial=True)  # `stillwell evaluate kinds` compares the others
RUNS, EXAMPLES_IN_RUN, STEPS = 24, 500, 1200
NOTICED = 1.5  # noise units at which a growing lie's onset is typically placed


def forge(lie: Lie, honest: Floats, onset: int, unit: float, rng: Random) -> Floats:
    """One sensor's readings, with a lie of that kind from the onset to the end."""
    kind, left = KINDS[lie], len(honest) - onset
    size = unit * log_uniform(rng, 2, 60, 1) * rng.choice([-1, 1])
    if kind is Kind.SCALE:
        size = (size / (np.nanmean(np.abs(honest)) + unit)).clip(-0.9, 3)
    span = max(int(left * rng.uniform(0.3, 2)) if kind is Kind.RAMP else int(onset * log_uniform(rng, 0.1, 1)), 2)
    attack = Attack(kind, np.zeros(1, np.intp), size, span, recording(kind, honest[: onset + 1, None], span))
    return np.append(honest[:onset], attack.forge(honest[onset:, None], np.arange(left), rng))


def lie_examples(model: Model, tuning: Tuning, source: Source, seed: int) -> tuple[Floats, Indices]:
    """What a set-aside sensor should read does not depend on its lie, so one run serves for many."""
    rng, m, span = np.random.default_rng(seed), len(model.sensors), watch_span(model)
    aside, run = rng.permutation(m)[: 1 + min(m // 10, 20)], source.run(2 * span, rng)
    verdict = np.where(np.isin(np.arange(m), aside), -20.0, 20.0)
    tracker = Tracker(model, tuning, lambda _: verdict if track.traces.age > span // 8 else np.abs(verdict))
    track = tracker.start()
    expected = np.array([tracker.step(track, Sample.of(0, row, run.variance)).expected for row in run.values])
    descriptions, classes, length = [], [], len(expected)
    for _ in range(EXAMPLES_IN_RUN):
        sensor, which, onset = (
            rng.choice(aside),
            int(rng.integers(len(KINDS))),
            int(rng.integers(length // 4, length // 2 + 1)),
        )
        honest, unit = run.values[:, sensor], tracker.kalman.nominal.unit[sensor]
        readings = forge(list(KINDS)[which], honest, onset, unit, rng)
        (noticed,) = np.nonzero(np.abs(readings - honest) > NOTICED * unit * rng.uniform(0.5, 1.5))
        if len(noticed) > FEWEST:
            end = noticed[0] + int(
                log_uniform(rng, span / 20, span) if rng.random() < 0.5 else span * rng.uniform(0.7, 1)
            )
            if (description := describe(readings[:end], expected[:end, sensor], int(noticed[0]), unit)) is not None:
                descriptions.append(description)
                classes.append(which)
    return np.array(descriptions), np.array(classes, np.intp)


def as_tensors(parts: list[tuple[Floats, Indices]]) -> tuple[Tensor, Tensor]:
    descriptions, classes = zip(*(part for part in parts if len(part[1])), strict=True)
    return torch.tensor(np.concatenate(descriptions), dtype=torch.float32), torch.tensor(np.concatenate(classes))


def train_diagnoser(
    model: Model, tuning: Tuning, source: Source, runs: int, steps: int, seed: int
) -> tuple[dict[str, bytes], dict[str, Any]]:
    """Gives the network by its file's name, and figures for the manifest."""
    prepare_torch(seed)
    rng = np.random.default_rng(seed)
    x, classes = as_tensors(
        [lie_examples(model, tuning, source, each) for each in rng.integers(2**63, size=runs).tolist()]
    )
    network = nn.Sequential(train_classifier(SHIPPED, x, classes, steps, rng), nn.Softmax(dim=1))
    return {DIAGNOSER: export(network, {"descriptions": x[:16]}, batched=True)}, {"diagnoser": {"examples": len(x)}}
