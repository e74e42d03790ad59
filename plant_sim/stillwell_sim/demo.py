"""The demo: scripted attacks on one of the ten tanks, and what the daemon makes of them."""

from collections import deque
from collections.abc import Callable
from itertools import cycle

from stillwell.formats.messages import Message
from stillwell_sim.attacks import Kind
from stillwell_sim.emulator import PREFIX, Emulator
from stillwell_sim.process import Process, Scan
from stillwell_sim.rig import rigged
from stillwell_sim.scenario import AttackSpec, Scenario

SHOWN = "h4"
ROUND_SCANS, LINE_SCANS = 1000, 50
SCRIPT: tuple[tuple[str, dict[str, object]], ...] = (
    (
        "five of the eight sensors on tank 4 agree that it is 0.25 m fuller than it is",
        {"kind": Kind.COORDINATED, "states": (SHOWN,), "sensors": ("L4", "P3_4", "P4_5", "P2_4", "P4_6"),
         "size": 0.25, "span_s": 1},
    ),
    ("three sensors freeze", {"kind": Kind.FREEZE, "sensors": ("L4", "P4_5", "P4_7")}),
    ("two level gauges drift down", {"kind": Kind.RAMP, "sensors": ("L4", "L7"), "size": -0.4, "span_s": 3}),
)  # fmt: skip
HEADING = f"{'time':>6}  {'true':>7}  {'unprotected':>11}  {'protected':>9}  {'quality':<11}  named"


class Narrator:
    def __init__(self, emulator: Emulator, say: Callable[[str], None]) -> None:
        self._emulator, self._say = emulator, say
        self._script, self._story = cycle(SCRIPT), ""
        self._truth: deque[Scan] = deque(maxlen=ROUND_SCANS)
        self._next_line = LINE_SCANS

    def scanned(self, scan: Scan) -> None:
        falsifier = self._emulator.process.falsifier
        if scan.number % ROUND_SCANS == 0:
            self._story, attack = next(self._script)
            falsifier.add(AttackSpec.model_validate(attack | {"start_s": 2, "duration_s": 5}))
        if self._truth and scan.attacked.any() != self._truth[-1].attacked.any():
            names = " ".join(sorted(falsifier.names(falsifier.planned[-1])))
            self._say(f"ATTACK starts on {names}: {self._story}" if scan.attacked.any() else "The attack ends.")
        self._truth.append(scan)

    def heard(self, kind: str, message: Message) -> None:
        if not self._truth:
            return
        if kind == "alarm":
            names = " ".join(sorted(tag["name"] for tag in message["tags"]))
            self._say(f"ALARM {message['event']}: {message['alarm']} {names}")
        elif kind == "estimate":
            number = self._emulator.scan_at(message["time"])
            back = self._truth[-1].number - number
            state = message["states"][SHOWN]
            if number >= self._next_line and 0 <= back < len(self._truth) and state["value"] is not None:
                self._next_line = number - number % LINE_SCANS + LINE_SCANS
                model = self._emulator.model
                true = self._truth[-1 - back].state[model.states.index(SHOWN)]
                self._say(
                    f"{number * model.period_s:5.1f}s  {true:7.3f}  {state['unprotected']:11.3f}  {state['value']:9.3f}"
                    f"  {message['quality']:<11}  {' '.join(sorted(message['suspects']))}".rstrip()
                )


async def run_demo(seconds: float | None, say: Callable[[str], None]) -> None:
    emulator = Emulator(Process(Scenario(seconds=seconds)))
    narrator = Narrator(emulator, say)
    emulator.on_message = narrator.heard
    async with rigged(emulator, embedded_broker=True) as rig:
        say("Ten emulated tanks, 40 sensors at 100 Hz over Modbus, watched by the daemon. Ctrl-C stops it.")
        say(f"The live page: http://{rig.http}/   MQTT: {rig.broker}, under {PREFIX}/")
        say(f"\nThe level of tank 4 in metres, and the sensors that the daemon names:\n{HEADING}")
        await rig.run(narrator.scanned)
