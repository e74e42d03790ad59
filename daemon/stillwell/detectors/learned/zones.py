"""A large plant's relations are sparse, so they are learned, and searched for drift, a zone at a time.

A zone has every relation in which one of its own tags appears, and so sees all the evidence about those, also at its
edge. It borrows the other tags of these relations, with their own tight ones, to tell when those drift.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from stillwell.core.model import Indices, Mask, Model
from stillwell.detectors.learned.relations import LearnedModel
from stillwell.detectors.learned.terms import Factor, Relation


class Zone(NamedTuple):
    model: Model
    tags: Indices  # the plant's number for each of its tags
    own: Mask  # those for which it answers


def renumbered(relation: Relation, places: Mapping[int, int]) -> Relation:
    def moved(factor: Factor) -> Factor:
        return Factor(factor.form, places[factor.tag], factor.centre) if factor.form else factor

    return replace(
        relation,
        target=moved(relation.target),
        terms=tuple((moved(first), moved(second)) for first, second in relation.terms),
        gate=None if relation.gate is None else places[relation.gate],
    )


def _cut(model: LearnedModel, own: set[int]) -> Zone:
    count, m = len(model.tags), len(model.sensors)
    touching = {k for tag in own for k in model.ties[tag]}
    borrowed = {tag for k in touching for tag in model.involved(k)}
    tight = {k for tag in borrowed for k in model.ties[tag] if model.relations[k].is_tight}
    chosen = sorted(touching | {k for k in tight if model.relations[k].target.tag in borrowed})
    relations = [model.relations[k] for k in chosen]
    switches = [each for each in model.switches if each.status in own or each.sensor in own]
    used = own | {tag for each in relations for tag in each.tags}
    used |= {tag for each in switches for tag in (each.status, each.sensor)}
    brims = {k: brim for k, brim in enumerate(model.brims, count) if k in used or brim.sensor in own}
    tags = np.array(sorted({tag for tag in used if tag < count} | {brim.sensor for brim in brims.values()}))
    places, sensors = {tag: k for k, tag in enumerate([*tags.tolist(), *brims])}, tags[tags < m]
    names = [model.tags[tag] for tag in tags]
    part = LearnedModel(
        model.period_s,
        tuple(names[: len(sensors)]),
        tuple(names[len(sensors) :]),
        tuple(names[: len(sensors)]),
        relations=tuple(renumbered(each, places) for each in relations),
        switches=tuple(x._replace(status=places[x.status], sensor=places[x.sensor]) for x in switches),
        bands=tuple(x._replace(sensor=places[x.sensor]) for x in model.bands if x.sensor in places),
        brims=tuple(x._replace(sensor=places[x.sensor]) for x in brims.values()),
        typical=model.typical[tags],
        spans=model.spans[tags],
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
