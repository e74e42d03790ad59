"""The demo: scripted attacks on a built-in plant, and what the daemon makes of them."""

import math
from collections import deque
from collections.abc import Callable
from itertools import cycle
from pathlib import Path

from stillwell.wire.messages import Message
from stillwell_sim.bench.rig import rigged
from stillwell_sim.bench.schooling import with_bundle
from stillwell_sim.field.emulator import PREFIX, Emulator
from stillwell_sim.plants.built_in import PLANTS, TOWN_DEMO, Demo
from stillwell_sim.plants.process import Process, Scan
from stillwell_sim.scenario import AttackSpec, Scenario

TOWN_SPEED = 7200
LINES_IN_ROUND = 20
HEADING = f"{'time':>6}  {'true':>7}  {'unprotected':>11}  {'protected':>9}  {'quality':<11}  named"


class Narrator:
    def __init__(self, emulator: Emulator, demo: Demo, say: Callable[[str], None]) -> None:
        self._emulator, self._demo, self._say = emulator, demo, say
        self._script, self._story, self._advice = cycle(demo.script), "", "primary"
        self._round = round(demo.round_s / emulator.model.period_s)
        self._truth: deque[Scan] = deque(maxlen=self._round)
        self._next_line = self._line = self._round // LINES_IN_ROUND
        self._next_round = math.inf  # until the daemon is heard, which takes some seconds with the embedded broker

    def scanned(self, scan: Scan) -> None:
        falsifier, round_s = self._emulator.process.falsifier, self._demo.round_s
        if scan.number >= self._next_round:
            self._next_round = scan.number + self._round
            self._story, attack = next(self._script)
            falsifier.add(AttackSpec.model_validate({**attack, "start_s": 0.2 * round_s, "duration_s": 0.5 * round_s}))
        if self._truth and scan.attacked.any() != self._truth[-1].attacked.any():
            names = " ".join(sorted(falsifier.names(falsifier.planned[-1])))
            self._say(f"ATTACK starts on {names}: {self._story}" if scan.attacked.any() else "The attack ends.")
        self._truth.append(scan)

    def heard(self, kind: str, message: Message) -> None:
        if not self._truth:
            return
        if kind == "alarm":
            names = " ".join(
                sorted(
                    f"{tag['name']} ({tag.get('lie', 'unknown')})".removesuffix(" (unknown)") for tag in message["tags"]
                )
            )
            self._say(f"ALARM {message['event']}: {message['alarm']} {names}")
        elif kind == "estimate":
            number = self._emulator.scan_at(message["time"])
            self._next_round = number if math.isinf(self._next_round) else self._next_round
            back = self._truth[-1].number - number
            state = message["states"][self._demo.shown]
            if number >= self._line and message.get("advice", self._advice) != self._advice:
                self._advice = message["advice"]
                self._say(f"ADVICE: {self._advice}, which the plant takes")
            if number >= self._next_line and 0 <= back < len(self._truth) and state["value"] is not None:
                self._next_line = number - number % self._line + self._line
                model = self._emulator.model
                true = self._truth[-1 - back].state[model.states.index(self._demo.shown)]
                time = (
                    f"{number * model.period_s:5.1f}s"
                    if model.period_s < 60
                    else f"{number * model.period_s / 3600:5.0f}h"
                )
                self._say(
                    f"{time}  {true:7.3f}  {state['unprotected'] or math.nan:11.3f}  {state['value']:9.3f}"
                    f"  {message['quality']:<11}  {' '.join(sorted(message['suspects']))}".rstrip()
                )


def set_up(name: str, seconds: float | None, folder: Path, say: Callable[[str], None]) -> tuple[Emulator, Demo]:
    """The town is learned first, and its pumps then follow the corrected levels."""
    if name in PLANTS:
        scenario = Scenario(plant=name, seconds=seconds, controller="advice" if PLANTS[name].has_fallback else "plc")
        return Emulator(Process(scenario)), PLANTS[name].demo
    scenario = Scenario(plant=name, seconds=seconds and seconds * TOWN_SPEED, speed=TOWN_SPEED, controller="daemon")
    return Emulator(Process(with_bundle(scenario, folder / "bundle", say))), TOWN_DEMO


async def run_demo(emulator: Emulator, demo: Demo, say: Callable[[str], None]) -> None:
    narrator, count, speed = Narrator(emulator, demo, say), len(emulator.model.sensors), emulator.process.scenario.speed
    emulator.on_message = narrator.heard
    pace = f"at {1 / emulator.timeline.period_s:g} Hz over Modbus" + f", {speed:g} times as fast as life" * (speed != 1)
    async with rigged(emulator, embedded_broker=True) as rig:
        say(f"{demo.title}: {count} sensors {pace}. Ctrl-C stops it.")
        say(f"The live page: http://{rig.http}/   MQTT: {rig.broker}, under {PREFIX}/")
        say(f"\n{demo.caption}, and the sensors that the daemon names:\n{HEADING}")
        await rig.run(narrator.scanned)
