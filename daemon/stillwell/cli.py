"""The `stillwell` command. Each subcommand imports what it needs when it is called."""

import asyncio
import logging
import signal
import sys
from collections.abc import Callable, Coroutine
from functools import wraps
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, TypeVar, get_args

import click
import uvloop

from stillwell.errors import BadInput, Unavailable
from stillwell.formats.history.options import DateOrder, Options

PLUGINS = "stillwell.commands"  # the entry points through which the emulator and training add theirs
Result = TypeVar("Result")
PATH = click.Path(path_type=Path)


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


@click.group(cls=Commands)
@click.version_option(package_name="stillwell")
def main() -> None:
    """Find falsified sensors, and publish the plant's true state."""


def start_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    for package in ("stillwell", "stillwell_sim"):
        logging.getLogger(package).setLevel(logging.INFO)
    logging.getLogger("pymodbus").setLevel(logging.CRITICAL)  # it logs every failed poll; we log changes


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
    @wraps(command)
    def with_options(**given: Any) -> None:
        options = Options(**{name: given.pop(name) for name in Options.__annotations__})
        command(options=options, **given)

    return with_options


@main.command()
@click.argument("site", type=PATH)
@click.option("--forget-alarms", is_flag=True, help="Clear the alarms of the last run, and trust every sensor.")
def run(site: Path, forget_alarms: bool) -> None:
    """Watch the site that the file SITE describes, until stopped. SIGHUP reloads it."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # while starting, which reads the files anyway
    from stillwell import service

    start_logging()
    until_stopped(service.run(site, forget_alarms))


@main.command()
@click.argument("site", type=PATH)
@click.option(
    "--wait", type=click.FloatRange(0, 1e6, min_open=True), default=5.0, show_default=True, help="Seconds, for MQTT."
)
def probe(site: Path, wait: float) -> None:
    """Read every tag of the file SITE once, and show what came back."""
    from stillwell.formats.site import read_site
    from stillwell.probe import probe

    start_logging()
    if not until_stopped(probe(read_site(site), wait, click.echo)):
        raise SystemExit(1)


@main.command()
@click.argument("site", type=PATH)
def registers(site: Path) -> None:
    """Print the map of the daemon's Modbus registers, as CSV."""
    from stillwell.formats.register_map import read_register_map, write_csv
    from stillwell.formats.site import bundle_of, read_site

    settings = read_site(site)
    model, stored = bundle_of(site, settings).model, read_register_map(settings.state_dir)
    addresses = stored.covering(model)
    if addresses != stored:  # what is printed is promised
        addresses.save(settings.state_dir)
    write_csv(addresses, model, sys.stdout)


@main.command()
@click.argument("site", type=PATH, default="site.toml")
@click.option("--json", "as_json", is_flag=True, help="Print every event, and not a table of incidents.")
@click.option(
    "--export", "incident", type=click.IntRange(1, 2**62), metavar="INCIDENT", help="Write it out for `replay`."
)
@click.option("--out", type=PATH, metavar="DIR", default=".", help="Where to export.")
def alarms(site: Path, as_json: bool, incident: int | None, out: Path) -> None:
    """List or export the incidents of SITE: a site file, or its state_dir."""
    from stillwell.formats.files import blaming
    from stillwell.formats.site import read_site
    from stillwell.incidents import export_incident, list_incidents

    with blaming(site):
        state_dir = site if site.is_dir() else read_site(site).state_dir
    if incident is None:
        click.echo(list_incidents(state_dir, as_json))
        return
    names = export_incident(state_dir, incident, out)
    click.echo("\n".join(str(out / name) for name in names))
    if len(names) == 1:
        click.echo("Its recording is no longer in the journal.", err=True)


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
    from stillwell.core.pruning import Rule
    from stillwell.formats.bundle import read_bundle
    from stillwell.replay import replay

    rule = Rule(pruning) if pruning else None
    replay(read_bundle(bundle), rule, files, out, options, report, policy, lambda line: click.echo(line, err=True))
