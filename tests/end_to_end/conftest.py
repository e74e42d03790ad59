import pytest

from stillwell.storage.detectors import compile_for


@pytest.fixture(scope="session", autouse=True)
def compiled(bundle):
    """Or the first daemon would keep its test waiting."""
    compile_for(bundle.model)
