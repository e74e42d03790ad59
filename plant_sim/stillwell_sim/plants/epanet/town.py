"""A scenario's network as the emulator's plant: its instruments, its events, and what its controls are told."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from stillwell.config.tag_list import Meaning, read_meanings
from stillwell.core.model import Floats
from stillwell.core.pruning import Rule
from stillwell.detectors.given.linear import LinearModel
from stillwell.detectors.given.tuning import Tuning
from stillwell.errors import listing
from stillwell.files.access import blaming
from stillwell.storage.bundle import Bundle, Manifest
from stillwell_sim.plants.epanet.engine import Engine, Orders, Reply
from stillwell_sim.plants.epanet.meters import Instruments, Meter, listed_meters, usual_meters
from stillwell_sim.plants.epanet.network import Network
from stillwell_sim.scenario import EventSpec, Scenario

KINDS_AT = {"burst": "junction", "trip": "pump", "wear": "pump", "setpoints": "tank"}


def meters_of(network: Network, tags: Path | None, wanted: Sequence[str] = ()) -> list[Meter]:
    """Those of a tag list, or the usual ones; or else the `wanted` tags, in their order."""
    meanings = read_meanings(tags) if tags else {}
    with blaming(tags or "the bundle's tags"):
        if wanted:
            meters = listed_meters(network, {tag: meanings.get(tag, Meaning()) for tag in wanted})
            if len(meters) < len(wanted):
                raise ValueError(
                    f"ignores {listing([*{*wanted} - {each.tag for each in meters}])}, which the bundle needs"
                )
            return sorted(meters, key=lambda each: wanted.index(each.tag))
        return listed_meters(network, meanings) if meanings else usual_meters(network)


class Town:
    """Raises ValueError if the scenario does not fit the network."""

    def __init__(self, scenario: Scenario, bundle: Bundle | None) -> None:
        assert scenario.network
        self._scenario, self._engine = scenario, Engine(scenario.network)
        self.network, self.period_s = self._engine.network, bundle.model.period_s if bundle else scenario.period_s
        self.meters = meters_of(self.network, scenario.tags, bundle.model.tags if bundle else ())
        if not any(each.measures != "status" for each in self.meters):
            raise ValueError("the network has nothing to meter; give a tag list")
        self._instruments = Instruments(self.meters, np.random.default_rng([scenario.seed, 1]))
        self._events = [(event, self._place(number, event)) for number, event in enumerate(scenario.event, 1)]
        self._takeovers = [(each, self.network.number(each.link, of_link=True)) for each in scenario.takeover]
        if checked := [each.link for each, link in self._takeovers if self.network.links[link].check]:
            raise ValueError(f"takeover: {checked[0]} has a check valve, and cannot be moved")
        self.errors = np.zeros(len(self.meters))  # of what the controls are told
        self.watched, self.last = False, Reply(self.errors, 0, 0, None)
        self._engine.start(self.meters, self.period_s, None if scenario.own_demand else [scenario.seed, 2])

    def _place(self, number: int, event: EventSpec) -> int:
        if event.at is None:
            return 0
        kind = KINDS_AT[event.kind]
        place = self.network.number(event.at, of_link=kind == "pump")
        if (self.network.links if kind == "pump" else self.network.nodes)[place].kind != kind:
            raise ValueError(f"event {number}: {event.at} is not a {kind}")
        return place

    def stand_in(self) -> Bundle:
        """With the tags and their noise, for an emulator that no daemon watches."""
        sensors, inputs = (
            tuple(x.tag for x in self.meters if (x.measures == "status") == is_input) for is_input in (False, True)
        )
        m, R = len(sensors), np.diag(self._instruments.noise[: len(sensors)] ** 2)
        A, B, C, zero = np.zeros((m, m)), np.zeros((m, len(inputs))), np.eye(m), np.zeros(m)
        model = LinearModel(
            self.period_s,
            sensors,
            inputs,
            sensors,
            A=A,
            B=B,
            B_next=B,
            C=C,
            offset=zero,
            Q=R,
            R=R,
            critical=C,
            setpoint=zero,
        )
        manifest = Manifest(format=2, seed=0, pruning=Rule.RISK, sha256={}, measured={})
        return Bundle(Path("the network"), manifest, model, Tuning.untuned(model), {}, "")

    def _orders(self, seconds: float, commands: Floats) -> Orders:
        orders = Orders(watched=self.watched)
        for k in np.flatnonzero(np.nan_to_num(self.errors)).tolist():
            if (meter := self.meters[k]).measures != "status":
                orders.shifts[meter.on_link, meter.index] = -self.errors[k] * meter.scale
        if self._scenario.controller == "external":  # until it is told otherwise, a link stays as it is
            told = np.append(np.full(len(self.meters) - len(commands), np.nan), commands)
            for meter, command, status in zip(self.meters, told, self.last.values, strict=True):
                link = self.network.links[meter.index] if meter.measures == "status" else None
                # A valve that regulates shuts and opens by itself.
                if link and not link.check and not (link.regulates and np.isnan(command)):
                    orders.commanded[meter.index] = bool((status if np.isnan(command) else command) > 0.5)
        orders.forced |= {link: each.open for each, link in self._takeovers if each.start_s <= seconds < each.end_s}
        for event, place in (each for each in self._events if each[0].start_s <= seconds < each[0].end_s):
            size = event.size or 0
            match event.kind:
                case "burst":
                    orders.bursts[place] = size
                case "trip":
                    orders.forced[place] = False
                case "wear":
                    orders.speeds[place] = 1 - size
                case "setpoints":
                    orders.shifts[False, place] = orders.shifts.get((False, place), 0) + size
                case "demand":
                    orders.demand *= 1 + size
        return orders

    def read(self, scan: int, commands: Floats) -> Floats:
        """Run to this scan, and give its honest readings."""
        self.last = self._engine.step(self._orders(scan * self.period_s, commands))
        return self._instruments.read(self.last.values)

    @property
    def truth(self) -> Floats:
        return np.asarray(self.last.values / self._instruments.scale)

    def close(self) -> None:
        self._engine.close()
