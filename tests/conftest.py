import asyncio
import fcntl
import inspect

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

import waterworks
from helpers import TANKS, stillwell
from live import Mosquitto
from stillwell.storage.bundle import read_bundle
from stillwell.storage.detectors import compile_for, load_detector

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
threadpool_limits(1)


@pytest.fixture(scope="session")
def bundle():
    return read_bundle(TANKS)


@pytest.fixture(scope="session")
def town_bundle(tmp_path_factory, worker_id):
    """Learned once, by whichever worker needs it first."""
    own = tmp_path_factory.getbasetemp()
    folder = own if worker_id == "master" else own.parent
    with (folder / "town.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "town").exists():
            path = waterworks.export(folder / "town.csv", waterworks.town(42 * 96), waterworks.TOWN, 900)
            assert stillwell("learn", path, "--out", folder / "town").exit_code == 0
    compile_for((town := read_bundle(folder / "town")).model)
    return town


@pytest.fixture
def detector(bundle):
    return load_detector(bundle)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs a test that is a coroutine."""
    if inspect.iscoroutinefunction(test := pyfuncitem.obj):
        asyncio.run(test(**{name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}))
        return True
    return None


@pytest.fixture
def broker(tmp_path):
    broker = Mosquitto(tmp_path)
    broker.settings = {"mqtt": broker.address._asdict()}
    yield broker
    broker.stop()
