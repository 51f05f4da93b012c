"""The Caddyfiles, served by stock Caddy in front of local back ends.

Only addresses are changed, and `versions` and `audit` are left out, because stock Caddy lacks them.
"""

import contextlib
import http.client
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml

from tests.formance.stacks import EVERY_V2_MODULE, caddyfile, errors, plan, stack
from tests.stack.planning import module
from tests.support import free_port, wait_until


class Echo(BaseHTTPRequestHandler):
    def answer(self):
        seen = {"service": self.server.name, "method": self.command, "path": self.path, **self.headers}
        body = json.dumps(seen).encode()
        self.send_response(200)
        self.send_header("Access-Control-Allow-Origin", "https://set-by-the-module.example")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = answer  # noqa: N815

    def log_message(self, *_):
        pass


def for_stock_caddy(text):
    text = re.sub(r"^(\t+)(versions|audit) \{\n.*?^\1\}\n", "", text, flags=re.DOTALL | re.MULTILINE)
    return re.sub(r"\torder (versions|audit) .*\n", "", text)


class Caddy:
    def __init__(self, text, scope, binary, cleanup):
        self.ports = {"8080": free_port(), "3080": free_port()}
        self.back_ends = {}
        for name in set(re.findall(r"reverse_proxy ([-\w.]+):", text)):
            server = ThreadingHTTPServer(("127.0.0.1", 0), Echo)
            server.name, self.back_ends[name] = name, f"127.0.0.1:{server.server_port}"
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            cleanup.callback(server.server_close)
            cleanup.callback(server.shutdown)
        text = re.sub(r"(?<=reverse_proxy )([-\w.]+):\d+", lambda found: self.back_ends[found[1]], text)
        text = re.sub(r"(?m)^:(\d+) \{", lambda found: f":{self.ports[found[1]]} {{\n\tbind 127.0.0.1", text)
        folder = scope.folder(f"caddy-{self.ports['8080']}")
        (folder / "Caddyfile").write_text(for_stock_caddy(text))
        command = [binary, "run", "--config", folder / "Caddyfile", "--adapter", "caddyfile"]
        self.server = scope.start(folder.name, command, {"XDG_CONFIG_HOME": str(folder), "XDG_DATA_HOME": str(folder)})
        cleanup.callback(self.server.stop)
        wait_until(self._is_serving, "Caddy to serve")

    def _is_serving(self):
        assert self.server.process.poll() is None, self.server.log.read_text()
        return "serving initial configuration" in self.server.log.read_text()

    def request(self, method, path, headers=None, port="8080"):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.ports[port], timeout=60)) as connection:
            connection.request(method, path, headers=headers or {})
            response = connection.getresponse()
            response.body = response.read().decode()
            return response

    def outcome(self, method, path):
        """What a back end saw, or else the status."""
        response = self.request(method, path)
        if response.status != 200:
            return response.status
        seen = json.loads(response.body)
        assert seen["method"] == method
        return f"{seen['service']} {seen['path']}"


@pytest.fixture(scope="module")
def serve(scope, tool):
    with contextlib.ExitStack() as cleanup:
        yield lambda text: Caddy(text, scope, tool("caddy"), cleanup)


@pytest.fixture(scope="module")
def gateway(serve):
    options = {
        "trustedProxies": ["127.0.0.0/8", "fd00::/8"],
        "trustedProxiesStrict": True,
        "idleTimeout": "10m",
        "shutdownDelay": "1ms",
        "shutdownTimeout": "1s",
        "upstreams": {"reports": {"routes": [{"path": "/daily", "methods": ["GET", "DELETE"]}]}},
    }
    services = {
        "api": {"http": {}},
        "writer": {"http": {"routes": [{"path": "/items/", "methods": ["POST", "PUT"]}]}},
        "files": {"http": {"methods": ["GET"]}},
        "admin": {"http": {"internal": True}},
        "worker": {},
    }
    modules = {
        "gateway": {"options": options},
        "wallets": {"disabled": True},
        "orders": module(services=services, consumes=["gateway"]),
    }
    return serve(caddyfile(plan(stack(*EVERY_V2_MODULE, "transactionplane", modules=modules, debug=True))))


