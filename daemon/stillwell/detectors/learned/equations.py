"""Relations and switching rules in words that an engineer can check."""

from stillwell.core.model import Model
from stillwell.detectors.learned.relations import LearnedModel
from stillwell.detectors.learned.terms import Band, Factor, Form, Relation, Switch
from stillwell.wire.messages import plain


def amount(model: Model, tag: str, size: float) -> str:
    return f"{plain(float(f'{size:.2g}'))} {model.units.get(tag, '')}".strip()


def name(model: LearnedModel, index: int) -> str:
    if index < len(model.tags):
        return model.tags[index]
    brim = model.brims[index - len(model.tags)]
    return f"[{model.tags[brim.sensor]} {'<' if brim.side > 0 else '>'} {plain(brim.level)}]"


def _factor(model: LearnedModel, factor: Factor) -> str:
    tag = name(model, factor.tag)
    text = {Form.BEFORE: f"previous({tag})", Form.CHANGE: f"change({tag})", Form.SQUARE: f"{tag}·|{tag}|"}.get(
        factor.form, tag
    )
    return f"({text} {'-' if factor.centre > 0 else '+'} {plain(abs(factor.centre), 5)})" if factor.centre else text


def equation(model: LearnedModel, relation: Relation) -> str:
    """A status counts as 0 or 1."""
    constant, parts = float(relation.weights[0]), []
    for (first, second), weight in zip(relation.terms[1:], relation.weights[1:].tolist(), strict=True):
        if not second.form:
            constant, first = constant - weight * first.centre, first._replace(centre=0)
        factors = " · ".join(_factor(model, factor) for factor in (first, second) if factor.form)
        parts.append(f"{'-' if weight < 0 else '+'} {plain(abs(weight))} {factors}")
    text = " ".join([f"{_factor(model, relation.target)} = {plain(constant, 5)}", *parts])
    return (
        text
        if relation.gate is None
        else f"{text} while {name(model, relation.gate)} is 1, and {relation.rest:g} if not"
    )


def rule(model: LearnedModel, switch: Switch) -> str:
    status, sensor = model.tags[switch.status], model.tags[switch.sensor]
    other, unit = sum(model.statuses[status]) - switch.low_value, f" {model.units.get(sensor, '')}".rstrip()
    return (
        f"{status} is {switch.low_value:g} whenever {sensor} is under {plain(switch.low)}{unit}, "
        f"and {other:g} whenever it is over {plain(switch.high)}{unit}"
    )


def limits(model: LearnedModel, band: Band) -> str:
    sensor = model.tags[band.sensor]
    return f"{sensor} stays between {plain(band.low)} and {plain(band.high)} {model.units.get(sensor, '')}".rstrip()
