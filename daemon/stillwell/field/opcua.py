"""OPC UA subscriptions. They report only changes, so it is their keep-alives that show a value to be live."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Callable
from datetime import datetime

from asyncua import Client, ua

from stillwell.config.tags import OpcTag
from stillwell.core.values import Status
from stillwell.errors import listing
from stillwell.field.assembler import ON_TIME
from stillwell.field.opcua_session import Credentials, Refused, in_batches, node_id, session
from stillwell.field.source import LEAST_SILENCE_S, Intake, Reading, Source
from stillwell.wire import payloads
from stillwell.wire.quality import opc_ua

SHORTEST_INTERVAL_S, LONGEST_INTERVAL_S = 0.01, 5.0  # of sampling and publishing, which is a fifth of the period
QUEUE = 30  # changes that the server keeps for each node between two messages
LIFETIME_S = 30.0  # of a subscription that nobody collects
FIRST_RETRY_S, LONGEST_RETRY_S, NODE_RETRY_S = 0.5, 2.0, 10.0
WAITING = (ua.StatusCodes.BadWaitingForInitialData, ua.StatusCodes.BadNoCommunication, ua.StatusCodes.BadNotConnected)


def reading(tag: OpcTag, data: ua.DataValue) -> tuple[float, Status]:
    code = data.StatusCode.value if data.StatusCode else 0
    if status := Status.LOST if code & 0xFFFF0000 in WAITING else opc_ua(code):
        return math.nan, status
    try:
        raw = payloads.number(data.Value.Value if data.Value else None)
    except ValueError:  # an array, a structure or a text
        return math.nan, Status.FAULT
    return (math.nan, Status.MISSING) if raw is None else tag.judge(raw)


def seconds(time: datetime | None) -> float | None:
    """An unset time is the start of 1601."""
    return time.timestamp() if time and time.year > 1601 else None


class _Subscription:
    """One session's, to one server."""

    def __init__(self, intake: Intake, name: str, tags: dict[str, OpcTag], wake: Callable[[], None]) -> None:
        self._intake, self._name, self._tags, self._wake = intake, name, list(tags.items()), wake
        self._names, self._max_skew_s = list(tags), intake.site.opcua[name].max_skew_s
        self._told = set[str]()  # in this session; what an earlier one left is not vouched for
        self._last = [math.nan] * len(tags)
        self._heard_s, self._keep_alive_s, self._sequence = asyncio.get_running_loop().time(), 0.0, 0
        self._ended = ""

    async def keep(self, client: Client) -> None:
        """Until it fails."""
        interval_s = min(max(self._intake.timeline.period_s / 5, SHORTEST_INTERVAL_S), LONGEST_INTERVAL_S)
        wish = ua.CreateSubscriptionParameters(
            RequestedPublishingInterval=1000 * interval_s, RequestedLifetimeCount=math.ceil(LIFETIME_S / interval_s),
            RequestedMaxKeepAliveCount=1, PublishingEnabled=True,
        )  # fmt: skip
        namespaces, clock = await client.get_namespace_array(), asyncio.get_running_loop().time
        granted = await client.uaclient.create_subscription(wish, self._published)
        self._keep_alive_s = granted.RevisedPublishingInterval / 1000 * max(granted.RevisedMaxKeepAliveCount, 1)
        waiting, retry_at, self._heard_s = list(range(len(self._tags))), 0.0, clock()
        while not self._ended:
            if waiting and clock() >= retry_at:  # a server that has just started may not have its nodes yet
                namespaces = await client.get_namespace_array() if retry_at else namespaces
                waiting = await self._monitor(client, granted.SubscriptionId, interval_s, waiting, namespaces)
                retry_at = clock() + NODE_RETRY_S
            await asyncio.sleep(0.1)
            if not client.uaclient.has_session or client.state.name != "CONNECTED":
                raise Refused("connection lost")
            if clock() - self._heard_s > 3 * self._keep_alive_s + LEAST_SILENCE_S:
                raise Refused("its subscription has gone silent")
        raise Refused(self._ended)

    async def _monitor(
        self, client: Client, subscription: int, interval_s: float, handles: list[int], namespaces: list[str]
    ) -> list[int]:
        """Gives those that the server refused."""

        def request(handle: int) -> ua.MonitoredItemCreateRequest:
            return ua.MonitoredItemCreateRequest(
                ua.ReadValueId(node_id(self._tags[handle][1].node, namespaces) or ua.NodeId(), ua.AttributeIds.Value),
                ua.MonitoringMode.Reporting,
                ua.MonitoringParameters(handle, 1000 * interval_s, QueueSize=QUEUE, DiscardOldest=True),
            )

        async def create(batch: list[int]) -> list[ua.MonitoredItemCreateResult]:
            wish = ua.CreateMonitoredItemsParameters(subscription, ua.TimestampsToReturn.Source, [*map(request, batch)])
            return await client.uaclient.create_monitored_items(wish)

        results = zip(handles, await in_batches(create, handles), strict=True)
        refused = {handle: result.StatusCode.name for handle, result in results if not result.StatusCode.is_good()}
        self._intake.put(self._intake.timeline.now(), [(self._names[k], math.nan, Status.FAULT) for k in refused])
        self._told.update(self._names[k] for k in refused)
        self._intake.complain(self._name, listing([f"{self._names[k]}: {cause}" for k, cause in refused.items()]))
        return list(refused)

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
        position = intake.timeline.position_of(sent)
        position = position if -intake.wait <= position - arrival <= ON_TIME else arrival  # else its clock is off
        for notification in message.NotificationData or ():
            if isinstance(notification, ua.DataChangeNotification):
                self._changed(notification.MonitoredItems or [], sent, position)
            elif isinstance(notification, ua.StatusChangeNotification):
                self._ended = f"it ended the subscription: {notification.Status.name}"
        if not (result.MoreNotifications or self._ended):
            # The server's own scan takes a while, so a change may yet come for a time that is just past.
            until = position + 1.5 * self._keep_alive_s / intake.timeline.period_s
            intake.vouch(self._told, position - intake.wait / 2, until)
        self._wake()

    def _changed(self, items: list[ua.MonitoredItemNotification], sent: float, position: float) -> None:
        intake, placed = self._intake, defaultdict[float, list[Reading]](list)
        period_s, latest = intake.timeline.period_s, dict[int, float]()
        for item in (each for each in items if each.ClientHandle < len(self._tags)):
            handle = item.ClientHandle
            (name, tag), age_s = self._tags[handle], sent - (seconds(item.Value.SourceTimestamp) or sent)
            value, status = reading(tag, item.Value)
            # A first value may have stood for long. A change that is old when it is told is not live.
            moved, self._last[handle] = abs(value - self._last[handle]) > 0, value
            if moved and age_s > max(self._max_skew_s, period_s) and name not in intake.shown:
                value, status = math.nan, Status.MISSING
                intake.dropped["out_of_time"] += 1
                intake.complain(f"{self._name}'s times", "some changes are older than max_skew_s, so not live")
            latest[handle] = at = max(position - max(age_s, 0) / period_s, latest.get(handle, -math.inf))
            placed[at].append((name, value, status))
            self._told.add(name)
        for at in sorted(placed):
            intake.put(at, placed[at])


