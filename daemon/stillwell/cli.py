"""The `stillwell` command. Each subcommand imports what it needs when it is called."""

import asyncio
import logging
import signal
from collections.abc import Callable, Coroutine
from functools import wraps
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, TypeVar, get_args

import click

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

    return asyncio.run(supervise())


def history_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options that settle an ambiguous export, and passes them on as `options`."""

    @click.option(
        "--timezone", metavar="ZONE", help="Of times that name none, such as Europe/Berlin. [default: UTC]"
    )
    @click.option("--date-order", type=click.Choice(get_args(DateOrder)), help="If the dates do not show it.")
    @click.option("--decimal", type=click.Choice(["point", "comma"]), help="If the numbers do not show it.")
    @click.option("--good-quality", metavar="CODE", multiple=True, help="A quality code that means good.")
    @click.option(
        "--on-change", metavar="TAG", multiple=True, help="A tag that is logged only when it changes."
    )
    @wraps(command)
    def with_options(**given: Any) -> None:
        options = Options(**{name: given.pop(name) for name in Options.__annotations__})
        command(options=options, **given)

    return with_options


@main.command()
@click.argument("site", type=PATH)
def run(site: Path) -> None:
    """Watch the site that the file SITE describes, until stopped."""
    from stillwell import service

    start_logging()
    until_stopped(service.run(site))


@main.command()
@click.argument("bundle", type=PATH)
@click.argument("files", metavar="FILE...", type=PATH, nargs=-1, required=True)
@click.option(
    "--out", type=PATH, metavar="DIR", required=True, help="Gets one result, <stem>.csv, for each file."
)
@click.option("--pruning", type=click.Choice(["risk", "paper"]), help="In place of the bundle's rule.")
@click.option("--report", is_flag=True, help="Also write <stem>.html, which shows each incident.")
@history_options
def replay(
    bundle: Path, files: tuple[Path, ...], out: Path, pruning: str | None, report: bool, options: Options
) -> None:
    """Run the detector over recorded files, each from a fresh start."""
    from stillwell.core.pruning import Rule
    from stillwell.formats.bundle import read_bundle
    from stillwell.localizer import load_detector
    from stillwell.replay import replay

    detector = load_detector(read_bundle(bundle), Rule(pruning) if pruning else None)
    replay(detector, files, out, options, report, lambda line: click.echo(line, err=True))
