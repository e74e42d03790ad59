"""An emulated OPC UA server on loopback, with no security. Namespaces named by URI move at each restart."""

import math
from datetime import UTC, datetime
from typing import Any
from urllib.parse import unquote

from asyncua import Server, ua

from stillwell.config.peers import Address
from stillwell.config.tags import NODE, OpcTag
from stillwell.core.values import Status
from stillwell.errors import Unavailable
from stillwell.field.opcua_session import node_id
from stillwell_sim.field.faults import Faults
from stillwell_sim.field.wiring import Frame, has_changed, sent

CODES = {
    Status.OK: ua.StatusCode("Good"),
    Status.UNCERTAIN: ua.StatusCode("UncertainLastUsableValue"),
    Status.FAULT: ua.StatusCode("BadSensorFailure"),
    Status.LOST: ua.StatusCode("BadNoCommunication"),
}


class OpcServer:
    def __init__(self, name: str, address: Address, tags: dict[str, OpcTag], faults: Faults) -> None:
        self.url, self._name, self._tags, self._faults = f"opc.tcp://{address}", name, tags, faults
        self._server: Any = Server()
        self._nodes: dict[str, ua.NodeId] = {}
        self._sent: dict[str, tuple[float, Status]] = {}
        self._starts, self._running = 0, False

    async def start(self) -> None:
        server = self._server
        if not self._starts:
            await server.init()
            server.set_endpoint(self.url)
            server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
        self._starts += 1
        await self._lay_out()
        try:
            await server.start()
        except OSError as error:
            raise Unavailable(f"cannot listen on {self.url}: {error.strerror}") from error
        self._running = True

    async def _lay_out(self) -> None:
        server, parts = self._server, [found for tag in self._tags.values() if (found := NODE.fullmatch(tag.node))]
        await server.delete_nodes([server.get_node(node) for node in set(self._nodes.values())])
        fixed = max(int(part["index"] or 0) for part in parts) + self._starts % 2
        namespaces = [*(await server.get_namespace_array())[:2], *(f"urn:stillwell:{k}" for k in range(2, fixed + 3))]
        namespaces += dict.fromkeys(unquote(part["uri"]) for part in parts if part["uri"])
        await server.get_node(ua.ObjectIds.Server_NamespaceArray).write_value(namespaces)
        self._nodes = {name: node_id(tag.node, namespaces) or ua.NodeId() for name, tag in self._tags.items()}
        self._sent = {}
        for node, name in {node: name for name, node in self._nodes.items()}.items():
            await server.nodes.objects.add_variable(node, ua.QualifiedName(name, node.NamespaceIndex), 0.0)
            await server.write_attribute_value(node, ua.DataValue(StatusCode=CODES[Status.LOST]))

    async def stop(self) -> None:
        if self._running:
            self._running = False
            await self._server.stop()

    async def show(self, frame: Frame) -> None:
        faults, server = self._faults, self._server
        if faults.on("server_restart", self._name):
            await self.stop()
            return
        if not self._running:
            await self.start()
        if faults.begins("session_expired", self._name):  # the connection stays, and the client is not told
            for connection in server.bserver.clients:
                if session := connection.processor.session:
                    await session.close_session(True)
        time: Any = datetime.fromtimestamp(frame.time + faults.jump_s(self._name), UTC)
        for name, tag in self._tags.items():
            raw, status = sent(name, tag, frame, faults), faults.quality(name)
            status = Status.LOST if math.isnan(raw) or faults.on("dead", self._name) else status
            if has_changed(tag, raw, status, self._sent.get(name)):
                self._sent[name] = raw, status
                data = ua.DataValue(ua.Variant(float(raw), ua.VariantType.Double), CODES[status], time)
                await server.write_attribute_value(self._nodes[name], data)
