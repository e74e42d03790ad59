"""The networks of learned plants: the package's localizer, and one plant's generator and diagnoser."""

import io
from concurrent.futures import Executor
from functools import partial

import numpy as np
from pydantic import JsonValue
from rich.progress import Progress

from stillwell.storage.bundle import LOCALIZER
from stillwell_training.fit import mlp
from stillwell_training.fit.calibrating import EXAMPLES, Fitted
from stillwell_training.fit.expectations import fit_expectations
from stillwell_training.fit.relations import learn_model
from stillwell_training.lessons.concealed import generated
from stillwell_training.lessons.examples import Examples, examples_of, falsified, pruned
from stillwell_training.lessons.physics import Discriminator, linear_twin
from stillwell_training.lessons.sources import split
from stillwell_training.lessons.towns import random_town
from stillwell_training.lessons.works import random_works
from stillwell_training.networks.export import prepare_torch
from stillwell_training.networks.generator import train_generator
from stillwell_training.networks.pipeline import beside_localizer

TOWNS, WORKS = 150, 340  # made-up plants
CONCEALED_EVERY = 4  # towns, of which one gets an attack generator
SHOWINGS, RATE = 1.4e8, 2e-3  # examples in training
# Of a town's own closed-loop life; of that with more lies; and of a works: the share in training, and how many ship.
SHARES, KEPT = (0.25, 0.2, 0.55), (14_000, 4000, 10_000)


def _taught(is_town: bool, seed: int, number: int) -> list[Examples]:
    """Of two lessons; of none for a town whose hydraulics fail."""
    rng = np.random.default_rng([seed, number, is_town])
    try:
        history, life = (random_town if is_town else random_works)(rng)
    except ValueError:
        return []
    expectations, concealed = fit_expectations(history)[0], []
    if is_town and number % CONCEALED_EVERY == 0:
        prepare_torch(number)
        model = learn_model(history)
        generator = train_generator(Discriminator.of(linear_twin(model)), 150, rng, lambda: None)
        concealed = generated(model, generator, life, rng)
    first = pruned(life, rng) if is_town else falsified(life, expectations, history.judged, rng)
    second = falsified(life, expectations, history.judged, rng, concealed)
    return [
        examples_of([expectations], first, history.judged, rng, 1 + is_town),
        examples_of([expectations], second, history.judged, rng),
    ]


def package_localizer(seed: int, effort: float, pool: Executor, progress: Progress) -> dict[str, bytes]:
    """From made-up plants alone; with a sample of its examples."""
    rng, taught = np.random.default_rng(seed), []
    for name, count in (("towns", TOWNS), ("works", WORKS)):
        plants = pool.map(partial(_taught, name == "towns", seed), range(count := max(round(count * effort), 1)))
        taught.append([*filter(None, progress.track(plants, count, description=f"Making {name}"))])
    groups = *zip(*taught[0], strict=True), [each for plant in taught[1] for each in plant]
    sets = list(zip(map(Examples.joined, groups), SHARES, strict=True))
    del taught, groups
    task = progress.add_task("Training the learned plants' localizer", total=1)
    layers = mlp.train(None, sets, SHOWINGS * effort, RATE, rng)
    progress.advance(task)
    kept = Examples.joined(
        [
            each.taken(np.sort(rng.integers(len(each.lying), size=count)))
            for (each, _), count in zip(sets, KEPT, strict=True)
        ]
    )
    kept = kept._replace(features=np.asfortranarray(kept.features), rows=0 * kept.rows, tags=0 * kept.tags)
    np.savez_compressed(content := io.BytesIO(), allow_pickle=False, **kept._asdict())
    return {LOCALIZER: mlp.graph_of(layers), EXAMPLES: content.getvalue()}


def train_beside(
    fitted: Fitted, seed: int, effort: float, pool: Executor, progress: Progress
) -> tuple[dict[str, bytes], dict[str, JsonValue]]:
    """The generator and the diagnoser of a learned plant, with their figures."""
    sources = split(fitted.history.values, fitted.history.resolution[: len(fitted.model.sensors)])
    return beside_localizer(fitted.model, *sources, effort, np.random.default_rng(seed), pool, progress)
