"""A quicker import of nats-py, for processes that are ours."""

import importlib
import sys
import threading

_importing = threading.Lock()


def import_without_websockets() -> None:
    """nats-py imports aiohttp if it is there, which is most of its import time. Only `ws://` URLs need it."""
    with _importing:
        if "nats" in sys.modules or "aiohttp" in sys.modules:
            return
        sys.modules["aiohttp"] = None  # type: ignore[assignment]
        try:
            importlib.import_module("nats")
        finally:
            del sys.modules["aiohttp"]
