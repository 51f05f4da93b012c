"""The base of the four components: how they reach their cluster, and hand their plan over."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import pulumi

from eventstack.adoption.steps import with_adoption_steps
from eventstack.clients.kubernetes.cluster import Cluster, connect
from eventstack.clients.kubernetes.kubeconfig import ClusterSettings
from eventstack.engine import sdk
from eventstack.engine.kubernetes import KubernetesProvider, configured_settings
from eventstack.engine.loss_guard import LossGuard
from eventstack.engine.registrar import Registrar
from eventstack.engine.sources import Sources
from eventstack.model.kubernetes.manifests import identify
from eventstack.model.owner import Owner, environment_mark, with_title
from eventstack.model.plan import Inputs, Plan, Planned
from eventstack.model.problems import ConfigError, ConfigPath, EventstackError, Findings
from eventstack.objects.keeper import with_keeper

_LISTINGS_IN_FLIGHT = 8


@contextmanager
def user_errors() -> Iterator[None]:
    try:
        yield
    except EventstackError as error:
        raise pulumi.RunError(str(error)) from None


class Component(pulumi.ComponentResource):
    """A subclass validates, observes, plans and hands over inside `with self.building():`."""

    exposes_objects = True
    """Whether the user gets its Kubernetes resources, and so may read their outputs."""
    holds_data = False

    def __init__(
        self,
        kind: str,
        name: str,
        opts: pulumi.ResourceOptions | None,
        config_path: ConfigPath | None = None,
        guard: LossGuard | None = None,
        *,
        after: Sequence[pulumi.Resource] = (),
        allow_loss: Iterable[str] = (),
        renamed_from: Sequence[str] = (),
    ) -> None:
        former_names = [each for each in dict.fromkeys(renamed_from) if each != name]
        if aliases := [pulumi.Alias(name=each) for each in former_names]:
            opts = pulumi.ResourceOptions.merge(opts, pulumi.ResourceOptions(aliases=aliases))
        super().__init__(f"eventstack:index:{kind}", name, None, opts)
        sdk.end_quietly_when_interrupted()
        self.first_name, self.former_names = (*renamed_from, name)[0], former_names
        self.component_name, self.title = name, f"{kind}/{name}"
        self.findings = Findings(config_path or (name,))
        self.guard, self._has_own_guard = guard or LossGuard(), guard is None
        mark = environment_mark(pulumi.get_organization(), pulumi.get_project(), pulumi.get_stack())
        self.environment = Owner(mark, self.guard.renames)
        self.owner = with_title(self.environment, self.title)
        self.guard.allow_loss |= {allow_loss} if isinstance(allow_loss, str) else set(allow_loss)
        self.guard.note_names(self, [f"{kind}/{each}" for each in former_names])
        self.sources, self.registrar = Sources(self), Registrar(self, after)
        self._depends_on = opts.depends_on if opts else None
        self._is_protected = bool(opts and (opts.protect or opts.retain_on_delete))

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

    @cached_property
    def prerequisites(self) -> list[pulumi.Resource]:
        """The resources under `depends_on`, with each component replaced by its children."""
        given = sdk.wait_for(self._depends_on) if self._depends_on else []
        direct = given if isinstance(given, Sequence) else [given]
        return sdk.expanded((resource for resource in direct if isinstance(resource, pulumi.Resource)), self)

    @cached_property
    def prerequisites_exist(self) -> bool:
        """Waits for them. False in a preview that is yet to create one, and then look-ups have to wait."""
        if sdk.is_mocked():
            return False
        ids = [resource.id for resource in self.prerequisites if isinstance(resource, pulumi.CustomResource)]
        return not ids or sdk.wait_for(ids) is not pulumi.UNKNOWN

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
        if sdk.is_mocked():
            return None
        settings = sdk.wait_for(self.cluster_input) if self.cluster_input else {}
        return None if settings is pulumi.UNKNOWN else connect(ClusterSettings(**settings))

    def reveal(self, tree: Any, findings: Findings) -> Any:
        self.sources.check_references(tree, findings)
        findings.raise_errors()
        value = self.sources.reveal(tree)
        return None if value is pulumi.UNKNOWN else value

    def vetted(self, plan: Plan, absent_namespace: str | None = None) -> Plan:
        """Shows each entry the live object that has its name, from one listing for each kind and namespace."""
        wanted: dict[tuple[str, str, str], dict[str, Planned]] = defaultdict(dict)
        for entry in plan.resources:
            if manifest := entry.kind.manifest(entry):
                api_version, kind, namespace, name = identify(manifest)
                if namespace and namespace != absent_namespace:
                    wanted[api_version, kind, namespace][name] = entry
        if not wanted or (cluster := self.cluster) is None:
            return plan

        def listing(group: tuple[str, str, str]) -> list[Inputs]:
            is_brief = not any(entry.kind.vets_spec for entry in wanted[group].values())
            return cluster.select(*group, metadata_only=is_brief)

        with ThreadPoolExecutor(_LISTINGS_IN_FLIGHT) as pool:
            listings = list(pool.map(listing, wanted))
        amended = {}
        for entries, listed in zip(wanted.values(), listings, strict=True):
            for live in listed:
                if named := entries.get(live["metadata"]["name"]):
                    amended[named.key] = named.kind.vet(named, live, self.owner, self.findings)
        return replace(plan, resources=[amended.get(entry.key, entry) for entry in plan.resources])

    def hand_over(self, plan: Plan) -> None:
        self.findings.raise_errors()
        self.findings.warnings.extend(plan.warnings)
        self.plan = with_keeper(plan if plan.of("Adopted") else with_adoption_steps(self, plan))
        self.findings.raise_errors()
        self.guard.holds_back |= self._has_own_guard and self.holds_data
        self.guard.admit(self)
        if self._has_own_guard and self.holds_data:
            aliases = [pulumi.Alias(name=name) for name in self.former_names]
            opts = pulumi.ResourceOptions(parent=self, depends_on=self.prerequisites, aliases=aliases)
            self.guard.register(self.component_name, opts)

    def holdings(self) -> Inputs:
        """Its part of the guard's list."""
        context = {**self.plan.context, "isProtected": self._is_protected}
        resolved: Inputs = self.sources.resolve({"context": context, "items": self.plan.holds})
        return resolved

    def release(self) -> None:
        """Registers the plan, unless that is done. The guard says when."""
        if "outputs" not in vars(self):
            with user_errors():
                self.registrar.register(self.plan.resources)
                self.outputs: dict[str, Any] = self.sources.resolve(self.plan.outputs)
            self.register_outputs(self.outputs)

    def registered(self, kind_name: str) -> list[pulumi.CustomResource]:
        return [self.registrar.resources[entry.key] for entry in self.plan.of(kind_name)]


def _is_set(setting: Any) -> bool:
    """In a preview, a provider's unset outputs count as unknown too. Only their raw value tells the two apart."""
    return (sdk.known_parts(setting) if isinstance(setting, pulumi.Output) else setting) is not None
