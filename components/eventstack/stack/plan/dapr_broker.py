"""The settings of a Dapr pub/sub component for a stack's own broker."""

from eventstack.broker import variables
from eventstack.broker.stack_plan import Wiring
from eventstack.model.kubernetes.manifests import non_empty
from eventstack.model.kubernetes.names import fit_name
from eventstack.model.opaque import Value
from eventstack.model.problems import Findings

JETSTREAM = "pubsub.jetstream"
_IN_FULL = "Write the component in full, with `type` and `metadata`."


def broker_component(wiring: Wiring, findings: Findings) -> tuple[str, dict[str, Value]]:
    """Its type and its metadata."""
    if wiring.scheme == "kafka":
        return "pubsub.kafka", _kafka(wiring, findings)
    spec = wiring.spec
    if wiring.files or spec.inbox_prefix or (spec.tls and (spec.tls.server_name or spec.tls.handshake_first)):
        findings.error("`from: broker` passes on only a password or token, and TLS with a public authority", _IN_FULL)
    url = variables.nats_variables(spec, "")["PUBLISHER_NATS_URL"]
    return JETSTREAM, non_empty(natsURL=url, domain=spec.domain) | durable_reader()


def durable_reader(topic: str | None = None) -> dict[str, Value]:
    """Without a durable name an app would lose its place at each restart, and without a group each pod gets it all."""
    name = f"{{appID}}-{fit_name(topic)}" if topic else "{appID}"
    return {"durableName": name, "queueGroupName": name}


def _kafka(wiring: Wiring, findings: Findings) -> dict[str, Value]:
    known = variables.kafka_variables(wiring.spec, wiring.url, aws_iam=False)
    password, mechanism = (
        known.get("PUBLISHER_KAFKA_SASL_PASSWORD"),
        wiring.url.parameters.get("saslMechanism", "PLAIN"),
    )
    mechanisms = {"PLAIN": "PLAINTEXT", "SCRAM-SHA-256": "SHA-256", "SCRAM-SHA-512": "SHA-512"}
    if "PUBLISHER_KAFKA_SASL_ENABLED" in known and not (password and mechanism in mechanisms):
        findings.error("`from: broker` logs in to Kafka only by password", _IN_FULL)
    return non_empty(
        brokers=known["PUBLISHER_KAFKA_BROKER"],
        authType="password" if password else "none",
        saslUsername=known.get("PUBLISHER_KAFKA_SASL_USERNAME"),
        saslPassword=password,
        saslMechanism=mechanisms.get(mechanism) if password else None,
        disableTls=str(not wiring.url.is_on("tls")).lower(),
        # Dapr's default would skip what was published before an app first started.
        initialOffset="oldest",
    )
