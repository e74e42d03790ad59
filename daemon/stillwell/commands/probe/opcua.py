"""Follows OPC UA servers through the daemon's own source until every tag has a value, and browses them."""

import asyncio

from asyncua import Client, ua

from stillwell.commands.probe.lines import Findings, Line, Offer
from stillwell.commands.probe.notes import LOOK_S, Notes
from stillwell.config.site import Site
from stillwell.config.tags import OpcTag
from stillwell.errors import printable
from stillwell.field.opcua import OpcSource
from stillwell.field.opcua_credentials import Credentials, Refused
from stillwell.field.opcua_session import in_batches, node_text, session

MOST_NODES = 500_000
PACE_S = 1.0  # the longest period at which it subscribes, so that the first values come soon
CALLS = 6  # that a slow server is given the time for


async def _browse(client: Client, server: str, namespaces: list[str]) -> list[Offer]:
    """Every variable under Objects, but for the specification's own."""

    async def children(batch: list[ua.NodeId]) -> list[list[ua.ReferenceDescription]]:
        downwards = ua.BrowseDirection.Forward, ua.NodeId(ua.Int32(ua.ObjectIds.HierarchicalReferences)), True
        wanted = ua.UInt32(ua.NodeClass.Object | ua.NodeClass.Variable), ua.UInt32(ua.BrowseResultMask.All)
        nodes = [ua.BrowseDescription(node, *downwards, *wanted) for node in batch]
        found = []
        for result in await client.uaclient.browse(ua.BrowseParameters(NodesToBrowse=nodes)):
            found.append(references := list(result.References or ()))
            if result.StatusCode.value == ua.StatusCodes.BadNoContinuationPoints:
                again.append(batch[len(found) - 1])
            while result.ContinuationPoint and len(references) < MOST_NODES:
                (result,) = await client.uaclient.browse_next(
                    ua.BrowseNextParameters(False, [result.ContinuationPoint])
                )
                references += result.References or ()
        return found

    paths, offers = {ua.NodeId(ua.Int32(ua.ObjectIds.ObjectsFolder)): ""}, list[Offer]()
    level = list(paths)
    while level:
        again, below = list[ua.NodeId](), list[ua.NodeId]()
        for parent, references in zip(level, await in_batches(children, level), strict=True):
            for each in references:
                node = ua.NodeId(each.NodeId.Identifier, each.NodeId.NamespaceIndex)
                if (
                    node.NamespaceIndex
                    and node not in paths
                    and each.ReferenceTypeId.Identifier != ua.ObjectIds.HasProperty
                ):
                    paths[node] = f"{paths[parent]}/{each.BrowseName.Name}"
                    below.append(node)
                    if each.NodeClass == ua.NodeClass.Variable:
                        names = paths[node][1:], *([node.Identifier] if isinstance(node.Identifier, str) else [])
                        offers.append(Offer(names, {"device": server, "node": node_text(node, namespaces)}))
        if len(paths) > MOST_NODES or len(again) == len(level):
            raise Refused(f"it cannot be browsed to the end, or has more than {MOST_NODES:,} nodes")
        level = again + below
    return offers


async def browse(site: Site, server: str) -> Findings:
    credentials = Credentials(site.opcua[server], site.state_dir)
    try:
        async with session(credentials) as client:
            return Findings([], await _browse(client, server, await client.get_namespace_array()), [])
    except Exception as error:  # asyncua raises whatever a server's bytes lead to
        return Findings([Line("(server)", server, quality=printable(credentials.explain(error), 1000))], [], [])


async def subscribe(site: Site, period_s: float, wait_s: float) -> Findings:
    """Until each server has failed or has told of every tag. A value with an old time is watched for `wait_s`."""
    notes, tags = Notes(site, period_s, min(period_s, PACE_S)), site.read(OpcTag)
    source, clock = OpcSource(notes), asyncio.get_running_loop().time
    longest_s = CALLS * max(server.timeout_s for server in site.opcua.values())
    following, began = asyncio.create_task(source.run(lambda: None)), clock()
    try:
        while clock() < began + max(longest_s, wait_s):
            await asyncio.sleep(LOOK_S)
            failed = {name for name in site.opcua if (notes.faults.get(name) or "").startswith(site.opcua[name].url)}
            is_told = all(name in notes.readings or tag.device in failed for name, tag in tags.items())
            if is_told and (clock() > began + wait_s or not any(x.unproven for x in source.subscriptions.values())):
                break
        source.drain()
    finally:
        following.cancel()
        await asyncio.wait([following])
    raw = {name: value for each in source.subscriptions.values() for name, value in each.raw.items()}
    lines = []
    for name, tag in tags.items():
        told = "" if raw.get(name) is None else printable(raw[name], 40)
        lines.append(notes.line(name, f"{tag.device} {tag.node}", told, notes.faults.get(tag.device), "no value came"))
    return Findings(lines, [], notes.warnings(lines))
