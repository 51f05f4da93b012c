"""Defines the interface that NATS and Kafka implement, with the topic names and variables that they share."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

from eventstack.broker.connection import Account, Destination
from eventstack.broker.layout import BrokerUsage, Layout
from eventstack.broker.mode import BROKER_MODE_KIND
from eventstack.broker.spec import BY_STACK, Mode, StackBrokerSpec
from eventstack.broker.wiring import MessagingConfig, ModuleWiring, Subscription, UsedNames, Wiring
from eventstack.model.broker_url import BrokerUrl
from eventstack.model.kind import Arrow, Inputs, Planned
from eventstack.model.opaque import Value
from eventstack.model.plan import COMPONENT, Plan
from eventstack.model.problems import Findings

DAPR_IN_FULL_FIX = "Write the component in full, with `type` and `metadata`."
_CREDENTIALS_FOLDER = "/var/run/secrets/eventstack/broker"


@dataclass(frozen=True, kw_only=True)
class BrokerPlan(Plan):
    usage: BrokerUsage | None = None
    used_names: Mapping[str, UsedNames] = field(default_factory=dict)
    """This lists what each of the wiring's clients uses."""
    reader_groups: tuple[str, ...] = ()
    """These groups hold the other components' consumers of what this one publishes."""

    def ahead_of(self, steps: Iterable[Planned]) -> list[Planned]:
        """Makes each step that waits for this plan's entries wait for those consumers too."""
        last = self.resources[-1].key if self.resources else None
        return [replace(step, after_groups=self.reader_groups) if last in step.after else step for step in steps]


