"""Which harmless faults are in force, scan by scan."""

from stillwell.config.site import Site
from stillwell.config.tags import ModbusTag, MqttTag, OpcTag, SparkplugTag, Tag, device_of
from stillwell.core.values import Status
from stillwell.errors import listing
from stillwell_sim.scenario import ON_TAGS, FaultKind, FaultSpec

STRIKES: dict[type[Tag], tuple[FaultKind, ...]] = {
    ModbusTag: ("dead", "frozen", "clock_jump", "late", "short", "exception"),
    MqttTag: ("dead", "frozen", "clock_jump", "retained"),
    SparkplugTag: ("dead", "frozen", "clock_jump", "rebirth", "sequence_gap"),
    OpcTag: ("dead", "clock_jump", "server_restart", "session_expired"),
}
JUMP_S = 3600.0  # unless the fault gives a size


def _check_tag(name: str, tag: Tag | None, kind: FaultKind) -> None:
    if tag is None:
        raise ValueError(f"there is no tag {name}")
    if kind == "sentinel" and isinstance(tag, ModbusTag) and not (tag.sentinels or tag.type.startswith("float")):
        raise ValueError(f"{name} has no sentinels in the site file")
    if kind != "sentinel" and (isinstance(tag, ModbusTag) or (isinstance(tag, MqttTag) and not tag.quality_field)):
        raise ValueError(f"{name} is read without a quality")


def affected(fault: FaultSpec, site: Site) -> list[str]:
    """The tags that a fault touches. Raises ValueError if it does not fit the site."""
    if fault.kind == "broker_restart":
        return [*site.read(MqttTag), *site.read(SparkplugTag)]
    if fault.kind in ON_TAGS:
        for name in fault.tags:
            _check_tag(name, site.tags.get(name), fault.kind)
        return list(fault.tags)
    sources = {name: device_of(tag) for name, tag in site.places.items() if fault.kind in STRIKES[type(tag)]}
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
        self._fresh: list[FaultSpec] = []

    def advance(self, seconds: float) -> None:
        self._fresh = []
        while self._coming and self._coming[-1].start_s <= seconds:
            self._fresh.append(self._coming.pop())
        self.active = [fault for fault in self.active + self._fresh if seconds < fault.end_s]

    def on(self, kind: FaultKind, device: str | None = None) -> FaultSpec | None:
        return next((fault for fault in self.active if fault.kind == kind and fault.device == device), None)

    def begins(self, kind: FaultKind, device: str) -> bool:
        return any(fault.kind == kind and fault.device == device for fault in self._fresh)

    def jump_s(self, device: str) -> float:
        """By how much its clock is off."""
        return (jump.size or JUMP_S) if (jump := self.on("clock_jump", device)) else 0

    def sentinel(self, tag: str) -> bool:
        return any(fault.kind == "sentinel" and tag in fault.tags for fault in self.active)

    def quality(self, tag: str) -> Status:
        kinds = [fault.kind for fault in self.active if tag in fault.tags]
        return Status.FAULT if "bad_quality" in kinds else Status.UNCERTAIN if "uncertain" in kinds else Status.OK
