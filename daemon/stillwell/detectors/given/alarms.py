"""From the explanations' chances to the alarms' latches."""

import numpy as np

from stillwell.core.alarms import LONG_WAIT_S, Latches, move_latch
from stillwell.core.compiled import kernel
from stillwell.core.model import HORIZON, Model
from stillwell.core.values import Codes, Status
from stillwell.detectors.given.posterior import Posterior, unexplained
from stillwell.detectors.given.terms import Scene

SURE, DOUBTED = 0.9, 0.3  # the chance above which an alarm may be raised, and below which it may clear


def raise_delay(model: Model) -> int:
    """In samples: five minutes' worth, but slow plants cannot wait for many."""
    return model.samples(300, 2, 25)


@kernel
def update_alarms(latches: Latches, scene: Scene, status: Codes, posterior: Posterior, delay: int, hold: int) -> bool:
    """Gives whether any sensor was read."""
    named, mismatch, fault, lost, blind = latches[0], latches[1], latches[2], latches[3], latches[4]
    warm = scene.age >= HORIZON  # until then it has no evidence that an attack has ended
    # A copy has taken some samples to show already. A mismatch waits, so that a sensor can be named,
    # unless each sample is a long wait in itself.
    waits, seen, hidden, accounted = scene.period_s < LONG_WAIT_S, False, False, np.empty(len(status), np.bool_)
    for i, code in enumerate(status):
        seen |= code == Status.OK.value and i < len(scene.used)
        hidden |= code != Status.OK.value and mismatch[i]["active"]
    for i, tag in enumerate(posterior.tags):
        lying, honest, read = tag["lying"] > SURE, tag["suspect"] < DOUBTED and warm, status[i] == Status.OK.value
        move_latch(named[i], tag["onset"], lying, honest, read and seen, delay // 2 if tag["copied"] else delay, hold)
        accounted[i] = named[i]["active"] or (lying and waits)
    for i, troubled in enumerate(unexplained(posterior, accounted)):
        tag, read, faulty = posterior.tags[i], status[i] == Status.OK.value, status[i] == Status.FAULT.value
        holds, normal = troubled > SURE, troubled < DOUBTED and warm
        wait = delay // 2 if not waits else 2 * delay - 1
        move_latch(mismatch[i], tag["onset"], holds, normal, holds or (seen and not hidden), wait, hold)
        move_latch(fault[i], scene.time, faulty, read, faulty or read, delay, hold)
        silent, heard = status[i] == Status.LOST.value, read or faulty or status[i] == Status.UNCERTAIN.value
        move_latch(lost[i], scene.time, silent, heard, silent or heard, delay, hold)
        move_latch(blind[i], scene.time, not seen, seen, True, delay, hold)
    return seen
