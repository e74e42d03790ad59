"""A learned plant as JSON: the model file's format 2."""

from dataclasses import asdict, replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from stillwell.detectors.learned.relations import LearnedModel
from stillwell.detectors.learned.terms import Band, Brim, Factor, Form, Noise, Relation, Switch
from stillwell.files.access import Strict
from stillwell.storage.model_file import Matrix, Name, check_tags, covariance, listed, shaped

MOST_TAGS = 10_000
Tags = Annotated[list[Name], Field(max_length=MOST_TAGS)]
Index = Annotated[int, Field(ge=0)]  # into the sensors, the inputs and then the brims
Size = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
FactorFile = tuple[Form, Index, float]


class NoiseFile(Strict):
    white: Positive
    reading: Size
    coloured: Size
    pole: float = Field(ge=0, le=1)
    wander: Size
    offset: Size
    tail: Size
    resting: Positive
    by_input: dict[Index, float]
    by_size: float
    sizes: tuple[float, float]
    level: float
    switching: dict[Index, Size]


class RelationFile(Strict):
    target: FactorFile
    terms: list[tuple[FactorFile, FactorFile]]
    weights: list[float]
    gate: Index | None
    rest: float
    leverage: Matrix
    noise: NoiseFile
    floor: Positive
    lasting: float


class RelationsFile(Strict):
    format: Literal[2]
    period_s: float = Field(ge=1e-4)
    inputs: Tags
    sensors: Tags = Field(min_length=1)
    relations: list[RelationFile] = Field(min_length=1)
    correlations: list[Matrix]
    switches: list[tuple[Index, Index, float, float, float]]
    bands: list[tuple[Index, float, float]]
    brims: list[tuple[Index, float, Literal[-1, 1]]]
    unseen: list[tuple[Index, Literal[0, 1], Index, Literal[0, 1]]]
    typical: list[float]
    spans: list[Size]
    extremes: Matrix
    floors: list[Positive]
    gradual_floors: list[Positive | None]
    noise: list[Positive]
    critical: list[bool]
    units: dict[str, str]
    ranges: dict[str, tuple[float | None, float | None]]
    statuses: dict[str, tuple[float, float]]
    totalizers: tuple[str, ...] = ()
    zones: tuple[tuple[Index, ...], ...] = ()


def relations_json(model: LearnedModel) -> str:
    fields = listed({name: getattr(model, name) for name in RelationsFile.model_fields if name != "format"})
    fields["relations"] = [listed(asdict(relation)) for relation in model.relations]
    fields["correlations"] = [block.tolist() for block in model.correlations]
    fields["gradual_floors"] = [floor if np.isfinite(floor) else None for floor in model.gradual_floors.tolist()]
    return RelationsFile.model_validate({"format": 2} | fields).model_dump_json()


def _relation(file: RelationFile) -> Relation:
    count = len(file.terms)
    return Relation(
        Factor(*file.target),
        tuple((Factor(*first), Factor(*second)) for first, second in file.terms),
        shaped("weights", file.weights, (count,), "terms"),
        file.gate,
        file.rest,
        shaped("leverage", file.leverage, (count, count), "terms x terms"),
        Noise(**dict(file.noise)),
        file.floor,
        file.lasting,
    )


def learned_model(file: RelationsFile) -> LearnedModel:
    """Raises ValueError if its parts do not fit together."""
    check_tags(file.sensors, file.inputs, file.sensors, file.units, file.ranges, file.statuses)
    m, count, r = len(file.sensors), len(file.sensors) + len(file.inputs), len(file.relations)
    model = LearnedModel(
        file.period_s,
        tuple(file.sensors),
        tuple(file.inputs),
        tuple(file.sensors),
        relations=tuple(map(_relation, file.relations)),
        correlations=tuple(
            covariance("correlations", shaped("correlations", block, (len(block),) * 2, "square"), -1e-9)
            for block in file.correlations
        ),
        switches=tuple(Switch(*each) for each in file.switches),
        bands=tuple(Band(*each) for each in file.bands),
        brims=tuple(Brim(*each) for each in file.brims),
        unseen=np.array(file.unseen, np.intp).reshape(-1, 4),
        typical=shaped("typical", file.typical, (count,), "tags"),
        spans=shaped("spans", file.spans, (count,), "tags"),
        extremes=shaped("extremes", file.extremes, (2, m), "2 x sensors"),
        floors=shaped("floors", file.floors, (m,), "sensors"),
        gradual_floors=shaped("gradual_floors", file.gradual_floors, (m,), "sensors"),
        noise=shaped("noise", file.noise, (m,), "sensors"),
        critical=shaped("critical", file.critical, (m,), "sensors") > 0,
        units=file.units,
        ranges=file.ranges,
        statuses=file.statuses,
        totalizers=file.totalizers,
        zones=file.zones,
    )
    if sum(map(len, file.correlations)) != r:
        raise ValueError("correlations: must have a row for each relation")
    if file.zones and sorted(tag for zone in file.zones for tag in zone) != list(range(count)):
        raise ValueError("zones: must have each tag once")
    sensors = [each.target.tag for each in model.relations]
    sensors += [each.sensor for rules in (model.switches, model.bands, model.brims) for each in rules]
    tags = [tag for each in model.relations for tag in (*each.tags, *each.noise.by_input, *each.noise.switching)]
    tags += [each.status + len(model.brims) for each in model.switches] + model.unseen[:, ::2].ravel().tolist()
    if max(sensors) >= m or max(tags) >= count + len(model.brims):
        raise ValueError("refers to a tag that it does not list")
    return replace(model, gradual_floors=np.nan_to_num(model.gradual_floors, nan=np.inf))
