import pytest

from tests.broker.support import new_provider_process


@pytest.fixture(autouse=True)
def _own_provider_process():
    yield
    new_provider_process()
