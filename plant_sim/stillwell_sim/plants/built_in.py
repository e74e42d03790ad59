"""The plants that come with the emulator. docs/plants.md says how to add one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from stillwell.detectors.given.linear import LinearModel
from stillwell.units import DAY_S
from stillwell_sim.plants.plant import Plant, Random
from stillwell_sim.plants.platoon import Platoon, platoon_model
from stillwell_sim.plants.tanks import tanks_model, tanks_plant

BUNDLES = Path(__file__).parents[1] / "bundles"


@dataclass(frozen=True)
class Demo:
    title: str
    shown: str  # a state
    caption: str
    round_s: float  # each round has one attack, from a fifth of it to seven tenths
    script: tuple[tuple[str, Mapping[str, object]], ...]  # what happens, and the attack's settings


@dataclass(frozen=True)
class BuiltIn:
    site: str
    model: Callable[[], LinearModel]
    start: Callable[[Random], Plant]
    demo: Demo
    has_fallback: bool = False


PLANTS = {
    "tanks": BuiltIn(
        "ten-tanks",
        tanks_model,
        tanks_plant,
        Demo(
            "Ten emulated tanks",
            "h4",
            "The level of tank 4 in metres",
            10,
            (
                (
                    "five of the eight sensors on tank 4 agree that it is 0.25 m fuller than it is",
                    {"kind": "coordinated", "states": ["h4"], "sensors": ["L4", "P3_4", "P4_5", "P2_4", "P4_6"],
                     "size": 0.25, "span_s": 1},
                ),
                ("three sensors freeze", {"kind": "freeze", "sensors": ["L4", "P4_5", "P4_7"]}),
                ("two level gauges drift down", {"kind": "ramp", "sensors": ["L4", "L7"], "size": -0.4, "span_s": 3}),
            ),
        ),
    ),
    "platoon": BuiltIn(
        "platoon",
        platoon_model,
        Platoon,
        Demo(
            "Four emulated vehicles",
            "gap3",
            "The gap between vehicles 2 and 3 in metres",
            50,
            (
                (
                    "a boiling frog: vehicle 3 hears, ever so gradually, that vehicle 2 is faster than it is",
                    {"kind": "ramp", "sensors": ["heard_speed3_2"], "size": 4, "span_s": 25},
                ),
                (
                    "vehicle 3 hears that vehicle 2 is accelerating",
                    {"kind": "bias", "sensors": ["heard_accel3_2"], "size": 4},
                ),
            ),
        ),
        has_fallback=True,
    ),
}  # fmt: skip

TOWN_DEMO = Demo(
    "Millbrook, a made-up town",
    "L_Ridge",
    "The level of Ridge tank in metres",
    4 * DAY_S,
    (
        (
            "its gauge reads 1.5 m low, which would spill the tank",
            {"kind": "bias", "sensors": ["L_Ridge"], "size": -1.5},
        ),
        ("its gauge reads 2.5 m high, which would drain it", {"kind": "bias", "sensors": ["L_Ridge"], "size": 2.5}),
        ("Beacon tower's gauge creeps up", {"kind": "ramp", "sensors": ["L_Beacon"], "size": 2, "span_s": 43_200}),
    ),
)
