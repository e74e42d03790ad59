"""Training's subcommands. Each imports what it needs when it is called."""

import importlib.util
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stillwell.cli import PATH, history_options, period_options
from stillwell.errors import BadInput, Unavailable
from stillwell.exports.options import Options
from stillwell.files.own import FileKind, check_free
from stillwell_sim.cli import known_plant

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from rich.progress import Progress

    from stillwell.detectors.given.linear import LinearModel
    from stillwell.storage.logbook import Period
    from stillwell_training.commands.bundling import Trained, Training
    from stillwell_training.fit.calibrating import Fitted
    from stillwell_training.fit.plans import Plan
    from stillwell_training.history.cleaning import Cleaned

POSITIVE = click.FloatRange(0, 1e9, min_open=True)
seed_option = click.option("--seed", type=click.IntRange(0, 2**32), default=0, show_default=True)
effort_option = click.option(
    "--effort", type=click.FloatRange(0.001, 20), default=1.0, show_default=True, help="Scales the work and the time."
)
out_option = click.option("--out", type=PATH, metavar="DIR", default="reports", show_default=True)


def need(*packages: str) -> None:
    if missing := [name for name in packages if not importlib.util.find_spec(name)]:
        raise Unavailable(f"this needs {missing[0]}: install Stillwell with its `train` extra")


def learning_options(command: Callable[..., None]) -> Callable[..., None]:
    options = (
        click.option("--out", type=PATH, metavar="BUNDLE", required=True),
        click.option("--name", help="Of the plant, for the report. [default: the first file's]"),
        click.option("--tags", type=PATH, help="A tag list: roles, units, ranges and which tags are critical."),
        click.option(
            "--network", type=PATH, metavar="FILE.inp", help="The plant's EPANET model, as further knowledge."
        ),
        click.option("--exclude", metavar="START..END", multiple=True, help="A period of the history to leave out."),
        click.option("--normal", metavar="START..END", multiple=True, help="One to keep, however odd it looks."),
        click.option("--period", type=POSITIVE, help="Seconds between samples. [default: the history's own]"),
        click.option(
            "--false-alarms", type=POSITIVE, default=1.0, show_default=True, help="The budget, for each month."
        ),
        seed_option,
    )
    command = history_options(command)
    for option in reversed(options):
        command = option(command)
    return command


def _make(
    model: "LinearModel | None", files: tuple[Path, ...], given: dict[str, Any], training: "Training | None" = None
) -> None:
    from stillwell.exports.containers import stem
    from stillwell.files.access import blaming
    from stillwell_training.commands.bundling import check_target, make_bundle, read_cleaned
    from stillwell_training.commands.report import REPORT

    check_target(out := given["out"])
    plant: LinearModel | Cleaned
    carried: dict[str, bytes] = {}
    if model:
        plant, notes = model, ["The runs were simulated from the model, so the figures hold as far as the model does."]
    else:
        plant, notes, carried = read_cleaned(
            files,
            given["options"],
            given["tags"],
            given["exclude"],
            given["period"],
            given["normal"],
            given["network"],
            given["seed"],
        )
        for note in notes:
            click.echo(note)
    with blaming(", ".join(map(str, files[:3])) or out):
        lines = make_bundle(
            plant,
            given["name"] or (stem(files[0]) if files else out.name),
            out,
            notes,
            given["false_alarms"],
            given["seed"],
            training,
            carried,
        )
    click.echo("\n".join([*lines, f"The report is {out / REPORT}"]))


@click.command()
@click.argument("files", metavar="[FILE]...", type=PATH, nargs=-1)
@click.option("--site", type=PATH, metavar="SITE.toml", help="Learn again, from its archive and its bundle's history.")
@learning_options
def learn(files: tuple[Path, ...], site: Path | None, **given: Any) -> None:
    """Make a bundle from the exports FILE..., or from what a site has seen. It needs no torch."""
    if bool(files) == bool(site) or (site and (given["period"] or given["network"])):
        raise click.UsageError("give either the exports FILE..., or --site SITE.toml with no --period or --network")
    if not site:
        _make(None, files, given)
        return
    from stillwell_training.commands.again import learn_again

    del given["period"], given["network"]
    learn_again(site, click.echo, **given)


@click.command()
@click.argument("files", metavar="FILE...", type=PATH, nargs=-1, required=True)
@click.option("--out", type=PATH, metavar="DIR", required=True, help="Gets the report, and three CSV files.")
@click.option("--tags", type=PATH, help="A tag list: roles, units and ranges.")
@click.option("--bundle", type=PATH, help="Judge by this, and not by what the files themselves teach.")
@click.option("--period", type=POSITIVE, help="Seconds between samples. [default: the files' own]")
@click.option("--fill", is_flag=True, help="Also estimate the readings in short gaps.")
@history_options
def audit(
    files: tuple[Path, ...], out: Path, tags: Path | None, bundle: Path | None, period: float | None, fill: bool,
    options: Options,
) -> None:  # fmt: skip
    """Find the faulty instruments in the exports FILE..., and hand back clean data."""
    from stillwell.storage.bundle import read_bundle
    from stillwell_training.commands.auditing import write_audit

    if bundle and (tags or period):
        raise click.UsageError("a bundle has its own tags and period, so give no --tags or --period with it")
    click.echo("\n".join(write_audit(files, out, options, tags, read_bundle(bundle) if bundle else None, period, fill)))


