"""An EPANET file, open in the toolkit. Only the engine's own process imports this."""

import math
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from epanet import toolkit as en

from stillwell_sim.plants.epanet.network import Link, Network, Node

NODES: Any = {en.JUNCTION: "junction", en.RESERVOIR: "reservoir", en.TANK: "tank"}
LINKS: Any = {en.CVPIPE: "pipe", en.PIPE: "pipe", en.PUMP: "pump"}
US_UNITS, HORSEPOWER_KW = (en.CFS, en.GPM, en.MGD, en.IMGD, en.AFD), 0.7457
NAMES_A_FILE = re.compile(
    r"(?im)^[ \t]*(hydraulics[ \t]+(use|save)|file[ \t]+(?![-\d])\S+[ \t]*$|map[ \t]+\S+[ \t]*$).*"
)


def _fault(text: str, report: str) -> str:
    """The engine's first complaint, with the line that it quotes."""
    found = re.search(r"Error \d+: *(.*?):? *\n(.*)", report)
    if not found:
        return "EPANET cannot read it"
    lines = [" ".join(line.split()) for line in text.split("\n")]
    quoted = " ".join(found[2].split())
    return (f"line {lines.index(quoted) + 1}: " if quoted and quoted in lines else "") + found[1]


def _to_metric(project: Any) -> None:
    """The toolkit converts everything but a pump's power, whose number it would go on to read as kilowatts."""
    kilowatts = HORSEPOWER_KW if en.getflowunits(project) in US_UNITS else 1
    pumps = [k for k in numbers(project, en.LINKCOUNT) if en.getlinktype(project, k) == en.PUMP]
    powers = {k: en.getlinkvalue(project, k, en.PUMP_POWER) for k in pumps if not en.getheadcurveindex(project, k)}
    en.setflowunits(project, en.LPS)
    en.setoption(project, en.PRESS_UNITS, en.METERS)
    for k, power in powers.items():
        en.setlinkvalue(project, k, en.PUMP_POWER, power * kilowatts)


def open_project(text: str, folder: Path) -> Any:
    """In metres and litres a second, whatever its own units. Raises ValueError if it cannot be read."""
    project, model, report = en.createproject(), folder / "model.inp", folder / "report.txt"
    model.write_text(NAMES_A_FILE.sub("", text), encoding="utf-8")  # or the engine would write where the file says
    try:
        en.open(project, str(model), str(report), "")
        _to_metric(project)
        en.openH(project)  # which checks how it is connected
        en.closeH(project)
    except Exception as error:  # the toolkit raises no narrower kind
        en.close(project)
        raise ValueError(_fault(text, report.read_text(errors="replace") + f"\n{error}\n")) from None
    en.setstatusreport(project, en.NO_REPORT)
    en.setreport(project, "MESSAGES NO")
    return project


def numbers(project: Any, kind: int) -> range:
    """The toolkit counts from 1."""
    return range(1, en.getcount(project, kind) + 1)


def premises(project: Any, rule: int) -> list[list[Any]]:
    """For each: its connective, object's kind and number, variable, relation, status and value."""
    return [en.getpremise(project, rule, k + 1) for k in range(en.getrule(project, rule)[0])]


def moved_by(project: Any, rule: int) -> list[int]:
    _, then, otherwise, _ = en.getrule(project, rule)
    actions = [en.getthenaction(project, rule, k + 1) for k in range(then)]
    return [action[0] for action in actions + [en.getelseaction(project, rule, k + 1) for k in range(otherwise)]]


def _node(project: Any, k: int) -> Node:
    kind, place = NODES[en.getnodetype(project, k)], (math.nan, math.nan)
    with suppress(Exception):  # it has no coordinates
        place = en.getcoord(project, k)
    demands = range(1, en.getnumdemands(project, k) + 1) if kind == "junction" else ()
    depth = en.getnodevalue(project, k, en.MAXLEVEL) if kind == "tank" else 0
    return Node(en.getnodeid(project, k), kind, *place, sum(en.getbasedemand(project, k, j) for j in demands), depth)


def _regulates(project: Any, valve: int) -> bool:
    """Unless it begins wide open, or begins shut and a control opens it wide."""
    controls = (en.getcontrol(project, k)[1:3] for k in numbers(project, en.CONTROLCOUNT))
    status = en.getlinkvalue(project, valve, en.INITSTATUS)
    return bool(status > en.OPEN or (status == en.CLOSED and [valve, en.SET_OPEN] not in controls))


def describe(project: Any) -> Network:
    links = []
    for k in numbers(project, en.LINKCOUNT):
        kind, (start, end) = en.getlinktype(project, k), en.getlinknodes(project, k)
        name, regulates = en.getlinkid(project, k), kind > en.PUMP and kind != en.GPV and _regulates(project, k)
        links.append(Link(name, LINKS.get(kind, "valve"), start - 1, end - 1, kind == en.CVPIPE, regulates))
    simple = (en.getcontrol(project, k) for k in numbers(project, en.CONTROLCOUNT))
    controls = [(node - 1 if node else None, link - 1) for _, link, _, node, _ in simple]
    for rule in numbers(project, en.RULECOUNT):
        watched = [each[2] - 1 for each in premises(project, rule) if each[1] == en.R_NODE]
        controls += [(node, link - 1) for node in watched or [None] for link in moved_by(project, rule)]
    return Network(tuple(_node(project, k) for k in numbers(project, en.NODECOUNT)), tuple(links), tuple(controls))
