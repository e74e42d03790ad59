"""EPANET's own run of a file, in the file's own units, to hold the emulator against."""

import warnings

import numpy as np
from epanet import toolkit as en

from stillwell_sim.plants.epanet.engine import Orders
from stillwell_sim.plants.epanet.hydraulics import Hydraulics
from stillwell_sim.plants.epanet.meters import meter

LITRES_A_SECOND = {
    en.CFS: 28.316847, en.GPM: 0.0630902, en.MGD: 43.812636, en.IMGD: 52.616782, en.AFD: 14.276410, en.LPS: 1,
    en.LPM: 1 / 60, en.MLD: 1 / 0.0864, en.CMH: 1 / 3.6, en.CMD: 1 / 86.4, en.CMS: 1000,
}  # fmt: skip


def toolkit_run(path, folder, period_s, count):
    """Each link's flow in litres a second, and each tank's level in metres, at the end of each period."""
    project, flows, levels = en.createproject(), [], []
    en.open(project, str(path), str(folder / "toolkit.txt"), "")
    units = en.getflowunits(project)
    for key, value in ((en.DURATION, period_s * count), (en.REPORTSTART, 0), (en.REPORTSTEP, period_s)):
        en.settimeparam(project, key, value)
    links = range(1, en.getcount(project, en.LINKCOUNT) + 1)
    tanks = [k for k in range(1, en.getcount(project, en.NODECOUNT) + 1) if en.getnodetype(project, k) == en.TANK]
    en.openH(project)
    en.initH(project, en.NOSAVE)
    with warnings.catch_warnings(action="ignore"):
        while True:
            time = en.runH(project)
            if time and time % period_s == 0:
                flows.append([en.getlinkvalue(project, k, en.FLOW) for k in links])
                levels.append(
                    [en.getnodevalue(project, k, en.HEAD) - en.getnodevalue(project, k, en.ELEVATION) for k in tanks]
                )
            if en.nextH(project) <= 0:
                break
    en.close(project)
    return np.array(flows) * LITRES_A_SECOND[units], np.array(levels) * (0.3048 if units < en.LPS else 1)


def emulated_run(path, folder, period_s, count):
    """The same."""
    hydraulics = Hydraulics(path.read_text(errors="replace"), folder)
    network = hydraulics.network
    flows = [meter(network, "flow", k) for k in range(len(network.links))]
    levels = [meter(network, "level", k) for k, node in enumerate(network.nodes) if node.kind == "tank"]
    hydraulics.start(flows + levels, period_s, None, 1, 1)
    return np.split(hydraulics.run(count, Orders()), [len(flows)], axis=1)


def worst_errors(ours, theirs):
    """Of the flows and of the levels, as a share of each one's largest. Flows under a litre a second count as that."""
    return [
        (np.abs(mine[: len(its)] - its) / np.maximum(np.abs(its).max(axis=0), 1)).max(initial=0)
        for mine, its in zip(ours, theirs, strict=True)
    ]