@pytest.mark.parametrize("name", sorted({*EVERY_V2_MODULE, "transactionplane"} - {"gateway", "wallets"}))
def test_each_enabled_module_is_served_without_its_prefix(gateway, name):
    assert gateway.outcome("GET", f"/api/{name}/v2/a%2Fb?cursor=x") == f"{name} /v2/a%2Fb?cursor=x"
    seen = json.loads(gateway.request("POST", f"/api/{name}", {"Authorization": "Bearer t"}).body)
    assert (seen["path"], seen["Host"], seen["Authorization"]) == ("/", gateway.back_ends[name], "Bearer t")


@pytest.mark.parametrize(
    ("method", "path", "outcome"),
    [
        ("POST", "/api/payments/connectors/webhooks/wise", "payments /connectors/webhooks/wise"),
        ("GET", "/api/payments/connectors/webhooks/wise", "payments /connectors/webhooks/wise"),
        ("GET", "/api/orders/items/1", "orders-api /items/1"),
        ("POST", "/api/orders/items", "orders-writer /items"),
        ("PUT", "/api/orders/items/1", "orders-writer /items/1"),
        ("POST", "/api/orders/itemsets", "orders-api /itemsets"),
        ("GET", "/api/orders-files/a", "orders-files /a"),
        ("DELETE", "/api/orders-files/a", 405),
        ("DELETE", "/api/reports/daily/1", "reports /daily/1"),
        ("POST", "/api/reports/daily", 405),
        ("GET", "/api/reports/weekly", 404),
        *(("GET", f"/api/{name}/", 404) for name in ("wallets", "gateway", "orders-admin", "orders-worker", "ledgers")),
    ],
)
def test_routes_and_method_limits(gateway, method, path, outcome):
    assert gateway.outcome(method, path) == outcome


def test_cors_headers_stand_once_and_allow_authorization_even_on_a_limited_route(gateway):
    asking = {"Origin": "https://app.example", "Access-Control-Request-Method": "DELETE"}
    preflight = gateway.request("OPTIONS", "/api/reports/daily", asking)
    assert preflight.status == 204
    for response in (preflight, gateway.request("GET", "/api/ledger/")):
        assert response.headers.get_all("Access-Control-Allow-Origin") == ["*"]
        assert response.headers["Access-Control-Allow-Headers"] == "content-type,authorization"
        assert response.headers["Access-Control-Allow-Methods"] == "GET,HEAD,OPTIONS,POST,PUT,PATCH,DELETE"
        assert response.headers["Access-Control-Max-Age"] == "100"


def test_a_trusted_proxys_header_is_passed_on(gateway):
    seen = json.loads(gateway.request("GET", "/api/ledger/", {"X-Forwarded-For": "192.0.2.7"}).body)
    assert seen["X-Forwarded-For"] == "192.0.2.7, 127.0.0.1"


def test_the_metrics_port_serves_metrics_and_there_is_no_admin_api(gateway):
    gateway.request("GET", "/api/ledger/")
    assert "caddy_http_requests_total" in gateway.request("GET", "/metrics", port="3080").body
    assert gateway.request("GET", "/config/", port="3080").body == ""
    assert "admin endpoint disabled" in gateway.server.log.read_text()


def test_an_old_gateway_trusts_no_proxy_and_takes_its_own_cors_settings(serve):
    own = {"version": "v0.1.7", "options": {"cors": {"origin": "https://app.example", "headers": ["x-a"]}}}
    served = serve(caddyfile(plan(stack("gateway", "ledger", host="a.example", modules={"gateway": own}))))
    response = served.request("GET", "/api/ledger/", {"X-Forwarded-For": "192.0.2.7"})
    assert json.loads(response.body)["X-Forwarded-For"] == "127.0.0.1"
    assert [response.headers[f"Access-Control-Allow-{name}"] for name in ("Origin", "Headers")] == [
        "https://app.example",
        "x-a",
    ]


