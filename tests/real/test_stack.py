"""Databases and migrations on real pods and a real PostgreSQL."""

from sandbox.real import images
from tests.examples.example import example_project, read
from tests.stack.live import pod_history, secret
from tests.support import real, wait_until

OLD, NEW = images.SHOP_VERSIONS


def test_a_database_is_made_migrated_alone_and_dropped_only_if_it_is_ours(
    project, cluster, namespace, postgres, tool, tmp_path
):
    cluster.apply(secret("db", password=postgres.password), namespace=namespace)
    postgres.sql(f"CREATE DATABASE {namespace}_theirs")
    # It takes its time to stop, which a migration that did not wait would run into.
    slow = {"image": images.BUSYBOX, "command": ["sh", "-c", "trap 'sleep 3; exit' TERM; sleep 3600 & wait"]}
    orders = {
        "image": images.SHOP,
        "version": OLD,
        "imagePullPolicy": "IfNotPresent",
        "database": {"migrate": {"shutdown": True}},
        "services": {"worker": slow | {"replicas": 2}},
    }
    referring = {
        "image": f"{images.SHOP}:{OLD}",
        "postgres": {"password": {"secret": "db", "key": "password"}},
        "database": {"name": f"{namespace}_theirs", "shared": True, "migrate": {}},
        "services": {},
    }
    server = {"url": postgres.url, "password": {"config": "db"}}
    stack = {"ephemeral": True, "postgres": server, "modules": {"orders": orders, "referring": referring}}
    deployment = project({"stacks": {namespace: stack}})
    deployment.set_secret("db", postgres.password)
    orders = deployment.config["stacks"][namespace]["modules"]["orders"]
    deployment.up()
    for database in (f"{namespace}-orders", f"{namespace}_theirs"):
        assert postgres.sql("SELECT count(*) FROM orders", database) == ["0"]

    with pod_history(cluster, tool("kubectl"), namespace, tmp_path) as history:
        orders["version"] = NEW
        orders["database"]["migrate"] |= {
            "image": images.BUSYBOX,
            "command": ["sh", "-c", 'seq 100; echo "cannot reach $POSTGRES_URI"; exit 3'],
        }
        failed = deployment.up(check=False)
        orders["database"]["migrate"] = {"shutdown": True}
        deployment.up()
    assert failed.code != 0
    assert [text in failed.text for text in ("code 3", " 100\n", "cannot reach [secret]", " 50\n")] == [
        True,
        True,
        True,
        False,
    ]
    kinds = [{"eventstack.dev/step" in labels for labels in alive} for alive in history]
    assert ({True} in kinds, {False} in kinds, {True, False} in kinds) == (True, True, False)
    assert cluster.get("deployment", "orders-worker", namespace)["status"]["readyReplicas"] == 2

    deployment.destroy()
    assert postgres.sql(f"SELECT datname FROM pg_database WHERE datname LIKE '{namespace}%'") == [f"{namespace}_theirs"]


def test_the_kind_example_ends_with_an_order_that_is_shipped(project, cluster, tmp_path):
    for name in ("nats", "postgres"):
        folder = tmp_path / name
        folder.mkdir()
        folder.chmod(0o777)
        volume = {
            "capacity": {"storage": "1Gi"},
            "accessModes": ["ReadWriteOnce"],
            "hostPath": {"path": str(folder)},
            "claimRef": {"namespace": "infra", "name": name},
        }
        cluster.apply({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": volume})
    config = read("kind", "Pulumi.local.yaml")["config"] | {"kubernetes:context": "eventstack-sandbox"}
    example = example_project(project, "kind", config)
    promised = example.preview()
    assert set(example.up().changes) == set(promised.changes)

    with cluster.http("orders", "shop") as orders, cluster.http("shipping", "shop") as shipping:
        for client in (orders, shipping):
            real.wait_for_health(client)
        placed = orders.post("/orders", json={"item": "tea"}).raise_for_status().json()
        assert wait_until(lambda: shipping.get("/shipments").json()) == [placed]
    assert not example.preview().changes
    example.destroy()
    assert [cluster.get("namespace", name) for name in ("shop", "infra")] == [None, None]
