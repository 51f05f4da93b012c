"""What a module's author works with: definitions, catalogs, groups of variables, and the view of the stack."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from eventstack.adoption.predecessor import Predecessor
from eventstack.broker.stack_plan import Wiring
from eventstack.broker.wiring import Links
from eventstack.dapr.sidecar import APP_ID
from eventstack.model.kubernetes.names import fit_name
from eventstack.model.opaque import Value, concat
from eventstack.model.problems import Findings
from eventstack.model.sensitive import FromSecret
from eventstack.model.spec import Spec
from eventstack.model.versions import at_least
from eventstack.stack.names import Lineage, first_name_of
from eventstack.stack.spec.module import ModuleSpec
from eventstack.stack.spec.pods import ContainerSettings, ExtraPort, Sidecar
from eventstack.stack.spec.service import ClientSettings, ServiceSpec
from eventstack.stack.spec.stack import StackSpec
from eventstack.stack.spec.values import Variable

ANY_VERSION = "v0.0.0-0"
"""The lowest threshold there is."""


class NoOptions(Spec):
    pass


Define = Callable[["ModuleContext"], Mapping[str, Any] | ModuleSpec]
"""Gives a module as config would. It may be called several times, so it must be pure."""

VariableGroup = Callable[["ContainerContext"], Mapping[str, Variable]]
"""Gives variables without their prefix. Plain text may hold `$(VAR)`; anything from a user goes through `verbatim`."""


@dataclass(frozen=True)
class ModuleDefinition:
    versions: Mapping[str, Define]
    """By threshold. The highest that the version reaches is used, and inherits nothing from the others."""
    options: type[Spec] = NoOptions
    opt_in: bool = False


@dataclass(frozen=True)
class Catalog:
    name: str
    modules: Mapping[str, ModuleDefinition]
    version_sets: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    options: type[Spec] = NoOptions
    """The model of `catalogs.<name>` in a stack."""
    groups: Mapping[str, VariableGroup] = field(default_factory=dict)
    """Any module can turn one on as `<catalog>/<group>`. For this catalog's modules, one replaces its namesake."""
    unavailable: Mapping[str, str] = field(default_factory=dict)
    """Modules that a user may ask for in vain, each with the reason."""
    broker_mode_modules: frozenset[str] = frozenset()
    """The modules whose version counts when the broker's mode is chosen."""
    former_operator: str | None = None
    """The import path, as `module:Class`, of the operator that an adopting stack takes these modules from."""
    predecessor: Predecessor | None = None
    """For a stack that adopts what the catalog's operator has made."""


@dataclass(frozen=True)
class Declaration:
    """What the config alone says of a module."""

    name: str
    data_name: str
    data_stack: str
    version: str
    enabled: bool
    catalog: Catalog | None
    origin: str | None
    """Its name in the catalog."""
    definition: ModuleDefinition | None
    options: Any
    spec: ModuleSpec
    opt_in: bool = False


@dataclass(frozen=True)
class Client:
    id: str
    secret: FromSecret
    spec: ClientSettings


@dataclass(frozen=True)
class Service:
    name: str
    key: str
    module: str
    port: int | None
    spec: ServiceSpec
    """With all that it inherits."""
    client: Client | None
    first_name: str
    """Its name before any rename of its module."""

    @property
    def workload(self) -> str:
        """The name of its own Deployment or StatefulSet. That of a StatefulSet is part of its claims' names."""
        return self.first_name if self.spec.storage else self.name

    @property
    def is_exposed(self) -> bool:
        return self.spec.service_type in ("NodePort", "LoadBalancer")

    @property
    def app_id(self) -> str | None:
        """None without `dapr`."""
        dapr = self.spec.dapr
        return (dapr.app_id or dapr.annotations.get(APP_ID, self.first_name)) if dapr else None

    @property
    def url(self) -> str:
        """From inside the namespace, in either mode. For a service with `http`."""
        return f"http://{self.name}:{self.service_port}"

    @property
    def service_port(self) -> int | None:
        """What `port` is on the Service."""
        return (self.spec.http.service_port if self.spec.http else None) or self.port

    @property
    def further_ports(self) -> list[tuple[str, ExtraPort]]:
        """Its own `ports` and its sidecars', by name."""
        holders: list[ServiceSpec | Sidecar] = [self.spec, *self.spec.sidecars.values()]
        return sorted((entry for holder in holders for entry in holder.ports.items()), key=lambda entry: entry[0])


