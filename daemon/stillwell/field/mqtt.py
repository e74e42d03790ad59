"""Plain MQTT: each tag is a topic's payload, or a field of its JSON."""

import math
from typing import Any

from stillwell.config.tags import MqttTag, spelt
from stillwell.core.values import Status
from stillwell.field.assembler import PATIENCE
from stillwell.field.senders import Senders
from stillwell.field.source import LEAST_SILENCE_S, Intake, Reading
from stillwell.field.subscription import OVERSIZED, Received, Subscriber
from stillwell.field.timeline import Alignment
from stillwell.wire import payloads
from stillwell.wire.quality import grade


def by_topic(tags: dict[str, MqttTag]) -> dict[str, dict[str, MqttTag]]:
    topics: dict[str, dict[str, MqttTag]] = {}
    for name, tag in tags.items():
        topics.setdefault(tag.topic, {})[name] = tag
    return topics


class MqttSource(Subscriber):
    def __init__(self, intake: Intake) -> None:
        tags = intake.site.read(MqttTag)
        self._topics = by_topic(tags)
        # Where there is no time to judge by, the flag shows a retained message that has crossed a bridge. A held tag
        # could never tell that from a change which its publisher retains.
        flagged = {topic: not any(t.time_field or t.held for t in its.values()) for topic, its in self._topics.items()}
        super().__init__(intake, tags, flagged, payloads.LARGEST_PAYLOAD)
        self._held: list[Reading] = [(name, math.nan, Status.LOST) for name, tag in tags.items() if tag.held]
        self._senders = {name: Senders() for name, tag in tags.items() if tag.field and not tag.where}
        self._clocks = Alignment(intake.timeline.period_s, intake.wait, stamped=True)
        self._heard: dict[str, float] = {}  # each tag's last message on this connection
        self._changed: dict[str, float] = {}  # the source's time of each held tag's last change
        self._found = set[str]()  # the tags that some message has had
        self.payloads: dict[str, bytes] = {}  # the start of each topic's last

    def read(self, message: Received) -> None:
        intake, topic = self._intake, message.topic
        if topic is None:
            self._heard.clear()
            intake.put(message.position, self._held)
            return
        tags, self.payloads[topic] = self._topics.get(topic, {}), message.payload[:40]
        stamped, faults, addressed = dict[float | None, list[Reading]](), set[str](), False
        try:
            document = payloads.parse_payload(message.payload, any(tag.field for tag in tags.values()))
        except ValueError as error:
            for name in tags:
                intake.remark(name, f"malformed: {error}")
            intake.put(message.position, [each for each in self._held if each[0] in tags])  # it may have been a change
            tags = {}
        for name, tag in tags.items():
            try:
                value, status, time = self._read_tag(name, tag, document)
            except LookupError as error:  # a topic's fields, or devices, may have separate messages
                if name not in self._found:
                    intake.remark(name, f"the message has {error}")
                addressed |= bool(tag.where)
                continue
            except ValueError as error:
                intake.remark(name, f"malformed: {error}")
                faults.add("malformed")
                value, status, time = math.nan, Status.MISSING, None
            self._found.add(name)
            if self._is_new(name, tag, message, time):
                stamped.setdefault(None if tag.held else time, []).append((name, value, status))
            else:
                intake.remark(name, "retained, so of unknown age")
                faults.add("retained")
        for time, readings in stamped.items():
            if not self._place(topic, message.position, time, readings):
                faults.add("out_of_time")
        if message.payload is not OVERSIZED:  # which has been counted
            intake.dropped.update(faults if faults or stamped or addressed else ["malformed"])

    def _read_tag(self, name: str, tag: MqttTag, document: Any) -> tuple[float, Status, float | None]:
        """The value, its status and its source's time. Raises LookupError if the message does not have them."""

        def beside(path: str) -> Any:
            return payloads.trail(document, path, tag.where)[0][-1]

        *steps, found = payloads.locate(document, tag.field, tag.where)
        time = payloads.timestamp(beside(tag.time_field)) if tag.time_field else None
        if senders := self._senders.get(name):
            admitted = senders.admits(steps)
            self._intake.complain(name, senders.fault)
            if senders.fault:
                return math.nan, Status.FAULT, None
            if not admitted:
                return math.nan, Status.MISSING, None
        if tag.quality_field and (status := grade(code := spelt(beside(tag.quality_field)), good=tag.good_quality)):
            self._intake.remark(name, f"its quality is {code[:40]!a}; if that means good, give it as good_quality")
            return math.nan, status, time
        raw = payloads.number(found)
        return (math.nan, Status.MISSING, time) if raw is None else (*tag.judge(raw), time)

    def _is_new(self, name: str, tag: MqttTag, message: Received, time: float | None) -> bool:
        """A retained message is of unknown age, unless it tells, or follows another as its publisher's do."""
        if tag.held and time is not None:
            # A bridge that reconnects sends an old change again. One from the future must not bar those after it.
            before, now = self._changed.get(name, -math.inf), self._intake.timeline.time_of(message.position)
            is_new = time >= before or now - time < self._broker.max_skew_s
            self._changed[name] = min(time, now) if is_new else before
            return is_new
        period_s = self._intake.timeline.period_s
        gap_s = (message.position - self._heard.get(name, -math.inf)) * period_s
        self._heard[name] = message.position
        follows = not (tag.held or time) and gap_s < max(PATIENCE * max(tag.every_s or 0, period_s), LEAST_SILENCE_S)
        return not message.retained or follows

    def _skew(self, source: str, time: float, arrival: float) -> str:
        """Notes a source's clock. Gives the fault if what it stamps is not live, and otherwise nothing."""
        intake = self._intake
        skew = intake.skews[source] = time - intake.timeline.time_of(arrival)
        if abs(skew) <= self.max_skew_s:
            return ""
        return f"its times are over max_skew_s {'ahead of' if skew > 0 else 'behind'} this machine's, so not live"

    def _place(self, topic: str, arrival: float, time: float | None, readings: list[Reading]) -> bool:
        """Tells whether they have a place."""
        intake, position = self._intake, None
        if time is None:
            intake.put(arrival, readings)
            return True
        intake.complain(topic, fault := self._skew(topic, time, arrival))
        if not fault:
            position = self._clocks.place(topic, intake.timeline.position_of(time), arrival)
        if position is not None:
            intake.put(position, readings)
            return True
        for name, _, _ in readings:
            intake.remark(name, fault or "its clock is off, and is followed once that holds")
        intake.put(arrival, [each for each in readings if each[0] in intake.shown])
        return False
