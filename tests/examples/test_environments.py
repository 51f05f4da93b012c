import pytest
import yaml

from tests.examples.example import EXAMPLES, example_project, read
from tests.stack.live import secret


@pytest.mark.parametrize(("stack", "expected"), [("staging", "shop/orders:v1.1.0"), ("production", "minReplicas: 3")])
def test_each_environment_merges_over_the_shared_defaults(project, stack, expected):
    rendered = project(cluster=False).run(
        "sh", "-c", f"cd {EXAMPLES / 'environments'} && eventstack render --stack {stack}"
    )
    assert expected in rendered.stdout
    assert "ingressClassName: nginx" in rendered.stdout


def test_two_pull_requests_share_one_file_and_one_goes_without_a_trace(project, cluster, start_nats, unique, jobs):
    server = start_nats()
    cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "data"}})
    cluster.apply(secret("shop-db", password="secret"), namespace="data")
    shared = read("environments", "Pulumi.pr.yaml")
    shared["config"]["kubernetes:context"] = cluster.context
    shared["config"]["eventstack:stacks"]["shop-{environment}"]["broker"] = {"url": server.url}
    kept, closed = unique("pr"), jobs.held_namespace("pr")
    files, flag = {"shared.yaml": yaml.safe_dump(shared)}, "--config-file=shared.yaml"
    first = example_project(project, "environments", stack=kept, files=files)
    second = example_project(project, "environments", stack=closed, files=files, backend=first)

    def streams():
        accounts = server.monitor("jsz?streams=true")["account_details"]
        return sorted(stream["name"] for account in accounts for stream in account.get("stream_detail", ()))

    runs = [first.start_up(flag), second.start_up(flag)]
    jobs.release_all(f"shop-{closed}", runs[1])
    for run in runs:
        run.wait()
    assert streams() == sorted(["EVENTSTACK_OWNERS", f"shop-{kept}", f"shop-{closed}"])
    assert cluster.get("ingress", "orders", f"shop-{kept}")["spec"]["rules"][0]["host"] == f"{kept}.staging.example.com"

    cluster.apply(secret("made-by-a-tester", key="value"), namespace=f"shop-{closed}")
    destroy = second.start("destroy", "--yes", "--skip-preview", flag)
    dropped = jobs.release_all(f"shop-{closed}", destroy)
    destroy.wait()
    assert sorted(dropped) == ["orders-drop-database", "shipping-drop-database"]
    assert streams() == ["EVENTSTACK_OWNERS", f"shop-{kept}"]
    assert (cluster.get("namespace", f"shop-{closed}"), second.resources()) == (None, [])
    assert not first.preview(flag).changes
