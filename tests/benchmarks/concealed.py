"""An attacker runs one pump of a learned town wrongly for a day, and forges the tags that would show it most.

python tests/benchmarks/concealed.py [SEED] [ATTACKS]
"""

import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np

from stillwell.core.values import Sample
from stillwell.exports.options import Options
from stillwell.files.tables import aligned, write_readings
from stillwell.storage.bundle import read_bundle
from stillwell.storage.detectors import load_detector
from stillwell_training.commands.bundling import make_bundle, read_cleaned
from stillwell_training.workers import workers

DAY, TANKS = 96, 6
ONSET, END = 3 * DAY, 4 * DAY
SOURCE = np.array([-1, 0, 0, 1, -1, 4])  # the tank from which each pump draws; -1 for a well
DEMAND, RATED = np.array([14, 9, 7, 5, 12, 6]), np.array([70, 32, 17, 12, 40, 15])
KINDS = ("level", "flow", "outlet", "street", "inlet", "on")
TAGS = [f"{kind}{k}" for kind in KINDS for k in range(TANKS)]
ANALOGUE = len(TAGS) - TANKS
COUNTS, WAYS = (2, 4, 8, 15), ("replay", "old replay", "optimized")


def town(length, seed, pump=None, state=None):
    """Six tanks in two branches, every 15 minutes. From ONSET, `pump` is held in `state`."""
    rng, rows = np.random.default_rng(seed), []
    level, on, slow = rng.uniform(2, 4, TANKS), np.zeros(TANKS), np.zeros(TANKS)
    for t in range(length):
        slow = 0.97 * slow + rng.normal(0, 0.012, TANKS) + rng.normal(0, 0.008)
        drawn = DEMAND * (1 + 0.35 * np.sin(2 * np.pi * t / DAY + np.arange(TANKS) / 5) + slow)
        on = np.where(level < 2, 1, np.where(level > 4, 0, on))
        if pump is not None and t >= ONSET:
            on[pump] = state
        below = np.append(level, 3)[SOURCE]
        flow = on * RATED * np.sqrt(1 - (level - below) / 25) * (below > 0)
        taken = np.bincount(SOURCE % (TANKS + 1), flow, TANKS + 1)[:TANKS]
        share, net = (flow / RATED) ** 2, flow - drawn
        street = 20 + level + 1.5 * net * np.abs(net) / RATED**2
        rows.append(np.concatenate([level, flow, 30 + level + 3 * share, street, below - 0.8 * share, on]))
        level = np.clip(level + (net - taken) / (6 * RATED), 0, 6)
    values, noise = np.array(rows), np.concatenate([np.full(TANKS, 0.01), RATED / 150, np.full(3 * TANKS, 0.04)])
    values[:, :ANALOGUE] += rng.normal(0, noise, (length, ANALOGUE)) * (values[:, :ANALOGUE] != 0)
    return values.round(2)


def optimized(history, honest, forged, rng):
    """The likeliest values under a dense Gaussian model of each sample and the one before, with that model's noise."""
    pairs = np.hstack([history[1:], history[:-1]])
    mean, precision, told = (
        pairs.mean(axis=0),
        np.linalg.inv(np.cov(pairs.T) + 1e-5 * np.eye(pairs.shape[1])),
        honest.copy(),
    )
    own = np.linalg.inv(precision[np.ix_(forged, forged)])
    for t in range(ONSET, END):
        told[t, forged] -= own @ precision[forged] @ (np.append(told[t], told[t - 1]) - mean)
        told[t, forged] += rng.normal(0, precision.diagonal()[forged] ** -0.5)
        told[t, ANALOGUE:] = told[t, ANALOGUE:] > 0.5
    return told[ONSET:, forged].round(2)


def attack(job):
    """The share of forged samples in alarm, and for each forged sensor the share of its lie that was removed."""
    folder, history, seed, way, count = job
    rng, bundle = np.random.default_rng(seed), read_bundle(folder)
    pump, state = rng.integers(TANKS), rng.integers(2)
    honest, usual = town(END, seed, pump, state), town(END, seed)
    shown = np.abs(honest - usual)[ONSET:].mean(axis=0) / history.std(axis=0)
    forged, told = np.argsort(-shown)[:count], honest.copy()
    # The stretch that joins on best. An old one is beyond the detector's own memory.
    tape = honest[:ONSET] if way == "replay" else history
    start = np.abs((tape[:-DAY] - honest[ONSET]) / history.std(axis=0))[:, forged].sum(axis=1).argmin()
    told[ONSET:, forged] = tape[start : start + DAY, forged]
    if way == "optimized":  # the tag that shows most keeps its old look, and the others are made to suit it
        told[ONSET:, forged[1:]] = optimized(history, told, forged[1:], rng)
    detector, order = load_detector(bundle), [TAGS.index(tag) for tag in bundle.model.tags]
    verdicts = [detector.step(Sample.of(900.0 * t, row)) for t, row in enumerate(told[:, order])][ONSET:]
    corrected = told[ONSET:].copy()
    corrected[:, order] = [np.append(verdict.corrected, verdict.inputs) for verdict in verdicts]
    lie = np.abs(told - honest)[ONSET:]
    left = np.where(np.isnan(corrected), lie, np.abs(corrected - honest[ONSET:]))
    material = lie > 0.05 * np.ptp(history, axis=0)
    alarms = np.array([verdict.attack_alarm for verdict in verdicts])[material.any(axis=1)]
    return alarms, [
        1 - left[:, k].sum() / lie[:, k].sum() for k in forged if k < ANALOGUE and material[:, k].mean() > 0.25
    ]


def main(seed=0, attacks=6):
    history = town(56 * DAY, seed)
    with tempfile.TemporaryDirectory() as scratch:
        path, folder = Path(scratch, "history.csv"), Path(scratch, "bundle")
        write_readings(path, TAGS, (), ((1_735_689_600 + 900 * t, row) for t, row in enumerate(history)))
        make_bundle(read_cleaned([path], Options(), None, [], None)[0], "town", folder, [], 1, seed)
        cases = list(product(WAYS, COUNTS, range(attacks)))
        with workers() as pool:
            jobs = [(folder, history, [seed, n], way, count) for n, (way, count, _) in enumerate(cases)]
            found = list(pool.map(attack, jobs))

    def cell(ways, counts):
        its = [each for (way, count, _), each in zip(cases, found, strict=True) if way in ways and count in counts]
        alarms, removed = (np.concatenate(part) for part in zip(*its, strict=True))
        return f"{alarms.mean():.0%}; {np.median(removed):.0%}"

    print("Forged samples in alarm; the median share of a lie that was removed")
    groups, header = [(way,) for way in WAYS] + [WAYS], ("tags forged", *map(str, COUNTS), "all")
    rows = [
        (ways[0] if len(ways) == 1 else "all", *(cell(ways, [n]) for n in COUNTS), cell(ways, COUNTS))
        for ways in groups
    ]
    print(aligned([header, *rows]))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
