# Generated from the models by `python -m tests.package.spec_stub`. Do not edit it.
# Each class adds to its model the types that the constructor accepts. At run time it is the model itself.
# mypy: disable-error-code="assignment"
# pyright: reportIncompatibleVariableOverride=false
# ruff: noqa: E501, I001
# fmt: off

from collections.abc import Iterator, Mapping
from typing import Any, Literal, Protocol, TypeAlias, TypeVar

from pulumi import Output

from eventstack.model.opaque import Opaque
from eventstack.stack.definition import Define, ModuleDefinition
from eventstack.broker.connection import TlsSpec as _TlsSpec
from eventstack.broker.kafka.spec import GroupSpec as _GroupSpec, TopicSpec as _TopicSpec
from eventstack.broker.nats.buckets import BucketSpec as _BucketSpec
from eventstack.broker.nats.settings import DeadLetterSettings as _DeadLetterSettings, DeliverySettings as _DeliverySettings, External as _External, Placement as _Placement, Republish as _Republish, Source as _Source, StreamSettings as _StreamSettings, Transform as _Transform
from eventstack.broker.spec import BrokerSpec as _BrokerSpec, ConsumerSpec as _ConsumerSpec, ModuleConsumerSpec as _ModuleConsumerSpec, Monitoring as _Monitoring, StackBrokerSpec as _StackBrokerSpec, StackTopicsSpec as _StackTopicsSpec, StreamSpec as _StreamSpec, SubscriptionSpec as _SubscriptionSpec
from eventstack.dapr.spec import DaprSettings as _DaprSettings, DaprSpec as _DaprSpec
from eventstack.emqx.spec import EmqxApi as _EmqxApi, EmqxSpec as _EmqxSpec, ListenerChoice as _ListenerChoice, PortTemplate as _PortTemplate, ServiceTemplate as _ServiceTemplate, UdpServiceTemplate as _UdpServiceTemplate
from eventstack.model.sensitive import FromConfig as _FromConfig, FromEnv as _FromEnv, FromFile as _FromFile, FromSecret as _FromSecret
from eventstack.stack.spec.charts import ChartSpec as _ChartSpec
from eventstack.stack.spec.module import Consumption as _Consumption, CronJobSpec as _CronJobSpec, Database as _Database, Hook as _Hook, Migration as _Migration, ModuleSpec as _ModuleSpec, OutsideConsumption as _OutsideConsumption, Urls as _Urls
from eventstack.stack.spec.pods import Autoscaler as _Autoscaler, DisruptionBudget as _DisruptionBudget, EnvSource as _EnvSource, ExtraPort as _ExtraPort, InitContainer as _InitContainer, PodSettings as _PodSettings, RollingUpdate as _RollingUpdate, Sidecar as _Sidecar, WorkloadSettings as _WorkloadSettings
from eventstack.stack.spec.postgres import PostgresSpec as _PostgresSpec
from eventstack.stack.spec.service import ConfigSpec as _ConfigSpec, Http as _Http, IngressSpec as _IngressSpec, OAuthClient as _OAuthClient, Ordinals as _Ordinals, PublishedPath as _PublishedPath, Route as _Route, SecretSpec as _SecretSpec, ServiceSpec as _ServiceSpec, Storage as _Storage, Tls as _Tls
from eventstack.stack.spec.stack import DaprBulk as _DaprBulk, DaprComponent as _DaprComponent, DaprResources as _DaprResources, DaprRule as _DaprRule, DaprSubscription as _DaprSubscription, Exporter as _Exporter, Images as _Images, Patch as _Patch, PolicyRule as _PolicyRule, SecretCopy as _SecretCopy, ServiceAccountSpec as _ServiceAccountSpec, StackSpec as _StackSpec, Telemetry as _Telemetry
from eventstack.stack.spec.values import FromConfigMap as _FromConfigMap, FromField as _FromField, Generate as _Generate, Verbatim as _Verbatim

_T_co = TypeVar("_T_co", covariant=True)
_Config: TypeAlias = Mapping[str, Any]

class _List(Protocol[_T_co]):
    # This is a Sequence that is not text: `str.__contains__` takes only text.
    def __contains__(self, value: object, /) -> bool: ...
    def __getitem__(self, index: int, /) -> _T_co: ...
    def __iter__(self) -> Iterator[_T_co]: ...

class Autoscaler(_Autoscaler):
    def __init__(
        self,
        *,
        min_replicas: int | None = ...,
        max_replicas: int | None = ...,
        cpu: int | None = ...,
        lag: int | None = ...,
        metrics: _List[_Config] | None = ...,
        behavior: _Config | None = ...,
    ) -> None: ...

class BrokerSpec(_BrokerSpec):
    tls: TlsSpec | None
    streams: dict[str, StreamSpec]
    buckets: dict[str, BucketSpec]
    topics: dict[str, TopicSpec]
    consumer_defaults: DeliverySettings | None
    stack: StackTopicsSpec | None
    def __init__(
        self,
        *,
        url: str | _Config | Output[str] | Opaque,
        username: str | _Config | Output[str] | Opaque | None = ...,
        password: _Config | Output[str] | Opaque | None = ...,
        token: _Config | Output[str] | Opaque | None = ...,
        nkey: _Config | Output[str] | Opaque | None = ...,
        creds: _Config | Output[str] | Opaque | None = ...,
        tls: _TlsSpec | _Config | None = ...,
        domain: str | None = ...,
        inbox_prefix: str | None = ...,
        direct: bool | None = ...,
        streams: Mapping[str, _StreamSpec | _Config | None] | None = ...,
        buckets: Mapping[str, _BucketSpec | _Config | None] | None = ...,
        topics: Mapping[str, _TopicSpec | _Config | None] | None = ...,
        consumer_defaults: _DeliverySettings | _Config | None = ...,
        ephemeral: bool | None = ...,
        adopt: bool | None = ...,
        stack: _StackTopicsSpec | _Config | None = ...,
    ) -> None: ...

class BucketSpec(_BucketSpec):
    placement: Placement | None
    def __init__(
        self,
        *,
        type: Literal["keyValue", "objectStore"] | None = ...,
        description: str | None = ...,
        ttl: str | Literal[0] | None = ...,
        history: int | None = ...,
        max_bytes: str | int | None = ...,
        max_value_size: str | int | None = ...,
        storage: Literal["file", "memory"] | None = ...,
        replicas: int | None = ...,
        compression: Literal["none", "s2"] | None = ...,
        allow_direct: bool | None = ...,
        allow_msg_ttl: bool | None = ...,
        placement: _Placement | _Config | None = ...,
        metadata: Mapping[str, str | None] | None = ...,
        keep_on_delete: bool | None = ...,
        adopt: bool | str | None = ...,
    ) -> None: ...

class ChartSpec(_ChartSpec):
    def __init__(
        self,
        *,
        chart: str,
        repo: str | None = ...,
        version: str | None = ...,
        username: str | None = ...,
        password: _Config | Output[str] | Opaque | None = ...,
        plain_http: bool | None = ...,
        values: _Config | None = ...,
        values_files: _List[str] | None = ...,
        depends_on: _List[str] | None = ...,
        timeout: str | None = ...,
    ) -> None: ...

class ConfigSpec(_ConfigSpec):
    def __init__(
        self,
        *,
        name: str | None = ...,
        mount: bool | None = ...,
        mount_path: str | None = ...,
        data: Mapping[str, str | Output[str] | Opaque | None] | None = ...,
        files: _List[str] | None = ...,
    ) -> None: ...

