"""Whether a bundle is ready to run, and what would help it most."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from stillwell.core.model import Model
from stillwell.detectors.learned.relations import LearnedModel
from stillwell.errors import listing
from stillwell.units import DAY_S, MONTH_S, WEEK_S
from stillwell.wire.messages import duration, plain
from stillwell_training.history.cleaning import Cleaned
from stillwell_training.history.roles import may_be_setting

MOST_ALARMS, MOST_IN_ALARM = 4.3, 0.02  # a month, as an operator bears about one a week; the share of the time
ENOUGH_S, YEAR_S = 8 * WEEK_S, 300 * DAY_S


def _unchecked(measured: Mapping[str, Any]) -> list[str]:
    return [tag for tag, bound in measured["protection"].items() if bound is None]


def critical_tags(model: Model) -> set[str]:
    return set(np.array(model.sensors)[model.critical]) if isinstance(model, LearnedModel) else set()


def obstacles(model: Model, measured: Mapping[str, Any]) -> Iterator[str]:
    """Each is a reason not to rely on it."""
    alarms, unchecked, critical = measured["false_alarms"], _unchecked(measured), critical_tags(model)
    if len(unchecked) == len(model.sensors):
        yield "no sensor is checked by the others"
    elif exposed := [tag for tag in unchecked if tag in critical]:
        yield f"nothing checks {listing(exposed)}, which you marked critical"
    if alarms["share_in_alarm"] > MOST_IN_ALARM:
        yield f"it was in alarm for {alarms['share_in_alarm']:.0%} of an honest stretch"
    elif alarms["per_month"][0] > MOST_ALARMS:
        yield "it raises more than one false alarm a week"


def decision(model: Model, measured: Mapping[str, Any]) -> str:
    if reasons := list(obstacles(model, measured)):
        return f"Not ready: {', and '.join(reasons)}."
    if measured["false_alarms"]["per_month"][1] > 2 * MOST_ALARMS:
        return (
            "Ready for a trial, with an engineer taking its alarms: the test was too short to show that they are rare."
        )
    return "Ready to run."


def false_alarms(measured: Mapping[str, Any]) -> str:
    alarms = measured["false_alarms"]
    count, seconds, (low, high) = alarms["held_out_alarms"], alarms["held_out_seconds"], alarms["per_month"]
    tried, zones = alarms.get("zones", (1, 1))
    rates = round(low, 2), high, count * MONTH_S / seconds * zones / tried
    low, high, usual = (plain(float(f"{rate:.2g}")) for rate in rates)
    expect = f"about {usual} false alarms a month ({low} to {high})" if count else f"under {high} false alarms a month"
    return (
        f"Expect {expect}, with 95% confidence. On {duration(seconds)} of honest data that it had not seen, it raised "
        f"{count}, and was in alarm {alarms['share_in_alarm']:.1%} of the time."
    ) + f" That count is from {tried} of its {zones} zones, and the rest is scaled to all." * bool(tried < zones)


def remedies(model: Model, measured: Mapping[str, Any], history: Cleaned | None) -> Iterator[str]:
    """From the one that should help most."""
    unchecked, critical = _unchecked(measured), critical_tags(model)
    witness = "export the flows into and out of it, the pressures beside it, or a second instrument"
    if exposed := [tag for tag in unchecked if tag in critical]:
        yield f"Give {listing(exposed)} a witness: {witness}."
    if history and isinstance(model, LearnedModel):
        values = dict(zip(history.tags, history.values.T, strict=True))
        if measured["false_alarms"]["held_out_alarms"]:
            yield "Replay the last quarter with --report. If an alarm there was a real event, --exclude it."
        if history.seconds < ENOUGH_S:
            yield f"Export more history. This has {duration(history.seconds)}, and a plant needs about eight weeks."
        if settings := [tag for tag in model.sensors if may_be_setting(tag, values[tag])]:
            yield f"If {listing(settings)} are speeds, positions or set-points, give them the role input in --tags."
        if idle := [tag for tag, span in zip(model.tags, model.spans, strict=True) if not span]:
            yield f"Add a time in which {listing(idle)} moved. Checks near them are weaker when they first do."
        unchecked = [tag for tag in unchecked if tag not in idle]
    if others := [tag for tag in unchecked if tag not in critical]:
        yield f"Nothing checks {listing(others)}. For any that matters, {witness}."
    if history and isinstance(model, LearnedModel):
        if gappy := [tag for tag, column in values.items() if np.isnan(column).mean() > 0.05]:
            yield f"Find why {listing(gappy)} have gaps. A tag vouches for no other while it is missing."
        if not critical:
            yield "Mark the tags that matter as critical in --tags, so that the overall quality is about those."
        if history.seconds < YEAR_S and not all(each.is_tight for each in model.relations):
            yield "Learn again when there is a year of history, which shows what the seasons leave unchanged."
    yield "Rehearse an attack on your own tags with stillwell bench, and see that its alarm reaches the right people."
