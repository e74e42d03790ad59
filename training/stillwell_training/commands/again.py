"""What `stillwell learn --site` does: learn from the archive, less what nobody accepted, and the earlier history."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from stillwell.config.site import Site, read_site
from stillwell.config.tag_list import Meaning, read_meanings
from stillwell.core.model import Mask, Model
from stillwell.core.values import ATTACK_ALARMS
from stillwell.errors import BadInput
from stillwell.exports.grid import History
from stillwell.exports.options import Options
from stillwell.files.access import blaming
from stillwell.storage.archived import Past, read_past
from stillwell.storage.bundle import Bundle, read_bundle
from stillwell.storage.chunks import KINDS, MAINTAINED
from stillwell.storage.incident import Incident, read_incidents
from stillwell.storage.learned_from import read_learned_from
from stillwell.storage.logbook import Found, Period
from stillwell.storage.plan import PLAN
from stillwell.wire.messages import duration
from stillwell_training.commands.bundling import check_target, make_bundle, periods_of
from stillwell_training.commands.comparing import FIRST, compare, first_relations
from stillwell_training.commands.decision import critical_tags
from stillwell_training.commands.report import REPORT
from stillwell_training.history.cleaning import Cleaned, clean, most_rows, respelt, within
from stillwell_training.history.joining import first_until, joined, spaced
from stillwell_training.lessons.trials import affordable

COMPARED = 2000  # of the latest samples, on which both bundles are run


def _meanings(model: Model, tags: Sequence[str]) -> dict[str, Meaning]:
    """What the running bundle was told."""
    critical = critical_tags(model)
    return {
        tag: Meaning(
            role="input" if tag in model.inputs else "sensor",
            unit=model.units.get(tag),
            min=model.ranges.get(tag, (None, None))[0],
            max=model.ranges.get(tag, (None, None))[1],
            critical=tag in critical,
        )
        for tag in model.tags
        if tag in tags
    }


def _unaccepted(past: Past, incidents: Sequence[Incident]) -> Mask:
    """The archive's own alarms count too, in case the journal has lost them."""
    rows = np.asarray((past.flags & MAINTAINED).any(axis=1))
    for kind in ATTACK_ALARMS:
        its = [each for each in incidents if each.kind == kind]
        normal, others = (
            [each.period for each in its if (each.found == Found.NORMAL) == wanted] for wanted in (True, False)
        )
        rows |= within(past.times, others) | (past.alarms[:, KINDS.index(kind)] & ~within(past.times, normal))
    return rows


def _history(
    site: Site, bundle: Bundle, meanings: Mapping[str, Meaning], excluded: Sequence[Period], normal: Sequence[Period]
) -> tuple[Cleaned, list[str], History]:
    """With notes, and the archive as it is, to try bundles on. Raises ValueError if it cannot support a model."""
    tags, model = tuple(site.tags), bundle.model
    past, incidents = (
        read_past(site.state_dir, Period(), list(dict.fromkeys(tags + model.tags))),
        read_incidents(site.state_dir),
    )
    period_s, steps = past.layout.period_s, dict(zip(past.tags, past.resolution.tolist(), strict=True))
    earlier = read_learned_from(bundle) if model.period_s == period_s else None
    steps |= dict(zip(earlier.tags, earlier.resolution.tolist(), strict=True)) if earlier else {}
    resolution = np.array([steps.get(tag, 0) for tag in past.tags])
    past.readings[past.flags & MAINTAINED != 0] = np.nan
    whole, times = spaced(past.readings, past.course, past.steps)
    archived = History(past.tags, times, period_s, whole, resolution, (), ())

    past.readings[unaccepted := _unaccepted(past, incidents)] = np.nan
    values, times, kept = joined(past, earlier, most_rows(len(tags)))
    accepted = [each for each in incidents if each.kind in ATTACK_ALARMS and each.found == Found.NORMAL]
    left = [
        each
        for each in incidents
        if each.kind in ATTACK_ALARMS and each not in accepted and each.period.end > past.times.min()
    ]
    used, unused = (duration(np.count_nonzero(rows) * period_s) for rows in (~unaccepted, unaccepted))
    notes = [
        *past.skipped,
        f"The archive gives {used}, with {len(accepted)} incident(s) marked normal.",
        f"{unused} of maintenance and of {len(left)} other incident(s) are left out.",
        f"The running bundle adds {duration(kept * period_s)} of its own history."
        if earlier
        else "The running bundle holds no history, so any mode or season that the archive lacks is forgotten.",
    ]
    notes += [
        f"Incident {each.number} still stands. If the plant has changed for good, mark it normal and learn again."
        for each in left
        if each.period.end == np.inf and not each.finding
    ]
    rates = past.layout.totalizers
    history = History(
        tags, times, period_s, values[:, : len(tags)], resolution[: len(tags)], (), tuple(notes), {}, rates
    )
    cleaned, notes = clean(
        history,
        _meanings(model, tags) | respelt(meanings, tags),
        excluded,
        [*normal, *(each.period for each in accepted)],
    )
    # Both may have been thinned, and the earlier history knows of earlier changes.
    seconds, changes = np.count_nonzero(~unaccepted) * period_s, [*cleaned.changes]
    if earlier:
        seconds += earlier.seconds * np.mean(earlier.times < np.quantile(past.course, 0.01))
        changes += np.ravel(earlier.changes).tolist()
    cleaned = replace(cleaned, seconds=seconds, changes=tuple(sorted(changes)), first_until=first_until(earlier))
    return cleaned, notes, archived


def learn_again(
    path: Path, say: Callable[[str], None], out: Path, tags: Path | None, exclude: Sequence[str], normal: Sequence[str],
    false_alarms: float, seed: int, options: Options, name: str | None,
) -> None:  # fmt: skip
    """The running bundle is never replaced."""
    site = read_site(path)
    if out.resolve() == site.bundle.resolve():
        raise BadInput(f"{out}: is the bundle that {path} runs; give --out a new folder")
    check_target(out)
    old, meanings = read_bundle(site.bundle), read_meanings(tags) if tags else {}
    periods = periods_of("--exclude", exclude, options), periods_of("--normal", normal, options)
    with blaming(path):
        cleaned, notes, archived = _history(site, old, meanings, *periods)
        say("\n".join(notes))
        carried = {
            name: content for name, content in ((FIRST, first_relations(old)), (PLAN, old.file(PLAN))) if content
        }
        say("\n".join(make_bundle(cleaned, name or site.name, out, notes, false_alarms, seed, carried=carried)))
    new, lately = read_bundle(out), slice(-affordable(old.model, COMPARED), None)
    readings = replace(archived, times=archived.times[lately], values=archived.values[lately])
    tried = [readings] if old.model.period_s == new.model.period_s else []
    say(f"\nAgainst the running bundle:\n{compare(old, new, tried)}\n")
    say(f"The report is {out / REPORT}. Nothing has changed yet: to run it, name it as `bundle` in {path}, and reload.")
    if site.bundle_sha256 or site.policy:
        say(f"Its bundle_sha256 is {new.sha256}. A policy must be solved again, with `stillwell advise`.")
