"""Items that a manifest lists twice, which server-side apply would refuse."""

import pytest

from eventstack.model.merge import KubernetesObject, merge
from tests.adoption.seen import differences, seen
from tests.importing.support import deployment, manifest
from tests.stack.planning import Planned, errors, module

TWO_NAMES = [{"name": "web", "containerPort": 80}, {"name": "metrics", "containerPort": 80, "protocol": "TCP"}]
SERVICE = manifest(
    "Service", "web", spec={"selector": {"app": "web"}, "ports": [{"port": 90, "targetPort": "metrics"}]}
)
POLICY = {"podSelector": {}, "ingress": [{"ports": [{"port": "metrics"}]}]}


def variables(*pairs):
    return [{"name": name, "value": value} for name, value in (pair.split("=") for pair in pairs)]


def test_what_means_the_same_once_is_listed_once():
    pod = {
        "imagePullSecrets": [{"name": "a"}] * 2,
        "hostAliases": [{"ip": "192.0.2.1", "hostnames": [h]} for h in "ab"],
    }
    env = variables("LEVEL=info", "AUDIT=$(LEVEL) $$(LEVEL)", "LEVEL=$(LEVEL),debug", "X=$(AUDIT)", "X=2", "Y=$(LEVEL)")
    objects = [
        deployment(pod=pod, env=env, ports=TWO_NAMES, readinessProbe={"tcpSocket": {"port": "metrics"}}),
        SERVICE,
    ]

    planned = Planned({"objects": objects})

    assert differences(seen(objects), seen(planned.manifests)) == {}
    assert [each["name"] for each in planned.container("web")["env"]] == ["AUDIT", "LEVEL", "X", "Y"]
    lists = planned.container("web")["ports"], planned.pod("web")["imagePullSecrets"], planned.pod("web")["hostAliases"]
    assert (list(map(len, lists)), planned.warnings) == ([1, 1, 1], [])


def test_a_patch_may_give_a_modules_port_a_second_name():
    pod = {"containers": [{"name": "web", "ports": [{"name": "metrics", "containerPort": 8080}]}]}
    patches = [
        {"kind": "Deployment", "patch": {"spec": {"template": {"spec": pod}}}},
        {"kind": "Service", "patch": {"spec": {"ports": [{"name": "metrics", "port": 90, "targetPort": "metrics"}]}}},
    ]
    planned = Planned({"modules": {"web": module(http={})}, "patches": patches})
    assert planned.container("web")["ports"] == [{"name": "http", "containerPort": 8080}]
    assert [port["targetPort"] for port in planned.get("Service", "web")["spec"]["ports"]] == ["http", 8080]


def test_a_patch_changes_only_the_last_of_a_repeated_variable_and_deletes_them_all():
    written = variables("LEVEL=info", "AUDIT=$(LEVEL)", "LEVEL=debug")
    assert merge(written, variables("LEVEL=warn", "B=1"), KubernetesObject) == [
        *written[:2],
        *variables("LEVEL=warn", "B=1"),
    ]
    assert merge(written, [{"name": "LEVEL", "$patch": "delete"}], KubernetesObject) == [written[1]]


def test_a_name_that_only_something_else_can_be_using_is_pointed_out():
    [warning] = Planned({"objects": [deployment(ports=TWO_NAMES)]}).warnings
    assert "gives the port 80 a second name, `metrics`" in warning


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        ([deployment(env=variables("A=$(B)", "C=$(A)", "A=2"))], "has `A` twice in the `env` of `web`, and a `$(…)`"),
        (
            [deployment(volumeMounts=[{"name": name, "mountPath": "/data"} for name in "ab"])],
            "has `/data` twice in the `volumeMounts` of `web`, with different settings",
        ),
        (
            [manifest("Service", "web", spec={"ports": [{"name": name, "port": 80} for name in "ab"]})],
            "Service acme/web has `80` twice in the `ports`",
        ),
        (
            [deployment(ports=TWO_NAMES), manifest("NetworkPolicy", "in", "networking.k8s.io/v1", spec=POLICY)],
            "NetworkPolicy acme/in uses that",
        ),
        (
            [deployment(ports=TWO_NAMES), deployment() | {"metadata": {"name": "other"}}, SERVICE],
            "Service acme/web finds other pods' ports by that",
        ),
    ],
)
def test_what_cannot_be_merged_is_refused(objects, message):
    [error] = errors({"objects": objects})
    assert message in error
