"""The real node and its images work, with no part of Eventstack involved."""

import asyncio
from pathlib import Path
from urllib.parse import quote

import nats

from sandbox import janitor
from sandbox.real import images, servers
from tests.support import real, wait_until
from tests.support.runner import Runner, command_line

LOCKED_DOWN = {"runAsNonRoot": True, "runAsUser": 65532, "readOnlyRootFilesystem": True}


def container(image, args, **env):
    variables = [{"name": name, "value": value.replace("$", "$$")} for name, value in env.items()]
    return {"image": image, "args": args, "env": variables, "securityContext": LOCKED_DOWN}


def run_job(cluster, namespace, name, main):
    pod = {"restartPolicy": "Never", "containers": [{"name": name, **main}]}
    spec = {"backoffLimit": 0, "template": {"spec": pod}}
    cluster.apply(
        {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}, namespace=namespace
    )
    return cluster.wait_for_job(name, namespace)


async def create_stream(url, name):
    client = await nats.connect(url)
    await client.jetstream().add_stream(name=name, subjects=[f"{name}.*"])
    await client.jetstream().add_consumer(name, durable_name="shipping", deliver_group="shipping", deliver_subject=name)
    await client.close()


def test_the_demo_shop_takes_an_order_and_ships_it(cluster, namespace, postgres, cluster_nats):
    name = namespace
    asyncio.run(create_stream(cluster_nats.direct_url, name))
    psql = ["psql", f"{postgres.url}/postgres", "-c", f"CREATE DATABASE {name}"]
    run_job(cluster, namespace, "create", container(images.POSTGRES, psql, PGPASSWORD=postgres.password))
    env = {
        "POSTGRES_URI": f"postgresql://{postgres.user}:{quote(postgres.password, safe='')}@{postgres.host}/{name}",
        "PUBLISHER_NATS_URL": cluster_nats.url,
        "PUBLISHER_TOPIC_MAPPING": f"*:{name}.orders",
        "PUBLISHER_QUEUE_GROUP": "shipping",
        "TOPICS": f"{name}.orders",
        "PORT": "8000",
        "GREETING": "hello",
    }
    old, new = (f"{images.SHOP}:{version}" for version in images.SHOP_VERSIONS)
    assert "migrated to v1.0.0" in run_job(cluster, namespace, "migrate", container(old, ["migrate"], **env))
    cluster.apply(
        *servers.server_manifests("orders", 8000, container(old, ["orders"], **env)),
        *servers.server_manifests("shipping", 8000, container(new, ["shipping"], **env)),
        namespace=namespace,
    )

    with cluster.http("orders", namespace) as orders, cluster.http("shipping", namespace) as shipping:
        for client in (orders, shipping):
            real.wait_for_health(client)
        assert orders.post("/orders", json={}).status_code == 400
        placed = orders.post("/orders", json={"item": "tea"}).raise_for_status().json()
        assert wait_until(lambda: shipping.get("/shipments").json()) == [placed]
        assert shipping.get("/info").json() == {"service": "shipping", "version": "v1.1.0", "greeting": "hello"}
    assert postgres.sql("SELECT id, item FROM orders", name) == ["1|tea"]


def test_postgres_runs_locked_down_behind_a_headless_service(cluster, namespace):
    deployment, service = servers.postgres_manifests()
    deployment["spec"]["template"]["spec"]["containers"][0]["securityContext"] = {**LOCKED_DOWN, "runAsUser": 70}
    service["spec"]["clusterIP"] = "None"
    cluster.apply(deployment, service, namespace=namespace)
    cluster.wait_until_ready("postgres", namespace)

    script = """
        until pg_isready -q -h postgres -U app; do sleep 1; done
        psql -h postgres -U app -Atc 'SELECT current_database()'
        ! PGPASSWORD=wrong psql -h postgres -U app -c ''
    """
    client = container(images.POSTGRES, ["sh", "-c", script], PGPASSWORD=servers.POSTGRES_PASSWORD)
    log = run_job(cluster, namespace, "client", client)
    assert "app" in log.splitlines()
    assert "password authentication failed" in log


def test_a_second_node_runs_beside_this_one_and_leaves_nothing_when_killed(cluster, tmp_path):
    mounts = Path("/proc/self/mountinfo")
    script = f"""
        kubectl run second --image {images.BUSYBOX} -- sleep 86399
        kubectl wait pod/second --for condition=Ready --timeout 180s
    """
    with Runner(tmp_path, "--real", script=script) as runner:
        runner.wait_until_started()
        token = runner.folder.name.removeprefix("eventstack-")
        groups = janitor.cgroups(token).values()
        inhabitants = {
            pid for group in groups for file in group.rglob("cgroup.procs") for pid in file.read_text().split()
        }
        assert b"sleep\x0086399\x00" in [command_line(pid) for pid in inhabitants]
        assert cluster.get("pod", "second", "default") is None

        runner.process.kill()
        wait_until(lambda: not runner.folder.exists(), "the janitor")

    assert not [group for group in groups if group.exists()]
    assert not [pid for pid in inhabitants if command_line(pid)]
    assert token not in mounts.read_text()
