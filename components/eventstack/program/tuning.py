"""Cuts costs that Pulumi's SDK has for every resource, and has no setting for.

These changes are process-wide, so the program does this and the components never do.
"""

import gc
import os
from typing import Any

import pulumi
from pulumi.runtime import resource, rpc
from pulumi.runtime.proto import source_pb2

from eventstack.engine.kubernetes import KubernetesObject

_resolve_all_outputs = rpc.resolve_outputs


def lighten_sdk() -> None:
    # Outputs make many small objects that live to the end, and the collector would walk them again and again.
    gc.freeze()
    gc.set_threshold(50_000)
    if os.environ.get("EVENTSTACK_SDK_DEBUG"):
        return
    # The call stack of each registration goes into the state, which is rewritten after every step.
    resource._get_stack_trace = source_pb2.StackTrace
    # Each debug line is a blocking call to the engine, whether or not `--debug` is there to show it.
    pulumi.log.debug = lambda *_args, **_options: None
    rpc.resolve_outputs = _resolve_read_outputs  # type: ignore[assignment]


def _resolve_read_outputs(res: pulumi.Resource, inputs: Any, outputs: Any, *rest: Any, **options: Any) -> None:
    """The engine answers each registration with the whole live object, which is over three times its manifest."""
    if isinstance(res, KubernetesObject) and not res.is_read:
        inputs = outputs = type(outputs)()
    _resolve_all_outputs(res, inputs, outputs, *rest, **options)
