"""The demo: scripted attacks on a built-in plant, and what the daemon makes of them."""

from collections import deque
from collections.abc import Callable
from itertools import cycle

from stillwell.formats.messages import Message
from stillwell_sim.emulator import PREFIX, Emulator
from stillwell_sim.plants import PLANTS, Demo
from stillwell_sim.process import Process, Scan
from stillwell_sim.rig import rigged
from stillwell_sim.scenario import AttackSpec, Scenario

LINES_IN_ROUND = 20
HEADING = f"{'time':>6}  {'true':>7}  {'unprotected':>11}  {'protected':>9}  {'quality':<11}  named"


class Narrator:
    def __init__(self, emulator: Emulator, demo: Demo, say: Callable[[str], None]) -> None:
        self._emulator, self._demo, self._say = emulator, demo, say
        self._script, self._story, self._advice = cycle(demo.script), "", "primary"
        self._round = round(demo.round_s / emulator.model.period_s)
        self._truth: deque[Scan] = deque(maxlen=self._round)
        self._next_line = self._line = self._round // LINES_IN_ROUND

    def scanned(self, scan: Scan) -> None:
        falsifier, round_s = self._emulator.process.falsifier, self._demo.round_s
        if scan.number % self._round == 0:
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
            back = self._truth[-1].number - number
            state = message["states"][self._demo.shown]
            if number >= self._line and message.get("advice", self._advice) != self._advice:
                self._advice = message["advice"]
                self._say(f"ADVICE: {self._advice}, which the plant takes")
            if number >= self._next_line and 0 <= back < len(self._truth) and state["value"] is not None:
                self._next_line = number - number % self._line + self._line
                model = self._emulator.model
                true = self._truth[-1 - back].state[model.states.index(self._demo.shown)]
                self._say(
                    f"{number * model.period_s:5.1f}s  {true:7.3f}  {state['unprotected']:11.3f}  {state['value']:9.3f}"
                    f"  {message['quality']:<11}  {' '.join(sorted(message['suspects']))}".rstrip()
                )


async def run_demo(name: str, seconds: float | None, say: Callable[[str], None]) -> None:
    plant = PLANTS[name]
    emulator = Emulator(
        Process(Scenario(plant=name, seconds=seconds, controller="advice" if plant.has_fallback else "plc"))
    )
    narrator, model = Narrator(emulator, plant.demo, say), emulator.model
    emulator.on_message = narrator.heard
    async with rigged(emulator, embedded_broker=True) as rig:
        say(
            f"{plant.demo.title}: {len(model.sensors)} sensors at {1 / model.period_s:g} Hz over Modbus. Ctrl-C stops "
            "it."
        )
        say(f"The live page: http://{rig.http}/   MQTT: {rig.broker}, under {PREFIX}/")
        say(f"\n{plant.demo.caption}, and the sensors that the daemon names:\n{HEADING}")
        await rig.run(narrator.scanned)
