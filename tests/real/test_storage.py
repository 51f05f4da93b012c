"""A StatefulSet's data, sidecars in Jobs and a module's own login, on real pods."""

from pathlib import Path

from sandbox.real import images
from tests.stack.live import pod_history
from tests.support.volumes import volume

OLD, NEW = images.SHOP_VERSIONS


def looping(first):
    return {"image": images.BUSYBOX, "command": ["sh", "-c", f"trap exit TERM; {first}; sleep 3600 & wait"]}


def test_data_outlives_an_upgrade_a_new_key_a_disable_and_a_refused_destroy(
    project, cluster, namespace, postgres, tool, tmp_path
):
    folder = Path("/var/lib", namespace)
    folder.mkdir()
    folder.chmod(0o777)
    cluster.apply(volume(namespace, folder))
    cache = looping("echo started >> /data/log") | {
        "storage": {"data": {"mountPath": "/data", "size": "1Gi", "storageClassName": namespace}},
        "readiness": {"exec": {"command": ["test", "-f", "/tmp/sidecar"]}, "periodSeconds": 1},
    }
    orders = {
        "image": images.SHOP,
        "version": OLD,
        "imagePullPolicy": "IfNotPresent",
        "terminationGracePeriodSeconds": 1,
        "database": {"role": "own", "migrate": {"shutdown": True}},
        "sidecars": {"helper": looping("touch /tmp/sidecar")},
        "services": {"cache": cache},
    }
    stack = {"postgres": {"url": postgres.url, "password": {"config": "db"}}, "modules": {"orders": orders}}
    deployment = project({"stacks": {namespace: stack}})
    deployment.set_secret("db", postgres.password)
    stack = deployment.config["stacks"][namespace]
    orders = stack["modules"]["orders"]

    def starts():
        return cluster.kubectl("exec", "orders-cache-0", "--", "cat", "/data/log", namespace=namespace).count("started")

    def logins():
        return postgres.sql(f"SELECT rolname FROM pg_roles WHERE rolcanlogin AND starts_with(rolname, '{namespace}')")

    deployment.up()
    [first] = logins()
    owners = postgres.sql("SELECT tableowner FROM pg_tables WHERE tablename = 'orders'", f"{namespace}-orders")
    assert (starts(), owners) == (1, [f"{namespace}-orders-owner"])

    orders["version"], orders["database"]["rotation"] = NEW, 1
    with pod_history(cluster, tool("kubectl"), namespace, tmp_path) as history:
        deployment.up()
    migrating = [alive for alive in history if any(pod.get("eventstack.dev/step") == "migrate" for pod in alive)]
    assert {len(alive) for alive in migrating} == {1}
    [second] = logins()
    assert (starts(), second != first) == (2, True)

    logs = Path("/var/lib", f"{namespace}-logs")
    logs.mkdir()
    cluster.apply(volume(f"{namespace}-logs", logs))
    storage = orders["services"]["cache"]["storage"]
    storage["logs"] = {"mountPath": "/logs", "size": "1Gi", "storageClassName": f"{namespace}-logs"}
    deployment.up(preview=True)
    assert starts() == 3

    stack["disabled"] = True
    deployment.up()
    assert cluster.names("statefulsets", namespace) == []
    assert f"loss refused: {namespace}/data-orders-cache-0:" in deployment.destroy(check=False).text
    stack["disabled"] = False
    deployment.up()
    assert (starts(), logins()) == (4, [second])
