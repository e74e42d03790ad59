"""The bundle's report: what is checked and to how much, the relations behind that, and the false alarms to expect."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from stillwell.core import priors
from stillwell.core.bank import spans_of
from stillwell.core.model import Model
from stillwell.core.posterior import CREEPS
from stillwell.core.relations import LearnedModel
from stillwell.errors import listing
from stillwell.reports.page import Row, Section, duration, write_page
from stillwell_training.learning.equations import amount, equation, limits, name, rule

REPORT = "report.html"


def gist(model: Model, measured: Mapping[str, Any]) -> list[str]:
    alarms, unchecked = (
        measured["false_alarms"],
        [tag for tag, bound in measured["protection"].items() if bound is None],
    )
    low, high = (float(f"{rate:.2g}") for rate in alarms["per_month"])
    return [
        f"{len(model.sensors)} sensors and {len(model.inputs)} inputs, sampled every {duration(model.period_s)}.",
        f"{len(model.sensors) - len(unchecked)} of the sensors are checked by other tags."
        + (f" Not checked, except for exact repeats and large jumps: {listing(unchecked)}." if unchecked else ""),
        f"On {duration(alarms['held_out_seconds'])} of honest data that it had not seen, the detector raised "
        f"{alarms['held_out_alarms']} alarm(s) and was in alarm {alarms['share_in_alarm']:.1%} of the time. "
        f"That is {low:g} to {high:g} a month, with 95% confidence.",
    ]


def _sensors(model: Model, bounds: Mapping[str, float | None]) -> Section:
    creep = duration(2 * spans_of(model)[CREEPS][-1] * model.period_s)
    text = (
        "The bound is the largest error that a corrected value could have if that sensor alone were lying and had not "
        f"been noticed. It covers a step, or a creep over up to {creep}. "
        "It changes as the plant is run; these held for four fifths of an honest stretch."
    )
    rows: list[Row] = [
        (
            tag,
            "not checked" if (bound := bounds[tag]) is None else amount(model, tag, bound),
            listing(
                [other for other, near in zip(model.tags, model.neighbours[i], strict=True) if near and other != tag],
                12,
            ),
        )
        for i, tag in enumerate(model.sensors)
    ]
    return Section("Each sensor", [text], ("Sensor", "Bound", "Tied to"), rows)


def _relations(model: LearnedModel) -> list[Section]:
    text = (
        "A status counts as 0 or 1, and so does a test in square brackets, which tells whether a tank is at its brim. "
        "`change` is since the previous sample. A sensor is also checked by the relations in which it is a term. "
        "A habit may change with no alarm, and no slow lie is named on its word alone."
    )
    rows: list[Row] = []
    for each in sorted(model.relations, key=lambda each: each.target.tag):
        tags = [name(model, tag) for tag in each.tags]
        units = ", ".join(f"{tag} in {model.units[tag]}" for tag in tags if tag in model.units)
        error = amount(model, tags[0], model.unit[each.target.tag])
        rows.append((equation(model, each), error, "lasting" if each.lasting > priors.LIE else "habit", units))
    rules = [f"{rule(model, switch)}." for switch in model.switches] + [f"{limits(model, b)}." for b in model.bands]
    return [
        Section("Relations", [text], ("Relation", "Its sd", "Kind", "Units"), rows),
        Section("Rules", rules or ["None were found."]),
    ]


def write_report(folder: Path, model: Model, measured: Mapping[str, Any], notes: Sequence[str]) -> None:
    localizer, generator = measured["localizer"], measured.get("generator", {})
    figures: list[Row] = [
        (
            "Attacks beyond three noise units that raised an alarm",
            "{caught} of {attacks}".format_map(measured["detection"]),
        ),
        ("Localizer: verdicts that were right", f"{localizer['accuracy']:.2%}"),
        ("The same for calling every sensor safe", f"{localizer['accuracy_of_calling_all_safe']:.2%}"),
    ]
    for key, text in (
        ("feasible", "Generator: sets of sensors on which a stealthy attack exists"),
        ("successful", "Its attacks on those that succeed"),
    ):
        figures += [(text, f"{generator[key]:.0%}")] if key in generator else []
    for network, fit in measured.get("fitted", {}).items():
        use = "kept" if fit["kept"] else "not kept"
        figures.append(
            (f"Log loss of the {network}: the package's; fitted", f"{fit['shipped']:.3g}; {fit['fitted']:.3g}, {use}")
        )
    sections = [
        Section("Summary", gist(model, measured)),
        _sensors(model, measured["protection"]),
        *(_relations(model) if isinstance(model, LearnedModel) else ()),
        Section("The data", notes or ["No faults were found."]),
        Section("Inputs", [listing(model.inputs, 200) or "None."]),
        Section("On held-out attacks", (), ("Figure", "Value"), figures),
    ]
    write_page(folder / REPORT, "What this bundle protects", sections)
