import os
import subprocess
import sys

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from helpers import TANKS, judge, tanks_run
from stillwell.core.values import Sample
from stillwell.detectors.given.algebra import whitener
from stillwell.storage.detectors import load_detector

LIFE = """
import sys
from pathlib import Path
import numpy as np
from numba.core.event import install_recorder
from stillwell.core.values import Sample
from stillwell.storage.bundle import read_bundle
from stillwell.storage.detectors import compile_for, load_detector

bundle = read_bundle(Path(sys.argv[1]))
compile_for(model := bundle.model)
detector, rng, m = load_detector(bundle), np.random.default_rng(0), len(model.sensors)
with install_recorder("numba:compile") as compiled:
    for t in range(300):
        values = model.usual.copy()
        lies = 9 * (np.arange(m) % 8 == t // 40) + t / 9 * (np.arange(m) == 1)
        values[:m] += model.unit * (rng.standard_normal(m) + lies)
        values[rng.random(len(values)) < 0.02] = np.nan
        values.flags.writeable = False
        detector.skip(30 * (t == 250), t)
        detector.step(Sample.of(t, np.repeat(values, 2)[::2] if t % 2 else values))
print(detector.alarms[0].kind, *{each.data["dispatcher"].__name__ for _, each in compiled.buffer})
"""
SMALL = """
import numpy
from stillwell.detectors.given.assessment import worst
print(worst(numpy.int8([2]), numpy.array([True])))
"""


def python(*arguments, **environment):
    done = subprocess.run(
        [sys.executable, "-c", *arguments], capture_output=True, text=True, env=os.environ | environment
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_no_live_sample_waits_for_the_compiler(town_bundle):
    for folder in (TANKS, town_bundle.folder):
        assert python(LIFE, folder) == ["sensor_inconsistent"]


def test_a_detector_runs_on_one_thread(bundle):
    with threadpool_limits(2):
        load_detector(bundle)
        assert {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"} == {1}


def test_a_cache_that_is_damaged_or_cannot_be_made_costs_only_time(tmp_path):
    assert python(SMALL, XDG_CACHE_HOME=str(tmp_path)) == ["2"]
    for kind in ("*.nbi", "*.nbc"):
        (code,) = tmp_path.rglob(kind)
        code.write_bytes(b"")
        assert python(SMALL, XDG_CACHE_HOME=str(tmp_path)) == ["2"]
        assert code.stat().st_size
    assert python(SMALL, XDG_CACHE_HOME=str(code)) == ["2"]


@pytest.mark.parametrize("size", [1, 7, 60])
def test_a_whitener_whitens(size):
    root = np.random.default_rng(size).standard_normal((size, size + 1))
    whiten = whitener(root @ root.T)
    assert whiten @ root @ root.T @ whiten.T == pytest.approx(np.eye(size), abs=1e-6)
    assert not np.triu(whiten, 1).any()


def test_a_covariance_that_rounding_has_spoiled_is_still_whitened():
    whiten = whitener(spoiled := np.array([[1, 1], [1, 1 - 1e-15]]))
    assert (whiten @ spoiled @ whiten.T)[0, 0] == pytest.approx(1)
    assert whitener(np.diag([1e10, 1, -100])).diagonal() == pytest.approx([1e-5, 1, 0.1])
    assert whitener(np.array([[1.0, 9], [9, 4]])) == pytest.approx(np.diag([1, 0.5]))


def test_a_bank_that_has_overflowed_vouches_for_nothing_and_recovers(detector):
    values = tanks_run(80)[1]
    usual = judge(detector, values[:40])[-1].bound
    detector.memory.beam[0].bank.shift[:] = np.nan
    first, *_, last = (detector.step(Sample.of(t / 100, values[t])) for t in range(40, 80))
    assert np.isnan(first.bound).all()
    assert last.bound == pytest.approx(usual, rel=0.7)
