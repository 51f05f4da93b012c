"""Import writes our own keys where a person would, and they render what came in."""

import base64
import cProfile
import gzip
import json
import pstats

import pytest

from tests.importing.support import (
    deployment,
    imported,
    manifest,
    notes,
    pod_of,
    refusal,
    rendered,
    stack_of,
    variables,
)
from tests.importing.test_secrets import as_started
from tests.importing.test_streams import nack

NGINX = "nginx.ingress.kubernetes.io/"


def service(name, *ports, app="web"):
    return manifest("Service", name, spec={"selector": {"app": app}, "ports": list(ports)})


def ingress(name, path, port, path_type="Prefix", host="shop.example.com", **annotations):
    backend = {"service": {"name": "storefront", "port": port}}
    rules = [{"host": host, "http": {"paths": [{"path": path, "pathType": path_type, "backend": backend}]}}]
    metadata = {"annotations": {NGINX + key: value for key, value in annotations.items()}}
    return manifest("Ingress", name, "networking.k8s.io/v1", metadata, spec={"rules": rules})


def with_pod_annotations(workload, **annotations):
    workload["spec"]["template"]["metadata"]["annotations"] = {f"dapr.io/{k}": v for k, v in annotations.items()}
    return workload


def dapr(kind, name, version="v1alpha1", **body):
    return manifest(kind, name, f"dapr.io/{version}", **body)


def test_a_service_and_its_ingresses_keep_their_names_without_a_patch():
    ports = [{"name": "ui-port", "containerPort": 3000}, {"name": "admin", "containerPort": 9000}]
    offered = [
        {"name": "ui", "port": 80, "targetPort": "ui-port"},
        {"name": "grpc-admin", "port": 9000, "appProtocol": "grpc"},
    ]
    routes = [
        ingress("shop", "/shop(/|$)(.*)", {"number": 80}, ssl="off", rewrite="/$2"),
        ingress("shop-redirect", "/old", {"name": "ui"}, "Exact", "old.example.com", ssl="off"),
    ]
    elsewhere = ingress("admin", "/admin", {"number": 9000})
    result = imported(deployment(ports=ports), service("storefront", *offered), *routes, elsewhere)
    stack, objects = stack_of(result), rendered(result)
    assert ("patches" in stack, [each["metadata"]["name"] for each in stack["objects"]]) == (False, ["admin"])
    assert [(p["name"], p["port"], p["targetPort"]) for p in objects["Service/storefront"]["spec"]["ports"]] == [
        ("ui", 80, "ui-port"),
        ("grpc-admin", 9000, "admin"),
    ]
    for given in routes:
        ours = objects[f"Ingress/{given['metadata']['name']}"]
        given["spec"]["rules"][0]["http"]["paths"][0]["backend"]["service"]["port"] = {"name": "ui"}
        assert (ours["spec"], ours["metadata"]["annotations"]) == (given["spec"], given["metadata"]["annotations"])


def test_dapr_has_its_keys_and_a_component_stays_open_to_every_app():
    app = with_pod_annotations(deployment(), enabled="true", config="tracing", **{"app-id": "cart", "app-port": "80"})
    settings = [*variables(redisPassword="hush", db=2), {"name": "user", "secretKeyRef": {"name": "redis"}}]
    spec = {"type": "pubsub.redis", "version": "v1", "metadata": settings}
    result = imported(
        app,
        dapr("Component", "events", spec=spec),
        dapr("Component", "others", spec=spec, scopes=["not-in-the-input"]),
        dapr("Component", "vaulted", spec=spec | {"metadata": settings[1:]}, auth={"secretStore": "vault"}),
        dapr("Subscription", "paid", spec={"pubsubname": "events", "topic": "paid", "route": "/paid"}, scopes=["cart"]),
        dapr("Configuration", "tracing", spec={"tracing": {"samplingRate": "1"}}),
    )
    stack, objects = stack_of(result), rendered(result)
    assert stack["modules"]["web"]["dapr"] == {"appId": "cart", "appPort": 80, "configuration": "tracing"}
    assert {key: list(each) for key, each in stack["dapr"].items()} == {
        "components": ["events"],
        "subscriptions": ["paid"],
        "configurations": ["tracing"],
    }
    assert ("patches" in stack, "hush" in result.text, "scopes" in objects["Component/events"]) == (False, False, False)
    assert objects["Component/vaulted"]["auth"] == {"secretStore": "vault"}
    for name in ("events", "others"):
        (source,) = (e["secretKeyRef"] for e in objects[f"Component/{name}"]["spec"]["metadata"] if "Pass" in e["name"])
        assert objects[f"Secret/{source['name']}"]["stringData"][source["key"]] == "hush"


