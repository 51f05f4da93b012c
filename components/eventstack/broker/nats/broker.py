"""Implements the broker for NATS: it expands the short forms, and tells pods, Dapr and KEDA how to connect."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import quote, urlsplit

from eventstack.broker.connection import Account, Destination, TlsSpec
from eventstack.broker.interface import DAPR_IN_FULL_FIX, Broker, BrokerPlan
from eventstack.broker.layout import Layout
from eventstack.broker.nats.buckets import stream_names_of_bucket
from eventstack.broker.nats.dead_letters import with_reader_stopped
from eventstack.broker.nats.plan import plan_wiring
from eventstack.broker.nats.settings import StreamSettings
from eventstack.broker.nats.streams import DEAD_LETTER_COPY_KIND
from eventstack.broker.nats.subjects import SubjectIndex
from eventstack.broker.spec import (
    BY_SERVICE,
    BY_STACK,
    DELIVER_SUFFIX,
    BrokerSpec,
    ConsumerSettings,
    StreamSpec,
)
from eventstack.broker.wiring import (
    MessagingConfig,
    ModuleWiring,
    Subscription,
    UsedNames,
    WiredBucket,
    WiredConsumer,
    WiredResource,
    WiredStream,
    Wiring,
)
from eventstack.model.broker_url import parse_url
from eventstack.model.kind import Arrow, Box
from eventstack.model.kubernetes.manifests import non_empty
from eventstack.model.kubernetes.names import fit_name
from eventstack.model.opaque import Value, derive
from eventstack.model.plan import Plan
from eventstack.model.problems import ConfigPath, Findings

_LONGEST_CONSUMER_NAME = 128
_MONITORING_PORT = 8222
_TOPIC_STREAM_DEFAULTS = {"retention": "interest", "allow_direct": False}
_TOPIC_CONSUMER_DEFAULTS = {"deliver_policy": "all", "replay_policy": "instant", "max_ack_pending": 1024}


class NatsBroker(Broker):
    scheme = "nats"
    has_streams = True
    supports_aws_iam = False

    def check_stack_settings(self, findings: Findings) -> None:
        if self.url.scheme == "tls":
            findings.at("url").error("a stack's broker has no scheme `tls`", "Write `nats://`, and add `tls: {}`.")
        for key, value in (("manage", self.spec.manage), ("prefixGroups", self.spec.prefix_groups)):
            if value is not None:
                findings.at(key).error("this is for Kafka, and the URL is NATS'", "Remove it, or set it to null.")

    def resolve(self, destination: Destination, config: MessagingConfig) -> Wiring:
        topics, findings = self._topics(config), config.findings.at(config.topics_key)
        streams = list(dict.fromkeys(map(self._stream, topics)))
        mode_record = []
        resources: list[WiredResource] = []
        if topics:
            if self.is_mode_assumed:
                findings.assume(f"NATS was not asked for existing streams, so the mode is taken to be {self.mode}")
            subjects = {topic: self._stream(module) for module, topic in topics.items()}
            inventory_item = {"stack": self.stack, "mode": self.mode, "subjects": subjects}
            mode_record = [self._plan_mode(destination, self._arrows(topics, config.boxes), inventory_item)]
            resources += (self._topic_stream(name, destination, findings, mode_record[0].key) for name in streams)
            for module, subscription in sorted(config.subscriptions.items()):
                resources += self._topic_consumers(module, subscription, module in topics, config.boxes.get(module))
        self._check_consumer_names(config)
        _refuse_kafka_keys(config)
        resources += _named_resources(config, destination, streams)
        paths, defaults = _stream_paths(config), config.spec.consumer_defaults
        return Wiring(destination, topics, mode_record, resources, config.all_clients, streams, paths, defaults)

    def resolve_module(
        self, module: str, account: Account, subscription: Subscription, *, publishes: bool, aws_iam: bool
    ) -> ModuleWiring:
        wiring = super().resolve_module(module, account, subscription, publishes=publishes, aws_iam=aws_iam)
        home, name = self._home(module), self.data_name(module)
        read = sorted(set(map(home._stream, subscription.sources)))
        if home is not self:
            used = sorted({*read, home._stream(name)}) if publishes else read
            groups = (*map(account.stream_group, used), *map(account.readers_group, used))
            wiring = replace(wiring, after_groups=groups)
        return replace(
            wiring,
            consumers=[f"{stream}/{name}" for stream in read],
            topic_stream=home._stream(module if home is self else name) if publishes else None,
            moved_subject=home._moved_subject(module if home is self else name, subscription, publishes),
        )

    def plan(self, component: Plan, wiring: Wiring, others: Layout) -> BrokerPlan:
        return plan_wiring(component, wiring, others, self._outputs(wiring))

    def _stream(self, module: str) -> str:
        return self.stack if self.mode == BY_STACK else self.topic(module)

    def _arrows(self, topics: Mapping[str, str], boxes: Mapping[str, Box]) -> Iterator[Arrow]:
        for module, topic in topics.items():
            if module in boxes:
                yield Arrow(boxes[module], Box("stream", self._stream(module), (topic,)), topic, "==>")

    def _topic_stream(self, name: str, destination: Destination, findings: Findings, mode_key: str) -> WiredStream:
        subject = f"{self.stack}.*" if self.mode == BY_STACK else name
        defaults = {"subjects": [subject], **_TOPIC_STREAM_DEFAULTS, "num_replicas": destination.replicas}
        return WiredStream(name, self.spec.stream or StreamSettings(), defaults, findings.at("stream"), (mode_key,))

    def _topic_consumers(
        self, module: str, subscription: Subscription, publishes: bool, reader: Box | None
    ) -> Iterator[WiredConsumer]:
        """Yields one consumer for each stream that holds topics which the module reads."""
        name, settings = self.data_name(module), subscription.settings
        filters: dict[str, list[str]] = {}
        for topic in sorted(set(map(self.topic, subscription.sources))):
            filters.setdefault(self.stack if self.mode == BY_STACK else topic, []).append(topic)
        for stream, topics in filters.items():
            defaults: dict[str, Any] = {"filter_subjects": topics, **_TOPIC_CONSUMER_DEFAULTS}
            if not settings.pull:
                defaults["deliver_subject"] = self._deliver_subject(module, settings, publishes)
                defaults["deliver_group"] = subscription.group or name
            yield WiredConsumer(stream, name, settings, defaults, subscription.findings, reader)

    def _deliver_subject(self, module: str, settings: ConsumerSettings, publishes: bool) -> str:
        # If this were the module's own topic, it would get its own events, and its stream would store the others'.
        suffix = DELIVER_SUFFIX if publishes and self.mode == BY_SERVICE else ""
        return settings.deliver_subject or f"{self.stack}-{self.data_name(module)}{suffix}"

    def _moved_subject(self, module: str, subscription: Subscription, publishes: bool) -> str | None:
        """Returns the deliver subject, unless it is the one that the module's running pods may be subscribed to."""
        if subscription.settings.pull or not subscription.sources:
            return None
        subject = self._deliver_subject(module, subscription.settings, publishes)
        reads_only_itself = set(map(self.data_name, subscription.sources)) == {self.data_name(module)}
        return None if subject == self._deliver_subject(module, ConsumerSettings(), reads_only_itself) else subject

    def _check_consumer_names(self, config: MessagingConfig) -> None:
        """A consumer's name must mean one thing in a stack, whatever its stream."""
        users = dict.fromkeys(map(self.data_name, config.subscriptions), "`consumes`, or the stack's own `consumers`,")
        for name, subscription in config.subscriptions.items():
            _check_consumer_name(name, subscription.findings)
        for module, client in config.clients.items():
            for name in client.settings.consumers:
                _check_consumer_name(name, client.findings.at("consumers", name))
                if name in users:
                    cause = f"{users[name]} has a consumer of this name too"
                    client.findings.at("consumers", name).error(cause, "Rename one.")
                users.setdefault(name, f"the module `{module}`")

    def _credentials(self) -> dict[str, tuple[str, Value | None]]:
        tls = self.spec.tls or TlsSpec()
        return {
            "NATS_NKEY": ("user.nk", self.spec.nkey),
            "NATS_CREDS": ("user.creds", self.spec.creds),
            "NATS_CA": ("ca.crt", tls.ca),
            "NATS_CERT": ("tls.crt", tls.cert),
            "NATS_KEY": ("tls.key", tls.key),
        }

    def _common_variables(self, nkey_variable: str) -> dict[str, Value]:
        paths = {nkey_variable if key == "NATS_NKEY" else key: path for key, path in self._file_variables().items()}
        return paths | non_empty(NATS_JETSTREAM_DOMAIN=self.spec.domain, NATS_INBOX_PREFIX=self.spec.inbox_prefix)

    def _url_with_login(self) -> Value:
        spec = self.spec
        url: Value = derive(_publisher_url, spec.url, spec.username, spec.password, spec.token, spec.tls is not None)
        return url

    def _connection_variables(self, module: str, *, aws_iam: bool) -> dict[str, Value]:
        return {
            "PUBLISHER_NATS_ENABLED": "true",
            "PUBLISHER_NATS_URL": self._url_with_login(),
            "PUBLISHER_NATS_CLIENT_ID": f"{self.stack}-{module}",
            # Of the files, Formance's client has a setting only for the nkey.
            **self._common_variables("PUBLISHER_NATS_NKEY_FILE"),
        }

    def variables(
        self, module: str, *, publishes: bool, consumes: Sequence[str], aws_iam: bool = False
    ) -> dict[str, Value]:
        variables = super().variables(module, publishes=publishes, consumes=consumes, aws_iam=aws_iam)
        if consumes or (publishes and self._home(module).mode == BY_STACK):
            variables["PUBLISHER_NATS_AUTO_PROVISION"] = "false"
        return variables

    def client_variables(self, used: UsedNames) -> dict[str, Value]:
        """The variables have the names that the `nats` command reads, so that any program can use them."""
        spec = self.spec
        has_login = spec.password is not None or spec.token is not None
        variables = {"NATS_URL": derive(_client_url, spec.url, spec.tls is not None, has_login)}
        if spec.password is not None:
            variables["NATS_USER"] = spec.username or derive(lambda text: parse_url(text).username or "", spec.url)
        variables |= non_empty(NATS_PASSWORD=spec.password, NATS_TOKEN=spec.token) | self._common_variables("NATS_NKEY")
        return variables | {f"NATS_{what.upper()}": " ".join(names) for what, names in used.items() if names}

    def dapr_component(self, findings: Findings) -> tuple[str, dict[str, Value]]:
        spec = self.spec
        if self.files or spec.inbox_prefix or (spec.tls and (spec.tls.server_name or spec.tls.handshake_first)):
            cause = "`from: broker` passes on only a password or token, and TLS with a public authority"
            findings.error(cause, DAPR_IN_FULL_FIX)
        metadata = non_empty(natsURL=self._url_with_login(), domain=spec.domain)
        return "pubsub.jetstream", metadata | _dapr_consumer("{appID}")

    def dapr_topic_metadata(self, topic: str) -> dict[str, Value]:
        """Dapr gives a JetStream component one durable name, and a consumer of that name reads one topic."""
        return _dapr_consumer(f"{{appID}}-{fit_name(topic)}")

    def lag_triggers(self, consumers: Sequence[str], lag: str, namespace: str, findings: Findings) -> list[Any]:
        triggers = []
        for key in consumers:
            stream, _, consumer = key.partition("/")
            metadata = {"stream": stream, "consumer": consumer, "lagThreshold": lag}
            triggers.append({"type": "nats-jetstream", "metadata": self._monitoring(namespace, findings) | metadata})
        return triggers

    def _monitoring(self, namespace: str, findings: Findings) -> dict[str, str]:
        monitoring = self.spec.monitoring
        if monitoring.url:
            url = urlsplit(monitoring.url)
            scheme, (host, _, port) = url.scheme, url.netloc.partition(":")
        elif isinstance(self.spec.url, str):
            scheme, host, port = "http", self.url.addresses[0].host, str(_MONITORING_PORT)
        else:
            findings.error(
                "KEDA asks NATS' monitoring port, and the broker's `url` is a reference",
                "Add `monitoring: {url: http://HOST:8222}` to the broker.",
            )
            return {}
        if ":" in host:
            host = f"[{host}]"
        elif "." not in host:
            host = f"{host}.{namespace}.svc"  # KEDA runs in a namespace of its own.
        return {
            "natsServerMonitoringEndpoint": f"{host}:{port}" if port else host,
            "useHttps": str(scheme == "https").lower(),
            "account": monitoring.account,
        }

    def with_readers_stopped(self, plan: BrokerPlan, consumers: Collection[str]) -> BrokerPlan:
        """The server would delete an unused consumer after its `inactiveThreshold`, so that is lifted meanwhile."""
        stopped = (entry.inputs for entry in plan.resources if entry.inputs.get("consumer") in consumers)
        bodies = {inputs["deadLetters"]["bodies"] for inputs in stopped if "deadLetters" in inputs}
        resources = []
        for entry in plan.resources:
            if entry.inputs.get("consumer") not in consumers:
                is_their_copy = entry.kind == DEAD_LETTER_COPY_KIND and entry.name in bodies
                resources.append(with_reader_stopped(entry) if is_their_copy else entry)
                continue
            config = dict(entry.inputs["config"])
            lifted = non_empty(liftedThreshold=config.pop("inactive_threshold", None))
            resources.append(replace(entry, inputs=entry.inputs | {"config": config, "isStopped": True, **lifted}))
        return replace(plan, resources=resources)