class ConsumerSpec(_ConsumerSpec):
    dead_letters: DeadLetterSettings | None
    def __init__(
        self,
        *,
        description: str | None = ...,
        ack_policy: Literal["explicit", "all", "none"] | None = ...,
        ack_wait: str | Literal[0] | None = ...,
        max_deliver: int | None = ...,
        dead_letters: bool | _DeadLetterSettings | _Config | None = ...,
        report_losses: bool | None = ...,
        paused: bool | None = ...,
        backoff: _List[str | Literal[0]] | None = ...,
        max_ack_pending: int | None = ...,
        deliver_policy: Literal["all", "last", "new", "by_start_sequence", "by_start_time", "last_per_subject"] | None = ...,
        opt_start_seq: int | None = ...,
        opt_start_time: str | None = ...,
        replay_policy: Literal["instant", "original"] | None = ...,
        headers_only: bool | None = ...,
        inactive_threshold: str | Literal[0] | None = ...,
        idle_heartbeat: str | Literal[0] | None = ...,
        flow_control: bool | None = ...,
        max_waiting: int | None = ...,
        max_batch: int | None = ...,
        max_expires: str | Literal[0] | None = ...,
        replicas: int | None = ...,
        metadata: Mapping[str, str | None] | None = ...,
        extra: _Config | None = ...,
        adopt: bool | str | None = ...,
        deliver_subject: str | None = ...,
        deliver_group: str | None = ...,
        filter_subjects: _List[str] | None = ...,
    ) -> None: ...

class Consumption(_Consumption):
    dead_letters: DeadLetterSettings | None
    def __init__(
        self,
        *,
        description: str | None = ...,
        ack_policy: Literal["explicit", "all", "none"] | None = ...,
        ack_wait: str | Literal[0] | None = ...,
        max_deliver: int | None = ...,
        dead_letters: bool | _DeadLetterSettings | _Config | None = ...,
        report_losses: bool | None = ...,
        paused: bool | None = ...,
        backoff: _List[str | Literal[0]] | None = ...,
        max_ack_pending: int | None = ...,
        deliver_policy: Literal["all", "last", "new", "by_start_sequence", "by_start_time", "last_per_subject"] | None = ...,
        opt_start_seq: int | None = ...,
        opt_start_time: str | None = ...,
        replay_policy: Literal["instant", "original"] | None = ...,
        headers_only: bool | None = ...,
        inactive_threshold: str | Literal[0] | None = ...,
        idle_heartbeat: str | Literal[0] | None = ...,
        flow_control: bool | None = ...,
        max_waiting: int | None = ...,
        max_batch: int | None = ...,
        max_expires: str | Literal[0] | None = ...,
        replicas: int | None = ...,
        metadata: Mapping[str, str | None] | None = ...,
        extra: _Config | None = ...,
        adopt: bool | str | None = ...,
        pull: bool | None = ...,
        deliver_subject: str | None = ...,
        sources: _List[str] | None = ...,
    ) -> None: ...

class CronJobSpec(_CronJobSpec):
    env_from: tuple[EnvSource, ...]
    sidecars: dict[str, Sidecar]
    def __init__(
        self,
        *,
        env: Mapping[str, str | _Config | _FromConfigMap | _FromField | _Verbatim | Output[str] | Opaque | None] | None = ...,
        env_from: _List[_EnvSource | _Config] | None = ...,
        env_prefix: str | None = ...,
        groups: Mapping[str, bool | None] | None = ...,
        resources: Mapping[str, Mapping[str, str | float | None] | None] | None = ...,
        security_context: _Config | None = ...,
        volume_mounts: _List[_Config] | None = ...,
        writable_tmp: bool | None = ...,
        image_pull_policy: Literal["Always", "IfNotPresent", "Never"] | None = ...,
        debug: bool | None = ...,
        dev: bool | None = ...,
        image: str | None = ...,
        command: _List[str | Output[str] | Opaque] | None = ...,
        args: _List[str | Output[str] | Opaque] | None = ...,
        labels: Mapping[str, str | None] | None = ...,
        annotations: Mapping[str, str | None] | None = ...,
        pod_annotations: Mapping[str, str | None] | None = ...,
        node_selector: Mapping[str, str | None] | None = ...,
        tolerations: _List[_Config] | None = ...,
        affinity: _Config | None = ...,
        topology_spread_constraints: _List[_Config] | None = ...,
        priority_class_name: str | None = ...,
        service_account_name: str | None = ...,
        termination_grace_period_seconds: int | None = ...,
        pod_security_context: _Config | None = ...,
        enable_service_links: bool | None = ...,
        automount_service_account_token: bool | None = ...,
        volumes: _List[_Config] | None = ...,
        sidecars: Mapping[str, _Sidecar | _Config | None] | None = ...,
        timeout: str | None = ...,
        backoff_limit: int | None = ...,
        schedule: str,
        name: str | None = ...,
        suspend: bool | None = ...,
        time_zone: str | None = ...,
        concurrency_policy: Literal["Allow", "Forbid", "Replace"] | None = ...,
    ) -> None: ...

class DaprBulk(_DaprBulk):
    def __init__(
        self,
        *,
        enabled: bool | None = ...,
        max_messages_count: int | None = ...,
        max_await_duration_ms: int | None = ...,
    ) -> None: ...

class DaprComponent(_DaprComponent):
    def __init__(
        self,
        *,
        origin: Literal["broker"] | None = ...,
        type: str | None = ...,
        version: str | None = ...,
        metadata: Mapping[str, str | int | bool | _Config | Output[str] | Opaque | None] | None = ...,
        scopes: _List[str] | None = ...,
        init_timeout: str | None = ...,
        ignore_errors: bool | None = ...,
    ) -> None: ...

class DaprResources(_DaprResources):
    components: dict[str, DaprComponent]
    subscriptions: dict[str, DaprSubscription]
    def __init__(
        self,
        *,
        components: Mapping[str, _DaprComponent | _Config | None] | None = ...,
        subscriptions: Mapping[str, _DaprSubscription | _Config | None] | None = ...,
        configurations: Mapping[str, _Config | None] | None = ...,
    ) -> None: ...

class DaprRule(_DaprRule):
    def __init__(
        self,
        *,
        match: str,
        path: str,
    ) -> None: ...

class DaprSettings(_DaprSettings):
    def __init__(
        self,
        *,
        labels: Mapping[str, str | None] | None = ...,
        app_protocol: bool | None = ...,
        mtls: bool | None = ...,
        app_id: str | None = ...,
        app_port: int | None = ...,
        protocol: Literal["http", "https", "grpc", "grpcs", "h2c"] | None = ...,
        configuration: str | None = ...,
        enable_metrics: bool | None = ...,
        metrics_port: int | None = ...,
        grpc_port: int | None = ...,
        internal_grpc_port: int | None = ...,
        service_annotations: Mapping[str, str | None] | None = ...,
        annotations: Mapping[str, str | None] | None = ...,
        adopt: bool | None = ...,
    ) -> None: ...

class DaprSpec(_DaprSpec):
    def __init__(
        self,
        *,
        labels: Mapping[str, str | None] | None = ...,
        app_protocol: bool | None = ...,
        mtls: bool | None = ...,
        namespaces: _List[str] | None = ...,
        manifests: _List[str] | None = ...,
        default_namespace: str | None = ...,
        exclude: _List[str] | None = ...,
        adopt: bool | _List[str] | None = ...,
    ) -> None: ...

class DaprSubscription(_DaprSubscription):
    rules: tuple[DaprRule, ...]
    bulk_subscribe: DaprBulk | None
    consumer: DeliverySettings | None
    def __init__(
        self,
        *,
        pubsub: str,
        topic: str,
        route: str | None = ...,
        rules: _List[_DaprRule | _Config] | None = ...,
        scopes: _List[str],
        dead_letter_topic: str | None = ...,
        bulk_subscribe: _DaprBulk | _Config | None = ...,
        metadata: Mapping[str, str | None] | None = ...,
        consumer: _DeliverySettings | _Config | None = ...,
    ) -> None: ...

class Database(_Database):
    migrate: Migration | None
    def __init__(
        self,
        *,
        name: str | None = ...,
        shared: bool | None = ...,
        template: str | None = ...,
        extensions: _List[str] | None = ...,
        migrate: _Migration | _Config | None = ...,
        role: Literal["administrator", "own"] | None = ...,
        rotation: int | None = ...,
    ) -> None: ...

