"""The `stillwell` command. Each subcommand imports what it needs when it is called."""

import asyncio
import logging
import shlex
import signal
import sys
from collections.abc import Callable, Coroutine
from functools import wraps
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, get_args

import click
import uvloop

from stillwell.core.values import AlarmKind
from stillwell.errors import BadInput, Unavailable
from stillwell.exports.options import DateOrder, Options

if TYPE_CHECKING:
    from stillwell.storage.logbook import Period

PLUGINS = "stillwell.commands"  # the entry points through which the emulator and training add theirs
Result = TypeVar("Result")
PATH, INCIDENT = click.Path(path_type=Path), click.IntRange(1, 2**62)
KINDS, FINDINGS = [*map(str, AlarmKind), "maintenance"], ["normal", "fault", "attack"]


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted([*self.commands, *entry_points(group=PLUGINS).names])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        plugins = (plugin.load() for plugin in entry_points(group=PLUGINS, name=cmd_name))
        return self.commands.get(cmd_name) or next(plugins, None)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (BadInput, Unavailable) as error:
            failure = click.ClickException(str(error))
            failure.exit_code = 2 if isinstance(error, BadInput) else 1  # type: ignore[misc]
            raise failure from error
        except BrokenPipeError:  # click ends quietly
            raise
        except OSError as error:
            raise click.ClickException(f"{error.filename or 'cannot go on'}: {error.strerror or error}") from error


@click.group(cls=Commands)
@click.version_option(package_name="stillwell")
def main() -> None:
    """Find falsified sensors, and publish the plant's true state."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that unfinished files are removed


def start_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    for package in ("stillwell", "stillwell_sim"):
        logging.getLogger(package).setLevel(logging.INFO)
    for library in ("pymodbus", "asyncua"):  # they log every failed attempt; we log changes
        logging.getLogger(library).setLevel(logging.CRITICAL)


def until_stopped(work: Coroutine[Any, Any, Result]) -> Result | None:
    """Run it to its end. SIGTERM or Ctrl-C cancels it, so that it can tidy up, and gives None."""

    async def supervise() -> Result | None:
        task = asyncio.create_task(work)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, lambda: task.cancelling() or task.cancel())
        await asyncio.wait([task])
        return None if task.cancelled() else task.result()

    return uvloop.run(supervise())  # polling at 100 Hz is mostly the event loop's own work


def history_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options that settle an ambiguous export, and passes them on as `options`."""

    @click.option("--timezone", metavar="ZONE", help="Of times that name none, such as Europe/Berlin. [default: UTC]")
    @click.option("--date-order", type=click.Choice(get_args(DateOrder)), help="If the dates do not show it.")
    @click.option("--decimal", type=click.Choice(["point", "comma"]), help="If the numbers do not show it.")
    @click.option("--good-quality", metavar="CODE", multiple=True, help="A quality code that means good.")
    @click.option("--on-change", metavar="TAG", multiple=True, help="A tag that is logged only when it changes.")
    @click.option("--time-column", metavar="NAME", help="Its heading, or its number from 1.")
    @click.option("--tag-column", metavar="NAME", multiple=True, help="The one that names each row's tag, or none.")
    @click.option("--value-column", metavar="NAME", help="Where each row is one reading.")
    @click.option("--quality-column", metavar="NAME", help="Or none.")
    @wraps(command)
    def with_options(**given: Any) -> None:
        options = Options(**{name: given.pop(name) for name in Options.__annotations__})
        command(options=options, **given)

    return with_options


def period_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --from and --to, and passes them on as `period`."""

    @click.option("--from", "first", metavar="TIME", help="Such as 2026-03-01, or 2026-03-01T14:30.")
    @click.option("--to", "last", metavar="TIME", help="A date alone means the end of that day.")
    @click.option("--timezone", metavar="ZONE", help="Of those, such as Europe/Berlin. [default: UTC]")
    @wraps(command)
    def with_period(first: str | None, last: str | None, timezone: str | None, **given: Any) -> None:
        from stillwell.exports.periods import parse_period
        from stillwell.files.access import blaming

        with blaming(" ".join(f"{name} {text}" for name, text in (("--from", first), ("--to", last)) if text)):
            period = parse_period(first, last, timezone)
        command(period=period, **given)

    return with_period


def _state_dir(site: Path) -> Path:
    from stillwell.config.site import read_site
    from stillwell.files.access import blaming

    with blaming(site):
        return site if site.is_dir() else read_site(site).state_dir


@main.command()
@click.argument("site", type=PATH)
@click.option("--forget-alarms", is_flag=True, help="Clear the alarms of the last run, and trust every sensor.")
def run(site: Path, forget_alarms: bool) -> None:
    """Watch the site that the file SITE describes, until stopped. SIGHUP reloads it."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # while starting, which reads the files anyway
    from stillwell.service import daemon as service

    start_logging()
    until_stopped(service.run(site, forget_alarms))


@main.command()
@click.argument("site", type=PATH)
@click.option(
    "--wait", type=click.FloatRange(0, 1e6, min_open=True), default=5.0, show_default=True, help="Seconds to listen."
)
@click.option("--write-tags", type=PATH, metavar="FILE.csv", help="Find the bundle's tags by OPC UA or Sparkplug.")
def probe(site: Path, wait: float, write_tags: Path | None) -> None:
    """Read every tag of the file SITE once, and show what came back."""
    from stillwell.commands.probe.command import probe
    from stillwell.config.site import read_site

    start_logging()
    if not until_stopped(probe(read_site(site, write_tags), wait, click.echo, write_tags)):
        raise SystemExit(1)


