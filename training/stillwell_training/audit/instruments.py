"""Ranks the instruments of an audit, and gives each its job."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from stillwell.core.model import Floats, Mask
from stillwell.errors import listing
from stillwell.units import WEEK_S
from stillwell.wire.messages import duration, minute, plain
from stillwell_training.audit.plain import marked
from stillwell_training.audit.values import OFF_BY, Audit, Fault, Flag, Kind
from stillwell_training.fit.expectations import noise_of
from stillwell_training.history.cleaning import every

NEEDY = 0.5  # the need from which an instrument has a job
SURE = 0.8  # the chance from which one fault gives it that, however brief
# What adds 1 to a need.
OFF, FAULTY, GAPS, NOISE, SPIKES = 0.02, 0.02, 0.05, 2.0, 10  # of its span; of the time, twice; times; a count
DOUBTED = 0.05  # of its readings, from which an instrument is not called well
LATELY = 0.02  # of its length: a fault that reaches so near to the end still stands
JOBS = {
    Kind.SPIKE: "Check its wiring and its shielding",
    Kind.DROPOUT: "Check its power and its wiring",
    Kind.CODE: "Check its link, and its own diagnostics",
    Kind.IMPOSSIBLE: "Check its range and its link",
    Kind.STUCK: "Clean it, and check for a blockage or a held value",
    Kind.NOISY: "Clean it, and check its wiring",
    Kind.STEP: "Calibrate",
    Kind.DRIFT: "Calibrate",
    Kind.SCALE: "Calibrate its span, or check its range setting",
    Kind.SWAPPED: "Check its wiring or its address",
    Kind.EXCURSION: "Clean it, and check its mounting",
}


class Instrument(NamedTuple):
    """The columns of `health`'s table. An unknown number is NaN."""

    tag: str
    unit: str
    need: float
    action: str
    drift: float
    drift_of_span: float
    drift_of_span_a_week: float
    noise: float
    noise_over_usual: float
    stuck: float
    gaps: float
    named: float
    bound: float
    state: str  # faulty, doubtful, unchecked or well


def seconds_of(audit: Audit, faults: Sequence[Fault]) -> float:
    return sum(each.stretch.end - each.stretch.start for each in faults) * audit.evidence.period_s


def is_standing(audit: Audit, fault: Fault) -> bool:
    """It lasts to about the tag's last reading."""
    tag, start, end, _ = fault.stretch
    return fault.kind is not Kind.SPIKE and int(audit.ends[tag]) - end <= LATELY * (end - start)


def in_words(audit: Audit, fault: Fault) -> str:
    """What the instrument did, or does still."""
    evidence, place = audit.evidence, fault.stretch.place
    readings, unit = evidence.values[place], evidence.units.get(evidence.tags[fault.stretch.tag], "")
    size = f"{plain(float(f'{abs(fault.size):.2g}'))} {unit}".strip()
    side = "high" if fault.size > 0 else "low"
    reads, is_ = ("reads", "is") if is_standing(audit, fault) else ("read", "was")
    match fault.kind:
        case Kind.SPIKE:
            return f"it spiked by {size}" if size[:1].isdigit() else "it spiked"
        case Kind.DROPOUT:
            return f"it {reads} zero"
        case Kind.CODE:
            return f"it {reads} the code {readings[0]:.7g}"
        case Kind.IMPOSSIBLE:
            return f"it {reads} outside its limits"
        case Kind.STUCK:
            return f"it {is_} stuck at {plain(np.nanmedian(readings))} {unit}".strip()
        case Kind.NOISY:
            return f"it {is_} noisy, by {size}"
        case Kind.STEP:
            return f"it {reads} {size} {side}"
        case Kind.DRIFT:
            return f"it drifted until it {reads} {size} {side}"
        case Kind.SCALE:
            return f"it {reads} {fault.size / (np.nanmean(readings) - fault.size):+.0%} off, or about {size} {side}"
        case Kind.SWAPPED:
            return f"it {is_} swapped with {evidence.tags[fault.witnesses[0]]}"
        case Kind.EXCURSION:
            return f"it strayed up to {size} {side}" if size[:1].isdigit() else "it strayed"


def burden(audit: Audit, fault: Fault) -> float:
    """What the fault adds to its instrument's need."""
    stretch = fault.stretch
    if fault.kind is Kind.SPIKE:
        return stretch.chance / SPIKES
    size = np.nan_to_num(min(abs(fault.size) / audit.evidence.spans[stretch.tag], 1), nan=1)
    lasted = (stretch.end - stretch.start) / len(audit.times) / FAULTY * min(size / 0.25, 1)
    return float(stretch.chance * (lasted + is_standing(audit, fault) * size / OFF))


