"""A component looks at the cluster of its own provider, not at the one that the shell has selected."""

PROGRAM = """
import os
from pathlib import Path

import pulumi
import pulumi_kubernetes
from eventstack import StackComponent


class MakesCluster(pulumi.dynamic.ResourceProvider):
    def create(self, props):
        return pulumi.dynamic.CreateResult("cluster", {"kubeconfig": Path(os.environ["OWN"]).read_text()})


class NewCluster(pulumi.dynamic.Resource):
    pass


kubeconfig = Path(os.environ["OWN"]).read_text()
if os.environ.get("NEW_CLUSTER"):
    hidden = pulumi.ResourceOptions(additional_secret_outputs=["kubeconfig"])
    kubeconfig = NewCluster(MakesCluster(), "cluster", {"kubeconfig": None}, hidden).kubeconfig
provider = pulumi_kubernetes.Provider("own", kubeconfig=pulumi.Output.secret(kubeconfig))
app = {"image": "example.com/app:v1.0.0", "oauthClient": {}, "preUpgrade": [{"name": "check"}]}
StackComponent(os.environ["STACK"], {"modules": {"app": app}}, pulumi.ResourceOptions(provider=provider))
"""


def test_an_explicit_provider_is_followed_even_if_its_cluster_is_yet_to_be_made(project, cluster, namespace):
    theirs = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "app"}, "spec": {"ports": [{"port": 1}]}}
    cluster.apply(theirs, namespace=namespace)
    env = {"OWN": str(cluster.kubeconfig), "KUBECONFIG": "/dev/null", "STACK": namespace}
    deployment = project(program=PROGRAM, env=env)
    assert f"Service {namespace}/app already exists" in deployment.preview(check=False).text

    cluster.delete("service", "app", namespace)
    deployment.env["NEW_CLUSTER"] = "1"
    promised = deployment.preview()
    assert set(deployment.up().changes) == set(promised.changes)
    assert cluster.names("deployments", namespace) == ["app"]
    assert not deployment.preview().changes
    assert "certificate-authority" not in deployment.state_text()


INTERRUPTED_PROGRAM = """
    import asyncio, atexit, signal
    from eventstack import DaprService

    DaprService("dapr")
    # What the engine does after a refused `check`, here while the SDK's main task is between two steps.
    asyncio.get_running_loop().call_soon(signal.raise_signal, signal.SIGINT)
    # Whether Python collects that task on its way out is a matter of chance.
    atexit.register(asyncio.current_task().get_coro().__del__)
"""


def test_a_program_that_is_interrupted_prints_no_traceback(project):
    result = project(program=INTERRUPTED_PROGRAM, cluster=False).preview(check=False)
    assert result.code != 0
    assert "Traceback" not in result.text
