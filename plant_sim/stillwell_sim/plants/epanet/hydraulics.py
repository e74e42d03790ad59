"""A network in time, a period at a step. It runs in the engine's own process."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from epanet import toolkit as en

from stillwell.core.model import Floats
from stillwell.units import DAY_S
from stillwell.wire.messages import duration
from stillwell_sim.plants.epanet.controls import Controls
from stillwell_sim.plants.epanet.demand import Demand
from stillwell_sim.plants.epanet.engine import LOW_PRESSURE, Orders, Reply
from stillwell_sim.plants.epanet.meters import Meter
from stillwell_sim.plants.epanet.project import describe, open_project

FOR_EVER_S = 60 * 365 * DAY_S
FULL_SERVICE = 7.0  # metres of pressure, under which customers get less than they ask for
UNBALANCED, MOST_UNBALANCED = 0.05, 12  # the relative change of flow that is left; periods in a row with that
VACUUM = -10.0  # metres
NEAR_END = 0.02  # metres, within which a tank is full or empty
CODES = {"level": en.PRESSURE, "pressure": en.PRESSURE, "flow": en.FLOW, "status": en.STATUS}


class Hydraulics:
    def __init__(self, text: str, folder: Path) -> None:
        warnings.simplefilter("ignore")  # the toolkit gives one for a low pressure or a closed pump
        self._project: Any = open_project(text, folder)
        self.network = describe(self._project)

    def start(
        self, meters: Sequence[Meter], period_s: int, seed: Sequence[int], demand: float, roughness: float
    ) -> None:
        project, nodes = self._project, self.network.nodes
        self._meters, self._period_s, self._time, self._unbalanced = meters, period_s, 0, 0
        self._controls, self._bursts = Controls(project), dict[int, float]()
        self._demand = Demand(project, self.network, period_s, np.random.default_rng(seed))
        self._tanks = [k for k, node in enumerate(nodes) if node.kind == "tank"]
        self._served = np.array([node.demand > 0 for node in nodes])
        self._floors = [en.getnodevalue(project, k + 1, en.MINLEVEL) for k in self._tanks]
        self._overflows = {k: en.getnodevalue(project, k + 1, en.CANOVERFLOW) for k in self._tanks}
        self._pressures = en.doubleArray(len(nodes))
        for key, value in (
            (en.DURATION, FOR_EVER_S),
            (en.REPORTSTART, 0),
            (en.REPORTSTEP, period_s),
            (en.HYDSTEP, period_s),
        ):
            en.settimeparam(project, key, value)
        if en.getdemandmodel(project)[0] == en.DDA:
            en.setdemandmodel(project, en.PDA, 0, FULL_SERVICE, 0.5)
        en.setoption(project, en.UNBALANCED, 10)
        en.setoption(project, en.DEMANDMULT, demand * en.getoption(project, en.DEMANDMULT))
        for k in (k for k, link in enumerate(self.network.links, 1) if link.kind == "pipe" and roughness != 1):
            en.setlinkvalue(project, k, en.ROUGHNESS, roughness * en.getlinkvalue(project, k, en.ROUGHNESS))
        en.openH(project)
        en.initH(project, en.NOSAVE)
        self._demand.set(0, 1)
        self._solve()

    def _solve(self) -> None:
        try:
            en.runH(self._project)
        except Exception as error:  # the toolkit raises no narrower kind
            raise ValueError(f"after {duration(self._time)} of its time: {error}") from None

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
        self._controls.set(self._time, orders.shifts, orders.speeds, orders.forced)
        self._burst(orders.bursts)
        # EPANET shuts a full tank's inlet by itself. Where a control is there to do that, a fooled one lets it spill.
        fooled = {k for k, link in self.network.controls if link in orders.forced or (False, k) in orders.shifts}
        for k, own in self._overflows.items():
            en.setnodevalue(project, k + 1, en.CANOVERFLOW, own or k in fooled)
        if self._controls.moved:
            self._solve()
        while self._time < end:
            rates, seconds = self._tank_harm(), en.nextH(project)
            harm, self._time = harm + rates * seconds, self._time + seconds
            if self._time >= end:
                self._demand.set(self._time, orders.demand)
            self._solve()
        self._unbalanced = (self._unbalanced + 1) * (not en.getstatistic(project, en.RELATIVEERROR) < UNBALANCED)
        if self._unbalanced > MOST_UNBALANCED:
            raise ValueError(
                f"its hydraulics do not converge from {duration(self._time - self._period_s * MOST_UNBALANCED)} on"
            )
        values = list(map(self._value, self._meters))
        low = None
        if orders.watched:
            en.getnodevalues(project, en.PRESSURE, self._pressures)
            low = self._served & (np.array([self._pressures[k] for k in range(len(self._served))]) < LOW_PRESSURE)
        return Reply(np.array(values, float), float(harm[0]), float(harm[1]), low)

    def run(self, count: int, orders: Orders) -> Floats:
        return np.array([self.step(orders).values for _ in range(count)]).reshape(count, len(self._meters))
