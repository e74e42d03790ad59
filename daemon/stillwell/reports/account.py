"""All that a page tells of one incident, from its events and a trace of its tags."""

from collections.abc import Sequence
from typing import NamedTuple

from stillwell.core.values import ACCUSING, AlarmKind, Lie
from stillwell.reports.plot import Plot, draw
from stillwell.storage.archive import Trace
from stillwell.storage.incident import Incident
from stillwell.wire.messages import Message, seconds_of

MOST_NAMED, MOST_OTHERS = 100, 8  # tags that are drawn: suspects, and those that are only near or silent
STEPS = {
    AlarmKind.SENSOR_INCONSISTENT: (
        "Do not act on these readings. Use the corrected values while their quality is good, and allow for the margin.",
        "If a controller uses one of them, put it in local or manual.",
        "Compare each with a local gauge, and with the value at its RTU. For a pump or valve status, go and look.",
        "If the instrument is right and the reported value is not, or several went wrong at once, report a security "
        "incident.",
        "While it is repaired, set it aside with stillwell maintenance.",
    ),
    AlarmKind.PROCESS_MISMATCH: (
        "Check that pumps and valves do what they report, at the speeds and levels that they should.",
        "Look for a burst, an overflow or work on the network.",
        "If you find nothing, compare critical readings with local gauges: many small lies together raise this too.",
        "If the plant has changed for good, mark the incident normal, and learn again.",
    ),
    AlarmKind.DISPLAY_MISMATCH: (
        "Do not act on what the HMI shows for these tags. Use the field's values.",
        "Check the HMI's link, its scaling, and whether a value is forced or held.",
        "If nothing explains it, report a security incident.",
    ),
    AlarmKind.INSTRUMENT_FAULT: ("Check each instrument and its RTU. stillwell probe shows what comes back.",),
    AlarmKind.LINK_LOST: ("Check power and communications. Detection goes on with the rest, but is weaker.",),
    AlarmKind.BLIND: (
        "Do not rely on the estimates.",
        "Restore the readings, and until then run the plant as you would without Stillwell.",
    ),
}
CHECKS = {
    Lie.OFFSET: "The zero, a moved or blocked tapping, or a changed offset in the RTU.",
    Lie.DRIFT: "Fouling, moisture, or a leaking impulse line.",
    Lie.SCALE: "The span, the range and the units.",
    Lie.FROZEN: "A forced or held value, a stuck float, or a blocked line.",
    Lie.NOISY: "Wiring, earthing, or air in the line.",
    Lie.REPLAYED: "The network and the RTU's program. No instrument fails this way.",
    Lie.UNKNOWN: "Its zero, span, wiring and network path. The kind of lie is not clear.",
}


class TagAccount(NamedTuple):
    facts: Message  # from the event that first named it, with the last word on its kind of lie
    left: str | None  # when it ceased to be named, if that was before the end
    check: str
    plot: Plot | None


class Account(NamedTuple):
    incident: Incident
    steps: tuple[str, ...]
    devices: list[str]
    broken: list[str]
    reason: str
    rival: str
    tags: list[TagAccount]
    more: int
    skipped: Sequence[str]


def drawn_tags(incident: Incident) -> list[str]:
    return (incident.tags + incident.near)[: MOST_NAMED if incident.kind in ACCUSING else MOST_OTHERS]


def _tag(
    incident: Incident, name: str, mentions: list[tuple[int, Message]], trace: Trace, units: Message
) -> TagAccount:
    facts: Message = {"name": name, "unit": units.get(name)}
    events, since, left = incident.events, incident.events[0]["time"], None
    if mentions:
        (first, told), (last, _) = mentions[0], mentions[-1]
        facts |= {"onset": events[first]["onset"]} | told
        # A copy may be recognized later, and is then the better reason.
        for _, later in (each for each in mentions if each[1].get("lie", Lie.UNKNOWN) != Lie.UNKNOWN):
            facts |= {key: later[key] for key in ("lie", "reason") if key in later}
        since, left = events[first]["time"], events[last + 1]["time"] if last + 1 < len(events) else None
    onset = seconds_of(facts["onset"]) if mentions else incident.period.start
    alarm = seconds_of(since), seconds_of(left) if left else incident.period.end
    plot = draw(trace, name, onset, alarm) if name in trace.tags else None
    return TagAccount(facts, left, CHECKS[Lie(facts["lie"])] if "lie" in facts else "", plot)


def account(incident: Incident, trace: Trace, units: Message) -> Account:
    events, names, mentions = incident.events, drawn_tags(incident), dict[str, list[tuple[int, Message]]]()
    for k, event in enumerate(events):
        for tag in event["tags"]:
            mentions.setdefault(tag["name"], []).append((k, tag))
    reason, rival = (next((event[key] for event in events if key in event), "") for key in ("reason", "rival"))
    broken = list(dict.fromkeys(each for event in events for each in event.get("broken", ())))
    return Account(
        incident,
        STEPS[AlarmKind(incident.kind)],
        list(dict.fromkeys(its[0][1]["device"] for its in mentions.values() if "device" in its[0][1])),
        broken,
        "" if broken else reason,
        rival,
        [_tag(incident, name, mentions.get(name, []), trace, units) for name in names],
        len(incident.tags + incident.near) - len(names),
        trace.skipped,
    )
