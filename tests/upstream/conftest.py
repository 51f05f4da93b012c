"""Tests against programs that CI cannot install. `make test-upstream` runs them, and `make test` does not."""

import pytest

from sandbox import formance


@pytest.fixture(scope="session", autouse=True)
def _operator_is_named():
    if reason := formance.obstacle("operator"):
        pytest.skip(reason)
