"""The emulated process: a simulated plant or a recorded history, with attacks on its readings."""

import csv
import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stillwell.config.site import bundle_of, read_site
from stillwell.core.advice import Advice
from stillwell.core.model import Floats, Mask
from stillwell.detectors.given.linear import LinearModel
from stillwell.exports.options import Options
from stillwell.files.access import staging
from stillwell.files.own import FileKind, as_file, check_free
from stillwell.files.tables import as_text, number_cells, write_readings
from stillwell.storage.bundle import read_bundle
from stillwell.units import DAY_S
from stillwell.wire.messages import iso
from stillwell_sim.attacks.falsifier import Falsifier, Planned
from stillwell_sim.plants.built_in import BUNDLES, PLANTS
from stillwell_sim.plants.epanet.town import Town
from stillwell_sim.plants.plant import Plant, Wander, gentle_gain
from stillwell_sim.scenario import AttackSpec, Scenario

STALE_SCANS, STALE_TOWN_SCANS = 100, 20  # after which the controller stops steering by an estimate
HMI_LAG = 2  # scans
RECORDING_START = 1_767_225_600  # 2026-01-01, so that a seed gives the same file every time


@dataclass(frozen=True)
class Scan:
    number: int
    state: Floats  # the truth; NaN when a history is played
    target: Floats
    honest: Floats
    values: Floats  # as reported, attacks included
    attacked: Mask
    shown: Floats  # as the HMI has them


