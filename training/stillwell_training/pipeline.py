"""Part I of Algorithm 1: the generator, the data set, the localizer, and its confidence."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from pydantic import JsonValue
from rich.progress import Progress

from stillwell.core.model import Model
from stillwell.core.tuning import Tuning
from stillwell.formats.bundle import GENERATOR, LOCALIZER
from stillwell_sim.attacks import Generator
from stillwell_training.calibration import calibrate, untuned
from stillwell_training.classifier import LocalizerNetwork, fit
from stillwell_training.generator import measure_generator, train_generator
from stillwell_training.history import Learned
from stillwell_training.physics import Discriminator
from stillwell_training.rollouts import Examples, Job, collect
from stillwell_training.sources import MODEL_ERROR, Simulation, Source
from stillwell_training.thresholds import MONTH_S, QuietJob, set_thresholds, watch_quiet

# The localizer's verdicts shape its own features, so it learns in rounds from runs that it steered.
# Each round's runs are made while the round before is learned: (samples, optimizer steps).
ROUNDS = ((15_000, 400), (20_000, 700), (55_000, 1300), (70_000, 1600), (80_000, 1800), (90_000, 4500))
HELD_OUT_SAMPLES, QUIET_SAMPLES = 32_000, 18_000
GENERATOR_STEPS = 1000
JOBS = 8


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
        return cls(model, Simulation(model), Simulation(model), 240, MODEL_ERROR, sampling=1, trials=3)

    @classmethod
    def recorded(cls, learned: Learned) -> "Plan":
        length = learned.model.samples(5 * 86_400, 120, 300)
        return cls(learned.model, learned.learning, learned.held_out, length, 0, sampling=0.5, trials=10)


@dataclass(frozen=True)
class Trained:
    tuning: Tuning
    networks: dict[str, bytes]
    measured: dict[str, JsonValue]


def train(plan: Plan, pool: Executor, progress: Progress) -> Trained:
    model, rng = plan.model, np.random.default_rng(plan.seed)
    torch.manual_seed(plan.seed)
    torch.set_flush_denormal(True)  # decayed weights would otherwise halve the speed
    torch.set_num_threads(1)  # the other cores run the detector
    tuning = untuned(model, plan.model_error)
    generator: bytes | None = None
    localizer: bytes | None = None

    def scaled(count: float) -> int:
        return max(round(count * plan.effort), 20)

    def stage(name: str, total: int) -> Callable[[], None]:
        return partial(progress.advance, progress.add_task(name, total=total))

    def launch(name: str, source: Source, samples: int) -> list[Future[Examples]]:
        attacks = generator if plan.use_generator else None
        job = Job(
            model, tuning, source, attacks, localizer, plan.episode_length, scaled(samples * plan.sampling) // JOBS, 0
        )
        futures = [pool.submit(collect, replace(job, seed=int(seed))) for seed in rng.integers(2**63, size=JOBS)]
        advance = stage(name, JOBS)
        for future in futures:
            future.add_done_callback(lambda _: advance())
        return futures

    def landed(futures: list[Future[Examples]]) -> Examples:
        return Examples.join([futures.pop().result() for _ in range(JOBS)])

    running = launch("Round 1: running attacks", plan.learning, ROUNDS[0][0])
    physics, steps = Discriminator.of(model), scaled(GENERATOR_STEPS)
    generator = train_generator(physics, steps, rng, stage("Training the attack generator", steps))
    measured: dict[str, JsonValue] = {
        "generator": {**measure_generator(Generator(generator), physics, scaled(400), rng)}
    }

    network = LocalizerNetwork(model)
    data: list[Examples] = []
    for number, (_, steps) in enumerate(ROUNDS, 1):
        data.append(landed(running))
        if 1 < number < len(ROUNDS):
            running = launch(f"Round {number + 1}: running attacks", plan.learning, ROUNDS[number][0])
        elif number == len(ROUNDS):
            torch.set_num_threads(2)
        advance = stage(f"Round {number}: training the localizer", scaled(steps))
        localizer = fit(network, data[1:] if number > 2 else data, scaled(steps), rng, advance)
        if number == 1:
            running = launch("Round 2: running attacks", plan.learning, ROUNDS[1][0])
    assert localizer is not None
    data.clear()

    held_out = landed(launch("Calibrating on held-out runs", plan.held_out, HELD_OUT_SAMPLES))
    tuning, figures = calibrate(tuning, held_out)
    measured["localizer"] = {**figures}
    runs = plan.held_out.quiet(max(scaled(QUIET_SAMPLES), 3000), rng)
    quiet = list(pool.map(watch_quiet, [QuietJob(model, tuning, localizer, run) for run in runs]))
    tuning, figures = set_thresholds(model, tuning, quiet, plan.false_alarms_per_s)
    measured["false_alarms"] = {**figures}
    return Trained(tuning, {LOCALIZER: localizer, GENERATOR: generator}, measured)