class DeadLetterSettings(_DeadLetterSettings):
    def __init__(
        self,
        *,
        max_age: str | Literal[0] | None = ...,
        max_bytes: str | int | None = ...,
    ) -> None: ...

class DeliverySettings(_DeliverySettings):
    dead_letters: DeadLetterSettings | None
    def __init__(
        self,
        *,
        description: str | None = ...,
        ack_policy: Literal["explicit", "all", "none"] | None = ...,
        ack_wait: str | Literal[0] | None = ...,
        max_deliver: int | None = ...,
        dead_letters: bool | _DeadLetterSettings | _Config | None = ...,
        report_losses: bool | None = ...,
        paused: bool | None = ...,
        backoff: _List[str | Literal[0]] | None = ...,
        max_ack_pending: int | None = ...,
        deliver_policy: Literal["all", "last", "new", "by_start_sequence", "by_start_time", "last_per_subject"] | None = ...,
        opt_start_seq: int | None = ...,
        opt_start_time: str | None = ...,
        replay_policy: Literal["instant", "original"] | None = ...,
        headers_only: bool | None = ...,
        inactive_threshold: str | Literal[0] | None = ...,
        idle_heartbeat: str | Literal[0] | None = ...,
        flow_control: bool | None = ...,
        max_waiting: int | None = ...,
        max_batch: int | None = ...,
        max_expires: str | Literal[0] | None = ...,
        replicas: int | None = ...,
        metadata: Mapping[str, str | None] | None = ...,
        extra: _Config | None = ...,
        adopt: bool | str | None = ...,
    ) -> None: ...

class DisruptionBudget(_DisruptionBudget):
    def __init__(
        self,
        *,
        min_available: int | str | None = ...,
        max_unavailable: int | str | None = ...,
    ) -> None: ...

class EmqxApi(_EmqxApi):
    def __init__(
        self,
        *,
        url: str | _Config | Output[str] | Opaque,
        username: str | _Config | Output[str] | Opaque | None = ...,
        password: _Config | Output[str] | Opaque | None = ...,
        bootstrap: _Config | Output[str] | Opaque | None = ...,
        ca: str | _Config | Output[str] | Opaque | None = ...,
        server_name: str | None = ...,
        timeout_seconds: int | None = ...,
    ) -> None: ...

class EmqxSpec(_EmqxSpec):
    api: EmqxApi
    listeners: ListenerChoice
    service: ServiceTemplate
    udp_service: UdpServiceTemplate | None
    def __init__(
        self,
        *,
        namespace: str,
        selector: Mapping[str, str | None],
        api: _EmqxApi | _Config,
        listeners: _ListenerChoice | _Config | None = ...,
        service: _ServiceTemplate | _Config | None = ...,
        udp_service: _UdpServiceTemplate | _Config | None = ...,
        backends: Literal["selector", "pinned"] | None = ...,
        on_failure: Literal["error", "keep"] | None = ...,
        adopt: bool | None = ...,
    ) -> None: ...

class EnvSource(_EnvSource):
    def __init__(
        self,
        *,
        secret: str | None = ...,
        config_map: str | None = ...,
        prefix: str | None = ...,
        optional: bool | None = ...,
    ) -> None: ...

class Exporter(_Exporter):
    def __init__(
        self,
        *,
        url: str | Output[str] | Opaque,
        insecure: bool | None = ...,
    ) -> None: ...

class External(_External):
    def __init__(
        self,
        *,
        api: str,
        deliver: str | None = ...,
    ) -> None: ...

class ExtraPort(_ExtraPort):
    def __init__(
        self,
        *,
        port: int,
        service_port: int | None = ...,
        service_port_name: str | None = ...,
        app_protocol: str | None = ...,
        node_port: int | None = ...,
        protocol: Literal["TCP", "UDP"] | None = ...,
        service: bool | None = ...,
    ) -> None: ...

class FromConfig(_FromConfig):
    def __init__(
        self,
        *,
        config: str,
    ) -> None: ...

class FromConfigMap(_FromConfigMap):
    def __init__(
        self,
        *,
        config_map: str,
        key: str,
    ) -> None: ...

class FromEnv(_FromEnv):
    def __init__(
        self,
        *,
        env: str,
    ) -> None: ...

class FromField(_FromField):
    def __init__(
        self,
        *,
        field: str,
    ) -> None: ...

class FromFile(_FromFile):
    def __init__(
        self,
        *,
        file: str,
    ) -> None: ...

class FromSecret(_FromSecret):
    def __init__(
        self,
        *,
        secret: str,
        key: str,
        namespace: str | None = ...,
    ) -> None: ...

class Generate(_Generate):
    def __init__(
        self,
        *,
        generate: Literal["password", "uuid", "rsa"],
        encrypts: bool | None = ...,
    ) -> None: ...

class GroupSpec(_GroupSpec):
    def __init__(
        self,
        *,
        deliver_policy: Literal["all", "new"] | None = ...,
        adopt: bool | str | None = ...,
    ) -> None: ...

class Hook(_Hook):
    env_from: tuple[EnvSource, ...]
    sidecars: dict[str, Sidecar]
    def __init__(
        self,
        *,
        env: Mapping[str, str | _Config | _FromConfigMap | _FromField | _Verbatim | Output[str] | Opaque | None] | None = ...,
        env_from: _List[_EnvSource | _Config] | None = ...,
        env_prefix: str | None = ...,
        groups: Mapping[str, bool | None] | None = ...,
        resources: Mapping[str, Mapping[str, str | float | None] | None] | None = ...,
        security_context: _Config | None = ...,
        volume_mounts: _List[_Config] | None = ...,
        writable_tmp: bool | None = ...,
        image_pull_policy: Literal["Always", "IfNotPresent", "Never"] | None = ...,
        debug: bool | None = ...,
        dev: bool | None = ...,
        image: str | None = ...,
        command: _List[str | Output[str] | Opaque] | None = ...,
        args: _List[str | Output[str] | Opaque] | None = ...,
        labels: Mapping[str, str | None] | None = ...,
        annotations: Mapping[str, str | None] | None = ...,
        pod_annotations: Mapping[str, str | None] | None = ...,
        node_selector: Mapping[str, str | None] | None = ...,
        tolerations: _List[_Config] | None = ...,
        affinity: _Config | None = ...,
        topology_spread_constraints: _List[_Config] | None = ...,
        priority_class_name: str | None = ...,
        service_account_name: str | None = ...,
        termination_grace_period_seconds: int | None = ...,
        pod_security_context: _Config | None = ...,
        enable_service_links: bool | None = ...,
        automount_service_account_token: bool | None = ...,
        volumes: _List[_Config] | None = ...,
        sidecars: Mapping[str, _Sidecar | _Config | None] | None = ...,
        timeout: str | None = ...,
        backoff_limit: int | None = ...,
        name: str,
        since: str | None = ...,
    ) -> None: ...

class Http(_Http):
    paths: tuple[PublishedPath, ...]
    routes: tuple[Route, ...]
    ingress: IngressSpec | None
    def __init__(
        self,
        *,
        path: str | None = ...,
        paths: _List[str | _PublishedPath | _Config] | None = ...,
        service_port: int | None = ...,
        port_name: str | None = ...,
        service_port_name: str | None = ...,
        node_port: int | None = ...,
        methods: _List[Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]] | None = ...,
        secured: bool | None = ...,
        routes: _List[_Route | _Config] | None = ...,
        internal: bool | None = ...,
        info: str | None = ...,
        public: bool | None = ...,
        app_protocol: str | None = ...,
        ingress: _IngressSpec | _Config | None = ...,
        ingress_name: str | None = ...,
    ) -> None: ...

class Images(_Images):
    def __init__(
        self,
        *,
        mirrors: Mapping[str, str | None] | None = ...,
        pull_secrets: _List[str] | None = ...,
    ) -> None: ...

