"""Which registers and topics the emulator serves: a built-in plant's own, or a user's with the hosts replaced."""

import re
from pathlib import Path
from typing import Any

import tomli_w

from stillwell.core.model import Model
from stillwell.formats.files import staging
from stillwell.formats.site import LOOPBACK, Address, Broker, Device, Site
from stillwell.formats.tags import ModbusTag, MqttTag, Register, Tag
from stillwell_sim.scenario import Transport

HEADING = "# Written by `stillwell sim`, which may replace it.\n"
UNBOUND = Broker(host=LOOPBACK)  # stands in until the emulator knows its broker


def _station_of(tag: str) -> int:
    """The first number in its name: L3, P3_5 and V3 are all wired to the third tank's RTU."""
    return int(re.findall(r"\d+", tag)[0])


def built_in_site(name: str, model: Model, transport: Transport) -> Site:
    """Each RTU has its scan counter in input registers 0 and 1, then its sensors and its inputs as floats."""
    counter, stations = Register(table="input", address=0, type="uint32"), sorted(set(map(_station_of, model.tags)))
    devices: dict[str, Device] = {}
    tags: dict[str, Tag] = {}
    for tag in model.tags:
        place = stations.index(_station_of(tag))
        lower = 2 * place >= len(stations)
        if transport == "mqtt" or (transport == "both" and lower):
            tags[tag] = MqttTag(topic="plant/lower" if lower else "plant/upper", field=tag, time_field="time")
        else:
            rtu = f"rtu{stations[place]}"
            devices[rtu] = Device(host=LOOPBACK, port=place + 1, counter=counter, counts_samples=True)
            address = 2 + 2 * sum(isinstance(other, ModbusTag) and other.device == rtu for other in tags.values())
            tags[tag] = ModbusTag(device=rtu, table="input", address=address, type="float32")
    return Site(name=name, bundle=Path(), modbus=devices, mqtt=None if transport == "modbus" else UNBOUND, tags=tags)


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
            **{key: getattr(device, key) for key in ("unit", "max_registers", "max_gap", "counter", "counts_samples")},
        )
        for name, device in site.modbus.items()
    }
    mqtt = UNBOUND if site.mqtt_tags else None
    return Site(
        name=site.name,
        bundle=Path(),
        pruning=site.pruning,
        out_of_service=tuple(tag for tag in site.out_of_service if tag in model.tags),
        modbus=devices,
        mqtt=mqtt,
        tags={tag: place for tag, place in site.tags.items() if tag in model.tags},
    )


def write_site(path: Path, site: Site) -> None:
    settings: dict[str, Any] = site.model_dump(mode="json", exclude_defaults=True, exclude={"publish"})
    listeners = {key: str(v) if isinstance(v, Address) else v for key, v in site.publish if v}
    with staging(path.parent) as scratch:
        (scratch / path.name).write_text(HEADING + tomli_w.dumps(settings | {"publish": listeners}), encoding="utf-8")
