"""What several test modules share."""

import csv
import os
import shutil
import time
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from stillwell.cli import main
from stillwell.core.values import Sample
from stillwell.detectors.given.linear import LinearModel
from stillwell_sim.plants.built_in import BUNDLES
from stillwell_sim.plants.tanks import tanks_plant

TANKS = BUNDLES / "tanks"
FLIPS = int(os.environ.get("FLIPS", 40))  # in each test of damage


def program(name):
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed; .ci/run lists the packages")
    return path


def stillwell(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def refusal(*arguments):
    """The one message with which the command refuses bad input."""
    result = stillwell(*arguments)
    assert result.exit_code == 2, result.output
    assert result.stderr.count("Error:") == 1
    return result.stderr


def eventually(condition, seconds=30):
    """The condition's first true value. The limit only keeps a failing test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.03)
    return value


def tanks_run(length, seed=0):
    """The true levels, and the honest values of every tag."""
    return tanks_plant(np.random.default_rng(seed)).run(length)


def judge(detector, values, variance=None, start=0):
    period = detector.model.period_s
    return [detector.step(Sample.of((start + t) * period, row, variance)) for t, row in enumerate(values)]


def run(detector, values, start=0):
    """As `judge`, in blocks."""
    times = (start + np.arange(len(values))) * float(detector.model.period_s)
    return list(detector.run(times, values, np.zeros(values.shape[1])))


def columns(model, names):
    return [model.tags.index(name) for name in names.split()]


def random_model(rng, n=3, p=2, m=7, **changes):
    A = rng.standard_normal((n, n))
    names = (tuple(f"{letter}{i}" for i in range(count)) for letter, count in (("x", n), ("u", p), ("y", m)))
    model = LinearModel(
        1.0, *names, A=0.95 * A / np.abs(np.linalg.eigvals(A)).max(), B=rng.standard_normal((n, p)),
        B_next=np.zeros((n, p)), C=rng.standard_normal((m, n)), offset=np.zeros(n), Q=np.eye(n) * 1e-3,
        R=np.eye(m) * 1e-2, critical=np.eye(n), setpoint=np.zeros(n),
    )  # fmt: skip
    return replace(model, **changes)


def flipped(content, count, seed):
    """Copies of an SQLite file with one bit changed: in its first page, in another's head, or in any of its content.

    The last byte of the format's number is spared, as a later version could have written that.
    """
    rng, places = np.random.default_rng(seed), np.flatnonzero(np.frombuffer(content, np.uint8))
    groups = np.union1d(range(100), places[places < 4096]), places[places % 4096 < 120], places
    for number in range(count):
        damaged = bytearray(content)
        damaged[rng.choice(np.setdiff1d(groups[number % 3], [63]))] ^= 1 << rng.integers(8)
        yield bytes(damaged)
