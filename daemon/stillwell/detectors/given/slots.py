"""What an explanation keeps about each fault under way, and how that follows the samples.

The filter's state is the plant's x, then three numbers for each slot: its size, its size a sample ago, and its rate.
"""

from math import exp
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stillwell.core.compiled import inner, kernel
from stillwell.core.model import HORIZON, Floats
from stillwell.detectors.given import priors
from stillwell.detectors.given.terms import Faults, Scene

SLOT = np.dtype(
    [
        ("fault", np.intp),
        ("gap", bool),  # its size starts afresh in each sample: it stands for an unused reading, or has just ended
        ("acts", bool),  # on the last sample
        ("inherited", bool),  # from an alarm that stood at start-up, and neither confirmed nor cleared since
        ("onset", float),  # seconds since 1970
        ("found", float),  # when it joined the explanation; later than the onset if it crept in
        ("jumped", float),  # when it last did
        ("liveliness", float),  # the variance that a sample adds to its size
        ("presence", float),  # the recent mean square of its size, in its own sd
        ("swing", float),  # the same in its own units
        ("smooth", float),  # its size, without the noise of its estimate
    ]
)
Slots = NDArray[Any]
Slot = Any


@inner
def place(x: Floats, slots: Slots, k: int) -> int:
    """Of a slot's size in the state."""
    return len(x) - 3 * (len(slots) - k)


@inner
def floor_of(faults: Faults, scene: Scene, slot: Slot) -> float:
    """The size at which the fault matters."""
    return float(max(faults.floor[slot["fault"]], scene.tolerance[slot["fault"]]))


@kernel
def less_lies(values: Floats, slots: Slots, x: Floats, m: int) -> Floats:
    truth = values.copy()
    for k, slot in enumerate(slots):
        if slot["fault"] < m and slot["acts"]:
            truth[slot["fault"]] -= x[place(x, slots, k)]
    return truth


@inner
def pattern(slots: Slots, x: Floats, m: int) -> Floats:
    """(slots, 2): the lies' sizes, and what their rates add over a window. One attacker moves them all together.

    It sets the rates' own noise, so a rate counts only as far as the lie has moved, or it would feed on itself.
    """
    together, lies = np.zeros((len(slots), 2)), 0
    for k, slot in enumerate(slots):
        if slot["fault"] < m and not slot["gap"]:
            size, lies = place(x, slots, k), lies + 1
            most = abs(x[size]) + abs(x[size + 1])
            together[k, 0], together[k, 1] = x[size], HORIZON * min(max(x[size + 2], -most), most)
    return together if lies > 1 else np.zeros((len(slots), 2))


@kernel
def moved(scene: Scene, last: Slots, x: Floats) -> tuple[Slots, Floats, Floats]:
    """The slots at this sample, `x` with their predicted sizes, and the covariance that the sample adds to those."""
    slots, ahead, noise = last.copy(), x.copy(), np.zeros((len(last), len(last)))
    for k, slot in enumerate(slots):
        size = place(x, slots, k)
        ahead[size], noise[k, k] = 0 if slot["gap"] else x[size] + x[size + 2], slot["liveliness"]
        if slot["inherited"] and not scene.age:
            slot["onset"] = slot["found"] = scene.time - scene.period_s
    return slots, ahead, noise


@inner
def follow_slot(
    faults: Faults, scene: Scene, slot: Slot, size: float, variance: float, score: float, precision: float
) -> None:
    """Learn how lively the fault is, and whether it is still there. The last two are this sample's word on a jump."""
    floor = faults.floor[slot["fault"]]
    least = 1 / (priors.LARGEST * floor) ** 2
    shows = precision > least or precision * slot["liveliness"] > 0.1  # or would, if it were calmer
    if slot["gap"]:
        slot["liveliness"] = 0
    elif shows:
        surprise = min(score**2 / precision, priors.CORE**2)
        grown = slot["liveliness"] * exp(priors.LEARNING * (surprise - 1.2))
        far_too_lively = surprise < 1e-4
        slot["liveliness"] = max(grown / 10 if far_too_lively else grown, priors.CALMEST / precision)
    slot["inherited"] = slot["inherited"] and variance > 4 * floor**2
    if shows:  # a lively fault that passes through zero has not ended, and nor has one that nothing has tested
        standing = min(size**2 / variance, priors.CORE**2) + 4 * (slot["liveliness"] * precision + slot["inherited"])
        slot["presence"] += (standing - slot["presence"]) / 4
    slot["swing"] += (min(size**2 * slot["acts"], 4 * floor_of(faults, scene, slot) ** 2) - slot["swing"]) / 2
    lag = size - slot["smooth"]
    share = (lag / (priors.SUDDEN * floor)) ** 2 + (slot["onset"] == scene.time)
    slot["smooth"] += lag * min(max(share, priors.SMOOTHEST), 1.0)