class IngressSpec(_IngressSpec):
    tls: Tls | None
    def __init__(
        self,
        *,
        class_name: str | None = ...,
        hosts: _List[str | Output[str] | Opaque] | None = ...,
        annotations: Mapping[str, str | None] | None = ...,
        labels: Mapping[str, str | None] | None = ...,
        tls: _Tls | _Config | None = ...,
        parent_refs: _List[_Config] | None = ...,
    ) -> None: ...

class InitContainer(_InitContainer):
    env_from: tuple[EnvSource, ...]
    def __init__(
        self,
        *,
        env: Mapping[str, str | _Config | _FromConfigMap | _FromField | _Verbatim | Output[str] | Opaque | None] | None = ...,
        env_from: _List[_EnvSource | _Config] | None = ...,
        env_prefix: str | None = ...,
        groups: Mapping[str, bool | None] | None = ...,
        resources: Mapping[str, Mapping[str, str | float | None] | None] | None = ...,
        security_context: _Config | None = ...,
        volume_mounts: _List[_Config] | None = ...,
        writable_tmp: bool | None = ...,
        image_pull_policy: Literal["Always", "IfNotPresent", "Never"] | None = ...,
        debug: bool | None = ...,
        dev: bool | None = ...,
        image: str | None = ...,
        command: _List[str | Output[str] | Opaque] | None = ...,
        args: _List[str | Output[str] | Opaque] | None = ...,
        name: str | None = ...,
        inherit: bool | None = ...,
    ) -> None: ...

class ListenerChoice(_ListenerChoice):
    def __init__(
        self,
        *,
        include: _List[str | int] | None = ...,
        exclude: _List[str | int] | None = ...,
        admin: bool | None = ...,
    ) -> None: ...

class Migration(_Migration):
    env_from: tuple[EnvSource, ...]
    sidecars: dict[str, Sidecar]
    def __init__(
        self,
        *,
        env: Mapping[str, str | _Config | _FromConfigMap | _FromField | _Verbatim | Output[str] | Opaque | None] | None = ...,
        env_from: _List[_EnvSource | _Config] | None = ...,
        env_prefix: str | None = ...,
        groups: Mapping[str, bool | None] | None = ...,
        resources: Mapping[str, Mapping[str, str | float | None] | None] | None = ...,
        security_context: _Config | None = ...,
        volume_mounts: _List[_Config] | None = ...,
        writable_tmp: bool | None = ...,
        image_pull_policy: Literal["Always", "IfNotPresent", "Never"] | None = ...,
        debug: bool | None = ...,
        dev: bool | None = ...,
        image: str | None = ...,
        command: _List[str | Output[str] | Opaque] | None = ...,
        args: _List[str | Output[str] | Opaque] | None = ...,
        labels: Mapping[str, str | None] | None = ...,
        annotations: Mapping[str, str | None] | None = ...,
        pod_annotations: Mapping[str, str | None] | None = ...,
        node_selector: Mapping[str, str | None] | None = ...,
        tolerations: _List[_Config] | None = ...,
        affinity: _Config | None = ...,
        topology_spread_constraints: _List[_Config] | None = ...,
        priority_class_name: str | None = ...,
        service_account_name: str | None = ...,
        termination_grace_period_seconds: int | None = ...,
        pod_security_context: _Config | None = ...,
        enable_service_links: bool | None = ...,
        automount_service_account_token: bool | None = ...,
        volumes: _List[_Config] | None = ...,
        sidecars: Mapping[str, _Sidecar | _Config | None] | None = ...,
        timeout: str | None = ...,
        backoff_limit: int | None = ...,
        shutdown: bool | None = ...,
        concurrent: bool | None = ...,
        allow_downgrade: bool | None = ...,
    ) -> None: ...

class ModuleConsumerSpec(_ModuleConsumerSpec):
    dead_letters: DeadLetterSettings | None
    def __init__(
        self,
        *,
        description: str | None = ...,
        ack_policy: Literal["explicit", "all", "none"] | None = ...,
        ack_wait: str | Literal[0] | None = ...,
        max_deliver: int | None = ...,
        dead_letters: bool | _DeadLetterSettings | _Config | None = ...,
        report_losses: bool | None = ...,
        paused: bool | None = ...,
        backoff: _List[str | Literal[0]] | None = ...,
        max_ack_pending: int | None = ...,
        deliver_policy: Literal["all", "last", "new", "by_start_sequence", "by_start_time", "last_per_subject"] | None = ...,
        opt_start_seq: int | None = ...,
        opt_start_time: str | None = ...,
        replay_policy: Literal["instant", "original"] | None = ...,
        headers_only: bool | None = ...,
        inactive_threshold: str | Literal[0] | None = ...,
        idle_heartbeat: str | Literal[0] | None = ...,
        flow_control: bool | None = ...,
        max_waiting: int | None = ...,
        max_batch: int | None = ...,
        max_expires: str | Literal[0] | None = ...,
        replicas: int | None = ...,
        metadata: Mapping[str, str | None] | None = ...,
        extra: _Config | None = ...,
        adopt: bool | str | None = ...,
        deliver_subject: str | None = ...,
        deliver_group: str | None = ...,
        subjects: _List[str] | None = ...,
        stream: str | None = ...,
        topics: _List[str] | None = ...,
    ) -> None: ...

