"""The specs that users write.

A spec accepts more than it stores, such as a list for a tuple, which type checkers cannot read from a Pydantic model.
So they read specs.pyi, which `python -m tests.package.spec_stub` generates from the models that are imported here.
"""

# ruff: noqa: F401

from eventstack.broker.connection import TlsSpec
from eventstack.broker.kafka.spec import GroupSpec, TopicSpec
from eventstack.broker.nats.buckets import BucketSpec
from eventstack.broker.nats.settings import (
    DeadLetterSettings,
    DeliverySettings,
    External,
    Placement,
    Republish,
    Source,
    StreamSettings,
    Transform,
)
from eventstack.broker.spec import (
    BrokerSpec,
    ConsumerSpec,
    ModuleConsumerSpec,
    Monitoring,
    StackBrokerSpec,
    StackTopicsSpec,
    StreamSpec,
    SubscriptionSpec,
)
from eventstack.dapr.spec import DaprSettings, DaprSpec
from eventstack.emqx.spec import EmqxApi, EmqxSpec, ListenerChoice, PortTemplate, ServiceTemplate, UdpServiceTemplate
from eventstack.model.sensitive import FromConfig, FromEnv, FromFile, FromSecret
from eventstack.stack.spec.charts import ChartSpec
from eventstack.stack.spec.module import (
    Consumption,
    CronJobSpec,
    Database,
    Hook,
    Migration,
    ModuleSpec,
    OutsideConsumption,
    Urls,
)
from eventstack.stack.spec.pods import (
    Autoscaler,
    DisruptionBudget,
    EnvSource,
    ExtraPort,
    InitContainer,
    PodSettings,
    RollingUpdate,
    Sidecar,
    WorkloadSettings,
)
from eventstack.stack.spec.postgres import PostgresSpec
from eventstack.stack.spec.service import (
    ConfigSpec,
    Http,
    IngressSpec,
    OAuthClient,
    Ordinals,
    PublishedPath,
    Route,
    SecretSpec,
    ServiceSpec,
    Storage,
    Tls,
)
from eventstack.stack.spec.stack import (
    DaprBulk,
    DaprComponent,
    DaprResources,
    DaprRule,
    DaprSubscription,
    Exporter,
    Images,
    Patch,
    PolicyRule,
    SecretCopy,
    ServiceAccountSpec,
    StackSpec,
    Telemetry,
)
from eventstack.stack.spec.values import FromConfigMap, FromField, Generate, Verbatim
