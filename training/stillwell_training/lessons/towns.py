"""Made-up towns in closed loop: a false level moves the pumps. No figure is reported on any of them."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import pdist, squareform

from stillwell.core.model import Floats
from stillwell.detectors.learned.expectations import Scales
from stillwell_sim.plants.epanet.engine import Orders
from stillwell_sim.plants.epanet.hydraulics import Hydraulics
from stillwell_sim.plants.epanet.meters import Instruments, meter, usual_meters
from stillwell_sim.plants.plant import Random
from stillwell_training.fit.expectations import scales_of
from stillwell_training.history.cleaning import Cleaned, simulated
from stillwell_training.lessons import lies
from stillwell_training.lessons.episodes import log_uniform
from stillwell_training.lessons.troubles import Lesson

HISTORY, LATER, SETTLING = (2000, 6000), 6000, 200  # samples
SEASON, EPISODE = 1500, 300  # samples between changes of the town's life, and between events
EVENTS = {"lie": 0.55, "concealed": 0.15, "burst": 0.08, "trip": 0.14, "none": 0.08}


def _diameter(flow: float, speed: float) -> float:
    """In millimetres, from litres and metres a second."""
    return float(1000 * np.sqrt(4 * flow / 1000 / np.pi / speed))


def _zone(
    name: str, head: float, demand: float, supplied: float, source: str, lift: float, rng: Random
) -> Iterator[tuple[str, str]]:
    """The lines of a looped pressure zone, with its tanks and the station that fills them, each with its section."""
    places = rng.uniform(0, 2000, (int(rng.integers(5, 14)), 2))
    distances, width = squareform(pdist(places)), _diameter(1.6 * supplied, rng.uniform(0.6, 1.3))
    joined = (minimum_spanning_tree(distances).toarray() > 0) | np.triu(distances < rng.uniform(400, 900), 1)
    for k, share in enumerate(rng.dirichlet(np.ones(len(places)))):
        yield "JUNCTIONS", f"{name}{k} {head - rng.uniform(25, 55)} {demand * share}"
        yield "COORDINATES", f"{name}{k} {places[k, 0]} {places[k, 1]}"
    for a, b in zip(*joined.nonzero(), strict=True):
        yield "PIPES", f"{name}{a}-{b} {name}{a} {name}{b} {distances[a, b] + 20} {width * rng.uniform(0.7, 1.1)} 120"

    depth, tanks = rng.uniform(4, 10), int(rng.choice([1, 1, 2, 3]))
    high = depth * rng.uniform(0.7, 0.95)
    low = high * rng.uniform(0.35, 0.9)
    area = supplied * 3.6 * log_uniform(rng, 3, 16) / (high - low) / tanks
    for k in range(tanks):
        top, across = depth * (rng.uniform(0.85, 1.3) if k else 1), np.sqrt(4 * area * rng.uniform(0.6, 1.5) / np.pi)
        bottom = low * rng.uniform(0, 0.9) if k else 0
        yield "TANKS", f"{name}T{k} {head} {min(low, top)} {bottom} {top} {across}"
        riser = f"{log_uniform(rng, 30, 1500)} {width} 120"
        yield "PIPES", f"{name}R{k} {name}{rng.integers(1, len(places))} {name}T{k} {riser}"

    pumps = int(rng.choice([1, 1, 2, 3]))
    flow = supplied * (rng.uniform(1.4, 2.2) if pumps == 1 else rng.uniform(0.8, 1.7))
    yield "JUNCTIONS", f"{name}in {head - lift - 5} 0"
    yield "PIPES", f"{name}suction {source} {name}in {log_uniform(rng, 20, 600)} {width} 120"
    for k in range(pumps + (rng.random() < 0.4)):  # the last may be a standby that never runs
        lag = 0.2 * k * (high - low) if k < pumps else min(0.7 * low, 2 * (high - low))
        yield "CURVES", f"{name}C{k} {flow * rng.uniform(0.85, 1.15)} {lift + depth / 2 + 4}"
        yield "PUMPS", f"{name}P{k} {name}in {name}0 HEAD {name}C{k}"
        yield "CONTROLS", f"LINK {name}P{k} OPEN IF NODE {name}T0 BELOW {low - lag}"
        yield "CONTROLS", f"LINK {name}P{k} CLOSED IF NODE {name}T0 ABOVE {high - lag}"


def random_network(rng: Random) -> str:
    """An EPANET file. Each zone is pumped from a well, or from an earlier zone."""
    count = int(rng.integers(1, 6))
    parents = [int(rng.integers(-1, k)) for k in range(count)]
    demands, lifts = log_uniform(rng, 8, 120, count) / (1 + np.arange(count)), rng.uniform(20, 70, count)
    supplied, heads = demands.copy(), np.zeros(count)
    for k in reversed(range(count)):
        if parents[k] >= 0:
            supplied[parents[k]] += supplied[k]
    lines = [("OPTIONS", "Units LPS")]
    for k, parent in enumerate(parents):
        heads[k] = lifts[k] + (heads[parent] + 3 if parent >= 0 else 100)
        if parent < 0:
            lines.append(("RESERVOIRS", f"well{k} 100"))
        source = f"z{parent}n{rng.integers(1, 5)}" if parent >= 0 else f"well{k}"
        lines += _zone(f"z{k}n", heads[k], demands[k], supplied[k], source, lifts[k], rng)
    order = "JUNCTIONS", "RESERVOIRS", "TANKS", "PIPES", "CURVES", "PUMPS", "CONTROLS", "OPTIONS", "COORDINATES"
    return "".join(f"[{part}]\n" + "".join(f"{x}\n" for its, x in lines if its == part) for part in order) + "[END]\n"


class _Town:
    def __init__(self, folder: Path, period_s: int, rng: Random) -> None:
        self._rng, self._hydraulics = rng, Hydraulics(random_network(rng), folder)
        self._network = network = self._hydraulics.network
        usual = usual_meters(network)
        junctions = [k for k, node in enumerate(network.nodes) if node.kind == "junction"]
        more = [
            meter(network, "pressure", int(k)) for k in rng.choice(junctions, rng.integers(len(junctions) // 5 + 1))
        ]
        shares = {"level": 1, "status": rng.choice([1, 1, 1, 0.3]), "flow": rng.uniform(0.6, 1), "pressure": 0.85}
        meters = [each for each in dict.fromkeys(more + usual) if rng.random() < shares[each.measures]]
        self.meters = sorted(meters, key=lambda each: each.measures == "status")
        self._instruments = Instruments(self.meters, rng)
        self._hydraulics.start(self.meters, period_s, [int(rng.integers(2**32))], 1, 1)
        self._pumps = [k for k, link in enumerate(network.links) if link.kind == "pump"]
        self._levels = [k for k, each in enumerate(self.meters) if each.measures == "level"]

    def honest(self, count: int) -> Floats:
        return self._instruments.read(self._hydraulics.run(count, Orders()))

    def _season(self) -> Orders:
        rng, tanks = self._rng, [self.meters[k].index for k in self._levels]
        shift = rng.uniform(-1, 0.3) * (rng.random() < 0.4)
        wear = {pump: rng.uniform(0.985, 1) for pump in self._pumps} if rng.random() < 0.4 else {}
        return Orders({(False, tank): shift for tank in tanks}, speeds=wear, demand=rng.uniform(0.7, 1.35))

    def _event(self, scales: Scales, start: int, end: int) -> tuple[Orders, list[lies.Forgery]]:
        """What is done to the town for a while, and what is forged meanwhile."""
        rng, network = self._rng, self._network
        kind, level = rng.choice(list(EVENTS), p=list(EVENTS.values())), int(rng.choice(self._levels))
        worked = [link for tank, link in network.controls if tank == self.meters[level].index]
        along = [k for k, each in enumerate(self.meters) if each.on_link and each.index in worked]
        if kind == "burst":
            node = rng.choice([k for k, node in enumerate(network.nodes) if node.demand > 0])
            return Orders(bursts={int(node): rng.uniform(2, 8) * network.nodes[node].demand}), []
        if kind == "trip":
            return Orders(forced={int(rng.choice(self._pumps)): rng.random() < 0.3}), []
        if kind == "none":
            return Orders(), []
        if kind == "lie":
            tags = [level, *along] if rng.random() < 0.3 else [level]
            return Orders(), [lies.forge(scales, np.array(tags), start, end, rng)]
        hidden = [level, *rng.permutation(along)[: rng.integers(len(along) + 1)].tolist()]
        forced = {int(link): rng.random() < 0.5 for link in worked[:1]}
        return Orders(forced=forced), [lies.forge(scales, np.array(hidden), start, end, rng)]

    def live(self, scales: Scales) -> Lesson:
        lesson, rng = Lesson.of(np.zeros((LATER, len(self.meters)))), self._rng
        steps, false = scales.resolution * scales.span, np.zeros(len(self.meters))
        season = following = Orders()
        for t in range(LATER):
            if t % SEASON == 0:
                following = self._season()
                season = Orders(following.shifts, speeds=following.speeds, demand=season.demand)
            season.demand += (following.demand - season.demand) / 100
            if t % EPISODE == 0:
                start = t + int(rng.integers(EPISODE // 4, EPISODE // 2))
                end = min(start + int(rng.integers(lies.LENGTHS[0], EPISODE // 2)), LATER)
                event, forgeries = self._event(scales, start, end)
            shifts = {(False, self.meters[k].index): -false[k] for k in self._levels}
            shifts = {place: shift + season.shifts.get(place, 0) for place, shift in shifts.items()}
            now = event if start <= t < end else Orders()
            reply = self._hydraulics.step(Orders(shifts, now.forced, season.speeds, now.bursts, season.demand))
            lesson.told[t] = lesson.honest[t] = self._instruments.read(reply.values)
            for each in forgeries if start <= t < end else ():
                lesson.told[t, each.tags] = lies.told_by(each, lesson.honest, np.array([t]), steps)[0]
                lesson.lying[t, each.tags] = True
            false = lesson.told[t] - lesson.honest[t]
        return lesson


def random_town(rng: Random) -> tuple[Cleaned, Lesson]:
    """Its honest history, and a later life. Raises ValueError if its hydraulics do not converge."""
    period_s, count = int(rng.choice([300, 600, 900, 900, 1800, 3600])), int(rng.integers(*HISTORY))
    with tempfile.TemporaryDirectory() as folder:
        town = _Town(Path(folder), period_s, rng)
        values = town.honest(SETTLING + count)[SETTLING:]
        statuses = sum(each.measures == "status" for each in town.meters)
        history = simulated(values, period_s, statuses, np.full(len(town.meters), 0.01))
        return history, town.live(scales_of(history))
