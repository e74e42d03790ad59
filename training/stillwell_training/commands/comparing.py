"""What a new bundle changes: its relations and rules, each sensor's protection, and the alarms on given readings."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stillwell.commands.replay import judge
from stillwell.core.model import Floats, Model
from stillwell.core.values import ATTACK_ALARMS
from stillwell.detectors.learned.drift import drifting, medians, relation_errors
from stillwell.detectors.learned.equations import amount, equation, rule
from stillwell.detectors.learned.relations import LearnedModel
from stillwell.errors import listing
from stillwell.exports.grid import History
from stillwell.files.tables import columns
from stillwell.reports.stretches import Stretch, Stretches
from stillwell.storage.bundle import RELATIONS, Bundle
from stillwell.storage.detectors import load_detector
from stillwell.storage.learned_from import LearnedFrom, read_learned_from
from stillwell.storage.relations_file import learned_model
from stillwell.units import DAY_S
from stillwell.wire.messages import minute

FIRST = "first-relations.json"  # of the site's first learned bundle, which every later one carries
LATELY_S, STEP_S = (
    14 * DAY_S,
    2 * DAY_S,
)  # the end of a history that shows the plant as it is; either side of a change
WORTH_SAYING, RULE_MOVED = 1.5, 0.02  # the ratio of two bounds; a share of a level's span
CREPT = 0.02  # share of its span from which a sensor's creep is reported


def first_relations(bundle: Bundle) -> bytes | None:
    return bundle.file(FIRST) or bundle.file(RELATIONS)


def _lately(model: Model, history: LearnedFrom) -> slice:
    """The last rows, since the last change."""
    since = int(np.searchsorted(history.times, history.changes.max(initial=-np.inf)))
    return slice(max(since, len(history.times) - model.samples(LATELY_S, 200, len(history.times) // 4)), None)


def _moved(what: str, was: str, now: str) -> str:
    return f"{what}\n      was  {was}\n      now  {now}"


def _relations(old: LearnedModel, new: LearnedModel, history: LearnedFrom | None) -> Iterator[str]:
    before, after = ({model.tags[each.target.tag]: each for each in model.relations} for model in (old, new))
    shifts = (
        medians(relation_errors(old, history.columns(old.tags)[_lately(old, history)]))
        if history
        else np.zeros(len(before))
    )
    retied = []
    for (tag, was), shift in zip(before.items(), shifts.tolist(), strict=True):
        if tag not in after:
            yield f"{tag} has no relation any more."
        elif abs(shift) > was.floor / 2:
            yield _moved(
                f"{tag} has moved by {amount(old, tag, shift)}.", equation(old, was), equation(new, after[tag])
            )
        elif {old.tags[k] for k in was.tags if k < len(old.tags)} != {
            new.tags[k] for k in after[tag].tags if k < len(new.tags)
        }:
            retied.append(tag)
    yield from (f"{tag} is new: {equation(new, each)}" for tag, each in after.items() if tag not in before)
    if retied:
        yield f"These have not moved, but are now told from other tags: {listing(retied, 20)}."


def _rules(old: LearnedModel, new: LearnedModel) -> Iterator[str]:
    before, after = ({model.tags[each.status]: each for each in model.switches} for model in (old, new))
    for status in before | after:
        was, now = before.get(status), after.get(status)
        if not (was and now):
            yield f"Gone: {rule(old, was)}." if was else f"New: {rule(new, after[status])}."
        elif old.tags[was.sensor] != new.tags[now.sensor] or (
            max(abs(was.low - now.low), abs(was.high - now.high)) > RULE_MOVED * old.spans[was.sensor]
        ):
            yield _moved(f"{status} has moved.", rule(old, was), rule(new, now))


def _protection(old: Bundle, new: Bundle) -> Iterator[str]:
    bounds: list[Any] = [
        each.manifest.measured.get("protection", {}) if each.manifest.format > 1 else None for each in (old, new)
    ]
    if None in bounds:
        yield "A bundle from the first version states no bounds."
        return
    before, after = ({tag: bound for tag, bound in each.items() if bound is not None} for each in bounds)
    yield f"{len(before)} sensors were checked, and {len(after)} are now."
    for text, tags in (("No longer checked", before.keys() - after), ("Newly checked", after.keys() - before)):
        yield from [f"{text}: {listing(sorted(tags), 30)}."] if tags else []
    for tag in sorted(before.keys() & after, key=lambda tag: before[tag] / after[tag]):
        if not 1 / WORTH_SAYING < after[tag] / before[tag] < WORTH_SAYING:
            way = "Fell" if after[tag] > before[tag] else "Rose"
            was, now = amount(old.model, tag, before[tag]), amount(new.model, tag, after[tag])
            yield f"{way}: {tag} was checked to {was}, and is now to {now}."


def _less_steps(model: Model, history: LearnedFrom, errors: Floats) -> Floats:
    """A change of the plant moves a relation at once. What is left has crept."""
    side, errors = model.samples(STEP_S, 24, 2000), errors.copy()
    for row in np.searchsorted(history.times, history.changes).tolist():
        if 0 < row < len(errors):
            errors[row:] -= np.nan_to_num(medians(errors[row : row + side]) - medians(errors[max(row - side, 0) : row]))
    return errors


def _creep(first: LearnedModel, history: LearnedFrom) -> Iterator[str]:
    rows = _lately(first, history._replace(changes=np.empty(0)))
    for drift, _ in drifting(first, history.columns(first.tags), lambda x: _less_steps(first, history, x)[rows]):
        tag, share = first.sensors[drift.sensor], abs(drift.size) / first.spans[drift.sensor]
        others = drift.others(first)
        if share > CREPT:
            way = f"{amount(first, tag, abs(drift.size))} {'above' if drift.size > 0 else 'below'}"
            yield (
                f"{tag} has crept to {way} its witnesses, which is {share:.0%} of its span. The new bundle takes some "
                "of that for normal, so check it by hand" + (f", and then {listing(others)}." if others else ".")
            )


def _incidents(bundle: Bundle, history: History) -> list[Stretch]:
    """Those with an attack alarm. A tag that the readings lack is missing."""
    values = columns(history.values, history.tags, bundle.model.tags)
    steps = columns(history.resolution, history.tags, bundle.model.tags, 0)
    incidents = Stretches(load_detector(bundle), traced=False)
    for verdict in judge(incidents.detector, replace(history, values=values, resolution=steps)):
        incidents.watch(
            verdict._replace(alarms=tuple(alarm for alarm in verdict.alarms if alarm.kind in ATTACK_ALARMS))
        )
    return incidents.found


def _alarms(old: Bundle, new: Bundle, history: History) -> Iterator[str]:
    before, after = _incidents(old, history), _incidents(new, history)
    start, end = minute(history.times[0]), minute(history.times[-1])
    yield f"From {start} to {end} there were {len(before)}, and are now {len(after)}."
    for word, these, others in (("Goes", before, after), ("Comes", after, before)):
        for each in these:
            if not any(other.start <= (each.end or np.inf) and each.start <= (other.end or np.inf) for other in others):
                where = listing(list(each.tags)) if each.tags else f"near {listing(list(each.near))}"
                yield f"{word}: {minute(each.start)}, {', '.join(each.kinds)}, {where}."


def compare(old: Bundle, new: Bundle, readings: Sequence[History]) -> str:
    history, parts = read_learned_from(new), dict[str, list[str]]()
    if isinstance(old.model, LearnedModel) and isinstance(new.model, LearnedModel):
        parts["Relations"] = list(_relations(old.model, new.model, history))
        parts["Switching rules"] = list(_rules(old.model, new.model))
    parts["Protection"] = list(_protection(old, new))
    if history and (first := new.file(FIRST) or first_relations(old)):
        parts["Creep since the first bundle"] = list(_creep(learned_model(first), history))
    if readings:
        parts["Incidents"] = [line for each in readings for line in _alarms(old, new, each)]
    return "\n".join(
        f"{title}\n" + "\n".join(f"  {line}" for line in lines or ["None."]) for title, lines in parts.items()
    )
