"""Implements the broker for Kafka. Modules get their topics' names and their login, but no topic is created."""

from pydantic.alias_generators import to_camel

from eventstack.broker.connection import Destination
from eventstack.broker.interface import DAPR_IN_FULL_FIX, Broker, BrokerPlan
from eventstack.broker.layout import Layout
from eventstack.broker.spec import BrokerSpec, StreamsAndBuckets
from eventstack.broker.wiring import MessagingConfig, Wiring
from eventstack.model.broker_url import parse_url
from eventstack.model.kind import Arrow, Box
from eventstack.model.kubernetes.manifests import non_empty
from eventstack.model.opaque import Value, derive
from eventstack.model.plan import Plan
from eventstack.model.problems import Findings

_NATS_ONLY = ("token", "nkey", "creds", "tls", "domain", "inbox_prefix", "stream")
_DAPR_MECHANISMS = {"PLAIN": "PLAINTEXT", "SCRAM-SHA-256": "SHA-256", "SCRAM-SHA-512": "SHA-512"}


class KafkaBroker(Broker):
    scheme = "kafka"
    has_streams = False
    supports_aws_iam = True

    def check_stack_settings(self, findings: Findings) -> None:
        for key in _NATS_ONLY:
            if getattr(self.spec, key) is not None:
                fix = "Add `tls=true` to the URL instead." if key == "tls" else "Remove it, or set it to null."
                findings.at(to_camel(key)).error("this is for NATS, and the URL is Kafka's", fix)

    def resolve(self, destination: Destination, config: MessagingConfig) -> Wiring:
        _refuse_streams(destination.name, config)
        topics = self._topics(config)
        arrows = [
            Arrow(config.boxes[module], Box("stream", topic, (topic,)), "", "==>")
            for module, topic in topics.items()
            if module in config.boxes
        ]
        return Wiring(destination, topics, [self._plan_mode(destination, arrows)] if topics else [])

    def plan(self, component: Plan, wiring: Wiring, others: Layout) -> BrokerPlan:
        outputs, context = self._outputs(wiring), wiring.destination.context
        return BrokerPlan(component.component_kind, component.name, wiring.mode_record, outputs, context)

    def dapr_component(self, findings: Findings) -> tuple[str, dict[str, Value]]:
        username, password = self._sasl_login()
        mechanism = _DAPR_MECHANISMS.get(self.url.parameters.get("saslMechanism", "PLAIN"))
        if self._uses_sasl and not (password and mechanism):
            findings.error("`from: broker` logs in to Kafka only by password", DAPR_IN_FULL_FIX)
        return "pubsub.kafka", non_empty(
            brokers=derive(_hosts, self.spec.url),
            authType="password" if password else "none",
            saslUsername=username,
            saslPassword=password,
            saslMechanism=mechanism if password else None,
            disableTls=str(not self.url.is_on("tls")).lower(),
            # Dapr's default would skip what was published before an app first started.
            initialOffset="oldest",
        )

    def _connection_variables(self, module: str, *, aws_iam: bool) -> dict[str, Value]:
        variables: dict[str, Value | None] = {
            "ENABLED": "true",
            "BROKER": derive(_hosts, self.spec.url),
            "TLS_ENABLED": "true" if self.url.is_on("tls") else None,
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
        return {f"PUBLISHER_KAFKA_{name}": value for name, value in variables.items() if value is not None}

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


def _refuse_streams(name: str, config: MessagingConfig) -> None:
    keys = [key for key in StreamsAndBuckets.model_fields if getattr(config.spec, key)]
    if isinstance(config.spec, BrokerSpec):
        if keys or not config.spec.stack:
            cause = f"the streams of `{name}` need NATS, and the URL is Kafka's"
            config.findings.at("url").error(cause, "Use a `nats://` URL.")
        return
    if config.published_elsewhere:
        keys.append("publishes")
    for place in (*map(config.findings.at, keys), *(client.findings for client in config.clients.values())):
        cause = "subjects, streams and buckets need NATS, and the URL is Kafka's"
        place.error(cause, "Use `publishes: true` and `consumes`.")


def _hosts(url: str) -> str:
    return parse_url(url).hosts


def _parameter(url: str, name: str) -> str:
    return parse_url(url).parameters[name]
