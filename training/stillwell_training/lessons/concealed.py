"""The attack generator's lies as lessons: several readings are forged together, so that their relations still hold."""

import numpy as np

from stillwell.detectors.learned.relations import LearnedModel
from stillwell_sim.attacks.kinds import Generator
from stillwell_sim.plants.plant import Random
from stillwell_training.lessons.episodes import log_uniform
from stillwell_training.lessons.lies import SIZES, Forgery, Telling, draw_length
from stillwell_training.lessons.troubles import Lesson

EVERY, MOST_FORGED = 600, 4  # samples between attacks, and the sensors in one


def _adding(tape: np.ndarray, start: int, rise: int) -> Telling:
    return lambda honest, rows: (
        honest[rows] + tape[rows % len(tape)] * np.minimum((rows - start + 1) / rise, 1)[:, None]
    )


def generated(model: LearnedModel, network: bytes, lesson: Lesson, rng: Random) -> list[Forgery]:
    """Each is on a sensor and some of its witnesses, and is scaled up until it matters."""
    generator, m, found = Generator(network), len(model.sensors), []
    moving = np.flatnonzero(model.span)
    for start in range(int(rng.integers(EVERY)), len(lesson.told), EVERY):
        first = int(rng.choice(moving))
        others = rng.permutation(np.intersect1d(model.witnesses(first), moving))[: rng.integers(1, MOST_FORGED)]
        tags = np.append(first, others)
        tape = generator.windows(np.isin(np.arange(m), tags)[None], rng)[0][:, tags]
        tape *= log_uniform(rng, *SIZES) / (np.abs(tape / model.span[tags]).max() + 1e-12)
        end = min(start + draw_length(rng), len(lesson.told))
        found.append(Forgery("generated", tags, start, end, _adding(tape, start, int(rng.choice([1, 30])))))
    return found
