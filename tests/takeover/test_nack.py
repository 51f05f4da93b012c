"""The real NACK, in both of its modes, hands a stream and a consumer over and gets them back."""

import pytest

from eventstack.adoption.owners import UnknownOwner, nack
from eventstack.adoption.owners.asset_operator import TAKEN_BY
from eventstack.adoption.owners.nack_objects import API_VERSION, managers_among
from eventstack.model.owner import Owner
from eventstack.model.problems import EventstackError
from tests.broker.support import Nats
from tests.support import wait_until

US = Owner("shop/prod/BrokerComponent/events")
KINDS = "streams.jetstream.nats.io,consumers.jetstream.nats.io"


def nack_object(kind, object_name, **spec):
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": object_name}, "spec": spec}


@pytest.fixture(params=["legacy", "control-loop"])
def running_nack(request, scope, cluster, crds, namespace, nats_url, tool):
    """It looks after one namespace, and goes through its objects five times a second."""
    flags = ["-s", nats_url, "--namespace", namespace, "--cleanup-period=200ms"]
    if request.param == "control-loop":
        flags += ["--control-loop", "--sync-interval=200ms", "--health-probe-bind-address=0"]
        flags += ["--cache-dir", scope.folder("nack")]
    server = scope.start(f"nack-{namespace}", [tool("nack"), *flags], cluster.env)
    yield request.param
    server.kill()


def test_nack_never_writes_over_what_was_taken(
    running_nack, project, cluster, namespace, unique, nats_url, run_here, monkeypatch
):
    name, staging = namespace, cluster.create_namespace(unique("staging"))
    stream = nack_object("Stream", "events", name=name, subjects=[f"{name}.*"], storage="file", maxMsgs=20)
    audit = nack_object("Consumer", "audit", streamName=name, durableName="audit", ackPolicy="explicit", ackWait="30s")
    witness = nack_object("Stream", "witness", name=f"{name}-witness")
    cluster.apply(stream | {"spec": stream["spec"] | {"servers": ["nats://127.0.0.1:1"]}}, namespace=staging)
    streams = {name: {"subjects": [f"{name}.*"], "retention": "limits", "maxMsgs": 1000, "consumers": {"audit": {}}}}
    p = project({"brokers": {"events": {"adopt": True, "url": nats_url, "streams": streams}}})

    def stopped():
        """Waits until NACK has dealt with the present `spec` of each object."""

        def settled():
            found = cluster.items(KINDS, name)
            seen = (
                each.get("status", {}).get("observedGeneration") == each["metadata"]["generation"] for each in found
            )
            return all(seen) and found

        found = wait_until(settled, "NACK to see its objects")
        return {each["metadata"]["name"] for each in found if each["spec"].get("preventUpdate")}

    with Nats(nats_url) as nats:
        cluster.apply(stream, witness, namespace=name)
        wait_until(lambda: nats.info(name), "NACK to make the stream")
        cluster.apply(audit, namespace=name)
        assert stopped() == set()
        adopted = p.up(preview=running_nack == "control-loop")
        assert f"takes over stream {name} from NACK's Stream {name}/events" in adopted.text
        nats.publish(f"{name}.orders", 100)
        assert (stopped(), nats.messages(name)) == ({"events", "audit"}, 100)

        code, said = run_here(p, "undo", "--yes")
        assert code == 0, said
        assert "keeps `preventUpdate`, because its `maxMsgs`" in said
        assert (stopped(), nats.messages(name)) == ({"events"}, 100)

        assert run_here(p, "retry")[0] == 0
        p.up()
        monkeypatch.setattr(nack, "NOTICE_SECONDS", 3)
        assert run_here(p, "finish", "--yes")[0] == 0
        # Once this one's stream has gone, NACK has also noticed that the others were removed.
        cluster.delete("streams.jetstream.nats.io", "witness", name)
        wait_until(lambda: not nats.info(f"{name}-witness"), "NACK to clean up")
        assert (nats.config(name)["max_msgs"], nats.info(f"{name}/audit")["num_pending"]) == (1000, 100)
    assert cluster.names(KINDS, name) == []
    [untouched] = cluster.items(KINDS, staging)
    assert untouched["metadata"]["generation"] == 1


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        ({"prod": []}, ["prod"]),
        ({"prod": ["nats://nats.infra:4222"], "staging": []}, ["prod"]),
        ({"prod": ["nats:4222"], "staging": ["nats://nats.staging.svc.cluster.local"]}, ["prod"]),
        ({"staging": ["nats://nats.infra.svc:4223"]}, []),
        ({"prod": US, "staging": []}, ["prod"]),
        ({"staging": "nobody"}, []),
        ({"prod": [], "staging": []}, None),
        ({"prod": ["nats://nats.infra.svc"], "another-account": ["nats://nats.infra.svc"]}, None),
        ({"prod": ["tls://nats.example.com"]}, None),
    ],
)
def test_which_object_is_about_our_server(objects, expected):
    """Each namespace has the `servers` of its object, or its annotation."""
    namesakes = []
    for namespace, given in objects.items():
        record = nack_object("Stream", "events", servers=given if isinstance(given, list) else [])
        record["metadata"] |= {
            "namespace": namespace,
            "annotations": {TAKEN_BY: given} if isinstance(given, str) else {},
        }
        namesakes.append(record)

    def chosen():
        found = managers_among(None, namesakes, {"url": "nats://nats.infra.svc:4222"}, US, unnamed="take")
        return [each["metadata"]["namespace"] for each in found]

    if expected is None:
        with pytest.raises(EventstackError, match=f"Annotate that one with `{TAKEN_BY}={US}`"):
            chosen()
    else:
        assert chosen() == expected


def test_an_object_that_the_adopting_run_did_not_see_is_not_passed_over():
    record = nack_object("Stream", "events")
    record["metadata"]["namespace"] = "prod"
    with pytest.raises(EventstackError, match="cannot tell which is about this server"):
        nack.Nack.managers(None, [record], {"server": {"url": "nats://nats.infra.svc"}}, US, UnknownOwner())
