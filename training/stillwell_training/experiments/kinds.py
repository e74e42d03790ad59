"""How well the kind of lie is told: by each coding, clean and under attack, and by the whole detector."""

from collections import Counter
from concurrent.futures import Executor
from functools import partial

import numpy as np
import torch
from rich.progress import Progress

from stillwell.core.lies import watch_span
from stillwell.core.values import Lie
from stillwell.reports.page import Row, Section
from stillwell.storage.bundle import Bundle
from stillwell.storage.detectors import load_detector
from stillwell_training.experiments.running import Runs
from stillwell_training.lessons.sources import Source
from stillwell_training.lessons.trials import verdicts
from stillwell_training.networks import diagnoser
from stillwell_training.networks.codings import EPSILON, Recipe, perturb, train_classifier
from stillwell_training.networks.diagnoser import KINDS, as_tensors, forge, lie_examples
from stillwell_training.networks.export import prepare_torch

RECIPES = [
    Recipe(eecoc, nnec, adversarial)
    for adversarial in (False, True)
    for nnec in (False, True)
    for eecoc in (False, True)
]
ATTACKS = {"FGSM": (1, False), "PGD": (20, False), "CW": (20, True)}
PLAIN = 3.0  # noise units
UNNAMED = "not named"


def _told(bundle: Bundle, source: Source, seed: int, number: int) -> tuple[Lie, str]:
    """One sensor tells a lie whose RMS is over PLAIN. Gives its kind, and the last word on it."""
    model, rng, lie = bundle.model, np.random.default_rng([seed, number]), list(KINDS)[number % len(KINDS)]
    onset, units = watch_span(model) * 3 // 4, model.unit
    for _ in range(200):
        run, sensor = source.run(onset + watch_span(model), rng), int(rng.integers(len(units)))
        honest = run.values[:, sensor].copy()
        run.values[:, sensor] = forge(lie, honest, onset, units[sensor], rng)
        if np.sqrt(np.nanmean((run.values[:, sensor] - honest)[onset:] ** 2)) > PLAIN * units[sensor]:
            break
    said = UNNAMED
    for verdict in verdicts(load_detector(bundle), run):
        for alarm in verdict.alarms:
            said = dict(zip(alarm.tags, map(str, alarm.lies), strict=False)).get(model.sensors[sensor], said)
    return lie, said


def _compare(recipe: Recipe, data: list[tuple[torch.Tensor, torch.Tensor]], steps: int, seed: int) -> list[float]:
    prepare_torch(seed)
    network, (x, classes) = train_classifier(recipe, *data[0], steps, np.random.default_rng(seed)), data[1]
    versions = [x, *(perturb(network, x, classes, *attack) for attack in ATTACKS.values())]
    return [100 * float((network(version).argmax(dim=1) == classes).float().mean()) for version in versions]


def compare_kinds(bundle: Bundle, runs: Runs, pool: Executor, progress: Progress) -> list[Section]:
    rng, data = np.random.default_rng([runs.seed, 5]), []
    for source, count in ((runs.learning, diagnoser.RUNS), (runs.held_out, diagnoser.RUNS // 3)):
        examples = partial(lie_examples, bundle.model, source)
        data.append(
            as_tensors(list(pool.map(examples, rng.integers(2**63, size=max(round(count * runs.effort), 1)).tolist())))
        )
    results = pool.map(
        partial(_compare, data=data, steps=max(round(diagnoser.STEPS * runs.effort), 40), seed=runs.seed), RECIPES
    )
    rows: list[Row] = [
        (str(r), *row)
        for r, row in zip(RECIPES, progress.track(results, len(RECIPES), description="Comparing codings"), strict=True)
    ]
    text = (
        f"Percent right on {len(data[1][1])} held-out descriptions, of lies of all ages and sizes. Each attack may "
        f"move each number of a description by {EPSILON}; CW is PGD on Carlini and Wagner's margin. Bundles use "
        f"{diagnoser.SHIPPED}."
    )
    count = len(KINDS) * max(round(40 * runs.effort), 1)
    trials = pool.map(partial(_told, bundle, runs.held_out, runs.seed), range(count), chunksize=6)
    told, answers = Counter(progress.track(trials, count, description="Telling lies")), [*Lie, UNNAMED]
    right = sum(told[lie, lie] for lie in KINDS) / count
    whole = f"The kind was right for {right:.1%} of {count} attacks on one sensor, each over {PLAIN:g} noise units RMS."
    return [
        Section(
            "The whole detector",
            [whole],
            ("Lie", *answers),
            [(lie, *(told[lie, said] for said in answers)) for lie in KINDS],
        ),
        Section("Codings", [text], ("", "Clean", *ATTACKS), rows),
    ]
