"""The live side of `autoscaler.lag`: points KEDA's triggers at what the cluster has, and reports on a ScaledObject."""

from collections.abc import Iterator
from dataclasses import replace

from eventstack.broker.connection import server_settings
from eventstack.broker.nats.broker import NatsBroker
from eventstack.broker.nats.monitoring import MonitoringPort, account_of_login, checked_account, find_monitoring_url
from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.clients.kubernetes.kubeconfig import ClusterSettings
from eventstack.clients.nats.access import jetstream_for
from eventstack.engine.observer import Observer
from eventstack.engine.status import StatusContext, seconds_since
from eventstack.model.differences import dig, mappings_at
from eventstack.model.health import ResourceStatus, StatusIssue, note
from eventstack.model.kind import Planned
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, identify
from eventstack.model.kubernetes.names import STACK_LABEL, service_address
from eventstack.model.kubernetes.workloads import SCALED_OBJECT, condition
from eventstack.model.passwords import replaced_at
from eventstack.model.plan import CLUSTER
from eventstack.model.problems import EventstackError, Findings
from eventstack.objects.handler import presence_issues
from eventstack.stack.plan import StackPlan

_ENDPOINT = "natsServerMonitoringEndpoint"


def with_lag_source(observer: Observer, cluster: Cluster, plan: StackPlan) -> StackPlan:
    """Replaces the address and the account that planning assumed. A trigger that a patch has changed stays."""
    broker, scalers = plan.stack.broker, plan.of(SCALED_OBJECT)
    if not (isinstance(broker, NatsBroker) and scalers and observer.prerequisites_exist):
        return plan
    # Planning has reported its own mistakes.
    [assumed] = [each["metadata"] for each in broker.lag_triggers(["/"], "", plan.stack.namespace, Findings())] or [{}]
    source = {key: assumed.get(key) for key in (_ENDPOINT, "account")}
    triggers = {
        (entry.key, index): each["metadata"]
        for entry in scalers
        if STACK_LABEL in entry.inputs["metadata"]["labels"]
        for index, each in enumerate(mappings_at(entry.inputs, "spec", "triggers"))
        if source.items() <= (each.get("metadata") or {}).items()
    }
    if not triggers:
        return plan
    found = _find_source(observer, cluster, plan, assumed, {each["stream"] for each in triggers.values()})
    entries = {entry.key: entry for entry in plan.resources}
    for (key, index), metadata in triggers.items():
        inputs = replaced_at(entries[key].inputs, ("spec", "triggers", index, "metadata"), metadata | found)
        entries[key] = replace(entries[key], inputs=inputs)
    return replace(plan, resources=list(entries.values()))


def _find_source(
    observer: Observer, cluster: Cluster, plan: StackPlan, assumed: Manifest, streams: set[str]
) -> dict[str, str]:
    spec, findings = plan.stack.spec.broker, observer.findings.at("broker", "monitoring")
    assert spec is not None
    if (server := observer.reveal(server_settings(spec), findings)) is None:
        return {}
    is_named = "account" in spec.monitoring.model_fields_set
    account = spec.monitoring.account if is_named else account_of_login(jetstream_for(server).connection)
    url = f"{'https' if assumed['useHttps'] == 'true' else 'http'}://{assumed[_ENDPOINT]}"
    known = url if spec.monitoring.url else _url_in_cluster(cluster, assumed[_ENDPOINT], findings)
    if known:
        tunnel = None if spec.direct else ClusterSettings(**observer.reveal(CLUSTER, findings))
        try:
            account = checked_account(MonitoringPort(known, tunnel), cluster, account, streams, findings)
        except EventstackError as error:
            # KEDA may have a way there that the deployer lacks.
            cause = f"NATS' monitoring port {known} cannot be asked from here ({str(error).rstrip('.')})"
            if account:
                findings.warn(cause, "If KEDA cannot either, `eventstack status` says so after `up`.")
            else:
                findings.at("account").error(f"{cause}, so the account is unknown", "Set it, by default to `$G`.")
    return {_ENDPOINT: (known or url).partition("://")[2], "account": account or spec.monitoring.account}


def _url_in_cluster(cluster: Cluster, assumed: str, findings: Findings) -> str | None:
    """Returns None for a server outside the cluster, whose port is only a guess and so is not dialled."""
    if (service := service_address(assumed.rpartition(":")[0])) is None:
        return None
    identity = ObjectId("v1", "Service", service[1], service[0])
    if (url := find_monitoring_url(cluster, *service)) is None and dig(cluster.get(identity), "spec", "clusterIP"):
        findings.error(
            f"KEDA reads the lag from NATS' monitoring port, and neither {identity} nor another of its pods has that",
            "Add the port 8222 to a headless Service of those pods, or set `url`.",
        )
    return url


def scaled_object_status(entry: Planned, context: StatusContext) -> Iterator[ResourceStatus]:
    issues, live = list(presence_issues(entry, context)), context.get_object(identify(entry.inputs))
    if live and not issues:
        issues += _readiness_issues(live, context.max_lag)
    yield ResourceStatus(entry.kind.noun, entry.name, issues)


def _readiness_issues(live: Manifest, patience: float) -> Iterator[StatusIssue]:
    ready, metadata = condition(live, "Ready"), live["metadata"]
    describe = f"`kubectl describe scaledobject -n {metadata['namespace']} {metadata['name']}`"
    if ready.get("status") == "False" or (ready.get("status") == "Unknown" and ready.get("message")):
        cause = f"it is not ready, so the pods may not follow the lag: {ready.get('message') or ready.get('reason')}"
        is_kafka = any(each.get("type") == "kafka" for each in mappings_at(live, "spec", "triggers"))
        check = "that KEDA reaches Kafka" if is_kafka else "the broker's `monitoring`"
        yield StatusIssue(cause, f"See {describe}, and check {check}.")
    elif ready.get("status") != "True" and seconds_since(metadata["creationTimestamp"]) > patience:
        yield StatusIssue("KEDA has not reported on it, so nothing scales the pods", "See that KEDA's operator runs.")
    elif ready.get("status") != "True":
        yield note("KEDA has not reported on it yet")