def test_no_object_loses_a_label():
    part_of = {"app.kubernetes.io/part-of": "argocd", "app.kubernetes.io/version": "1"}
    web = deployment(envFrom=[{"configMapRef": {"name": "settings"}}], pod={"serviceAccountName": "web"})
    web["metadata"]["labels"] = {"team": "shop"}
    settings = manifest("ConfigMap", "settings", metadata={"labels": part_of | {"team": "shop"}}, data={"A": "1"})
    objects = rendered(imported(web, settings, manifest("ServiceAccount", "web", metadata={"labels": part_of})))
    for key, labels in (("ConfigMap/settings", settings["metadata"]["labels"]), ("ServiceAccount/web", part_of)):
        assert objects[key]["metadata"]["labels"].items() >= labels.items()
    assert "team" not in objects["Deployment/web"]["spec"]["template"]["metadata"]["labels"]


@pytest.mark.parametrize(
    "env",
    [
        [("LEVEL", "info"), ("AUDIT", "$(LEVEL)"), ("LEVEL", "debug")],
        [("A", "cost$"), ("B", "$(A)(C)"), ("C", "c"), ("A", "$(A)$(B)"), ("D", "$(A)"), ("A", "")],
        [("A", "$(A)x"), ("B", "$(A)"), ("A", "2")],
        [("PASSWORD", "hush"), ("OLD", "was $(PASSWORD)"), ("PASSWORD", "hush2")],
        [("A", "a\x85b"), ("B", "a\nb\x85 c\u2028"), ("C", "<<")],
    ],
)
@pytest.mark.parametrize("more", [{}, {"envFrom": [{"configMapRef": {"name": "elsewhere"}}]}])
def test_each_variable_keeps_its_value(env, more):
    given = {"env": [{"name": name, "value": value} for name, value in env]}
    result = imported(deployment(**given, **more))
    objects = rendered(result)
    assert as_started(objects, pod_of(objects)["containers"][0]) == as_started({}, given)
    assert "hush" not in result.text + notes(result)


def test_a_stateful_set_that_counts_from_one_has_the_claims_of_its_pods():
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    spec = {
        "replicas": 2,
        "ordinals": {"start": 1},
        "volumeClaimTemplates": [{"metadata": {"name": "d"}, "spec": claim}],
    }
    objects = rendered(
        imported(deployment("db", "StatefulSet", spec=spec, volumeMounts=[{"name": "d", "mountPath": "/d"}]))
    )
    assert [key for key in objects if "Claim" in key] == [f"PersistentVolumeClaim/d-db-{n}" for n in (1, 2)]
    assert objects["StatefulSet/db"]["spec"]["ordinals"] == {"start": 1}


def test_an_init_container_gets_only_its_own_variables():
    wait = {"name": "wait", "image": "busybox:1", "command": ["sleep", "1"]}
    result = imported(deployment(env=variables(A="1"), pod={"initContainers": [wait]}))
    assert pod_of(rendered(result))["initContainers"] == [wait | {"imagePullPolicy": "IfNotPresent"}]
    assert "patches" not in stack_of(result)


def test_yaml_is_read_as_helm_reads_it():
    stream = "apiVersion: jetstream.nats.io/v1beta2\nkind: Stream\nmetadata: {name: s, name: t}\n"
    stream += "spec: {name: s, maxBytes: 1.048576e+07, description: <<}"
    assert (
        imported(stream).config["eventstack:brokers"]["nats"]["streams"]["s"].items()
        >= {"maxBytes": "10Mi", "description": "<<"}.items()
    )


