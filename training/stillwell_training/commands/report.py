"""The bundle's report: what is checked and to how much, the relations behind that, and the false alarms to expect."""

from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from stillwell.core.model import Model
from stillwell.detectors.given.assessment import CREEPS
from stillwell.detectors.given.bank import spans_of
from stillwell.detectors.given.linear import LinearModel
from stillwell.detectors.learned.equations import amount, equation, limits, name, rule
from stillwell.detectors.learned.expectations import HORIZONS, LONG
from stillwell.detectors.learned.relations import LearnedModel
from stillwell.errors import listing
from stillwell.reports.page import Row, Section, write_page
from stillwell.wire.messages import duration
from stillwell_training.commands.decision import critical_tags, decision, false_alarms, remedies
from stillwell_training.history.cleaning import Cleaned

REPORT = "report.html"


def _protected(model: Model, bounds: Mapping[str, float | None]) -> str:
    checked = {tag: bound for tag, bound in bounds.items() if bound is not None}
    critical = critical_tags(model)
    first = sorted(checked, key=lambda tag: tag not in critical)
    text = f"{len(checked)} of the {len(bounds)} sensors are checked by other tags"
    text += f": {listing([f'{tag} to {amount(model, tag, checked[tag])}' for tag in first])}." if checked else "."
    unchecked = [tag for tag in bounds if tag not in checked]
    return text + (
        f" Not checked, except for freezes, exact repeats and sudden jumps: {listing(unchecked)}." if unchecked else ""
    )


def gist(model: Model, measured: Mapping[str, Any], history: Cleaned | None) -> list[str]:
    helps = list(islice(remedies(model, measured, history), 3))
    return [
        decision(model, measured),
        _protected(model, measured["protection"]),
        false_alarms(measured),
        "What would help most:",
        *(f"{number}. {remedy}" for number, remedy in enumerate(helps, 1)),
    ]


def _sensors(model: Model, bounds: Mapping[str, float | None]) -> Section:
    samples = 2 * spans_of(model)[:CREEPS][-1] if isinstance(model, LinearModel) else HORIZONS[LONG]
    creep = duration(samples * model.period_s)
    text = (
        "The bound is the largest error that a corrected value could have if that sensor alone were lying and had not "
        f"been noticed. It covers a step, or a creep over up to {creep}. "
        "It changes as the plant is run; these held for four fifths of an honest stretch."
    )
    rows: list[Row] = [
        (
            tag,
            "not checked" if (bound := bounds[tag]) is None else amount(model, tag, bound),
            listing([model.tags[k] for k in model.witnesses(i)], 12),
        )
        for i, tag in enumerate(model.sensors)
    ]
    return Section("Each sensor", [text], ("Sensor", "Bound", "Its witnesses"), rows)


def _relations(model: LearnedModel) -> list[Section]:
    text = (
        "A status counts as 0 or 1, and so does a test in square brackets, which tells whether a tank is at its brim. "
        "A change is since the previous sample. A sensor is also checked by the relations in which it is a term. "
        "A tight one that breaks raises a mismatch by itself. A loose one may change with no alarm."
    )
    rows: list[Row] = []
    for each in sorted(model.relations, key=lambda each: each.target.tag):
        tags = [name(model, tag) for tag in each.tags]
        units = ", ".join(f"{tag} in {model.units[tag]}" for tag in tags if tag in model.units)
        error = amount(model, tags[0], model.unit[each.target.tag])
        rows.append((equation(model, each), error, "tight" if each.is_tight else "loose", units))
    rules = [f"{rule(model, switch)}." for switch in model.switches] + [f"{limits(model, b)}." for b in model.bands]
    return [
        Section("Relations", [text], ("Relation", "Usual error", "Kind", "Units"), rows),
        Section("Rules", rules or ["None were found."]),
    ]


def write_report(
    folder: Path, plant: str, model: Model, measured: Mapping[str, Any], history: Cleaned | None, notes: Sequence[str]
) -> None:
    detection, generator = measured["detection"], measured.get("generator", {})
    figures: list[Row] = [("Test lies that raised an alarm", "{caught} of {attacks}".format_map(detection))]
    if "named" in detection:
        figures.append(("The share of their samples in which the right sensor was named", f"{detection['named']:.0%}"))
    if localizer := measured.get("localizer"):
        figures += [
            ("How often the network that suggests suspects was right", f"{localizer['accuracy']:.2%}"),
            ("How often suspecting nobody would have been", f"{localizer['accuracy_of_calling_all_safe']:.2%}"),
        ]
    for key, text in (
        ("feasible", "Sets of sensors on which the attack generator can hide a lie"),
        ("successful", "How many of its lies on those do harm and stay hidden"),
    ):
        figures += [(text, f"{generator[key]:.0%}")] if key in generator else []
    for network, fit in measured.get("fitted", {}).items():
        use = "this plant's own, which did better" if fit["kept"] else "the package's, which did as well"
        figures.append(
            (f"The network that {'suggests suspects' if 'localizer' in network else 'tells the kind of lie'}", use)
        )
    sections = [
        Section("The decision", gist(model, measured, history)),
        _sensors(model, measured["protection"]),
        *(_relations(model) if isinstance(model, LearnedModel) else ()),
        Section("The data", notes or ["No faults were found."]),
        Section(
            "Inputs", [listing(model.inputs, 200) or "None.", f"There is a sample every {duration(model.period_s)}."]
        ),
        Section("Tests on data that it had not seen", (), ("Figure", "Value"), figures),
    ]
    write_page(folder / REPORT, f"What is protected at {plant}", sections)
