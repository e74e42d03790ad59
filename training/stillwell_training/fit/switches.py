"""The habits of the controllers and the instruments: when a status switches, and how long a reading repeats."""

import numpy as np

from stillwell.core.model import Floats, Indices, Mask
from stillwell.core.runs import held_runs
from stillwell.detectors.learned.terms import Band, Brim, Switch
from stillwell.units import DAY_S

FEWEST_SWITCHES = 12  # each way
BLOCKS = 5
DWELL = 0.2  # share of its time that a sensor may wait at either level; under a timer it rests there
FEWEST_AT_BRIM = 30  # samples
MARGIN = 0.03  # share of a sensor's span, beyond the history's extremes, at which a rule is broken
SMOOTH = 0.6  # share of its span that a level may move in a sample; a flow moves all of it
SHARPNESS = 0.25  # share of its span within which a sensor must be at most starts, and at most stops
ALL_SEASONS_S, BAND = 300 * DAY_S, 0.1  # a history so long bounds a level, to within that share of its range
PATIENCE = np.array([[1.3], [1.2]])  # times the history's longest


def _usual_extreme(y: Floats, share: float) -> float:
    """That quantile in a usual block of time, so that a stretch in which the rule was broken does not hide it."""
    y = y[~np.isnan(y)]
    return float(np.median([np.quantile(block, share) for block in np.array_split(y, min(BLOCKS, len(y)))]))


def _band(y: Floats, status: Floats, span: float, low_state: int) -> tuple[float, float, float] | None:
    """The blur of a rule that has the status in `low_state` at low readings, and the two levels that break it."""
    turns, before = np.diff(status, prepend=np.nan) * (2 * low_state - 1), np.roll(y, 1)
    turns[np.isnan(y + before)] = 0
    # The level turns round within the period, so take the nearer of the readings on either side.
    starts, stops = np.minimum(y, before)[turns == 1], np.maximum(y, before)[turns == -1]
    if min(len(starts), len(stops)) < FEWEST_SWITCHES:
        return None
    waiting, running = y[status == 1 - low_state], y[status == low_state]
    low, high = _usual_extreme(waiting, 0.001), _usual_extreme(running, 0.999)
    blur = max(np.quantile(starts, 0.8) - low, high - np.quantile(stops, 0.2)) / span
    steps = np.abs(y - before)
    jump = np.median(steps[np.abs(turns) == 1])  # if it is unusual, the status moves the sensor, and not the other way
    if blur >= SHARPNESS or jump > min((np.median(stops) - np.median(starts)) / 2, 2 * np.nanquantile(steps, 0.9)):
        return None
    early = (
        np.sum(waiting <= np.quantile(starts, 0.8)) - len(starts),
        np.sum(running >= np.quantile(stops, 0.2)) - len(stops),
    )
    if max(early[0] / len(waiting), early[1] / len(running)) > DWELL:
        return None
    margin = (MARGIN + max(blur, 0) / 2) * span
    return (
        abs(blur),
        max(np.nanmin(waiting), low - 3 * margin) - margin,
        min(np.nanmax(running), high + 3 * margin) + margin,
    )


def find_switches(
    values: Floats, coded: Floats, statuses: Indices, spans: Floats, m: int, eras: Indices, normal: Mask
) -> list[Switch]:
    """A rule holds if the sensor is at one end of a band whenever the status turns on, and at the other for off.

    It is found in the longest era, and widened to allow all the others, and whatever is known to be `normal`.
    """
    found, steps = [], np.nan_to_num(np.abs(np.diff(coded[:, :m], axis=0)))
    rough = np.quantile(steps, 0.999, axis=0) / (spans[:m] + 1e-300)
    levels = np.flatnonzero((rough < SMOOTH) & (spans[:m] > 0)).tolist()
    usual = eras == np.bincount(eras).argmax()
    for status in statuses.tolist():
        bands = {
            (k, state): _band(coded[usual, k], coded[usual, status], spans[k], state)
            for k in levels
            for state in (0, 1)
        }
        # A pressure may follow the level as sharply, but it jumps.
        if fits := [(band[0] + rough[k] / 2, *band[1:], k, state) for (k, state), band in bands.items() if band]:
            _, low, high, sensor, state = min(fits)
            y, margin, others = (
                coded[:, sensor],
                2 * MARGIN * spans[sensor],
                (normal | ~usual) & ~np.isnan(coded[:, sensor]),
            )
            waiting, running = (np.sort(y[others & (coded[:, status] == each)]) for each in (1 - state, state))
            low = low if (waiting[:1] >= low).all() else waiting[0] - margin
            high = high if (running[-1:] <= high).all() else running[-1] + margin
            found.append(
                Switch(status, sensor, float(low), float(high), float(values[coded[:, status] == state, status][0]))
            )
    return found


def find_bands(readings: Floats, levels: list[int], seconds: float) -> tuple[Band, ...]:
    low, high = np.nanmin(readings, axis=0), np.nanmax(readings, axis=0)
    ends = np.column_stack([low - BAND * (high - low), high + BAND * (high - low)]).tolist()
    return tuple(Band(k, *ends[k]) for k in levels if seconds > ALL_SEASONS_S)


def find_brims(readings: Floats, quantum: Floats) -> tuple[Brim, ...]:
    """A full or empty tank shows as a level that now and then stays at one end of its range."""
    found = []
    for k, column in enumerate(readings.T):
        y = column[~np.isnan(column)]
        noise, span = max(np.median(np.abs(np.diff(y, 2))) / 1.65, quantum[k] / 2), np.ptp(y)
        for end, side in (
            ((y.min(), -1), (y.max(), 1))
            if np.quantile(np.abs(np.diff(y)), 0.999) < span / 4 and noise < span / 50
            else ()
        ):
            at, beside = (np.count_nonzero(np.abs(np.abs(y - end) - offset * noise) < 3 * noise) for offset in (3, 9))
            if 2 * beside + FEWEST_AT_BRIM < at < 0.9 * len(y):
                found.append(Brim(k, float(np.median(y[np.abs(y - end) < 6 * noise]) - 3.5 * noise * side), side))
    return tuple(found)


def patience(readings: Floats) -> Floats:
    """(2, m): the repeated samples, and the changes that repeat an earlier stretch, that honest readings may reach."""
    longest = np.zeros((2, readings.shape[1]))
    for k, column in enumerate(readings.T):
        held, runs = held_runs(column)
        longest[0, k] = (runs[held != 0] - 1).max(initial=0) if len(runs) > 1 else np.inf
        # Stretches of one more run are told apart by numbering the pairs of a stretch and the run after it.
        symbols = np.unique(held + 1j * runs, return_inverse=True)[1]
        stretches, length = symbols, 1
        while len(np.unique(stretches)) < len(stretches) and length < 64:
            stretches = np.unique(stretches[:-1] * len(symbols) + symbols[length:], return_inverse=True)[1]
            length += 1
        longest[1, k] = length if length < 64 else np.inf
    return np.asarray(np.minimum(PATIENCE * longest + [[1], [0]], 1e9))
