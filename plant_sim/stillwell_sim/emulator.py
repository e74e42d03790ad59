"""Serves a process in real time, over Modbus and MQTT."""

import asyncio
import json
import math
from collections.abc import Callable
from contextlib import AsyncExitStack
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from paho.mqtt.client import Client, MQTTMessage

from stillwell.broker import make_client
from stillwell.field.timeline import Timeline
from stillwell.formats.messages import Message
from stillwell.formats.registers import FUNCTIONS
from stillwell.formats.site import LOOPBACK, Address, Broker, Publish, Site
from stillwell.modbus_server import serve_modbus
from stillwell_sim.children import LocalBroker
from stillwell_sim.faults import Faults
from stillwell_sim.layout import built_in_site, rehearsal_site
from stillwell_sim.plants import BUNDLES, PLANTS
from stillwell_sim.process import Process, Scan
from stillwell_sim.rtus import WRITE_REGISTERS, Gateway
from stillwell_sim.telemetry import Telemetry

PREFIX = "stillwell/emulated"  # where the emulated site's daemon publishes
SHORTEST_PERIOD_S = 0.002


class Emulator:
    """Raises ValueError if the scenario does not fit the site. `listen`, then `run`."""

    def __init__(self, process: Process) -> None:
        self.process, self.model = process, process.model
        scenario = process.scenario
        if self.model.period_s / scenario.speed < SHORTEST_PERIOD_S:
            raise ValueError(f"speed: at most {self.model.period_s / SHORTEST_PERIOD_S:g} for this plant")
        if process.site:
            self.layout = self._registers = self._topics = rehearsal_site(process.site, self.model)
        else:  # it is served both ways, whichever way the daemon reads it
            served = partial(built_in_site, PLANTS[scenario.plant].site, self.model)
            self.layout, self._registers, self._topics = served(scenario.transport), served("modbus"), served("mqtt")
        self.faults = Faults(scenario.fault, self.layout)
        self.timeline = Timeline(self.model.period_s / scenario.speed)
        self.origin = math.inf  # the position of the first scan
        self.on_message: Callable[[str, Message], None] = lambda _kind, _message: None  # from the daemon
        self._gateways: list[Gateway] = []
        self._ports: dict[int, int] = {}
        self._broker: Address | None = None
        self._own_broker: LocalBroker | None = None
        self._telemetry: Telemetry | None = None

    @property
    def needs_broker(self) -> bool:
        scenario = self.process.scenario
        restarts = any(fault.kind == "broker_restart" for fault in scenario.fault)
        return bool(self.layout.mqtt_tags) or restarts or scenario.controller not in ("plc", "external")

    async def listen(
        self, stack: AsyncExitStack, first_port: int, broker: Address | LocalBroker | None, telemetry: bool = True
    ) -> None:
        """Open the RTUs on loopback from `first_port` up, or on free ports if it is 0."""
        commands = self.process.commands if self.process.scenario.controller == "external" else None
        functions = [*FUNCTIONS.values(), *([] if commands is None else [WRITE_REGISTERS])]
        for number in sorted({device.port for device in self._registers.modbus.values()}):
            gateway = Gateway(self._registers, number, self.model, self.faults, commands)
            address = Address(LOOPBACK, first_port and first_port + number - 1)
            self._ports[number] = await stack.enter_async_context(
                serve_modbus(address, gateway, functions, gateway.rtu)
            )
            self._gateways.append(gateway)
        if isinstance(broker, LocalBroker):
            stack.callback(broker.stop)
            await broker.start()
            self._own_broker, broker = broker, broker.address
        if broker:
            self._broker = broker
            client = self._connect(Broker(host=broker.host, port=broker.port))
            stack.callback(client.loop_stop)
            stack.callback(client.disconnect)
            if telemetry or self.layout.mqtt_tags:
                self._telemetry = Telemetry(client, self._topics.mqtt_tags, self.model, self.faults)

    def _connect(self, broker: Broker) -> Client:
        loop, client = asyncio.get_running_loop(), make_client(broker)

        def connected(*_: Any) -> None:
            client.subscribe(f"{PREFIX}/#", qos=1)

        def received(_client: Client, _data: Any, message: MQTTMessage) -> None:
            if message.topic.startswith(f"{PREFIX}/"):  # the embedded broker also sends others' retained ones
                loop.call_soon_threadsafe(self._hear, message.topic.rpartition("/")[2], json.loads(message.payload))

        client.on_connect, client.on_message = connected, received
        client.reconnect_delay_set(0.1, 0.2)  # type: ignore[arg-type]  # back before the daemon, to miss nothing
        client.loop_start()
        return client

    def _hear(self, kind: str, message: Message) -> None:
        controller = self.process.scenario.controller
        if kind == "estimate" and controller in ("daemon", "unprotected") and math.isfinite(self.origin):
            key = "value" if controller == "daemon" else "unprotected"
            estimate = np.array([message["states"][state][key] for state in self.model.states], float)
            self.process.believe(self.scan_at(message["time"]), estimate)
        elif kind == "estimate" and controller == "advice":
            self.process.advise(message.get("advice"))
        self.on_message(kind, message)

    def scan_at(self, time: str) -> int:
        """The scan that one of the daemon's times refers to."""
        return round(datetime.fromisoformat(time).timestamp() / self.timeline.period_s - self.origin)

    def site(self, http: Address | None) -> Site:
        """The site file with which a daemon watches this emulator."""
        devices = {name: d.model_copy(update={"port": self._ports[d.port]}) for name, d in self.layout.modbus.items()}
        scenario = self.process.scenario
        return self.layout.model_copy(
            update={
                "bundle": self.process.bundle.folder.resolve(),
                "state_dir": Path("emulated-state"),  # never a real site's journal
                "speed": scenario.speed,
                "policy": BUNDLES / f"{scenario.plant}-policy.json" if scenario.controller == "advice" else None,
                "modbus": devices,
                "mqtt": self._broker and Broker(host=self._broker.host, port=self._broker.port),
                "publish": Publish(mqtt=PREFIX if self._broker else None, http=http),
            }
        )

    async def run(self, observe: Callable[[Scan], None] = lambda _: None) -> None:
        """Until the scenario ends. Scans keep to the clock, and catch up after a stall."""
        timeline = self.timeline
        self.origin = origin = math.ceil(timeline.now())
        scans, number = self.process.scans(), 0
        while True:
            await asyncio.sleep(timeline.seconds_until(origin + number))
            if not (scan := next(scans, None)):
                return
            self.faults.advance(number * self.model.period_s)
            if self._own_broker and self.faults.on("broker_restart"):
                self._own_broker.stop()
            elif self._own_broker:
                self._own_broker.launch()
            for gateway in self._gateways:
                gateway.show(scan)
            if self._telemetry:
                self._telemetry.show(scan, timeline.time_of(origin + number))
            observe(scan)
            number += 1
