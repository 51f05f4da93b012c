"""Implements the broker for Kafka: it expands the short forms, and tells pods and Dapr how to connect."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from pydantic.alias_generators import to_camel

from eventstack.broker.connection import Account, Destination, TlsSpec
from eventstack.broker.interface import DAPR_IN_FULL_FIX, Broker, BrokerPlan
from eventstack.broker.kafka.plan import plan_wiring
from eventstack.broker.kafka.spec import TopicSpec
from eventstack.broker.layout import Layout
from eventstack.broker.nats.settings import DeliverySettings
from eventstack.broker.spec import StackBrokerSpec
from eventstack.broker.wiring import (
    MessagingConfig,
    ModuleWiring,
    Subscription,
    UsedNames,
    WiredGroup,
    WiredResource,
    WiredTopic,
    Wiring,
)
from eventstack.model.broker_url import BrokerUrl, parse_url
from eventstack.model.kind import Arrow, Box
from eventstack.model.kubernetes.manifests import non_empty
from eventstack.model.opaque import Value, derive
from eventstack.model.plan import Plan
from eventstack.model.problems import Findings

_NATS_ONLY = ("token", "nkey", "creds", "domain", "inbox_prefix", "stream", "monitoring")
_DAPR_MECHANISMS = {"PLAIN": "PLAINTEXT", "SCRAM-SHA-256": "SHA-256", "SCRAM-SHA-512": "SHA-512"}
_KEDA_MECHANISMS = {"PLAIN": "plaintext", "SCRAM-SHA-256": "scram_sha256", "SCRAM-SHA-512": "scram_sha512"}
_REMOVE = "Remove it, or set it to null."
_READER_KEYS = {"sources", "group", "topics", "adopt", "deliver_policy"}
_WHY_NOT = {
    ("dead_letters",): (
        "Kafka never learns that a reader has given up on a record, so it cannot keep dead letters",
        "Have the program publish them to a topic of their own.",
    ),
    ("ack_policy", "ack_wait", "max_deliver", "backoff", "max_ack_pending"): (
        "Kafka has no acknowledgements or redelivery, since a reader only commits its offset",
        "Remove it, and retry in the program.",
    ),
    ("pull", "deliver_subject", "deliver_group"): ("Kafka pushes nothing, since every group pulls", _REMOVE),
    ("subjects", "stream"): ("Kafka has no subjects or streams, since a group reads whole topics", "Write `topics`."),
    ("paused",): ("Kafka cannot pause a group", "Disable its module instead."),
    ("opt_start_seq", "opt_start_time"): (
        "a new group starts at the first record or the end",
        "Use `eventstack replay`.",
    ),
}


class KafkaBroker(Broker):
    scheme = "kafka"
    has_streams = False
    supports_aws_iam = True

    def check_stack_settings(self, findings: Findings) -> None:
        keys = [(to_camel(key),) for key in _NATS_ONLY if key in self.spec.model_fields_set and getattr(self.spec, key)]
        for key in [*keys, *([("tls", "handshakeFirst")] if self.spec.tls and self.spec.tls.handshake_first else [])]:
            findings.at(*key).error("this is for NATS, and the URL is Kafka's", _REMOVE)
        if self.spec.manage is None and not self._is_managed:
            findings.at("url").warn(
                "Eventstack logs in to Kafka only by password or certificate, so it makes no topic and no offsets",
                "A reader may skip what is published before it first starts. To accept that, set `manage: false`.",
            )

    @property
    def _is_managed(self) -> bool:
        return is_managed(self.spec, self.url)

    @property
    def _is_older(self) -> bool:
        """Bare group names are those of Formance's operator too, whose stacks share them and make their own topics."""
        return self.spec.prefix_groups is False or self.stack in (self.older_stacks or ())

    @property
    def needs_record(self) -> bool:
        return not self._is_older

    def group(self, module: str) -> str:
        if home := self.elsewhere.get(module):
            return home.group(self.data_name(module))
        is_prefixed = not self._is_older if self.spec.prefix_groups is None else self.spec.prefix_groups
        return f"{self.stack}-{self.data_name(module)}" if is_prefixed else self.data_name(module)

    def resolve(self, destination: Destination, config: MessagingConfig) -> Wiring:
        _refuse_nats_keys(config)
        topics, findings = self._topics(config), config.findings.at(config.topics_key)
        if topics and config.subscriptions and self.older_stacks is None and self.spec.prefix_groups is None:
            findings.assume("the cluster was not asked, so the stack is taken to be new, with its name in its groups'")
        arrows = [
            Arrow(config.boxes[module], Box("stream", topic, (topic,)), "", "==>")
            for module, topic in topics.items()
            if module in config.boxes
        ]
        mode_record = [self._plan_mode(destination, arrows)] if topics else []
        resources: list[WiredResource] = [
            WiredTopic(name, TopicSpec(), findings, self._is_older)
            for name in sorted(set(topics.values()) - config.spec.topics.keys())
        ]
        for name, spec in sorted(config.spec.topics.items()):
            place = config.findings.at("topics", name)
            resources.append(WiredTopic(name, spec, place))
            for key, group in sorted(spec.consumers.items()):
                at_end = group.deliver_policy == "new"
                resources.append(WiredGroup(key, key, [name], place.at("consumers", key), group.adopt, at_end))
        resources += self._module_groups(config) if topics else ()
        resources += self._client_groups(config)
        if not (self._is_managed or all(each.external for each in config.spec.topics.values())):
            cause = "Eventstack does not connect to this Kafka, so it cannot manage topics"
            config.findings.at("topics").error(cause, "Give it a login by password or certificate, without `manage`.")
        return Wiring(destination, topics, mode_record, resources, config.all_clients)

    def _module_groups(self, config: MessagingConfig) -> Iterator[WiredGroup]:
        for module, each in sorted(config.subscriptions.items()):
            key, name = self.data_name(module), each.group or self.group(module)
            topics = sorted(set(map(self.topic, each.sources)))
            group = _group(name, key, topics, each.settings, each.findings)
            if self.spec.prefix_groups is not None and not each.group:
                group = replace(group, former_name=f"{self.stack}-{key}" if name == key else key)
            label = key if module in config.boxes or module in config.disabled else None
            yield replace(group, reader=config.boxes.get(module), module=label, is_inherited=self._is_older)

    def _client_groups(self, config: MessagingConfig) -> Iterator[WiredGroup]:
        users = {each.group or self.group(module): "`consumes`" for module, each in config.subscriptions.items()}
        for module, client in config.clients.items():
            for name, spec in sorted(client.settings.consumers.items()):
                place = client.findings.at("consumers", name)
                if name in users:
                    place.error(f"{users[name]} has a group of this name too", "Rename one.")
                    continue
                if not (spec.topics or spec.subjects or spec.stream):
                    place.error("it does not say what to read", "Add `topics`.")
                users[name] = f"the module `{module}`"
                group = _group(name, name, list(dict.fromkeys(spec.topics)), spec, place)
                yield replace(group, reader=client.box, module=self.data_name(module))

    def resolve_module(
        self, module: str, account: Account, subscription: Subscription, *, publishes: bool, aws_iam: bool
    ) -> ModuleWiring:
        wiring = super().resolve_module(module, account, subscription, publishes=publishes, aws_iam=aws_iam)
        home, own = self._home(module), self.topic(module) if publishes else None
        read = sorted(set(map(home.topic, subscription.sources)))
        if home is not self:
            used = sorted({*read, own} if own else read)
            groups = (*map(account.stream_group, used), *map(account.readers_group, used))
            wiring = replace(wiring, after_groups=groups)
        return replace(wiring, consumers=[f"{topic}/{self.group(module)}" for topic in read], topic_stream=own)

    def plan(self, component: Plan, wiring: Wiring, others: Layout) -> BrokerPlan:
        plan = plan_wiring(component, wiring, others, self._outputs(wiring))
        if self._is_managed:
            return plan
        context = {**plan.context, "isManaged": False}
        return replace(plan, resources=wiring.mode_record, outputs=self._outputs(wiring), context=context)

    def with_readers_stopped(self, plan: BrokerPlan, consumers: Collection[str]) -> BrokerPlan:
        resources = [
            replace(each, inputs=each.inputs | {"isStopped": True}) if each.inputs.get("reader") in consumers else each
            for each in plan.resources
        ]
        return replace(plan, resources=resources)

    def dapr_component(self, findings: Findings) -> tuple[str, dict[str, Value]]:
        username, password = self._sasl_login()
        mechanism = _DAPR_MECHANISMS.get(self._mechanism)
        if self._uses_sasl and not (password and mechanism):
            findings.error("`from: broker` logs in to Kafka only by password", DAPR_IN_FULL_FIX)
        if self.files:
            findings.error("`from: broker` passes on only TLS with a public authority", DAPR_IN_FULL_FIX)
        return "pubsub.kafka", non_empty(
            brokers=derive(_hosts, self.spec.url),
            authType="password" if password else "none",
            saslUsername=username,
            saslPassword=password,
            saslMechanism=mechanism if password else None,
            disableTls=str(not self._uses_tls).lower(),
            # Dapr's default would skip what was published before an app first started.
            initialOffset="oldest",
        )

    def lag_triggers(self, consumers: Sequence[str], lag: str, namespace: str, findings: Findings) -> list[Any]:
        common = non_empty(
            bootstrapServers=derive(_hosts_from_outside, self.spec.url, namespace),
            lagThreshold=lag,
            tls="enable" if self._uses_tls else None,
            sasl=_KEDA_MECHANISMS.get(self._mechanism) if self._uses_sasl else None,
        )
        read = (key.partition("/") for key in consumers)
        return [{"type": "kafka", "metadata": common | {"topic": topic, "consumerGroup": to}} for topic, _, to in read]

    def lag_login(self, findings: Findings) -> dict[str, Value]:
        (username, password), tls = self._sasl_login(), self.spec.tls or TlsSpec()
        fix = "Remove `lag`, and put a ScaledObject of your own under `objects`."
        if self._uses_sasl and not (username and password and self._mechanism in _KEDA_MECHANISMS):
            findings.error("Eventstack passes on to KEDA only a login by password or certificate", fix)
        if tls.server_name:
            findings.error("KEDA's Kafka scaler cannot check a certificate against `tls.serverName`", fix)
        return non_empty(username=username, password=password, ca=tls.ca, cert=tls.cert, key=tls.key)

    def _connection_variables(self, module: str, *, aws_iam: bool) -> dict[str, Value]:
        variables: dict[str, Value | None] = {
            "ENABLED": "true",
            "BROKER": derive(_hosts, self.spec.url),
            "TLS_ENABLED": "true" if self._uses_tls else None,
        }
        if self._uses_sasl:
            username, password = self._sasl_login()
            variables |= {
                "SASL_ENABLED": "true",
                "SASL_IAM_ENABLED": "true" if aws_iam else None,
                "SASL_USERNAME": username,
                "SASL_PASSWORD": password,
                "SASL_MECHANISM": self.url.parameters.get("saslMechanism"),
                "SASL_SCRAM_SHA_SIZE": self.url.parameters.get("saslSCRAMSHASize", "512"),
            }
        named = {f"PUBLISHER_KAFKA_{name}": value for name, value in variables.items() if value is not None}
        return named | self._file_variables()

    def client_variables(self, used: UsedNames) -> dict[str, Value]:
        """The variables are named after the settings of Kafka's own clients."""
        read = [key.split("/") for key in used["consumers"]]
        groups = {group for _, group in read}
        protocol = ("SASL_" if self._uses_sasl else "") + ("SSL" if self._uses_tls else "PLAINTEXT")
        username, password = self._sasl_login()
        return self._file_variables() | non_empty(
            KAFKA_BOOTSTRAP_SERVERS=derive(_hosts, self.spec.url),
            KAFKA_SECURITY_PROTOCOL=protocol,
            KAFKA_SASL_MECHANISM=self._mechanism if self._uses_sasl else None,
            KAFKA_SASL_USERNAME=username,
            KAFKA_SASL_PASSWORD=password,
            KAFKA_PUBLISHES=",".join(used["topics"]) or None,
            KAFKA_TOPICS=",".join(sorted({topic for topic, _ in read})) or None,
            KAFKA_GROUP_ID=min(groups) if len(groups) == 1 else None,
            KAFKA_CONSUMERS=",".join(used["consumers"]) or None,
        )

    def _credentials(self) -> dict[str, tuple[str, Value | None]]:
        tls = self.spec.tls or TlsSpec()
        return {
            "KAFKA_SSL_CA_LOCATION": ("ca.crt", tls.ca),
            "KAFKA_SSL_CERTIFICATE_LOCATION": ("tls.crt", tls.cert),
            "KAFKA_SSL_KEY_LOCATION": ("tls.key", tls.key),
        }

    @property
    def _mechanism(self) -> str:
        return self.url.parameters.get("saslMechanism", "PLAIN")

    @property
    def _uses_tls(self) -> bool:
        return self.url.is_on("tls") or self.spec.tls is not None

    @property
    def _uses_sasl(self) -> bool:
        return self.url.is_on("saslEnabled") or self.spec.password is not None

    def _sasl_login(self) -> tuple[Value | None, Value | None]:
        """Returns the username and the password. The spec's keys win over the URL's parameters."""
        if not self._uses_sasl:
            return None, None
        username, password = self.spec.username, self.spec.password
        if username is None and "saslUsername" in self.url.parameters:
            username = derive(_parameter, self.spec.url, "saslUsername")
        if password is None and "saslPassword" in self.url.parameters:
            password = derive(_parameter, self.spec.url, "saslPassword")
        return username, password