@dataclass(frozen=True)
class Broker(ABC):
    """Plans one component's use of its broker. Topics and variables are named as by the Formance operator."""

    scheme: ClassVar[str]
    has_streams: ClassVar[bool]
    """If so, the server is asked for them, because they show the mode that a stack is in."""
    supports_aws_iam: ClassVar[bool]

    stack: str
    """The topics' names start with this."""
    spec: StackBrokerSpec
    url: BrokerUrl
    """It has no addresses or parameters while the URL is unknown."""
    mode: Mode = BY_STACK
    is_mode_assumed: bool = False
    existing_mode: Mode | None = None
    """The streams on the server are in this mode."""
    data_names: Mapping[str, str] = field(default_factory=dict)
    """A renamed module's topic, consumer and queue group keep the name that it first had."""
    elsewhere: Mapping[str, Self] = field(default_factory=dict)
    """This maps a module that began in another stack to that stack's broker, which keeps its topic and consumer."""
    kept_consumers: frozenset[str] | None = None
    """Of the disabled modules' consumers, those with these names exist. Without a look-up, all are taken to."""
    older_stacks: frozenset[str] | None = None
    """These stacks used Kafka before Eventstack managed it. It is None without a look-up."""

    @abstractmethod
    def check_stack_settings(self, findings: Findings) -> None:
        """Reports the connection settings that a stack's modules cannot use."""

    @abstractmethod
    def resolve(self, destination: Destination, config: MessagingConfig) -> Wiring:
        """Expands the short forms, and reports what this broker cannot provide."""

    @abstractmethod
    def plan(self, component: Plan, wiring: Wiring, others: Layout) -> BrokerPlan:
        """Plans the wiring. `component` is an empty plan that names the component."""

    @abstractmethod
    def with_readers_stopped(self, plan: BrokerPlan, consumers: Collection[str]) -> BrokerPlan:
        """Marks the consumers that the config has under these names as having no pods."""

    @abstractmethod
    def dapr_component(self, findings: Findings) -> tuple[str, dict[str, Value]]:
        """Returns the type and the metadata of a Dapr pub/sub component for this broker."""

    @abstractmethod
    def _connection_variables(self, module: str, *, aws_iam: bool) -> dict[str, Value]:
        """Returns the variables by which Formance's publisher reaches the broker."""

    def dapr_topic_metadata(self, topic: str) -> dict[str, Value]:
        """Returns what a Dapr component needs to read this topic. It is empty if one component can read them all."""
        return {}

    @abstractmethod
    def lag_triggers(self, consumers: Sequence[str], lag: str, namespace: str, findings: Findings) -> list[Any]:
        """Returns KEDA's triggers for the consumers' backlog."""

    def lag_login(self, findings: Findings) -> dict[str, Value]:
        """Returns the parameters of the TriggerAuthentication that those triggers need, if any."""
        return {}

    @abstractmethod
    def client_variables(self, used: UsedNames) -> dict[str, Value]:
        """Returns the variables of a module that names its own subjects, topics, consumers or buckets."""

    @abstractmethod
    def _credentials(self) -> dict[str, tuple[str, Value | None]]:
        """Returns each file's name and content, under the variable by which a program finds it."""

    @property
    def files(self) -> dict[str, Value]:
        """Returns the credential files that pods mount, by path."""
        files = self._credentials().values()
        return {f"{_CREDENTIALS_FOLDER}/{name}": content for name, content in files if content is not None}

    def _file_variables(self) -> dict[str, Value]:
        files = self._credentials().items()
        return {key: f"{_CREDENTIALS_FOLDER}/{name}" for key, (name, content) in files if content is not None}

    @property
    def needs_record(self) -> bool:
        """Tells whether the stack has to record in its namespace that it is not among `older_stacks`."""
        return False

    def group(self, module: str) -> str:
        """Returns the group in which the pods of a module with `consumes` share its events."""
        return self.data_name(module)

    def keeps_consumer(self, name: str) -> bool:
        """A disabled module keeps a consumer that it has, and gets no new one."""
        return self.kept_consumers is None or name in self.kept_consumers

    def data_name(self, module: str) -> str:
        return self.data_names.get(module, module)

    def topic(self, module: str) -> str:
        home = self._home(module)
        separator = "." if home.mode == BY_STACK else "-"
        return f"{home.stack}{separator}{self.data_name(module)}"

    def variables(
        self, module: str, *, publishes: bool, consumes: Sequence[str], aws_iam: bool = False
    ) -> dict[str, Value]:
        """Returns the variables of a module that publishes to its topic, or consumes other modules' topics."""
        name = self.data_name(module)
        if home := self.elsewhere.get(module):
            return home.variables(name, publishes=publishes, consumes=consumes, aws_iam=aws_iam)
        variables: dict[str, Value] = {"BROKER": self.scheme}
        if self.url.is_on("circuitBreakerEnabled"):
            variables["PUBLISHER_CIRCUIT_BREAKER_ENABLED"] = "true"
            if interval := self.url.parameters.get("circuitBreakerOpenInterval"):
                variables["PUBLISHER_CIRCUIT_BREAKER_OPEN_INTERVAL_DURATION"] = interval
        variables |= self._connection_variables(name, aws_iam=aws_iam)
        if publishes:
            variables["PUBLISHER_TOPIC_MAPPING"] = f"*:{self.topic(module)}"
        if consumes:
            variables["TOPICS"] = " ".join(sorted(set(map(self.topic, consumes))))
            variables["PUBLISHER_QUEUE_GROUP"] = self.group(module)
        return variables

    def resolve_module(
        self, module: str, account: Account, subscription: Subscription, *, publishes: bool, aws_iam: bool
    ) -> ModuleWiring:
        """Expands one module's short forms into what its pods need."""
        return ModuleWiring(self.variables(module, publishes=publishes, consumes=subscription.sources, aws_iam=aws_iam))

    def _home(self, module: str) -> Self:
        """Returns the broker of the stack that keeps the module's topic."""
        return self.elsewhere.get(module, self)

    def _topics(self, config: MessagingConfig) -> dict[str, str]:
        if not config.publishers:
            return {}
        modules = set(config.publishers)
        for subscription in config.subscriptions.values():
            modules.update(subscription.sources)
        return {module: self.topic(module) for module in sorted(modules)}

    def _plan_mode(
        self, destination: Destination, arrows: Iterable[Arrow], inventory_item: Inputs | None = None
    ) -> Planned:
        inputs = {"stack": self.stack, "mode": self.mode, "component": COMPONENT, "expendable": destination.expendable}
        if self.existing_mode not in (None, self.mode):
            inputs["existing"] = self.existing_mode
        return Planned(BROKER_MODE_KIND, "mode", inputs, inventory_item=inventory_item, graph_parts=tuple(arrows))

    def _outputs(self, wiring: Wiring) -> Inputs:
        # A URL behind a reference may be a secret.
        url = f"{self.url.scheme}://{self.url.hosts}" if isinstance(self.spec.url, str) else None
        return {"url": url, "mode": self.mode, "streams": {}, "subjects": dict(wiring.topics), "consumers": {}}
