"""Which harmless faults are in force, scan by scan."""

from stillwell.errors import listing
from stillwell.formats.site import Site
from stillwell.formats.tags import ModbusTag
from stillwell_sim.scenario import FaultKind, FaultSpec

MODBUS_ONLY, MQTT_ONLY = ("late", "short", "exception"), ("retained",)


def affected(fault: FaultSpec, site: Site) -> list[str]:
    """The tags that a fault touches. Raises ValueError if it does not fit the site."""
    if fault.kind == "broker_restart":
        return list(site.mqtt_tags)
    if fault.kind == "sentinel":
        for name in fault.tags:
            tag = site.tags.get(name)
            if tag is None:
                raise ValueError(f"there is no tag {name}")
            if isinstance(tag, ModbusTag) and not (tag.sentinels or tag.type.startswith("float")):
                raise ValueError(f"{name} has no sentinels in the site file")
        return list(fault.tags)
    sources = {} if fault.kind in MQTT_ONLY else {name: tag.device for name, tag in site.modbus_tags.items()}
    sources |= {} if fault.kind in MODBUS_ONLY else {name: tag.topic for name, tag in site.mqtt_tags.items()}
    if fault.device not in sources.values():
        choices = listing(list(dict.fromkeys(sources.values())), 20) or "nothing on this transport"
        raise ValueError(f"a {fault.kind} fault cannot strike {fault.device}; it can strike {choices}")
    return [name for name, source in sources.items() if source == fault.device]


class Faults:
    def __init__(self, faults: tuple[FaultSpec, ...], site: Site) -> None:
        for number, fault in enumerate(faults, 1):
            try:
                affected(fault, site)
            except ValueError as error:
                raise ValueError(f"fault {number}: {error}") from error
        self._coming = sorted(faults, key=lambda fault: -fault.start_s)
        self.active: list[FaultSpec] = []

    def advance(self, seconds: float) -> None:
        while self._coming and self._coming[-1].start_s <= seconds:
            self.active.append(self._coming.pop())
        self.active = [fault for fault in self.active if seconds < fault.end_s]

    def on(self, kind: FaultKind, device: str | None = None) -> FaultSpec | None:
        return next((fault for fault in self.active if fault.kind == kind and fault.device == device), None)

    def sentinel(self, tag: str) -> bool:
        return any(tag in fault.tags for fault in self.active)
