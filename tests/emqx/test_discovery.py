"""The look-up, from the provider's `check` down to HTTP, against the EMQX stand-in."""

import json
import socket
import socketserver
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest

from eventstack.clients import emqx as client
from eventstack.clients.emqx import ApiCredentials, EmqxClient
from eventstack.emqx import handler
from eventstack.emqx.handler import ListenersHandler
from eventstack.emqx.kind import ListenersProperties
from eventstack.emqx.listeners import select
from eventstack.emqx.spec import ListenerChoice
from eventstack.model.emqx import DiscoveryError
from eventstack.model.handler import NOT_YET_KNOWN
from eventstack.model.problems import EventstackError
from sandbox.certificate import write_certificate
from sandbox.emqx import DEFAULT_LISTENERS, EmqxStandIn, v4_answers, v5_answers, v5_listener
from tests.kube.stand_ins import serving
from tests.support import free_port

BOTH = {"emqx@a": True, "emqx@b": True}


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(client, "_NODE_LOSS_RETRIES", (0, 3))
    monkeypatch.setattr(handler, "_BOOT_SECONDS", 0)


def check(url, olds=None, *, choice=None, on_failure="error", wait=0, **api):
    login = {} if "bootstrap" in api else {"username": "sandbox", "password": "sandbox"}
    news = {
        "api": {"url": url, "timeoutSeconds": 60, **login, **api},
        "choice": choice or {},
        "onFailure": on_failure,
        "run": {"place": "edge", "waitSeconds": wait},
    }
    return ListenersHandler().check(ListenersProperties.load(olds), ListenersProperties.load(news))


def names(checked):
    return [listener["name"] for listener in checked["listeners"]]


def ports(checked):
    return [listener["port"] for listener in checked["listeners"]]


def test_every_recorded_answer_gives_its_expected_ports(shared_data, emqx):
    folder = shared_data / "emqx"
    cases = json.loads((folder / "expected.json").read_text())
    assert cases
    for name, case in cases.items():
        emqx.answers = {path: (r["status"], (folder / r["file"]).read_bytes()) for path, r in case["responses"].items()}
        asker = EmqxClient(emqx.url, ApiCredentials("sandbox", "sandbox"), timeout=60)
        if "error" in case:
            with pytest.raises(DiscoveryError, match=case["error"].partition(";")[0]):
                asker.discover()
            continue
        discovery = asker.discover()

        def described(listeners):
            return [{"name": each.name, "port": each.port, "protocol": each.protocol} for each in listeners]

        assert described(select(discovery, ListenerChoice()).exposed) == case["ports"], name
        if "admin_ports" in case:
            exposed = select(discovery, ListenerChoice(admin=True)).exposed
            assert described(each for each in exposed if each.admin) == case["admin_ports"], name


def test_each_skipped_listener_is_named_with_its_reason(emqx, caplog):
    caplog.set_level("INFO")
    emqx.answers = v5_answers(
        [
            v5_listener("tcp:default", 1883, BOTH),
            v5_listener("tcp:internal", "[::1]:11883", BOTH),
            v5_listener("tcp:off", 1885, dict.fromkeys(BOTH, False), enable=False),
            v5_listener("tcp:canary", 1886, {"emqx@a": True}),
            v5_listener("ws:default", 8083, {"emqx@a": False, "emqx@b": True}),
            v5_listener("coap:udp:default", 5683, BOTH),
        ]
    )
    assert names(check(emqx.url, choice={"exclude": ["coap-*"]})) == ["tcp-default"]
    said = caplog.text
    assert "tcp:internal (11883/TCP) is bound to ::1" in said
    assert "tcp:off (1885/TCP) is disabled" in said
    assert "tcp:canary (1886/TCP) is not exposed, because it does not run on emqx@b" in said
    assert "ws:default (8083/TCP) is not exposed, because it does not run on emqx@a" in said
    assert "coap:udp:default (5683/UDP) is in `listeners.exclude`" in said


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ({"include": [1884]}, ["tcp-plant-a", "mqttsn-udp-default"]),
        ({"include": ["1884/udp"]}, ["mqttsn-udp-default"]),
        ({"include": ["tcp:Plant_A", "ssl-*"]}, ["tcp-plant-a", "ssl-default"]),
        ({"include": ["*-default"], "exclude": ["*/UDP"]}, ["ssl-default"]),
        ({"include": ["ssl-*"], "admin": True}, ["ssl-default", "dashboard"]),
    ],
)
def test_listeners_are_chosen_by_name_id_or_port(emqx, choice, expected):
    emqx.serve_listeners({"ssl:default": 8883, "tcp:Plant_A": 1884, "mqttsn:udp:default": 1884})
    assert names(check(emqx.url, choice=choice)) == expected


