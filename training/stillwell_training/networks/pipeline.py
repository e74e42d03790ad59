"""Part I of Algorithm 1: the generator, the data set and the localizer, for the package or for one plant."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from pydantic import JsonValue
from rich.progress import Progress

from stillwell.core.model import Model
from stillwell.storage.bundle import DIAGNOSER, GENERATOR, LOCALIZER
from stillwell.storage.detectors import shipped_networks
from stillwell.storage.networks import as_function
from stillwell_sim.attacks.kinds import Generator
from stillwell_sim.plants.plant import Random
from stillwell_training.fit.plans import Plan
from stillwell_training.fit.relations import learn_model
from stillwell_training.lessons.physics import Discriminator, linear_twin
from stillwell_training.lessons.sources import Source, split
from stillwell_training.lessons.towns import random_town
from stillwell_training.lessons.trials import Examples, Job, affordable, attack, log_loss, seeded
from stillwell_training.networks import diagnoser
from stillwell_training.networks.export import import_weights, prepare_torch
from stillwell_training.networks.generator import measure_generator, train_generator
from stillwell_training.networks.localizer import LocalizerNetwork, export_localizer, fit
from stillwell_training.networks.plants import random_matrices

GENERATOR_STEPS = 1000
SAMPLES, STEPS, JOBS = 48_000, 1000, 4  # to fit the localizer to one plant
BETTER = 0.97  # times the package's network's log loss, which a fitted one must get under
# The package's localizer shapes its own features, so it learns in rounds: (samples of each plant, optimizer steps).
ROUNDS = ((1200, 1000), (2400, 4000))
MATRICES, TOWNS = 40, 12  # the towns teach only the diagnoser


def _scaled(count: float, effort: float) -> int:
    return max(round(count * effort), 20)


def _keep_if_better(
    name: str, network: bytes, shipped: float, fitted: float, networks: dict[str, bytes], measured: dict[str, Any]
) -> None:
    """By the held-out log losses of the package's network, and of this one."""
    kept = fitted < BETTER * shipped
    measured.setdefault("fitted", {})[name.removesuffix(".onnx")] = {"shipped": shipped, "fitted": fitted, "kept": kept}
    networks[name] = network if kept else networks[name]