class ModuleSpec(_ModuleSpec):
    consumers: dict[str, ModuleConsumerSpec]
    env_from: tuple[EnvSource, ...]
    sidecars: dict[str, Sidecar]
    autoscaler: Autoscaler | None
    disruption_budget: DisruptionBudget | None
    rolling_update: RollingUpdate
    http: Http | None
    ports: dict[str, ExtraPort]
    init_containers: tuple[InitContainer, ...]
    configs: dict[str, ConfigSpec]
    secrets: dict[str, SecretSpec]
    storage: dict[str, Storage]
    ordinals: Ordinals
    oauth_client: OAuthClient | None
    dapr: DaprSettings | None
    versions: dict[str, ModuleSpec]
    services: dict[str, ServiceSpec]
    database: Database | None
    postgres: PostgresSpec | None
    consumes: Consumption | None
    pre_upgrade: tuple[Hook, ...]
    post_upgrade: tuple[Hook, ...]
    cron_jobs: dict[str, CronJobSpec]
    provides: Urls | None
    def __init__(
        self,
        *,
        publishes: bool | _List[str] | None = ...,
        consumers: Mapping[str, _ModuleConsumerSpec | _Config | None] | None = ...,
        buckets: _List[str] | None = ...,
        env: Mapping[str, str | _Config | _FromConfigMap | _FromField | _Verbatim | Output[str] | Opaque | None] | None = ...,
        env_from: _List[_EnvSource | _Config] | None = ...,
        env_prefix: str | None = ...,
        groups: Mapping[str, bool | None] | None = ...,
        resources: Mapping[str, Mapping[str, str | float | None] | None] | None = ...,
        security_context: _Config | None = ...,
        volume_mounts: _List[_Config] | None = ...,
        writable_tmp: bool | None = ...,
        image_pull_policy: Literal["Always", "IfNotPresent", "Never"] | None = ...,
        debug: bool | None = ...,
        dev: bool | None = ...,
        image: str | None = ...,
        command: _List[str | Output[str] | Opaque] | None = ...,
        args: _List[str | Output[str] | Opaque] | None = ...,
        labels: Mapping[str, str | None] | None = ...,
        annotations: Mapping[str, str | None] | None = ...,
        pod_annotations: Mapping[str, str | None] | None = ...,
        node_selector: Mapping[str, str | None] | None = ...,
        tolerations: _List[_Config] | None = ...,
        affinity: _Config | None = ...,
        topology_spread_constraints: _List[_Config] | None = ...,
        priority_class_name: str | None = ...,
        service_account_name: str | None = ...,
        termination_grace_period_seconds: int | None = ...,
        pod_security_context: _Config | None = ...,
        enable_service_links: bool | None = ...,
        automount_service_account_token: bool | None = ...,
        volumes: _List[_Config] | None = ...,
        sidecars: Mapping[str, _Sidecar | _Config | None] | None = ...,
        timeout: str | None = ...,
        replicas: int | None = ...,
        autoscaler: _Autoscaler | _Config | None = ...,
        disruption_budget: _DisruptionBudget | _Config | None = ...,
        strategy: Literal["RollingUpdate", "Recreate"] | None = ...,
        rolling_update: _RollingUpdate | _Config | None = ...,
        drain_seconds: int | None = ...,
        target_by_number: bool | None = ...,
        service_annotations: Mapping[str, str | None] | None = ...,
        selector: Mapping[str, str | None] | None = ...,
        container_name: str | None = ...,
        http: _Http | _Config | bool | None = ...,
        service_name: str | None = ...,
        service_type: Literal["ClusterIP", "NodePort", "LoadBalancer"] | None = ...,
        port: int | None = ...,
        listen: str | None = ...,
        ports: Mapping[str, _ExtraPort | _Config | None] | None = ...,
        liveness: str | Literal[False] | _Config | None = ...,
        readiness: str | Literal[False] | _Config | None = ...,
        startup: str | Literal[False] | _Config | None = ...,
        init_containers: _List[_InitContainer | _Config] | None = ...,
        configs: Mapping[str, _ConfigSpec | _Config | None] | None = ...,
        secrets: Mapping[str, _SecretSpec | _Config | None] | None = ...,
        storage: Mapping[str, _Storage | _Config | None] | None = ...,
        ordinals: _Ordinals | _Config | None = ...,
        oauth_client: _OAuthClient | _Config | None = ...,
        dapr: _DaprSettings | _Config | None = ...,
        single: bool | None = ...,
        after: _List[str] | None = ...,
        allow_from: _List[_Config] | None = ...,
        calls_all: bool | None = ...,
        origin: str | None = ...,
        definition: ModuleDefinition | Define | None = ...,
        options: _Config | None = ...,
        version: str | None = ...,
        digest: str | Output[str] | None = ...,
        versions: Mapping[str, _ModuleSpec | _Config | None] | None = ...,
        renamed_from: str | _List[str] | None = ...,
        disabled: bool | None = ...,
        adopt: bool | None = ...,
        opt_in: bool | None = ...,
        depends_on: _List[str] | None = ...,
        object_labels: Mapping[str, str | None] | None = ...,
        services: Mapping[str, _ServiceSpec | _Config | None] | None = ...,
        database: _Database | _Config | None = ...,
        postgres: _PostgresSpec | _Config | None = ...,
        consumes: _List[str] | _Consumption | _Config | None = ...,
        pre_upgrade: _List[_Hook | _Config] | None = ...,
        post_upgrade: _List[_Hook | _Config] | None = ...,
        cron_jobs: Mapping[str, _CronJobSpec | _Config | None] | None = ...,
        stop_removed_services: bool | None = ...,
        provides: _Urls | _Config | None = ...,
        objects: _List[_Config] | None = ...,
    ) -> None: ...

class Monitoring(_Monitoring):
    def __init__(
        self,
        *,
        url: str | None = ...,
        account: str | None = ...,
    ) -> None: ...

class OAuthClient(_OAuthClient):
    def __init__(
        self,
        *,
        scopes: _List[str] | None = ...,
        secret: _Config | Output[str] | Opaque | None = ...,
        redirect_uris: _List[str | Output[str] | Opaque] | None = ...,
        post_logout_redirect_uris: _List[str | Output[str] | Opaque] | None = ...,
        id: str | None = ...,
    ) -> None: ...

class Ordinals(_Ordinals):
    def __init__(
        self,
        *,
        start: int | None = ...,
    ) -> None: ...

class OutsideConsumption(_OutsideConsumption):
    dead_letters: DeadLetterSettings | None
    def __init__(
        self,
        *,
        description: str | None = ...,
        ack_policy: Literal["explicit", "all", "none"] | None = ...,
        ack_wait: str | Literal[0] | None = ...,
        max_deliver: int | None = ...,
        dead_letters: bool | _DeadLetterSettings | _Config | None = ...,
        report_losses: bool | None = ...,
        paused: bool | None = ...,
        backoff: _List[str | Literal[0]] | None = ...,
        max_ack_pending: int | None = ...,
        deliver_policy: Literal["all", "last", "new", "by_start_sequence", "by_start_time", "last_per_subject"] | None = ...,
        opt_start_seq: int | None = ...,
        opt_start_time: str | None = ...,
        replay_policy: Literal["instant", "original"] | None = ...,
        headers_only: bool | None = ...,
        inactive_threshold: str | Literal[0] | None = ...,
        idle_heartbeat: str | Literal[0] | None = ...,
        flow_control: bool | None = ...,
        max_waiting: int | None = ...,
        max_batch: int | None = ...,
        max_expires: str | Literal[0] | None = ...,
        replicas: int | None = ...,
        metadata: Mapping[str, str | None] | None = ...,
        extra: _Config | None = ...,
        adopt: bool | str | None = ...,
        pull: bool | None = ...,
        deliver_subject: str | None = ...,
        sources: _List[str] | None = ...,
        group: str | None = ...,
    ) -> None: ...

class Patch(_Patch):
    def __init__(
        self,
        *,
        kind: str,
        name: str | None = ...,
        patch: _Config,
    ) -> None: ...

class Placement(_Placement):
    def __init__(
        self,
        *,
        cluster: str | None = ...,
        tags: _List[str] | None = ...,
    ) -> None: ...

class PodSettings(_PodSettings):
    env_from: tuple[EnvSource, ...]
    sidecars: dict[str, Sidecar]
    def __init__(
        self,
        *,
        env: Mapping[str, str | _Config | _FromConfigMap | _FromField | _Verbatim | Output[str] | Opaque | None] | None = ...,
        env_from: _List[_EnvSource | _Config] | None = ...,
        env_prefix: str | None = ...,
        groups: Mapping[str, bool | None] | None = ...,
        resources: Mapping[str, Mapping[str, str | float | None] | None] | None = ...,
        security_context: _Config | None = ...,
        volume_mounts: _List[_Config] | None = ...,
        writable_tmp: bool | None = ...,
        image_pull_policy: Literal["Always", "IfNotPresent", "Never"] | None = ...,
        debug: bool | None = ...,
        dev: bool | None = ...,
        labels: Mapping[str, str | None] | None = ...,
        annotations: Mapping[str, str | None] | None = ...,
        pod_annotations: Mapping[str, str | None] | None = ...,
        node_selector: Mapping[str, str | None] | None = ...,
        tolerations: _List[_Config] | None = ...,
        affinity: _Config | None = ...,
        topology_spread_constraints: _List[_Config] | None = ...,
        priority_class_name: str | None = ...,
        service_account_name: str | None = ...,
        termination_grace_period_seconds: int | None = ...,
        pod_security_context: _Config | None = ...,
        enable_service_links: bool | None = ...,
        automount_service_account_token: bool | None = ...,
        volumes: _List[_Config] | None = ...,
        sidecars: Mapping[str, _Sidecar | _Config | None] | None = ...,
        timeout: str | None = ...,
    ) -> None: ...

class PolicyRule(_PolicyRule):
    def __init__(
        self,
        *,
        api_groups: _List[str] | None = ...,
        resources: _List[str],
        verbs: _List[str],
        resource_names: _List[str] | None = ...,
    ) -> None: ...

class PortTemplate(_PortTemplate):
    def __init__(
        self,
        *,
        name: str | None = ...,
        port: int | None = ...,
        protocol: Literal["TCP", "UDP", "SCTP"] | None = ...,
        target_port: int | str | None = ...,
        node_port: int | None = ...,
        app_protocol: str | None = ...,
    ) -> None: ...

