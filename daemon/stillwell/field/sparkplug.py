"""Sparkplug B, on the site's broker. It sends nothing, except a request for a rebirth if the site file allows."""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Self

from stillwell.config.tags import SparkplugTag
from stillwell.core.values import Status
from stillwell.errors import listing
from stillwell.field.assembler import PATIENCE
from stillwell.field.edge_node import EdgeNode, Key
from stillwell.field.sequence import REORDER_S, Gap, Heard, Sequence
from stillwell.field.source import LIVELY_POLLS, LIVELY_SENSORS, Intake, Reading
from stillwell.field.subscription import OVERSIZED, Received, Subscriber
from stillwell.field.timeline import ON_TIME, Stamps
from stillwell.wire.sparkplug import HOST_STATES, LARGEST_PAYLOAD, NAMESPACE, decode, is_online, rebirth_request

FIRST_ASK_S, LONGEST_ASK_S = 2.0, 60.0  # between requests for a rebirth
LOOK_S = 0.25  # between looks at every node
KEEP_ALIVE_S = 30.0  # a period from which a node's will comes about as soon as its silence would show
MOST_HOSTS = 100
KINDS = ("NBIRTH", "NDATA", "NDEATH", "NCMD", "DBIRTH", "DDATA", "DDEATH")
ASK = "; sparkplug_rebirth = true asks for another birth"


@dataclass
class _Device:
    """A node or one of its devices, as far as the site reads it."""

    tags: dict[str, dict[str, SparkplugTag]] = field(default_factory=dict)  # by metric
    names: list[str] = field(default_factory=list)
    heard: float = -math.inf
    lively: int = 0  # samples in a row for which it moved several readings
    moved: float = -math.inf  # the last of those
    until: float = math.inf  # to which its values hold if no more is heard


