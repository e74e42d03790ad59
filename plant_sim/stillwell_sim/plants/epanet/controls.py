"""A model's controls and rules, made to act on what they are told.

The engine shows them the truth. A reading that is too high by some amount acts as a threshold lower by as much.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from epanet import toolkit as en

from stillwell.units import DAY_S
from stillwell_sim.plants.epanet.engine import Orders
from stillwell_sim.plants.epanet.network import Network
from stillwell_sim.plants.epanet.project import moved_by, numbers, premises

SENSED = {(en.R_NODE, each) for each in (en.R_HEAD, en.R_GRADE, en.R_LEVEL, en.R_PRESSURE)} | {(en.R_LINK, en.R_FLOW)}


class _Hold(NamedTuple):
    how: tuple[bool, bool]  # whether it is open, and whether it then regulates
    was_open: bool
    setting: float  # before


def _enabled(project: Any, control: int) -> bool:
    en.getcontrolenabled(project, control, answer := en.intArray(1))
    return bool(answer[0])


class Controls:
    def __init__(self, project: Any, network: Network) -> None:
        self._project = project
        self._simple = {k: en.getcontrol(project, k) for k in numbers(project, en.CONTROLCOUNT) if _enabled(project, k)}
        rules = numbers(project, en.RULECOUNT)
        self._premises = {(rule, k): each for rule in rules for k, each in enumerate(premises(project, rule), 1)}
        self._ruled = {link for rule in rules for link in moved_by(project, rule)}
        # A timetable runs for the model's own duration, in whole days, and then begins again.
        times = [level for kind, *_, level in self._simple.values() if kind == en.TIMER]
        self._cycle_s = DAY_S * max(-(-max([en.gettimeparam(project, en.DURATION), *times]) // DAY_S), 1)
        self._written: dict[object, object] = {}
        self._held: dict[int, _Hold] = {}
        self._speeds: dict[int, float] = {}
        self._patterns: dict[int, tuple[int, list[float]]] = {}  # each pump that has one gets a copy of its own
        for k in (k for k in numbers(project, en.LINKCOUNT) if en.getlinktype(project, k) == en.PUMP):
            if pattern := int(en.getlinkvalue(project, k, en.LINKPATTERN)):
                self._patterns[k - 1] = self._copy(k, pattern)
        self._regulating = {k for k, link in enumerate(network.links) if link.regulates}
        self.moved = False  # whether the last `set` moved a link, so that the flows must be solved again

    def _copy(self, pump: int, pattern: int) -> tuple[int, list[float]]:
        project, name = self._project, f"stillwell-pump-{pump}"
        speeds = [en.getpatternvalue(project, pattern, k + 1) for k in range(en.getpatternlen(project, pattern))]
        en.addpattern(project, name)
        self._write_pattern(copy := en.getpatternindex(project, name), speeds)
        en.setlinkvalue(project, pump, en.LINKPATTERN, copy)
        return copy, speeds

    def _write_pattern(self, pattern: int, speeds: list[float]) -> None:
        values = en.doubleArray(len(speeds))
        for k, speed in enumerate(speeds):
            values[k] = speed
        en.setpattern(self._project, pattern, values, len(speeds))

    def _differs(self, key: object, value: object) -> bool:
        differs, self._written[key] = self._written.get(key) != value, value
        return differs

    def set(self, time: float, orders: Orders) -> None:
        project, lapsed_s = self._project, time // self._cycle_s * self._cycle_s
        shifts, speeds, wanted = orders.shifts, orders.speeds, orders.commanded | orders.forced
        regulating = {link for link in self._regulating if wanted.get(link) and link not in orders.forced}
        for k, (kind, link, setting, node, level) in self._simple.items():
            next_s = ((time - level) // self._cycle_s + 1) * self._cycle_s
            level += next_s if kind == en.TIMER else shifts.get((False, node - 1), 0)
            enabled = link - 1 not in wanted or (link - 1 in regulating and setting not in (en.SET_OPEN, en.SET_CLOSED))
            if link - 1 in speeds and setting > 0:
                setting = speeds[link - 1] * (1 if setting == en.SET_OPEN else setting)
            if self._differs(k, (setting, level, enabled)):
                en.setcontrol(project, k, kind, link, setting, node, level)
                en.setcontrolenabled(project, k, enabled)
        for key, (_, thing, number, variable, _, _, value) in self._premises.items():
            shift = shifts.get((thing == en.R_LINK, number - 1), 0) if (thing, variable) in SENSED else 0
            if (shift := lapsed_s if variable == en.R_TIME else shift) != self._written.get(key, 0):
                self._written[key] = shift
                en.setpremisevalue(project, *key, value + shift)
        self._hold({link: (is_open, link in regulating) for link, is_open in wanted.items()})
        for link, (pattern, own) in self._patterns.items():
            told = [speed or 1 for speed in own] if wanted.get(link) else own
            told = [speed * speeds.get(link, 1) * wanted.get(link, True) for speed in told]
            if self._differs(("pattern", link), told):
                self._write_pattern(pattern, told)
        self._wear(speeds)

    def _wear(self, speeds: Mapping[int, float]) -> None:
        """A running pump slows at once, and again whenever a rule has set its speed."""
        for link in (speeds.keys() | self._speeds.keys()) - self._patterns.keys():
            setting = en.getlinkvalue(self._project, link + 1, en.SETTING)
            is_worn = setting in self._worn_settings(link) and setting != 1
            own = setting / self._speeds.get(link, 1) if is_worn else setting
            if setting > 0:
                en.setlinkvalue(self._project, link + 1, en.SETTING, own * speeds.get(link, 1))
                self._written["speed", link] = own * speeds.get(link, 1)
        self._speeds = dict(speeds)

    def _worn_settings(self, link: int) -> list[object]:
        """The speeds that it was last given here, or by a control, which have its wear in them already."""
        controls = [en.getcontrol(self._project, k)[2] for k, its in self._simple.items() if its[1] == link + 1]
        return [self._written.get(("speed", link)), *controls]

    def _hold(self, wanted: Mapping[int, tuple[bool, bool]]) -> None:
        """Each is held open or shut, and if it is a valve may regulate while it is open."""
        self.moved = wanted != {link: hold.how for link, hold in self._held.items()}
        for link in [link for link, hold in self._held.items() if wanted.get(link) != hold.how]:
            self._let_go(link)
        for link in wanted.keys() - self._held.keys():
            self._take(link, *wanted[link])

    def _take(self, link: int, is_open: bool, regulates: bool) -> None:
        project = self._project
        status, setting = (en.getlinkvalue(project, link + 1, key) for key in (en.STATUS, en.SETTING))
        is_pump = en.getlinktype(project, link + 1) == en.PUMP
        was_open = setting > 0 and status > 0 if is_pump else status > 0 or (link in self._regulating and setting > 0)
        self._held[link] = _Hold((is_open, regulates), was_open, setting)
        if regulates:
            setting = setting or en.getlinkvalue(project, link + 1, en.INITSETTING)
            en.setlinkvalue(project, link + 1, en.SETTING, setting)
        else:
            en.setlinkvalue(project, link + 1, en.STATUS, is_open)
        if link + 1 in self._ruled:  # a rule may move other links too, so it is overruled and not switched off
            state = f"SETTING IS {setting}" if regulates else f"STATUS IS {'OPEN' if is_open else 'CLOSED'}"
            action = f"LINK {en.getlinkid(project, link + 1)} {state}"
            en.addrule(project, f"RULE stillwell-{link}\nIF SYSTEM TIME >= 0\nTHEN {action}\nPRIORITY 1000000")

    def _let_go(self, link: int) -> None:
        project, hold = self._project, self._held.pop(link)
        if link + 1 in self._ruled:
            names = [en.getruleID(project, rule) for rule in numbers(project, en.RULECOUNT)]
            en.deleterule(project, names.index(f"stillwell-{link}") + 1)
        en.setlinkvalue(project, link + 1, en.STATUS, hold.was_open)
        if hold.was_open and hold.setting and en.getlinktype(project, link + 1) >= en.PUMP:
            en.setlinkvalue(project, link + 1, en.SETTING, hold.setting)
