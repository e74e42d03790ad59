import asyncio
import inspect

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from helpers import TANKS
from stillwell.formats.bundle import read_bundle
from stillwell.localizer import load_detector

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
threadpool_limits(1)


@pytest.fixture(scope="session")
def bundle():
    return read_bundle(TANKS)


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