class SparkplugSource(Subscriber):
    def __init__(self, intake: Intake, everything: bool = False) -> None:
        """With `everything`, it follows every node on the broker."""
        tags = intake.site.read(SparkplugTag)
        self._devices: dict[str, dict[str, _Device]] = defaultdict(lambda: defaultdict(_Device))
        for name, tag in tags.items():
            device = self._devices[tag.edge][tag.edge_device]
            device.tags.setdefault(tag.metric, {})[name] = tag
            device.names.append(name)
        nodes = ["#"] if everything else [edge.replace("/", "/+/") + "/#" for edge in sorted(self._devices)]
        filters = dict.fromkeys([*(f"{NAMESPACE}/{each}" for each in nodes), *HOST_STATES], False)
        super().__init__(intake, tags, filters, LARGEST_PAYLOAD, optional=HOST_STATES)
        self.nodes = defaultdict[str, EdgeNode](lambda: EdgeNode(self.max_skew_s))
        self.nodes |= {edge: EdgeNode(self.max_skew_s) for edge in self._devices}
        self._sequences = defaultdict[str, Sequence](Sequence)
        self._stamps = defaultdict[str, Stamps](lambda: Stamps(intake.timeline, intake.wait + 1))
        self._offline = set[str]()  # host applications
        self._asking: dict[str, tuple[float, float]] = {}  # when each unborn node may next be asked, and the last pause
        self._look_at_s = self._now_s() + REORDER_S  # by when a node that is talking has been heard

    def _now_s(self) -> float:
        return self._intake.timeline.now() * self._intake.timeline.period_s

    def take_over(self, before: Self) -> Collection[str]:
        if names := super().take_over(before):
            self.nodes |= before.nodes
            self._sequences, self._offline = before._sequences, before._offline
            for edge, node in self.nodes.items():  # for tags that are new
                self._tell(edge, list(node.values), self._intake.timeline.now())
        return names

    def drain(self) -> None:
        super().drain()
        now_s = self._now_s()
        if self._broker.sparkplug_rebirth:
            self._ask(now_s)
        if now_s >= self._look_at_s:
            self._look_at_s = now_s + LOOK_S
            self.look(now_s)

    def look(self, now_s: float) -> None:
        """Give up on what has not come, and say what is wrong with each node."""
        for edge, node in self.nodes.items():
            if self._sequences[edge].waiting:
                self._follow(edge, self._sequences[edge].due(now_s))
            self._tell(edge, node.wait(now_s), now_s / self._intake.timeline.period_s)
            self._intake.complain(edge, self._fault(edge))

    def _ask(self, now_s: float) -> None:
        timeline, client = self._intake.timeline, self.subscription.client
        for edge, node in self.nodes.items() if client and self.subscription.subscribed else ():
            due_s, pause_s = self._asking.get(edge, (now_s, 0))
            if (node.born and not node.missed) or node.dead:
                self._asking[edge] = min(due_s, now_s + FIRST_ASK_S), 0
            elif client and now_s >= due_s:
                pause_s = min(max(2 * pause_s, FIRST_ASK_S), LONGEST_ASK_S)
                self._asking[edge] = now_s + pause_s, pause_s
                topic = f"{NAMESPACE}/{edge.replace('/', '/NCMD/')}"
                client.publish(topic, rebirth_request(timeline.time_of(timeline.now())))

    def _fault(self, edge: str) -> str:
        node, devices, now = self.nodes[edge], self._devices[edge].values(), self._intake.timeline.now()
        host = f"; it may be waiting for its primary host, and {listing(sorted(self._offline))} is offline"
        host, ask = host if self._offline else "", "" if self._broker.sparkplug_rebirth else ASK
        if node.dead:
            return f"the edge node has died{host}"
        if not (node.born or node.missed):
            return f"no birth or change has been heard{host}"
        if not node.born:
            return f"its birth was missed, so only what it sends by name is read{ask}"
        if any(now > its.until + 1 + REORDER_S / self._intake.timeline.period_s for its in devices):
            return f"it has fallen silent{host}"
        keys = ((device, metric) for device, its in self._devices[edge].items() for metric in its.tags)
        if node.missed and any(key not in node.values for key in keys):
            return f"a message was lost, so what it has not sent since is unknown{ask}"
        if abs(skew_s := self._intake.skews.get(edge, 0)) > self.max_skew_s:
            return f"its clock is over max_skew_s {'ahead of' if skew_s > 0 else 'behind'} this machine's"
        return ""

    def read(self, received: Received) -> None:
        if received.topic is None:
            self._sequences.clear()
            for edge, node in self.nodes.items():
                self._tell(edge, node.forget(), received.position)
            return
        if received.topic.startswith(tuple(each[:-1] for each in HOST_STATES)):
            host = received.topic.rpartition("/")[2]
            self._offline.discard(host)
            if not is_online(received.payload) and len(self._offline) < MOST_HOSTS:
                self._offline.add(host)
            return
        _, group, kind, name, device, *rest = *received.topic.split("/"), "", "", "", ""
        if kind not in KINDS or not name or rest[:1] != [""] or (kind[0] == "D") != bool(device):
            return  # another program's topic
        if received.retained:  # births and data must not be, and a later birth may have changed its aliases
            self._intake.dropped["retained"] += 1
        else:
            self._hear(f"{group}/{name}", kind, device, received)

    def _hear(self, edge: str, kind: str, device: str, received: Received) -> None:
        node, sequence, timeline = self.nodes[edge], self._sequences[edge], self._intake.timeline
        try:
            message = decode(received.payload)
        except ValueError:
            self._intake.dropped["malformed"] += received.payload is not OVERSIZED
            if kind != "NCMD":  # it may be the last word on a value, or on the node
                self._tell(edge, node.miss(Gap.DATA if kind.endswith("DATA") else Gap.BIRTH), received.position)
            return
        arrival = received.position * timeline.period_s, timeline.time_of(received.position)
        heard = Heard(kind, device, message, *arrival, hash((received.topic, received.payload)))
        if kind == "NCMD":
            node.overhear_command(heard)
        elif kind == "NDEATH":
            self._tell(edge, node.hear_death(heard), received.position)
        else:
            was_waiting = bool(sequence.waiting)
            self._follow(edge, sequence.add(heard), was_waiting)

    def _follow(self, edge: str, ready: list[Heard | Gap], was_waiting: bool = True) -> None:
        """While a message is awaited, no value of its node is vouched for."""
        intake, node, waiting = self._intake, self.nodes[edge], self._sequences[edge].waiting
        for heard in ready:
            if isinstance(heard, Heard):
                self._live(edge, heard)
            else:
                intake.dropped["out_of_sequence"] += node.born
                self._tell(edge, node.miss(heard), 0)  # from the earliest sample that is still open
        limit = waiting[0].arrival_s / intake.timeline.period_s - ON_TIME if waiting else math.inf
        for its in self._devices[edge].values() if waiting or was_waiting else ():
            intake.vouch(its.names, 0, min(its.until, limit))
            intake.vouch(intake.shown.intersection(its.names), 0, limit)

    def _live(self, edge: str, heard: Heard) -> None:
        intake, node, time = self._intake, self.nodes[edge], heard.message.time
        changed, arrival = node.hear(heard), heard.arrival_s / intake.timeline.period_s
        if time:
            intake.skews[edge] = time - heard.time
        position = self._stamps[edge].place(time, arrival) if time else arrival
        moved = self._tell(edge, changed, position, time)
        if not heard.kind.endswith("DATA"):
            self._tell_absent(edge, heard.device)
        if its := self._devices[edge].get(heard.device):
            self._pace(its, position, moved)
            intake.vouch(its.names, position, its.until)
            intake.vouch(intake.shown.intersection(its.names), position, math.inf)

    def _pace(self, its: _Device, position: float, moved: int) -> None:
        """A node that has lost its link dies only when the broker gives up on it. A restless one shows that sooner."""
        sample = math.ceil(position - ON_TIME)
        if position - its.heard > max(PATIENCE, self._intake.wait) or moved < LIVELY_SENSORS:
            its.lively = 0
        elif sample > its.moved:
            its.lively, its.moved = its.lively + 1, sample
        is_restless = its.lively >= LIVELY_POLLS and self._intake.period_s < KEEP_ALIVE_S
        its.heard, its.until = position, sample + ON_TIME if is_restless else math.inf

    def _tell_absent(self, edge: str, born: str) -> None:
        """Why some tags have no value after a birth of the node, or a birth or death of a device."""
        node = self.nodes[edge]
        for device, its in self._devices[edge].items():
            cause = "its birth has no such metric" if device in node.devices else "its device is not alive"
            for metric, tags in its.tags.items() if born in ("", device) else ():
                for name in tags if (device, metric) not in node.values else ():
                    self._intake.remark(name, cause)

    def _tell(self, edge: str, changed: list[Key], position: float, time: float | None = None) -> int:
        """Give the intake these metrics' values. Tells how many tags have one, other than zero."""
        intake, node, placed, moved = self._intake, self.nodes[edge], defaultdict[float, list[Reading]](list), 0
        for device, metric in dict.fromkeys(changed):
            if device in self._devices[edge] and (tags := self._devices[edge][device].tags.get(metric)):
                number, status, its_time, cause = node.value((device, metric))
                age = max(time - its_time, 0) / intake.timeline.period_s if time and its_time else 0
                for name, tag in tags.items():
                    is_untimely = bool(cause) and not status and name not in intake.shown
                    intake.dropped["out_of_time"] += is_untimely
                    intake.remark(name, cause)
                    reading = (math.nan, status or Status.MISSING) if status or is_untimely else tag.judge(number)
                    placed[position - age].append((name, *reading))
                    moved += status is Status.OK and number != 0
        for each in placed.items():
            intake.put(*each)
        return moved
