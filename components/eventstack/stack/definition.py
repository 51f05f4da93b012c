"""What a module's author works with: definitions, catalogs, groups of variables, and the resolved stack."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from eventstack.broker.interface import Broker
from eventstack.broker.wiring import ModuleWiring
from eventstack.dapr.sidecar import APP_ID
from eventstack.model.kubernetes.names import fit_name
from eventstack.model.opaque import Value, concat
from eventstack.model.problems import Findings
from eventstack.model.sensitive import FromSecret
from eventstack.model.spec import Spec
from eventstack.model.versions import at_least
from eventstack.stack.spec.module import ModuleSpec, Urls
from eventstack.stack.spec.pods import ContainerSettings, ExtraPort
from eventstack.stack.spec.service import ClientSettings, ServiceSpec
from eventstack.stack.spec.stack import StackSpec
from eventstack.stack.spec.values import Variable

ANY_VERSION = "v0.0.0-0"
"""Every version reaches this threshold."""


class NoOptions(Spec):
    pass


Define = Callable[["ModuleContext"], Mapping[str, Any] | ModuleSpec]
"""Returns a module as the config would have it. It may be called several times, so it must be pure."""

VariableGroup = Callable[["ContainerContext"], Mapping[str, Variable]]
"""Returns variables without their prefix. Plain text may hold `$(VAR)`, so a user's text goes through `verbatim`."""


@dataclass(frozen=True)
class ModuleDefinition:
    versions: Mapping[str, Define]
    """The function with the highest threshold that the version reaches is used. It inherits nothing from the others."""
    options: type[Spec] = NoOptions
    opt_in: bool = False


@dataclass(frozen=True)
class Catalog:
    name: str
    modules: Mapping[str, ModuleDefinition]
    version_sets: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    options: type[Spec] = NoOptions
    """A stack's `catalogs.<name>` is validated against this."""
    groups: Mapping[str, VariableGroup] = field(default_factory=dict)
    """Any module can turn one on as `<catalog>/<group>`. In this catalog's modules, one replaces its namesake."""
    unavailable: Mapping[str, str] = field(default_factory=dict)
    """A user who asks for one of these modules is told the reason why it cannot be deployed."""
    broker_mode_modules: frozenset[str] = frozenset()
    """The versions of these modules decide the broker's mode."""
    former_operator: str | None = None
    """An adopting stack takes the modules from this operator. It is an import path, as `module:Class`."""


@dataclass(frozen=True)
class Declaration:
    """Holds what the config alone says of a module, before its definition is called."""

    name: str
    data_name: str
    """The module's database, Secrets, claims, topic and labels are named after this."""
    data_stack: str
    """The module's database and topic are named after this stack."""
    version: str
    enabled: bool
    catalog: Catalog | None
    origin: str | None
    """The catalog has the module under this name."""
    definition: ModuleDefinition | None
    options: Any
    spec: ModuleSpec
    opt_in: bool


@dataclass(frozen=True)
class Client:
    id: str
    secret: FromSecret
    spec: ClientSettings


@dataclass(frozen=True)
class Service:
    name: str
    data_name: str
    """The service's claims, routes, outside address and Dapr app id are named after this."""
    key: str
    module: str
    spec: ServiceSpec
    """It includes all that the service inherits."""
    client: Client | None
    findings: Findings = field(compare=False)
    port: int | None = None

    @property
    def workload(self) -> str:
        """Names the service's Deployment or StatefulSet. A StatefulSet's name is part of the names of its claims."""
        return self.data_name if self.spec.storage else self.name

    @property
    def is_exposed(self) -> bool:
        return self.spec.service_type in ("NodePort", "LoadBalancer")

    @property
    def app_id(self) -> str | None:
        dapr = self.spec.dapr
        return (dapr.app_id or dapr.annotations.get(APP_ID, self.data_name)) if dapr else None

    @property
    def host(self) -> str:
        """Names the Service by which pods in the namespace reach it."""
        return self.spec.service_name or self.name

    @property
    def url(self) -> str:
        """Pods in the namespace reach an HTTP service here, in light mode too."""
        return f"http://{self.host}:{self.service_port}"

    @property
    def service_port(self) -> int | None:
        """The Service offers `port` under this number."""
        return (self.spec.http.service_port if self.spec.http else None) or self.port

    @property
    def extra_ports(self) -> list[tuple[str, ExtraPort]]:
        """Lists the service's own `ports` and those of its sidecars, sorted by name."""
        ports = list(self.spec.ports.items())
        for sidecar in self.spec.sidecars.values():
            ports += sidecar.ports.items()
        return sorted(ports, key=lambda entry: entry[0])