class PostgresSpec(_PostgresSpec):
    def __init__(
        self,
        *,
        url: str | _Config | Output[str] | Opaque | None = ...,
        username: str | _Config | Output[str] | Opaque | None = ...,
        password: _Config | Output[str] | Opaque | None = ...,
        password_in_uri: bool | None = ...,
        ca: str | _Config | Output[str] | Opaque | None = ...,
        aws_iam: bool | None = ...,
        create_database: bool | None = ...,
        maintenance_database: str | None = ...,
        image: str | None = ...,
    ) -> None: ...

class PublishedPath(_PublishedPath):
    tls: Tls | None
    def __init__(
        self,
        *,
        path: str,
        path_type: Literal["Prefix", "Exact", "ImplementationSpecific"] | None = ...,
        hosts: _List[str] | None = ...,
        annotations: Mapping[str, str | None] | None = ...,
        tls: _Tls | _Config | None = ...,
        ingress_name: str | None = ...,
    ) -> None: ...

class Republish(_Republish):
    def __init__(
        self,
        *,
        src: str,
        dest: str,
        headers_only: bool | None = ...,
    ) -> None: ...

class RollingUpdate(_RollingUpdate):
    def __init__(
        self,
        *,
        max_surge: int | str | None = ...,
        max_unavailable: int | str | None = ...,
    ) -> None: ...

class Route(_Route):
    def __init__(
        self,
        *,
        path: str,
        name: str | None = ...,
        methods: _List[Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]] | None = ...,
        secured: bool | None = ...,
    ) -> None: ...

class SecretCopy(_SecretCopy):
    def __init__(
        self,
        *,
        namespaces: _List[str],
        configuration: str | None = ...,
    ) -> None: ...

class SecretSpec(_SecretSpec):
    def __init__(
        self,
        *,
        name: str | None = ...,
        mount: bool | None = ...,
        mount_path: str | None = ...,
        data: Mapping[str, _Config | _Generate | Output[str] | Opaque | None] | None = ...,
    ) -> None: ...

class ServiceAccountSpec(_ServiceAccountSpec):
    rules: tuple[PolicyRule, ...]
    def __init__(
        self,
        *,
        labels: Mapping[str, str | None] | None = ...,
        annotations: Mapping[str, str | Output[str] | Opaque | None] | None = ...,
        automount_service_account_token: bool | None = ...,
        rules: _List[_PolicyRule | _Config] | None = ...,
    ) -> None: ...

class ServiceSpec(_ServiceSpec):
    env_from: tuple[EnvSource, ...]
    sidecars: dict[str, Sidecar]
    autoscaler: Autoscaler | None
    disruption_budget: DisruptionBudget | None
    rolling_update: RollingUpdate
    http: Http | None
    ports: dict[str, ExtraPort]
    init_containers: tuple[InitContainer, ...]
    configs: dict[str, ConfigSpec]
    secrets: dict[str, SecretSpec]
    storage: dict[str, Storage]
    ordinals: Ordinals
    oauth_client: OAuthClient | None
    dapr: DaprSettings | None
    def __init__(
        self,
        *,
        env: Mapping[str, str | _Config | _FromConfigMap | _FromField | _Verbatim | Output[str] | Opaque | None] | None = ...,
        env_from: _List[_EnvSource | _Config] | None = ...,
        env_prefix: str | None = ...,
        groups: Mapping[str, bool | None] | None = ...,
        resources: Mapping[str, Mapping[str, str | float | None] | None] | None = ...,
        security_context: _Config | None = ...,
        volume_mounts: _List[_Config] | None = ...,
        writable_tmp: bool | None = ...,
        image_pull_policy: Literal["Always", "IfNotPresent", "Never"] | None = ...,
        debug: bool | None = ...,
        dev: bool | None = ...,
        image: str | None = ...,
        command: _List[str | Output[str] | Opaque] | None = ...,
        args: _List[str | Output[str] | Opaque] | None = ...,
        labels: Mapping[str, str | None] | None = ...,
        annotations: Mapping[str, str | None] | None = ...,
        pod_annotations: Mapping[str, str | None] | None = ...,
        node_selector: Mapping[str, str | None] | None = ...,
        tolerations: _List[_Config] | None = ...,
        affinity: _Config | None = ...,
        topology_spread_constraints: _List[_Config] | None = ...,
        priority_class_name: str | None = ...,
        service_account_name: str | None = ...,
        termination_grace_period_seconds: int | None = ...,
        pod_security_context: _Config | None = ...,
        enable_service_links: bool | None = ...,
        automount_service_account_token: bool | None = ...,
        volumes: _List[_Config] | None = ...,
        sidecars: Mapping[str, _Sidecar | _Config | None] | None = ...,
        timeout: str | None = ...,
        replicas: int | None = ...,
        autoscaler: _Autoscaler | _Config | None = ...,
        disruption_budget: _DisruptionBudget | _Config | None = ...,
        strategy: Literal["RollingUpdate", "Recreate"] | None = ...,
        rolling_update: _RollingUpdate | _Config | None = ...,
        drain_seconds: int | None = ...,
        target_by_number: bool | None = ...,
        service_annotations: Mapping[str, str | None] | None = ...,
        selector: Mapping[str, str | None] | None = ...,
        container_name: str | None = ...,
        http: _Http | _Config | bool | None = ...,
        service_name: str | None = ...,
        service_type: Literal["ClusterIP", "NodePort", "LoadBalancer"] | None = ...,
        port: int | None = ...,
        listen: str | None = ...,
        ports: Mapping[str, _ExtraPort | _Config | None] | None = ...,
        liveness: str | Literal[False] | _Config | None = ...,
        readiness: str | Literal[False] | _Config | None = ...,
        startup: str | Literal[False] | _Config | None = ...,
        init_containers: _List[_InitContainer | _Config] | None = ...,
        configs: Mapping[str, _ConfigSpec | _Config | None] | None = ...,
        secrets: Mapping[str, _SecretSpec | _Config | None] | None = ...,
        storage: Mapping[str, _Storage | _Config | None] | None = ...,
        ordinals: _Ordinals | _Config | None = ...,
        oauth_client: _OAuthClient | _Config | None = ...,
        dapr: _DaprSettings | _Config | None = ...,
        single: bool | None = ...,
        after: _List[str] | None = ...,
        allow_from: _List[_Config] | None = ...,
        calls_all: bool | None = ...,
    ) -> None: ...

class ServiceTemplate(_ServiceTemplate):
    ports: tuple[PortTemplate, ...]
    def __init__(
        self,
        *,
        type: Literal["ClusterIP", "NodePort", "LoadBalancer"] | None = ...,
        labels: Mapping[str, str | None] | None = ...,
        annotations: Mapping[str, str | Output[str] | Opaque | None] | None = ...,
        ports: _List[_PortTemplate | _Config] | None = ...,
        external_traffic_policy: Literal["Cluster", "Local"] | None = ...,
        load_balancer_class: str | None = ...,
        load_balancer_source_ranges: _List[str] | None = ...,
        session_affinity: Literal["None", "ClientIP"] | None = ...,
        ip_family_policy: Literal["SingleStack", "PreferDualStack", "RequireDualStack"] | None = ...,
        ip_families: _List[Literal["IPv4", "IPv6"]] | None = ...,
        spec: _Config | None = ...,
    ) -> None: ...

class Sidecar(_Sidecar):
    env_from: tuple[EnvSource, ...]
    ports: dict[str, ExtraPort]
    def __init__(
        self,
        *,
        env: Mapping[str, str | _Config | _FromConfigMap | _FromField | _Verbatim | Output[str] | Opaque | None] | None = ...,
        env_from: _List[_EnvSource | _Config] | None = ...,
        env_prefix: str | None = ...,
        groups: Mapping[str, bool | None] | None = ...,
        resources: Mapping[str, Mapping[str, str | float | None] | None] | None = ...,
        security_context: _Config | None = ...,
        volume_mounts: _List[_Config] | None = ...,
        writable_tmp: bool | None = ...,
        image_pull_policy: Literal["Always", "IfNotPresent", "Never"] | None = ...,
        debug: bool | None = ...,
        dev: bool | None = ...,
        image: str | None = ...,
        command: _List[str | Output[str] | Opaque] | None = ...,
        args: _List[str | Output[str] | Opaque] | None = ...,
        ports: Mapping[str, _ExtraPort | _Config | None] | None = ...,
        startup: str | Literal[False] | _Config | None = ...,
        readiness: str | Literal[False] | _Config | None = ...,
        liveness: str | Literal[False] | _Config | None = ...,
    ) -> None: ...

