"""Demand that keeps the model's own daily shapes, and varies by day, district and season."""

import math
from typing import Any

import numpy as np
from epanet import toolkit as en

from stillwell.core.model import Floats
from stillwell.units import DAY_S
from stillwell_sim.plants.epanet.network import DISTRICTS, Network
from stillwell_sim.plants.plant import Random

SEASON, WEEKEND_S, DISTRICT_S = 0.12, 4500, 1200  # the yearly swing; how much later weekends, and each district, rise
# The sd and the memory of the whole town's wander, and then of each district's.
WANDERS = np.array([[0.06] + [0.06] * DISTRICTS, [3 * DAY_S] + [7200] * DISTRICTS])
JITTER = 0.03
HOURLY = (0.55, 0.48, 0.45, 0.47, 0.6, 0.9, 1.3, 1.45, 1.35, 1.2, 1.12, 1.1,
          1.08, 1.02, 1.0, 1.05, 1.15, 1.3, 1.38, 1.3, 1.15, 1.0, 0.87, 0.73)  # fmt: skip


class Demand:
    """Each of the model's patterns gets a copy of one value for each district, which is set at every step."""

    def __init__(self, project: Any, network: Network, period_s: float, rng: Random) -> None:
        self._project, self._rng, self._pole = project, rng, np.exp(-period_s / WANDERS[1])
        self._wander = WANDERS[0] * rng.standard_normal(DISTRICTS + 1)
        self._step_s, self._start_s = (en.gettimeparam(project, key) for key in (en.PATTERNSTEP, en.PATTERNSTART))
        self._copies: dict[tuple[int, int], int] = {}
        self._shapes: dict[int, tuple[Floats, Floats]] = {}
        default = int(en.getoption(project, en.DEMANDPATTERN))
        for k, node in enumerate(network.nodes, 1):
            for j in range(1, en.getnumdemands(project, k) + 1) if node.kind == "junction" else ():
                if en.getbasedemand(project, k, j) > 0:  # one below zero is an inflow
                    key = en.getdemandpattern(project, k, j) or default, network.districts[k - 1]
                    en.setdemandpattern(project, k, j, self._copies.get(key) or self._copy(key))

    def _copy(self, key: tuple[int, int]) -> int:
        project, pattern = self._project, key[0]
        count = en.getpatternlen(project, pattern) if pattern else 0
        values, step_s = [en.getpatternvalue(project, pattern, k + 1) for k in range(count)] or [1.0], self._step_s
        if min(values) == max(values):
            values, step_s = [values[0] * each for each in HOURLY], 3600
        self._shapes[pattern] = step_s * (np.arange(len(values) + 2) - 0.5), np.array([values[-1], *values, values[0]])
        en.addpattern(project, name := f"stillwell-{len(self._copies)}")
        self._copies[key] = en.getpatternindex(project, name)
        return self._copies[key]

    def set(self, time: float, factor: float) -> None:
        """Time 0 is a Monday in spring."""
        kicks = WANDERS[0] * np.sqrt(1 - self._pole**2) * self._rng.standard_normal(DISTRICTS + 1)
        self._wander = self._pole * self._wander + kicks
        factors = np.exp(self._wander[0] + self._wander[1:] + JITTER * self._rng.standard_normal(DISTRICTS))
        factors *= factor * (1 + SEASON * math.sin(2 * math.pi * time / (365 * DAY_S)))
        clock = time + self._start_s - WEEKEND_S * (time // DAY_S % 7 >= 5)
        for (pattern, district), copy in self._copies.items():
            times, values = self._shapes[pattern]
            shape = np.interp((clock - DISTRICT_S * (district - DISTRICTS / 2)) % (times[-2] - times[0]), times, values)
            en.setpatternvalue(self._project, copy, 1, float(shape * factors[district]))