@click.command()
@click.argument("site", type=PATH)
@period_options
@click.option("--out", type=PATH, metavar="FILE.html", required=True, help="The page; a CSV goes beside it.")
def health(site: Path, period: "Period", out: Path) -> None:
    """Audit the archive of the file SITE by its bundle, over four weeks or a period, and rank the instruments."""
    from stillwell.config.site import bundle_of, read_site
    from stillwell_training.commands.auditing import write_health

    settings = read_site(site)
    click.echo("\n".join(write_health(settings, bundle_of(site, settings), period, out)))


@click.command()
@click.argument("old", type=PATH)
@click.argument("new", type=PATH)
@click.argument("files", metavar="[FILE]...", type=PATH, nargs=-1)
@history_options
def compare(old: Path, new: Path, files: tuple[Path, ...], options: Options) -> None:
    """Show what the bundle NEW changes from OLD: relations, rules, protection, and the alarms on FILE..."""
    from stillwell.exports.grid import read_history
    from stillwell.storage.bundle import read_bundle
    from stillwell_training.commands import comparing

    before, after = read_bundle(old), read_bundle(new)
    if files and before.model.period_s != after.model.period_s:
        raise BadInput(f"{new}: has another period than {old}, so compare them with no files")
    tags = tuple(dict.fromkeys(before.model.tags + after.model.tags))
    totalizers = before.model.totalizers + after.model.totalizers
    histories = [read_history([path], options, tags, after.model.period_s).with_rates(totalizers) for path in files]
    click.echo(comparing.compare(before, after, histories))


@click.command()
@click.argument("network", metavar="FILE.inp", type=PATH)
@click.option("--tags", type=PATH, help="What is metered now, and what is critical. [default: the usual; the levels]")
@click.option(
    "--period", type=click.IntRange(60, 3600), default=900, show_default=True, help="Seconds between samples."
)
@click.option(
    "--top", type=click.IntRange(1, 100), default=10, show_default=True, help="How many places to try in full."
)
@seed_option
def place(network: Path, tags: Path | None, period: int, top: int, seed: int) -> None:
    """Rank where in an EPANET model one more instrument would protect the critical tags most."""
    from stillwell_training.commands.placing import place

    click.echo(place(network, tags, period, top, seed))


@click.command()
@click.option("--model", "model_file", type=PATH, help="A model file.")
@click.option("--plant", metavar="NAME", callback=known_plant, help="One of the emulator's plants: tanks or platoon.")
@click.option("--history", is_flag=True, help="Learn the model from the attack-free exports FILE...")
@click.argument("files", metavar="[FILE]...", type=PATH, nargs=-1)
@click.option("--generator/--no-generator", default=True, help="Train on the generator's attacks too.")
@effort_option
@learning_options
def train(
    model_file: Path | None, plant: str | None, history: bool, files: tuple[Path, ...], generator: bool, effort: float,
    **given: Any,
) -> None:  # fmt: skip
    """Make a bundle with an attack generator and networks fitted to the plant, from a model or from history."""
    if sum(map(bool, (model_file, plant, history))) != 1 or history != bool(files):
        raise click.UsageError("give one of --model MODEL.json, --history FILE... and --plant NAME")
    if not history and (
        any(given[key] for key in ("tags", "network", "exclude", "normal", "period")) or given["options"] != Options()
    ):
        raise click.UsageError(
            "--tags, --network, --exclude, --normal, --period and the options for exports need --history"
        )
    need("torch", "onnxscript")
    from stillwell.storage.model_file import read_model
    from stillwell_sim.plants.built_in import PLANTS
    from stillwell_training.commands.bundling import Training

    def fit(plan: "Plan", pool: "Executor", progress: "Progress") -> "Trained":
        from stillwell_training.networks.pipeline import Trainer  # so that a refusal does not wait for torch

        trainer = Trainer(replace(plan, use_generator=generator), pool, progress).train()
        return trainer.networks, trainer.measured

    def fit_learned(fitted: "Fitted", seed: int, effort: float, pool: "Executor", progress: "Progress") -> "Trained":
        from stillwell_training.networks.learned import train_beside

        return train_beside(fitted, seed, effort, pool, progress)

    given["name"] = given["name"] or plant or (model_file and model_file.stem)
    model = read_model(model_file) if model_file else PLANTS[plant].model() if plant else None
    _make(model, files, given, Training(fit, fit_learned, effort, generator))


