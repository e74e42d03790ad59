"""What each attack does to a network: with controls that believe the readings, and with the corrected values."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from stillwell.core.model import Floats, Mask
from stillwell.core.values import Sample
from stillwell.errors import listing
from stillwell.storage.detectors import load_detector
from stillwell_sim.plants.process import Process
from stillwell_sim.scenario import Scenario


class Harm(NamedTuple):
    """Each is cubic metres spilled, hours that tanks stood empty, and hours of low pressure."""

    name: str
    unprotected: Floats
    protected: Floats


def _lived(scenario: Scenario, protected: bool) -> tuple[Floats, Mask, float]:
    """For each scan: what spilled and stood empty, and where the pressure was low. The detector is the daemon's."""
    process, tanks, low = Process(scenario.model_copy(update={"controller": "plc"})), [], []
    assert process.town
    process.town.watched, detector = True, load_detector(process.bundle, process.site.pruning if process.site else None)
    for scan in process.scans():
        tanks.append(process.town.last[1:3])
        low.append(process.town.last.low)
        if protected:
            process.correct(
                scan.number, detector.step(Sample.of(scan.number * process.model.period_s, scan.values)).corrected
            )
    process.town.close()
    return np.array(tanks), np.array(low), process.model.period_s


def harms(scenario: Scenario) -> list[Harm]:
    """Each counts from its start until the next begins, less what the same town suffers with no attack."""
    names: dict[float, list[str]] = {}
    for attack in (each for each in scenario.attack if not each.shown):
        names.setdefault(attack.start_s, []).append(f"{attack.kind} on {listing(attack.sensors + attack.states)}")
    for each in scenario.takeover:
        names.setdefault(each.start_s, []).append(f"takeover of {each.link}")
    if not names:
        return []
    usual, usually_low, period_s = _lived(scenario.model_copy(update={"attack": (), "takeover": ()}), protected=False)
    runs = []
    for protected in (False, True):
        tanks, low, _ = _lived(scenario, protected)
        runs.append(np.column_stack([tanks - usual, (low & ~usually_low.any(axis=0)).any(axis=1) * period_s / 3600]))
    return [
        Harm(
            " and ".join(names[start]),
            *(run[round(start / period_s) : round(end / period_s)].sum(axis=0).clip(min=0) for run in runs),
        )
        for start, end in pairwise([*sorted(names), len(usual) * period_s])
    ]
