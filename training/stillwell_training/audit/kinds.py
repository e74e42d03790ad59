"""What kind of fault a stretch is, with its true ends and its size, from how it departs from its estimates."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from stillwell.core.model import Floats, Indices
from stillwell.detectors.learned.drift import medians
from stillwell_training.audit.values import Fault, Kind, Stretch
from stillwell_training.fit.expectations import noise_of

SPIKE = 3  # samples, at the most
FEWEST = 8  # samples, in which stillness or noise can be told
BAND, ROUGH = 4.0, 3.0  # times its usual noise: within which a reading is still, and from which it is noisy
MOSTLY = 0.6  # of a stretch
ZERO = 0.02  # of its span, within which a reading is nothing
FAR = 0.25  # spans from its estimate, from which a reading of zero is a dropout however slowly it got there
MEMORIES = (0.0, 0.7, 0.95)  # how much of an estimate's error may carry over to the next sample
PLAINER = 0.9  # of a step's misfit, which a story must get below to be told in its place
SUDDEN = 0.4  # of its largest departure, in one sample
STARTS = 40  # that are tried for a drift
TELLING = 8.0  # nats, by which a story must explain the departure


class Story(NamedTuple):
    """Its ends are places among the readings that it was told of."""

    kind: Kind
    start: int
    end: int
    size: float
    is_sudden: bool = True  # it begins or ends with a jump

    def fault(self, stretch: Stretch, rows: Indices, witnesses: Sequence[int]) -> Fault:
        """`rows` are those of the readings."""
        stretch = stretch._replace(start=int(rows[self.start]), end=int(rows[self.end - 1]) + 1)
        return Fault(stretch, self.kind, float(self.size), witnesses)


def _best_run(scores: Floats) -> tuple[int, int]:
    """The places between which they add up to the most."""
    sums = np.append(0, np.cumsum(scores))
    end = max(int((sums - np.minimum.accumulate(sums)).argmax()), 1)
    return int(sums[:end].argmin()), end


def _jump(values: Floats, start: int, end: int) -> float:
    """Their largest step at about either place."""
    steps = np.abs(np.diff(values, prepend=values[0], append=values[-1]))
    return float(max(steps[max(edge - 2, 0) : edge + 3].max() for edge in (start, end)))


def _shapes(expected: Floats, start: int, end: int, peak: int) -> Iterator[tuple[Kind, int, Floats]]:
    """Each with its start. It is about 1 where the fault has its full size."""
    places = np.arange(len(expected))
    inside, gain = (places >= start) & (places < end), expected / (np.abs(expected[start:end]).mean() + 1e-300)
    yield Kind.STEP, start, inside.astype(float)
    yield Kind.SCALE, start, inside * gain
    if start <= peak < end - (end - start) // 8:
        yield Kind.EXCURSION, start, np.interp(places, [start - 1, peak, end], [0, 1, 0])
    earliest = 0 if start > FEWEST else -end  # it may have begun before the recording did
    for first in np.unique(np.linspace(earliest, (start + end) // 2, STARTS).astype(int)).tolist():
        if end - first >= FEWEST:
            yield Kind.DRIFT, max(first, 0), (places - first + 1).clip(min=0) / (end - first) * (places < end)


def _fitted(departure: Floats, shape: Floats) -> tuple[float, float]:
    """The misfit and the multiple of the shape, by least squares with errors that carry over as suits it best."""
    fits = []
    for memory in MEMORIES:
        left, column = (
            np.append(each[0] * (1 - memory**2) ** 0.5, each[1:] - memory * each[:-1]) for each in (departure, shape)
        )
        multiple = left @ column / (column @ column + 1e-300)
        fits.append((float(np.mean((left - multiple * column) ** 2)) + 1e-300, float(multiple)))
    return min(fits)


def _gradual(departure: Floats, expected: Floats, start: int, end: int) -> Story:
    """The simple course that explains the departure best, or else an excursion."""
    low, high = np.quantile(departure[start:end], [0.1, 0.9])
    far = high if high > -low else low
    peak = start + int((departure[start:end] * far).argmax())
    best, found = np.inf, Story(Kind.EXCURSION, start, end, float(departure[peak]))
    needed = _fitted(departure, 0 * departure)[0] * np.exp(-2 * TELLING / len(departure))
    for first, last in dict.fromkeys([(start, end), _best_run(departure * far - far**2 / 3)]):
        for kind, begins, shape in _shapes(expected, first, last, peak) if last - first > (end - start) // 8 else ():
            misfit, multiple = _fitted(departure, shape)
            if kind is Kind.SCALE:
                misfit, multiple = misfit / PLAINER, multiple * np.sign(expected[first:last].mean())
            if misfit < min(best, needed):
                best, found = misfit, Story(kind, begins, last, multiple)
    if found.kind is Kind.EXCURSION:
        found = Story(Kind.EXCURSION, start, end, float(departure[peak]))
    least = max(SUDDEN * np.abs(departure[found.start : found.end]).max(), 2 * ROUGH * noise_of(departure))
    return found._replace(is_sudden=_jump(departure, found.start, found.end) > least)


def _still(readings: Floats, expected: Floats, start: int, end: int, span: float, noise: float) -> Story | None:
    """If most of the stretch lies at zero, or stands still while it should move."""
    level, band = np.median(readings[start:end]), BAND * noise
    is_dead = abs(level) < max(band, ZERO * span) and not abs(medians(expected[start:end])) < 2 * ZERO * span
    is_near = np.abs(readings[start:end] - level) < (max(band, ZERO * span) if is_dead else 0.75 * band)
    first, last = (start + each for each in _best_run(is_near - np.float64(0.9)))
    is_stuck = last - first >= FEWEST and not np.ptp(expected[first:last]) < 2 * band
    if last - first < MOSTLY * (end - start) or not (is_dead or is_stuck):
        return None
    size = float(medians((readings - expected)[first:last]))
    is_sudden = _jump(readings, first, last) > max(band, ZERO * span) or (is_dead and not abs(size) < FAR * span)
    return Story(Kind.DROPOUT if is_dead else Kind.STUCK, first, last, size, bool(is_sudden))


def story_of(readings: Floats, expected: Floats, start: int, end: int, span: float, noise: float) -> Story:
    """The readings have no gaps, and go on either side of the stretch. An `expected` value is NaN if it is unknown."""
    if still := _still(readings, expected, start, end, span, noise):
        return still
    departure, inner = readings - expected, readings[start:end]
    known = ~np.isnan(departure)
    if not known[start:end].any():
        is_sudden = _jump(readings, start, end) > SUDDEN * np.ptp(readings)
        return Story(Kind.SPIKE if len(inner) <= SPIKE else Kind.EXCURSION, start, end, np.nan, bool(is_sudden))

    departure, expected = (
        np.interp(np.arange(len(known)), np.flatnonzero(known), x[known]) for x in (departure, expected)
    )
    sizes = np.abs(departure[start:end])
    first, last = (start + each for each in _best_run(sizes - sizes.max() / 3))
    if last - first <= SPIKE and len(inner) <= FEWEST:
        return Story(Kind.SPIKE, first, last, float(departure[start + sizes.argmax()]))
    rough = noise_of(inner)
    if len(inner) >= FEWEST and rough > max(ROUGH * noise, np.median(sizes) / 2):
        first, last = (start + each for each in _best_run(np.minimum(sizes, rough) - rough / 4))
        return Story(Kind.NOISY, first, last, rough, is_sudden=False)
    return _gradual(departure, expected, start, end)