class Source(_Source):
    subject_transforms: tuple[Transform, ...] | None
    external: External | None
    def __init__(
        self,
        *,
        name: str,
        filter_subject: str | None = ...,
        subject_transforms: _List[_Transform | _Config] | None = ...,
        opt_start_seq: int | None = ...,
        opt_start_time: str | None = ...,
        external: _External | _Config | None = ...,
    ) -> None: ...

class StackBrokerSpec(_StackBrokerSpec):
    tls: TlsSpec | None
    monitoring: Monitoring
    stream: StreamSettings | None
    def __init__(
        self,
        *,
        url: str | _Config | Output[str] | Opaque,
        username: str | _Config | Output[str] | Opaque | None = ...,
        password: _Config | Output[str] | Opaque | None = ...,
        token: _Config | Output[str] | Opaque | None = ...,
        nkey: _Config | Output[str] | Opaque | None = ...,
        creds: _Config | Output[str] | Opaque | None = ...,
        tls: _TlsSpec | _Config | None = ...,
        domain: str | None = ...,
        inbox_prefix: str | None = ...,
        direct: bool | None = ...,
        monitoring: _Monitoring | _Config | None = ...,
        mode: Literal["OneStreamByStack", "OneStreamByService"] | None = ...,
        stream: _StreamSettings | _Config | None = ...,
        scheme: Literal["nats", "kafka"] | None = ...,
        manage: bool | None = ...,
        prefix_groups: bool | None = ...,
    ) -> None: ...

class StackSpec(_StackSpec):
    streams: dict[str, StreamSpec]
    buckets: dict[str, BucketSpec]
    topics: dict[str, TopicSpec]
    consumer_defaults: DeliverySettings | None
    urls: Urls | None
    postgres: PostgresSpec | None
    broker: StackBrokerSpec | None
    consumers: dict[str, OutsideConsumption]
    dapr: DaprResources
    telemetry: Telemetry | None
    ingress: IngressSpec | None
    images: Images
    workloads: WorkloadSettings
    deployments: WorkloadSettings
    jobs: PodSettings
    service_accounts: dict[str, ServiceAccountSpec]
    secret_copy: SecretCopy | None
    modules: dict[str, ModuleSpec]
    charts: dict[str, ChartSpec]
    patches: tuple[Patch, ...]
    def __init__(
        self,
        *,
        streams: Mapping[str, _StreamSpec | _Config | None] | None = ...,
        buckets: Mapping[str, _BucketSpec | _Config | None] | None = ...,
        topics: Mapping[str, _TopicSpec | _Config | None] | None = ...,
        consumer_defaults: _DeliverySettings | _Config | None = ...,
        namespace: str | None = ...,
        renamed_from: str | _List[str] | None = ...,
        namespace_labels: Mapping[str, str | None] | None = ...,
        namespace_annotations: Mapping[str, str | None] | None = ...,
        host: str | Output[str] | Opaque | None = ...,
        scheme: Literal["http", "https"] | None = ...,
        urls: _Urls | _Config | None = ...,
        version: str | _Config | None = ...,
        version_set: str | None = ...,
        light: bool | None = ...,
        disabled: bool | None = ...,
        ephemeral: bool | None = ...,
        adopt: bool | None = ...,
        open_shift: bool | None = ...,
        debug: bool | None = ...,
        dev: bool | None = ...,
        postgres: _PostgresSpec | _Config | None = ...,
        broker: _StackBrokerSpec | _Config | None = ...,
        publishes: _List[str] | None = ...,
        consumers: Mapping[str, _List[str] | _OutsideConsumption | _Config | None] | None = ...,
        dapr: _DaprResources | _Config | None = ...,
        telemetry: _Telemetry | _Config | None = ...,
        ingress: _IngressSpec | _Config | None = ...,
        images: _Images | _Config | None = ...,
        workloads: _WorkloadSettings | _Config | None = ...,
        deployments: _WorkloadSettings | _Config | None = ...,
        jobs: _PodSettings | _Config | None = ...,
        service_accounts: Mapping[str, _ServiceAccountSpec | _Config | None] | None = ...,
        aws_service_account: str | None = ...,
        network_policies: bool | None = ...,
        secret_copy: _SecretCopy | _Config | None = ...,
        not_secret: _List[str] | None = ...,
        catalogs: Mapping[str, _Config | None] | None = ...,
        modules: Mapping[str, _ModuleSpec | _Config | None] | None = ...,
        objects: _List[_Config] | None = ...,
        manifests: _List[str] | None = ...,
        charts: Mapping[str, _ChartSpec | _Config | None] | None = ...,
        patches: _List[_Patch | _Config] | None = ...,
    ) -> None: ...

class StackTopicsSpec(_StackTopicsSpec):
    consumers: dict[str, SubscriptionSpec]
    stream: StreamSettings | None
    def __init__(
        self,
        *,
        name: str,
        publishers: _List[str],
        consumers: Mapping[str, _List[str] | _SubscriptionSpec | _Config | None] | None = ...,
        versions: _List[str] | None = ...,
        mode: Literal["OneStreamByStack", "OneStreamByService"] | None = ...,
        stream: _StreamSettings | _Config | None = ...,
    ) -> None: ...

class Storage(_Storage):
    def __init__(
        self,
        *,
        mount_path: str,
        size: str | float,
        storage_class_name: str | None = ...,
        access_modes: _List[Literal["ReadWriteOnce", "ReadWriteOncePod", "ReadWriteMany"]] | None = ...,
        annotations: Mapping[str, str | None] | None = ...,
        claims: int | None = ...,
    ) -> None: ...

class StreamSettings(_StreamSettings):
    placement: Placement | None
    republish: Republish | None
    def __init__(
        self,
        *,
        description: str | None = ...,
        retention: Literal["limits", "interest", "workqueue"] | None = ...,
        storage: Literal["file", "memory"] | None = ...,
        replicas: int | None = ...,
        max_age: str | Literal[0] | None = ...,
        max_bytes: str | int | None = ...,
        max_msgs: int | None = ...,
        max_msgs_per_subject: int | None = ...,
        max_msg_size: str | int | None = ...,
        max_consumers: int | None = ...,
        discard: Literal["old", "new"] | None = ...,
        discard_new_per_subject: bool | None = ...,
        duplicate_window: str | Literal[0] | None = ...,
        compression: Literal["none", "s2"] | None = ...,
        allow_direct: bool | None = ...,
        allow_rollup_hdrs: bool | None = ...,
        allow_msg_ttl: bool | None = ...,
        deny_delete: bool | None = ...,
        deny_purge: bool | None = ...,
        no_ack: bool | None = ...,
        placement: _Placement | _Config | None = ...,
        republish: _Republish | _Config | None = ...,
        metadata: Mapping[str, str | None] | None = ...,
        extra: _Config | None = ...,
        keep_on_delete: bool | None = ...,
        adopt: bool | str | None = ...,
    ) -> None: ...

