"""Turns the Pulumi resources and manifests that a program passes as workloads into plain manifests."""

from collections.abc import Iterator, Mapping
from typing import Any

import pulumi
from pulumi.output import Unknown

from eventstack.dapr.workloads import makes_pods
from eventstack.engine import sdk
from eventstack.model.kubernetes.manifests import Manifest
from eventstack.model.opaque import Given
from eventstack.model.problems import Findings


def manifests_of(source: object, findings: Findings) -> list[Manifest]:
    """Waits for the source. What a preview cannot know stays opaque, which matters only if Dapr reads it."""
    manifests = list(_manifests(source))
    if not any(map(makes_pods, manifests)):
        findings.error(
            "this is no workload and holds none",
            "Pass a Deployment, StatefulSet, DaemonSet or Rollout, as a resource or a manifest, or a ConfigFile.",
        )
    return manifests


def _manifests(source: object) -> Iterator[Manifest]:
    if isinstance(source, Mapping):
        yield _plain(source)
    elif isinstance(source, pulumi.CustomResource):
        package, _, token = source.pulumi_resource_type.partition(":")
        api_version, _, kind = token.removeprefix("core/").rpartition(":")
        header = {"apiVersion": api_version, "kind": kind}
        if package == "kubernetes" and makes_pods(header):
            yield header | {part: _plain(getattr(source, part, None)) for part in ("metadata", "spec", "template")}
    elif isinstance(source, pulumi.ComponentResource):
        # A ConfigFile, ConfigGroup, Directory or Chart.
        members = _plain(getattr(source, "resources", None))
        for member in members.values() if isinstance(members, dict) else members if isinstance(members, list) else ():
            yield from _manifests(member)


def _plain(value: Any) -> Any:
    if isinstance(value, pulumi.Output):
        resolved = sdk.known_parts(value)
        return _plain(sdk.wait_for(value) if resolved is None else resolved)
    if isinstance(value, Unknown):
        return Given(value)
    if isinstance(value, Mapping):
        names = sdk.api_names(type(value))
        return {names.get(key, key): _plain(item) for key, item in dict(value).items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value
