"""A network in time, a period at a step. It runs in the engine's own process."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from epanet import toolkit as en

from stillwell.core.model import Floats
from stillwell.units import DAY_S
from stillwell.wire.messages import duration
from stillwell_sim.plants.epanet.controls import Controls
from stillwell_sim.plants.epanet.demand import Demand
from stillwell_sim.plants.epanet.engine import LOW_PRESSURE, Orders, Reply
from stillwell_sim.plants.epanet.meters import LEAST_FLOW, Meter
from stillwell_sim.plants.epanet.project import describe, open_project

FOR_EVER_S = 60 * 365 * DAY_S
FULL_SERVICE = 7.0  # metres of pressure, under which customers get less than they ask for
UNBALANCED = 0.05  # the relative change of flow that is left, from which a solution is none
ABSURD = 5000.0  # metres of pressure. The toolkit gives millions where water has nowhere to go, and may not warn
VACUUM = -10.0  # metres
NEAR_END = 0.02  # metres, within which a tank is full or empty
CODES = {"level": en.PRESSURE, "pressure": en.PRESSURE, "flow": en.FLOW, "status": en.STATUS}


class Hydraulics:
    def __init__(self, text: str, folder: Path) -> None:
        self._project: Any = open_project(text, folder)
        self.network = describe(self._project)

    def start(
        self, meters: Sequence[Meter], period_s: int, seed: Sequence[int] | None, demand: float, roughness: float
    ) -> None:
        project, nodes = self._project, self.network.nodes
        self._meters, self._period_s, self._time = meters, period_s, 0
        self._controls, self._bursts = Controls(project, self.network), dict[int, float]()
        self._demand = Demand(project, self.network, period_s, np.random.default_rng(seed)) if seed else None
        self._inflows = [k for k, node in enumerate(nodes) if node.demand < 0]
        self._tapped = [each.index for each in meters if each.measures == "pressure"]
        self._tanks = [k for k, node in enumerate(nodes) if node.kind == "tank"]
        self._served = np.array([node.demand > 0 for node in nodes])
        self._floors = [en.getnodevalue(project, k + 1, en.MINLEVEL) for k in self._tanks]
        self._overflows = {k: en.getnodevalue(project, k + 1, en.CANOVERFLOW) for k in self._tanks}
        self._pressures = en.doubleArray(len(nodes))
        for key, value in (
            (en.DURATION, FOR_EVER_S),
            (en.REPORTSTART, 0),
            (en.REPORTSTEP, period_s),
            (en.HYDSTEP, period_s if seed else min(period_s, en.gettimeparam(project, en.HYDSTEP))),
        ):
            en.settimeparam(project, key, value)
        if seed and en.getdemandmodel(project)[0] == en.DDA:
            en.setdemandmodel(project, en.PDA, 0, FULL_SERVICE, 0.5)
        en.setoption(project, en.UNBALANCED, 10)
        en.setoption(project, en.DEMANDMULT, demand * en.getoption(project, en.DEMANDMULT))
        for k in (k for k, link in enumerate(self.network.links, 1) if link.kind == "pipe" and roughness != 1):
            en.setlinkvalue(project, k, en.ROUGHNESS, roughness * en.getlinkvalue(project, k, en.ROUGHNESS))
        en.openH(project)
        en.initH(project, en.NOSAVE)
        if self._demand:
            self._demand.set(0, 1)
        self._solve()

    def _stop(self, cause: str) -> NoReturn:
        raise ValueError(f"after {duration(self._time)} of its time: {cause}") from None

    def _solve(self) -> None:
        """Most of the toolkit's warnings are of a low pressure or a closed pump, which a plant may well have."""
        project, nodes = self._project, self.network.nodes
        with warnings.catch_warnings(record=True, action="always") as warned:
            try:
                en.runH(project)
            except Exception as error:  # the toolkit raises no narrower kind
                self._stop(str(error))
        if warned and not en.getstatistic(project, en.RELATIVEERROR) < UNBALANCED:
            self._stop("its hydraulics do not converge")
        for k in [*self._inflows, *self._tapped, *(np.flatnonzero(self._served).tolist() if warned else ())]:
            pressure = en.getnodevalue(project, k + 1, en.PRESSURE)
            if not pressure < ABSURD:
                self._stop(f"the water at {nodes[k].name} has nowhere to go, as into a full tank or a shut pipe")
            if pressure < -ABSURD and en.getnodevalue(project, k + 1, en.DEMAND) > LEAST_FLOW:
                self._stop(f"{nodes[k].name} draws water, but is cut off from every source")

    def _burst(self, bursts: dict[int, float]) -> None:
        """Each is an emitter that gives its flow at the pressure at which it begins."""
        project = self._project
        for node in self._bursts.keys() - bursts.keys():
            en.setnodevalue(project, node + 1, en.EMITTER, self._bursts.pop(node))
        for node in bursts.keys() - self._bursts.keys():
            self._bursts[node], head = (en.getnodevalue(project, node + 1, key) for key in (en.EMITTER, en.PRESSURE))
            size = bursts[node] / max(head, 1) ** en.getoption(project, en.EMITEXPON)
            en.setnodevalue(project, node + 1, en.EMITTER, self._bursts[node] + size)

    def _tank_harm(self) -> Floats:
        """The cubic metres that spill in a second, and the hours that tanks stand empty."""
        project, spilling, empty = self._project, 0.0, 0
        for k, floor in zip(self._tanks, self._floors, strict=True):
            level = en.getnodevalue(project, k + 1, en.PRESSURE)
            if level > self.network.nodes[k].depth - NEAR_END / 10:
                spilling += max(en.getnodevalue(project, k + 1, en.DEMAND), 0) / 1000
            empty += level < floor + NEAR_END
        return np.array([spilling, empty / 3600])

    def _value(self, meter: Meter) -> float:
        value = (en.getlinkvalue if meter.on_link else en.getnodevalue)(
            self._project, meter.index + 1, CODES[meter.measures]
        )
        return float(value > 0 if meter.measures == "status" else value if meter.on_link else max(value, VACUUM))

    def step(self, orders: Orders) -> Reply:
        project, harm, end = self._project, np.zeros(2), self._time + self._period_s
        self._controls.set(self._time, orders)
        self._burst(orders.bursts)
        # EPANET shuts a full tank's inlet by itself. Where a control is there to do that, a fooled one lets it spill.
        fooled = {
            k
            for k, link in self.network.controls
            if link in orders.forced | orders.commanded or (False, k) in orders.shifts
        }
        for k, own in self._overflows.items():
            en.setnodevalue(project, k + 1, en.CANOVERFLOW, own or k in fooled)
        if self._controls.moved:
            self._solve()
        while self._time < end:
            rates, seconds = self._tank_harm(), en.nextH(project)
            harm, self._time = harm + rates * seconds, self._time + seconds
            if self._demand and self._time >= end:
                self._demand.set(self._time, orders.demand)
            self._solve()
        values = list(map(self._value, self._meters))
        low = None
        if orders.watched:
            en.getnodevalues(project, en.PRESSURE, self._pressures)
            low = self._served & (np.array([self._pressures[k] for k in range(len(self._served))]) < LOW_PRESSURE)
        return Reply(np.array(values, float), float(harm[0]), float(harm[1]), low)

    def run(self, count: int, orders: Orders) -> Floats:
        return np.array([self.step(orders).values for _ in range(count)]).reshape(count, len(self._meters))