@click.command()
@click.argument("bundle", type=PATH)
@click.option("--out", type=PATH, metavar="DIR", required=True)
def calibrate(bundle: Path, out: Path) -> None:
    """Copy a learned BUNDLE of an earlier version to one that runs without its history, as for an image."""
    from stillwell_training.commands.bundling import check_target
    from stillwell_training.commands.upgrading import write_calibrated

    check_target(out)
    write_calibrated(bundle, out)


@click.command(hidden=True)
@click.option("--out", type=PATH, metavar="DIR", required=True)
@seed_option
@effort_option
@click.option("--learned", is_flag=True, help="The localizer for learned plants, and not the other two.")
def networks(out: Path, seed: int, effort: float, learned: bool) -> None:
    """Make the networks that ship with the package."""
    need("torch", "onnxscript")
    from stillwell.files.access import staging
    from stillwell_training.networks.learned import package_localizer
    from stillwell_training.networks.pipeline import package_networks
    from stillwell_training.workers import progress_bars, workers

    with staging(out) as scratch, workers() as pool, progress_bars() as progress:
        for name, content in (package_localizer if learned else package_networks)(seed, effort, pool, progress).items():
            (scratch / name).write_bytes(content)


@click.command()
@click.argument("bundle", type=PATH)
@click.argument("costs", type=PATH)
@click.option("--out", type=PATH, metavar="POLICY.json", required=True)
def advise(bundle: Path, costs: Path, out: Path) -> None:
    """Solve for when to fall back, from the bundle's rates and the file COSTS."""
    need("nashpy")
    from stillwell.files.access import read_toml, staging
    from stillwell.storage.bundle import read_bundle
    from stillwell_training.commands.game import Costs, Rates, explain, solve

    check_free(out, FileKind.POLICY)
    loaded = read_bundle(bundle)
    policy = solve(read_toml(costs, Costs), Rates.of(loaded), loaded.sha256)
    with staging(out.parent) as scratch:
        (scratch / out.name).write_text(policy.model_dump_json(indent=2) + "\n", encoding="utf-8")
    click.echo(explain(policy, out))


@click.group()
def evaluate() -> None:
    """Experiments, each with a report."""
    need("torch", "onnxscript", "nashpy")


def experiment(command: Callable[..., None]) -> click.Command:
    return evaluate.command()(out_option(seed_option(effort_option(command))))


def bundle_experiment(command: Callable[..., None]) -> click.Command:
    history = click.option(
        "--history", "files", type=PATH, multiple=True, help="Attack-free exports, for a learned plant."
    )
    return experiment(click.argument("bundle", type=PATH)(history(history_options(command))))


def _run_on(
    bundle: Path, out: Path, title: str, run: Callable[..., Any], files: tuple[Path, ...], **given: Any
) -> None:
    from stillwell.storage.bundle import read_bundle
    from stillwell.storage.upgrade import calibrated
    from stillwell_training.experiments.running import report, runs_for

    loaded = calibrated(read_bundle(bundle))
    click.echo(report(out, title, partial(run, loaded, runs_for(loaded, files, **given))))


@experiment
def paper(out: Path, seed: int, effort: float) -> None:
    """Reproduce section VII of the paper, with our detector beside it."""
    from stillwell_training.experiments.paper import reproduce
    from stillwell_training.experiments.running import report

    click.echo(report(out / "paper.html", "Zheng, Sayghe and Anubi, section VII", partial(reproduce, seed, effort)))


@experiment
def platoon(out: Path, seed: int, effort: float) -> None:
    """Drive the platoon under each attacker and each defence."""
    from stillwell_training.experiments.platoon import contest
    from stillwell_training.experiments.running import report

    click.echo(report(out / "platoon.html", "The platoon", partial(contest, seed, effort)))


@bundle_experiment
def adversary(bundle: Path, out: Path, **given: Any) -> None:
    """Attack BUNDLE with knowledge of its model and its networks."""
    from stillwell_training.experiments.adversary import challenge

    _run_on(bundle, out / "adversary.html", "Attackers who know the model and the detector", challenge, **given)


@bundle_experiment
def kinds(bundle: Path, out: Path, **given: Any) -> None:
    """Measure how well BUNDLE tells the kind of lie, and compare codings."""
    from stillwell_training.experiments.kinds import compare_kinds

    _run_on(bundle, out / "kinds.html", "The kind of lie", compare_kinds, **given)


@bundle_experiment
def corrections(bundle: Path, out: Path, **given: Any) -> None:
    """Measure how much of a lie BUNDLE's corrected readings remove."""
    from stillwell_training.experiments.corrections import measure_corrections

    _run_on(bundle, out / "corrections.html", "Corrected readings", measure_corrections, **given)
