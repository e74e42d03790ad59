"""A model's controls and rules, made to act on what they are told.

The engine shows them the truth. A reading that is too high by some amount acts as a threshold lower by as much.
"""

from collections.abc import Mapping
from typing import Any

from epanet import toolkit as en

from stillwell.units import DAY_S
from stillwell_sim.plants.epanet.project import moved_by, numbers, premises

SENSED = {(en.R_NODE, each) for each in (en.R_HEAD, en.R_GRADE, en.R_LEVEL, en.R_PRESSURE)} | {(en.R_LINK, en.R_FLOW)}
Place = tuple[bool, int]  # whether it is a link, and its number from 0


def _enabled(project: Any, control: int) -> bool:
    en.getcontrolenabled(project, control, answer := en.intArray(1))
    return bool(answer[0])


class Controls:
    def __init__(self, project: Any) -> None:
        self._project = project
        self._simple = {k: en.getcontrol(project, k) for k in numbers(project, en.CONTROLCOUNT) if _enabled(project, k)}
        rules = numbers(project, en.RULECOUNT)
        self._premises = {(rule, k): each for rule in rules for k, each in enumerate(premises(project, rule), 1)}
        self._ruled = {link for rule in rules for link in moved_by(project, rule)}
        # A timetable runs for the model's own duration, in whole days, and then begins again.
        times = [level for kind, *_, level in self._simple.values() if kind == en.TIMER]
        self._cycle_s = DAY_S * max(-(-max([en.gettimeparam(project, en.DURATION), *times]) // DAY_S), 1)
        self._written: dict[object, object] = {}
        self._forced: dict[
            int, tuple[bool, bool, float]
        ] = {}  # by link: as it is held, and its status and setting before
        self._speeds: dict[int, float] = {}
        self.moved = False  # whether the last `set` moved a link, so that the flows must be solved again

    def _differs(self, key: object, value: object) -> bool:
        differs, self._written[key] = self._written.get(key) != value, value
        return differs

    def set(
        self, time: float, shifts: Mapping[Place, float], speeds: Mapping[int, float], forced: Mapping[int, bool]
    ) -> None:
        """`shifts` are added to the thresholds. `speeds` scale pumps, and `forced` holds links open or shut."""
        project, lapsed_s = self._project, time // self._cycle_s * self._cycle_s
        for k, (kind, link, setting, node, level) in self._simple.items():
            next_s = ((time - level) // self._cycle_s + 1) * self._cycle_s
            level += next_s if kind == en.TIMER else shifts.get((False, node - 1), 0)
            if link - 1 in speeds and setting > 0:
                setting = speeds[link - 1] * (1 if setting == en.SET_OPEN else setting)
            if self._differs(k, (setting, level, link - 1 in forced)):
                en.setcontrol(project, k, kind, link, setting, node, level)
                en.setcontrolenabled(project, k, link - 1 not in forced)
        for key, (_, thing, number, variable, _, _, value) in self._premises.items():
            shift = shifts.get((thing == en.R_LINK, number - 1), 0) if (thing, variable) in SENSED else 0
            if (shift := lapsed_s if variable == en.R_TIME else shift) != self._written.get(key, 0):
                self._written[key] = shift
                en.setpremisevalue(project, *key, value + shift)
        self.moved = forced != {link: held for link, (held, *_) in self._forced.items()}
        self._force(forced)
        for link in speeds.keys() | self._speeds.keys():
            if en.getlinkvalue(project, link + 1, en.SETTING) in (1, self._speeds.get(link)):
                en.setlinkvalue(project, link + 1, en.SETTING, speeds.get(link, 1))
        self._speeds = dict(speeds)

    def _force(self, forced: Mapping[int, bool]) -> None:
        project = self._project
        for link in [link for link, (held, *_) in self._forced.items() if forced.get(link) != held]:
            _, was_open, setting = self._forced.pop(link)
            if link + 1 in self._ruled:
                names = [en.getruleID(project, rule) for rule in numbers(project, en.RULECOUNT)]
                en.deleterule(project, names.index(f"stillwell-{link}") + 1)
            en.setlinkvalue(project, link + 1, en.STATUS, was_open)
            if was_open and setting and en.getlinktype(project, link + 1) >= en.PUMP:
                en.setlinkvalue(project, link + 1, en.SETTING, setting)
        for link, held in ((link, held) for link, held in forced.items() if link not in self._forced):
            is_pump = en.getlinktype(project, link + 1) == en.PUMP
            status, setting = (en.getlinkvalue(project, link + 1, key) for key in (en.STATUS, en.SETTING))
            self._forced[link] = held, setting > 0 and status > 0 if is_pump else status > 0, setting
            en.setlinkvalue(project, link + 1, en.STATUS, held)
            if link + 1 in self._ruled:  # a rule may move other links too, so it is overruled and not switched off
                action = f"LINK {en.getlinkid(project, link + 1)} STATUS IS {'OPEN' if held else 'CLOSED'}"
                en.addrule(project, f"RULE stillwell-{link}\nIF SYSTEM TIME >= 0\nTHEN {action}\nPRIORITY 1000000")
