"""Times the step on a given model, a cascade of tanks with four sensors each: scale.py SENSORS"""

import sys
import time

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

from stillwell.core.values import Sample
from stillwell.detectors.given.linear import LinearModel
from stillwell.storage.detectors import compile_for, make_detector
from stillwell_training.fit.plans import Plan
from stillwell_training.lessons.sources import Simulation


def cascade(m, rng):
    """A gauge on each tank, and its difference from each of the next three round a ring."""
    n = m // 4
    eye = np.eye(n)
    A = eye + 0.01 * (0.2 * np.eye(n, k=-1) - np.diag(rng.uniform(0.5, 0.6, n)))
    C = np.vstack([eye, *(eye - np.roll(eye, apart, axis=1) for apart in (1, 2, 3))])
    names = (tuple(f"{letter}{i}" for i in range(count)) for letter, count in (("h", n), ("V", n), ("S", m)))
    B, fixed = 0.006 * eye, {"offset": np.full(n, -0.0015), "critical": eye, "setpoint": np.full(n, 0.5)}
    return LinearModel(0.01, *names, A=A, B=B, B_next=0 * B, C=C, Q=7.5e-7 * eye, R=1e-4 * np.eye(m), **fixed)


def measure(m):
    rng = np.random.default_rng(m)
    model = cascade(m, rng)
    compile_for(model)
    threadpool_limits(1)
    detector, values = make_detector(model, Plan.simulated(model).tuning, {}), Simulation(model).run(100, rng).values
    liars = rng.choice(m, max(m // 50, 4), replace=False)
    values[50:, liars] += rng.uniform(0.03, 0.3, len(liars)) * rng.choice([-1, 1], len(liars))
    times = []
    for t, row in enumerate(values):
        start = time.process_time()
        verdict = detector.step(Sample.of(t / 100, row))
        times.append(1000 * (time.process_time() - start))
    named = {model.sensors[i] for i in liars} & set(verdict.suspects)
    print(f"{m} sensors: {psutil.Process().memory_info().rss / 2**20:.0f} MB")
    for case, part in (("clean", times[10:50]), ("attacked", times[50:])):
        print(f"  {case}: median {np.median(part):.1f} ms")
    print(f"  named {len(named)} of {len(liars)} attacked sensors, and {len(verdict.suspects) - len(named)} others")


if __name__ == "__main__":
    measure(int(sys.argv[1]))
