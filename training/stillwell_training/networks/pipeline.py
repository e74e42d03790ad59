"""Part I of Algorithm 1: the generator, the data set and the localizer, for the package or for one plant."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from pydantic import JsonValue
from rich.progress import Progress

from stillwell.storage.bundle import DIAGNOSER, GENERATOR, LOCALIZER
from stillwell.storage.detectors import as_function, shipped_networks
from stillwell_sim.attacks.kinds import Generator
from stillwell_training.fit.plans import Plan, learned_plan
from stillwell_training.lessons.physics import Discriminator, linear_twin
from stillwell_training.lessons.trials import Examples, Job, affordable, attack, log_loss, seeded
from stillwell_training.networks import diagnoser
from stillwell_training.networks.export import import_weights, prepare_torch
from stillwell_training.networks.generator import measure_generator, train_generator
from stillwell_training.networks.localizer import LocalizerNetwork, export_localizer, fit
from stillwell_training.networks.plants import random_matrices, random_town

GENERATOR_STEPS = 1000
SAMPLES, STEPS, JOBS = 48_000, 1000, 4  # to fit the localizer to one plant
BETTER = 0.97  # times the package's network's log loss, which a fitted one must get under
# The package's localizer shapes its own features, so it learns in rounds: (samples of each plant, optimizer steps).
ROUNDS = ((1200, 1000), (2400, 4000))
MATRICES, TOWNS, TOWN_SAMPLES = 28, 12, 3000


class Trainer:
    """Fits the networks to one plant, starting from the package's."""

    def __init__(self, plan: Plan, pool: Executor, progress: Progress) -> None:
        self._plan, self._pool, self._progress = plan, pool, progress
        self._rng = np.random.default_rng(plan.seed)
        self.networks = shipped_networks()
        self.measured: dict[str, JsonValue] = {}
        prepare_torch(plan.seed)

    def _scaled(self, count: float) -> int:
        return max(round(count * self._plan.effort), 20)

    def _stage(self, name: str, total: int) -> Callable[[], None]:
        return partial(self._progress.advance, self._progress.add_task(name, total=total))

    def _examples(self, held_out: bool) -> list[Examples]:
        plan = self._plan
        samples = affordable(plan.model, self._scaled(SAMPLES / (4 if held_out else 1)))
        generator = self.networks.get(GENERATOR) if plan.use_generator else None
        job = Job(
            plan.model, plan.tuning, self.networks, plan.held_out if held_out else plan.learning, samples, 0, generator
        )
        results = self._pool.map(attack, seeded(job, self._rng.integers(2**63, size=JOBS).tolist()))
        return [examples for examples, _ in self._progress.track(results, JOBS, description="Running attacks")]

    def _fitted(self, adversarial: bool) -> bytes:
        import_weights(network := LocalizerNetwork(), self.networks[LOCALIZER])
        data, steps = self._examples(held_out=False), self._scaled(STEPS)
        return fit(network, data, steps, 2e-3, self._rng, self._stage("Fitting the localizer", steps), adversarial)

    def train(self) -> "Trainer":
        plan, rng = self._plan, self._rng
        runs, seed = max(round(diagnoser.RUNS * min(plan.effort, 1)), 2), int(rng.integers(2**63))
        sources = [(plan.model, plan.learning)] * runs, [(plan.model, plan.held_out)] * (runs // 3 + 1)
        kinds = self._pool.submit(
            diagnoser.rival, *sources, self.networks[DIAGNOSER], self._scaled(diagnoser.STEPS), seed
        )
        physics = Discriminator.of(linear_twin(plan.model))
        steps = max(affordable(plan.model, GENERATOR_STEPS * plan.effort**0.5), 100)
        self.networks[GENERATOR] = train_generator(
            physics, steps, rng, self._stage("Training the attack generator", steps)
        )
        trials = affordable(plan.model, self._scaled(300))
        self.measured["generator"] = {**measure_generator(Generator(self.networks[GENERATOR]), physics, trials, rng)}

        localizer, held_out = self._fitted(adversarial=False), self._examples(held_out=True)
        rivals = {LOCALIZER: (localizer, _loss(self.networks[LOCALIZER], held_out), _loss(localizer, held_out))}
        fits: dict[str, JsonValue] = {}
        for name, (network, shipped, fitted) in (rivals | {DIAGNOSER: kinds.result()}).items():
            fits[name.removesuffix(".onnx")] = {"shipped": shipped, "fitted": fitted, "kept": fitted < BETTER * shipped}
            self.networks[name] = network if fitted < BETTER * shipped else self.networks[name]
        self.measured["fitted"] = fits
        return self

    def hardened(self, networks: Mapping[str, bytes]) -> dict[str, bytes]:
        """One more fit, with adversarial training, for `stillwell evaluate adversary` to compare."""
        self.networks |= networks
        return self.networks | {LOCALIZER: self._fitted(adversarial=True)}


def _loss(network: bytes, data: Sequence[Examples]) -> float:
    run = as_function(network)
    return float(np.mean([log_loss(each, np.array(list(map(run, each.features, each.graph)))) for each in data]))


def _made_up(effort: float, number: int, seed: int) -> Job:
    prepare_torch(seed)
    rng = np.random.default_rng(seed)
    plan = (
        learned_plan(random_town(TOWN_SAMPLES, rng))
        if number < TOWNS * effort
        else Plan.simulated(random_matrices(rng))
    )
    generator = train_generator(Discriminator.of(linear_twin(plan.model)), 150, rng, lambda: None)
    return Job(plan.model, plan.tuning, {}, plan.learning, 0, 0, generator)


def package_networks(seed: int, effort: float, pool: Executor, progress: Progress) -> dict[str, bytes]:
    """The localizer and the diagnoser that serve any plant, from made-up plants and the generator's attacks on them."""
    prepare_torch(seed)
    rng, count = np.random.default_rng(seed), max(round((MATRICES + TOWNS) * effort), 2)
    made = pool.map(partial(_made_up, effort), range(count), rng.integers(2**32, size=count).tolist())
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
            sources = [(job.model, job.source) for job in jobs]
            kinds = pool.submit(diagnoser.train_diagnoser, sources, max(round(2 * diagnoser.STEPS * effort), 20), seed)
        steps = max(round(steps * effort), 20)
        advance = partial(progress.advance, progress.add_task("Training the localizer", total=steps))
        localizer = fit(network, data, steps, 6e-3, rng, advance)
    return {LOCALIZER: localizer, DIAGNOSER: kinds.result()}
