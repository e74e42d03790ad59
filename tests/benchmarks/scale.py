"""Trains on a generated cascade of tanks with four sensors each, then times the step and checks the naming."""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

from stillwell.core.linear import LinearModel
from stillwell.core.values import Sample
from stillwell.formats.bundle import read_bundle
from stillwell.formats.model_file import model_json
from stillwell.localizer import load_detector
from stillwell_training.learning.sources import Simulation


def cascade(m, rng):
    """A gauge on each tank, and its difference from each of the next three round a ring."""
    n = m // 4
    eye = np.eye(n)
    A = eye + 0.01 * (0.2 * np.eye(n, k=-1) - np.diag(rng.uniform(0.5, 0.6, n)))
    C = np.vstack([eye, *(eye - np.roll(eye, apart, axis=1) for apart in (1, 2, 3))])
    names = (tuple(f"{letter}{i}" for i in range(count)) for letter, count in (("h", n), ("V", n), ("S", m)))
    B, fixed = 0.006 * eye, {"offset": np.full(n, -0.0015), "critical": eye, "setpoint": np.full(n, 0.5)}
    return LinearModel(0.01, *names, A=A, B=B, B_next=0 * B, C=C, Q=7.5e-7 * eye, R=1e-4 * np.eye(m), **fixed)


def train(model, folder):
    """Gives the seconds, and the most megabytes that its processes held together."""
    (folder / "model.json").write_text(model_json(model))
    command = [sys.executable, "-m", "stillwell", "train", "--model", folder / "model.json", "--out", folder / "bundle"]
    start, most, training = time.monotonic(), 0, psutil.Popen(command, stdout=subprocess.DEVNULL)
    while training.poll() is None:
        with suppress(psutil.NoSuchProcess):
            most = max(most, sum(each.memory_info().rss for each in [training, *training.children()]))
        time.sleep(0.5)
    assert training.returncode == 0
    return time.monotonic() - start, most / 2**20


def measure(m, folder):
    rng = np.random.default_rng(m)
    model = cascade(m, rng)
    seconds, memory = train(model, folder)
    threadpool_limits(1)
    detector, values = load_detector(read_bundle(folder / "bundle")), Simulation(model).run(1200, rng).values
    liars = rng.choice(m, max(m // 50, 4), replace=False)
    values[600:, liars] += rng.uniform(0.03, 0.3, len(liars)) * rng.choice([-1, 1], len(liars))
    times = []
    for t, row in enumerate(values):
        start = time.perf_counter()
        verdict = detector.step(Sample.of(t / 100, row))
        times.append(1000 * (time.perf_counter() - start))
    named = {model.sensors[i] for i in liars} & set(verdict.suspects)
    print(
        f"{m} sensors: training {seconds / 60:.1f} min and {memory:.0f} MB; running "
        f"{psutil.Process().memory_info().rss / 2**20:.0f} MB"
    )
    for case, part in (("clean", times[100:600]), ("attacked", times[600:])):
        median, mean, p99 = np.median(part), np.mean(part), np.quantile(part, 0.99)
        print(f"  {case}: median {median:.2f} ms, mean {mean:.2f} ms, p99 {p99:.1f} ms")
    print(f"  named {len(named)} of {len(liars)} attacked sensors, and {len(verdict.suspects) - len(named)} others")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sensors", type=int)
    with tempfile.TemporaryDirectory() as scratch:
        measure(parser.parse_args().sensors, Path(scratch))
