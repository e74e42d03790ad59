"""Which registers and topics the emulator serves: the ten tanks' own, or a user's with the hosts replaced."""

from pathlib import Path
from typing import Any

import tomli_w

from stillwell.core.model import Model
from stillwell.formats.files import staging
from stillwell.formats.site import LOOPBACK, Address, Broker, Device, Site
from stillwell.formats.tags import ModbusTag, MqttTag, Register, Tag
from stillwell_sim.scenario import Transport

UNBOUND = Broker(host=LOOPBACK)  # stands in until the emulator knows its broker


def _tank_of(tag: str) -> int:
    """L3, P3_5 and V3 are all wired to the third tank's RTU."""
    return int(tag[1:].partition("_")[0])


def tanks_site(model: Model, transport: Transport) -> Site:
    """Each RTU has its scan counter in input registers 0 and 1, then its sensors and its valve as floats."""
    counter = Register(table="input", address=0, type="uint32")
    devices: dict[str, Device] = {}
    tags: dict[str, Tag] = {}
    for name in model.tags:
        tank = _tank_of(name)
        if transport == "mqtt" or (transport == "both" and tank > 5):
            topic = "plant/upper" if tank <= 5 else "plant/lower"
            tags[name] = MqttTag(topic=topic, field=name, time_field="time")
        else:
            rtu = f"rtu{tank}"
            devices[rtu] = Device(host=LOOPBACK, port=tank, counter=counter, counts_samples=True)
            address = 2 + 2 * sum(isinstance(tag, ModbusTag) and tag.device == rtu for tag in tags.values())
            tags[name] = ModbusTag(device=rtu, table="input", address=address, type="float32")
    mqtt = None if transport == "modbus" else UNBOUND
    return Site(name="ten-tanks", bundle=Path(), modbus=devices, mqtt=mqtt, tags=tags)


def rehearsal_site(site: Site) -> Site:
    """A user's tags, and nothing that could reach their plant, broker or files.

    Each gateway becomes a numbered port on loopback, and a serial line becomes RTU frames over TCP.
    """
    gateways = list(dict.fromkeys(device.gateway for device in site.modbus.values()))
    devices = {
        name: Device(
            host=LOOPBACK,
            port=gateways.index(device.gateway) + 1,
            framing="rtu" if device.serial else device.framing,
            **{key: getattr(device, key) for key in ("unit", "max_registers", "max_gap", "counter", "counts_samples")},
        )
        for name, device in site.modbus.items()
    }
    mqtt = UNBOUND if site.mqtt_tags else None
    return Site(name=site.name, bundle=Path(), pruning=site.pruning, modbus=devices, mqtt=mqtt, tags=site.tags)


def write_site(path: Path, site: Site) -> None:
    settings: dict[str, Any] = site.model_dump(mode="json", exclude_defaults=True, exclude={"publish"})
    listeners = {key: str(v) if isinstance(v, Address) else v for key, v in site.publish if v}
    with staging(path.parent) as scratch:
        (scratch / path.name).write_text(tomli_w.dumps(settings | {"publish": listeners}), encoding="utf-8")
