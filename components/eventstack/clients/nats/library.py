"""nats-py, imported without aiohttp. Only its WebSocket transport needs that, and it is most of the import's time."""

import importlib
import sys
from types import ModuleType
from typing import Any


class _Deferred(ModuleType):
    """Leads to the real module when it is first used, so WebSockets still work for the user's own code."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        _withdraw()
        return getattr(importlib.import_module(self.__name__), name)


def _withdraw() -> None:
    if isinstance(sys.modules.get("aiohttp"), _Deferred):
        del sys.modules["aiohttp"]


sys.modules.setdefault("aiohttp", _Deferred("aiohttp"))
try:
    from nats import errors
    from nats.aio.client import Client
finally:
    _withdraw()

__all__ = ["Client", "errors"]
