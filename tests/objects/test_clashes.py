"""Edits by hand that an apply alone cannot undo, against the real API server."""

import json

import pytest

from eventstack.clients.kubernetes.cluster import cluster_from, take_over_fields
from eventstack.model.kubernetes.manifests import identify
from eventstack.objects.clashes import find_clashes
from sandbox import SandboxError
from tests.stack.planning import Planned, module

POD = "/spec/template/spec"
MAIN = f"{POD}/containers/0"
WEB = module(
    env={"API_KEY": {"secret": "partner", "key": "key"}, "MODE": "live"},
    strategy="Recreate",
    liveness="default",
    disruptionBudget={"minAvailable": 1},
)


def swap(path, old, new, value):
    return [{"op": "remove", "path": f"{path}/{old}"}, {"op": "add", "path": f"{path}/{new}", "value": value}]


def put(path, value):
    return [{"op": "add", "path": path, "value": value}]


def edits(deployment):
    names = [entry["name"] for entry in deployment["spec"]["template"]["spec"]["containers"][0]["env"]]
    key, mode = (f"{MAIN}/env/{names.index(name)}" for name in ("API_KEY", "MODE"))
    source = {"name": "other", "key": "key"}
    return [
        ("Deployment", swap(key, "valueFrom", "value", "temporary")),
        ("Deployment", swap(mode, "value", "valueFrom", {"secretKeyRef": source})),
        ("Deployment", swap(f"{key}/valueFrom", "secretKeyRef", "configMapKeyRef", source)),
        ("Deployment", swap(f"{MAIN}/livenessProbe", "httpGet", "exec", {"command": ["true"]})),
        ("Deployment", swap(f"{POD}/volumes/0", "emptyDir", "configMap", {"name": "other"})),
        ("Deployment", put("/spec/strategy/type", "RollingUpdate")),
        ("Deployment", put(f"{POD}/securityContext/seccompProfile", {"type": "Localhost", "localhostProfile": "own"})),
        ("Deployment", put(f"{MAIN}/ports/0/containerPort", 9999)),
        ("Service", put("/spec/ports/0/port", 9999)),
        ("PodDisruptionBudget", swap("/spec", "minAvailable", "maxUnavailable", 1)),
    ]


@pytest.fixture
def apply(kube_env):
    def as_pulumi_does(manifest):
        options = ("--server-side", "--force-conflicts", "--field-manager=eventstack", "--validate=false", "-o=json")
        return json.loads(kube_env.kubectl("apply", *options, "-f", "-", stdin=json.dumps(manifest)))

    return as_pulumi_does


def test_each_edit_that_blocks_an_apply_is_found_and_undone_in_one_step(cluster, namespace, apply):
    plan, client = Planned({"modules": {"web": WEB}}, name=namespace), cluster_from(None)
    for kind, edit in edits(plan.get("Deployment", "web")):
        wanted = plan.get(kind, "web")
        before = apply(wanted)["spec"]
        assert find_clashes(wanted, client.get(identify(wanted))) == []
        cluster.kubectl("patch", kind, "web", "--type=json", "-p", json.dumps(edit), namespace=namespace)
        with pytest.raises(SandboxError, match=r"invalid|failed to create typed"):
            apply(wanted)
        live = client.get(identify(wanted))
        (clash,) = find_clashes(wanted, live)
        take_over_fields(client, identify(wanted), [clash.path])
        assert client.get(identify(wanted))["spec"] == live["spec"], edit
        assert apply(wanted)["spec"] == before, edit


def test_a_field_that_nobody_owns_goes_too_and_what_is_no_clash_stays(cluster, namespace, apply):
    wanted, client = Planned({"modules": {"web": WEB}}, name=namespace).get("Deployment", "web"), cluster_from(None)
    apply(wanted)
    cluster.kubectl("set", "env", "deployment/web", "API_KEY=temporary", namespace=namespace)
    client.patch(identify(wanted), {"metadata": {"managedFields": [{}]}})
    apply({key: wanted[key] for key in ("apiVersion", "kind", "metadata")})
    cluster.kubectl("set", "env", "deployment/web", "THEIRS=kept", namespace=namespace)
    live = client.get(identify(wanted))
    (clash,) = find_clashes(wanted, live)
    assert clash.place == "spec.template.spec.containers[web].env[API_KEY].value"
    take_over_fields(client, identify(wanted), [clash.path])
    variables = {
        each["name"]: each.get("value") for each in apply(wanted)["spec"]["template"]["spec"]["containers"][0]["env"]
    }
    assert (variables["API_KEY"], variables["THEIRS"]) == (None, "kept")
