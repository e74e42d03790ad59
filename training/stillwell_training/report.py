"""The training report: what the bundle protects, how often it will cry wolf, and the data's faults."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from stillwell.core.model import Model
from stillwell.errors import listing
from stillwell.reports.page import Row, Section, duration, write_page
from stillwell_training.survey import MISSES, Protection, patience

REPORT = "report.html"
LEVELS = {"localized": "localizable", "detected": "only detectable", "neither": "not protected"}


def gist(model: Model, protections: Sequence[Protection], measured: Mapping[str, Any]) -> list[str]:
    counts, alarms = Counter(protection.level for protection in protections), measured["false_alarms"]
    lines = [
        f"{len(model.sensors)} sensors and {len(model.inputs)} inputs, sampled every {duration(model.period_s)}.",
        f"A lie is localizable on {counts['localized']} sensors, only detectable on {counts['detected']}, "
        f"and neither on {counts['neither']}.",
    ]
    for level in ("detected", "neither"):
        if names := [protection.sensor for protection in protections if protection.level == level]:
            lines.append(f"{LEVELS[level].capitalize()}: {listing(names)}.")
    if untried := len(model.sensors) - len(protections):
        lines.append(f"The other {untried} sensors were not tried.")
    basis = "too short to show that rate, so it is extrapolated" if alarms["extrapolated"] else "long enough to show it"
    return [
        *lines,
        f"Thresholds are set for at most {alarms['budget_per_month']:g} false alarm(s) a month. The held-out data "
        f"({duration(alarms['held_out_seconds'])}) gives {alarms['held_out_alarms']}, and is {basis}.",
    ]


def _row(model: Model, protection: Protection) -> Row:
    def amount(size: float | None) -> str:
        return "" if size is None else f"{size:.2g} {model.units.get(protection.sensor, '')}".strip()

    return (
        protection.sensor,
        LEVELS[protection.level],
        ("over " if protection.level == "neither" else "") + amount(protection.bias),
        protection.delay_s and duration(protection.delay_s),
        amount(protection.named_from),
        ", ".join(protection.confused_with),
    )


def write_report(
    folder: Path, model: Model, protections: Sequence[Protection], measured: Mapping[str, Any], notes: Sequence[str]
) -> None:
    method = (
        f"Each sensor alone was given steady biases of growing size in held-out data, and watched for "
        f"{duration(patience(model) * model.period_s)}. A size counts if it is caught in {1 - MISSES:.0%} of the "
        "trials. A lie that creeps in slowly, or that several sensors tell together, can grow larger unseen."
    )
    header = "Sensor", "A lie is", "Smallest bias detected", "After", "Named from", "Can be confused with"
    localizer, generator = measured["localizer"], measured["generator"]
    figures: list[Row] = [
        ("Localizer: verdicts that were right", f"{localizer['accuracy']:.2%}"),
        ("The same for calling every sensor safe", f"{localizer['accuracy_of_calling_all_safe']:.2%}"),
        ("Mean error of its probabilities", f"{localizer['calibration_error']:.2%}"),
        (
            "Attacks beyond three noise units that raised an alarm",
            "{caught} of {attacks}".format_map(measured["detection"]),
        ),
        ("Generator: sets of sensors on which a stealthy attack exists", f"{generator['feasible']:.0%}"),
        ("Its attacks on those that succeed", f"{generator['successful']:.0%}" if "successful" in generator else ""),
    ]
    if predictor := measured.get("predictor"):
        use = "used" if predictor["used"] else "too few, so it is not used"
        figures.append(("Predictor: wrong commands caught", f"{predictor['wrong_commands_caught']:.0%}; {use}"))
    sections = [
        Section("Summary", gist(model, protections, measured)),
        Section("Each sensor", [method], header, [_row(model, protection) for protection in protections]),
        Section("The data", notes or ["No faults were found."]),
        Section("Inputs", [listing(model.inputs, 200) or "None."]),
        Section("The networks, on held-out attacks", (), ("Figure", "Value"), figures),
    ]
    write_page(folder / REPORT, "What this bundle protects", sections)
