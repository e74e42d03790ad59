"""Training's subcommands. Each imports what it needs when it is called."""

import importlib.util
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from stillwell.cli import PATH, history_options
from stillwell.errors import Unavailable
from stillwell.formats.history.options import Options

POSITIVE = click.FloatRange(0, 1e9, min_open=True)
seed_option = click.option("--seed", type=click.IntRange(0, 2**32), default=0, show_default=True)
effort_option = click.option(
    "--effort", type=click.FloatRange(0.001, 20), default=1.0, show_default=True, help="Scales the work and the time."
)
out_option = click.option("--out", type=PATH, metavar="DIR", required=True)


def need_torch() -> None:
    if not all(map(importlib.util.find_spec, ("torch", "onnxscript"))):
        raise Unavailable("this needs torch: install Stillwell with its `train` extra")


@click.command()
@click.option("--model", "model_file", type=PATH, help="A model file.")
@click.option("--plant", type=click.Choice(["tanks"]), help="One of the emulator's plants.")
@click.option("--history", is_flag=True, help="Learn the model from the attack-free exports FILE...")
@click.argument("files", metavar="[FILE]...", type=PATH, nargs=-1)
@click.option("--out", type=PATH, metavar="BUNDLE", required=True)
@click.option("--tags", type=PATH, help="A tag list: roles, units, ranges and which tags are critical.")
@click.option("--exclude", metavar="START..END", multiple=True, help="A period of the history to leave out.")
@click.option("--period", type=POSITIVE, help="Seconds between samples. [default: the history's own]")
@click.option("--false-alarms", type=POSITIVE, default=1.0, show_default=True, help="The budget, for each month.")
@click.option("--generator/--no-generator", default=True, help="Train on the generator's attacks too.")
@seed_option
@effort_option
@history_options
def train(
    model_file: Path | None, plant: str | None, history: bool, files: tuple[Path, ...], out: Path, options: Options,
    **given: Any,
) -> None:  # fmt: skip
    """Make a bundle for a known model, or for one learned from history."""
    if sum(map(bool, (model_file, plant, history))) != 1 or history != bool(files):
        raise click.UsageError("give one of --model MODEL.json, --history FILE... and --plant NAME")
    if not history and (given["tags"] or given["exclude"] or given["period"] or options != Options()):
        raise click.UsageError("--tags, --exclude, --period and the options for exports need --history")
    need_torch()
    from stillwell.formats.model_file import read_model
    from stillwell_sim.tanks import tanks_model
    from stillwell_training.bundling import check_target, learn_from_files, make_bundle
    from stillwell_training.pipeline import Plan
    from stillwell_training.report import REPORT

    check_target(out)
    notes = ["The runs were simulated from the model, so the figures hold as far as the model does."]
    if history:
        learned = learn_from_files(files, options, given["tags"], given["exclude"], given["period"], given["seed"])
        plan, notes = Plan.recorded(learned), learned.notes
        for note in notes:
            click.echo(note)
    else:
        plan = Plan.simulated(read_model(model_file) if model_file else tanks_model())
    plan = replace(
        plan, seed=given["seed"], effort=given["effort"], use_generator=given["generator"],
        false_alarms_per_s=given["false_alarms"] * plan.false_alarms_per_s,
    )  # fmt: skip
    click.echo("\n".join([*make_bundle(plan, out, notes), f"The report is {out / REPORT}"]))


@click.group()
def evaluate() -> None:
    """Experiments, each with a report."""
