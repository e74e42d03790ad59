"""Which registers and topics the emulator serves: a built-in plant's own, or a user's with the hosts replaced."""

import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tomli_w

from stillwell.config.peers import LOOPBACK, Address, Broker, Device, OpcServer
from stillwell.config.site import Site
from stillwell.config.tags import ModbusTag, MqttTag, OpcTag, Register, SparkplugTag, Tag
from stillwell.core.model import Model
from stillwell.files.access import staging
from stillwell_sim.scenario import Transport

HEADING = "# Written by `stillwell sim`, which may replace it.\n"
SERVED = ("unit", "max_registers", "max_gap", "wide_registers", "counter", "counts_samples")  # of a device's keys
# These stand in until the emulator knows its ports.
UNBOUND, UNSERVED = Broker(host=LOOPBACK), OpcServer(url=f"opc.tcp://{LOOPBACK}", security="none")
MIXES = {"both": ("modbus", "mqtt"), "all": ("modbus", "mqtt", "sparkplug", "opcua")}


def _station_of(tag: str) -> int:
    """The first number in its name: L3, P3_5 and V3 are all wired to the third tank's RTU."""
    return int(re.findall(r"\d+", tag)[0])


def built_in_site(
    name: str,
    model: Model,
    transport: Transport,
    shown: Transport | None = None,
    station_of: Callable[[str], int] = _station_of,
) -> Site:
    """Each RTU has its scan counter in input registers 0 and 1, then its sensors and its inputs as floats."""
    counter, stations = Register(table="input", address=0, type="uint32"), sorted(set(map(station_of, model.tags)))
    devices, taken = dict[str, Device](), Counter[str]()

    def wired(tag: str, way: str, half: str, number: int) -> Tag:
        if way == "mqtt":
            return MqttTag(topic=f"plant/{half}", field=tag, time_field="time", quality_field=f"quality.{tag}")
        if way == "sparkplug":
            return SparkplugTag(sparkplug=f"plant/{half}-edge/rtus", metric=tag)
        if way == "opcua":
            return OpcTag(device="hmi" if half == "hmi" else "scada", node=f"nsu=urn:stillwell:plant;s={tag}")
        rtu = "hmi" if half == "hmi" else f"rtu{stations[number]}"
        devices[rtu] = Device(host=LOOPBACK, port=number + 1, counter=counter, counts_samples=True)
        taken[rtu] += 2
        return ModbusTag(device=rtu, table="input", address=taken[rtu], type="float32")

    ways, tags = MIXES.get(transport, (transport,)), dict[str, Tag]()
    for tag in model.tags:
        place = stations.index(station_of(tag))
        half = "lower" if 2 * place >= len(stations) else "upper"
        tags[tag] = wired(tag, ways[place * len(ways) // len(stations)], half, place)
    copies = {tag: wired(tag, shown, "hmi", len(stations)) for tag in model.sensors} if shown else {}
    return _served(Site.model_construct(name=name, bundle=Path(), tags=tags, shown=copies), devices)


def _served(site: Site, devices: dict[str, Device]) -> Site:
    return Site(
        name=site.name,
        bundle=Path(),
        pruning=site.pruning,
        out_of_service=site.out_of_service,
        modbus=devices,
        opcua={tag.device: UNSERVED for tag in site.places.values() if isinstance(tag, OpcTag)},
        mqtt=UNBOUND if site.reads_broker else None,
        tags=site.tags,
        shown=site.shown,
        shown_delay_s=site.shown_delay_s,
    )


def rehearsal_site(site: Site, model: Model) -> Site:
    """Those of a user's tags that the model has, and nothing that could reach their plant, broker or files.

    Each gateway becomes a numbered port on loopback, and a serial line becomes RTU frames over TCP.
    """
    gateways = list(dict.fromkeys(device.gateway for device in site.modbus.values()))
    devices = {
        name: Device(
            host=LOOPBACK,
            port=gateways.index(device.gateway) + 1,
            framing="rtu" if device.rtu else device.framing,
            **{key: getattr(device, key) for key in SERVED},
        )
        for name, device in site.modbus.items()
    }
    kept: dict[str, Any] = {
        key: {tag: place for tag, place in getattr(site, key).items() if tag in model.tags} for key in ("tags", "shown")
    }
    kept["out_of_service"] = tuple(tag for tag in site.out_of_service if tag in model.tags)
    return _served(site.model_copy(update=kept), devices)


def write_site(path: Path, site: Site) -> None:
    settings: dict[str, Any] = site.model_dump(mode="json", exclude_defaults=True, exclude={"publish"})
    listeners = {key: str(v) if isinstance(v, Address) else v for key, v in site.publish if v}
    with staging(path.parent) as scratch:
        (scratch / path.name).write_text(HEADING + tomli_w.dumps(settings | {"publish": listeners}), encoding="utf-8")