class Process:
    """Raises ValueError if the scenario does not fit the plant."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario = scenario.unrolled()
        self.site = read_site(scenario.site) if scenario.site else None
        bundle = bundle_of(scenario.site, self.site) if scenario.site and self.site else None
        bundle = read_bundle(scenario.bundle) if scenario.bundle else bundle
        self.town = Town(scenario, bundle) if scenario.network else None
        self.bundle = bundle or (self.town.stand_in() if self.town else read_bundle(BUNDLES / scenario.plant))
        self.model = model = self.bundle.model
        plant_rng, attack_rng = np.random.default_rng(scenario.seed).spawn(2)
        self.length = round(scenario.seconds / model.period_s) if scenario.seconds else math.inf

        self._history = np.empty((0, len(model.tags)))
        self._plant: Plant | None = None  # unless a history is played
        if scenario.history:
            from stillwell.exports.grid import read_history

            options = Options(timezone=scenario.timezone)
            self._history = (
                read_history(scenario.history, options, model.tags, model.period_s).with_rates(model.totalizers).values
            )
            if scenario.seconds and self.length > len(self._history):
                raise ValueError(f"seconds: the history lasts only {len(self._history) * model.period_s:g} s")
            self.length = min(self.length, len(self._history))
        elif isinstance(model, LinearModel) and not (model.fitted or self.town):
            still = Wander.random(np.zeros(len(model.states)), plant_rng)
            self._plant = Plant(model, plant_rng, still) if self.site else PLANTS[scenario.plant].start(plant_rng)
            if scenario.controller in ("daemon", "unprotected"):
                self._plant.gain = gentle_gain(model.A, model.B)  # a fast loop is unstable with the network's delay
        elif not self.town:
            raise ValueError("history: a model learned from history cannot be simulated; give a history, or a network")
        self._error: tuple[int, Floats] | None = None
        self.commands = np.full(len(model.inputs), np.nan)  # from an outside controller

        self.falsifier, self.hmi = Falsifier(self.bundle, attack_rng), Falsifier(self.bundle, attack_rng)
        for number, spec in enumerate(scenario.attack, 1):
            try:
                self.attack(spec)
            except ValueError as error:
                raise ValueError(f"attack {number}: {error}") from error
        for each in (each for each in scenario.takeover if each.conceal):
            times = {"start_s": each.start_s, "duration_s": each.duration_s, "span_s": DAY_S}
            self.attack(
                AttackSpec.model_validate({"kind": "replay", "sensors": each.conceal, "expect": "nothing"} | times)
            )
        self._honest: dict[int, Floats] = {}  # of the last few scans

    def attack(self, spec: AttackSpec) -> Planned:
        copies = self.site.shown if self.site else self.model.sensors if self.scenario.shown else ()
        if spec.shown and (not copies or not set(spec.sensors) <= set(copies)):
            raise ValueError("shown: the HMI has no copy of those tags; give the scenario or its site a `shown`")
        return (self.hmi if spec.shown else self.falsifier).add(spec)

    def believe(self, scan: int, estimate: Floats) -> None:
        """Tell the controller what the daemon made of an earlier scan."""
        if self._plant:
            self._error = scan, np.nan_to_num(estimate - self._plant.target(scan))

    def correct(self, scan: int, corrected: Floats) -> None:
        """A network's controls take the daemon's corrected values."""
        if (honest := self._honest.get(scan)) is not None:
            errors = (corrected - honest[: len(corrected)]).round(4)
            self._error = scan, np.append(errors, np.full(len(self.model.inputs), np.nan))

    def _run_town(self, town: Town, scan: int, reported: Floats | None) -> Floats:
        """Where the daemon has no value, or has fallen silent, the controls keep to what was `reported`."""
        if reported is not None:
            town.errors = reported - self._honest[scan - 1]
        if self._error and scan - self._error[0] <= STALE_TOWN_SCANS:
            town.errors = np.where(np.isnan(self._error[1]), town.errors, self._error[1])
        self._honest.pop(scan - STALE_TOWN_SCANS, None)
        self._honest[scan] = town.read(scan, self.commands)
        return self._honest[scan]

    def advise(self, advice: str | None) -> None:
        if self._plant:
            self._plant.fallback = advice == Advice.FALLBACK

    def _inputs(self, plant: Plant) -> Floats:
        controller = self.scenario.controller
        if controller in ("plc", "external", "advice"):
            return np.where(np.isnan(self.commands), plant.control(), self.commands)
        fresh = self._error and plant.scan - self._error[0] < STALE_SCANS
        return plant.control(plant.target(plant.scan) + (self._error[1] if self._error and fresh else 0))

    def scans(self) -> Iterator[Scan]:
        plant, unknown = self._plant, np.full(len(self.model.states), np.nan)
        told = deque[Floats](maxlen=HMI_LAG + 1)
        while (number := self.falsifier.scan) < self.length:
            if plant:
                u = self._inputs(plant)
                state, target, honest = plant.state(u), plant.target(number), np.append(plant.read(u), u)
                plant.advance(u)
            elif self.town:
                honest, target = self._run_town(self.town, number, told[-1] if told else None), unknown
                state = self.town.truth[: len(unknown)]
            else:
                state, target, honest = unknown, unknown, self._history[number]
            values, attacked = self.falsifier.forge(honest)
            if plant:
                plant.hear(values)
            told.append(values)
            yield Scan(number, state, target, honest, values, attacked, self.hmi.forge(told[0])[0])


def record(process: Process, path: Path) -> Path:
    """Write what the RTUs would report, and the truth in a file of its own, whose path is returned."""
    model, truth = process.model, as_file(path).with_suffix(".truth.csv")
    check_free(path, FileKind.READINGS, (truth, FileKind.TRUTH), process.scenario.history)
    with staging(path.parent) as scratch, (scratch / truth.name).open("w", newline="", encoding="utf-8") as file:
        states = csv.writer(file)
        is_played = bool(process.scenario.history)  # then only the honest readings are known
        states.writerow(["time", "attacked", *(f"true.{x}" for x in (model.sensors if is_played else model.states))])

        def readings() -> Iterator[tuple[float, Floats]]:
            for scan in process.scans():
                time = RECORDING_START + scan.number * model.period_s
                attacked = "|".join(model.tags[i] for i in np.flatnonzero(scan.attacked))
                true = scan.honest[: len(model.sensors)] if is_played else scan.state
                states.writerow([iso(time), as_text(attacked), *number_cells(true.tolist())])
                yield time, scan.values

        write_readings(scratch / path.name, model.tags, model.totalizers, readings())
    return truth
