"""Adapts a Handler to Pulumi's dynamic provider protocol, and smooths over that protocol's traps."""

import gc
import pkgutil
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from typing import Any, ClassVar

from pulumi import dynamic

from eventstack.core.consent import warn_through
from eventstack.core.problems import EventstackError
from eventstack.engine import diagnostics

Props = dict[str, Any]

_THREADS = 64


class Handler:
    """One kind of resource. Whole numbers arrive as ints, and an EventstackError is shown without a traceback.

    Outputs must repeat the inputs: `diff`, `read` and `delete` see only the outputs. A secret stays encrypted only
    under the key that it came in by.
    """

    def check(self, olds: Props, news: Props) -> Props:
        """Runs in previews too, so it must not write. `olds` are the old inputs; `news` may hold unknowns."""
        return news

    def diff(self, olds: Props, news: Props) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=olds != news)

    def create(self, props: Props) -> tuple[str, Props]:
        """The id and the outputs. An interrupted run calls it again."""
        raise NotImplementedError

    def read(self, id_: str, props: Props) -> dynamic.ReadResult | None:
        """None if the resource is gone."""
        return dynamic.ReadResult(id_, props)

    def update(self, olds: Props, news: Props) -> Props:
        return self.create(news)[1]

    def delete(self, props: Props) -> None:
        pass


class Provider(dynamic.ResourceProvider):
    handler: ClassVar[str]
    serialize_as_secret_always = False

    def __init__(self) -> None:
        _end_quietly_when_interrupted()  # runs in the program only: unpickling calls no constructor

    @cached_property
    def _handler(self) -> Handler:
        _widen_thread_pool()
        gc.set_threshold(50_000)  # the process is short-lived, and most of what it allocates is imports
        warn_through(diagnostics.warn)
        handler: Handler = pkgutil.resolve_name(self.handler)()
        return handler

    def check(self, _olds: Props, news: Props) -> dynamic.CheckResult:
        try:
            return dynamic.CheckResult(self._handler.check(_plain(_olds), _plain(news)), [])
        except EventstackError as error:
            return dynamic.CheckResult(news, [dynamic.CheckFailure("", str(error))])

    def diff(self, _id: str, _olds: Props, _news: Props) -> dynamic.DiffResult:
        with _no_traceback():
            return self._handler.diff(_plain(_olds), _plain(_news))

    def create(self, props: Props) -> dynamic.CreateResult:
        with _no_traceback():
            return dynamic.CreateResult(*self._handler.create(_plain(props)))

    def read(self, id_: str, props: Props) -> dynamic.ReadResult:
        with _no_traceback():
            return self._handler.read(id_, _plain(props)) or dynamic.ReadResult("", {})

    def update(self, _id: str, _olds: Props, _news: Props) -> dynamic.UpdateResult:
        with _no_traceback():
            return dynamic.UpdateResult(self._handler.update(_plain(_olds), _plain(_news)))

    def delete(self, _id: str, _props: Props) -> None:
        with _no_traceback():
            self._handler.delete(_plain(_props))


def _plain(value: Any) -> Any:
    """Undoes the engine's turning of ints into floats, and drops the pickled provider."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items() if key != "__provider"}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value


@contextmanager
def _no_traceback() -> Iterator[None]:
    try:
        yield
    except EventstackError as error:
        # The SDK formats whatever is raised with `traceback.format_exc`, which obeys this limit.
        sys.tracebacklimit = 0
        raise RuntimeError(str(error)) from None


@cache
def _end_quietly_when_interrupted() -> None:
    """After a refused `check`, the engine interrupts a program that is still registering, which prints a traceback."""
    usual, usual_unraisable = sys.excepthook, sys.unraisablehook

    def report_unraisable(failure: Any) -> None:
        # The SDK's abandoned main coroutine may yet be collected, and its clean-up fails without an event loop.
        if getattr(failure.object, "__name__", None) != "run_in_stack":
            usual_unraisable(failure)

    sys.excepthook = lambda kind, *details: None if kind is KeyboardInterrupt else usual(kind, *details)
    sys.unraisablehook = report_unraisable


def _widen_thread_pool() -> None:
    """The SDK serves all dynamic resources on four threads, so four waiting Jobs would hold up everything else.

    It has no setting for this. Should the pool be built differently one day, four at a time is still correct.
    """
    with suppress(AttributeError, IndexError, TypeError):
        pool = threading.current_thread()._args[0]()  # type: ignore[attr-defined]
        pool._max_workers = max(pool._max_workers, _THREADS)
