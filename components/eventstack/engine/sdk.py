"""Every use of a private part of Pulumi's SDK. What is only tuning is left out on an SDK that lacks its part."""

import asyncio
import gc
import pkgutil
import re
import sys
import threading
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from types import SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

import pulumi

from eventstack.engine.process import has_own_process
from eventstack.model.problems import EventstackError

_THREADS = 64
_patched: WeakKeyDictionary[asyncio.Task[Any], set[str]] = WeakKeyDictionary()


def _private(name: str, holder: object = None) -> Any:
    try:
        return getattr(holder, name) if holder is not None else pkgutil.resolve_name(f"pulumi.runtime.{name}")
    except (ImportError, AttributeError):
        raise EventstackError(
            f"this version of Pulumi's Python SDK lacks `{name}`, which Eventstack needs. "
            "Upgrade Eventstack, or put `pulumi>=3.216,<=3.272` in requirements.txt"
        ) from None


@cache
def _blocker() -> Callable[[Any], Any]:
    blocker: Callable[[Any], Any] = _private("sync_await:_sync_await")  # the SDK's own invokes wait with it
    return blocker


def wait_for(value: Any) -> Any:
    """Blocks until the Outputs in a tree are in. Gives `pulumi.UNKNOWN` if a preview cannot know one of them."""
    output = pulumi.Output.from_input(value)
    return _blocker()(output.future()) if _blocker()(output.is_known()) else pulumi.UNKNOWN


def known_parts(output: pulumi.Output[Any]) -> Any:
    """Unlike `wait_for`, it also gives the known parts of a value that has unknown ones, and None if it is unset."""
    return _blocker()(output.future(with_unknowns=True))


def expanded(resources: Iterable[pulumi.Resource], dependant: pulumi.Resource) -> list[pulumi.Resource]:
    """With each component replaced by its children."""
    return list(_blocker()(_private("rpc:_expand_dependencies")(resources, dependant)).values())


def children(component: pulumi.Resource) -> list[pulumi.Resource]:
    return list(_private("_childResources", component))


def api_names(output_class: type) -> dict[str, str]:
    """The SDK's output classes are dicts with snake_case keys. A plain dict's keys, such as labels, stay."""
    getters = {name: getattr(member, "fget", None) for name, member in vars(output_class).items()}
    return {name: getattr(getter, "_pulumi_name", name) for name, getter in getters.items() if getter}


def is_mocked() -> bool:
    """A unit test under `pulumi.runtime.set_mocks` must not reach the cluster that happens to be selected."""
    return isinstance(_private("settings:get_monitor")(), _private("mocks:MockMonitor"))


def register_former_outputs(urn: str) -> None:
    """As the engine has them. Read through the SDK, they would lose their nulls."""
    monitor = _private("settings:get_monitor")()
    question = _private("proto.resource_pb2:ResourceInvokeRequest")(tok="pulumi:pulumi:getResource", args={"urn": urn})
    former = getattr(monitor.Invoke(question), "return")["state"]
    request = _private("proto.resource_pb2:RegisterResourceOutputsRequest")(urn=urn, outputs=former)
    monitor.RegisterResourceOutputs(request)


def config_under(prefix: str) -> dict[str, str]:
    everything = pulumi.runtime.get_config_env() | _private("config:CONFIG").get()
    return {key: text for key, text in everything.items() if key.startswith(prefix)}


def log_to_engine(message: str, severity: str) -> None:
    """For a dynamic provider. There, `pulumi.log` only prints, so a preview would not count or list a warning."""
    import grpc  # type: ignore[import-untyped, unused-ignore]

    # The engine gives every plugin its own address as an argument.
    if address := next((word for word in sys.argv[1:] if re.fullmatch(r"127\.0\.0\.1:[0-9]+", word)), None):
        request = _private("proto.engine_pb2:LogRequest")(severity=severity.upper(), message=message)
        with grpc.insecure_channel(address, options=[("grpc.enable_http_proxy", 0)]) as channel:
            _private("proto.engine_pb2_grpc:EngineStub")(channel).Log(request)
    else:
        print(f"{severity.lower()}: {message}", file=sys.stderr)


@cache
def prepare_provider_process() -> None:
    """The SDK serves dynamic resources on four threads, so four waiting Jobs would hold up everything else. And it
    reports each failure with a traceback, which ours do not need.
    """

    def describe() -> str:
        return str(error) if isinstance(error := sys.exception(), EventstackError) else traceback.format_exc()

    if hasattr(server := sys.modules["__main__"], "DynamicResourceProviderServicer"):
        gc.set_threshold(50_000)  # the process is short-lived, and most of what it allocates is imports
        vars(server)["traceback"] = SimpleNamespace(**vars(traceback) | {"format_exc": describe})
        with suppress(AttributeError, IndexError, TypeError):
            pool = threading.current_thread()._args[0]()  # type: ignore[attr-defined]
            pool._max_workers = max(pool._max_workers, _THREADS)


def _wrap_for_this_run(target: str, wrap: Callable[[Any], Any]) -> None:
    """Undone when an inline program of the Automation API ends, since its process lives on. A process of the
    program's own keeps it: the engine's interrupt may come while that is shutting down.
    """
    module, _, name = target.partition(":")
    with suppress(RuntimeError, ImportError, AttributeError):
        if (program := asyncio.current_task()) and target not in _patched.setdefault(program, set()):
            holder = pkgutil.resolve_name(module)
            setattr(holder, name, wrap(usual := getattr(holder, name)))
            _patched[program].add(target)
            if not has_own_process():
                program.add_done_callback(lambda _: setattr(holder, name, usual))


def end_quietly_when_interrupted() -> None:
    """After a refused `check`, the engine interrupts a program that is still registering, and cancels its calls.
    Either would print a traceback.
    """

    def as_run_error(error: Exception) -> Exception:
        return pulumi.RunError("Pulumi has ended this run") if str(error) == "context canceled" else error

    _wrap_for_this_run(
        "pulumi.runtime.settings:grpc_error_to_exception", lambda usual: lambda fault: as_run_error(usual(fault))
    )
    _wrap_for_this_run(
        "sys:excepthook", lambda usual: lambda kind, *rest: None if kind is KeyboardInterrupt else usual(kind, *rest)
    )
    _wrap_for_this_run("sys:unraisablehook", lambda usual: lambda fault: None if _is_echo(fault) else usual(fault))


def _is_echo(fault: Any) -> bool:
    """The interrupt may come while Python exits. And the SDK's abandoned main coroutine may yet be collected, whose
    clean-up fails without an event loop.
    """
    return fault.exc_type is KeyboardInterrupt or getattr(fault.object, "__name__", "") == "run_in_stack"


def lighten() -> None:
    """Cuts costs that the SDK has for every resource. It affects the user's own too, so only the program does it."""

    def skip_unread(usual: Any) -> Any:
        def resolve(resource: Any, inputs: Any, outputs: Any, *rest: Any, **options: Any) -> None:
            if getattr(resource, "is_unread", False) is True:
                inputs = outputs = type(outputs)()
            usual(resource, inputs, outputs, *rest, **options)

        return resolve

    # The call stack of each registration goes into the state, which is rewritten after every step.
    _wrap_for_this_run("pulumi.runtime.resource:_get_stack_trace", lambda usual: type(usual()))
    # Each debug line is a blocking call to the engine, whether or not `--debug` is there to show it.
    _wrap_for_this_run("pulumi.log:debug", lambda _: lambda *_args, **_options: None)
    # The engine answers each registration with the whole live object, which is over three times its manifest.
    _wrap_for_this_run("pulumi.runtime.rpc:resolve_outputs", skip_unread)