def beside_localizer(
    model: Model, learning: Source, held_out: Source, effort: float, rng: Random, pool: Executor, progress: Progress
) -> tuple[dict[str, bytes], dict[str, JsonValue]]:
    """Any plant's generator and diagnoser, with their figures."""
    runs, seed = max(round(diagnoser.RUNS * min(effort, 1)), 2), int(rng.integers(2**63))
    sources, shipped = (
        ([(model, learning)] * runs, [(model, held_out)] * (runs // 3 + 1)),
        shipped_networks()[DIAGNOSER],
    )
    kinds = pool.submit(diagnoser.rival, *sources, shipped, _scaled(diagnoser.STEPS, effort), seed)
    prepare_torch(seed)
    twin = linear_twin(model)
    physics, steps = Discriminator.of(twin), max(affordable(twin, GENERATOR_STEPS * effort**0.5), 100)
    advance = partial(progress.advance, progress.add_task("Training the attack generator", total=steps))
    networks = {GENERATOR: train_generator(physics, steps, rng, advance), DIAGNOSER: shipped}
    figures = measure_generator(Generator(networks[GENERATOR]), physics, affordable(twin, _scaled(300, effort)), rng)
    measured: dict[str, JsonValue] = {"generator": {**figures}}
    _keep_if_better(DIAGNOSER, *kinds.result(), networks, measured)
    return networks, measured


class Trainer:
    """Fits the networks to one given model, starting from the package's."""

    def __init__(self, plan: Plan, pool: Executor, progress: Progress) -> None:
        self._plan, self._pool, self._progress = plan, pool, progress
        self._rng = np.random.default_rng(plan.seed)
        self.networks = shipped_networks()
        self.measured: dict[str, JsonValue] = {}
        prepare_torch(plan.seed)

    def _stage(self, name: str, total: int) -> Callable[[], None]:
        return partial(self._progress.advance, self._progress.add_task(name, total=total))

    def _examples(self, held_out: bool) -> list[Examples]:
        plan = self._plan
        samples = affordable(plan.model, _scaled(SAMPLES / (4 if held_out else 1), plan.effort))
        generator = self.networks.get(GENERATOR) if plan.use_generator else None
        job = Job(
            plan.model, plan.tuning, self.networks, plan.held_out if held_out else plan.learning, samples, 0, generator
        )
        results = self._pool.map(attack, seeded(job, self._rng.integers(2**63, size=JOBS).tolist()))
        return [examples for examples, _ in self._progress.track(results, JOBS, description="Running attacks")]

    def _fitted(self, adversarial: bool) -> bytes:
        import_weights(network := LocalizerNetwork(), self.networks[LOCALIZER])
        data, steps = self._examples(held_out=False), _scaled(STEPS, self._plan.effort)
        return fit(network, data, steps, 2e-3, self._rng, self._stage("Fitting the localizer", steps), adversarial)

    def train(self) -> "Trainer":
        plan = self._plan
        networks, self.measured = beside_localizer(
            plan.model, plan.learning, plan.held_out, plan.effort, self._rng, self._pool, self._progress
        )
        self.networks |= networks
        localizer, held_out = self._fitted(adversarial=False), self._examples(held_out=True)
        losses = _loss(self.networks[LOCALIZER], held_out), _loss(localizer, held_out)
        _keep_if_better(LOCALIZER, localizer, *losses, self.networks, self.measured)
        return self

    def hardened(self, networks: Mapping[str, bytes]) -> dict[str, bytes]:
        """One more fit, with adversarial training, for `stillwell evaluate adversary` to compare."""
        self.networks |= networks
        return self.networks | {LOCALIZER: self._fitted(adversarial=True)}


def _loss(network: bytes, data: Sequence[Examples]) -> float:
    run = as_function(network)
    return float(np.mean([log_loss(each, np.array(list(map(run, each.features, each.graph)))) for each in data]))


def _town(seed: int) -> tuple[Model, Source]:
    history = random_town(np.random.default_rng(seed))[0]
    return learn_model(history), split(history.values, history.resolution[: len(history.sensors)])[0]


def _made_up(seed: int) -> Job:
    prepare_torch(seed)
    plan = Plan.simulated(random_matrices(rng := np.random.default_rng(seed)))
    generator = train_generator(Discriminator.of(plan.model), 150, rng, lambda: None)
    return Job(plan.model, plan.tuning, {}, plan.learning, 0, 0, generator)


def package_networks(seed: int, effort: float, pool: Executor, progress: Progress) -> dict[str, bytes]:
    """The localizer for any given model and the diagnoser for any plant, from made-up plants."""
    prepare_torch(seed)
    rng, count = np.random.default_rng(seed), max(round(MATRICES * effort), 2)
    made = pool.map(_made_up, rng.integers(2**32, size=count).tolist())
    jobs, data = list(progress.track(made, count, description="Making plants")), list[Examples]()
    network = LocalizerNetwork()
    torch.nn.init.constant_(network.last.bias, 10)  # until it has learned, it proposes nothing
    localizer = export_localizer(network)
    torch.nn.init.zeros_(network.last.bias)
    for samples, steps in ROUNDS:
        rounds = [
            replace(job, networks={LOCALIZER: localizer}, samples=samples, seed=int(rng.integers(2**63)))
            for job in jobs
        ]
        data += [
            examples for examples, _ in progress.track(pool.map(attack, rounds), count, description="Running attacks")
        ]
        if samples == ROUNDS[-1][0]:
            sources: list[tuple[Model, Source]] = [(job.model, job.source) for job in jobs]
            sources += pool.map(_town, rng.integers(2**32, size=round(TOWNS * effort)).tolist())
            kinds = pool.submit(diagnoser.train_diagnoser, sources, max(round(2 * diagnoser.STEPS * effort), 20), seed)
        steps = max(round(steps * effort), 20)
        advance = partial(progress.advance, progress.add_task("Training the localizer", total=steps))
        localizer = fit(network, data, steps, 6e-3, rng, advance)
    return {LOCALIZER: localizer, DIAGNOSER: kinds.result()}
