"""The ten tanks of Zheng, Sayghe and Anubi's section VII.

The paper prints no matrices. The rates are those of the authors' public simulation
(ZYblend/Physics-guided_GAN_Attack_Generation), and the sensors are the first 40 of its 61. The noise and
the demand are our choices.
"""

import numpy as np
from scipy.linalg import expm

from stillwell.detectors.given.linear import LinearModel
from stillwell_sim.plants.plant import Plant, Random, Wander

COUNT = 10
PERIOD_S = 0.01
SENSOR_NOISE_M = 0.01
DEMAND_M = 0.003  # each scan draws up to this from each tank, uniformly
SETPOINT_M, SWING_M = 0.5, 0.1

# Per second: what leaves each tank, what the next one down gets of it, and what each valve moves.
OUTFLOW = (0.5092, 0.5008, 0.5423, 0.5656, 0.5723, 0.5531, 0.5109, 0.5632, 0.5126, 0.5134)
CASCADE = 0.187
INFLOW = (0.5493, 0.5710, 0.5841, 0.5981, 0.6587, 0.6582, 0.6088, 0.6255, 0.9465, 0.8516)
TAKEN_UPSTREAM = 0.845


def tanks_model(noise: float = SENSOR_NOISE_M) -> LinearModel:
    """Ten level gauges, and the pressure difference between tanks one to four apart."""
    eye = np.eye(COUNT)
    rates = np.diag(np.full(COUNT - 1, CASCADE), -1) - np.diag(OUTFLOW)
    valves = np.diag(INFLOW) - np.diag(np.full(COUNT - 1, TAKEN_UPSTREAM), 1)
    A = expm(rates * PERIOD_S)
    B = (A + eye) @ valves * (PERIOD_S / 2)  # the trapezoid rule
    sensors = {f"L{i + 1}": eye[i] for i in range(COUNT)}
    for apart in range(1, 5):
        sensors |= {f"P{i + 1}_{i + apart + 1}": eye[i] - eye[i + apart] for i in range(COUNT - apart)}
    return LinearModel(
        period_s=PERIOD_S,
        states=tuple(f"h{i + 1}" for i in range(COUNT)),
        inputs=tuple(f"V{i + 1}" for i in range(COUNT)),
        sensors=tuple(sensors),
        A=A,
        B=B,
        B_next=np.zeros_like(B),
        C=np.array(list(sensors.values())),
        offset=np.full(COUNT, -DEMAND_M / 2),
        Q=eye * DEMAND_M**2 / 12,
        R=np.eye(len(sensors)) * noise**2,
        critical=np.ones((1, COUNT)),
        setpoint=np.full(COUNT, SETPOINT_M),
        gain=np.linalg.solve(B, A - np.diag(np.linspace(0.1, 0.2, COUNT))),
    )


def tanks_plant(rng: Random, noise: float = SENSOR_NOISE_M, swing: float = SWING_M) -> Plant:
    wander = Wander.random(np.full(COUNT, swing), rng)
    return Plant(tanks_model(noise), rng, wander, lambda rng: rng.uniform(-0.5, 0.5, COUNT) * DEMAND_M)