@dataclass(frozen=True)
class Module:
    declared: Declaration
    spec: ModuleSpec
    """The definition with the config merged over it."""
    services: tuple[Service, ...]
    findings: Findings = field(compare=False)

    @property
    def first_name(self) -> str:
        """What its data is named after."""
        return self.data_name

    @property
    def data_name(self) -> str:
        return self.declared.data_name

    @property
    def data_stack(self) -> str:
        return self.declared.data_stack

    @property
    def name(self) -> str:
        return self.declared.name

    @property
    def version(self) -> str:
        return self.declared.version


@dataclass(frozen=True)
class Stack:
    name: str
    """What its data is named after: with `renamedFrom`, the first name that it had."""
    spec: StackSpec
    declarations: Mapping[str, Declaration]
    catalog_options: Mapping[str, Any]
    broker: Wiring | None
    lineage: Lineage
    links: Mapping[str, Links] = field(default_factory=dict)
    """By module, for those with subjects of their own. A definition does not see these yet."""
    consumers: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By module, as `stream/name`, with those that `consumes` makes."""

    @property
    def component_name(self) -> str:
        return self.lineage.present

    @property
    def guests(self) -> Mapping[str, Module]:
        return self.lineage.relatives.guests

    @property
    def unreadable_sources(self) -> Mapping[str, tuple[str, str]]:
        errors = {}
        for name, formers in self.lineage.modules.items():
            for each in formers:
                errors[each.name] = (f"the module `{each.name}` is now called `{name}`", "Write that name.")
        for name in self.lineage.modules:
            if home := self.lineage.first(name).home:
                errors[name] = (
                    f"the topic of `{name}` stays with the stack `{home.names[-1]}`",
                    "Read it by its subject, with `consumers: {NAME: {subjects: […]}}` on a module.",
                )
        return errors

    @property
    def namespace(self) -> str:
        return self.spec.namespace or self.name

    @property
    def public_url(self) -> Value | None:
        scheme = self.spec.scheme or ("https" if self.spec.ingress and self.spec.ingress.tls else "http")
        return None if self.spec.host is None else concat(f"{scheme}://", self.spec.host)

    def database_name(self, module: Module) -> str:
        database = module.spec.database
        return (database and database.name) or fit_name(self.lineage.first_stack(module.name), module.first_name)


@dataclass
class ModuleContext:
    """What a definition is called with."""

    stack: Stack
    declared: Declaration
    findings: Findings
    """At the module's config path."""
    _others: Mapping[str, Module]
    has_looked: bool = False

    @property
    def first_name(self) -> str:
        """What its data, such as its Secrets, is named after. It differs from `name` with `renamedFrom`."""
        return first_name_of(self.name, self.declared.spec)

    @property
    def name(self) -> str:
        return self.declared.name

    @property
    def version(self) -> str:
        return self.declared.version

    @property
    def options(self) -> Any:
        """An instance of the definition's `options` model."""
        return self.declared.options

    @property
    def modules(self) -> Mapping[str, Module]:
        """The enabled modules, this one included, with their services and ports.

        Definitions may look at each other, so one that does is called until nothing changes. Only the last call
        counts: the earlier ones may see too little, and may fail for that.
        """
        self.has_looked = True
        return self._others

    def at_least(self, threshold: str) -> bool:
        return at_least(self.version, threshold)


@dataclass(frozen=True)
class ContainerContext:
    """What a group of variables is called with."""

    stack: Stack
    modules: Mapping[str, Module]
    module: Module
    service: Service | None
    """None in a Job."""
    settings: ContainerSettings
    is_main: bool
    """False in an init container or a Job."""

    def expand(self, variable: str) -> str:
        """A `$(VAR)` reference to another variable of the container."""
        return f"$({self.settings.env_prefix or ''}{variable})"
