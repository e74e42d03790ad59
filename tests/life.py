"""A town's life with Stillwell. Its engineer looks in every day, and uses nothing but the commands."""

from dataclasses import dataclass, field
from datetime import datetime

import numpy as np

import waterworks
from shifts import DAY, PERIOD_S

SETTLED = 3  # days for which the engineer lets the plant run in a new way before learning it
TAGS = (*waterworks.TOWN, "gauge")
PUMP = ("duty", "duty_on", "outlet")


@dataclass
class Life:
    """All times are in days."""

    days: int
    lies: list[int]
    setpoints: int
    pump: int | None = None  # it is replaced by a faster one, under maintenance
    added: int | None = None  # a second gauge on the upper tank joins the site file
    cleanings: list[int] = field(default_factory=list)
    restarts: list[int] = field(default_factory=list)


@dataclass
class Score:
    relearnings: int = 0
    notices: set[int] = field(default_factory=set)  # the days of the real changes that were noticed
    false_alarms: list[str] = field(default_factory=list)
    named: set[int] = field(default_factory=set)


def readings(life, seed):
    """With each lie's tag and rows."""
    rng, day = np.random.default_rng(seed), np.arange(life.days * DAY) / DAY
    season, speed = 1 + 0.2 * np.sin(2 * np.pi * day / 365), np.where(day < (life.pump or np.inf) + 0.2, 1, 1.04)
    values = waterworks.town(len(day), seed, season, speed, shift=np.where(day < life.setpoints, 0, -0.6))
    values = np.column_stack([values, (values[:, 0] + rng.normal(0, 0.02, len(day))).round(2)])
    honest, lies = values.copy(), []
    for number, start in enumerate(life.lies):
        k = waterworks.TOWN.index(tag := str(rng.choice(["upper", "lower", "outlet", "suction", "street"])))
        rows, size = np.arange(DAY) + start * DAY + rng.integers(DAY // 2), rng.choice([-1, 1]) * np.ptp(honest[:, k])
        told = honest[rows, k] + 0.25 * size, honest[rows, k] + size * np.linspace(0, 0.5, DAY)
        values[rows, k] = np.round([*told, honest[rows * 0 + rows[0], k], honest[rows - 130, k]][number % 4], 2)
        lies.append((tag, rows))
    for start in life.cleanings:
        values[start * DAY + 2 : start * DAY + 14, waterworks.TOWN.index("street")] = 0
    if life.pump:
        values[life.pump * DAY + 2 : life.pump * DAY + 30, [waterworks.TOWN.index(tag) for tag in PUMP]] = np.nan
    return values, lies


def _inspect(daemon, life, lies, score, seen):
    """Mark the new incidents, as one who has been to look. Tells whether any was normal."""
    events, normal = daemon.events("--kind", "sensor_inconsistent", "--kind", "process_mismatch"), False
    for event in events:
        row = (datetime.fromisoformat(event["time"]).timestamp() - daemon.start) / PERIOD_S
        during = [k for k, (_, rows) in enumerate(lies) if rows[0] <= row <= rows[-1] + 4]
        score.named |= {k for k in during if lies[k][0] in [tag["name"] for tag in event["tags"]]}
        if event["event"] == "raised" and event["incident"] not in seen:
            seen.add(event["incident"])
            daemon.command("mark", event["incident"], "attack" if during else "normal")
            changes = {day for day in (life.setpoints, life.pump) if day and 0 <= row / DAY - day < SETTLED}
            if not during and not changes - score.notices:
                score.false_alarms.append(f"day {row / DAY:.1f}, {event['alarm']}")
            score.notices |= set() if during else changes
            normal |= not during
    return normal


def live(daemon, life, seed, say=lambda _: None):
    (values, lies), score, seen, due = readings(life, seed), Score(), set(), np.inf
    for day in range(life.days):
        if day in life.cleanings:
            daemon.command("maintenance", "street", "--for", "4h", "--note", "cleaning")
        if day == life.pump:
            daemon.command("maintenance", *PUMP, "--for", "8h", "--note", "a new pump")
        if day == life.added:
            daemon.reload(tags=TAGS)
            due = min(due, day + 14)
        if day in life.restarts:
            daemon.stop(killed=life.restarts.index(day) % 2)
            daemon.row += 12
            daemon.run()
        daemon.live(values, (day + 1) * DAY, TAGS)
        if _inspect(daemon, life, lies, score, seen):
            due = min(due, day + SETTLED)
        if day >= due:
            score.relearnings, due = score.relearnings + 1, np.inf
            out = daemon.file.parent / f"bundle-{score.relearnings}"
            say(f"--- Day {day}\n" + daemon.command("learn", "--out", out))
            daemon.reload(bundle=str(out))
    return score
