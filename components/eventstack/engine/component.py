"""The base of the four components: what they observe with, and how they register a plan."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, TypeVar

import pulumi
from pulumi.runtime.mocks import MockMonitor
from pulumi.runtime.rpc import _expand_dependencies
from pulumi.runtime.sync_await import _sync_await

from eventstack.core.opaque import Opaque, holds_secret, substitute
from eventstack.core.problems import ConfigError, ConfigPath, EventstackError, Findings
from eventstack.core.sensitive import FromEnv, FromFile, FromSecret, references_in
from eventstack.core.spec import Spec, to_data
from eventstack.engine import values
from eventstack.engine.guard import LossGuard
from eventstack.engine.kubernetes import KubernetesObject, KubernetesProvider, configured_settings, register_manifest
from eventstack.kube.cluster import Cluster, connect, value_in
from eventstack.kube.kubeconfig import ClusterError, ClusterSettings
from eventstack.kube.manifests import Manifest, ObjectId, identify
from eventstack.kube.ownership import foreign_objects, refuse_foreign

_Child = TypeVar("_Child", bound=pulumi.CustomResource)


@contextmanager
def user_errors() -> Iterator[None]:
    try:
        yield
    except EventstackError as error:
        raise pulumi.RunError(str(error)) from None


def _is_set(setting: Any) -> bool:
    """In a preview, a provider's unset outputs count as unknown too. Only their raw value tells the two apart."""
    raw = _sync_await(setting.future(with_unknowns=True)) if isinstance(setting, pulumi.Output) else setting
    return raw is not None


def is_mocked() -> bool:
    """A unit test under `pulumi.runtime.set_mocks` must not reach the cluster that happens to be selected."""
    return isinstance(pulumi.runtime.settings.get_monitor(), MockMonitor)


