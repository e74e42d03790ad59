"""Four vehicles in predecessor-leader following, after Alpcan's talk. Vehicle 0 leads.

The talk gives no numbers. CACC has the form and gains that Rajamani's textbook made usual; the rest is ours.
"""

import numpy as np
from scipy.linalg import expm

from stillwell.core.model import Floats
from stillwell.detectors.given.linear import LinearModel
from stillwell_sim.plants.plant import Plant, Random, Wander

FOLLOWERS = (1, 2, 3)
PERIOD_S, ENGINE_LAG_S = 0.05, 0.4
CRUISE, GAP_M = 22.0, 7.0  # m/s, and the gap that CACC holds at any speed
STANDSTILL_M, HEADWAY_S = 3.0, 1.0  # the gap that ACC holds is the first plus the second times the speed
BRAKING, THRUST = -7.0, 2.5  # m/s2
LEADER_SHARE, BANDWIDTH = 0.5, 0.45  # CACC's weight on the leader, and its rad/s
NOISE = {"radar_gap": 0.1, "radar_closing": 0.1, "speed": 0.05, "heard_speed": 0.05, "heard_accel": 0.05}

STATES = (*(f"gap{i}" for i in FOLLOWERS), *(f"{kind}{i}" for kind in ("v", "a") for i in range(4)))


def platoon_model() -> LinearModel:
    """`heard_speed3_2` is vehicle 2's speed as vehicle 3 hears it over V2V. The inputs are accelerations."""
    n = len(STATES)
    row = dict(zip(STATES, np.eye(n), strict=True))
    rates = np.zeros((n + 4, n + 4))
    sensors = {f"speed{i}": row[f"v{i}"] for i in range(4)}
    for i in range(4):
        v, a = STATES.index(f"v{i}"), STATES.index(f"a{i}")
        rates[v, a], rates[a, a], rates[a, n + i] = 1, -1 / ENGINE_LAG_S, 1 / ENGINE_LAG_S
    for i in FOLLOWERS:
        rates[i - 1, :n] = row[f"v{i - 1}"] - row[f"v{i}"]
        sensors |= {f"radar_gap{i}": row[f"gap{i}"], f"radar_closing{i}": row[f"v{i}"] - row[f"v{i - 1}"]}
        for other in sorted({0, i - 1}):
            sensors |= {f"heard_speed{i}_{other}": row[f"v{other}"], f"heard_accel{i}_{other}": row[f"a{other}"]}
    A, B = np.split(expm(rates * PERIOD_S)[:n], [n], axis=1)
    units = {"gap": "m", "accel": "m/s²", "a": "m/s²", "command": "m/s²"}
    inputs = tuple(f"command{i}" for i in range(4))
    return LinearModel(
        PERIOD_S, STATES, inputs, tuple(sensors), A=A, B=B, B_next=np.zeros_like(B),
        C=np.array(list(sensors.values())),
        offset=np.zeros(n),
        Q=np.diag(np.repeat([0.002, 0.003, 0.02], [3, 4, 4]) ** 2),  # slope, wind and the engine's own unevenness
        R=np.diag([NOISE[name.rstrip("0123_")] ** 2 for name in sensors]),
        critical=np.eye(n)[:3],
        setpoint=np.repeat([GAP_M, CRUISE, 0], [3, 4, 4]),
        units={name: units.get(name.rstrip("0123_").split("_")[-1], "m/s") for name in (*STATES, *sensors, *inputs)},
    )  # fmt: skip


class Platoon(Plant):
    """The followers act on the last readings as reported, so a lie steers them."""

    def __init__(self, rng: Random) -> None:
        model = platoon_model()
        super().__init__(model, rng, Wander.random(np.zeros(len(STATES)), rng))
        self._leader = rng.spawn(1)[0]  # its own stream, so that every defence meets the same drive
        self._wanted, self._until = CRUISE, 0
        self.hear(model.C @ model.setpoint)

    def hear(self, reported: Floats) -> None:
        self._heard: dict[str, float] = dict(zip(self.model.sensors, reported.tolist(), strict=False))

    def control(self, believed: Floats | None = None) -> Floats:
        if self.scan >= self._until:
            self._wanted = self._leader.uniform(15, 30)
            self._until = self.scan + round(self._leader.uniform(8, 20) / PERIOD_S)
        leader = np.clip(0.6 * (self._wanted - self._x[STATES.index("v0")]), -3, 1.5)
        follow = self._acc if self.fallback else self._cacc
        return np.array([leader, *map(follow, FOLLOWERS)]).clip(BRAKING, THRUST)

    def _cacc(self, i: int) -> float:
        heard, share = self._heard, LEADER_SHARE
        ahead, leader = (heard[f"heard_speed{i}_{other}"] - heard[f"speed{i}"] for other in (i - 1, 0))
        return (
            (1 - share) * heard[f"heard_accel{i}_{i - 1}"]
            + share * heard[f"heard_accel{i}_0"]
            + BANDWIDTH * ((2 - share) * ahead + share * leader)
            + BANDWIDTH**2 * (heard[f"radar_gap{i}"] - GAP_M)
        )

    def _acc(self, i: int) -> float:
        heard = self._heard
        room = heard[f"radar_gap{i}"] - STANDSTILL_M - HEADWAY_S * heard[f"speed{i}"]
        return (0.15 * room - heard[f"radar_closing{i}"]) / HEADWAY_S
