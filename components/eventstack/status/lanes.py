"""Asks many questions side by side, and stops waiting when none has been answered for a while."""

import queue
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import TypeVar

from eventstack.model.problems import EventstackError

T = TypeVar("T")

_WIDTH = 6


def answered(questions: Sequence[tuple[Hashable, Callable[[], T]]], timeout: float) -> list[T | EventstackError]:
    """Each question names its lane. A lane has threads of its own, so a server that hangs holds no other up."""
    lanes: dict[Hashable, deque[int]] = defaultdict(deque)
    for index, (lane, _) in enumerate(questions):
        lanes[lane].append(index)
    arrived: queue.SimpleQueue[tuple[int, T | Exception]] = queue.SimpleQueue()

    def work(waiting: deque[int]) -> None:
        with suppress(IndexError):
            while True:
                index = waiting.popleft()
                try:
                    arrived.put((index, questions[index][1]()))
                except Exception as error:
                    arrived.put((index, error))

    for waiting in lanes.values():
        for _ in range(min(len(waiting), _WIDTH)):
            # Not an executor's threads, for which Python would wait on exit.
            threading.Thread(target=work, args=[waiting], daemon=True).start()
    silence = EventstackError(f"no answer came within {timeout:g} s. Check the server, or raise `--timeout`.")
    answers: list[T | EventstackError] = [silence] * len(questions)
    with suppress(queue.Empty):
        for _ in questions:
            index, answer = arrived.get(timeout=timeout)
            if isinstance(answer, Exception) and not isinstance(answer, EventstackError):
                raise answer
            answers[index] = answer
    for waiting in lanes.values():
        waiting.clear()
    return answers
