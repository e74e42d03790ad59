"""Reads an OPC UA server's nodes once, and browses it."""

from asyncua import Client, ua

from stillwell.commands.probe.lines import QUALITIES, Line, Offer
from stillwell.config.site import Site
from stillwell.config.tags import OpcTag
from stillwell.errors import printable
from stillwell.field.opcua import reading
from stillwell.field.opcua_session import Credentials, Refused, in_batches, node_id, node_text, session

MOST_NODES = 500_000


async def _read(client: Client, tags: dict[str, OpcTag], namespaces: list[str]) -> list[Line]:
    async def read(batch: list[OpcTag]) -> list[ua.DataValue]:
        nodes = [ua.ReadValueId(node_id(tag.node, namespaces) or ua.NodeId(), ua.AttributeIds.Value) for tag in batch]
        return await client.uaclient.read(ua.ReadParameters(NodesToRead=nodes))

    lines = []
    for (name, tag), data in zip(tags.items(), await in_batches(read, list(tags.values())), strict=True):
        value, status = reading(tag, data)
        quality = data.StatusCode.name if data.StatusCode and not data.StatusCode.is_good() else QUALITIES[status]
        raw = data.Value.Value if data.Value else None
        lines.append(Line(name, f"{tag.device} {tag.node}", "" if raw is None else printable(raw, 40), value, quality))
    return lines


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


async def visit(site: Site, server: str, browse: bool) -> tuple[list[Line], list[Offer]]:
    tags = {name: tag for name, tag in site.read(OpcTag).items() if tag.device == server}
    credentials = Credentials(site.opcua[server], site.state_dir)
    try:
        async with session(credentials) as client:
            namespaces = await client.get_namespace_array()
            return await _read(client, tags, namespaces), await _browse(client, server, namespaces) if browse else []
    except Exception as error:  # asyncua raises whatever a server's bytes lead to
        fault = printable(credentials.explain(error), 1000)
        return [Line(name, server, quality=fault) for name in tags or ["(server)"]], []
