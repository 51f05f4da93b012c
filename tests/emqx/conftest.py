import pytest

from sandbox.emqx import EmqxStandIn


@pytest.fixture
def emqx():
    with EmqxStandIn() as stand_in:
        yield stand_in
