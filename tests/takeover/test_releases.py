"""A real Helm release, an object of kubectl's and NACK's real CRDs go both ways."""

import contextlib
import json

import pytest

from eventstack.adoption import finish, undo
from eventstack.adoption.owners import nack
from eventstack.adoption.owners.helm import HelmRelease
from eventstack.cli import takeover
from tests.adoption import former
from tests.broker.support import Nats
from tests.stack.planning import module
from tests.takeover.looks import as_written, objects_in

pytestmark = pytest.mark.usefixtures("crds")


@contextlib.contextmanager
def interrupted_at(module_, function, call):
    calls, real = iter(range(1, 100)), getattr(module_, function)

    def cut(*arguments):
        if next(calls) == call:
            raise KeyboardInterrupt
        return real(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module_, function, cut)
        yield


def nack_object(kind, object_name, **spec):
    metadata = {"name": object_name, "finalizers": [f"{kind.lower()}.nats.io/finalizer"]}
    return {"apiVersion": "jetstream.nats.io/v1beta2", "kind": kind, "metadata": metadata, "spec": spec}


def test_each_way_can_be_interrupted_and_repeated(project, cluster, namespace, tool, nats_url, run_here, monkeypatch):
    name, helm = namespace, tool("helm")
    modules = {each: module(selector={"app": each}) for each in ("orders", "web")}
    streams = {name: {"subjects": [f"{name}.*"], "retention": "limits", "consumers": {"audit": {}}}}
    stacks = {name: {"adopt": True, "modules": modules}}
    p = project({"stacks": stacks, "brokers": {"events": {"adopt": True, "url": nats_url, "streams": streams}}})
    unplanned = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "unplanned"}}
    former.write_chart(p, former.deployment(), former.service(), unplanned, nack_object("Stream", "events", name=name))
    p.run(helm, "install", "shop", "chart", "--namespace", name)
    cluster.kubectl("apply", "-f-", namespace=name, stdin=json.dumps(former.deployment("web")))
    readers = (nack_object("Consumer", each, streamName=name, durableName=each) for each in ("audit", "theirs"))
    cluster.apply(*readers, namespace=name)
    cluster.kubectl("wait", "--for=condition=Available", "deployments", "--all", namespace=name)
    with Nats(nats_url) as nats:
        nats.add(name, subjects=[f"{name}.*"])
        nats.add(f"{name}/audit")
        nats.publish(f"{name}.orders", 7)

    def theirs():
        found = objects_in(cluster, name)
        return {key: as_written(found[key]) for key in ("Deployment orders", "Deployment web", "Service orders")}

    before, manifest = theirs(), p.run(helm, "get", "manifest", "shop", "--namespace", name).stdout
    assert run_here(p, "finish") == (0, "No takeover is open.\n")
    modules["orders"]["version"] = "v1.1.0"
    p.up()
    assert "Did you mean `events`?" in run_here(p, "undo", "event")[1]
    assert "pass `--yes`" in run_here(p, "undo")[1]
    cluster.kubectl("annotate", "configmap/unplanned", "eventstack.dev/owner=other/prod", namespace=name)
    assert "which other/prod has taken over" in run_here(p, "undo", "--yes")[1]
    cluster.kubectl("annotate", "configmap/unplanned", "eventstack.dev/owner-", namespace=name)
    cluster.delete("service", "orders", name)
    with interrupted_at(undo, "restore", 2):
        code, said = run_here(p, "undo", "--yes")
    assert code == 130
    assert f"Deployment {name}/orders goes back from" in said
    assert "eventstack takeover retry" in p.preview(check=False).text
    assert run_here(p, "finish", "--yes")[0] == 1
    assert run_here(p, "undo", "--yes")[0] == 0
    assert run_here(p, "undo") == (0, "No takeover is open.\n")
    p.destroy()
    now = theirs()
    assert now.pop("Service orders")[1]["ports"] == before.pop("Service orders")[1]["ports"]
    assert now == before
    assert cluster.names("services", name) == ["orders"]
    assert p.run(helm, "get", "manifest", "shop", "--namespace", name).stdout == manifest
    p.run(helm, "upgrade", "shop", "chart", "--namespace", name)
    with Nats(nats_url) as nats:
        assert nats.info(f"{name}/audit")["num_pending"] == 7
        assert "eventstack" not in json.dumps([nats.config(name), nats.config(f"{name}/audit")])

    p.up()
    warnings = p.run("eventstack", "review", check=False).stdout
    assert all(
        f"takeover {each} is open" in warnings
        for each in ("from the Helm release shop", "from kubectl", "on the broker")
    )
    status = p.run("eventstack", "status", "--json", check=False).stdout
    assert all(f"takeover from {each} is open" in status for each in ("the Helm release shop and kubectl", "NACK"))
    code, said = run_here(p, "finish", "--yes")
    assert (code, said.count("\n- ")) == (1, 1)
    assert f"ConfigMap {name}/unplanned still belongs to the Helm release shop" in said
    cluster.kubectl("annotate", "configmap/unplanned", "meta.helm.sh/release-name-", namespace=name)
    waits = []
    monkeypatch.setattr(nack, "sleep", waits.append)
    # The broker goes first, and one of its NACK objects is also part of the stack's Helm release.
    found = takeover.merge_components
    monkeypatch.setattr(takeover, "merge_components", lambda *given: sorted(found(*given), key=lambda each: each.title))
    with interrupted_at(finish, "_remove", 2):
        assert run_here(p, "finish", "--yes")[0] == 130
    assert "`finish` has begun" in run_here(p, "undo", name, "--yes")[1]
    code, said = run_here(p, "undo", "events", "--yes")
    assert code == 1
    assert f"NACK's Consumer {name}/audit is gone, so nothing would keep" in said
    code, said = run_here(p, "finish", "--yes")
    assert (code, bool(waits)) == (0, True)
    assert run_here(p, "finish") == (0, "No takeover is open.\n")
    assert cluster.names("consumers.jetstream.nats.io,streams.jetstream.nats.io", name) == ["theirs"]
    assert cluster.names("secrets", name) == []
    assert cluster.names("deployments", name) == ["orders", "web"]
    with Nats(nats_url) as nats:
        assert nats.info(f"{name}/audit")["num_pending"] == 7
    after = p.preview()
    assert ("is open" in after.text, after.changes) == (False, [])


def test_helms_records_are_found_where_flux_keeps_them(project, cluster, api, namespace, unique, tool):
    p, helm, release = project(), tool("helm"), HelmRelease(unique("flux"), namespace)
    storage, other = (cluster.create_namespace(unique("ns")) for _ in range(2))
    former.write_chart(p, former.service())
    for target in (namespace, other):
        p.run(helm, "install", release.name, "chart", "--namespace", target)
    [record] = cluster.items("secrets", namespace)
    cluster.delete("secret", record["metadata"]["name"], namespace)
    assert "no record of the Helm release" in release.why_not_stop(api)[0]

    metadata = {key: record["metadata"][key] for key in ("name", "labels")}
    cluster.apply(record | {"metadata": metadata}, namespace=storage)
    assert release.why_not_stop(api) is None
    release.stop(api)
    manifests = [p.run(helm, "get", "manifest", release.name, "--namespace", each).stdout for each in (storage, other)]
    assert ["Service" in each for each in manifests] == [False, True]
