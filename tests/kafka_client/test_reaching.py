"""Logging in to Kafka, the errors when that fails, and finding the right one of three brokers."""

import json
import logging
import select
import socket
import socketserver
import subprocess
import sys
import threading
from contextlib import suppress
from urllib.parse import quote

import pytest
from websocket import ABNF

from eventstack.clients.access import UnreachableError
from eventstack.clients.kafka import connection, link
from eventstack.clients.kafka.access import Kafka, _login, kafka_for
from eventstack.clients.kafka.connection import RefusedError, in_cluster_name
from eventstack.clients.kafka.records import Count
from eventstack.clients.kafka.topics import NewTopic
from eventstack.clients.kubernetes.tunnel import TunnelTarget
from sandbox.certificate import write_certificate
from sandbox.kafka_server import PASSWORD, SERVICE_HOST
from sandbox.processes import LOOPBACK, free_port, wait_until
from tests.kube import stand_ins
from tests.support.kafka import add_user

ADMIN = {"username": "admin", "password": PASSWORD}


def failure(server):
    with pytest.raises(UnreachableError) as error:
        kafka_for(server).cluster_id()
    return str(error.value)


def test_every_way_to_log_in(kafka, kafka_server, unique, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    trust, odd = {"ca": kafka_server.certificate}, "p@ss, wörd=&?"
    (tmp_path / "key").write_bytes(kafka_server.key.replace("\n", "\r\n").encode())
    pair = {"cert": kafka_server.certificate, "key": {"file": str(tmp_path / "key")}}
    user = add_user(kafka_server, unique("a=b,c"), mechanism="SCRAM-SHA-512", password=odd)
    in_url = f"saslEnabled=true&saslUsername={quote(user['username'])}&saslPassword={quote(odd)}"
    servers = [
        {"url": kafka_server.sasl_url, **ADMIN},
        add_user(kafka_server, unique("user"), mechanism="SCRAM-SHA-256"),
        {"url": f"{kafka_server.tls_url}?tls=true&saslMechanism=SCRAM-SHA-512&{in_url}", "tls": trust},
        {"url": kafka_server.tls_url, "tls": {**trust, "serverName": "localhost"}, **ADMIN},
        {"url": kafka_server.mutual_tls_url, "tls": {**trust, **pair}},
        {"url": f"kafka://{LOOPBACK}:{free_port()},{kafka_server.hosts()[0]}"},
    ]
    caplog.clear()
    assert {Kafka(_login(server)).cluster_id() for server in servers} == {kafka.cluster_id()}
    assert caplog.text == ""


def test_each_failure_to_connect_has_its_own_error_and_leaves_nothing_behind(kafka_server, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    trust, wrong = {"ca": kafka_server.certificate}, {"username": "admin", "password": "hush"}
    stranger = dict(zip(("cert", "key"), (file.read_text() for file in write_certificate(tmp_path, [])), strict=True))
    plain, sasl, tls, mutual = (
        kafka_server.url,
        kafka_server.sasl_url,
        kafka_server.tls_url,
        kafka_server.mutual_tls_url,
    )
    cases = [
        ({"url": f"kafka://{LOOPBACK}:{free_port()}"}, "the connection was refused"),
        ({"url": sasl, **wrong}, "it refused the credentials for PLAIN"),
        ({"url": tls, "tls": trust, **wrong}, "it refused the credentials for PLAIN"),
        ({"url": f"{tls}?saslMechanism=SCRAM-SHA-256", "tls": trust, **wrong}, "refused the credentials for SCRAM"),
        ({"url": sasl}, "it asks for a login"),
        ({"url": sasl, "password": "hush"}, "needs a `username`"),
        ({"url": f"{sasl}?saslEnabled=true&saslMechanism=AWS_MSK_IAM"}, "logs in only by PLAIN, SCRAM-SHA-256"),
        ({"url": plain, **wrong}, "it takes no password on this port"),
        ({"url": tls, **wrong}, "it expects TLS"),
        ({"url": f"{plain}?tls=true"}, "Check that this port has TLS"),
        ({"url": f"{tls}?tls=true", **wrong}, "its certificate is not trusted"),
        ({"url": tls, "tls": {**trust, "serverName": "other"}, **wrong}, "Hostname mismatch"),
        ({"url": tls, "tls": {**trust, "serverName": "a..b"}, **wrong}, "no valid host name"),
        ({"url": mutual, "tls": trust}, "did not accept the client's certificate"),
        ({"url": mutual, "tls": {**trust, **stranger}}, "did not accept the client's certificate"),
    ]
    threads = set(threading.enumerate())
    for server, words in cases:
        message = failure(server)
        assert words in message
        assert message.startswith(f"cannot connect to Kafka at {LOOPBACK}:")
        assert "hush" not in message
    assert set(threading.enumerate()) <= threads
    assert caplog.text == ""


@pytest.mark.parametrize("greeting", [b"", b"INFO {}\r\n", b"\0\0\0\2hi"])
def test_another_kind_of_server_is_not_waited_for_again_and_again(greeting, monkeypatch):
    class Stranger(socketserver.StreamRequestHandler):
        def handle(self):
            self.server.seen.append(self.client_address)
            self.wfile.write(greeting)
            with suppress(OSError):
                self.rfile.read()

    monkeypatch.setattr(link, "GREETING_SECONDS", 0.3)
    monkeypatch.setattr(connection, "SLOW_FAILURE_SECONDS", 0)
    with stand_ins.serving(Stranger) as stranger:
        for _ in range(3):
            assert "nothing there answered as Kafka does" in failure({"url": f"kafka://{LOOPBACK}:{stranger.port}"})
        assert len(wait_until(lambda: stranger.seen)) == 1


def test_kafka_python_is_loaded_only_by_a_request():
    script = (
        "import importlib, pkgutil, sys, eventstack\n"
        "for module in pkgutil.walk_packages(eventstack.__path__, 'eventstack.'):\n"
        "    module.name.endswith('__main__') or importlib.import_module(module.name)\n"
        "print('eventstack.clients.kafka.link' in sys.modules, 'kafka' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["True", "False"]


@pytest.mark.parametrize(
    ("advertised", "dialled"),
    [
        ("kafka-1.brokers.infra.svc.cluster.local.", "kafka-1.brokers.infra.svc.cluster.local."),
        ("kafka-1.brokers.infra", "kafka-1.brokers.infra.svc"),
        ("kafka-1.brokers", "kafka-1.brokers.infra.svc"),
        ("kafka.infra", "kafka.infra.svc"),
        ("kafka", "kafka.infra.svc"),
        ("10.1.2.3", "10-1-2-3.kafka.infra.svc"),
        ("kafka-1.example.com", "kafka-1.example.com"),
        ("localhost", "localhost"),
        ("127.0.0.1", "127.0.0.1"),
    ],
)
def test_what_only_pods_can_resolve_goes_through_the_tunnel(advertised, dialled):
    assert in_cluster_name(advertised, "kafka", "infra") == dialled


class KafkaPods(stand_ins.ApiServer):
    """Forwards each pod's port to the port on loopback that `server.pods` gives for its name."""

    def _relay(self, peer):
        with socket.create_connection((LOOPBACK, self.server.pods[self.path.split("/")[6]])) as pod, suppress(OSError):
            self._send_frames(b"\0\x84\x23", b"\1\x84\x23")
            while True:
                if pod in select.select([pod, self.connection], (), ())[0]:
                    if not (data := pod.recv(65536)):
                        return
                    self._send_frames(b"\0" + data)
                elif (frame := peer.recv_frame()).opcode == ABNF.OPCODE_BINARY:
                    pod.sendall(frame.data[1:])
                else:
                    return


@pytest.fixture
def tunnelled(kafka_trio, monkeypatch):
    """Gives the `server` input for the three nodes as pods, and the list of their endpoints."""
    pods = {f"pod-{node}": ports["PODS"] for node, ports in enumerate(kafka_trio.access.ports)}
    endpoints = [
        {"hostname": f"kafka-{node}", "addresses": [f"10.0.0.{node}"], "targetRef": {"kind": "Pod", "name": pod}}
        for node, pod in enumerate(pods)
    ]
    answers = {
        "/api/v1/namespaces/sandbox-kafka/services/kafka": {"spec": {"clusterIP": "None"}},
        "/apis/discovery.k8s.io/v1/namespaces/sandbox-kafka/slices": {
            "metadata": {},
            "items": [{"endpoints": endpoints}],
        },
    }
    monkeypatch.setattr(stand_ins, "_ANSWERS", stand_ins._ANSWERS | answers)
    with stand_ins.serving(KafkaPods, token="token", pods=pods) as api:
        entries = {
            "context": {"cluster": "it", "user": "it"},
            "cluster": {"server": f"http://{LOOPBACK}:{api.port}"},
            "user": {"token": api.token},
        }
        kubeconfig = {"current-context": "it", **{f"{key}s": [{"name": "it", key: entries[key]}] for key in entries}}
        tls = {"ca": kafka_trio.access.certificate}
        server = {"url": f"kafka://{SERVICE_HOST}", "tls": tls, "cluster": {"kubeconfig": json.dumps(kubeconfig)}}
        yield server, endpoints


def test_the_first_group_call_on_a_new_cluster_waits_for_its_coordinator(kafka_trio):
    assert kafka_for({"url": kafka_trio.access.url}).groups.offsets(["first"]) == {"first": {}}


def test_the_tunnel_reaches_each_named_pod(tunnelled, unique, monkeypatch):
    server, endpoints = tunnelled
    threads = set(threading.enumerate())
    assert "Hostname mismatch" in failure({**server, "tls": {**server["tls"], "serverName": "other"}})
    client = Kafka(_login(server))
    topic, group = client.topics.create(NewTopic(unique(), partitions=3)), unique()
    assert sorted(topic.replicas) == [(0,), (1,), (2,)]
    for partition in topic.partitions:
        client.records.append(partition, [(None, b"paid")])
    client.groups.commit(group, dict.fromkeys(topic.partitions, 0))
    assert client.groups.offsets([group]) == {group: dict.fromkeys(topic.partitions, 0)}
    assert client.records.count(dict.fromkeys(topic.partitions, (0, 1))) == Count(3, is_exact=True)

    client.connection.close()
    del endpoints[1]
    monkeypatch.setattr(connection, "_FAILOVER_SECONDS", 0)
    with pytest.raises(UnreachableError, match=r"advertises its broker 1 at kafka-1\..* no ready pod called kafka-1"):
        client.records.ends(topic.partitions)
    client.connection.close()
    wait_until(lambda: not [each for each in set(threading.enumerate()) - threads if "_accept" in each.name])


def test_an_advertised_address_that_leads_to_another_kafka_is_refused(kafka_trio, kafka_server, monkeypatch):
    def mislead(host, port, cluster):
        is_second = port == kafka_trio.access.ports[1]["PLAIN"]
        return TunnelTarget(host, kafka_server.ports[0]["PLAIN"] if is_second else port, cluster)

    monkeypatch.setattr(link, "TunnelTarget", mislead)
    monkeypatch.setattr(connection, "_FAILOVER_SECONDS", 0)
    with pytest.raises(UnreachableError, match="that address leads to another Kafka"):
        Kafka(_login({"url": f"kafka://{kafka_trio.access.hosts()[0]}"})).groups.describe()


def test_every_broker_shows_a_change_once_it_is_made(kafka_trio, unique):
    client = kafka_for({"url": kafka_trio.access.url})
    for _ in range(5):
        topic = client.topics.create(NewTopic(unique()))
        assert all(client.topics.describe([topic.name], node) for node in range(3))
        client.topics.alter(topic.name, {"retention.ms": "5000"})
        settings = [client.topics.settings([topic.name], node)[topic.name] for node in range(3)]
        assert {each["retention.ms"].value for each in settings} == {"5000"}
        client.topics.delete(topic)
        assert not any(client.topics.describe([topic.name], node) for node in range(3))


def test_a_stopped_broker_fails_only_what_it_alone_holds(kafka_trio, unique, monkeypatch):
    client = kafka_for({"url": f"kafka://{kafka_trio.access.hosts()[2]}"})
    copied, single = (client.topics.create(NewTopic(unique())) for _ in range(2))
    for topic, nodes in ((copied, (2, 1, 0)), (single, (2,))):
        client.records.append(topic.partitions[0], [(None, b"paid")])
        client.topics.reassign(topic.name, {0: nodes})
    wait_until(lambda: not client.topics.reassigning([copied.name, single.name]))
    wait_until(lambda: client.topics.describe([copied.name])[copied.name].replicas == ((2, 1, 0),))

    kafka_trio.nodes[2].stop()
    assert [record.value for record in client.records.read(copied.partitions[0])] == [b"paid"]
    wait_until(lambda: client.topics.describe([single.name])[single.name].leaderless == (0,))
    assert client.topics.describe([copied.name])[copied.name].out_of_sync == (0,)
    monkeypatch.setattr(connection, "_FAILOVER_SECONDS", 0)
    with pytest.raises(RefusedError, match="has no leader"):
        client.records.ends(single.partitions)
