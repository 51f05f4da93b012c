"""Polling, quickly at first and then once a second."""

import time
from collections.abc import Iterator


def attempts(seconds: float) -> Iterator[None]:
    """Yields until the time is up, so that a `for` loop's `else` is the timeout."""
    deadline, pause = time.monotonic() + seconds, 0.05
    yield
    while time.monotonic() < deadline:
        time.sleep(pause)
        pause = min(pause * 1.25, 1)
        yield
