"""The scenario file: what the emulator runs, and which attacks and harmless faults it meets."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from stillwell.formats.files import Strict, read_toml
from stillwell.formats.site import beside
from stillwell.formats.tags import Lower
from stillwell_sim.attacks import Kind
from stillwell_sim.plants import PLANTS

FaultKind = Literal[
    "dead", "late", "short", "exception", "frozen", "sentinel", "broker_restart", "retained", "clock_jump",
    "bad_quality", "uncertain", "server_restart", "session_expired", "rebirth", "sequence_gap",
]  # fmt: skip
Transport = Literal["modbus", "mqtt", "both", "opcua", "sparkplug", "all"]
ON_TAGS = ("sentinel", "bad_quality", "uncertain")
Controller = Literal["plc", "external", "daemon", "unprotected", "advice"]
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
    timezone: str | None = None
    speed: float = Field(1, gt=0)
    attack: tuple[AttackSpec, ...] = ()
    fault: tuple[FaultSpec, ...] = ()

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.plant not in PLANTS:
            raise ValueError(f"plant: must be {' or '.join(PLANTS)}")
        if self.controller == "advice" and (self.site or not PLANTS[self.plant].has_fallback):
            raise ValueError("controller: this plant has no fallback to take advice about")
        if self.history and self.controller != "plc":
            raise ValueError("controller: a recorded history cannot be steered")
        if self.shown and (self.site or self.shown in ("both", "all")):
            raise ValueError("shown: must be one transport; a rehearsal takes [shown] from its site file")
        if self.repeat > 1 and not self.seconds:
            raise ValueError("repeat: needs seconds, the length of one round")
        if self.repeat * (len(self.attack) + len(self.fault)) > MOST_EVENTS:
            raise ValueError(f"repeat: gives more than the limit of {MOST_EVENTS} attacks and faults")
        if any(self.seconds and event.start_s >= self.seconds for event in (*self.attack, *self.fault)):
            raise ValueError("start_s: an attack or fault starts after the scenario's last second")
        return self

    def unrolled(self) -> "Scenario":
        """The same, with each round's attacks and faults at their own times."""
        if self.repeat == 1 or not self.seconds:
            return self
        update: dict[str, object] = {"repeat": 1, "seconds": self.seconds * self.repeat}
        for key in ("attack", "fault"):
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
