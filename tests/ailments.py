"""The town with failing instruments, for `audit` and `health`."""

from typing import NamedTuple

import numpy as np

import waterworks
from shifts import DAY

TOWN = waterworks.TOWN
STORM = slice(2500, 2560)


class Ailment(NamedTuple):
    tag: str
    start: int
    end: int
    kind: str
    size: float | None = None


AILMENTS = (
    Ailment("hill", 150, 151, "spike", 1.2),
    Ailment("outlet", 300, 380, "dropout"),
    Ailment("ph", 500, 540, "code"),
    Ailment("upper", 700, 800, "stuck"),
    Ailment("suction", 950, 1050, "noisy", 0.6),
    Ailment("street", 1200, 1350, "step", -0.9),
    Ailment("lower", 1500, 1900, "drift", 0.8),
    Ailment("duty", 2000, 2250, "scale"),
    Ailment("hill", 2750, 2850, "swapped"),
    Ailment("outlet", 2750, 2850, "swapped"),
)


def ailing(seed):
    """The honest readings of a month, and the faulty ones. It has a storm too, which the honest ones share."""
    honest, rng = waterworks.town(32 * DAY, seed), np.random.default_rng(seed)
    swell = np.sin(np.linspace(0, np.pi, STORM.stop - STORM.start)) ** 2
    for tag, size in (("street", 1.5), ("hill", 2.5), ("lower", 1.5), ("outlet", 2), ("upper", 2)):
        honest[STORM, TOWN.index(tag)] += (size * swell).round(2)
    told = honest.copy()
    for tag, start, end, kind, size in AILMENTS:
        true = honest[start:end, TOWN.index(tag)]
        told[start:end, TOWN.index(tag)] = {
            "dropout": 0,
            "code": -9999,
            "stuck": honest[start - 1, TOWN.index(tag)],
            "noisy": true + (size or 1) * rng.standard_normal(len(true)),
            "drift": true + np.linspace(0, size or 1, len(true)),
            "scale": true * 1.3,
            "swapped": honest[start:end, TOWN.index("outlet" if tag == "hill" else "hill")],
        }.get(kind, true + (size or 0))
    return honest, told.round(2)


def row_at(time):
    return int(np.datetime64(time.rstrip("Z"), "s").astype(int) - waterworks.START) // 900


def found_for(ailment, faults):
    """The row of faults.csv that has the most of it, or None."""

    def shared(row):
        return min(row_at(row["end"]) + 1, ailment.end) - max(row_at(row["start"]), ailment.start)

    return max((row for row in faults if row["tag"] == ailment.tag and shared(row) > 0), key=shared, default=None)


def neglected(seed, spans, days=12):
    """A sensor that dies, another that is 4 m out, and a third that drifts by 10% of its span. With their errors."""
    honest = waterworks.town(days * DAY, seed)
    told, dead, out, drifting = honest.copy(), *map(TOWN.index, ("suction", "street", "upper"))
    told[len(told) * 2 // 3 :, dead] = 0
    told[len(told) // 2 :, out] += 4
    told[:, drifting] += np.linspace(-0.03, 0.1, len(told)).clip(min=0) * spans[drifting]
    sizes = {"suction": -np.median(honest[len(told) * 2 // 3 :, dead]), "street": 4, "upper": 0.1 * spans[drifting]}
    return told.round(2), sizes
