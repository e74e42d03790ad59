"""Serves a process in real time, over every transport."""

import asyncio
import json
import math
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.properties import Properties

from stillwell.config.peers import LOOPBACK, Address, Broker
from stillwell.config.site import Publish, Site
from stillwell.config.tags import MqttTag, OpcTag, SparkplugTag
from stillwell.field.acquisition import need_opcua
from stillwell.field.timeline import Timeline
from stillwell.storage.register_map import read_register_map
from stillwell.wire.broker import Connection
from stillwell.wire.messages import Message, seconds_of
from stillwell.wire.modbus_server import serve_modbus
from stillwell_sim.bench.children import LocalBroker, free_address
from stillwell_sim.field.edge_nodes import EdgeNode
from stillwell_sim.field.faults import Faults
from stillwell_sim.field.layout import UNSERVED, built_in_site, rehearsal_site
from stillwell_sim.field.rtus import Gateway
from stillwell_sim.field.telemetry import Telemetry
from stillwell_sim.field.wiring import Wiring
from stillwell_sim.plants.built_in import BUNDLES, PLANTS
from stillwell_sim.plants.process import Process, Scan

if TYPE_CHECKING:
    from stillwell_sim.field.opcua_server import OpcServer

PREFIX = "stillwell/emulated"  # where the emulated site's daemon publishes
STATE = "emulated-state"  # never a real site's journal
SHORTEST_PERIOD_S = 0.002


class _Listener(Connection):
    """Hears what the daemon publishes."""

    retry_s = 0.1  # back before the daemon, to miss nothing

    def __init__(self, broker: Broker, hear: Callable[[str, Message], None]) -> None:
        super().__init__(broker, "", "emulating")
        self._hear, self._loop = hear, asyncio.get_running_loop()

    def connected(self, client: Client, properties: Properties | None) -> None:
        client.on_message = self._received
        client.subscribe(f"{PREFIX}/#", qos=1)

    def _received(self, _client: Client, _data: Any, message: MQTTMessage) -> None:
        if message.topic.startswith(f"{PREFIX}/"):  # the embedded broker also sends others' retained ones
            self._loop.call_soon_threadsafe(self._hear, message.topic.rpartition("/")[2], json.loads(message.payload))


