"""Lets a dynamic provider warn. There, `pulumi.log` only prints, so a preview would not count or list the warning."""

import re
import sys

import grpc  # type: ignore[import-untyped, unused-ignore]
from pulumi.runtime.proto import engine_pb2, engine_pb2_grpc


def warn(message: str) -> None:
    _log(engine_pb2.WARNING, "warning", message)


def inform(message: str) -> None:
    _log(engine_pb2.INFO, "info", message)


def _log(severity: engine_pb2.LogSeverity.ValueType, label: str, message: str) -> None:
    # The engine gives every plugin its own address as an argument.
    if address := next((word for word in sys.argv[1:] if re.fullmatch(r"127\.0\.0\.1:[0-9]+", word)), None):
        with grpc.insecure_channel(address, options=[("grpc.enable_http_proxy", 0)]) as channel:
            engine_pb2_grpc.EngineStub(channel).Log(engine_pb2.LogRequest(severity=severity, message=message))
    else:
        print(f"{label}: {message}", file=sys.stderr)