def test_4x_nodes_are_compared_by_port_and_protocol_not_by_address(emqx):
    emqx.answers = v4_answers(
        {
            "a": [("mqtt:tcp", "10.0.0.1:1883"), ("mqtt:ssl", "8883"), ("stomp:tcp", "127.0.0.1:61613")],
            "b": [("mqtt:tcp", "10.0.0.2:1883"), ("mqtt:ssl", ":::8883"), ("stomp:tcp", "61613")],
        }
    )
    assert names(check(emqx.url)) == ["mqtt-tcp-1883", "mqtt-ssl-8883"]


def with_answer(path, status, body):
    return v5_answers([v5_listener("tcp:default", 1883), v5_listener("coap:udp:default", 5683)]) | {
        f"/api/v5/{path}": (status, body)
    }


FAILURES = {
    "no running listener": with_answer("listeners", 200, []) | {"/api/v5/gateways": (200, [])},
    "reports no running listener": v4_answers({}),
    "no listener runs on emqx@b": v5_answers([v5_listener("tcp:default", 1883, {"emqx@a": True, "emqx@b": False})]),
    "no listener runs on b": v4_answers({"a": [("mqtt:tcp", "1883")], "b": [("http:management", "8081")]}),
    "no listener is left to expose": v5_answers([v5_listener("tcp:default", "127.0.0.1:1883")]),
    "gateways gave HTTP 403 UNAUTHORIZED_ROLE": with_answer("gateways", 403, {"code": "UNAUTHORIZED_ROLE"}),
    "coap/listeners gave HTTP 500": with_answer("gateways/coap/listeners", 500, {}),
    "HTTP 200 and no JSON": with_answer("listeners", 200, b"<html>Sign in</html>"),
    "not in EMQX's format": with_answer("listeners", 200, {"data": []}),
    "names no port": v5_answers([v5_listener("tcp:default", "0.0.0.0:99999")]),
    "limit of 8 MiB": with_answer("listeners", 200, b" " * (client.MAX_BYTES + 1)),
    "v4/listeners gave HTTP 404": {},
}


@pytest.mark.parametrize("cause", FAILURES)
def test_a_failure_is_an_error_or_keeps_the_last_ports(emqx, caplog, cause):
    emqx.serve_listeners({"tcp:default": 1883, "coap:udp:default": 5683})
    good = check(emqx.url, on_failure="keep")
    emqx.answers = FAILURES[cause]
    with pytest.raises(EventstackError, match=cause):
        check(emqx.url, good)
    assert check(emqx.url, good, on_failure="keep") == good
    assert "The last known ports stay" in caplog.text


DOUBTS = {
    "while node emqx@b is stopped": v5_answers([v5_listener("tcp:default", 1883)], stopped_nodes=["emqx@b"]),
    "while node b is stopped": v4_answers({"a": [("mqtt:tcp", "1883")]})
    | {"/api/v4/nodes": (200, {"code": 0, "data": [{"node": "a"}, {"name": "b", "node_status": "Stopped"}]})},
    "while /api/v5/listeners lists nothing": with_answer("listeners", 200, []),
    "while /api/v5/gateways gives HTTP 404": with_answer("gateways", 404, b""),
    "while the gateway coap is listed as loaded": with_answer("gateways/coap/listeners", 404, {}),
}


