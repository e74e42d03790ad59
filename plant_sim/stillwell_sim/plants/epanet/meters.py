"""Which of a network's values are metered, and under which tags."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple
from unicodedata import normalize

import numpy as np

from stillwell.config.tag_list import Meaning, Measure
from stillwell.core.model import Floats
from stillwell_sim.plants.epanet.network import Network
from stillwell_sim.plants.plant import Random

LETTERS: dict[str, Measure] = {"L": "level", "P": "pressure", "F": "flow", "S": "status"}
MOST_TANKS = 8  # that are metered without a tag list
NOISE = {"level": 0.01, "pressure": 0.05, "flow": 0.15, "status": 0.0}
FLOW_NOISE, LEAST_FLOW = 0.004, 0.05  # of the reading; what a meter takes for none
# Each unit in metres of water, or in litres a second.
HEADS = {"m": 1, "cm": 0.01, "mm": 0.001, "ft": 0.3048, "in": 0.0254, "bar": 10.197, "kpa": 0.10197, "psi": 0.70307}
FLOWS = {
    "l/s": 1, "lps": 1, "l/min": 1 / 60, "m3/s": 1000, "m3/h": 1 / 3.6, "m3/d": 1 / 86.4, "ml/d": 11.574, "mld": 11.574,
    "gpm": 0.063090, "mgd": 43.813, "cfs": 28.317,
}  # fmt: skip


class Meter(NamedTuple):
    tag: str
    measures: Measure
    index: int  # type: ignore[assignment]  # of its node or link
    unit: str
    scale: float = 1  # what one of its units is in the engine's

    @property
    def on_link(self) -> bool:
        return self.measures in ("flow", "status")

    @property
    def role(self) -> Literal["input", "sensor"]:
        return "input" if self.measures == "status" else "sensor"

    def node(self, network: Network) -> int:
        return network.links[self.index].start if self.on_link else self.index


def meter(network: Network, measures: Measure, index: int) -> Meter:
    """Under the usual name, in the engine's units."""
    name = (network.links if measures in ("flow", "status") else network.nodes)[index].name
    return Meter(f"{measures[0].upper()}_{name}", measures, index, {"flow": "L/s", "status": ""}.get(measures, "m"))


def _mapped(network: Network, tag: str, meaning: Meaning) -> Meter:
    usual = re.fullmatch(r"([LPFS])_(.+)", tag)
    measures, element = meaning.measures or (usual and LETTERS[usual[1]]), meaning.element or (usual and usual[2])
    if not (measures and element):
        raise ValueError("give its `element` in the network, and what it `measures`")
    found = meter(network, measures, network.number(element, measures in ("flow", "status")))._replace(tag=tag)
    if measures == "level" and network.nodes[found.index].kind != "tank":
        raise ValueError(f"{element} is not a tank")
    units, unit = FLOWS if measures == "flow" else HEADS, normalize("NFKC", meaning.unit or "").lower().replace(" ", "")
    if unit and measures != "status" and unit not in units:
        raise ValueError(f"the unit of a {measures} must be one of {', '.join(units)}")
    return found._replace(unit=meaning.unit, scale=units[unit]) if meaning.unit and measures != "status" else found


def listed_meters(network: Network, meanings: Mapping[str, Meaning], strict: bool = True) -> list[Meter]:
    """A tag such as L_T1 says by itself what it is. Unless `strict`, one that says nothing is passed over."""
    found = []
    for tag, meaning in ((tag, meaning) for tag, meaning in meanings.items() if meaning.role != "ignore"):
        with suppress(*[ValueError] * (not (strict or meaning.element))):
            try:
                found.append(_mapped(network, tag, meaning))
            except ValueError as error:
                raise ValueError(f"{tag}: {error}") from error
    return sorted(found, key=lambda each: each.measures == "status")


def usual_meters(network: Network) -> list[Meter]:
    """The busiest tanks with their inlets, the pumps and valves that serve them, and the pressures about those."""
    nodes, links, busy = network.nodes, network.links, Counter(node for node, _ in network.controls)
    every = sorted((k for k, node in enumerate(nodes) if node.kind == "tank"), key=lambda k: -busy[k])
    tanks, whole = every[:MOST_TANKS], len(every) <= MOST_TANKS
    worked = {link for node, link in network.controls if whole or node in tanks}
    worked |= {k for k, link in enumerate(links) if whole and link.kind == "pump"}
    worked |= {
        k for k, link in enumerate(links) if link.kind == "pump" and any(link[2:4] == links[j][2:4] for j in worked)
    }
    inlets = [link for k in tanks if len(network.at[k]) <= 2 for link in network.at[k]]
    sources = [link for k, node in enumerate(nodes) if node.kind == "reservoir" and whole for link in network.at[k]]
    taps, near = list[int](), set[int]()
    ends = [end for k in sorted(worked) for end in links[k][2:4]]
    served = [[k for k in network.hops([tank]) if nodes[k].demand > 0][:8][-1:] for tank in tanks or [0]]
    for k in (*ends, *(node for each in served for node in each)):
        if nodes[k].kind == "junction" and k not in near:
            taps.append(k)
            near |= {end for link in network.at[k] if link not in worked for end in links[link][2:4]} | {k}
    flows = sorted({*worked, *inlets, *sources})
    wanted: list[tuple[Measure, list[int]]] = [("level", sorted(tanks)), ("flow", flows), ("pressure", taps)]
    wanted.append(("status", sorted(worked)))
    return [meter(network, measures, k) for measures, which in wanted for k in which]


class Instruments:
    """From the engine's true values to readings, each in its tag's unit."""

    def __init__(self, meters: Sequence[Meter], rng: Random) -> None:
        self._rng, self.scale = rng, np.array([each.scale for each in meters])
        self._flows, self._noise = (
            np.array([x.measures == "flow" for x in meters]),
            np.array([NOISE[x.measures] for x in meters]),
        )
        self._step = 10 ** np.floor(np.log10(0.01 / self.scale))
        self.noise = self._noise / self.scale

    def read(self, true: Floats) -> Floats:
        sd = np.where(self._flows, self._noise + FLOW_NOISE * np.abs(true), self._noise)
        noisy = np.where(
            self._flows & (np.abs(true) < LEAST_FLOW), 0, true + sd * self._rng.standard_normal(true.shape)
        )
        return np.asarray(((noisy / self.scale / self._step).round() * self._step).round(8))
