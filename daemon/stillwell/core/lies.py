"""What kind of lie a named sensor tells, which decides what a technician checks. A copy needs no judging."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from stillwell.core.alarms import Latches
from stillwell.core.copies import TAPE, Ring, Tape
from stillwell.core.model import Floats, Model, some
from stillwell.core.values import Alarm, Codes, Lie, suspects_in

Diagnoser = Callable[[Floats], Floats]  # descriptions (k, DESCRIPTION) give the chance of each Lie but the last

DESCRIPTION = 28
LOOKS, FEWEST = 4, 4  # second opinions while a lie is young, and the readings that one needs
SURE = 0.7  # the chance below which the kind stays unknown
LIES = tuple(Lie)
FROZEN, REPLAYED, UNKNOWN = map(LIES.index, (Lie.FROZEN, Lie.REPLAYED, Lie.UNKNOWN))


def watch_span(model: Model) -> int:
    """The samples from a lie's onset over which its kind is judged. As many before it are kept too."""
    return model.samples(2 * 86_400, 48, TAPE // 2)


def _misfit(target: Floats, column: Floats) -> float:
    """The mean square that is left once the best multiple of the column is taken out."""
    left = target - column * (target.dot(column) / (column.dot(column) + 1e-300))
    return float(left.dot(left)) / len(left)


def _bins(values: Floats, count: int) -> Floats:
    """The means of equal parts."""
    sums = np.interp(np.linspace(0, len(values), count + 1), np.arange(len(values) + 1), np.append(0, values.cumsum()))
    return np.asarray(np.diff(sums) * count / max(len(values), 1))


def describe(measured: Floats, expected: Floats, onset: int, unit: float) -> Floats | None:
    """How well each simple story fits the readings from the onset on, and their rough shape."""
    known = np.isfinite(measured + expected)
    y, e, onset = measured[known], expected[known], int(known[:onset].sum())
    if (n := len(y) - onset) < FEWEST:
        return None
    # A replay repeats earlier readings exactly, two in a row. Coarse rounding does so anyway, also before.
    repeats = np.ones(len(y))
    repeats[1 + np.unique(y[:-1] + 1j * y[1:], return_index=True)[1]] = repeats[0] = 0
    still = np.diff(y, prepend=np.nan) == 0
    shares = [part.sum() / max(len(part), 1) for flags in (repeats, still) for part in (flags[:onset], flags[onset:])]

    before = ((y - e) / unit)[max(onset - n // 2, 0) : onset]
    y, e = y[onset:] / unit, e[onset:] / unit
    lie, level = y - e, e.mean()
    varying, swing, steps = lie - lie.mean(), e - level, np.diff(lie)
    square, steady, spread = lie.dot(lie) / n, varying.dot(varying) / n + 0.01, np.sqrt(swing.dot(swing) / n)
    size = np.sqrt(square) + 1
    stories = [
        _misfit(varying, np.linspace(-1, 1, n)),  # a drift
        _misfit(lie, e),  # a scale
        y.var(),  # frozen
        _misfit(varying, swing),  # a scale and an offset
        square,  # no lie
        steps.dot(steps) / (n - 1) / 2,  # noise
    ]
    gains = np.arcsinh(n * np.log((np.array(stories) + 0.01) / steady) / 4) / 3
    scaling = size * spread / (np.abs(e).mean() + 1)
    sizes = np.log([n / 100, size, steady, stories[-1] + 0.01, spread + 0.1, scaling + 0.01]) / 2
    shape = np.concatenate([_bins(before, 3), _bins(lie, 8)]) * np.sign(lie.sum()) / size
    return np.concatenate([shares, gains, sizes, shape, [abs(lie[:FEWEST].mean()) / size]])


@dataclass(slots=True)
class LieMemory:
    past: Ring  # (2 spans, m): what was expected. The tape has what was measured
    count: int
    onsets: Floats  # for each named sensor, the count at which its lie began; NaN for the others
    kinds: Codes  # places in LIES
    look: int = 0

    @classmethod
    def start(cls, model: Model, standing: Sequence[Alarm]) -> "LieMemory":
        """The `standing` alarms' tags keep the kinds that those give them."""
        m = len(model.sensors)
        onsets, kinds = np.full(m, np.nan), np.full(m, UNKNOWN, np.int8)
        for tag, lie in (pair for alarm in standing for pair in zip(alarm.tags, alarm.lies, strict=False)):
            if tag in model.sensors:
                sensor = model.sensors.index(tag)
                kinds[sensor], onsets[sensor] = LIES.index(lie), -np.inf
        return cls(np.full((2 * watch_span(model), m), np.nan, np.float32), 0, onsets, kinds)

    def told(self, alarms: tuple[Alarm, ...], model: Model) -> tuple[Alarm, ...]:
        """With each suspect's kind of lie. A status has none."""
        if not (suspects := suspects_in(alarms)):
            return alarms
        kinds = dict(zip(model.sensors, self.kinds.tolist(), strict=True))
        return replace(alarms[0], lies=tuple(LIES[kinds.get(tag, UNKNOWN)] for tag in suspects)), *alarms[1:]

    def add(self, expected: Floats) -> None:
        self.past[self.count % len(self.past)] = expected
        self.count += 1


def diagnose(
    memory: LieMemory, tape: Tape, diagnoser: Diagnoser | None, latches: Latches, time: float, model: Model
) -> None:
    """Bring each named sensor's kind of lie up to date."""
    if diagnoser:
        _judge(memory, tape, diagnoser, latches, time, model)
    memory.kinds[tape.runs["frozen"]] = FROZEN
    memory.kinds[tape.runs["replayed"]] = REPLAYED


def _judge(memory: LieMemory, tape: Tape, diagnoser: Diagnoser, latches: Latches, time: float, model: Model) -> None:
    """Judge a sensor when it is named, then all at once a few times more, so that updates are few."""
    span, named = len(memory.past) // 2, latches["active"]
    look, unjudged = memory.count // (span // LOOKS), np.isnan(memory.onsets)
    if not some(named == unjudged) and (look == memory.look or not some(named)):
        return
    fresh, ages = named & unjudged, np.maximum(time - latches["onset"], 0) / model.period_s
    memory.onsets = np.where(fresh, memory.count - 1 - ages, np.where(named, memory.onsets, np.nan))
    memory.kinds[~named] = UNKNOWN
    due, memory.look = fresh if look == memory.look else named, look
    for sensor in np.flatnonzero(due & (memory.count - memory.onsets <= span)).tolist():
        measured, expected = tape.latest(sensor, 2 * span), np.roll(memory.past[:, sensor], -memory.count).astype(float)
        onset = 2 * span - round(memory.count - memory.onsets[sensor])
        if (description := describe(measured, expected, onset, model.unit[sensor])) is not None:
            (chances,) = diagnoser(description[None])
            memory.kinds[sensor] = chances.argmax() if chances.max() > SURE else UNKNOWN
