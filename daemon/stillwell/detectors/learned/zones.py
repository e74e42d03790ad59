"""A large plant's relations are sparse, so it is judged a zone at a time.

A zone has every relation in which one of its own tags appears, and so sees all the evidence about those, also at its
edge. It borrows the other tags of these relations, with their own lasting ones, to tell when those lie.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from stillwell.core.model import Indices, Mask, Model
from stillwell.detectors.given import priors
from stillwell.detectors.learned.relations import LearnedModel
from stillwell.detectors.learned.terms import Factor, Relation


class Zone(NamedTuple):
    model: Model
    tags: Indices  # the plant's number for each of its tags
    own: Mask  # those for which it answers


def renumbered(relation: Relation, places: Mapping[int, int]) -> Relation:
    def moved(factor: Factor) -> Factor:
        return Factor(factor.form, places[factor.tag], factor.centre) if factor.form else factor

    by_input, switching = (
        {places[tag]: value for tag, value in each.items()}
        for each in (relation.noise.by_input, relation.noise.switching)
    )
    return replace(
        relation,
        target=moved(relation.target),
        terms=tuple((moved(first), moved(second)) for first, second in relation.terms),
        gate=None if relation.gate is None else places[relation.gate],
        noise=replace(relation.noise, by_input=by_input, switching=switching),
    )


def _cut(model: LearnedModel, own: set[int]) -> Zone:
    count, m = len(model.tags), len(model.sensors)
    touching = {k for tag in own for k in model.ties[tag]}
    borrowed = {tag for k in touching for tag in model.involved(k)}
    lasting = {k for tag in borrowed for k in model.ties[tag] if model.relations[k].lasting > priors.LIE}
    chosen = sorted(touching | {k for k in lasting if model.relations[k].target.tag in borrowed})
    relations = [model.relations[k] for k in chosen]
    switches = [each for each in model.switches if each.status in own or each.sensor in own]
    used = own | {tag for each in relations for tag in (*each.tags, *each.noise.by_input, *each.noise.switching)}
    used |= {tag for each in switches for tag in (each.status, each.sensor)}
    brims = {k: brim for k, brim in enumerate(model.brims, count) if k in used or brim.sensor in own}
    tags = np.array(sorted({tag for tag in used if tag < count} | {brim.sensor for brim in brims.values()}))
    places, sensors = {tag: k for k, tag in enumerate([*tags.tolist(), *brims])}, tags[tags < m]
    names, unseen = (
        [model.tags[tag] for tag in tags],
        model.unseen[np.isin(model.unseen[:, ::2], list(places)).all(axis=1)],
    )
    unseen[:, ::2] = np.reshape([places[tag] for tag in unseen[:, ::2].ravel().tolist()], (-1, 2))
    starts = np.cumsum([0, *map(len, model.correlations)])
    rows = (np.array(chosen[a:b], np.intp) for a, b in pairwise(np.searchsorted(chosen, starts)))
    blocks = zip(model.correlations, rows, starts, strict=False)
    part = LearnedModel(
        model.period_s,
        tuple(names[: len(sensors)]),
        tuple(names[len(sensors) :]),
        tuple(names[: len(sensors)]),
        relations=tuple(renumbered(each, places) for each in relations),
        correlations=tuple(block[np.ix_(its - start, its - start)] for block, its, start in blocks if len(its)),
        switches=tuple(x._replace(status=places[x.status], sensor=places[x.sensor]) for x in switches),
        bands=tuple(x._replace(sensor=places[x.sensor]) for x in model.bands if x.sensor in places),
        brims=tuple(x._replace(sensor=places[x.sensor]) for x in brims.values()),
        unseen=unseen,
        typical=model.typical[tags],
        spans=model.spans[tags],
        extremes=model.extremes[:, sensors],
        floors=model.floors[sensors],
        gradual_floors=model.gradual_floors[sensors],
        noise=model.noise[sensors],
        critical=model.critical[sensors],
        units={name: model.units[name] for name in names if name in model.units},
        ranges={name: model.ranges[name] for name in names if name in model.ranges},
        statuses={name: model.statuses[name] for name in names if name in model.statuses},
    )
    return Zone(part, tags, np.isin(tags, list(own)))


@lru_cache(1)
def zones_of(model: Model) -> tuple[Zone, ...]:
    """A plant that has none is one zone."""
    if not (isinstance(model, LearnedModel) and model.zones):
        return (Zone(model, np.arange(len(model.tags)), np.ones(len(model.tags), bool)),)
    return tuple(_cut(model, set(tags)) for tags in model.zones)