def _job(audit: Audit, faults: Sequence[Fault]) -> tuple[float, str]:
    """The need and the action for some faults of one kind."""
    worst = max(faults, key=lambda each: burden(audit, each))
    need, (start, end) = sum(burden(audit, each) for each in faults), worst.stretch[1:3]
    if is_standing(audit, worst):
        when = f", since {minute(audit.times[start])}"
    elif worst.kind is Kind.SPIKE:
        when = f" at {minute(audit.times[start])}"
    else:
        when = f", for {duration(seconds_of(audit, [worst]))} until {minute(audit.times[end - 1])}"
    more = f" It had {len(faults)} such faults, over {duration(seconds_of(audit, faults))} in all." * (len(faults) > 1)
    witnesses = listing([audit.evidence.tags[k] for k in worst.witnesses], 4)
    doubt = f" If it proves right, look at the plant around it{f', and at {witnesses}' * bool(witnesses)}."
    action = f"{JOBS[worst.kind]}: {in_words(audit, worst)}{when}.{more}{doubt * (worst.kind in OFF_BY)}"
    is_enough = worst.kind is not Kind.SPIKE and max(each.stretch.chance for each in faults) > SURE
    return need + NEEDY * is_enough, action


def _noise(readings: Floats) -> float:
    """A flow that rests at zero has no noise there."""
    return noise_of(readings[~np.isnan(readings) & (readings != 0)]) if len(readings) else np.nan


def _share(audit: Audit, faults: Iterable[Fault]) -> float:
    """Of the time, that is in any of one tag's faults."""
    return float(marked((len(audit.times), 1), (each.stretch._replace(tag=0) for each in faults)).mean())


def _instrument(audit: Audit, tag: int, faults: Sequence[Fault], watched: Mask) -> Instrument:
    evidence, flags, name = audit.evidence, audit.flags[:, tag], audit.evidence.tags[tag]
    span, bound, read = evidence.spans[tag] or np.nan, evidence.bounds[tag], ~np.isnan(evidence.values[:, tag])
    gaps = max(1 - read[watched].mean() * every(read), 0) if watched.any() else np.nan
    noise = _noise(evidence.values[flags <= Flag.DOUBTFUL, tag]) if evidence.noise[tag] > 0 else np.nan
    ratio = noise / evidence.noise[tag] if evidence.noise[tag] > 0 else np.nan
    jobs = [_job(audit, its) for kind in Kind if (its := [each for each in faults if each.kind is kind])]
    jobs.append((gaps / GAPS, f"Check its link and range: {gaps:.0%} of its readings are missing."))
    if ratio > NOISE:
        jobs.append((ratio / NOISE, f"Check its wiring and line: it is {ratio:.1f} times as noisy as it was."))
    jobs = sorted((each for each in jobs if each[0] >= NEEDY), reverse=True)

    standing = max((each for each in faults if is_standing(audit, each)), key=lambda x: x.stretch.start, default=None)
    size = standing.size if standing else 0 * bound
    pace = WEEK_S / seconds_of(audit, [standing]) if standing and standing.kind is Kind.DRIFT else 0
    stuck = _share(audit, (each for each in faults if each.kind in (Kind.STUCK, Kind.DROPOUT)))
    is_doubted = np.count_nonzero(flags == Flag.DOUBTFUL) > DOUBTED * read.sum()
    return Instrument(
        name,
        evidence.units.get(name, ""),
        need=float(sum(need for need, _ in jobs)),
        action=jobs[0][1] if jobs else "",
        drift=size,
        drift_of_span=size / span,
        drift_of_span_a_week=size / span * pace + 0,
        noise=noise,
        noise_over_usual=ratio,
        stuck=np.nan if np.isnan(evidence.noise[tag]) else stuck,
        gaps=gaps,
        named=_share(audit, faults),
        bound=bound,
        state="faulty" if jobs else "doubtful" if is_doubted else "unchecked" if np.isnan(bound) else "well",
    )


def faults_by_tag(audit: Audit) -> list[list[Fault]]:
    found: list[list[Fault]] = [[] for _ in audit.evidence.tags]
    for fault in audit.faults:
        found[fault.stretch.tag].append(fault)
    return found


def ranked(audit: Audit, watched: Mask) -> list[Instrument]:
    """The neediest first. A missing reading counts against its instrument only where that is `watched`."""
    found = (_instrument(audit, tag, its, watched[:, tag]) for tag, its in enumerate(faults_by_tag(audit)))
    return sorted(found, key=lambda each: (-each.need, -each.named, each.state != "well"))


def gist(instruments: Sequence[Instrument], most: int = 5) -> Iterator[str]:
    """For the terminal, and the top of the report."""
    needy = [each for each in instruments if each.action]
    yield from (f"{each.tag}: {each.action}" for each in needy[:most])
    if len(needy) > most:
        yield f"{len(needy) - most} more need attention: {listing([each.tag for each in needy[most:]])}."
    if doubtful := [each.tag for each in instruments if each.state == "doubtful"]:
        yield f"Often at odds with their witnesses, which may be the plant's doing: {listing(doubtful)}."
    if well := [each.tag for each in instruments if each.state == "well"]:
        yield f"Agreeing with their witnesses, and needing nothing: {listing(well)}."
    if unchecked := [each.tag for each in instruments if each.state == "unchecked"]:
        yield f"Not known to be well, as nothing would show a steady or slow error in them: {listing(unchecked)}."
