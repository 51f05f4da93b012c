"""A user's program. test_typed_program.py type-checks it, and runs it under the mocks and the engine."""

from collections.abc import Mapping, Sequence
from typing import assert_type

import pulumi
import pulumi_kubernetes as kubernetes

import eventstack as es
from eventstack.api.outputs import AsOutputs, AsValues, ServiceOutputs

config = pulumi.Config()
name, nats_url = config.require("name"), config.require("nats")
opts = pulumi.ResourceOptions(provider=es.KubernetesProvider())


def with_image(module: str, *, args: Sequence[str] = (), env: Mapping[str, str] | None = None) -> es.ModuleSpec:
    return es.ModuleSpec(image=f"example.com/{module}:v1.0.0", args=args, env=env)


def image_of(module: es.ModuleSpec) -> str | None:
    return module.image


def mail(context: es.ModuleContext) -> es.ModuleSpec:
    return es.ModuleSpec(image="example.com/mail", http=False, consumes=["orders"], env={"NAME": context.name})


migration = es.Migration(args=["migrate", pulumi.Output.from_input("up")])
arguments = ["serve", "--quietly"]
limits = {"limits": {"memory": "256Mi"}}
spec = es.StackSpec(
    host=pulumi.Output.secret("hidden.example.com"),
    broker=es.StackBrokerSpec(url=pulumi.Output.from_input(nats_url), stream={"maxAge": "7d"}),
    postgres=es.PostgresSpec(url="postgresql://app@db.data.svc", password=pulumi.Output.secret("hidden-password")),
    buckets={"carts": es.BucketSpec(ttl="1h", max_bytes=1_000_000)},
    workloads=es.WorkloadSettings(resources=limits, timeout="10m", rolling_update=es.RollingUpdate(max_surge="50%")),
    modules={
        "orders": es.ModuleSpec(
            image="example.com/orders",
            version="v1.0.0",
            args=arguments,
            services={"orders": es.ServiceSpec(labels={"sandbox/outcome": config.get("outcome")})},
            publishes=True,
            database=es.Database(migrate=migration),
            http=es.Http(path="/orders", methods=["GET", "POST"], paths=["/old", es.PublishedPath(path="/new")]),
            env={"MODE": "fast", "NODE": es.FromField(field="spec.nodeName"), "PRICE": es.verbatim("$5"), "DEV": None},
            secrets={"keys": es.SecretSpec(data={"signing": es.Generate(generate="password")})},
            resources={"requests": {"cpu": 0.5}},
            liveness="/health",
            oauth_client={},
            dapr=es.DaprSettings(),
        ),
        "shipping": es.ModuleSpec(
            image="example.com/shipping:v1.0.0",
            consumes=es.Consumption(sources=["orders"], backoff=["1s", "1m"], max_deliver=5, dead_letters=True),
            buckets=("carts",),
        ),
        "catalog": with_image("catalog", args=arguments, env={"MODE": "slow"}),
        "search": {"image": "example.com/search:v1.0.0", "dependsOn": ["catalog"]},
        "mail": es.ModuleSpec(definition=mail, version="v1.0.0"),
    },
)
assert image_of(with_image("catalog")) == "example.com/catalog:v1.0.0"
assert image_of(es.StackSpec(modules={"web": {"image": "web"}}).modules["web"]) == "web"
assert_type(spec.modules["orders"].depends_on, tuple[str, ...])
shop = es.StackComponent(name, spec, opts, allow_loss=[])

readings = es.StreamSpec(subjects=[f"{name}-readings.>"], max_age="7d", max_bytes="1Mi", consumers={"archiver": {}})
streams = {f"{name}-readings": readings, f"{name}-other": es.StreamSpec()}
telemetry = es.BrokerComponent("telemetry", es.BrokerSpec(url=nats_url, streams=streams), opts=opts)

api = es.EmqxApi(url=config.require("emqx"), username="sandbox", password=pulumi.Output.secret("sandbox"))
edge_spec = es.EmqxSpec(namespace=name, selector={"app": "emqx"}, api=api, listeners={"exclude": [8083, "wss-*"]})
edge = es.EmqxListener("edge", edge_spec, opts, after=[shop.namespace])


def workload(app: str) -> dict[str, object]:
    annotations = {"dapr.io/enabled": "true", "dapr.io/app-id": app}
    template = {"metadata": {"labels": {"app": app}, "annotations": annotations}}
    pods = {"selector": {"matchLabels": {"app": app}}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": app}, "spec": pods}


dapr_spec = es.DaprSpec(default_namespace=name, adopt=False)
dapr = es.DaprService("dapr", dapr_spec, opts, workloads=[workload("cart"), workload("till")], after=[shop.namespace])


def address(service: ServiceOutputs[AsOutputs]) -> pulumi.Output[str]:
    return service.url


def referenced_address(environment: es.EnvironmentReference) -> str | None:
    stack = environment.stacks[name]
    assert_type(stack.services["orders"], ServiceOutputs[AsValues])
    assert_type(stack.services["orders"].ports["http"], int)
    assert_type(stack.broker.stream_of("orders"), str)
    assert_type(environment.client_secret(name, "orders"), pulumi.Output[str])
    return stack.services["orders"].url


assert_type(shop.services["orders"].ports["http"], pulumi.Output[int])
assert_type(shop.broker.stream_of("orders"), pulumi.Output[str])
assert_type(shop.namespace.name, pulumi.Output[str])
leaves = {
    "service": address(shop.services["orders"]),
    "database": shop.modules["orders"].database,
    "topic": shop.broker.stream_of("orders"),
    "bucket": shop.broker.buckets["carts"].stream,
    "stream": telemetry.streams[f"{name}-readings"].subjects.apply(",".join),
    "consumer": telemetry.consumers[f"{name}-readings/archiver"].name,
    "port": edge.ports["tcp-default"].address,
    "app": dapr.apps[name]["cart"].host,
}
for key, leaf in leaves.items():
    metadata = kubernetes.meta.v1.ObjectMetaArgs(name=f"uses-{key}", namespace=shop.namespace.name)
    kubernetes.core.v1.ConfigMap(f"uses-{key}", metadata=metadata, data={"value": leaf}, opts=opts)

pulumi.export("publicUrl", shop.services["orders"].public_url)
pulumi.export("client", shop.secret_outputs["clients"]["orders"])
pulumi.export("ports", {service: each.ports for service, each in shop.services.items()})
pulumi.export("subjects", telemetry.streams[f"{name}-readings"].subjects)
pulumi.export("version", shop.outputs["modules"]["orders"]["version"])
