"""Our whole step on the ten tanks beside three others, on one thread, and `replay` with its CSV handling."""

import tempfile
import time
from pathlib import Path

import numpy as np
from filterpy.kalman import KalmanFilter
from threadpoolctl import threadpool_limits

from stillwell.commands.replay import replay
from stillwell.core.model import HORIZON
from stillwell.core.values import Sample
from stillwell.exports.options import Options
from stillwell.files.tables import aligned, write_readings
from stillwell.storage.bundle import read_bundle
from stillwell.storage.detectors import load_detector
from stillwell.storage.networks import as_function
from stillwell_sim.plants.built_in import BUNDLES
from stillwell_sim.plants.tanks import tanks_plant
from stillwell_training.experiments.baselines import l1_observer, pruned, raw, train_paper_mlp
from stillwell_training.lessons.physics import WindowObserver

# A shared machine's speed wanders, so the contestants take turns, and each is compared with filterpy's nearest turn.
BLOCK, BLOCKS, REPLAYS = 250, 12, 3
BASE = "filterpy, unprotected"
BUNDLE = read_bundle(BUNDLES / "tanks")
MODEL = BUNDLE.model


def contestants(values):
    """Each is a function of the sample's number."""
    detector, samples = load_detector(BUNDLE), [Sample.of(t / 100, row) for t, row in enumerate(values)]
    plain = KalmanFilter(10, 40, 10)
    plain.x, plain.F, plain.B, plain.H, plain.Q, plain.R = (
        MODEL.setpoint,
        MODEL.A,
        np.eye(10),
        MODEL.C,
        MODEL.Q,
        MODEL.R,
    )
    y, drives = values[:, :40], np.roll(values[:, 40:], 1, axis=0) @ MODEL.B.T + MODEL.offset
    # Only the paper's MLP's cost matters here, so it learns to call every sensor safe.
    mlp = as_function(train_paper_mlp(raw(MODEL, y[:800].reshape(-1, HORIZON, 40)), np.ones((100, 40)), 50, 0))
    observer, l1, confidence = WindowObserver(MODEL), l1_observer(MODEL), np.full(40, 0.9)

    def filterpy(t):
        plain.predict(drives[t])
        plain.update(y[t])

    def paper(t):
        window = slice(t - HORIZON + 1, t + 1)
        rows = np.tile(pruned(mlp(raw(MODEL, y[window]))[0], confidence), HORIZON)
        readings, forced = observer.unforced(y[window], drives[window])
        return observer.power @ np.linalg.pinv(observer.H0[rows]) @ readings[rows] + forced

    return {
        BASE: (filterpy, 1),
        "Stillwell": (lambda t: detector.step(samples[t]), 1),
        "the paper's loop": (paper, 5),
        "l1 on HiGHS": (lambda t: l1(y[t - HORIZON + 1 : t + 1], drives[t - HORIZON + 1 : t + 1]), 50),
    }


def measure(case, values, folder):
    steps = contestants(values)
    times, ratios, replays = {name: [] for name in steps}, {name: [] for name in steps}, []
    write_readings(folder / "run.csv", MODEL.tags, (), ((1.8e9 + t / 100, row) for t, row in enumerate(values)))

    def timed(name, block):
        (step, stride), seconds = steps[name], []
        for t in range(max(block * BLOCK, HORIZON), (block + 1) * BLOCK, stride):
            start = time.perf_counter()
            step(t)
            seconds.append(time.perf_counter() - start)
        return np.array(seconds)

    for block in range(BLOCKS):
        seconds = {name: timed(name, block) for name in steps}
        for name in steps:
            times[name].extend(seconds[name])
            ratios[name].extend(seconds[name] / np.median(seconds[BASE]))
    for block in range(REPLAYS):
        before, start = timed(BASE, block), time.perf_counter()
        replay(BUNDLE, None, [folder / "run.csv"], folder / "out", Options(), False, None, lambda _: None)
        each = (time.perf_counter() - start) / len(values)
        replays.append((1e6 * each, each / np.median([*before, *timed(BASE, block)])))
    for name in steps:
        figures, multiples = (np.quantile(x[name], [0.5, 0.99]) for x in (times, ratios))
        yield case, name, *(f"{1e6 * x:.0f}" for x in figures), *(f"{x:.1f}" for x in multiples)
    micros, multiple = np.median(replays, axis=0)
    yield case, "replay, for each row", f"{micros:.0f}", "", f"{multiple:.1f}", ""


def main():
    threadpool_limits(1)
    rng = np.random.default_rng(1)
    clean = tanks_plant(rng).run(BLOCK * BLOCKS)[1]
    attacked = clean.copy()
    for start in range(200, len(clean), 1000):  # a new bias on ten sensors every ten seconds
        attacked[start : start + 1000, rng.choice(40, 10, replace=False)] += rng.uniform(0.03, 0.3, 10) * rng.choice(
            [-1, 1], 10
        )
    with tempfile.TemporaryDirectory() as folder:
        rows = [*measure("clean", clean, Path(folder)), *measure("attacked", attacked, Path(folder))]
    print(aligned([("", "", "median us", "p99 us", "median / filterpy's", "p99 / filterpy's median"), *rows]))


if __name__ == "__main__":
    main()
