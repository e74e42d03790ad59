"""What an audit is taught besides the lies: what failing instruments do, and the honest event most like it."""

import numpy as np

from stillwell.core.model import Floats, Indices, Mask
from stillwell.detectors.learned.expectations import Expectations, Scales
from stillwell_sim.plants.plant import Random
from stillwell_training.lessons import lies, troubles
from stillwell_training.lessons.episodes import log_uniform
from stillwell_training.lessons.lies import Forgery, Plot, Telling
from stillwell_training.lessons.troubles import Lesson, Trouble, wander

SIZES = 0.15, 5.0  # of a tag's span
RATE = 1 / 2500  # faults for each reading
STANDING, STANDING_SIZES = 0.02, (0.06, 0.6)  # the chance that a tag is off throughout a lesson; spans
SWAPS = 0.5  # of the lessons
STORM_EVERY = 1200  # samples


def _swell(length: int, rng: Random) -> Floats:
    """From nothing to about 1 and back, unevenly. Either side may be the steep one."""
    course = np.linspace(0, 1, length + 2)[1:-1]
    peak = rng.beta(0.7, 0.7)
    shape = np.interp(course, [0, peak, 1], [0, 1, 0]) ** log_uniform(rng, 0.4, 2.5)
    uneven = wander(wander(rng.standard_normal((length, 1)), length / 10), 3)[:, 0]
    return np.asarray(shape * np.exp(0.3 * uneven / (uneven.std() + 0.1)))


def excursion(plot: Plot, rng: Random) -> Telling:
    """As of a probe in ice or silt, or out of the water."""
    added = plot.size * _swell(plot.length, rng)[:, None]
    return lambda honest, rows: honest[rows] + added[rows - plot.start]


def fouled(plot: Plot, rng: Random) -> Telling:
    """It reads ever more wildly to one side, until it is cleaned."""
    growth = np.linspace(rng.random(), 1, plot.length)
    added = plot.size * (growth * rng.lognormal(-1, rng.uniform(0.2, 1), plot.length))[:, None]
    return lambda honest, rows: honest[rows] + added[rows - plot.start]


# Each with its share, and its least and most samples.
KINDS = (
    (lies.offset, 0.38, (1, 4)),
    (lies.offset, 0.12, (4, 200)),
    (lies.dead, 0.1, (1, 200)),
    (excursion, 0.3, (5, 400)),
    (fouled, 0.1, (8, 400)),
)


def _swapped(honest: Floats, rows: Indices) -> Floats:
    return honest[rows, ::-1]


def plan(scales: Scales, judged: Mask, length: int, rng: Random) -> list[Forgery]:
    (analogue,) = (judged & ~scales.is_status).nonzero()
    found = []
    for _ in range(rng.poisson(RATE * length * len(analogue))):
        kind, _, lengths = KINDS[rng.choice(len(KINDS), p=[share for _, share, _ in KINDS])]
        tags, start = rng.choice(analogue, 1), int(rng.integers(length))
        end = min(start + int(log_uniform(rng, *lengths)), length)
        size = scales.span[tags[0]] * log_uniform(rng, *SIZES) * rng.choice([-1, 1])
        noise = (scales.noise * scales.span)[tags] * rng.standard_normal((end - start, 1))
        found.append(Forgery(kind.__name__, tags, start, end, kind(Plot(start, end - start, size, noise), rng)))
    for tags in analogue[rng.random(len(analogue)) < STANDING, None]:
        size = scales.span[tags[0]] * log_uniform(rng, *STANDING_SIZES) * rng.choice([-1, 1])
        kind = lies.offset if rng.random() < 0.6 else lies.drift
        found.append(Forgery(kind.__name__, tags, 0, length, kind(Plot(0, length, size, np.empty(0)), rng)))
    if len(analogue) > 1 and rng.random() < SWAPS:
        start = int(rng.integers(length))
        end = min(start + lies.draw_length(rng), length)
        found.append(Forgery("swapped", rng.choice(analogue, 2, replace=False), start, end, _swapped))
    return found


def storm(lesson: Lesson, expectations: Expectations, rng: Random) -> None:
    """An event like none in the history moves several neighbours at about one time, each in its own way."""
    scales, (length, count) = expectations.scales, lesson.told.shape
    change = np.zeros((length, count))
    for start in rng.integers(length, size=1 + length // STORM_EVERY):
        first, swell = rng.integers(count), _swell(int(log_uniform(rng, 6, 300)), rng)
        tags = np.unique([first, *expectations.neighbours[: rng.integers(2, 7), first]])
        size = log_uniform(rng, 0.1, 4)
        for tag in tags if len(tags) > 2 else ():
            its = change[start + rng.integers(len(swell) // 16 + 1) :][: len(swell), tag]
            its += size * rng.lognormal(0, 0.5) * rng.choice([-1, 1]) * swell[: len(its)] * scales.span[tag]
    lesson.add(change * troubles.analogue(lesson, expectations))


# No season or rounding is to come that the recording lacks, and a spike is a fault here.
TROUBLES: dict[Trouble, float] = {
    storm: 0.2, troubles.unfamiliar: 0.3, troubles.saturation: 0.4, troubles.gaps: 0.1, troubles.outage: 0.2,
}  # fmt: skip