class OpcSource(Source):
    def __init__(self, intake: Intake) -> None:
        site, self._intake = intake.site, intake
        self._tags = defaultdict[str, dict[str, OpcTag]](dict)
        for name, tag in site.read(OpcTag).items():
            self._tags[tag.device][name] = tag
        self._credentials = {server: Credentials(site.opcua[server], site.state_dir) for server in self._tags}

    async def run(self, wake: Callable[[], None]) -> None:
        async with asyncio.TaskGroup() as tasks:
            for server in self._tags:
                tasks.create_task(self._follow(server, wake))

    async def _follow(self, server: str, wake: Callable[[], None]) -> None:
        intake, tags, credentials, pause_s = self._intake, self._tags[server], self._credentials[server], 0.0
        while True:
            began = intake.timeline.now()
            try:
                async with session(credentials) as client:
                    await _Subscription(intake, server, tags, wake).keep(client)
            except Exception as error:  # asyncua raises whatever a server's bytes lead to
                intake.complain(server, f"{credentials.server.url}: {credentials.explain(error)}")
                intake.dropped["no_answer"] += 1
            lasted = (intake.timeline.now() - began) * intake.timeline.period_s > LIFETIME_S
            pause_s = FIRST_RETRY_S if lasted else min(max(2 * pause_s, FIRST_RETRY_S), LONGEST_RETRY_S)
            await asyncio.sleep(pause_s)
