"""A learned plant's relations and rules, as JSON."""

import json
from dataclasses import asdict
from typing import Annotated, Any, Literal

from pydantic import Field

from stillwell.detectors.learned.relations import LearnedModel
from stillwell.detectors.learned.terms import Band, Brim, Factor, Form, Relation, Switch
from stillwell.files.access import Strict
from stillwell.storage.model_file import Name, check_tags, listed, shaped

MOST_TAGS = 10_000
TIGHT_COST = 14  # nats, in format 2
Tags = Annotated[list[Name], Field(max_length=MOST_TAGS)]
Index = Annotated[int, Field(ge=0)]  # into the sensors, the inputs and then the brims
Size = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
FactorFile = tuple[Form, Index, float]


class RelationFile(Strict):
    target: FactorFile
    terms: list[tuple[FactorFile, FactorFile]]
    weights: list[float]
    gate: Index | None
    rest: float
    sd: Positive
    floor: Positive
    is_tight: bool


class RelationsFile(Strict):
    format: Literal[3]
    period_s: float = Field(ge=1e-4)
    inputs: Tags
    sensors: Tags = Field(min_length=1)
    relations: list[RelationFile] = Field(min_length=1)
    switches: list[tuple[Index, Index, float, float, float]]
    bands: list[tuple[Index, float, float]]
    brims: list[tuple[Index, float, Literal[-1, 1]]]
    typical: list[float]
    spans: list[Size]
    noise: list[Positive]
    critical: list[bool]
    units: dict[str, str]
    ranges: dict[str, tuple[float | None, float | None]]
    statuses: dict[str, tuple[float, float]]
    totalizers: tuple[str, ...] = ()
    zones: tuple[tuple[Index, ...], ...] = ()


def _migrated(file: dict[str, Any]) -> dict[str, Any]:
    """Format 2 also had a filter's noise model, and gave a relation's tightness as the cost of a change in it."""
    relations = []
    for each in file["relations"]:
        sd = (each["noise"]["white"] + each["noise"]["coloured"] + 2 * each["noise"]["reading"]) ** 0.5
        kept = {key: each[key] for key in RelationFile.model_fields.keys() & each}
        relations.append(kept | {"sd": sd, "is_tight": each["lasting"] > TIGHT_COST})
    return {key: file[key] for key in RelationsFile.model_fields.keys() & file} | {"format": 3, "relations": relations}


def relations_json(model: LearnedModel) -> str:
    fields = listed({name: getattr(model, name) for name in RelationsFile.model_fields if name != "format"})
    fields["relations"] = [listed(asdict(relation)) for relation in model.relations]
    return RelationsFile.model_validate({"format": 3} | fields).model_dump_json()


def _relation(file: RelationFile) -> Relation:
    terms = tuple((Factor(*first), Factor(*second)) for first, second in file.terms)
    weights = shaped("weights", file.weights, (len(terms),), "terms")
    return Relation(Factor(*file.target), terms, weights, file.gate, file.rest, file.sd, file.floor, file.is_tight)


def learned_model(content: bytes) -> LearnedModel:
    """From a file of any format. Raises ValueError if it is not one, or its parts do not fit together."""
    try:
        fields = json.loads(content)
        file = RelationsFile.model_validate(_migrated(fields) if fields["format"] == 2 else fields)
    except (LookupError, TypeError) as error:
        raise ValueError("not relations as `stillwell learn` writes them") from error
    check_tags(file.sensors, file.inputs, file.sensors, file.units, file.ranges, file.statuses)
    m, count = len(file.sensors), len(file.sensors) + len(file.inputs)
    model = LearnedModel(
        file.period_s,
        tuple(file.sensors),
        tuple(file.inputs),
        tuple(file.sensors),
        relations=tuple(map(_relation, file.relations)),
        switches=tuple(Switch(*each) for each in file.switches),
        bands=tuple(Band(*each) for each in file.bands),
        brims=tuple(Brim(*each) for each in file.brims),
        typical=shaped("typical", file.typical, (count,), "tags"),
        spans=shaped("spans", file.spans, (count,), "tags"),
        noise=shaped("noise", file.noise, (m,), "sensors"),
        critical=shaped("critical", file.critical, (m,), "sensors") > 0,
        units=file.units,
        ranges=file.ranges,
        statuses=file.statuses,
        totalizers=file.totalizers,
        zones=file.zones,
    )
    if file.zones and sorted(tag for zone in file.zones for tag in zone) != list(range(count)):
        raise ValueError("zones: must have each tag once")
    sensors = [each.target.tag for each in model.relations]
    sensors += [each.sensor for rules in (model.switches, model.bands, model.brims) for each in rules]
    tags = [tag for each in model.relations for tag in each.tags]
    tags += [each.status + len(model.brims) for each in model.switches]
    if max(sensors) >= m or max(tags) >= count + len(model.brims):
        raise ValueError("refers to a tag that it does not list")
    return model