def test_consumers_go_to_their_modules_and_share_their_settings():
    shared = {"streamName": "orders", "ackPolicy": "explicit", "ackWait": "1m", "maxDeliver": 5}
    objects = [
        deployment(),
        deployment("mail"),
        nack("Stream", name="orders", subjects=["orders.>"]),
        nack("Consumer", "a", durableName="web-paid", filterSubject="orders.paid", **shared),
        nack("Consumer", "b", durableName="receipts", **shared | {"maxDeliver": 9}),
        nack("Consumer", "c", durableName="audit", **shared),
    ]
    result = imported(*objects, consumers={"orders/rec*": "mail"})
    stack = stack_of(result)
    assert stack["consumerDefaults"] == {"ackWait": "1m", "maxDeliver": 5}
    assert stack["modules"]["web"]["consumers"] == {"web-paid": {"stream": "orders", "subjects": ["orders.paid"]}}
    assert stack["modules"]["mail"]["consumers"] == {"receipts": {"stream": "orders", "maxDeliver": 9}}
    assert (stack["streams"]["orders"]["consumers"], "differs in NATS" in notes(result)) == ({"audit": {}}, False)
    assert "web-paid: by its name it went to the module web" in notes(result)
    assert "env" not in pod_of(rendered(result))["containers"][0]
    assert "Did you mean `mail`?" in refusal(*objects, consumers={"audit": "mails"})
    assert "no consumer has this name" in refusal(*objects, consumers={"nobody": "mail"})


def test_a_helm_release_stays_a_chart_with_its_values(tool, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tool("helm")).rpartition("/")[0])
    monkeypatch.chdir(tmp_path)
    secret = "{apiVersion: v1, kind: Secret, metadata: {name: cache}, stringData: {key: '%s'}}"
    (tmp_path / "cache/templates").mkdir(parents=True)
    (tmp_path / "cache/Chart.yaml").write_text("{apiVersion: v2, name: cache, version: 1.0.0}")
    (tmp_path / "cache/templates/secret.yaml").write_text(secret % "{{ .Values.auth.secret }}")

    def record(version, status, values):
        release = {"name": "cache", "namespace": "shop", "version": version, "config": values}
        release |= {"chart": {"metadata": {"name": "cache", "version": "1.0.0"}}, "manifest": secret % "hush"}
        data = {"release": base64.b64encode(base64.b64encode(gzip.compress(json.dumps(release).encode()))).decode()}
        labels = {"labels": {"owner": "helm", "name": "cache", "status": status}}
        return manifest("Secret", f"cache.v{version}", metadata=labels, type="helm.sh/release.v1", data=data)

    values = {"auth": {"secret": "hush", "existingSecret": "other"}, "log": {"file": "/log"}}
    objects = [record(1, "deployed", values), record(2, "failed", {}), secret % "hush", deployment()]
    result = imported(*objects, charts={"cache": "cache"})
    expected = {
        "auth": {"secret": {"env": "SHOP_CACHE_AUTH_SECRET"}, "existingSecret": "other"},
        "log": {"literal": {"file": "/log"}},
    }
    assert stack_of(result)["charts"] == {"cache": {"chart": "cache", "values": expected}}
    assert (result.secrets, "objects" in stack_of(result)) == ({"SHOP_CACHE_AUTH_SECRET": "hush"}, False)
    assert "no record of this release" in refusal(deployment(), charts={"cache": "cache"})


def test_ten_times_the_workloads_are_ten_times_the_work():
    def calls(count):
        objects = []
        for name in (f"app{number}" for number in range(count)):
            env, source = variables(TOKEN=f"{name}-hush-4711"), [{"configMapRef": {"name": name}}]
            objects += [deployment(name, env=env, envFrom=source), service(f"{name}-api", {"port": 80}, app=name)]
            objects.append(manifest("ConfigMap", name, data={"NAME": name}))
        with cProfile.Profile() as profile:
            imported(*objects)
        return pstats.Stats(profile).total_calls

    calls(1)  # The first run loads what it needs.
    assert calls(40) < 10 * calls(4)
