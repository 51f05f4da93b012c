"""Finds the values that a stack's plan refers to: generated, planned, live, or yet to be produced."""

import asyncio
from collections.abc import Sequence
from typing import Any

import pulumi

from eventstack.core.opaque import Opaque, derive
from eventstack.core.problems import EventstackError
from eventstack.core.sensitive import FromSecret
from eventstack.core.waiting import attempts
from eventstack.engine import values
from eventstack.engine.component import Component
from eventstack.kube.cluster import value_in
from eventstack.kube.manifests import Manifest, ObjectId, identify
from eventstack.stack.plan.data import Generated, decode
from eventstack.stack.plan.restarts import Use, uses_of
from eventstack.stack.plan.stack import StackPlan
from eventstack.stack.spec.values import seconds

_PRODUCER_TIMEOUT = "5m"


class StackValues:
    def __init__(self, component: Component, plan: StackPlan) -> None:
        self._component, self._namespace = component, plan.stack.namespace
        self._planned = {identify(manifest): manifest for manifest in plan.objects}
        self._timeout = seconds(plan.stack.spec.workloads.timeout or _PRODUCER_TIMEOUT)
        # No built-in kind produces a Secret, so without a custom resource a missing one is a mistake.
        self._may_be_produced = any(_is_custom(manifest["apiVersion"]) for manifest in plan.extra)
        self._live: dict[ObjectId, Manifest | None] = {}
        self._following: list[FromSecret] = []
        self.generated: pulumi.Output[Any] = values.unknown()
        self.producers: Sequence[pulumi.CustomResource] | None = None
        """The user's own objects, once they are registered."""
        self.is_checking = True

    def covers(self, leaf: Opaque) -> bool:
        is_local_secret = isinstance(leaf, FromSecret) and leaf.namespace in (None, self._namespace)
        return is_local_secret or isinstance(leaf, Generated | Use)

    def lookup(self, leaf: Opaque) -> Any:
        if isinstance(leaf, Generated):
            return self.generated.apply(lambda generated: generated[leaf.id])
        if isinstance(leaf, Use):
            return self._stored(leaf)
        assert isinstance(leaf, FromSecret)
        if leaf in self._following:
            raise EventstackError(f"the {leaf.label} takes its value from itself. Give it another source")
        self._following.append(leaf)
        try:
            stored = self._stored(Use("Secret", leaf.secret, (leaf.key,)))
        finally:
            self._following.pop()
        return pulumi.Output.from_input(stored).apply(lambda data: decode(data[leaf.key]))

    def once_produced(self, job: Manifest | None) -> pulumi.Output[bool] | None:
        """An input that holds a Job back until all that it refers to exists, or None if nothing can be missing."""
        if job is None or not self._may_be_produced:
            return None
        contents = pulumi.Output.all(*map(self._stored, uses_of(job)))
        return pulumi.Output.unsecret(contents.apply(lambda _: True))

    def _stored(self, use: Use) -> Any:
        holder = ObjectId("v1", use.kind, self._namespace, use.name)
        if holder in self._planned:
            content = _content(use, holder, self._planned[holder])
            return values.unknown() if self.is_checking else self._component.resolve(derive(dict, content))
        may_be_coming, cluster = not self._component.prerequisites_exist, self._component.cluster
        if cluster is None:
            return values.unknown()
        if holder not in self._live:
            self._live[holder] = cluster.get(holder)
        try:
            return _content(use, holder, self._live[holder])
        except EventstackError:
            if may_be_coming:
                return values.unknown()
            if not self._may_be_produced or not (self.is_checking or self.producers):
                raise
        self._component.findings.assume(
            f"{holder} is missing or incomplete, so `up` will wait for one of `objects` to produce it"
        )
        if self.is_checking or pulumi.runtime.is_dry_run():
            return values.unknown()
        made = pulumi.Output.all(*(producer.id for producer in self.producers or ()))
        return made.apply(lambda _: asyncio.to_thread(self._await_content, use, holder))

    def _await_content(self, use: Use, holder: ObjectId) -> dict[str, Any]:
        assert self._component.cluster is not None
        for _ in attempts(self._timeout):
            try:
                return _content(use, holder, self._component.cluster.get(holder))
            except EventstackError as error:
                cause = error
        raise pulumi.RunError(f"none of `objects` produced it within {self._timeout} s: {cause}")


def _content(use: Use, holder: ObjectId, found: Manifest | None) -> dict[str, Any]:
    everything = found and Use(use.kind, use.name, None).pick(found)
    if not use.optional:
        for key in use.keys or ([""] if found is None else []):
            value_in(everything, holder, key)
    return use.pick(found or {})


def _is_custom(api_version: str) -> bool:
    group = api_version.rpartition("/")[0]
    return "." in group and not group.endswith(".k8s.io")
