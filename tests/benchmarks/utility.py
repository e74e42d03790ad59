"""A whole utility, learned from a week at five minutes: utility.py TAGS FOLDER

It then meets an honest day and three rounds of 20 lies, half of which are on sensors at a zone's edge.
FOLDER keeps the bundle for another run, and gets a scenario in which `stillwell bench` runs the daemon at 1 Hz.
"""

import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

sys.path.insert(0, str(Path(__file__).parents[1]))

import waterworks
from stillwell.core.values import Sample
from stillwell.detectors.learned.zones import zones_of
from stillwell.storage.bundle import read_bundle
from stillwell.storage.detectors import load_detector

WEEK, HONEST, ROUND, LIES = 2016, 288, 36, 20


def write_rehearsal(folder, tags, values, liars):
    waterworks.export(folder / "later.csv", values, tags, 300)
    lines = ['name = "utility"', 'bundle = "bundle"']
    counter = 'counter = { table = "input", address = 500, type = "uint32" }, counts_samples = true'
    lines += [f'modbus.rtu{k} = {{ host = "rtu{k}.example", {counter} }}' for k in range(len(tags) // 250 + 1)]
    for k, tag in enumerate(tags):
        lines += [
            f'tags.{tag} = {{ device = "rtu{k // 250}", table = "input", address = {2 * (k % 250)}, type = "float32" }}'
        ]
    (folder / "site.toml").write_text("\n".join(lines))
    attack = f'attack = [{{ kind = "bias", sensors = {liars}, size = 1, start_s = 9000 }}]'
    (folder / "scenario.toml").write_text(f'site = "site.toml"\nhistory = ["later.csv"]\nspeed = 300\n{attack}')


def main(count, folder):
    tags, values = waterworks.utility(count // 10, WEEK + HONEST + 6 * ROUND)
    if not (folder / "bundle").exists():
        folder.mkdir(exist_ok=True)
        path, start = waterworks.export(folder / "week.csv", values[:WEEK], tags, 300), time.monotonic()
        subprocess.run([sys.executable, "-m", "stillwell", "learn", path, "--out", folder / "bundle"], check=True)
        gigabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
        print(f"Learned in {time.monotonic() - start:.0f} s; its largest process held {gigabytes:.2f} GB.")
    write_rehearsal(
        folder, tags, values[WEEK : WEEK + 70], [f"street_{k}" for k in range(0, count // 10, count // 200)]
    )
    detector, rng = load_detector(read_bundle(folder / "bundle")), np.random.default_rng(0)
    model, places = detector.model, {tag: k for k, tag in enumerate(tags)}
    values, zones = values[WEEK:, [places[tag] for tag in model.tags]], zones_of(model)
    shared = np.bincount(np.concatenate([zone.tags for zone in zones]))[: len(model.sensors)] > 1
    print(
        f"{len(zones)} zones of {sum(len(x.tags) for x in zones) // len(zones)} tags; {shared.mean():.0%} at an edge."
    )
    lying = np.zeros(values.shape, bool)
    for start in range(HONEST, len(values), 2 * ROUND):
        groups = [np.flatnonzero(each) for each in (shared, ~shared) if each.any()]
        for k in np.concatenate([rng.choice(each, LIES // len(groups), replace=False) for each in groups]):
            values[start : start + ROUND, k] += rng.choice([-1, 1]) * rng.uniform(0.2, 0.5) * model.spans[k]
            lying[start : start + ROUND, k] = True
    seconds, named, alarmed = [], np.zeros(values.shape, bool), []
    for t, row in enumerate(values):
        start = time.process_time()
        verdict = detector.step(Sample.of(300 * t, row))
        seconds.append(time.process_time() - start)
        named[t] = np.isin(model.tags, verdict.suspects) if verdict.suspects else False
        alarmed.append(verdict.attack_alarm)
    attacked, seconds, m = lying.any(axis=1), 1000 * np.array(seconds), len(model.sensors)
    for name, rows in (("Honest", slice(8, HONEST)), ("Attacked", attacked)):
        median, worst = np.quantile(seconds[rows], [0.5, 0.99])
        print(f"{name}: a step takes {median:.0f} ms, and {worst:.0f} at p99.")
    print(f"Honest: {np.mean(alarmed[:HONEST]):.0%} in alarm, naming {named[:HONEST].any(axis=0).sum()} tags.")
    for name, which in (("at an edge", shared), ("inside", ~shared)):
        print(f"Named {name}: {named[:, :m][lying[:, :m] & which].mean():.2f}")
    print(f"Honest tags named meanwhile: {(named[attacked].any(axis=0) & ~lying.any(axis=0)).sum()}")


if __name__ == "__main__":
    with threadpool_limits(1):
        main(int(sys.argv[1]), Path(sys.argv[2]))
