"""From a detector's evidence to faults, flags and estimates. `audit` and `health` both end here."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from stillwell.core.model import Floats, Indices, Mask
from stillwell.core.runs import runs_of
from stillwell.core.values import Codes
from stillwell.detectors.learned.drift import medians
from stillwell_training.audit.events import is_event
from stillwell_training.audit.kinds import FAR, ZERO, story_of
from stillwell_training.audit.plain import marked
from stillwell_training.audit.swaps import swaps_in
from stillwell_training.audit.values import OFF_BY, Audit, Estimates, Evidence, Fault, Flag, Kind, Stretch
from stillwell_training.lessons.examples import MATERIAL

AFTER, LONG = 4, 256  # samples after a stretch that are estimated with it; from which a drift may be far older
ALONE = 0.9  # the chance that a gradual fault needs, if nothing checks its tag
MOSTLY = 0.7  # of its readings
GOOD = 0.1  # spans: the sd within which an estimate may stand in for a reading
CLOSE, APART = 0.025, 3  # spans, and sd, from its estimate, within which a reading is about as good
WILD = 3.0  # spans
LEAST, LEAST_SPIKE = 0.01, 0.15  # spans
LONGEST_FILLED = 24  # samples


def _windows(stretches: Sequence[Stretch], length: int) -> Iterator[tuple[Stretch, Stretch]]:
    """Each with the rows around it, in which it may really have begun and ended. They reach no other of its tag."""
    for _, group in groupby(sorted(stretches), lambda each: each.tag):
        its = list(group)
        for each, before, after in zip(its, [None, *its], [*its[1:], None], strict=False):
            rows = each.end - each.start
            earliest = before.end if before and before.end <= each.start else 0
            latest = after.start if after and after.start >= each.end else length
            start = max(each.start - (4 * rows if rows > LONG else rows // 2 + 1), earliest)
            yield each, each._replace(start=start, end=min(each.end + min(rows, AFTER), latest))


def _may_be_real(evidence: Evidence, fault: Fault, is_sound: Mask) -> bool:
    """With no jump, a reading's course may be the plant's own. `is_sound` tells which are near their estimates."""
    stretch, is_noise = fault.stretch, fault.kind is Kind.NOISY
    if np.isnan(evidence.bounds[stretch.tag]):
        is_unproven = not fault.witnesses or stretch.chance < ALONE
    else:
        is_unproven = bool(is_sound.mean() > MOSTLY)
    return (is_unproven and not is_noise) or is_event(evidence, stretch)


def _least(kind: Kind, span: float, sd: float) -> float:
    """The size below which it is no fault. Among millions of readings, a few are several sd out by chance."""
    if kind is Kind.SPIKE:
        return max(LEAST_SPIKE * span, 2 * APART * sd)
    return LEAST * span * (kind in OFF_BY)


def _told(evidence: Evidence, estimates: Estimates, stretch: Stretch, rows: Indices) -> Iterator[Fault]:
    """The stretch's faults, from its tag's readings in these rows. One may follow another with no pause."""
    tag, (start, end) = stretch.tag, np.searchsorted(rows, [stretch.start, stretch.end]).tolist()
    if start == end:
        return
    readings, span = evidence.values[rows, tag], evidence.spans[tag]
    expected, sd = (each[rows, tag].astype(float) for each in estimates)
    story = story_of(readings, expected, start, end, span, evidence.noise[tag])
    fault = story.fault(stretch, rows, evidence.witnesses[tag])
    is_sound = np.abs(readings - expected) < np.maximum(MATERIAL * span, APART * sd)
    is_slight = abs(story.size) < _least(story.kind, span, np.fmax(medians(sd[start:end]), evidence.noise[tag]))
    if not is_slight and (story.is_sudden or not _may_be_real(evidence, fault, is_sound[start:end])):
        yield fault
    else:  # which excuses no wild reading within it, nor a zero that its estimate is far from
        is_wild = np.abs(readings - np.median(readings)) > WILD * span
        is_dead = (np.abs(readings) < ZERO * span) & (medians(np.abs(expected)) > FAR * span) & ~is_sound
        for first, last in runs_of(is_wild) + runs_of(is_dead):
            if start <= first and last <= end and last - first < MOSTLY * (end - start):
                part = stretch._replace(start=int(rows[first]), end=int(rows[last - 1]) + 1)
                yield from _told(evidence, estimates, part, rows[max(first - AFTER, 0) : last + AFTER])
    for side, first, last in ((slice(story.start), start, story.start), (slice(story.end, None), story.end, end)):
        if first < last and last - first < end - start and is_sound[first:last].mean() < 0.5:
            rest = stretch._replace(start=int(rows[first]), end=int(rows[last - 1]) + 1)
            yield from _told(evidence, estimates, rest, rows[side])


def _diagnosed(evidence: Evidence, stretches: Sequence[Stretch], others: Mask) -> Iterator[Fault]:
    """The `others` are faulty in ways that are known already."""
    windows = list(_windows(stretches, len(others)))
    estimates = evidence.estimate(marked(others.shape, (window for _, window in windows)) | others)
    for stretch, window in windows:
        rows = window.start + np.flatnonzero(~np.isnan(evidence.values[window.place]) & ~others[window.place])
        yield from _told(evidence, estimates, stretch, rows)


def _apart(faults: Sequence[Fault], shape: tuple[int, ...]) -> list[Fault]:
    """Less each that lies mostly within a longer one, unless it is of a plainer kind."""
    taken, kept = np.zeros(shape, bool), []
    for fault in sorted(faults, key=lambda each: each.stretch.start - each.stretch.end):
        if taken[fault.stretch.place].mean() < 0.5 or fault.kind not in (*OFF_BY, Kind.EXCURSION):
            taken[fault.stretch.place] = True
            kept.append(fault)
    return kept


def _faulty(evidence: Evidence, faults: Sequence[Fault], estimates: Estimates) -> Mask:
    """The readings that are not handed back. Early in a drift, or between bursts of noise, many are still sound."""
    found = np.zeros(evidence.values.shape, bool)
    for stretch, kind, _, _ in (each for each in faults if each.stretch.chance > 0.5):
        departure = np.abs(evidence.values[stretch.place] - estimates.value[stretch.place])
        is_close = departure < CLOSE * evidence.spans[stretch.tag]
        if stretch.end - stretch.start > LONG:  # so its ends vouch for little
            is_close |= departure < APART * estimates.sd[stretch.place]
        found[stretch.place] |= ~is_close if kind in (*OFF_BY, Kind.NOISY, Kind.EXCURSION) else True
    return found


def _short_gaps(missing: Mask) -> Mask:
    gaps = (Stretch(tag, *rows) for tag, column in enumerate(missing.T) for rows in runs_of(column))
    inner = (each for each in gaps if each.start > 0 and each.end < len(missing))
    return marked(missing.shape, (each for each in inner if each.end - each.start <= LONGEST_FILLED))


def _sized(fault: Fault, values: Floats, estimates: Estimates) -> Fault:
    if not np.isnan(fault.size):
        return fault
    return fault._replace(size=float(medians(values[fault.stretch.place] - estimates.value[fault.stretch.place])))


def judge(evidence: Evidence, times: Floats, fill: bool = False) -> Audit:
    """With `fill`, short gaps in the sensors' readings are estimated too."""
    values, shape, missing = evidence.values, evidence.values.shape, np.isnan(evidence.values)
    swaps = swaps_in(evidence, marked(shape, evidence.stretches))
    plain = [each._replace(witnesses=evidence.witnesses[each.stretch.tag]) for each in evidence.plain]
    is_plain = marked(shape, (each.stretch for each in plain))
    known = is_plain | marked(shape, (each.stretch for each in swaps))
    rest = [each for each in evidence.stretches if known[each.place].mean() < 0.9]
    faults = plain + swaps + _apart([*evidence.crept, *_diagnosed(evidence, rest, known)], shape)

    listed = marked(shape, (each.stretch for each in faults)) & ~missing
    gaps = _short_gaps(missing & ~np.isnan(evidence.noise)) if fill else np.False_
    estimates = evidence.estimate(listed | gaps)
    for stretch, _, _, (other,) in swaps:
        its = stretch._replace(tag=other).place
        estimates.value[stretch.place] = np.where(is_plain[its], np.nan, values[its])
        estimates.sd[stretch.place] = 0 * estimates.value[stretch.place]

    good = estimates.sd < GOOD * evidence.spans.astype(np.float32)
    faulty = _faulty(evidence, faults, estimates) & ~missing
    flags: Codes = np.zeros(shape, np.int8)
    flags[evidence.doubtful | listed] = Flag.DOUBTFUL
    flags[missing] = Flag.MISSING
    flags[gaps & good] = Flag.FILLED
    flags[faulty] = Flag.REMOVED
    flags[faulty & good] = Flag.REPLACED
    faults = sorted((_sized(each, values, estimates) for each in faults), key=lambda each: each.stretch[:3])
    return Audit(evidence, times, faults, flags, estimates)
