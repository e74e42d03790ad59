"""What goes into the detector and what comes out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stillwell.core.model import Floats, Mask, some

Codes = NDArray[np.int8]

LARGEST_READING = 1e15  # no instrument reads this much, and its square still fits a float32


class Status(IntEnum):
    """Why a reading is or is not there."""

    OK = 0
    MISSING = 1
    FAULT = 2  # a sentinel, a non-finite value or one out of range
    LOST = 3  # its device or broker is silent
    UNCERTAIN = 4  # its source has a value, and does not stand by it


class Quality(IntEnum):
    """Ordered from best to worst."""

    GOOD = 0
    DEGRADED = 1
    UNAVAILABLE = 2

    @property
    def word(self) -> str:
        return self.name.lower()


class AlarmKind(StrEnum):
    SENSOR_INCONSISTENT = "sensor_inconsistent"
    PROCESS_MISMATCH = "process_mismatch"
    INSTRUMENT_FAULT = "instrument_fault"
    LINK_LOST = "link_lost"
    BLIND = "blind"
    DISPLAY_MISMATCH = "display_mismatch"


DETECTED = tuple(AlarmKind)[:5]  # the detector raises these; it does not see what the HMI shows
ACCUSING = (AlarmKind.SENSOR_INCONSISTENT, AlarmKind.DISPLAY_MISMATCH)  # these say that their tags are false
ATTACK_ALARMS = (AlarmKind.SENSOR_INCONSISTENT, AlarmKind.PROCESS_MISMATCH)


class Lie(StrEnum):
    OFFSET = "offset"
    DRIFT = "drift"
    SCALE = "scale"
    FROZEN = "frozen"
    REPLAYED = "replayed"
    NOISY = "noisy"
    UNKNOWN = "unknown"


class Sample(NamedTuple):
    """One period's readings, in the order of `Model.tags`. A value is NaN unless its status is OK."""

    time: float  # seconds since 1970, UTC
    values: Floats
    status: Codes
    variance: Floats  # added to the model's noise: resolution, deadband

    @classmethod
    def of(cls, time: float, values: Floats, variance: Floats | None = None, status: Codes | None = None) -> "Sample":
        """A sample from raw values: NaN is missing, and an impossibly large value is a fault."""
        status = np.zeros(len(values), np.int8) if status is None else status
        if some(status) or not np.abs(values).max() < LARGEST_READING:  # the quick test; NaN fails it too
            usable = (np.abs(values) < LARGEST_READING) & (status == 0)
            reason = np.where(np.isnan(values), Status.MISSING, Status.FAULT)
            status = np.where(usable | (status != 0), status, reason).astype(np.int8)
            values = np.where(usable, values, np.nan)
        return cls(time, values, status, np.zeros(len(values)) if variance is None else variance)


@dataclass(frozen=True, slots=True)
class Alarm:
    kind: AlarmKind
    onset: float  # when the evidence began, in seconds since 1970
    tags: tuple[str, ...] = ()
    lies: tuple[Lie, ...] = ()  # one for each tag, if they are named as inconsistent
    near: tuple[str, ...] = ()  # the tags around a mismatch, none of which is a suspect
    onsets: tuple[float, ...] = field(default=(), compare=False)  # each tag's own

    def onsets_of(self, tags: Sequence[str]) -> list[float]:
        own = dict(zip(self.tags, self.onsets, strict=False))
        return [own.get(tag, self.onset) for tag in tags]


def raises_attack(alarms: tuple[Alarm, ...]) -> bool:
    return any(alarm.kind in ATTACK_ALARMS for alarm in alarms)


def suspects_in(alarms: tuple[Alarm, ...]) -> tuple[str, ...]:
    """The tags named as inconsistent."""
    return next((alarm.tags for alarm in alarms if alarm.kind is AlarmKind.SENSOR_INCONSISTENT), ())


def misshown_in(alarms: tuple[Alarm, ...]) -> tuple[str, ...]:
    """The tags that the HMI is said to show wrongly."""
    return next((alarm.tags for alarm in alarms if alarm.kind is AlarmKind.DISPLAY_MISMATCH), ())


class Verdict(NamedTuple):
    """The detector's answer for one sample. An unknown number is NaN."""

    sample: Sample
    alarms: tuple[Alarm, ...]
    unprotected: Floats  # each state, by a Kalman filter that trusts every sensor
    inputs: Floats  # as believed: held through a gap, or flipped if the sensors contradict a status
    fit: float  # the kept sensors' mean squared residual in noise units, which is near 1 if the model fits
    quality: Quality  # the worst of the critical states'
    # For each state:
    estimate: Floats
    sd: Floats
    qualities: Codes
    # For each sensor:
    expected: Floats  # what the other tags say that it should read
    bound: Floats  # the largest error that a lie on it alone could have left unnoticed; NaN if nothing checks it
    margin: Floats  # within which an honest reading is expected: the bound, where there is one
    sensor_qualities: Codes
    corrected: Floats  # its reading while it is kept, and otherwise what the estimate implies
    safe: Floats  # the chance that it is honest; NaN if nothing checks it
    kept: Mask

    @property
    def suspects(self) -> tuple[str, ...]:
        return suspects_in(self.alarms)

    @property
    def attack_alarm(self) -> bool:
        return raises_attack(self.alarms)

    @property
    def kept_clean(self) -> float:
        """The chance that every kept sensor is honest, of those that are checked, if their chances are independent.

        This replaces the paper's claim 37, which is false: "at least l are safe" does not make the
        best l safe.
        """
        return float(np.nanprod(self.safe[self.kept])) if some(self.kept) else np.nan
