"""Finds a large plant's zones, and joins the models that were learned for them into one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from stillwell.core.model import Floats, Indices
from stillwell.detectors.learned.relations import LearnedModel
from stillwell.detectors.learned.terms import Brim, Switch
from stillwell.detectors.learned.zones import renumbered
from stillwell.units import DAY_S
from stillwell_training.history.cleaning import Cleaned

MOST_OWN, MOST_BORROWED = 32, 12  # tags of a zone
STRAYS = 3  # so few tags may join a zone that is full, up to half as many again, and are not left without witnesses
NEIGHBOURS, CHANCE = 6, 4.0  # of a tag, that are kept; standard deviations of a correlation that are put down to chance
SCALES = (1, 4, 12)  # samples over which changes are taken
MOST_ROWS, CHUNK = 2000, 500


class Pool(NamedTuple):
    """The tags among which a zone's relations are searched for."""

    tags: Indices
    turn: Indices  # 0 for its own, and less or more for one of an earlier or a later zone


def _surprises(values: Floats, times: Floats) -> Floats:
    """(tags, rows), each of length 1: the changes, less what the hour of the day and the change before foretold.

    Far parts of a plant share the first, and any two trends agree by chance.
    """
    changes, hours = np.nan_to_num(np.diff(values, axis=0).astype(np.float32)).T, times[1:] // 3600 % 24
    for hour in np.unique(hours) if np.ptp(times) > 3 * DAY_S else ():
        changes[:, hours == hour] -= changes[:, hours == hour].mean(axis=1, keepdims=True)
    poles = np.vecdot(changes[:, 1:], changes[:, :-1]) / (np.vecdot(changes, changes) + 1e-30)
    left = changes[:, 1:] - poles.clip(min=0)[:, None] * changes[:, :-1]
    return np.ascontiguousarray(left / (np.linalg.norm(left, axis=1, keepdims=True) + 1e-30))


def _ties(values: Floats, times: Floats) -> list[tuple[int, int]]:
    """Pairs of tags that move together, or one after the other as a level does its flows. The closest are first."""
    found: list[tuple[float, int, int]] = []
    for moves in (_surprises(values[::scale][-MOST_ROWS:], times[::scale][-MOST_ROWS:]) for scale in SCALES):
        for start in range(0, len(moves), CHUNK):
            these = moves[start : start + CHUNK]
            closeness = np.maximum(np.abs(these @ moves.T), np.abs(these[:, 1:] @ moves[:, :-1].T))
            closeness -= CHANCE / moves.shape[1] ** 0.5
            np.fill_diagonal(closeness[:, start:], 0)
            for k, others in enumerate(np.argpartition(-closeness, NEIGHBOURS, axis=1)[:, :NEIGHBOURS].tolist()):
                found += [(-closeness[k, other], start + k, other) for other in others if closeness[k, other] > 0]
    return [(first, second) for _, first, second in sorted(found)]


def find_zones(history: Cleaned) -> list[Pool]:
    """The closest tags are joined first, while they fit in a zone. Each zone then borrows the closest of the rest."""
    values, ties, groups = history.values, _ties(history.values, history.times), DisjointSet(range(len(history.tags)))
    for first, second in ties:
        sizes = groups.subset_size(first), groups.subset_size(second)
        if sum(sizes) <= MOST_OWN * (1.5 if min(sizes) <= STRAYS else 1):
            groups.merge(first, second)
    moving = set(
        np.flatnonzero((np.nanmax(values, axis=0) > np.nanmin(values, axis=0))[: len(history.sensors)]).tolist()
    )
    if not moving:
        raise ValueError("no sensor's reading varies, so there is nothing to learn")
    zones: list[set[int]] = []
    for group in sorted(groups.subsets(), key=lambda group: (not group & moving, -len(group))):
        smallest = min(zones, key=len, default=None)
        if smallest and (len(smallest) + len(group) <= MOST_OWN or not group & moving):
            smallest |= group
        else:
            zones.append(set(group))
    owner, borrowed = np.zeros(len(history.tags), np.intp), [dict[int, None]() for _ in zones]
    for number, zone in enumerate(zones):
        owner[list(zone)] = number
    for tag, other in (pair for tie in ties for pair in (tie, tie[::-1]) if owner[tie[0]] != owner[tie[1]]):
        borrowed[owner[tag]][other] = None
    pools = (np.array(sorted([*zone, *list(its)[:MOST_BORROWED]])) for zone, its in zip(zones, borrowed, strict=True))
    return [Pool(tags, owner[tags] - number) for number, tags in enumerate(pools)]


def joined(history: Cleaned, pools: Sequence[Pool], parts: Sequence[LearnedModel]) -> LearnedModel:
    """Each relation, rule and figure is that of the zone which owns its tag."""
    m, count = len(history.sensors), len(history.tags)
    typical, spans, noise = np.zeros(count), np.zeros(count), np.zeros(m)
    relations, bands, switches, brims = [], [], list[Switch](), dict[Brim, int]()
    for (tags, turn), part in zip(pools, parts, strict=True):
        places, own, sensors = dict(enumerate(tags.tolist())), turn == 0, tags[tags < m]
        for k, brim in enumerate(part.brims, len(tags)):
            places[k] = brims.setdefault(brim._replace(sensor=places[brim.sensor]), count + len(brims))
        relations += [renumbered(each, places) for each in part.relations if own[each.target.tag]]
        bands += [x._replace(sensor=places[x.sensor]) for x in part.bands if own[x.sensor]]
        switches += [
            x._replace(status=places[x.status], sensor=places[x.sensor]) for x in part.switches if own[x.status]
        ]
        typical[tags[own]], spans[tags[own]], its = part.typical[own], part.spans[own], own[: len(sensors)]
        noise[sensors[its]] = part.noise[its]
    return LearnedModel(
        history.period_s, history.sensors, history.inputs, history.sensors,
        relations=tuple(relations), switches=tuple(switches), bands=tuple(bands), brims=tuple(brims),
        typical=typical, spans=spans, noise=noise,
        critical=history.critical, zones=tuple(tuple(tags[turn == 0].tolist()) for tags, turn in pools),
        units=history.units, totalizers=history.totalizers, ranges=history.ranges, statuses=history.statuses,
    )  # fmt: skip