def _refuse_kafka_keys(config: MessagingConfig) -> None:
    places = [config.findings.at("topics")] if config.spec.topics else []
    for client in config.clients.values():
        consumers = client.settings.consumers
        places += (client.findings.at("consumers", name, "topics") for name in consumers if consumers[name].topics)
    for place in places:
        fix = "On NATS, declare `streams` and read their `subjects`. Or use a `kafka://` URL."
        place.error("`topics` are Kafka's, and the URL is NATS'", fix)


def _check_consumer_name(name: str, findings: Findings) -> None:
    if "." in name or len(name) > _LONGEST_CONSUMER_NAME:
        fix = f"Use up to {_LONGEST_CONSUMER_NAME} letters, digits, `_` and `-`."
        findings.error(f"{name!r} is not a consumer's name on NATS", fix)


def _named_resources(config: MessagingConfig, destination: Destination, taken: list[str]) -> Iterator[WiredResource]:
    """Yields what the config declares under `streams` and `buckets`. The topics' streams have the names in `taken`."""
    for name, stream in sorted(config.spec.streams.items()):
        place = config.findings.at("streams", name)
        if name in taken:
            place.error(
                "the modules' topics have a stream of this name",
                f"Rename it, or put its settings under `{config.topics_key}.stream`.",
            )
        if stream.external:
            yield WiredStream(name, stream, {"subjects": stream.subjects or ()}, place, is_external=True)
        else:
            subjects = [] if stream.mirror or stream.sources else [name]
            yield WiredStream(name, stream, {"subjects": subjects, "num_replicas": destination.replicas}, place)
        _check_consumers(stream, place.at("consumers"))
        for key, consumer in sorted(stream.consumers.items()):
            yield WiredConsumer(name, key, consumer, {}, place.at("consumers", key))
    for name, bucket in sorted(config.spec.buckets.items()):
        yield WiredBucket(name, bucket, config.findings.at("buckets", name))


