"""A network as the plan that the daemon's page draws."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from stillwell.core.model import Floats
from stillwell.storage.plan import Drawing, Feature
from stillwell_sim.plants.epanet.meters import Meter
from stillwell_sim.plants.epanet.network import Link, Network, Node


def plan_of(network: Network, meters: Sequence[Meter]) -> Drawing | None:
    """None if its nodes have no coordinates."""
    points = np.array([(node.x, -node.y) for node in network.nodes])
    if (
        np.isnan(points).any(axis=1).all()
        or not (extent := np.nanmax(points, axis=0) - np.nanmin(points, axis=0)).any()
    ):
        return None
    points = ((points - np.nanmin(points, axis=0)) * 1000 / extent.max()).round(1)
    ends = points[[link[2:4] for link in network.links]]
    metered, features = defaultdict[tuple[bool, int], list[Meter]](list), []
    for each in meters:
        metered[each.on_link, each.index].append(each)
    things: list[tuple[tuple[bool, int], Node | Link, Floats]] = [
        ((False, k), x, points[k]) for k, x in enumerate(network.nodes)
    ]
    things += [((True, k), x, ends[k].mean(axis=0)) for k, x in enumerate(network.links)]
    for place, thing, at in things:
        if (metered[place] or thing.kind in ("tank", "reservoir", "pump")) and not np.isnan(at).any():
            full = next((network.nodes[x.index].depth / x.scale for x in metered[place] if x.measures == "level"), 0)
            tags = {each.tag: str(each.measures) for each in metered[place]}
            features.append(Feature(name=thing.name, kind=thing.kind, at=at.tolist(), tags=tags, full=full))
    pipes = ends.reshape(-1, 4)
    return Drawing(
        size=(extent * 1000 / extent.max()).tolist(),
        pipes=pipes[~np.isnan(pipes).any(axis=1)].tolist(),
        features=features,
    )