class StreamSpec(_StreamSpec):
    placement: Placement | None
    republish: Republish | None
    mirror: Source | None
    sources: tuple[Source, ...] | None
    subject_transform: Transform | None
    consumers: dict[str, ConsumerSpec]
    def __init__(
        self,
        *,
        description: str | None = ...,
        retention: Literal["limits", "interest", "workqueue"] | None = ...,
        storage: Literal["file", "memory"] | None = ...,
        replicas: int | None = ...,
        max_age: str | Literal[0] | None = ...,
        max_bytes: str | int | None = ...,
        max_msgs: int | None = ...,
        max_msgs_per_subject: int | None = ...,
        max_msg_size: str | int | None = ...,
        max_consumers: int | None = ...,
        discard: Literal["old", "new"] | None = ...,
        discard_new_per_subject: bool | None = ...,
        duplicate_window: str | Literal[0] | None = ...,
        compression: Literal["none", "s2"] | None = ...,
        allow_direct: bool | None = ...,
        allow_rollup_hdrs: bool | None = ...,
        allow_msg_ttl: bool | None = ...,
        deny_delete: bool | None = ...,
        deny_purge: bool | None = ...,
        no_ack: bool | None = ...,
        placement: _Placement | _Config | None = ...,
        republish: _Republish | _Config | None = ...,
        metadata: Mapping[str, str | None] | None = ...,
        extra: _Config | None = ...,
        keep_on_delete: bool | None = ...,
        adopt: bool | str | None = ...,
        subjects: _List[str] | None = ...,
        mirror: _Source | _Config | None = ...,
        sources: _List[_Source | _Config] | None = ...,
        subject_transform: _Transform | _Config | None = ...,
        external: bool | None = ...,
        consumers: Mapping[str, _ConsumerSpec | _Config | None] | None = ...,
    ) -> None: ...

class SubscriptionSpec(_SubscriptionSpec):
    dead_letters: DeadLetterSettings | None
    def __init__(
        self,
        *,
        description: str | None = ...,
        ack_policy: Literal["explicit", "all", "none"] | None = ...,
        ack_wait: str | Literal[0] | None = ...,
        max_deliver: int | None = ...,
        dead_letters: bool | _DeadLetterSettings | _Config | None = ...,
        report_losses: bool | None = ...,
        paused: bool | None = ...,
        backoff: _List[str | Literal[0]] | None = ...,
        max_ack_pending: int | None = ...,
        deliver_policy: Literal["all", "last", "new", "by_start_sequence", "by_start_time", "last_per_subject"] | None = ...,
        opt_start_seq: int | None = ...,
        opt_start_time: str | None = ...,
        replay_policy: Literal["instant", "original"] | None = ...,
        headers_only: bool | None = ...,
        inactive_threshold: str | Literal[0] | None = ...,
        idle_heartbeat: str | Literal[0] | None = ...,
        flow_control: bool | None = ...,
        max_waiting: int | None = ...,
        max_batch: int | None = ...,
        max_expires: str | Literal[0] | None = ...,
        replicas: int | None = ...,
        metadata: Mapping[str, str | None] | None = ...,
        extra: _Config | None = ...,
        adopt: bool | str | None = ...,
        pull: bool | None = ...,
        deliver_subject: str | None = ...,
        sources: _List[str],
    ) -> None: ...

class Telemetry(_Telemetry):
    traces: Exporter | None
    metrics: Exporter | None
    def __init__(
        self,
        *,
        traces: _Exporter | _Config | None = ...,
        metrics: _Exporter | _Config | None = ...,
        resource_attributes: Mapping[str, str | None] | None = ...,
    ) -> None: ...

class Tls(_Tls):
    def __init__(
        self,
        *,
        secret_name: str | None = ...,
    ) -> None: ...

class TlsSpec(_TlsSpec):
    def __init__(
        self,
        *,
        ca: str | _Config | Output[str] | Opaque | None = ...,
        cert: str | _Config | Output[str] | Opaque | None = ...,
        key: _Config | Output[str] | Opaque | None = ...,
        server_name: str | None = ...,
        handshake_first: bool | None = ...,
    ) -> None: ...

class TopicSpec(_TopicSpec):
    consumers: dict[str, GroupSpec]
    def __init__(
        self,
        *,
        partitions: int | None = ...,
        replicas: int | None = ...,
        retention: str | None = ...,
        retention_bytes: str | int | None = ...,
        compact: bool | None = ...,
        extra: Mapping[str, str | float | bool | None] | None = ...,
        keep_on_delete: bool | None = ...,
        adopt: bool | str | None = ...,
        external: bool | None = ...,
        consumers: Mapping[str, _GroupSpec | _Config | None] | None = ...,
    ) -> None: ...

class Transform(_Transform):
    def __init__(
        self,
        *,
        src: str,
        dest: str,
    ) -> None: ...

class UdpServiceTemplate(_UdpServiceTemplate):
    ports: tuple[PortTemplate, ...]
    def __init__(
        self,
        *,
        type: Literal["ClusterIP", "NodePort", "LoadBalancer"] | None = ...,
        labels: Mapping[str, str | None] | None = ...,
        annotations: Mapping[str, str | Output[str] | Opaque | None] | None = ...,
        ports: _List[_PortTemplate | _Config] | None = ...,
        external_traffic_policy: Literal["Cluster", "Local"] | None = ...,
        load_balancer_class: str | None = ...,
        load_balancer_source_ranges: _List[str] | None = ...,
        session_affinity: Literal["None", "ClientIP"] | None = ...,
        ip_family_policy: Literal["SingleStack", "PreferDualStack", "RequireDualStack"] | None = ...,
        ip_families: _List[Literal["IPv4", "IPv6"]] | None = ...,
        spec: _Config | None = ...,
        name: str | None = ...,
    ) -> None: ...

class Urls(_Urls):
    def __init__(
        self,
        *,
        stack: str | Output[str] | Opaque | None = ...,
        issuer: str | Output[str] | Opaque | None = ...,
    ) -> None: ...

class Verbatim(_Verbatim):
    def __init__(
        self,
        *,
        text: str | Output[str] | Opaque,
    ) -> None: ...

class WorkloadSettings(_WorkloadSettings):
    env_from: tuple[EnvSource, ...]
    sidecars: dict[str, Sidecar]
    autoscaler: Autoscaler | None
    disruption_budget: DisruptionBudget | None
    rolling_update: RollingUpdate
    def __init__(
        self,
        *,
        env: Mapping[str, str | _Config | _FromConfigMap | _FromField | _Verbatim | Output[str] | Opaque | None] | None = ...,
        env_from: _List[_EnvSource | _Config] | None = ...,
        env_prefix: str | None = ...,
        groups: Mapping[str, bool | None] | None = ...,
        resources: Mapping[str, Mapping[str, str | float | None] | None] | None = ...,
        security_context: _Config | None = ...,
        volume_mounts: _List[_Config] | None = ...,
        writable_tmp: bool | None = ...,
        image_pull_policy: Literal["Always", "IfNotPresent", "Never"] | None = ...,
        debug: bool | None = ...,
        dev: bool | None = ...,
        labels: Mapping[str, str | None] | None = ...,
        annotations: Mapping[str, str | None] | None = ...,
        pod_annotations: Mapping[str, str | None] | None = ...,
        node_selector: Mapping[str, str | None] | None = ...,
        tolerations: _List[_Config] | None = ...,
        affinity: _Config | None = ...,
        topology_spread_constraints: _List[_Config] | None = ...,
        priority_class_name: str | None = ...,
        service_account_name: str | None = ...,
        termination_grace_period_seconds: int | None = ...,
        pod_security_context: _Config | None = ...,
        enable_service_links: bool | None = ...,
        automount_service_account_token: bool | None = ...,
        volumes: _List[_Config] | None = ...,
        sidecars: Mapping[str, _Sidecar | _Config | None] | None = ...,
        timeout: str | None = ...,
        replicas: int | None = ...,
        autoscaler: _Autoscaler | _Config | None = ...,
        disruption_budget: _DisruptionBudget | _Config | None = ...,
        strategy: Literal["RollingUpdate", "Recreate"] | None = ...,
        rolling_update: _RollingUpdate | _Config | None = ...,
        drain_seconds: int | None = ...,
        target_by_number: bool | None = ...,
        service_annotations: Mapping[str, str | None] | None = ...,
    ) -> None: ...
