"""The emulator's subcommands. Each imports what it needs when it is called."""

import tempfile
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stillwell.cli import PATH, start_logging, until_stopped
from stillwell.errors import BadInput
from stillwell.files.own import FileKind, check_free

if TYPE_CHECKING:
    from stillwell.config.peers import Address
    from stillwell_sim.field.emulator import Emulator

SECONDS = click.FloatRange(0, 1e9, min_open=True)
KINDS = "bias, ramp, scale, freeze, replay, noise, oscillation, coordinated, generated"
NETWORK_HZ = 10  # the samples a second at which the bench runs a network
TRANSPORTS = ["modbus", "mqtt", "opcua", "sparkplug"]
control_option = click.option("--control", type=PATH, help="The emulator's socket, if several are running.")


def listener(_context: click.Context, _option: click.Parameter, given: str | None) -> "Address | None":
    from stillwell.config.peers import parse_address

    try:
        return parse_address(given) if given else None
    except ValueError as error:
        raise click.BadParameter(str(error)) from error


modbus_option = click.option("--modbus", metavar="HOST:PORT", callback=listener, help="For the daemon's own registers.")


def known_plant(context: click.Context, _option: click.Parameter, name: str | None) -> str | None:
    from stillwell_sim.plants.built_in import PLANTS

    names = [*PLANTS, *["town"] * (context.command.name != "train")]
    if name is not None and name not in names:
        raise click.BadParameter(f"must be {' or '.join(names)}")
    return name


plant_option = click.option(
    "--plant", metavar="NAME", callback=known_plant, help="tanks, the default; platoon; or town."
)


@click.command()
@click.option("--seconds", type=SECONDS, help="Stop after this long.")
@plant_option
def demo(seconds: float | None, plant: str | None) -> None:
    """Run a broker, the emulator and the daemon, with scripted attacks."""
    from stillwell_sim.bench.demo import run_demo, set_up

    start_logging()
    with tempfile.TemporaryDirectory(prefix="stillwell-") as scratch:
        emulator, script = set_up(plant or "tanks", seconds, Path(scratch), click.echo)
        until_stopped(run_demo(emulator, script, click.echo))


@click.command()
@click.argument("scenario", type=PATH, required=False)
@click.option("--seconds", type=SECONDS, help="Stop after this much of the plant's time.")
@plant_option
@click.option("--network", type=PATH, metavar="FILE.inp", help="An EPANET model is the plant.")
@click.option("--tags", type=PATH, help="What is metered in it. [default: what a utility would meter]")
@click.option("--period", "period_s", type=click.IntRange(1), help="Seconds between its samples. [default: 900]")
@click.option("--speed", type=click.FloatRange(0, min_open=True), help="Times real time.")
@click.option("--seed", type=click.IntRange(0))
@click.option("--transport", type=click.Choice([*TRANSPORTS, "both", "all"]), help="For the site file written.")
@click.option("--shown", type=click.Choice(TRANSPORTS), help="Also serve an HMI's copy of the sensors.")
@click.option(
    "--port", type=click.IntRange(0, 65000), default=5020, show_default=True, help="The first RTU's; 0 picks."
)
@click.option("--broker", metavar="HOST:PORT", callback=listener, help="Publish the emulated readings to this broker.")
@click.option("--write-site", type=PATH, help="Write a site file with which `run` watches this emulator.")
@click.option(
    "--http",
    metavar="HOST:PORT",
    default="127.0.0.1:9410",
    show_default=True,
    callback=listener,
    help="For that site file.",
)
@modbus_option
@click.option("--record", type=PATH, help="Serve nothing; write the run to this CSV, and its truth beside it.")
@control_option
def sim(scenario: Path | None, record: Path | None, **given: Any) -> None:
    """Emulate RTUs on loopback: a built-in plant, or what the file SCENARIO describes."""
    from stillwell.files.access import blaming
    from stillwell_sim.bench.schooling import with_bundle
    from stillwell_sim.field.emulator import Emulator
    from stillwell_sim.plants import process
    from stillwell_sim.scenario import Scenario, read_scenario

    keys = ("seconds", "plant", "seed", "transport", "shown", "network", "tags", "period_s", "speed")
    changes = {key: value for key in keys if (value := given.pop(key)) is not None}
    if target := given["write_site"]:
        check_free(target, FileKind.SITE)
    with blaming(scenario or "the options"):
        asked = Scenario.model_validate(
            dict((read_scenario(scenario) if scenario else Scenario()).unrolled(), **changes)
        )
        if target and not record:
            asked = with_bundle(asked, target.parent / "emulated-bundle", click.echo)
        emulator = Emulator(plant := process.Process(asked))
    if not record:
        start_logging()
        until_stopped(_serve(emulator, **given))
    elif plant.length == float("inf") or plant.scenario.controller != "plc" or plant.scenario.fault:
        raise BadInput("--record needs --seconds, and a scenario with no faults and no controller on the network")
    else:
        click.echo(f"Wrote {record}, and the truth to {process.record(plant, record)}")


