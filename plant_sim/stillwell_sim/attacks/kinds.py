"""False data, applied to the emulator's own readings and to training runs."""

from dataclasses import dataclass
from enum import StrEnum
from functools import partial

import numpy as np
from numpy.typing import NDArray

from stillwell.core.model import HORIZON, Floats, Mask
from stillwell.storage.bundle import GENERATOR
from stillwell.storage.networks import open_session, tried
from stillwell_sim.plants.plant import Random

Indices = NDArray[np.intp]


class Kind(StrEnum):
    BIAS = "bias"
    RAMP = "ramp"
    SCALE = "scale"
    FREEZE = "freeze"
    REPLAY = "replay"
    NOISE = "noise"
    OSCILLATION = "oscillation"
    COORDINATED = "coordinated"
    GENERATED = "generated"


@dataclass(frozen=True)
class Attack:
    """A lie on k sensors.

    `size` (k) is in each sensor's units, or for SCALE the share added. `span` is the samples that a ramp
    takes, or the period of an oscillation. `tape` (rows, k) is played in a loop: in place of the readings
    for FREEZE and REPLAY, and on top of them for GENERATED.
    """

    kind: Kind
    sensors: Indices
    size: Floats
    span: int = 1
    tape: Floats | None = None

    def forge(self, honest: Floats, age: Indices, rng: Random) -> Floats:
        """The false readings (N, k), for the honest ones at these numbers of samples since the onset."""
        if self.tape is not None:
            played = self.tape[age % len(self.tape)]
            return honest + self.size * played if self.kind is Kind.GENERATED else played
        shape: Floats
        match self.kind:
            case Kind.SCALE:
                shape = honest
            case Kind.NOISE:
                shape = rng.standard_normal(honest.shape)
            case Kind.OSCILLATION:
                shape = np.sin(2 * np.pi * (age[:, None] + 1) / self.span)
            case Kind.RAMP | Kind.COORDINATED:
                shape = np.minimum((age[:, None] + 1) / self.span, 1)
            case _:
                shape = np.ones(honest.shape)
        return honest + self.size * shape


def recording(kind: Kind, past: Floats, span: int) -> Floats | None:
    """The tape that a freeze or a replay takes from the sensors' past readings."""
    if kind is Kind.FREEZE:
        return past[-1:].copy()
    return past[-span:].copy() if kind is Kind.REPLAY else None


class Generator:
    """A trained attack generator, run without torch."""

    def __init__(self, network: bytes) -> None:
        self._session = open_session(network)
        self._latent = self._session.get_inputs()[0].shape[1]

    @classmethod
    def checked(cls, network: bytes, m: int) -> "Generator":
        """Raises ValueError unless it makes attacks on so many sensors."""
        rng = np.random.default_rng(0)
        tried(GENERATOR, lambda its: partial(cls(its).windows, rng=rng), network, ([(2, m)], (2, HORIZON, m)))
        return cls(network)

    def windows(self, supports: Mask, rng: Random) -> Floats:
        """One T-step attack for each support: (N, m) gives (N, T, m), in the sensors' units."""
        latent = rng.standard_normal((len(supports), self._latent), np.float32)
        (attacks,) = self._session.run(None, {"latent": latent, "support": supports.astype(np.float32)})
        return np.asarray(attacks, np.float64)

    def attack(self, sensors: Indices, m: int, rng: Random, strength: float = 1) -> Attack:
        (window,) = self.windows(np.isin(np.arange(m), sensors)[None], rng)
        return Attack(Kind.GENERATED, sensors, np.full(len(sensors), strength), tape=window[:, sensors])
