"""A real kubelet's account of a crash loop and of a sidecar that never ends."""

import pytest

from eventstack.clients.kubernetes import rollout
from eventstack.clients.kubernetes.cluster import cluster_from
from eventstack.clients.kubernetes.rollout import await_rollout
from eventstack.model.kubernetes.manifests import identify
from eventstack.model.owner import Owner
from eventstack.model.problems import EventstackError
from eventstack.stack.rollout.live_jobs import StepJobs
from sandbox.real import images
from tests.stack.live import secret
from tests.stack.planning import Planned
from tests.support import wait_until


def test_a_crash_loop_shows_its_masked_log_and_a_sidecar_holds_no_job_up(cluster, namespace, kube_env, monkeypatch):
    monkeypatch.setattr(rollout, "PATIENCE_SECONDS", 3)
    cluster.apply(secret("nats", url="nats://t0ken@nats:4222"), namespace=namespace)
    web = {
        "image": images.BUSYBOX,
        "imagePullPolicy": "IfNotPresent",
        "command": ["sh", "-c", 'seq 100; echo "bad token $(echo $URL | cut -c 8-12)"; exit 3'],
        "env": {"URL": {"secret": "nats", "key": "url"}},
        "preUpgrade": [{"name": "seed", "command": ["true"]}],
    }
    mesh = {"name": "mesh", "image": images.BUSYBOX, "command": ["sh", "-c", "trap exit TERM; sleep 3600 & wait"]}
    patch = {"kind": "Job", "patch": {"spec": {"template": {"spec": {"containers": [mesh]}}}}}
    plan, client = Planned({"modules": {"web": web}, "patches": [patch]}, name=namespace), cluster_from(None)
    (deployment,) = cluster.apply(plan.get("Deployment", "web"))

    seed = StepJobs(client, namespace, Owner("owner"), "web", "pre-upgrade-seed", 60, label="web")
    seed.run(plan.job("web/pre-upgrade-seed"), "v1")
    wait_until(lambda: not cluster.names("pods", namespace, "job-name"), "the sidecar to be stopped")

    with pytest.raises(EventstackError, match="cannot roll out") as raised:
        await_rollout(client, identify(deployment), 120, print)
    assert "last ended with code 3" in str(raised.value)
    assert str(raised.value).endswith("  100\n  bad token [secret]")