async def _serve(
    emulator: "Emulator",
    port: int,
    broker: "Address | None",
    write_site: Path | None,
    http: "Address",
    modbus: "Address | None",
    control: Path | None,
) -> None:
    from stillwell_sim.bench.children import LocalBroker
    from stillwell_sim.field import layout
    from stillwell_sim.field.control import default_socket, serve_control

    if broker and any(fault.kind == "broker_restart" for fault in emulator.process.scenario.fault):
        raise BadInput("--broker: the scenario restarts the broker, which the emulator does only to its own")
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(serve_control(control or default_socket(), emulator.process))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="stillwell-")))
        await emulator.listen(stack, port, broker or (LocalBroker(folder) if emulator.needs_broker else None))
        site = emulator.site(http, modbus, write_site and write_site.parent)
        for name, device in site.modbus.items():
            click.echo(f"{name}: {device.gateway}, unit {device.unit}")
        for name, server in site.opcua.items():
            click.echo(f"{name}: {server.url}")
        if site.mqtt:
            click.echo(f"broker: {site.mqtt.address}")
        if write_site:
            layout.write_site(write_site, site)
            click.echo(f"Watch it with: stillwell run {write_site}")
            if site.publish.modbus:
                click.echo(f"Its registers, for the HMI, will be at {site.publish.modbus}")
        await emulator.run()


@click.command(epilog=f"KIND is one of {KINDS}; or stop, which ends every attack.")
@click.argument("kind")
@click.argument("sensors", nargs=-1)
@click.option("--size", type=float, help="In the sensors' units; a share for scale, a multiple for generated.")
@click.option("--span", type=SECONDS, help="Seconds that a ramp, an oscillation or a replayed stretch takes.")
@click.option("--seconds", type=SECONDS, help="How long the attack lasts. [default: until stopped]")
@click.option("--state", "states", multiple=True, help="For coordinated: a state to lie about.")
@click.option("--shown", is_flag=True, help="Falsify the HMI's copy alone.")
@control_option
def inject(kind: str, span: float | None, seconds: float | None, control: Path | None, **given: Any) -> None:
    """Falsify readings of a running emulator."""
    from stillwell.files.access import blaming
    from stillwell_sim.field.control import default_socket, send
    from stillwell_sim.scenario import AttackSpec

    with blaming("inject"):
        settings = given | {"kind": kind, "span_s": span, "duration_s": seconds}
        attack = None if kind == "stop" else AttackSpec.model_validate(settings)
    click.echo(send(control or default_socket(), attack))


@click.command()
@click.argument("scenario", type=PATH)
@click.option("--junit", type=PATH, help="Also write the result as JUnit XML.")
@click.option("--http", metavar="HOST:PORT", callback=listener, help="For the daemon's page. [default: a free port]")
@modbus_option
def bench(scenario: Path, junit: Path | None, http: "Address | None", modbus: "Address | None") -> None:
    """Run the file SCENARIO against a daemon, and judge its alarms by the truth."""
    from stillwell.files.access import blaming
    from stillwell_sim.bench.run import run_bench, write_junit
    from stillwell_sim.bench.schooling import with_bundle
    from stillwell_sim.field.emulator import Emulator
    from stillwell_sim.plants.process import Process
    from stillwell_sim.scenario import read_scenario

    if junit:
        check_free(junit, FileKind.JUNIT)
    with blaming(scenario), tempfile.TemporaryDirectory(prefix="stillwell-") as scratch:
        asked = read_scenario(scenario)
        if not (asked.seconds or asked.history):
            raise ValueError("seconds: the bench needs to know when to stop")
        if asked.controller == "external":
            raise ValueError("controller: an outside controller needs the fixed ports of `stillwell sim`")
        if asked.network and "speed" not in asked.model_fields_set:
            asked = asked.model_copy(update={"speed": NETWORK_HZ * asked.period_s})
        emulator = Emulator(Process(with_bundle(asked, Path(scratch, "bundle"), click.echo)))
        start_logging()
        checks = until_stopped(run_bench(emulator, click.echo, http, modbus))
    if checks and junit:
        write_junit(junit, scenario.stem, checks)
    if not checks or not all(check.passed for check in checks):
        raise SystemExit(1)
