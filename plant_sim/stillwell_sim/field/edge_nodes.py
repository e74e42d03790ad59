"""An emulated Sparkplug B edge node. Its data carries aliases alone, and each birth gives them out afresh."""

import math
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.properties import Properties

from stillwell.config.peers import Broker
from stillwell.config.tags import SparkplugTag
from stillwell.core.values import Status
from stillwell.wire.broker import Connection
from stillwell.wire.sparkplug import DOUBLE, GOOD, INT64, NAMESPACE, REBIRTH, SESSION, Payload, decode
from stillwell_sim.field.faults import Faults
from stillwell_sim.field.wiring import Frame, has_changed, sent

CODES = {Status.OK: GOOD, Status.UNCERTAIN: 64, Status.FAULT: 0}


class EdgeNode(Connection):
    retry_s = 0.1

    def __init__(self, broker: Broker, edge: str, tags: dict[str, SparkplugTag], faults: Faults) -> None:
        super().__init__(broker, "", f"emulating {edge}")
        self._edge, self._tags, self._faults = edge, tags, faults
        self._devices = list(dict.fromkeys(["", *(tag.edge_device for tag in tags.values())]))
        self._bd_seq = self._seq = self._births = 0
        self._unborn = True
        self._sent: dict[str, tuple[float, Status]] = {}

    def _topic(self, kind: str, device: str = "") -> str:
        return f"{NAMESPACE}/{self._edge.replace('/', f'/{kind}/')}/{device}".rstrip("/")

    def _session_metric(self) -> dict[str, Any]:
        return {"name": SESSION.encode(), "datatype": INT64, "long_value": self._bd_seq}

    def _death(self) -> bytes:
        return bytes(Payload(metrics=[self._session_metric()]).SerializeToString())

    def prepare(self, client: Client) -> None:
        self._bd_seq = (self._bd_seq + 1) % 256
        client.will_set(self._topic("NDEATH"), self._death(), qos=1)
        client.on_message = self._commanded

    def connected(self, client: Client, properties: Properties | None) -> None:
        client.subscribe(self._topic("NCMD"))
        self._unborn = True

    def _commanded(self, _client: Client, _data: Any, message: MQTTMessage) -> None:
        self._unborn |= bool(decode(bytes(message.payload)).find(REBIRTH))

    def show(self, frame: Frame) -> None:
        faults, edge = self._faults, self._edge
        if not (client := self.client):
            return
        if faults.begins("dead", edge):
            client.publish(self._topic("NDEATH"), self._death())
        if faults.on("dead", edge) or faults.on(
            "frozen", edge
        ):  # a frozen one has lost its link, and is not yet missed
            self._unborn = True
            return
        birth, self._unborn = self._unborn or faults.begins("rebirth", edge), False
        if birth:
            self._seq, self._births, self._sent = 0, self._births + 1, {}
        time = round(1000 * (frame.time + faults.jump_s(edge)))
        for device in self._devices:
            metrics = self._metrics(f"{edge}/{device}".rstrip("/"), frame, birth)
            if birth and not device:
                metrics.append(self._session_metric())
            if metrics:
                kind = ("D" if device else "N") + ("BIRTH" if birth else "DATA")
                payload = Payload(timestamp=time, seq=self._seq, metrics=metrics).SerializeToString()
                self._seq = (self._seq + 1) % 256
                if not faults.begins("sequence_gap", edge):
                    client.publish(self._topic(kind, device), payload)

    def _metrics(self, place: str, frame: Frame, birth: bool) -> list[dict[str, Any]]:
        metrics = []
        for number, (name, tag) in enumerate(self._tags.items()):
            raw, status = sent(name, tag, frame, self._faults), self._faults.quality(name)
            if tag.sparkplug == place and has_changed(tag, raw, status, self._sent.get(name)):
                self._sent[name] = raw, status
                metric: dict[str, Any] = {"alias": (number + self._births) % len(self._tags)}
                metric |= {"is_null": True} if math.isnan(raw) else {"double_value": raw}
                if status:
                    metric["properties"] = {"keys": [b"Quality"], "values": [{"type": 3, "int_value": CODES[status]}]}
                metrics.append(metric | ({"name": tag.metric.encode(), "datatype": DOUBLE} if birth else {}))
        return metrics
