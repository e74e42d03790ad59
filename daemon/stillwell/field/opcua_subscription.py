"""An OPC UA subscription. It reports only changes, so it is its keep-alives that show a value to be live."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Callable
from datetime import datetime

from asyncua import Client, ua

from stillwell.config.tags import OpcTag
from stillwell.core.values import Status
from stillwell.errors import listing
from stillwell.field.opcua_credentials import Refused
from stillwell.field.opcua_session import in_batches, node_id
from stillwell.field.source import LEAST_SILENCE_S, Intake, Reading
from stillwell.field.timeline import Stamps
from stillwell.wire import payloads
from stillwell.wire.messages import duration
from stillwell.wire.quality import opc_ua

SHORTEST_INTERVAL_S, LONGEST_INTERVAL_S = 0.01, 5.0  # of sampling and publishing, which is a fifth of the period
QUEUE = 30  # changes that the server keeps for each node between two messages
LIFETIME_S = 30.0  # of a subscription that nobody collects
NODE_RETRY_S, HEALTH_S = 10.0, 0.5  # between tries of a node that is not there; the least between asking its state
WAITING = (ua.StatusCodes.BadWaitingForInitialData, ua.StatusCodes.BadNoCommunication, ua.StatusCodes.BadNotConnected)
HEALTH = (ua.ObjectIds.Server_ServerStatus_State, ua.ObjectIds.Server_ServiceLevel)
NO_NUMBER = "it holds an array, a structure or a text, and not a number"
GONE = ("BadNodeIdUnknown", "BadNodeIdInvalid", NO_NUMBER)  # causes for which a node is asked for afresh
UNTIMELY = "its changes are over max_skew_s old when the server tells them, so they are not live"


def reading(tag: OpcTag, data: ua.DataValue) -> tuple[float, Status, str]:
    """With the cause, where the server gives no value."""
    code = data.StatusCode or ua.StatusCode()
    if status := Status.LOST if code.value & 0xFFFF0000 in WAITING else opc_ua(code.value):
        return math.nan, status, ua.StatusCode(ua.UInt32(code.value & 0xFFFF0000)).name
    try:
        raw = payloads.number(data.Value.Value if data.Value else None)
    except ValueError:
        return math.nan, Status.FAULT, NO_NUMBER
    return (math.nan, Status.MISSING, "its value is null") if raw is None else (*tag.judge(raw), "")


def seconds(time: datetime | None) -> float | None:
    """An unset time is the start of 1601."""
    return time.timestamp() if time and time.year > 1601 else None


class Subscription:
    """One session's, to one server. A tag's handle is its place in `tags`."""

    def __init__(self, intake: Intake, name: str, tags: dict[str, OpcTag], wake: Callable[[], None]) -> None:
        self._intake, self._name, self._tags, self._wake = intake, name, list(tags.items()), wake
        self._names, self._server = list(tags), intake.site.opcua[name]
        self.raw: dict[str, object] = {}  # each tag's last value, as the server gave it
        self.unproven = set[str]()  # tags whose last value was old, so that only more changes can show their clocks
        self._told = set[str]()  # in this session; what an earlier one left is not vouched for
        self._last = [math.nan] * len(tags)
        self._items: dict[int, int] = {}  # the server's number for each handle that it monitors
        self._unmonitored = set(range(len(tags)))
        self._sampling_s: dict[str, float] = {}  # as the server has revised it
        self._skews: dict[str, float] = {}  # of the tags whose devices' clocks are wrong, against the server's
        self._stamps: dict[str, tuple[float, float]] = {}  # each tag's last skew, and the server's time then
        self._heard_s, self._keep_alive_s, self._sequence = asyncio.get_running_loop().time(), 0.0, 0
        self._slowest_s, self._ended = 0.0, ""
        self._clock = Stamps(intake.timeline, intake.wait)

    async def keep(self, client: Client) -> None:
        """Until it fails."""
        interval_s = min(max(self._intake.timeline.period_s / 5, SHORTEST_INTERVAL_S), LONGEST_INTERVAL_S)
        wish = ua.CreateSubscriptionParameters(
            RequestedPublishingInterval=1000 * interval_s, RequestedMaxKeepAliveCount=1, PublishingEnabled=True,
            RequestedLifetimeCount=math.ceil(max(LIFETIME_S, 3 * self._server.timeout_s) / interval_s),
        )  # fmt: skip
        await self._check_health(client)
        granted, clock = (
            await client.uaclient.create_subscription(wish, self._published),
            asyncio.get_running_loop().time,
        )
        self._keep_alive_s = granted.RevisedPublishingInterval / 1000 * max(granted.RevisedMaxKeepAliveCount, 1)
        is_slow_link = "timeout_s" in self._server.model_fields_set
        patience_s = 3 * self._keep_alive_s + max(LEAST_SILENCE_S, self._server.timeout_s if is_slow_link else 0)
        retry_at, check_at, self._heard_s = 0.0, clock() + HEALTH_S, clock()
        while not self._ended:
            if self._unmonitored and clock() >= retry_at:  # a server that has just started may not have its nodes yet
                await self._monitor(client, granted.SubscriptionId, interval_s)
                retry_at = clock() + NODE_RETRY_S
            if clock() >= check_at:
                await self._check_health(client)
                check_at = clock() + max(HEALTH_S, interval_s)
            await asyncio.sleep(0.1)
            if not client.uaclient.has_session or client.state.name != "CONNECTED":
                raise Refused("connection lost")
            if clock() - self._heard_s > patience_s:
                raise Refused("its subscription has gone silent")
        raise Refused(self._ended)

    async def _check_health(self, client: Client) -> None:
        """A server that is not running, or has no data, still sends keep-alives. One that won't say is believed."""
        nodes = [ua.ReadValueId(ua.NodeId(ua.Int32(number)), ua.AttributeIds.Value) for number in HEALTH]
        told = await client.uaclient.read(ua.ReadParameters(NodesToRead=nodes))
        state, level = (each.Value.Value if each.Value else None for each in told)
        if state in list(ua.ServerState)[1:]:
            self._ended = f"its state is {ua.ServerState(state).name}, so its values are not live"
        elif isinstance(level, int) and level < self._server.least_service_level:
            self._ended = f"its ServiceLevel is {level}, under least_service_level, so its values are not live"
        else:
            return
        self._intake.put(self._intake.timeline.now(), [(name, math.nan, Status.LOST) for name in self._names])
        raise Refused(self._ended)

    async def _monitor(self, client: Client, subscription: int, interval_s: float) -> None:
        intake, namespaces, handles = self._intake, await client.get_namespace_array(), sorted(self._unmonitored)
        self._unmonitored.clear()

        def request(handle: int) -> ua.MonitoredItemCreateRequest:
            return ua.MonitoredItemCreateRequest(
                ua.ReadValueId(node_id(self._tags[handle][1].node, namespaces) or ua.NodeId(), ua.AttributeIds.Value),
                ua.MonitoringMode.Reporting,
                ua.MonitoringParameters(handle, 1000 * interval_s, QueueSize=QUEUE, DiscardOldest=True),
            )

        async def create(batch: list[int]) -> list[ua.MonitoredItemCreateResult]:
            wish = ua.CreateMonitoredItemsParameters(subscription, ua.TimestampsToReturn.Both, [*map(request, batch)])
            return await client.uaclient.create_monitored_items(wish)

        async def delete(batch: list[int]) -> list[ua.StatusCode]:
            return await client.uaclient.delete_monitored_items(ua.DeleteMonitoredItemsParameters(subscription, batch))

        await in_batches(delete, [self._items.pop(handle) for handle in handles if handle in self._items])
        for handle, result in zip(handles, await in_batches(create, handles), strict=True):
            name = self._names[handle]
            if result.StatusCode.is_good():
                self._items[handle], self._sampling_s[name] = (
                    result.MonitoredItemId,
                    result.RevisedSamplingInterval / 1000,
                )
            else:
                self._unmonitored.add(handle)
                self._told.add(name)
                intake.remark(name, result.StatusCode.name)
                intake.put(intake.timeline.now(), [(name, math.nan, Status.FAULT)])
        self._slowest_s = max(self._sampling_s.values(), default=0)
        slow = [name for name, each in self._sampling_s.items() if each > intake.period_s]
        fault = f"it samples {listing(slow)} only every {duration(self._slowest_s)}, which is slower than the period"
        intake.complain(self._name, fault if slow else "")

    def _published(self, result: ua.PublishResult) -> None:
        intake, message = self._intake, result.NotificationMessage
        if self._sequence not in (0, message.SequenceNumber):
            self._ended = self._ended or "a message was missed"
        if self._ended:
            return
        # A keep-alive carries the number of the next message. After the highest comes 1.
        self._sequence = message.SequenceNumber % (2**32 - 1) + 1 if message.NotificationData else self._sequence
        self._heard_s, arrival = asyncio.get_running_loop().time(), intake.timeline.now()
        sent = seconds(message.PublishTime) or intake.timeline.time_of(arrival)
        intake.skews[self._name] = sent - intake.timeline.time_of(arrival)
        position, period_s = self._clock.place(sent, arrival), intake.timeline.period_s
        for notification in message.NotificationData or ():
            if isinstance(notification, ua.DataChangeNotification):
                self._changed(notification.MonitoredItems or [], sent, position)
            elif isinstance(notification, ua.StatusChangeNotification):
                self._ended = f"it ended the subscription: {notification.Status.name}"
        if not (result.MoreNotifications or self._ended):
            # The server samples only now and then, so a change may yet come for a time that is just past.
            through = position - max(intake.wait / 2, self._slowest_s / period_s)
            intake.vouch(self._told, through, position + 1.5 * self._keep_alive_s / period_s)
        self._wake()

    def _age_s(self, name: str, data: ua.DataValue, sent: float, moved: bool) -> float:
        """By its device's clock, or by the server's once that one is known to be wrong.

        A backlog catches up, while a wrong clock stays as wrong, as those of other tags may show already.
        """
        seen, most_s = seconds(data.ServerTimestamp) or sent, self._server.max_skew_s
        skew_s = (seconds(data.SourceTimestamp) or seen) - seen
        last_skew_s, last_seen = self._stamps.get(name, (0, seen))
        self._stamps[name] = skew_s, seen
        if abs(skew_s) <= most_s + self._sampling_s.get(name, 0):
            self._skews.pop(name, None)
        elif moved:
            is_steady = abs(last_skew_s) > most_s and skew_s - last_skew_s <= (seen - last_seen) / 2
            if is_steady or skew_s > 0 or name in self._skews or any(abs(skew_s - x) < 1 for x in self._skews.values()):
                self._skews[name] = skew_s
        return sent - seen - (0 if name in self._skews else skew_s)

    def _changed(self, items: list[ua.MonitoredItemNotification], sent: float, position: float) -> None:
        intake, placed = self._intake, defaultdict[float, list[Reading]](list)
        period_s, latest, causes = intake.timeline.period_s, dict[int, float](), dict[str, str]()
        for item in (each for each in items if each.ClientHandle < len(self._tags)):
            handle, data = item.ClientHandle, item.Value
            name, tag = self._tags[handle]
            value, status, cause = reading(tag, data)
            # A first value may have stood for long. A change that is old when it is told is not live.
            moved = abs(value - self._last[handle]) > 0
            age_s = self._age_s(name, data, sent, moved)
            is_old = age_s > max(self._server.max_skew_s, intake.period_s) + self._sampling_s.get(name, 0)
            if moved and is_old and name not in intake.shown:
                value, status, cause = math.nan, Status.MISSING, UNTIMELY
                intake.dropped["out_of_time"] += 1
            elif not status:
                self._last[handle] = value
            (self.unproven.add if is_old else self.unproven.discard)(name)
            (self._unmonitored.add if cause in GONE else self._unmonitored.discard)(handle)
            latest[handle] = at = max(position - max(age_s, 0) / period_s, latest.get(handle, -math.inf))
            placed[at].append((name, value, status))
            causes[name] = cause
            self.raw[name] = data.Value.Value if data.Value else None
            self._told.add(name)
        for at in sorted(placed):
            intake.put(at, placed[at])
        for name, cause in causes.items():
            intake.remark(name, cause)
        fault = f"the clock of {listing(sorted(self._skews))} is over max_skew_s off, so the server's times are used"
        intake.complain(f"{self._name}'s devices", fault if self._skews else "")
        intake.skews[f"{self._name}'s devices"] = max(self._skews.values(), key=abs, default=math.nan)
