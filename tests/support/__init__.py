"""What the fixtures in tests/conftest.py are made of."""

from sandbox.processes import free_port, wait_until

__all__ = ["free_port", "wait_until"]