def is_managed(spec: StackBrokerSpec, url: BrokerUrl) -> bool:
    """Unless the config says, Kafka is managed if Eventstack can log in as the pods do. It has no login by IAM."""
    has_password = spec.password is not None or "saslPassword" in url.parameters
    is_known = url.parameters.get("saslMechanism", "PLAIN") in _DAPR_MECHANISMS
    can_log_in = is_known if has_password else not url.is_on("saslEnabled")
    return can_log_in if spec.manage is None else spec.manage


def _group(name: str, key: str, topics: list[str], settings: DeliverySettings, findings: Findings) -> WiredGroup:
    for field in sorted(settings.model_fields_set - _READER_KEYS):
        reasons = (reason for fields, reason in _WHY_NOT.items() if field in fields)
        if getattr(settings, field) not in (None, False):
            findings.at(to_camel(field)).error(*next(reasons, ("Kafka has no such setting for a group", _REMOVE)))
    if settings.deliver_policy not in (None, "all", "new"):
        cause = "a new group starts at the first record or the end"
        findings.at("deliverPolicy").error(cause, "Write `all` or `new`, or use `eventstack replay`.")
    return WiredGroup(name, key, topics, findings, settings.adopt, settings.deliver_policy == "new")


def _refuse_nats_keys(config: MessagingConfig) -> None:
    buckets = [each.findings.at("buckets") for each in config.clients.values() if each.settings.buckets]
    for place in [config.findings.at("buckets"), *buckets] if config.spec.buckets else buckets:
        place.error("buckets need NATS, and the URL is Kafka's", "A topic with `compact: true` keeps each key's value.")
    if config.spec.streams:
        config.findings.at("streams").error("streams need NATS, and the URL is Kafka's", "Declare `topics` instead.")
    if config.spec.consumer_defaults:
        config.findings.at("consumerDefaults").error("this is for NATS, and the URL is Kafka's", _REMOVE)


def _hosts(url: str) -> str:
    return parse_url(url).hosts


def _hosts_from_outside(url: str, namespace: str) -> str:
    """A bare name means a Service of the stack's namespace, and KEDA runs in another."""
    addresses = parse_url(url).addresses
    return ",".join(
        str(each) if {".", ":"} & {*each.host} else f"{each.host}.{namespace}.svc:{each.port}" for each in addresses
    )


def _parameter(url: str, name: str) -> str:
    return parse_url(url).parameters[name]