@pytest.mark.parametrize("doubt", DOUBTS)
def test_a_port_that_might_still_be_served_stays_until_it_is_excluded(emqx, caplog, doubt):
    emqx.serve_listeners({"tcp:default": 1883, "coap:udp:default": 5683})
    good = check(emqx.url)
    emqx.answers = DOUBTS[doubt]
    assert ports(check(emqx.url, good)) == [1883, 5683]
    assert f"is not listed {doubt}" in caplog.text
    assert ports(check(emqx.url, good, choice={"exclude": [5683]})) == [1883]


def test_a_port_closes_only_if_a_second_look_does_not_find_it_either(emqx, monkeypatch):
    good = check(emqx.url)
    emqx.serve_listeners({"tcp:default": 1883})
    assert ports(check(emqx.url, good)) == [1883]
    monkeypatch.setattr(handler, "time", SimpleNamespace(sleep=lambda _: emqx.serve_listeners(DEFAULT_LISTENERS)))
    assert check(emqx.url, good) == good


@pytest.fixture
def at_moment(shared_data, emqx):
    """Looks the listeners up in what real brokers answered."""

    def look_up(name, olds=None, **api):
        recorded = json.loads((shared_data / "emqx" / "moments" / f"{name}.json").read_text())["answers"]
        emqx.answers = {each["path"]: (each["status"], each.get("body", b"")) for each in recorded}
        emqx.log_in = lambda **_: emqx.answers["/api/v5/login"]
        return check(emqx.url, olds, **api)

    return look_up


@pytest.mark.parametrize(
    ("at_rest", "booting"),
    [
        ("4.4.19-cluster", "4.4.19-node-booting-2"),
        ("5.8.9-cluster-asked-1", "5.8.9-node-booting-3"),
        ("6.2.2-cluster-asked-1", "6.2.2-node-booting-3"),
    ],
)
def test_no_port_closes_while_a_node_boots(at_moment, at_rest, booting):
    good = at_moment(at_rest)
    assert set(ports(at_moment(booting))) < set(ports(good))
    assert at_moment(booting, good) == good


@pytest.mark.parametrize("asked", ["with", "without"])
def test_a_gateway_that_one_node_has_keeps_its_ports_and_opens_none(at_moment, asked):
    moment = f"5.8.9-gateway-on-one-asked-{asked}"
    assert 5683 not in ports(at_moment(moment))
    assert 5683 in ports(at_moment(moment, at_moment("5.8.9-cluster-asked-1")))


def test_a_disabled_gateways_port_closes(at_moment):
    good = at_moment("6.2.2-gateways")
    assert 5783 in ports(good)
    assert 5783 not in ports(at_moment("5.8.9-gateway-disabled", good))


@pytest.mark.parametrize(
    ("moment", "cause"),
    [
        ("4.4.19-node-killed-0", "did not report its listeners"),
        ("5.8.9-asked-booting-1", "while a node boots"),
        ("6.2.2-user-locked", "the user is locked"),
        ("6.2.2-user-mfa", "needs a second factor"),
    ],
)
def test_a_real_failure_is_named(at_moment, moment, cause):
    with pytest.raises(EventstackError, match=cause):
        at_moment(moment)


def test_keeping_needs_a_last_result_and_still_obeys_the_choice(emqx):
    good, nowhere = check(emqx.url), f"http://127.0.0.1:{free_port()}"
    with pytest.raises(EventstackError, match=f"EMQX at {nowhere}: cannot reach it"):
        check(nowhere, on_failure="keep")
    assert names(check(nowhere, good, on_failure="keep", choice={"exclude": ["ws*"]})) == ["tcp-default", "ssl-default"]


def test_a_stopped_node_only_warns_while_no_port_closes(emqx, caplog):
    good = check(emqx.url)
    emqx.answers = v5_answers([v5_listener(*pair) for pair in DEFAULT_LISTENERS.items()], stopped_nodes=["emqx@b"])
    assert check(emqx.url, good) == good
    assert "node emqx@b is stopped" in caplog.text


