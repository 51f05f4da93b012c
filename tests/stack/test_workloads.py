"""The objects that a service becomes."""

import pytest

from eventstack.model.kubernetes.workloads import pod_spec
from eventstack.stack.modules.images import mirrored, split_image
from tests.stack.planning import POSTGRES, Planned, errors, module

DIGEST = "sha256:" + "a" * 64


def app(stack=None, **settings):
    return Planned({**(stack or {}), "modules": {"app": module(**settings)}})


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        ("postgres:17", "hub.local/library/postgres:17"),
        ("curlimages/curl", "hub.local/curlimages/curl"),
        ("ghcr.io/team/app:v1", "mirror:5000/team/app:v1"),
        ("ghcr.io/team/special:v1", "vendor.local/renamed:v1"),
        ("ghcr.io/team/specialist:v1", "mirror:5000/team/specialist:v1"),
        (f"localhost:5000/app@{DIGEST}", f"localhost:5000/app@{DIGEST}"),
    ],
)
def test_mirrors_read_ports_digests_and_short_names(image, expected):
    mirrors = {"docker.io": "hub.local", "ghcr.io": "mirror:5000", "ghcr.io/team/special": "vendor.local/renamed"}
    assert mirrored(split_image(image), mirrors).reference == expected


@pytest.mark.parametrize(
    ("settings", "image", "policy"),
    [
        ({"image": "host:5000/app"}, "host:5000/app:v1.0.0", "IfNotPresent"),
        ({"image": "app:main", "version": None}, "app:main", "Always"),
        ({"image": "app", "version": "main", "digest": DIGEST}, f"app:main@{DIGEST}", "IfNotPresent"),
        ({"image": "app", "version": f"v1.0.0@{DIGEST}"}, f"app:v1.0.0@{DIGEST}", "IfNotPresent"),
        ({"image": f"app@{DIGEST}", "version": None}, f"app@{DIGEST}", "IfNotPresent"),
        ({"image": "app", "imagePullPolicy": "Never"}, "app:v1.0.0", "Never"),
    ],
)
def test_the_image_and_its_pull_policy(settings, image, policy):
    container = app(**settings).container("app")
    assert (container["image"], container["imagePullPolicy"]) == (image, policy)


def test_scheduling_and_image_settings_reach_every_pod():
    scheduling = {
        "nodeSelector": {"pool": "apps"},
        "tolerations": [{"key": "apps", "operator": "Exists"}],
        "affinity": {"nodeAffinity": {"any": "shape"}},
        "serviceAccountName": "app",
    }
    images = {"mirrors": {"docker.io": "mirror.local", "registry.example.com": "mirror.local"}, "pullSecrets": ["pull"]}
    workloads = scheduling | {"topologySpreadConstraints": [{"topologyKey": "zone"}]}
    planned = app(
        {"postgres": POSTGRES, "workloads": workloads, "images": images},
        database={"migrate": {}},
        preUpgrade=[{"name": "check", "image": "curlimages/curl:8.2.1"}],
        cronJobs={"tidy": {"schedule": "0 3 * * *"}},
        initContainers=[{"args": ["wait"]}],
    )
    pods = [pod_spec(each) for each in planned.manifests if each["kind"] in ("Deployment", "Job", "CronJob")]
    assert len(pods) == 5
    for pod in pods:
        assert {key: pod[key] for key in scheduling} == scheduling
        assert pod["imagePullSecrets"] == [{"name": "pull"}]
        assert pod["topologySpreadConstraints"][0]["labelSelector"]["matchLabels"]
        assert all(
            each["image"].startswith("mirror.local/") for each in pod["containers"] + pod.get("initContainers", [])
        )


def test_no_service_selects_a_jobs_pod():
    planned = app({"postgres": POSTGRES}, database={"migrate": {}}, dapr={})
    labels = planned.job("app/migrate")["spec"]["template"]["metadata"]["labels"]
    selectors = [planned.get("Service", name)["spec"]["selector"] for name in ("app", "app-dapr")]
    assert not any(selector.items() <= labels.items() for selector in selectors)


def test_the_nearest_way_to_scale_wins():
    autoscaled = {"autoscaler": {"maxReplicas": 5}, "resources": {"requests": {"cpu": 0.5}}}
    modules = {"fixed": module(), "scaled": module(**autoscaled), "one": module(single=True)}
    planned = Planned({"workloads": {"replicas": 2, "disruptionBudget": {}}, "modules": modules})
    specs = {name: planned.get("Deployment", name)["spec"] for name in modules}
    assert {name: spec.get("replicas") for name, spec in specs.items()} == {"fixed": 2, "scaled": None, "one": 1}
    assert specs["one"]["strategy"] == {"type": "Recreate"}
    assert planned.names("HorizontalPodAutoscaler") == ["scaled"]
    assert planned.names("PodDisruptionBudget") == ["fixed", "scaled"]
    assert "replicas" not in app().get("Deployment", "app")["spec"]


@pytest.mark.parametrize(
    ("liveness", "request_"),
    [
        ("default", {"path": "/_healthcheck", "port": 8080}),
        ("legacy", {"path": "/_health", "port": 8080}),
        ("/up", {"path": "/up", "port": 8080}),
        (
            "https://health.example.com/up?full=1",
            {"scheme": "HTTPS", "host": "health.example.com", "port": 443, "path": "/up?full=1"},
        ),
        ("http://localhost:9000", {"scheme": "HTTP", "port": 9000, "path": "/"}),
        ({"httpGet": {"path": "/mine", "port": "http"}}, {"path": "/mine", "port": 8080}),
        ("off", None),
        (None, None),
    ],
)
def test_liveness(liveness, request_):
    assert app(liveness=liveness).container("app").get("livenessProbe", {}).get("httpGet") == request_


