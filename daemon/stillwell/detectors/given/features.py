"""What the localizer sees: the window's residuals under the best explanation, and how they are tied together.

Everything is in standard deviations or nats, never a raw reading, so one network serves every plant.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stillwell.core.model import HORIZON, Floats
from stillwell.detectors.given.bank import SPANS
from stillwell.detectors.given.costs import Costs
from stillwell.detectors.given.explanation import Explanation
from stillwell.detectors.given.terms import Scene

SIGNED = HORIZON + len(SPANS) - 1  # the first this many features change sign with the readings
FEATURES = SIGNED + 7
GRAPH_SPAN = 2  # of SPANS: the lie whose effects give the graph

Localizer = Callable[[NDArray[np.float32], NDArray[np.float32]], Floats]  # gives each sensor's log-odds of being safe


class View(NamedTuple):
    """Rows are the sensors on which a lie could show."""

    features: NDArray[np.float32]
    graph: NDArray[np.float32]  # the correlation of a lie's effect with that of a lie on each other sensor


def squash(residuals: Floats) -> Floats:
    return np.asarray(np.arcsinh(residuals / 2))


def extract(costs: Costs, scene: Scene, best: Explanation, window: Floats) -> View:
    """`window` is each sensor's last residuals given all the others, newest first."""
    sensors, bank = costs.sensors, best.bank
    count, spans = len(sensors), len(bank.score)
    features = np.zeros((count, FEATURES), np.float32)
    features[:, :HORIZON] = squash(window.T)
    features[:, HORIZON : HORIZON + spans - 1] = squash(bank.z[1:, :count].T)
    accused = best.accuses(sensors)
    information = bank.information[:, :count] * costs.model.unit[sensors] ** 2
    features[:, SIGNED] = np.arcsinh(costs.gains(scene, best)[0][1:, :count].max(axis=0).clip(-30, 30) / 4)
    features[:, SIGNED + 1 : SIGNED + 3] = np.log(information[[0, GRAPH_SPAN]].T + 1e-3) / 3
    features[:, SIGNED + 3] = accused
    features[:, SIGNED + 4 :] = np.count_nonzero(accused) / count, 0, costs.model.tails is None
    return View(features, bank.likeness(GRAPH_SPAN, slice(count)).astype(np.float32))
