"""Part I of Algorithm 1: the generator, the data set, the localizer, and its confidence."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from pydantic import JsonValue
from rich.progress import Progress

from stillwell.core.checks import STATISTICS
from stillwell.core.model import Model
from stillwell.formats.bundle import GENERATOR, LOCALIZER
from stillwell_sim.attacks import Generator
from stillwell_training import diagnosis, predictor
from stillwell_training.calibration import calibrate, detection_trials, untuned
from stillwell_training.classifier import LocalizerNetwork, fit
from stillwell_training.diagnosis import train_diagnoser
from stillwell_training.episodes import USUAL_SENSORS
from stillwell_training.export import import_weights, prepare_torch
from stillwell_training.generator import measure_generator, train_generator
from stillwell_training.physics import Discriminator
from stillwell_training.predictor import train_predictor
from stillwell_training.rollouts import Examples, Job, collect
from stillwell_training.sources import MODEL_ERROR, Recording, Simulation, Source
from stillwell_training.thresholds import MONTH_S, QuietJob, set_thresholds, watch_quiet

# The localizer's verdicts shape its own features, so it learns in rounds from runs that it steered.
# Each round's runs are made while the round before is learned: (samples, optimizer steps).
ROUNDS = ((15_000, 400), (20_000, 700), (55_000, 1300), (70_000, 1600), (80_000, 1800), (90_000, 4500))
HELD_OUT_SAMPLES, QUIET_SAMPLES = 32_000, 18_000
DETECTION_SAMPLES = 16_000
GENERATOR_STEPS = 1000
JOBS = 8


def _share(model: Model) -> float:
    """The localizer learns from every sensor, so a larger plant needs fewer samples, and each costs more."""
    return float(min(USUAL_SENSORS / len(model.sensors), 1) ** 1.4)


@dataclass(frozen=True)
class Plan:
    model: Model
    learning: Source
    held_out: Source
    episode_length: int
    model_error: float
    sampling: float  # scales the samples in each round
    trials: int  # of each bias, for the report
    seed: int = 0
    effort: float = 1.0
    use_generator: bool = True
    false_alarms_per_s: float = 1 / MONTH_S

    @classmethod
    def simulated(cls, model: Model) -> "Plan":
        return cls(model, Simulation(model), Simulation(model), 240, MODEL_ERROR, sampling=_share(model), trials=3)

    @classmethod
    def recorded(cls, model: Model, learning: Recording, held_out: Recording) -> "Plan":
        length = model.samples(5 * 86_400, 120, 300)
        return cls(model, learning, held_out, length, 0, sampling=0.31 * _share(model), trials=10)


class Trainer:
    def __init__(self, plan: Plan, pool: Executor, progress: Progress) -> None:
        self._plan, self._model, self._pool, self._progress = plan, plan.model, pool, progress
        self._rng = np.random.default_rng(plan.seed)
        self.tuning = untuned(plan.model, plan.model_error)
        self.networks: dict[str, bytes] = {}
        self.measured: dict[str, JsonValue] = {}
        prepare_torch(plan.seed)

    def train(self) -> "Trainer":
        self._learn()
        self.calibrate()
        return self

    def _scaled(self, count: float) -> int:
        return max(round(count * self._plan.effort), 20)

    def _stage(self, name: str, total: int) -> Callable[[], None]:
        return partial(self._progress.advance, self._progress.add_task(name, total=total))

    def _jobs(self, source: Source, samples: int) -> list[Job]:
        plan, networks = self._plan, self.networks
        generator = networks.get(GENERATOR) if plan.use_generator else None
        samples = self._scaled(samples * plan.sampling)
        count = min(max(samples // (2 * plan.episode_length), 2), JOBS)
        each, seeds = samples // count, self._rng.integers(2**63, size=count).tolist()
        job = Job(self._model, self.tuning, source, generator, networks.get(LOCALIZER), plan.episode_length, each, 0)
        return [replace(job, seed=seed) for seed in seeds]

    def _launch(self, name: str, source: Source, samples: int) -> Callable[[], Examples]:
        """Gives a function that waits for the result."""
        futures = [self._pool.submit(collect, job) for job in self._jobs(source, samples)]
        advance = self._stage(name, len(futures))
        for future in futures:
            future.add_done_callback(lambda _: advance())
        return lambda: Examples.join([futures.pop().result() for _ in range(len(futures))])

    def _fit(
        self, name: str, network: LocalizerNetwork, data: list[Examples], steps: int, adversarial: bool = False
    ) -> None:
        steps = self._scaled(steps * self._plan.sampling**0.2)
        self.networks[LOCALIZER] = fit(network, data, steps, self._rng, self._stage(name, steps), adversarial)

    def _learn(self) -> None:
        plan, model, rng = self._plan, self._model, self._rng
        landed = self._launch("Round 1: running attacks", plan.learning, ROUNDS[0][0])
        physics, steps = Discriminator.of(model), self._scaled(GENERATOR_STEPS * (plan.sampling / plan.effort) ** 0.5)
        self.networks[GENERATOR] = train_generator(
            physics, steps, rng, self._stage("Training the attack generator", steps)
        )
        trials = self._scaled(300 * plan.sampling)
        self.measured["generator"] = {**measure_generator(Generator(self.networks[GENERATOR]), physics, trials, rng)}

        network, data = LocalizerNetwork(model), list[Examples]()
        for number, (_, steps) in enumerate(ROUNDS, 1):
            data.append(landed())
            if 1 < number < len(ROUNDS):
                landed = self._launch(f"Round {number + 1}: running attacks", plan.learning, ROUNDS[number][0])
            elif number == len(ROUNDS):  # the workers have no more rounds to run
                helpers = self._launch_helpers()
            self._fit(f"Round {number}: training the localizer", network, data[number > 2 :], steps)
            if number == 1:
                landed = self._launch("Round 2: running attacks", plan.learning, ROUNDS[1][0])
        for networks, figures in (helper.result() for helper in helpers):
            self.networks |= networks
            self.measured |= figures

    def _launch_helpers(self) -> list[Future[tuple[dict[str, bytes], dict[str, Any]]]]:
        plan, seed = self._plan, int(self._rng.integers(2**63))
        runs, steps = (
            max(round(diagnosis.RUNS * min(plan.effort, plan.sampling**0.5)), 2),
            self._scaled(diagnosis.STEPS),
        )
        futures = [self._pool.submit(train_diagnoser, self._model, self.tuning, plan.learning, runs, steps, seed)]
        if isinstance(plan.learning, Recording) and isinstance(plan.held_out, Recording):
            share, steps = plan.false_alarms_per_s / len(STATISTICS), self._scaled(predictor.STEPS)
            futures.append(
                self._pool.submit(train_predictor, self._model, plan.learning, plan.held_out, share, steps, seed)
            )
        return futures

    def harden(self) -> None:
        """One more round, with adversarial training, for `stillwell evaluate adversary` to compare."""
        import_weights(network := LocalizerNetwork(self._model), self.networks[LOCALIZER])
        data = self._launch("Running attacks", self._plan.learning, ROUNDS[-1][0])()
        self._fit("Adversarial training", network, [data], ROUNDS[2][1], adversarial=True)
        self.tuning = untuned(self._model, self._plan.model_error)

    def calibrate(self) -> None:
        plan, model, networks = self._plan, self._model, self.networks
        self.tuning, figures = calibrate(self.tuning, self._launch("Calibrating", plan.held_out, HELD_OUT_SAMPLES)())
        self.measured["localizer"] = {**figures}
        advance = self._stage("Setting thresholds", 2)
        runs = plan.held_out.quiet(max(self._scaled(QUIET_SAMPLES * plan.sampling**0.5), 3000), self._rng)
        quiet = list(self._pool.map(watch_quiet, [QuietJob(model, self.tuning, networks, run) for run in runs]))
        self.tuning, figures = set_thresholds(model, self.tuning, quiet, plan.false_alarms_per_s)
        self.measured["false_alarms"] = {**figures}
        advance()
        trials = self._pool.map(
            partial(detection_trials, networks=networks), self._jobs(plan.held_out, DETECTION_SAMPLES)
        )
        caught = [each for part in trials for each in part]
        self.measured["detection"] = {
            "attacks": len(caught),
            "caught": sum(caught),
            "seconds_each": plan.episode_length * model.period_s,
        }
        advance()