@main.command()
@click.argument("site", type=PATH)
def registers(site: Path) -> None:
    """Print the map of the daemon's Modbus registers, as CSV."""
    from stillwell.config.site import bundle_of, read_site
    from stillwell.storage.register_map import read_register_map, write_csv

    settings = read_site(site)
    model, stored = bundle_of(site, settings).model, read_register_map(settings.state_dir)
    addresses = stored.covering(model)
    if addresses != stored:  # what is printed is promised
        addresses.save(settings.state_dir)
    write_csv(addresses, model, sys.stdout)


@main.command()
@click.argument("site", type=PATH, default="site.toml")
@period_options
@click.option("--tag", "tags", metavar="TAG", multiple=True, help="That it names, or is near.")
@click.option("--kind", "kinds", type=click.Choice(KINDS, case_sensitive=False), multiple=True)
@click.option("--finding", "findings", type=click.Choice([*FINDINGS, "none"], case_sensitive=False), multiple=True)
@click.option("--json", "as_json", is_flag=True, help="Print every event, and not a table of incidents.")
@click.option("--export", "incident", type=INCIDENT, metavar="INCIDENT", help="Write it out for `replay`.")
@click.option("--out", type=PATH, metavar="DIR", default=".", help="Where to export.")
def alarms(site: Path, as_json: bool, incident: int | None, out: Path, **wanted: Any) -> None:
    """List or export the incidents of SITE: a site file, or its state_dir."""
    from stillwell.commands.incidents import export_incident, list_incidents
    from stillwell.storage.incident import Filter

    if incident is None:
        click.echo(list_incidents(_state_dir(site), Filter(**wanted), as_json))
        return
    names = export_incident(_state_dir(site), incident, out)
    click.echo("\n".join(str(out / name) for name in names))
    if len(names) == 1:
        click.echo("Its recording is no longer in the journal.", err=True)


@main.command()
@click.argument("site", type=PATH)
@click.argument("incident", type=INCIDENT)
@click.argument("finding", type=click.Choice(FINDINGS, case_sensitive=False))
@click.option("--note", default="", help="What you found.")
def mark(site: Path, incident: int, finding: str, note: str) -> None:
    """Record what an incident of SITE turned out to be. Only what is marked normal is ever learned from."""
    from stillwell.commands import incidents
    from stillwell.storage.logbook import Found

    click.echo(incidents.mark(_state_dir(site), incident, Found(finding), note, shlex.quote(str(site))))


@main.command()
@click.argument("site", type=PATH)
@click.argument("tags", metavar="[TAG]...", nargs=-1)
@click.option("--for", "duration", metavar="DURATION", help="Such as 90m, 4h or 2d. It then ends by itself.")
@click.option("--note", default="", help="What the work is.")
@click.option("--end", is_flag=True, help="End it now, for these tags or for all.")
def maintenance(site: Path, tags: tuple[str, ...], duration: str | None, note: str, end: bool) -> None:
    """Set tags of the file SITE aside while they are worked on. With no tags, list those that are."""
    from stillwell.commands import maintenance as work
    from stillwell.config.site import read_site
    from stillwell.exports.periods import parse_duration
    from stillwell.files.access import blaming

    if (end and duration) or (not end and bool(tags) != bool(duration)):
        raise click.UsageError("give tags with --for, or --end, or neither")
    settings = read_site(site)
    if duration:
        with blaming(f"--for {duration}"):
            seconds = parse_duration(duration)
        work.begin(settings, tags, seconds, note)
    elif end:
        work.end(settings, tags)
    click.echo(work.under_way(settings))


@main.command()
@click.argument("site", type=PATH)
@period_options
@click.option("--out", type=PATH, metavar="FILE", required=True, help="Gets the readings; the verdicts go beside it.")
def archive(site: Path, period: "Period", out: Path) -> None:
    """Export the readings and verdicts that the daemon of SITE has kept, as CSV."""
    from stillwell.storage.archived import export

    click.echo("\n".join(export(_state_dir(site), period, out)))


@main.command()
@click.argument("bundle", type=PATH)
@click.argument("files", metavar="FILE...", type=PATH, nargs=-1, required=True)
@click.option("--out", type=PATH, metavar="DIR", required=True, help="Gets one result, <stem>.csv, for each file.")
@click.option("--pruning", type=click.Choice(["risk", "paper"]), help="In place of the bundle's rule.")
@click.option("--report", is_flag=True, help="Also write <stem>.html, which shows each incident.")
@click.option("--policy", type=PATH, help="From `stillwell advise`; adds a column of advice.")
@history_options
def replay(
    bundle: Path,
    files: tuple[Path, ...],
    out: Path,
    pruning: str | None,
    report: bool,
    policy: Path | None,
    options: Options,
) -> None:
    """Run the detector over recorded files, each from a fresh start, or over an exported incident."""
    from stillwell.commands.replay import replay
    from stillwell.core.pruning import Rule
    from stillwell.storage.bundle import read_bundle

    rule = Rule(pruning) if pruning else None
    replay(read_bundle(bundle), rule, files, out, options, report, policy, lambda line: click.echo(line, err=True))
