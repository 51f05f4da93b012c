"""Registers a stack's plan, in its order."""

from typing import Any

import pulumi

from eventstack.broker.register import register_broker
from eventstack.dapr.takeover import Takeover, is_dapr_service
from eventstack.engine.component import Component, is_mocked
from eventstack.kube.manifests import present
from eventstack.kube.names import MANAGED_BY
from eventstack.providers import GeneratedProvider, NamespaceProvider, ResumeProvider, RunProvider
from eventstack.stack.kinds.generated.handler import key_loss
from eventstack.stack.kinds.run.handler import pack_job
from eventstack.stack.labels import STACK
from eventstack.stack.plan.stack import StackPlan
from eventstack.stack.plan.steps import BROKER, NAMESPACE, Apply, Resume, Run, object_key
from eventstack.stack.values import StackValues


class Namespace(pulumi.dynamic.Resource, module="eventstack", name="Namespace"):
    name: pulumi.Output[str]


class _Generated(pulumi.dynamic.Resource, module="eventstack", name="Generated"):
    values: pulumi.Output[Any]


class _Run(pulumi.dynamic.Resource, module="eventstack", name="Run"):
    pass


class _Resume(pulumi.dynamic.Resource, module="eventstack", name="Resume"):
    pass


class Registrar:
    def __init__(self, component: Component, plan: StackPlan, values: StackValues, takeover: Takeover) -> None:
        self._component, self._plan, self._values, self._takeover = component, plan, values, takeover
        self._ephemeral = plan.stack.spec.ephemeral
        self._place = {"cluster": component.cluster_input, "owner": component.owner}
        self._made: dict[str, list[pulumi.Resource]] = {}

    def register(self) -> Namespace:
        plan, values = self._plan, self._values
        values.is_checking = False
        namespace = self._namespace()
        values.generated = self._generated().values
        self._made[NAMESPACE] = [namespace]
        if plan.broker is not None:
            self._made[BROKER] = register_broker(self._component, plan.broker, expendable=self._ephemeral)
        producers: list[pulumi.CustomResource] = []
        extra = {object_key(manifest) for manifest in plan.extra}
        for step in plan.steps:
            if step.key not in extra:
                values.producers = producers
            after = [resource for key in step.after for resource in self._made[key]]
            if isinstance(step, Apply):
                resource = self._apply(step, after)
            else:
                resource = self._run(step, after) if isinstance(step, Run) else self._resume(step, after)
            self._made[step.key] = [resource]
            producers += [resource] if step.key in extra else []
        self._watch()
        return namespace

    def _name(self, key: str) -> str:
        return f"{self._component.component_name}/{key}"

    def _namespace(self) -> Namespace:
        metadata = self._component.resolve(self._plan.namespace["metadata"])
        # Our own labels would stay behind on a namespace that we did not make.
        labels = {key: value for key, value in metadata["labels"].items() if key not in (STACK, *MANAGED_BY)}
        props = {"name": metadata["name"], "labels": labels, "annotations": metadata.get("annotations", {})}
        props |= {**self._place, "ephemeral": self._ephemeral}
        opts = self._component.child_options()
        return self._component.track(Namespace(NamespaceProvider(), self._name("namespace"), props, opts))

    def _generated(self) -> _Generated:
        keys = {
            id_: {"type": key.spec.generate, "encrypts": key.spec.encrypts, "inUse": key.in_use}
            for id_, key in self._plan.generated.items()
        }
        props = {
            **self._place,
            "namespace": self._plan.stack.namespace,
            "keys": keys,
            # The provider fills this in. Mocks call no provider, and give inputs back as they are.
            "values": pulumi.Output.secret(dict.fromkeys(keys, "mocked") if is_mocked() else {}),
            "ephemeral": self._ephemeral,
            "allowLoss": sorted(self._component.guard.allow_loss),
        }
        opts = self._component.child_options(additional_secret_outputs=["values"])
        return self._component.track(_Generated(GeneratedProvider(), self._name("generated"), props, opts))

    def _apply(self, step: Apply, after: list[pulumi.Resource]) -> pulumi.CustomResource:
        metadata = step.manifest["metadata"]
        is_elsewhere = metadata["namespace"] != self._plan.stack.namespace
        key = f"{metadata['namespace']}/{metadata['name']}" if is_elsewhere else None
        if is_dapr_service(step.manifest):
            return self._takeover.register(step.manifest, after, key)
        limit = f"{step.timeout}s"
        timeouts = pulumi.CustomTimeouts(create=limit, update=limit) if step.timeout else None
        resource = self._component.add_manifest(step.manifest, after, key, custom_timeouts=timeouts)
        resource.is_read = False
        return resource

    def _run(self, step: Run, after: list[pulumi.Resource]) -> pulumi.CustomResource:
        props = present(
            namespace=self._plan.stack.namespace,
            module=step.module,
            step=step.step,
            job=step.job and pack_job(step.job),
            onceFor=step.once_for,
            stop=step.stop,
            version=step.version,
            allowDowngrade=None if step.allow_downgrade else False,
            onDelete=step.on_delete,
            timeout=step.timeout,
        )
        inputs = self._place | self._component.resolve(props) | {"ready": self._values.once_produced(step.job)}
        opts = self._component.child_options(after)
        return self._component.track(_Run(RunProvider(), self._name(step.key), inputs, opts))

    def _resume(self, step: Resume, after: list[pulumi.Resource]) -> pulumi.CustomResource:
        props = {
            "cluster": self._component.cluster_input,
            "namespace": self._plan.stack.namespace,
            "deployments": [present(name=name, replicas=count) for name, count in step.replicas.items()],
            "stops": self._component.resolve([run.once_for or run.stop for run in step.stopped_by]),
            "timeout": step.timeout,
        }
        opts = self._component.child_options(after)
        return self._component.track(_Resume(ResumeProvider(), self._name(step.key), props, opts))

    def _watch(self) -> None:
        effects = {id_: key_loss(id_) for id_, key in self._plan.generated.items() if key.spec.encrypts}
        for claim in (each["metadata"] for each in self._plan.extra if each["kind"] == "PersistentVolumeClaim"):
            name = f"{claim['namespace']}/{claim['name']}"
            effects[name] = f"deleting the PersistentVolumeClaim {name} may delete its data"
        items = {name: {"effect": effect, "expendable": self._ephemeral} for name, effect in effects.items()}
        self._component.guard.watch(self._component.owner, "keys", {}, items)