class Component(pulumi.ComponentResource):
    """A subclass validates, observes, plans and registers inside `with self.building():`."""

    def __init__(
        self,
        kind: str,
        name: str,
        opts: pulumi.ResourceOptions | None,
        config_path: ConfigPath | None = None,
        guard: LossGuard | None = None,
    ) -> None:
        super().__init__(f"eventstack:index:{kind}", name, None, opts)
        self.component_name = name
        self.owner = f"{pulumi.get_project()}/{pulumi.get_stack()}/{kind}/{name}"
        self.findings = Findings(config_path or (name,))
        self.default_namespace: str | None = None
        """Where a `{secret: …}` without a namespace is looked up."""
        self.guard = guard or LossGuard()
        self.guard_is_shared = guard is not None
        self._depends_on = opts.depends_on if opts else None
        self._live_secrets: dict[ObjectId, dict[str, str] | None] = {}
        self._last_resources: list[pulumi.Resource] = []
        self.guard.after.append(self._last_resources)

    @contextmanager
    def building(self) -> Iterator[None]:
        """Shows errors without a traceback, and warnings under this component."""
        with user_errors():
            try:
                yield
            except ConfigError:
                raise
            except EventstackError as error:
                self.findings.error(str(error).rstrip("."))
            finally:
                for problem in (*self.findings.warnings, *self.findings.assumptions):
                    pulumi.log.warn(str(problem), self)
            self.findings.raise_errors()

    def register_guard(self) -> None:
        """For a component that holds data, after all its other resources."""
        if not self.guard_is_shared:
            self.guard.register(self.component_name, pulumi.ResourceOptions(parent=self))

    @cached_property
    def prerequisites(self) -> list[pulumi.Resource]:
        """The resources under `depends_on`, with each component replaced by its children."""
        given = values.wait_for(self._depends_on) if self._depends_on else []
        direct = given if isinstance(given, Sequence) else [given]
        resources = (resource for resource in direct if isinstance(resource, pulumi.Resource))
        return list(_sync_await(_expand_dependencies(resources, self)).values())

    @cached_property
    def prerequisites_exist(self) -> bool:
        """Waits for them. False in a preview that is yet to create one, and then look-ups have to wait."""
        if is_mocked():
            return False
        ids = [resource.id for resource in self.prerequisites if isinstance(resource, pulumi.CustomResource)]
        return not ids or values.wait_for(ids) is not pulumi.UNKNOWN

    @cached_property
    def cluster_input(self) -> dict[str, Any]:
        """For a dynamic resource: how the Kubernetes provider of this component reaches its cluster."""
        provider = self.get_provider("kubernetes:core/v1:Namespace")
        if provider is None:
            settings = configured_settings()
        else:
            settings = provider.settings if isinstance(provider, KubernetesProvider) else vars(provider)
        found = {key: settings[key] for key in ("kubeconfig", "context", "cluster") if _is_set(settings.get(key))}
        if "kubeconfig" in found:
            found["kubeconfig"] = pulumi.Output.secret(found["kubeconfig"])
        return found

    @cached_property
    def cluster(self) -> Cluster | None:
        """None in a preview that is yet to create the cluster."""
        if is_mocked():
            return None
        settings = values.wait_for(self.cluster_input) if self.cluster_input else {}
        return None if settings is pulumi.UNKNOWN else connect(ClusterSettings(**settings))

    def lookup(self, leaf: Opaque) -> Any:
        """A leaf's value, as itself or as an Output."""
        if not isinstance(leaf, FromSecret):
            return values.local_value(leaf)
        if (namespace := leaf.namespace or self.default_namespace) is None:
            raise EventstackError(f"the Secret {leaf.secret} has no namespace to be found in. Add `namespace`")
        may_be_coming = not self.prerequisites_exist
        if self.cluster is None:
            return values.unknown()
        holder = ObjectId("v1", "Secret", namespace, leaf.secret)
        if holder not in self._live_secrets:
            self._live_secrets[holder] = self.cluster.secret(namespace, leaf.secret)
        if may_be_coming and leaf.key not in (self._live_secrets[holder] or ()):
            return values.unknown()
        return value_in(self._live_secrets[holder], holder, leaf.key)

    def check_references(self, spec: Spec) -> None:
        """Records each reference that leads nowhere, at its own config path."""
        for path, reference in references_in(to_data(spec)):
            self.check_lookup(reference, self.findings.at(*path))

    def check_lookup(self, leaf: Opaque, findings: Findings) -> None:
        """Records why a value cannot be found. An unreachable cluster is no fault of one key, so that is raised."""
        try:
            self.lookup(leaf)
        except EventstackError as error:
            if isinstance(error, ClusterError) and error.status is None:
                raise
            findings.error(str(error).rstrip("."))

    def resolve(self, tree: Any) -> Any:
        """The tree with Outputs for its opaque values."""
        return values.resolve(tree, self.lookup)

    def observe_value(self, tree: Any) -> Any:
        """The tree with plain values, secrets included, for a look-up; or `pulumi.UNKNOWN`. Never register it."""
        return values.wait_for(self.resolve(tree))

    def provider_input(self, tree: Any) -> Any:
        """Like `resolve`, but a reference that a provider can follow stays one, for `engine.access.reveal`.

        That keeps it out of the state, and lets `refresh` and `destroy` see a rotated value.
        """

        def convert(part: Opaque) -> Any:
            if isinstance(part, FromSecret):
                return {"secret": part.secret, "key": part.key, "namespace": part.namespace or self.default_namespace}
            return part.model_dump() if isinstance(part, FromEnv | FromFile) else self.resolve(part)

        return substitute(tree, convert)

    def refuse_foreign_objects(self, manifests: Iterable[Manifest]) -> None:
        if self.cluster is not None:
            for identity, live in foreign_objects(self.cluster, map(identify, manifests), self.owner).items():
                refuse_foreign(identity, live, self.findings)

    def child_options(self, after: Iterable[pulumi.Resource] = (), **options: Any) -> pulumi.ResourceOptions:
        """Pass the resource that gets them to `track`."""
        dependencies = list(dict.fromkeys(after))
        self._last_resources[:] = [resource for resource in self._last_resources if resource not in dependencies]
        return pulumi.ResourceOptions(parent=self, depends_on=dependencies or self.prerequisites, **options)

    def track(self, resource: _Child) -> _Child:
        """Makes the guard depend on it, so that a refused `destroy` has removed nothing."""
        self._last_resources.append(resource)
        return resource

    def add_manifest(
        self, manifest: Manifest, after: Iterable[pulumi.Resource] = (), key: str | None = None, **options: Any
    ) -> KubernetesObject:
        """Its logical name is `<component>/<key>`, by default with the object's name."""
        if manifest["kind"] != "Secret" and holds_secret(manifest):
            raise EventstackError(
                f"{identify(manifest)} would hold a sensitive value in clear. Put the value in a Secret and refer to it"
            )
        name = f"{self.component_name}/{key or manifest['metadata']['name']}"
        opts = self.child_options(after, **options)
        return self.track(register_manifest(name, self.resolve(manifest), self.owner, opts))
