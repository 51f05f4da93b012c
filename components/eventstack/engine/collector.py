"""Spares a Pulumi program most of Python's garbage collection.

Imports and Outputs make many small objects that live to the end, and the collector would walk them again and again.
"""

import asyncio
import atexit
import gc
from contextlib import suppress

from eventstack.engine.process import has_own_process

_ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000


def relax() -> None:
    """Undone when the program ends, since the Automation API runs it in a process that lives on."""
    usual = gc.get_threshold()
    with suppress(RuntimeError):  # no program is running
        if (program := asyncio.current_task()) and 0 < usual[0] < _ALLOCATIONS_BETWEEN_COLLECTIONS:
            gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
            program.add_done_callback(lambda _: gc.set_threshold(*usual))
            if has_own_process():
                atexit.register(gc.freeze)  # the engine waits for this process, whose last act would be to collect
