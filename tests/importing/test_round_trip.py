"""Render, import and render again: both renderings agree, for random stacks."""

import json
import random

import pytest

from eventstack.model.opaque import with_labels
from eventstack.program.offline import check_text
from tests.importing.support import imported, rendered, stack_of

UNORDERED = ("env", "volumeMounts", "volumes", "ports")
OURS = ("eventstack.dev/", "app.kubernetes.io/service-name")


def random_module(rng):
    def some(**options):
        return {key: value for key, value in options.items() if rng.random() < 0.4}

    text = rng.choice(["plain", "1e3", "yes", "é $$ $(STACK)", "two\nlines ", "", "0755", "a: b #c"])
    module = {"image": f"registry.example.com/app:{rng.choice(['v1.0.0', '1.2', 'latest'])}"} | some(
        command=["run", text],
        containerName="main",
        env={"A": text, "B": {"field": "status.podIP"}} | some(C={"secret": "db", "key": "url"}, D="$(A)"),
        envFrom=[{"configMap": "flags", "optional": True}],
        resources={"requests": {"cpu": rng.choice(["100m", 1])}},
        labels={"team": rng.choice("ab")},
        podAnnotations={"note": text},
        nodeSelector={"disk": "ssd"},
        securityContext=rng.choice([{"readOnlyRootFilesystem": False}, {"capabilities": {"add": ["NET_ADMIN"]}}]),
        podSecurityContext={"runAsUser": rng.choice([None, 1000])},
        liveness=rng.choice(["/health", "tcp", {"exec": {"command": ["true"]}}]),
        drainSeconds=rng.choice([0, 9]),
        terminationGracePeriodSeconds=60,
        disruptionBudget=rng.choice([{}, {"minAvailable": "50%"}]),
        serviceAccountName="app",
        configs={"files": {"data": {"a.txt": text}} | some(mount=True)},
        initContainers=[{"args": ["warm"]} | some(image="busybox:1", env={"ONLY": "here"})],
        sidecars={"proxy": {"image": "proxy:v1.0.0"} | some(ports={"admin": {"port": 9901}}, env={"P": "1"})},
        cronJobs={"tidy": {"schedule": "@daily"} | some(args=["tidy"], timeZone="Etc/UTC")},
        ports={"grpc": {"port": 9000} | some(servicePort=90, service=False, protocol="UDP")},
        http=rng.choice([False, {"servicePort": 80}, {"path": f"/{rng.randrange(10**6)}"}]),
    )
    return module | rng.choice(
        [
            {},
            {"replicas": rng.choice([0, 2, 5]), "strategy": rng.choice(["Recreate", "RollingUpdate"])},
            {"autoscaler": {"maxReplicas": 4, "cpu": 50}, "resources": {"requests": {"cpu": 1}}},
            {"storage": {"data": {"mountPath": "/data", "size": "1Gi"}}, "replicas": 2},
        ]
    )


def essence(tree, key=None):
    """Without our own marks and what equals the server's default."""
    if isinstance(tree, list):
        items = [essence(item) for item in tree]
        return sorted(items, key=lambda each: each.get("name", "")) if key in UNORDERED else items
    if not isinstance(tree, dict):
        return tree
    if "targetPort" in tree and tree["targetPort"] == tree["port"]:
        tree = {name: item for name, item in tree.items() if name != "targetPort"}
    parts = {name: essence(item, name) for name, item in tree.items() if not name.startswith(OURS)}
    return {
        name: item for name, item in parts.items() if (name, item) not in (("protocol", "TCP"), ("annotations", {}))
    }


@pytest.mark.parametrize("seed", range(25))
def test_a_rendered_stack_imports_to_config_that_renders_the_same(seed):
    rng = random.Random(seed)
    modules = {name: random_module(rng) for name in ("api", "web", "worker")[: rng.randint(1, 3)]}
    stack = {"host": "shop.example.com", "serviceAccounts": {"app": {}}, "modules": modules}
    checked = check_text(json.dumps({"config": {"eventstack:stacks": {"shop": stack}}}))
    assert not checked.errors
    first = {f"{each['kind']}/{each['metadata']['name']}": with_labels(each) for each in checked.plan.manifests}
    result = imported(*first.values())
    assert {each["kind"] for each in stack_of(result).get("objects", ())} <= {"ConfigMap", "Service"}
    second = rendered(result)
    assert second.keys() == first.keys()
    for key, before in first.items():
        for manifest in (before, second[key]):
            del manifest["metadata"]["labels"]  # an object may gain its pods'
        assert essence(second[key]) == essence(before), result.text
