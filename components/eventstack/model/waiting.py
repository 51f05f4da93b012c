"""Retries and polls, quickly at first and then once a second."""

import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

from tenacity import Retrying, retry_always, retry_if_exception, stop_after_attempt, wait_exponential

T = TypeVar("T")
Seconds = float | Callable[[], float]


def retry(action: Callable[[], T], is_transient: Callable[[Any], bool], seconds: Seconds, tries: int = 1) -> T:
    """Repeats an action while its error is transient, and raises that error once both time and tries are used up."""
    return _policy(seconds, tries, retry=retry_if_exception(is_transient), reraise=True)(action)


def attempts(seconds: float) -> Iterator[None]:
    """Yields until the time is up, so that a `for` loop's `else` is the timeout.

    The time that an attempt takes counts towards the pause after it.
    """

    def pause(length: float) -> None:
        time.sleep(max(0, began + length - time.monotonic()))

    began = time.monotonic()
    for attempt in _policy(seconds, 1, retry=retry_always, retry_error_callback=lambda _: None, sleep=pause):
        began = time.monotonic()
        yield
        attempt.retry_state.set_result(None)


def _policy(seconds: Seconds, tries: int, **options: Any) -> Retrying:
    limit = seconds if callable(seconds) else lambda: seconds
    stop = stop_after_attempt(tries) & cast(Any, lambda state: state.seconds_since_start >= limit())
    return Retrying(stop=stop, wait=wait_exponential(0.05, max=1, exp_base=1.25), **options)
