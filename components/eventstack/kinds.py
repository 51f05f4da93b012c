"""Finds each kind of resource by its name. A part is imported when it is first needed, so planning loads no client."""

import pkgutil
from functools import cache
from typing import Any, NamedTuple

from eventstack.model.kind import OWN_TYPE, ForeignKind, Kind
from eventstack.model.problems import EventstackError


class _Parts(NamedTuple):
    kind: str
    handler: str
    status: str | None = None


DYNAMIC_KINDS = {
    "Adopted": _Parts("adoption.adopted:KIND", "adoption.adopted:AdoptedHandler"),
    "Adoption": _Parts("adoption.take:KIND", "adoption.take:AdoptionHandler"),
    "BrokerMode": _Parts("broker.mode:BROKER_MODE_KIND", "broker.nats.publishing_handlers:BrokerModeHandler"),
    "Bucket": _Parts(
        "broker.nats.buckets:BUCKET_KIND", "broker.nats.stream_handlers:BucketHandler", "broker.nats.status:read_bucket"
    ),
    "ClaimRetention": _Parts("objects.retention:KIND", "objects.retention:ClaimRetentionHandler"),
    "Consumer": _Parts(
        "broker.nats.consumers:CONSUMER_KIND",
        "broker.nats.consumer_handler:ConsumerHandler",
        "broker.nats.status:read_consumer",
    ),
    "ConsumerGroup": _Parts(
        "broker.kafka.kind:GROUP_KIND", "broker.kafka.group_handler:GroupHandler", "broker.kafka.status:read_group"
    ),
    "DeadLetterCopy": _Parts(
        "broker.nats.streams:DEAD_LETTER_COPY_KIND",
        "broker.nats.copy_handler:DeadLetterCopyHandler",
        "broker.nats.status:read_copy",
    ),
    "Generated": _Parts("stack.generated:KIND", "stack.generated_handler:GeneratedHandler"),
    "Guard": _Parts("guard.resources:GUARD", "guard.resources:GuardHandler"),
    "Inventory": _Parts("guard.resources:INVENTORY", "guard.resources:InventoryHandler"),
    "Keeper": _Parts("objects.keeper:KIND", "objects.keeper:KeeperHandler"),
    "Listeners": _Parts(
        "emqx.kind:LISTENERS",
        "emqx.handler:ListenersHandler",
        "emqx.handler:read_status",
    ),
    "NackPause": _Parts("adoption.asset_pause:NACK_PAUSE", "adoption.asset_pause:NackPauseHandler"),
    "Namespace": _Parts(
        "stack.namespace:KIND",
        "stack.namespace_handler:NamespaceHandler",
        "stack.namespace_handler:namespace_status",
    ),
    "OperatorPause": _Parts("formance.pause:KIND", "formance.pause:OperatorPauseHandler"),
    "Pin": _Parts("emqx.kind:PIN", "emqx.handler:PinHandler"),
    "Publishers": _Parts("broker.nats.publishing:PUBLISHERS_KIND", "broker.nats.publishing_handlers:PublishersHandler"),
    "Resume": _Parts("stack.rollout.resume:KIND", "stack.rollout.handlers:ResumeHandler"),
    "Run": _Parts("stack.rollout.run:KIND", "stack.rollout.handlers:RunHandler", "stack.rollout.status:run_status"),
    "Stream": _Parts(
        "broker.nats.streams:STREAM_KIND", "broker.nats.stream_handlers:StreamHandler", "broker.nats.status:read_stream"
    ),
    "StrimziPause": _Parts("adoption.asset_pause:STRIMZI_PAUSE", "adoption.asset_pause:StrimziPauseHandler"),
    "Tally": _Parts("broker.nats.tally:TALLY_KIND", "broker.nats.tally_handler:TallyHandler"),
    "Topic": _Parts(
        "broker.kafka.kind:TOPIC_KIND", "broker.kafka.topic_handler:TopicHandler", "broker.kafka.status:read_topic"
    ),
}

# These Kubernetes objects hold data, so the guard asks a handler about them.
_OBJECT_HANDLERS = {
    "PersistentVolumeClaim": "objects.handler:ClaimHandler",
    "Module": "stack.module_handler:ModuleHandler",
    "Object": "objects.holder_handler:HolderHandler",
}
_OBJECT_KIND = "objects.plan:object_kind"
_MODULE_STOPPER = "stack.readers:stop_module"
_OBJECT_STATUS = "objects.handler:object_status"
_OBJECT_STATUS_BY_TYPE = {
    "kubernetes:apps/v1:Deployment": "stack.rollout.status:workload_status",
    "kubernetes:apps/v1:StatefulSet": "stack.rollout.status:workload_status",
    "kubernetes:batch/v1:CronJob": "stack.rollout.status:cron_job_status",
    "kubernetes:batch/v1:Job": None,  # A finished Job may have been cleaned up.
    "kubernetes:core/v1:Service": "dapr.status:read_status",
    "kubernetes:keda.sh/v1alpha1:ScaledObject": "stack.lag:scaled_object_status",
}


def kind_of(type_token: str) -> Kind:
    kind: Kind = ForeignKind(type_token)
    if type_token.startswith("kubernetes:"):
        _, api_version, name = type_token.split(":")
        kind = _load(_OBJECT_KIND)(api_version.removeprefix("core/"), name)
    elif type_token.startswith(OWN_TYPE):
        kind = _load(_parts_of(type_token.removeprefix(OWN_TYPE)).kind)
    return kind


def handler_class(kind_name: str) -> Any:
    return _load(_OBJECT_HANDLERS.get(kind_name) or _parts_of(kind_name).handler)


def status_reader(type_token: str) -> Any:
    """Returns the function that reports on such a resource for `eventstack status`, or None."""
    path = None
    if type_token.startswith("kubernetes:"):
        path = _OBJECT_STATUS_BY_TYPE.get(type_token, _OBJECT_STATUS)
    elif type_token.startswith(OWN_TYPE):
        path = _parts_of(type_token.removeprefix(OWN_TYPE)).status
    return path and _load(path)


def module_stopper() -> Any:
    """Returns the function by which a broker's handler stops a module's pods, which only `stack` knows how to do."""
    return _load(_MODULE_STOPPER)


def _parts_of(kind_name: str) -> _Parts:
    if kind_name not in DYNAMIC_KINDS:
        raise EventstackError(
            f"Pulumi's state has a resource of the kind `{kind_name}`, which this version of Eventstack does not know. "
            "Install the version that last deployed this environment, or a later one"
        )
    return DYNAMIC_KINDS[kind_name]


@cache
def _load(path: str) -> Any:
    return pkgutil.resolve_name(f"eventstack.{path}")
