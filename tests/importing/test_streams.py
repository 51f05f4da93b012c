"""NACK's objects, and a live server."""

import pytest
import yaml

from eventstack.cli.main import main
from eventstack.program.offline import check_text
from tests.broker.support import Nats
from tests.importing.support import deployment, imported, manifest, notes, refusal, stack_of

HOUR = 3600 * 10**9


def nack(kind, metadata_name="x", **spec):
    return manifest(kind, metadata_name, "jetstream.nats.io/v1beta2", spec=spec)


def broker_of(result):
    return result.config["eventstack:brokers"]["nats"]


OBJECTS = [
    nack(
        "Stream",
        name="orders",
        subjects=["orders.>"],
        storage="file",
        maxAge="168h",
        maxBytes=2**30,
        allowRollup=True,
        firstSequence=7,
        preventDelete=True,
        republish={"source": "orders.>", "destination": "seen.>"},
    ),
    nack("Stream", "y", name="copy", sources=[{"name": "orders", "filterSubject": "orders.eu", "optStartSeq": 3}]),
    nack(
        "Consumer",
        streamName="orders",
        durableName="billing",
        ackPolicy="explicit",
        ackWait="1m",
        filterSubject="orders.paid",
        deliverPolicy="lastPerSubject",
    ),
    nack("Consumer", "y", streamName="theirs", durableName="audit"),
    nack("KeyValue", bucket="carts", history=5, ttl="24h", compression=True),
    nack("ObjectStore", bucket="files", maxBytes=1024),
]


def test_nacks_objects_keep_nacks_defaults_and_lose_the_servers():
    result = imported(*OBJECTS)
    billing = {"ackWait": "1m", "deliverPolicy": "last_per_subject", "filterSubjects": ["orders.paid"]}
    assert broker_of(result) == {
        "url": {"env": "NATS_URL"},
        "streams": {
            "copy": {
                "storage": "memory",
                "sources": [{"name": "orders", "filterSubject": "orders.eu", "optStartSeq": 3}],
            },
            "orders": {
                "subjects": ["orders.>"],
                "maxAge": "7d",
                "maxBytes": "1Gi",
                "allowRollupHdrs": True,
                "republish": {"src": "orders.>", "dest": "seen.>"},
                "extra": {"first_seq": 7},
                "keepOnDelete": True,
                "consumers": {"billing": billing},
            },
            "theirs": {"external": True, "consumers": {"audit": {"ackPolicy": "none", "ackWait": "1ns"}}},
        },
        "buckets": {
            "carts": {"history": 5, "ttl": "1d", "compression": "s2"},
            "files": {"type": "objectStore", "maxBytes": "1Ki"},
        },
    }
    assert "differs" not in notes(result)
    assert stack_of(imported(*OBJECTS, deployment()))["streams"] == broker_of(result)["streams"]


def test_the_crds_defaults_change_nothing_and_each_of_their_fields_is_known(shared_data):
    samples = {"string": "1s", "integer": 1, "number": 1, "boolean": True, "array": ["1s"], "object": {"a": "b"}}
    for crd in filter(None, yaml.safe_load_all((shared_data / "crds" / "nack.yaml").read_text())):
        fields = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]
        for given in (each for each in OBJECTS if each["kind"] == crd["spec"]["names"]["kind"]):
            defaults = {key: field["default"] for key, field in fields.items() if "default" in field}
            assert imported(given | {"spec": defaults | given["spec"]}).config == imported(given).config
            plain = {key: samples[field["type"]] for key, field in fields.items() if "properties" not in field}
            full = given | {
                "spec": {key: plain[key] for key in plain if key not in ("sources", "optStartTime", "pauseUntil")}
                | {"account": "none"}
            }
            assert "has no equivalent" not in refusal(full)


def test_an_account_becomes_the_login_and_an_unknown_field_is_refused():
    account = nack("Account", "team", servers=["nats://a:4222"], creds={"secret": {"name": "login"}, "file": "u.creds"})
    broker = broker_of(imported(account, nack("Stream", name="s", account="team")))
    assert (broker["url"], broker["creds"]) == (
        "nats://a:4222",
        {"secret": "login", "key": "u.creds", "namespace": "shop"},
    )
    assert "`spec.colour` has no equivalent. To go on without it, add `--skip 'Stream.colour'`" in refusal(
        nack("Stream", name="s", colour="red")
    )


@pytest.mark.parametrize("version", ["2.15", "2.9"])
def test_a_live_server_is_read_and_left_as_it_was(start_nats, version, capsys):
    server = start_nats('authorization {user: app, password: "hush"}', version=version)
    url = server.url.replace("://", "://app:hush@")
    with Nats(url) as client:
        client.api("STREAM.CREATE.orders", {"name": "orders", "subjects": ["orders.>"], "max_age": HOUR})
        client.api("STREAM.CREATE.bare", {"name": "bare"})
        durable = {"durable_name": "billing", "ack_policy": "explicit", "max_deliver": 3, "backoff": [10**9, HOUR]}
        client.api("CONSUMER.DURABLE.CREATE.orders.billing", {"stream_name": "orders", "config": durable})
        client.api(
            "CONSUMER.CREATE.orders",
            {"stream_name": "orders", "config": {"ack_policy": "explicit", "inactive_threshold": HOUR}},
        )
        client.wait(client.jetstream.create_key_value(bucket="carts", history=3))
        client.wait(client.jetstream.create_object_store("files"))
        before = [each["config"] for each in client.api("STREAM.LIST")["streams"]]
        assert main(["import", "--nats", url]) == 0
        assert [each["config"] for each in client.api("STREAM.LIST")["streams"]] == before
    out, err = capsys.readouterr()
    billing = {"maxDeliver": 3, "backoff": ["1s", "1h"]}
    assert yaml.safe_load(out)["config"]["eventstack:brokers"]["nats"] == {
        "url": {"env": "NATS_URL"},
        "streams": {
            "bare": {},
            "orders": {"subjects": ["orders.>"], "maxAge": "1h", "consumers": {"billing": billing}},
        },
        "buckets": {"carts": {"history": 3, "allowDirect": False}, "files": {"type": "objectStore"}},
    }
    assert "allowDirect" not in err
    assert ("hush" in out + err, "the client that made it" in err, check_text(out).errors) == (False, True, [])