@dataclass(frozen=True)
class Module:
    declared: Declaration
    spec: ModuleSpec
    """This is what the definition returned, with the config merged over it."""
    services: tuple[Service, ...]
    findings: Findings = field(compare=False)

    @property
    def name(self) -> str:
        return self.declared.name

    @property
    def data_name(self) -> str:
        return self.declared.data_name

    @property
    def data_stack(self) -> str:
        return self.declared.data_stack

    @property
    def version(self) -> str:
        return self.declared.version


@dataclass(frozen=True)
class Stack:
    name: str
    """The stack's namespace, labels, databases and streams are named after this."""
    component_name: str
    """Outputs, previews and owner marks show this name, which is the stack's key in the config."""
    spec: StackSpec
    declarations: Mapping[str, Declaration]
    catalogs: Mapping[str, Catalog]
    catalog_options: Mapping[str, Any]
    broker: Broker | None
    guests: Mapping[str, Module]
    """These modules run in other stacks, and this one keeps their topics and consumers."""
    unreadable_sources: Mapping[str, tuple[str, str]]
    """`consumes` cannot use these names. Each comes with the cause and the fix."""
    messaging: Mapping[str, ModuleWiring] = field(default_factory=dict)
    """Each module that uses the broker has an entry. A definition does not see these yet."""
    urls: Urls = field(default_factory=Urls)
    """The config and the modules offer these to every container. A definition does not see them yet either."""

    @property
    def namespace(self) -> str:
        return self.spec.namespace or self.name

    @property
    def layout(self) -> str:
        return "light" if self.spec.light else "separate"

    @property
    def public_url(self) -> Value | None:
        scheme = self.spec.scheme or ("https" if self.spec.ingress and self.spec.ingress.tls else "http")
        return None if self.spec.host is None else concat(f"{scheme}://", self.spec.host)

    def database_name(self, module: Module) -> str:
        database = module.spec.database
        return (database and database.name) or fit_name(module.data_stack, module.data_name)


@dataclass
class ModuleContext:
    """A definition is called with this."""

    stack: Stack
    declared: Declaration
    findings: Findings
    """Errors and warnings that go here point at the module in the config."""
    _modules: Mapping[str, Module]
    has_read_modules: bool = False

    @property
    def name(self) -> str:
        return self.declared.name

    @property
    def first_name(self) -> str:
        """The module's data, such as its Secrets, is named after this. It differs from `name` with `renamedFrom`."""
        return self.declared.data_name

    @property
    def version(self) -> str:
        return self.declared.version

    @property
    def options(self) -> Any:
        """Returns an instance of the definition's `options` model."""
        return self.declared.options

    @property
    def modules(self) -> Mapping[str, Module]:
        """Returns the enabled modules, this one included, with their services and ports.

        Definitions may read each other, so one that does is called until nothing changes. Only the last call counts:
        the earlier ones may see too little, and may fail for that.
        """
        self.has_read_modules = True
        return self._modules

    def at_least(self, threshold: str) -> bool:
        return at_least(self.version, threshold)


@dataclass(frozen=True)
class ContainerContext:
    """A group of variables is called with this."""

    stack: Stack
    modules: Mapping[str, Module]
    module: Module
    service: Service | None
    """It is None in a Job."""
    settings: ContainerSettings
    is_main: bool
    """It is false in an init container, a sidecar or a Job."""

    def expand(self, variable: str) -> str:
        """Returns a `$(VAR)` reference to another variable of the container."""
        return f"$({self.settings.env_prefix or ''}{variable})"
