"""Publishes the emulator's readings over MQTT, as a site's tags describe them."""

import json
import math
from typing import Any

from paho.mqtt.client import Client

from stillwell.core.model import Model
from stillwell.field.mqtt import by_topic
from stillwell.formats.tags import MqttTag
from stillwell_sim.faults import Faults
from stillwell_sim.process import Scan
from stillwell_sim.rtus import JUMP_S


def _insert(document: dict[str, Any], path: str, value: object) -> None:
    *parents, last = path.split(".")
    for key in parents:
        document = document.setdefault(key, {})
    document[last] = value


class Telemetry:
    def __init__(self, client: Client, tags: dict[str, MqttTag], model: Model, faults: Faults) -> None:
        self._client, self._topics, self._model, self._faults = client, by_topic(tags), model, faults
        self._index = {name: model.tags.index(name) for name in tags}
        self._sent: dict[str, float] = {}  # the last value of each tag that is sent on change
        self._last: dict[str, str] = {}
        self._first: dict[str, str] = {}

    def show(self, scan: Scan, time: float) -> None:
        if not self._client.is_connected():
            self._sent.clear()  # so that held tags report again, as a device does when it reconnects
            return
        if scan.number % 50 == 0:  # and now and then, for a subscriber that came later
            self._sent.clear()
        for topic, tags in self._topics.items():
            if self._faults.on("dead", topic):
                continue
            if self._faults.on("retained", topic) and topic in self._first:
                self._client.publish(topic, self._first.pop(topic), retain=True)
            payload = (
                self._last.get(topic) if self._faults.on("frozen", topic) else self._payload(topic, tags, scan, time)
            )
            if payload is not None:
                self._last[topic] = payload
                if not self._faults.on("retained", topic):
                    self._first.setdefault(topic, payload)
                self._client.publish(topic, payload)

    def _payload(self, topic: str, tags: dict[str, MqttTag], scan: Scan, time: float) -> str | None:
        if jump := self._faults.on("clock_jump", topic):
            time += jump.size or JUMP_S
        document: dict[str, Any] = {}
        for name, tag in tags.items():
            value = float(scan.values[self._index[name]])
            if scan.number % max(round((tag.every_s or 0) / self._model.period_s), 1):
                continue
            raw: float | str | None = None if math.isnan(value) else (value - tag.offset) / tag.scale
            if self._faults.sentinel(name):
                raw, value = tag.sentinels[0] if tag.sentinels else "NaN", math.nan
            if tag.on_change and abs(value - self._sent.get(name, math.nan)) <= tag.deadband:
                continue
            self._sent[name] = value
            if not tag.field:
                return json.dumps(raw)
            _insert(document, tag.field, raw)
            if tag.time_field:
                _insert(document, tag.time_field, round(time, 4))
        return json.dumps(document) if document else None
