"""Trains the network that tells what kind of lie a named sensor tells."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from stillwell.core.lies import FEWEST, describe, watch_span
from stillwell.core.model import Floats, Model
from stillwell.core.values import Lie
from stillwell.detectors.given.detector import GivenDetector
from stillwell.detectors.given.linear import LinearModel
from stillwell.detectors.given.tuning import Tuning
from stillwell.storage.networks import as_function
from stillwell_sim.attacks.kinds import Attack, Indices, Kind, recording
from stillwell_sim.plants.plant import Random
from stillwell_training.lessons.episodes import log_uniform
from stillwell_training.lessons.sources import Run, Source
from stillwell_training.lessons.trials import verdicts
from stillwell_training.networks.codings import Recipe, train_classifier
from stillwell_training.networks.export import export, prepare_torch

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


def lie_examples(model: Model, source: Source, seed: int) -> tuple[Floats, Indices]:
    """What a set-aside sensor should read does not depend on its lie, so one run serves for many."""
    rng, m, span = np.random.default_rng(seed), len(model.sensors), watch_span(model)
    run = source.run(2 * span, rng)
    checked = np.flatnonzero(model.faults.courses[:m].any(axis=1) if isinstance(model, LinearModel) else model.span)
    aside = rng.permutation(checked)[: 1 + min(m // 10, 20)]
    if isinstance(model, LinearModel):
        hidden = Run(run.values.copy(), run.variance)
        hidden.values[span // 8 :, aside] = np.nan
        expected = np.array([each.corrected for each in verdicts(GivenDetector(model, Tuning.untuned(model)), hidden)])
    else:  # a learned plant's estimate errs by about its relation's error, and wanders
        errors = rng.standard_normal((2, len(run.values), m))
        expected = run.values[:, :m] + model.unit * (errors[0] + 0.05 * errors[1].cumsum(axis=0))
    descriptions, classes, length = [], [], len(expected)
    for _ in range(EXAMPLES_IN_RUN):
        sensor, which, onset = (
            rng.choice(aside),
            int(rng.integers(len(KINDS))),
            int(rng.integers(length // 4, length // 2 + 1)),
        )
        honest, unit = run.values[:, sensor], model.unit[sensor]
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


Plants = Sequence[tuple[Model, Source]]  # each gives one run


def _examples(plants: Plants, rng: Random) -> tuple[Tensor, Tensor]:
    return as_tensors([lie_examples(model, source, int(rng.integers(2**63))) for model, source in plants])


def train_diagnoser(plants: Plants, steps: int, seed: int) -> bytes:
    prepare_torch(seed)
    x, classes = _examples(plants, rng := np.random.default_rng(seed))
    network = nn.Sequential(train_classifier(SHIPPED, x, classes, steps, rng), nn.Softmax(dim=1))
    return export(network, {"descriptions": x[:16]}, free={"descriptions": (0,)})


def rival(learning: Plants, held_out: Plants, shipped: bytes, steps: int, seed: int) -> tuple[bytes, float, float]:
    """A diagnoser for one plant, with the held-out log losses of the package's and of this one."""
    network, (x, classes) = train_diagnoser(learning, steps, seed), _examples(held_out, np.random.default_rng(seed + 1))
    theirs, ours = (as_function(each)(x.numpy())[np.arange(len(x)), classes] for each in (shipped, network))
    return network, float(-np.log(theirs + 1e-9).mean()), float(-np.log(ours + 1e-9).mean())
