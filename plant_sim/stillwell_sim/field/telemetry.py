"""Publishes the emulator's readings over MQTT, as a site's tags describe them."""

import json
import math
from typing import Any

from stillwell.config.tags import MqttTag
from stillwell.core.values import Status
from stillwell.field.mqtt import by_topic
from stillwell.wire.broker import Connection
from stillwell_sim.field.faults import Faults
from stillwell_sim.field.wiring import Frame, has_changed, sent

WORDS = {Status.OK: "Good", Status.UNCERTAIN: "Uncertain", Status.FAULT: "Bad"}


def _insert(document: dict[str, Any], path: str, value: object) -> None:
    *parents, last = path.split(".")
    for key in parents:
        document = document.setdefault(key, {})
    document[last] = value


class Telemetry:
    """Tags that differ in `where` get a message each."""

    def __init__(self, connection: Connection, tags: dict[str, MqttTag], period_s: float, faults: Faults) -> None:
        self._connection, self._period_s, self._faults = connection, period_s, faults
        self._messages: dict[tuple[str, str], dict[str, MqttTag]] = {}
        for topic, its in by_topic(tags).items():
            for name, tag in its.items():
                self._messages.setdefault((topic, str(tag.where)), {})[name] = tag
        self._sent: dict[str, tuple[float, Status]] = {}  # the last of each tag that is sent on change
        self._last: dict[tuple[str, str], str] = {}
        self._first: dict[str, str] = {}

    def show(self, frame: Frame) -> None:
        # Held tags report again after a reconnection, and now and then for a subscriber that came later.
        if not (client := self._connection.client) or frame.number % 50 == 0:
            self._sent.clear()
        for key, tags in self._messages.items():
            if not client or self._faults.on("dead", topic := key[0]):
                continue
            if self._faults.on("retained", topic) and topic in self._first:
                client.publish(topic, self._first.pop(topic), retain=True)
            payload = self._last.get(key) if self._faults.on("frozen", topic) else self._payload(topic, tags, frame)
            if payload is not None:
                self._last[key] = payload
                if not self._faults.on("retained", topic):
                    self._first.setdefault(topic, payload)
                client.publish(topic, payload)

    def _payload(self, topic: str, tags: dict[str, MqttTag], frame: Frame) -> str | None:
        document: dict[str, Any] = {}
        for name, tag in tags.items():
            raw, status = sent(name, tag, frame, self._faults), self._faults.quality(name)
            if frame.number % max(round((tag.every_s or 0) / self._period_s), 1):
                continue
            if tag.on_change and not has_changed(tag, raw, status, self._sent.get(name)):
                continue
            self._sent[name], value = (raw, status), None if math.isnan(raw) else raw if math.isfinite(raw) else "NaN"
            if not tag.field:
                return json.dumps(value)
            fields: dict[str | None, object] = {tag.field: value}
            fields[tag.time_field] = round(frame.time + self._faults.jump_s(topic), 4)
            fields[tag.quality_field] = tag.good_quality[0] if tag.good_quality and not status else WORDS[status]
            for path, each in (*tag.where.items(), *fields.items()):
                if path:
                    _insert(document, path, each)
        return json.dumps(document) if document else None
