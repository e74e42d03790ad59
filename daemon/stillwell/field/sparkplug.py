"""Sparkplug B, on the site's broker. It sends nothing, except a request for a rebirth if the site file allows."""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Self

from stillwell.config.tags import SparkplugTag
from stillwell.core.values import Status
from stillwell.field.assembler import ON_TIME, PATIENCE
from stillwell.field.edge_node import EdgeNode, Key
from stillwell.field.source import LIVELY_POLLS, LIVELY_SENSORS, Intake, Reading
from stillwell.field.subscription import Received, Subscriber
from stillwell.wire.sparkplug import LARGEST_PAYLOAD, NAMESPACE, Message, decode, rebirth_request

FIRST_ASK_S, LONGEST_ASK_S = 2.0, 60.0  # between requests for a rebirth
UNBORN = "its birth was missed, so only what it sends by name is read; sparkplug_rebirth = true asks for another"


@dataclass
class _Device:
    """A node or one of its devices, as far as the site reads it."""

    tags: dict[str, dict[str, SparkplugTag]] = field(default_factory=dict)  # by metric
    names: list[str] = field(default_factory=list)
    heard: float = -math.inf
    lively: int = 0  # messages in a row, a period apart at most, that each moved several readings


class SparkplugSource(Subscriber):
    def __init__(self, intake: Intake, everything: bool = False) -> None:
        """With `everything`, it follows every node on the broker."""
        tags = intake.site.read(SparkplugTag)
        self._devices: dict[str, dict[str, _Device]] = defaultdict(lambda: defaultdict(_Device))
        for name, tag in tags.items():
            device = self._devices[tag.edge][tag.edge_device]
            device.tags.setdefault(tag.metric, {})[name] = tag
            device.names.append(name)
        self.nodes = {edge: EdgeNode() for edge in self._devices}
        self._asking: dict[str, tuple[float, float]] = {}  # when each unborn node may next be asked, and the last pause
        filters = ["#"] if everything else [edge.replace("/", "/+/") + "/#" for edge in sorted(self._devices)]
        super().__init__(intake, tags, {f"{NAMESPACE}/{each}": False for each in filters}, LARGEST_PAYLOAD)

    def take_over(self, before: Self) -> Collection[str]:
        if names := super().take_over(before):
            self.nodes = before.nodes
            for edge, node in self.nodes.items():  # for tags that are new
                self._tell(edge, list(node.values), self._intake.timeline.now())
        return names

    def drain(self) -> None:
        super().drain()
        timeline, client = self._intake.timeline, self.subscription.client
        if not (self._broker.sparkplug_rebirth and client and self.subscription.subscribed):
            return
        now_s = timeline.now() * timeline.period_s
        for edge, node in self.nodes.items():
            due_s, pause_s = self._asking.get(edge, (now_s, 0))
            if node.born or node.dead:
                self._asking[edge] = min(due_s, now_s + FIRST_ASK_S), 0
            elif now_s >= due_s:
                pause_s = min(max(2 * pause_s, FIRST_ASK_S), LONGEST_ASK_S)
                self._asking[edge] = now_s + pause_s, pause_s
                topic = f"{NAMESPACE}/{edge.replace('/', '/NCMD/')}"
                client.publish(topic, rebirth_request(timeline.time_of(timeline.now())))

    def read(self, received: Received) -> None:
        intake, arrival = self._intake, received.position
        if received.topic is None:
            for edge, node in self.nodes.items():
                self._tell(edge, node.miss(), arrival)
            return
        _, group, kind, name, device, *rest = *received.topic.split("/"), "", "", "", ""
        if kind[:1] not in ("N", "D") or not name or rest[:1] != [""] or (kind[0] == "D") != bool(device):
            return  # a host's state, or another program's topic
        if received.retained:  # births and data must not be, and a later birth may have changed its aliases
            intake.dropped["retained"] += 1
            return
        try:
            message = decode(received.payload)
        except ValueError:
            intake.dropped["malformed"] += 1
            return
        node = self.nodes.setdefault(edge := f"{group}/{name}", EdgeNode())
        was_born, changed = node.born, node.hear(kind, device, message, arrival * intake.timeline.period_s)
        intake.dropped["out_of_sequence"] += was_born and not node.born
        if kind.endswith(("BIRTH", "DATA")):
            self._live(edge, device, message, changed, arrival)
        else:
            self._tell(edge, changed, arrival)
        if node.dead:
            intake.complain(edge, "the edge node has died")

    def _live(self, edge: str, device: str, message: Message, changed: list[Key], arrival: float) -> None:
        intake, node = self._intake, self.nodes[edge]
        stale = "" if message.time is None else self.skew(edge, message.time, arrival)
        intake.complain(edge, stale or ("" if node.born or self._broker.sparkplug_rebirth else UNBORN))
        intake.dropped["out_of_time"] += bool(stale)
        position = arrival if message.time is None else intake.timeline.position_of(message.time)
        position = position if -intake.wait - 1 <= position - arrival <= ON_TIME else arrival
        if stale:
            for key in set(changed) - self._shown(edge):
                node.values.pop(key, None)
        moved = self._tell(edge, changed, position, message.time)
        # A node that has lost its link dies only when the broker gives up on it. A restless one shows that sooner.
        if its := self._devices[edge].get(device):
            restless = moved >= LIVELY_SENSORS and position - its.heard <= max(PATIENCE, intake.wait)
            its.lively, its.heard = (its.lively + 1) * restless, position
            until = position + 1 - 2 * ON_TIME if its.lively >= LIVELY_POLLS else math.inf
            intake.vouch(its.names, position, until)
            intake.vouch(intake.shown.intersection(its.names), position, math.inf)

    def _shown(self, edge: str) -> set[Key]:
        metrics = ((name, *each) for name, its in self._devices[edge].items() for each in its.tags.items())
        return {(device, metric) for device, metric, tags in metrics if self._intake.shown.issuperset(tags)}

    def _tell(self, edge: str, changed: list[Key], position: float, time: float | None = None) -> int:
        """Give the intake these metrics' values. Tells how many tags have one, other than zero."""
        node, placed, moved = self.nodes[edge], defaultdict[float, list[Reading]](list), 0
        for device, metric in dict.fromkeys(changed):
            if device in self._devices[edge] and (tags := self._devices[edge][device].tags.get(metric)):
                number, status, its_time = node.value((device, metric))
                age = max(time - its_time, 0) / self._intake.timeline.period_s if time and its_time else 0
                for name, tag in tags.items():
                    placed[position - age].append((name, math.nan, status) if status else (name, *tag.judge(number)))
                    moved += status is Status.OK and number != 0
        for each in placed.items():
            self._intake.put(*each)
        return moved
