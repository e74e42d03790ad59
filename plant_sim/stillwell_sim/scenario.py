"""The scenario file: what the emulator runs, and which attacks and harmless faults it meets."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from stillwell.config.site import beside
from stillwell.config.tags import Lower
from stillwell.files.access import Strict, read_toml
from stillwell.units import DAY_S
from stillwell_sim.attacks.kinds import Kind
from stillwell_sim.plants.built_in import PLANTS

FaultKind = Literal[
    "dead", "late", "short", "exception", "frozen", "sentinel", "broker_restart", "retained", "clock_jump",
    "bad_quality", "uncertain", "server_restart", "session_expired", "rebirth", "sequence_gap",
]  # fmt: skip
Transport = Literal["modbus", "mqtt", "both", "opcua", "sparkplug", "all"]
ON_TAGS = ("sentinel", "bad_quality", "uncertain")
Controller = Literal["plc", "external", "daemon", "unprotected", "advice"]
TOWN = Path(__file__).parent / "plants/epanet/town.inp"
MOST_EVENTS = 100_000


class Timed(Strict):
    """Times are the plant's, in seconds from the emulator's start."""

    start_s: float = Field(0, ge=0)
    duration_s: float | None = Field(None, gt=0)

    @property
    def end_s(self) -> float:
        return self.start_s + (self.duration_s or float("inf"))


class AttackSpec(Timed):
    kind: Annotated[Kind, Lower]
    sensors: tuple[str, ...] = ()
    states: tuple[str, ...] = ()  # for a coordinated attack: the states that the sensors lie about
    shown: bool = False  # it falsifies the HMI's copy alone
    size: float | None = None
    span_s: float | None = Field(None, gt=0)
    expect: Literal["named", "alarm", "nothing"] = "named"  # what `bench` requires
    within_s: float | None = Field(None, gt=0)

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.kind is Kind.COORDINATED) != bool(self.states):
            raise ValueError("a coordinated attack, and no other, names the states to lie about")
        if not (self.sensors or self.states):
            raise ValueError("name the sensors to falsify")
        return self


class FaultSpec(Timed):
    kind: Annotated[FaultKind, Lower]
    device: str | None = None  # a device's or server's name, a topic, or a Sparkplug node
    tags: tuple[str, ...] = ()  # for a sentinel or a quality
    size: float | None = None  # seconds, for late and clock_jump

    @model_validator(mode="after")
    def _aimed(self) -> Self:
        needs = "tags" if self.kind in ON_TAGS else None if self.kind == "broker_restart" else "device"
        for key in ("device", "tags"):
            if bool(getattr(self, key)) != (key == needs):
                raise ValueError(f"a {self.kind} fault {'needs' if key == needs else 'takes no'} {key}")
        return self


class EventSpec(Timed):
    """Something that honestly happens to a network."""

    kind: Annotated[Literal["burst", "trip", "wear", "setpoints", "demand"], Lower]
    at: str | None = None  # a junction, a pump or a tank
    size: float | None = None  # litres a second, a share of speed, metres, or a share of demand

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.at is None) != (self.kind == "demand") or (self.size is None) != (self.kind == "trip"):
            raise ValueError("every event but demand needs `at`, and every event but a trip needs `size`")
        if self.size is not None and not {"burst": 0, "demand": -1}.get(self.kind, -math.inf) < self.size:
            raise ValueError("size: is too small")
        if self.kind == "wear" and not 0 < (self.size or 0) < 1:
            raise ValueError("size: is the share of its speed that the pump loses")
        return self


class Takeover(Timed):
    """An attacker holds a network's pump or valve, whatever its controls say."""

    link: str
    open: bool
    conceal: tuple[str, ...] = ()  # tags that meanwhile replay the day before
    expect: Literal["alarm", "nothing"] = "alarm"