def _check_consumers(stream: StreamSpec, findings: Findings) -> None:
    if stream.retention == "workqueue":
        index = SubjectIndex()
        for name, consumer in sorted(stream.consumers.items()):
            for subject in consumer.filter_subjects or (">",):
                if other := index.add(name, subject):
                    cause = f"on a work queue, it cannot share subjects with `{other.holder}`"
                    findings.at(name).error(cause, "Give each its own `filterSubjects`.")
    if stream.max_consumers and 0 < stream.max_consumers < len(stream.consumers):
        findings.error("there are more of them than `maxConsumers`", "Raise that.")


def _stream_paths(config: MessagingConfig) -> dict[str, ConfigPath]:
    """A conflict is reported only at a stack. One between two brokers is refused when they are deployed."""
    if isinstance(config.spec, BrokerSpec):
        return {}
    paths: dict[str, ConfigPath] = {}
    for bucket in config.spec.buckets:
        paths |= dict.fromkeys(stream_names_of_bucket(bucket), config.findings.at("buckets", bucket).path)
    return paths | {name: config.findings.at("streams", name).path for name in config.spec.streams}


def _dapr_consumer(name: str) -> dict[str, Value]:
    """Without a durable name an app would lose its place at each restart, and without a group each pod gets it all."""
    return {"durableName": name, "queueGroupName": name}


def _client_url(text: str, tls: bool, has_login: bool) -> str:
    """Not every client reads a login from the URL, so it has one only if the config has it nowhere else."""
    url = parse_url(text)
    servers = _publisher_url(f"nats://{url.hosts}" if has_login else text, None, None, None, tls)
    return servers if "://" in servers else ",".join(f"nats://{address}" for address in url.addresses)


def _publisher_url(text: str, username: str | None, password: str | None, token: str | None, tls: bool) -> str:
    url = parse_url(text)
    parts = [token] if token else [username or url.username, password or url.password]
    user_info = ":".join(quote(part, safe="") for part in parts if part)
    if not user_info and not tls:
        return url.hosts
    scheme = "tls" if tls else "nats"
    login = f"{user_info}@" if user_info else ""
    return ",".join(f"{scheme}://{login}{address}" for address in url.addresses)
