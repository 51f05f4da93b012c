"""`*.svc` addresses, through a real API server and kubelet."""

import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import yaml

from eventstack.clients.kubernetes.kubeconfig import ClusterSettings
from eventstack.clients.kubernetes.tunnel import TunnelTarget
from eventstack.clients.nats.access import jetstream_for
from sandbox.real import servers
from tests.broker.support import Nats, refusal
from tests.support import free_port, real, wait_until

PROGRAM = """
import json, pathlib
import pulumi
from eventstack import BrokerComponent, KubernetesProvider

config = pulumi.Config()
namespace = config.require("namespace")
provider = KubernetesProvider(kubeconfig=pathlib.Path("kubeconfig").read_text(), context=config.require("context"))
nats = []
for manifest in json.loads(pathlib.Path("nats.json").read_text()):
    kind = manifest["kind"]
    annotations = {"pulumi.com/skipAwait": "true"} if kind == "Service" else {}
    manifest["metadata"] |= {"namespace": namespace, "annotations": annotations}
    token = f"kubernetes:{'core/v1' if kind == 'Service' else 'apps/v1'}:{kind}"
    nats.append(pulumi.CustomResource(token, "nats", manifest, pulumi.ResourceOptions(provider=provider)))

BrokerComponent(
    "events",
    {
        "url": f"nats://nats.{namespace}.svc.cluster.local:4222",
        "token": {"secret": "login", "key": "token", "namespace": namespace},
        "stack": {"name": "acme", "publishers": ["orders"], "consumers": {"shipping": ["orders"]}},
    },
    pulumi.ResourceOptions(depends_on=nats, providers=[provider]),
)
"""


def kubeconfig_with_a_plugin(cluster, namespace, folder):
    """Its current context leads nowhere, and its user is a credential plugin."""
    cluster.kubectl("create", "serviceaccount", "deployer", namespace=namespace)
    binding = ("--clusterrole=cluster-admin", f"--serviceaccount={namespace}:deployer")
    cluster.kubectl("create", "clusterrolebinding", namespace, *binding)
    config = json.loads(cluster.as_service_account("deployer", namespace).kubeconfig.read_text())
    version = "client.authentication.k8s.io/v1"
    answer = {"apiVersion": version, "kind": "ExecCredential", "status": config["users"][0]["user"]}
    (folder / "credential.json").write_text(json.dumps(answer))
    plugin = {"apiVersion": version, "command": "cat", "args": [str(folder / "credential.json")]}
    config["users"][0]["user"] = {"exec": {**plugin, "interactiveMode": "Never"}}
    config["clusters"].append({"name": "other", "cluster": {"server": f"https://127.0.0.1:{free_port()}"}})
    config["contexts"].append({"name": "other", "context": {**config["contexts"][0]["context"], "cluster": "other"}})
    return yaml.safe_dump({**config, "current-context": "other"}), config["contexts"][0]["name"]


def test_nats_in_the_same_program_from_the_first_preview_to_destroy(cluster, project, namespace, tmp_path):
    cluster.kubectl("create", "secret", "generic", "login", "--from-literal=token=t0ken-s3cret", namespace=namespace)
    manifests = servers.nats_manifests(args=["--auth=$(TOKEN)"])
    from_secret = {"secretKeyRef": {"name": "login", "key": "token"}}
    manifests[0]["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "TOKEN", "valueFrom": from_secret}]
    kubeconfig, context = kubeconfig_with_a_plugin(cluster, namespace, tmp_path)
    files = {"kubeconfig": kubeconfig, "nats.json": json.dumps(manifests)}
    p = project({"namespace": namespace, "context": context}, program=PROGRAM, files=files, cluster=False)

    def consumers():
        with Nats(real.Nats(cluster, namespace).direct_url, token="t0ken-s3cret") as server:
            return server.consumers("acme")

    preview = p.preview()
    assert "the checks against the broker wait" in preview.text
    assert set(p.up().changes) == set(preview.changes)
    assert consumers() == ["shipping"]
    assert "s3cret" not in p.state_text()

    cluster.kubectl("delete", "deployment", "nats", "--cascade=foreground", namespace=namespace)
    assert "has no ready pod" in "".join(p.up().warnings)
    assert consumers() == ["shipping"]

    order = [step.type.rpartition(":")[2] for step in p.destroy().finished if step.op == "delete"]
    assert order.index("Consumer") < order.index("Stream") < min(order.index("Service"), order.index("Deployment"))


def test_the_tunnel_carries_many_connections_and_large_messages(kube_env, cluster_nats):
    def greeting(_):
        with socket.create_connection((opened.host, opened.port), timeout=60) as client:
            return client.makefile("rb").readline()[:4]

    with closing(TunnelTarget(f"nats.{cluster_nats.namespace}.svc", 4222, ClusterSettings())) as opened:
        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(greeting, range(40))) == {b"INFO"}
        with Nats(f"nats://{opened.host}:{opened.port}") as server:
            server.add("large", storage="memory")
            server.add("large/c")
            payload = os.urandom(900_000)
            server.request("large", payload)
            assert server.pull("large/c").data == payload

    def is_closed():
        with socket.socket() as client:
            return client.connect_ex((opened.host, opened.port))

    wait_until(is_closed, "the listener to close")


def test_a_user_who_may_not_forward_ports_is_told_so(cluster, cluster_nats):
    namespace = cluster_nats.namespace
    cluster.kubectl("create", "serviceaccount", "viewer", namespace=namespace)
    cluster.kubectl(
        "create", "role", "viewer", "--verb=get,list", "--resource=services,endpointslices", namespace=namespace
    )
    cluster.kubectl(
        "create", "rolebinding", "viewer", "--role=viewer", f"--serviceaccount={namespace}:viewer", namespace=namespace
    )
    settings = {"kubeconfig": str(cluster.as_service_account("viewer", namespace).kubeconfig)}
    message = refusal(jetstream_for({"url": cluster_nats.url, "cluster": settings}).stream, "a")
    assert "Grant the deploying user `get` and `create` on pods/portforward" in message
