"""Runs a scenario against a real daemon process, and reports what passed."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from xml.etree import ElementTree

from prometheus_client import ProcessCollector

from stillwell.config.peers import Address
from stillwell.files.access import staging
from stillwell.files.tables import aligned
from stillwell.wire.messages import plain
from stillwell_sim.bench.harm import harms
from stillwell_sim.bench.referee import Check, Referee
from stillwell_sim.bench.rig import rigged
from stillwell_sim.field.emulator import Emulator
from stillwell_sim.plants.process import Scan

LAST_WORDS_S = 0.5  # for the daemon's verdicts on the last scans


def _usage(pid: int) -> tuple[float, float]:
    """A process's megabytes and CPU seconds."""
    values = {
        metric.name: metric.samples[0].value for metric in ProcessCollector(pid=lambda: pid, registry=None).collect()
    }
    return values["process_resident_memory_bytes"] / 2**20, values["process_cpu_seconds"]


def write_junit(path: Path, name: str, checks: list[Check]) -> None:
    failures = sum(not check.passed for check in checks)
    suite = ElementTree.Element("testsuite", name=name, tests=str(len(checks)), failures=str(failures))
    for check in checks:
        case = ElementTree.SubElement(
            suite, "testcase", classname=name, name=check.name, time=f"{check.seconds or 0:.3f}"
        )
        if not check.passed:
            ElementTree.SubElement(case, "failure", message=check.detail)
        ElementTree.SubElement(case, "system-out").text = check.detail
    with staging(path.parent) as scratch:
        ElementTree.ElementTree(suite).write(scratch / path.name, encoding="utf-8", xml_declaration=True)


async def run_bench(
    emulator: Emulator, say: Callable[[str], None], http: Address | None, registers: Address | None
) -> list[Check]:
    referee, length = Referee(emulator), int(emulator.process.length)
    marks, usage = {(length - 1) * quarter // 4 for quarter in range(1, 5)}, []
    emulator.on_message = referee.heard
    async with rigged(emulator, http=http, registers=registers) as rig:

        def scanned(scan: Scan) -> None:
            referee.scanned(scan)
            if scan.number in marks:
                usage.append((scan.number * emulator.timeline.period_s, *_usage(rig.daemon.process.pid)))

        say(f"Running for {length * emulator.timeline.period_s:.0f} s. The daemon's page: http://{rig.http}/")
        if rig.registers:
            say(f"Its registers, for the HMI: {rig.registers}")
        await rig.run(scanned)
        await asyncio.sleep(LAST_WORDS_S)
        rig.check()
    checks = referee.checks()
    say(aligned([("PASS" if check.passed else "FAIL", check.name, check.detail) for check in checks]))
    for line in referee.figures():
        say(line)
    if emulator.process.town and (found := await asyncio.to_thread(harms, emulator.process.scenario)):
        rows = [
            (
                x.name,
                *(
                    f"{plain(a, 3)} / {plain(b, 3)}"
                    for a, b in zip(x.unprotected.round(1), x.protected.round(1), strict=True)
                ),
            )
            for x in found
        ]
        say("The harm, with controls on the readings / on the corrected values:")
        say(aligned([("attack", "spilled (m3)", "tanks empty (h)", "low pressure (h)"), *rows]))
    if len(usage) > 1:
        (start, _, first), (end, _, last) = usage[0], usage[-1]
        memory = ", ".join(f"{megabytes:.1f}" for _, megabytes, _ in usage)
        say(f"The daemon used {(last - first) / (end - start):.0%} of a core, and at each quarter {memory} MB.")
    say(f"{sum(check.passed for check in checks)} of {len(checks)} checks passed.")
    return checks