class Emulator:
    """Raises ValueError if the scenario does not fit the site. `listen`, then `run`."""

    def __init__(self, process: Process) -> None:
        self.process, self.model = process, process.model
        scenario = process.scenario
        if self.model.period_s / scenario.speed < SHORTEST_PERIOD_S:
            raise ValueError(f"speed: at most {self.model.period_s / SHORTEST_PERIOD_S:g} for this plant")
        if process.site:
            self.layout = self._registers = self._topics = rehearsal_site(process.site, self.model)
        else:  # it has its registers and topics, whichever way the daemon reads it
            served = partial(built_in_site, PLANTS[scenario.plant].site, self.model, shown=scenario.shown)
            if (town := process.town) and scenario.network:
                nodes = {x.tag: x.node(town.network) for x in town.meters}
                served = partial(
                    built_in_site,
                    scenario.network.stem,
                    self.model,
                    shown=scenario.shown,
                    station_of=lambda tag: town.network.districts[nodes[tag]] + 1,
                )
            self.layout, self._registers, self._topics = served(scenario.transport), served("modbus"), served("mqtt")
        self.faults = Faults(scenario.fault, self.layout)
        self.timeline = Timeline(self.model.period_s / scenario.speed)
        self.origin = math.inf  # the position of the first scan
        self.on_message: Callable[[str, Message], None] = lambda _kind, _message: None  # from the daemon
        self._gateways: list[Gateway] = []
        self._ports: dict[int, int] = {}
        self._broker: Address | None = None
        self._own_broker: LocalBroker | None = None
        self._publishers: list[Telemetry | EdgeNode] = []
        self._servers: dict[str, OpcServer] = {}
        self._wiring = Wiring(self.layout, self.model)

    @property
    def needs_broker(self) -> bool:
        scenario = self.process.scenario
        restarts = any(fault.kind == "broker_restart" for fault in scenario.fault)
        return bool(self.layout.mqtt) or restarts or scenario.controller not in ("plc", "external")

    async def listen(
        self, stack: AsyncExitStack, first_port: int, broker: Address | LocalBroker | None, telemetry: bool = True
    ) -> None:
        """Open the RTUs on loopback from `first_port` up, or on free ports if it is 0."""
        commands = self.process.commands if self.process.scenario.controller == "external" else None
        for number in sorted({device.port for device in self._registers.modbus.values()}):
            gateway = Gateway(self._registers, number, self.model, self.faults, commands)
            address = Address(LOOPBACK, first_port and first_port + number - 1)
            self._ports[number] = await stack.enter_async_context(serve_modbus(address, gateway.answer, gateway.rtu))
            self._gateways.append(gateway)
        for name in self.layout.opcua:
            need_opcua()
            from stillwell_sim.field.opcua_server import OpcServer

            number = len(self._registers.modbus) + len(self._servers)
            tags = {key: tag for key, tag in self.layout.read(OpcTag).items() if tag.device == name}
            address = Address(LOOPBACK, first_port + number) if first_port else free_address()
            self._servers[name] = server = OpcServer(name, address, tags, self.faults)
            stack.push_async_callback(server.stop)
            await server.start()
        if isinstance(broker, LocalBroker):
            stack.callback(broker.stop)
            await broker.start()
            self._own_broker, broker = broker, broker.address
        if broker:
            self._broker = broker
            self._connect(stack, Broker(host=broker.host, port=broker.port), telemetry)

    def _connect(self, stack: AsyncExitStack, broker: Broker, telemetry: bool) -> None:
        connections: list[Connection] = [listener := _Listener(broker, self._hear)]
        topics, metrics = (self._topics if telemetry else self.layout).read(MqttTag), self.layout.read(SparkplugTag)
        self._publishers.append(Telemetry(listener, topics, self.model.period_s, self.faults))
        for edge in dict.fromkeys(tag.edge for tag in metrics.values()):
            node = EdgeNode(broker, edge, {name: tag for name, tag in metrics.items() if tag.edge == edge}, self.faults)
            connections.append(node)
            self._publishers.append(node)
        for connection in connections:
            stack.callback(connection.stop)
            connection.start()

    def _hear(self, kind: str, message: Message) -> None:
        controller = self.process.scenario.controller
        if kind == "estimate" and controller == "daemon" and self.process.town and math.isfinite(self.origin):
            corrected = np.array([message["corrected"][sensor] for sensor in self.model.sensors], float)
            self.process.correct(self.scan_at(message["time"]), corrected)
        elif kind == "estimate" and controller in ("daemon", "unprotected") and math.isfinite(self.origin):
            key = "value" if controller == "daemon" else "unprotected"
            estimate = np.array([message["states"][state][key] for state in self.model.states], float)
            self.process.believe(self.scan_at(message["time"]), estimate)
        elif kind == "estimate" and controller == "advice":
            self.process.advise(message.get("advice"))
        self.on_message(kind, message)

    def scan_at(self, time: str) -> int:
        """The scan that one of the daemon's times refers to."""
        return round(seconds_of(time) / self.timeline.period_s - self.origin)

    def site(self, http: Address, registers: Address | None, folder: Path | None) -> Site:
        """The site file with which a daemon watches this emulator, to be written in that folder.

        If the user's site publishes registers, so does this, on a port of its own and at the same addresses.
        """
        if (theirs := self.process.site) and theirs.publish.modbus:
            registers = registers or free_address()
            if folder and (folder / STATE).resolve() != theirs.state_dir.resolve():
                read_register_map(theirs.state_dir).save(folder / STATE)
        devices = {name: d.model_copy(update={"port": self._ports[d.port]}) for name, d in self.layout.modbus.items()}
        servers = {name: UNSERVED.model_copy(update={"url": server.url}) for name, server in self._servers.items()}
        scenario, asks = self.process.scenario, bool(self.layout.read(SparkplugTag))
        return self.layout.model_copy(
            update={
                "bundle": self.process.bundle.folder.resolve(),
                "state_dir": Path(STATE),
                "speed": scenario.speed,
                "policy": BUNDLES / f"{scenario.plant}-policy.json" if scenario.controller == "advice" else None,
                "modbus": devices,
                "opcua": servers,
                "mqtt": self._broker and Broker(host=self._broker.host, port=self._broker.port, sparkplug_rebirth=asks),
                "publish": Publish(mqtt=PREFIX if self._broker else None, http=http, modbus=registers),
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
            frame = self._wiring.frame(scan, timeline.time_of(origin + number))
            for gateway in self._gateways:
                gateway.show(frame)
            for publisher in self._publishers:
                publisher.show(frame)
            for server in self._servers.values():
                await server.show(frame)
            observe(scan)
            number += 1