def test_a_silent_server_times_out():
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(EventstackError, match="no answer within 1 s"):
        check(f"http://127.0.0.1:{silent.getsockname()[1]}", timeoutSeconds=1)


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nx: ", b"HTTP/1.1 200 OK\r\n\r\n"], ids=["headers", "body"])
def test_an_answer_that_trickles_in_times_out(start):
    class Trickle(socketserver.StreamRequestHandler):
        def handle(self):
            with suppress(OSError):
                self.wfile.write(start)
                for _ in range(300):
                    time.sleep(0.1)
                    self.wfile.write(b"x")

    with serving(Trickle) as server, pytest.raises(EventstackError, match="no answer within 1 s"):
        check(f"http://127.0.0.1:{server.port}", timeoutSeconds=1)


@pytest.mark.parametrize(("failures", "wait"), [(2, 0), (10, 600)])
def test_a_passing_500_is_retried_and_a_starting_emqx_awaited(emqx, failures, wait):
    pending, answer = [(500, {})] * failures, emqx.answer
    emqx.answer = lambda *request: pending.pop() if pending else answer(*request)
    assert len(names(check(emqx.url, wait=wait))) == 4


def test_nothing_is_asked_while_an_input_is_unknown():
    assert check(NOT_YET_KNOWN)["listeners"] is NOT_YET_KNOWN


def test_early_5_0_has_a_singular_gateway_route(emqx):
    emqx.serve_listeners({"tcp:default": 1883, "coap:udp:default": 5683})
    emqx.answers = {path.replace("gateways", "gateway"): answer for path, answer in emqx.answers.items()}
    assert names(check(emqx.url)) == ["tcp-default", "coap-udp-default"]


def test_a_listener_without_a_status_for_each_node_counts_for_all_of_them(emqx):
    entries = [v5_listener("tcp:default", 1883), v5_listener("ws:default", 8083, {"emqx@a": False})]
    emqx.answers["/api/v5/listeners"] = (200, [{**entry, "node_status": None} for entry in entries])
    assert names(check(emqx.url)) == ["tcp-default"]


@pytest.mark.parametrize("suffix", ["/", "/api/v5", "/api/v4/listeners"])
def test_the_url_may_end_in_the_api_path(emqx, suffix):
    assert len(names(check(emqx.url + suffix))) == 4


def test_a_dashboard_user_logs_in(emqx):
    emqx.dashboard_users["admin"] = "päss:word"
    assert len(names(check(emqx.url, username="admin", password="päss:word\n"))) == 4
    assert not emqx.tokens
    with pytest.raises(EventstackError, match="credentials refused") as refusal:
        check(emqx.url, username="admin", password="mistyped", wait=600)
    assert "mistyped" not in str(refusal.value)


def test_the_operators_bootstrap_file_is_read_for_both_versions(emqx):
    emqx.api_keys = {"emqx_operator_controller": "abc", "reader": "def"}
    lines = "first:wrong\r\nreader:def:viewer\r\n\r\nemqx_operator_controller:abc\r\n"
    assert len(names(check(emqx.url, bootstrap=lines))) == 4
    assert len(names(check(emqx.url, bootstrap=lines, username="reader"))) == 4
    with pytest.raises(EventstackError, match=r"no line for `api\.username`"):
        check(emqx.url, bootstrap=lines, username="nobody")

    emqx.api_keys, emqx.answers = {"app": "with:colon"}, v4_answers({"a": [("mqtt:tcp", "1883")]})
    assert names(check(emqx.url, bootstrap="app:with:colon")) == ["mqtt-tcp-1883"]


def test_tls_is_verified_against_a_private_ca(tmp_path):
    certificate, key = write_certificate(tmp_path, [])
    with EmqxStandIn(tls=(certificate, key)) as emqx:
        ca = {"file": str(certificate)}
        assert len(names(check(emqx.url, ca=ca, serverName="localhost"))) == 4
        for settings in ({"serverName": "localhost"}, {"ca": ca}, {"ca": ca, "serverName": "other"}):
            with pytest.raises(EventstackError, match="certificate is not trusted"):
                check(emqx.url, **settings)
        with pytest.raises(EventstackError, match="holds no PEM certificate"):
            check(emqx.url, ca="ca.pem")


def test_a_url_with_credentials_is_refused_without_being_repeated():
    with pytest.raises(EventstackError, match="holds credentials") as refusal:
        check("http://key:hunter2@127.0.0.1:1")
    assert "hunter2" not in str(refusal.value)