class Scenario(Strict):
    seed: int = Field(0, ge=0)
    seconds: float | None = Field(None, gt=0)
    repeat: int = Field(1, ge=1)
    plant: Annotated[str, Lower] = "tanks"
    transport: Annotated[Transport, Lower] = "modbus"  # how the daemon reads it
    shown: Annotated[Transport, Lower] | None = None  # and how it reads an HMI's copy of the sensors
    controller: Annotated[Controller, Lower] = "plc"
    site: Path | None = None  # serve this site's tags and model, and not a built-in plant
    history: tuple[Path, ...] = ()  # play these, and do not simulate
    network: Path | None = None  # an EPANET model is the plant
    tags: Path | None = None  # what is metered in it
    period_s: int = Field(900, ge=1, le=DAY_S)
    learn_days: float = Field(56, gt=0, le=1000)  # of its history, if there is no `site` or `bundle`
    bundle: Path | None = None
    own_demand: bool = False  # the model's demands just as they are, from its time 0
    timezone: str | None = None
    speed: float = Field(1, gt=0)
    attack: tuple[AttackSpec, ...] = ()
    fault: tuple[FaultSpec, ...] = ()
    event: tuple[EventSpec, ...] = ()
    takeover: tuple[Takeover, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _town(cls, given: Any) -> Any:
        is_town = isinstance(given, dict) and str(given.get("plant")).lower() == "town"
        if is_town and given.get("network"):
            raise ValueError("give the built-in town or a network of your own, and not both")
        return given | {"plant": "tanks", "network": TOWN} if is_town else given

    @property
    def timed(self) -> tuple[Timed, ...]:
        return *self.attack, *self.fault, *self.event, *self.takeover

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.plant not in PLANTS:
            raise ValueError(f"plant: must be {', '.join(PLANTS)} or town")
        if not self.network and (self.tags or self.bundle or self.event or self.takeover or self.own_demand):
            raise ValueError("tags, bundle, own_demand, event and takeover need a network")
        if self.own_demand and any(event.kind == "demand" for event in self.event):
            raise ValueError("event: demand cannot change with own_demand")
        if self.network and (self.history or self.controller == "unprotected" or (self.bundle and self.site)):
            raise ValueError("network: takes no history, only one of site and bundle, and plc for no protection")
        if self.controller == "advice" and (self.site or self.network or not PLANTS[self.plant].has_fallback):
            raise ValueError("controller: this plant has no fallback to take advice about")
        if self.history and self.controller != "plc":
            raise ValueError("controller: a recorded history cannot be steered")
        if self.shown and (self.site or self.shown in ("both", "all")):
            raise ValueError("shown: must be one transport; a rehearsal takes [shown] from its site file")
        if self.repeat > 1 and not self.seconds:
            raise ValueError("repeat: needs seconds, the length of one round")
        if self.repeat * len(self.timed) > MOST_EVENTS:
            raise ValueError(f"repeat: gives more than the limit of {MOST_EVENTS} attacks and faults")
        if any(self.seconds and event.start_s >= self.seconds for event in self.timed):
            raise ValueError("start_s: an attack or fault starts after the scenario's last second")
        return self

    def unrolled(self) -> "Scenario":
        """The same, with each round's attacks and faults at their own times."""
        if self.repeat == 1 or not self.seconds:
            return self
        update: dict[str, object] = {"repeat": 1, "seconds": self.seconds * self.repeat}
        for key in ("attack", "fault", "event", "takeover"):
            update[key] = tuple(
                event.model_copy(
                    update={
                        "start_s": event.start_s + k * self.seconds,
                        "duration_s": event.duration_s or self.seconds - event.start_s,
                    }
                )
                for k in range(self.repeat)
                for event in getattr(self, key)
            )
        return self.model_copy(update=update)


def read_scenario(path: Path) -> Scenario:
    scenario = beside(read_toml(path, Scenario), path.parent)
    return scenario.model_copy(update={"history": tuple(path.parent / p for p in scenario.history)})