def test_the_proxy_of_payments_v2_sends_writes_to_the_connectors(serve):
    proxy = serve(caddyfile(plan(stack("payments", versionSet="v2.2")), "payments"))
    to_connectors = ["GET /connectors/wise", "GET /configs", "POST /bank-accounts", "PATCH /bank-accounts/1/metadata"]
    to_connectors += ["POST /transfer-initiations/1/retry", "DELETE /transfer-initiations/1"]
    to_read = ["GET /bank-accounts", "GET /transfer-initiations/1", "POST /payments", "GET /_health"]
    for service, requests in (("connectors", to_connectors), ("read", to_read)):
        for method, path in map(str.split, requests):
            assert proxy.outcome(method, path) == f"payments-{service} {path}"


def test_a_caddyfile_with_tracing_is_valid(scope, tool, tmp_path):
    text = caddyfile(plan(stack("gateway", "ledger", telemetry={"traces": {"url": "grpc://collector:4317"}})))
    (tmp_path / "Caddyfile").write_text(for_stock_caddy(text))
    assert '{"handler":"tracing","span":"gateway"}' in scope.run([tool("caddy"), "adapt"], cwd=tmp_path)


def words(text, directive):
    return re.search(rf"(?ms)^(\t+){directive} \{{\n(.*?)^\1\}}", text)[2].split()


@pytest.mark.parametrize("case", ["full-v2.2", "full-v3.2"])
def test_versions_lists_what_the_operator_lists(shared_data, case):
    recorded = yaml.load_all((shared_data / "formance-operator" / case / "expected.yaml").read_text(), yaml.CSafeLoader)
    theirs = next(
        each["data"]["Caddyfile"] for each in recorded if each["metadata"]["name"] == "gateway" and "data" in each
    )
    names = (*EVERY_V2_MODULE, *(["transactionplane"] if case == "full-v3.2" else []))
    ours = caddyfile(plan(stack(*names, versionSet=case.removeprefix("full-"))))
    assert words(ours, "versions") == words(theirs, "versions")


def test_up_to_v0_1_7_an_endpoint_of_versions_is_one_line():
    planned = plan(stack("gateway", "ledger", host="a.example", modules={"gateway": {"version": "v0.1.7"}}))
    assert words(caddyfile(planned), "endpoints") == [
        "ledger",
        "http://ledger:8080/_info",
        "http://ledger:8080/_healthcheck",
    ]


def test_audit_is_on_only_for_a_reader_and_names_only_variables_that_are_set():
    assert "audit" not in caddyfile(plan(stack("gateway", "auth", "ledger", "webhooks")))
    kafka = {"url": "kafka://k:9092", "username": "acme", "password": {"env": "P"}}
    for broker in ({}, {"broker": kafka}):
        planned = plan(stack("gateway", "auth", consumers={"archive": ["gateway"]}, **broker))
        named = set(re.findall(r"\{\$(\w+)\}", caddyfile(planned)))
        assert {
            "TOPIC_NAME",
            "AUTH_ISSUER",
            "PUBLISHER_KAFKA_SASL_PASSWORD" if broker else "PUBLISHER_NATS_URL",
        } <= named
        assert named <= planned.env("gateway").keys()
        assert planned.env("gateway")["TOPIC_NAME"] == "acme.gateway"
    old = stack("gateway", consumers={"archive": ["gateway"]}, modules={"gateway": {"version": "v2.0.18"}})
    assert "Use v2.2.0 or later" in errors(old)[0]


@pytest.mark.parametrize(
    "options",
    [
        {"region": 'a" }\nimport x'},
        {"trustedProxies": ["fe80::1%a }"]},
        {"idleTimeout": "1m }"},
        {"cors": {"headers": ["{env.SECRET}"]}},
        {"cors": {"origin": "https://a\n"}},
        {"upstreams": {"a": {"address": "a:80 {"}}},
        {"upstreams": {"a": {"routes": [{"path": "/{$HOME}"}]}}},
        {"upstreams": {"ledger": {}}},
    ],
)
def test_an_option_cannot_change_the_caddyfiles_structure(options):
    (error,) = errors(stack("gateway", "ledger", modules={"gateway": {"options": options}}))
    assert error.startswith("modules.gateway.options.")
