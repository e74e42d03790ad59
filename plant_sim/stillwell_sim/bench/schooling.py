"""Makes a bundle for a network: it runs an honest history, and gives that to `stillwell learn`."""

import csv
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from stillwell.errors import BadInput
from stillwell.files.tables import as_text
from stillwell.units import DAY_S
from stillwell_sim.plants.process import Process, record
from stillwell_sim.scenario import Scenario


def with_bundle(scenario: Scenario, out: Path, say: Callable[[str], None]) -> Scenario:
    """The same scenario, if it has what a daemon needs."""
    if not scenario.network or scenario.site or scenario.bundle:
        return scenario
    Process(scenario)  # so that a mistake in it is told at once
    honest = Scenario(
        network=scenario.network, tags=scenario.tags, period_s=scenario.period_s, seed=scenario.seed + 1000
    )
    process = Process(honest.model_copy(update={"seconds": scenario.learn_days * DAY_S}))
    assert process.town
    network, meters = process.town.network, process.town.meters
    say(f"Running {scenario.network.name} for {scenario.learn_days:g} days, to learn its {len(meters)} tags.")
    with tempfile.TemporaryDirectory(prefix="stillwell-") as scratch:
        history, tags = Path(scratch, "history.csv"), Path(scratch, "tags.csv")
        record(process, history)
        with tags.open("w", newline="", encoding="utf-8") as file:
            table = csv.writer(file)
            table.writerow(["tag", "role", "unit", "element", "measures"])
            for each in meters:
                element = (network.links if each.on_link else network.nodes)[each.index].name
                table.writerow([as_text(each.tag), each.role, each.unit, as_text(element), each.measures])
        options = ["--tags", tags, "--network", scenario.network, "--name", scenario.network.stem, "--out", out]
        command = [sys.executable, "-m", "stillwell", "learn", str(history), *map(str, options)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise BadInput(f"{scenario.network}: cannot be learned: {done.stderr.rpartition('Error: ')[2].strip()}")
    say(
        "\n".join(
            line
            for line in done.stdout.splitlines()
            if line.startswith(("Ready", "Not ready")) or "are checked" in line
        )
    )
    return scenario.model_copy(update={"bundle": out})