def test_a_worker_has_no_port_probe_or_service():
    planned = app(services={"worker": {}})
    assert not {"ports", "readinessProbe", "lifecycle"} & planned.container("app-worker").keys()
    assert planned.names("Service") == []


def test_a_config_and_a_secret_may_share_a_name():
    planned = app(configs={"x": {"mount": True}}, secrets={"x": {"mount": True}})
    mounts = {mount["mountPath"]: mount["name"] for mount in planned.container("app")["volumeMounts"]}
    assert mounts["/config/x"] != mounts["/secret/x"]
    assert sorted(volume["name"] for volume in planned.pod("app")["volumes"]) == sorted(mounts.values())


def test_an_ingress_serves_every_host():
    ingress = {"className": "nginx", "hosts": ["b.example.com"], "tls": {}, "annotations": {"a": "stack", "b": "stack"}}
    planned = app(
        {"host": "a.example.com", "ingress": ingress}, http={"path": "/app", "ingress": {"annotations": {"b": "own"}}}
    )
    made = planned.get("Ingress", "app")
    hosts = ["a.example.com", "b.example.com"]
    assert [rule["host"] for rule in made["spec"]["rules"]] == hosts
    assert made["spec"]["tls"] == [{"hosts": hosts, "secretName": "app-tls"}]
    assert (made["spec"]["ingressClassName"], made["metadata"]["annotations"]) == ("nginx", {"a": "stack", "b": "own"})
    assert app({"host": "a.example.com"}).names("Ingress") == []


def test_an_http_route_takes_the_place_of_the_ingress():
    planned = app({"ingress": {"parentRefs": [{"name": "edge"}]}}, http={"path": "/app", "methods": ["GET", "POST"]})
    [rule] = planned.get("HTTPRoute", "app")["spec"]["rules"]
    assert [(match["path"]["value"], match["method"]) for match in rule["matches"]] == [
        ("/app", "GET"),
        ("/app", "POST"),
    ]
    assert planned.names("Ingress") == []


def test_network_policies_admit_only_the_declared_edges():
    modules = {"web": module(http={"path": "/"}, dependsOn=["store"]), "store": module(), "lonely": module()}
    planned = Planned({"networkPolicies": True, "modules": modules})
    rules = {name: planned.get("NetworkPolicy", name)["spec"].get("ingress") for name in planned.names("NetworkPolicy")}
    assert rules == {
        "default-deny-ingress": None,
        "allow-web-ingress": [{"ports": [{"port": 8080, "protocol": "TCP"}]}],
        "allow-to-store": [{"from": [{"podSelector": {"matchLabels": {"eventstack.dev/module": "web"}}}]}],
    }


def pod_patch(kind, name, **pod):
    return {"kind": kind, "name": name, "patch": {"spec": {"template": {"spec": pod}}}}


def test_patches_merge_by_name_and_reach_jobs():
    containers = [
        {"name": "app", "lifecycle": None, "env": [{"name": "DEV", "$patch": "delete"}]},
        {"name": "proxy", "image": "p"},
    ]
    patches = [
        pod_patch("Deployment", "app", containers=containers),
        pod_patch("Job", "migrate", runtimeClassName="safe"),
        pod_patch("Deployment", "ap", hostname="x"),
    ]
    planned = app({"postgres": POSTGRES, "patches": patches}, database={"migrate": {}})
    assert [container["name"] for container in planned.pod("app")["containers"]] == ["app", "proxy"]
    assert "lifecycle" not in planned.container("app")
    assert {"DEV", "DEBUG"} & planned.env("app").keys() == {"DEBUG"}
    assert pod_spec(planned.job("app/migrate"))["runtimeClassName"] == "safe"
    assert planned.warnings == ["patches[2]: this patch matches no object. Did you mean `app`?"]


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        ({"metadata": {"name": "other"}}, "cannot change an object's kind, name or namespace"),
        ({"spec": "text"}, "breaks the shape"),
        ({"spec": {"template": {"spec": {"volumes": "text"}}}}, "breaks the shape"),
        ({"spec": {"template": {"spec": {"containers": [{"name": "ap", "tty": True}]}}}}, "Did you mean `app`?"),
    ],
)
def test_a_patch_that_breaks_its_object_is_refused(patch, message):
    [error] = errors({"patches": [{"kind": "Deployment", "patch": patch}], "modules": {"app": module()}})
    assert message in error


def test_extra_objects_come_before_jobs_and_pods():
    monitor = {"apiVersion": "example.com/v1", "kind": "Monitor", "metadata": {"name": "m"}}
    planned = app({"postgres": POSTGRES, "objects": [monitor]}, database={})
    assert "Monitor acme/m" in planned.waits_for("app/create-database") & planned.waits_for("Deployment acme/app")


@pytest.mark.parametrize("light", [False, True])
def test_on_openshift_no_pod_names_a_user_or_group_unless_told_to(light):
    orders = module(database={"migrate": {}}, cronJobs={"tidy": {"schedule": "@daily"}})
    config = {"openShift": True, "light": light, "ephemeral": True, "postgres": POSTGRES, "modules": {"orders": orders}}
    pods = [pod_spec(each) for each in Planned(config).manifests if each["kind"] in ("Deployment", "Job", "CronJob")]
    assert len(pods) >= 4
    for pod in pods:
        assert pod["securityContext"] == {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
        assert not any("runAs" in key for each in pod["containers"] for key in each["securityContext"])
    chosen = Planned({"openShift": True, "modules": {"web": module(podSecurityContext={"fsGroup": 1000650000})}})
    assert chosen.pod("web")["securityContext"]["fsGroup"] == 1000650000
