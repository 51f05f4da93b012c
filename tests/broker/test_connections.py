"""Each way to log in, and each way that it fails."""

import socket
from contextlib import suppress

import pytest
from nats.errors import NoRespondersError

from eventstack.clients.nats import connection
from eventstack.clients.nats.access import jetstream_for
from tests.broker import credentials
from tests.broker.support import Driver, Nats, refusal
from tests.support import free_port, wait_until

STREAMS = {"a": {"consumers": {"c": {}}}}
CREATED = {"a": "create", "a/c": "create"}
SECRET = {"env": "NATS_SECRET"}


@pytest.fixture
def secret(monkeypatch):
    return lambda value: monkeypatch.setenv("NATS_SECRET", value)


def test_password_and_its_rotation(start_nats, secret):
    nats = start_nats('authorization {user: app, password: "p@ss/w#r d,%41"}')
    driver = Driver(nats.url, username="app", password=SECRET)
    assert "NATS_SECRET is not set" in refusal(driver.up, STREAMS)
    secret("not-this-one")
    message = refusal(driver.up, STREAMS)
    assert f"NATS at 127.0.0.1:{nats.port}: it refused the credentials" in message and "not-this-one" not in message
    secret("p@ss/w#r d,%41")
    assert driver.up(STREAMS) == CREATED

    nats.config_file.write_text("authorization {user: app, password: rotated}")
    nats.restart()
    assert "it refused the credentials" in refusal(driver.destroy)
    secret("rotated")
    driver.destroy()
    assert nats.monitor("jsz")["streams"] == 0


@pytest.mark.parametrize(
    ("authorization", "user_info"), [('user: app, password: "p@/,"', "app:p%40%2F%2C"), ("token: t0ken", "t0ken")]
)
def test_credentials_in_a_referenced_url(start_nats, tmp_path, authorization, user_info):
    nats = start_nats(f"authorization {{{authorization}}}")
    (tmp_path / "url").write_text(f"nats://{user_info}@127.0.0.1:{nats.port}\r\n")
    assert Driver({"file": str(tmp_path / "url")}).up(STREAMS) == CREATED


def test_token(start_nats, secret):
    secret("t0ken")
    assert Driver(start_nats("authorization {token: t0ken}").url, token=SECRET).up(STREAMS) == CREATED


def test_nkey(start_nats, secret):
    user = credentials.key_pair(credentials.USER)
    driver = Driver(start_nats(f"authorization {{users: [{{nkey: {user.public_key.decode()}}}]}}").url, nkey=SECRET)
    for wrong in ("SUnonsense", "é", "S"):
        secret(wrong)
        assert "`nkey` is not an nkey seed" in refusal(driver.up, STREAMS)
    secret(f"{user.seed.decode()}\n")
    assert driver.up(STREAMS) == CREATED


def test_creds(start_nats, secret):
    config, creds = credentials.operator_setup()
    driver = Driver(start_nats(config).url, creds=SECRET)
    secret(creds.partition("***")[0])
    assert "`creds` is not a NATS credentials file" in refusal(driver.up, STREAMS)
    secret("\ufeff" + creds.replace("\n", "\r\n"))
    assert driver.up(STREAMS) == CREATED


def test_tls_and_mutual_tls(start_nats, tmp_path):
    cert, key = credentials.write_certificate(tmp_path, "nats.test")
    client_cert, client_key = credentials.write_certificate(tmp_path, "client")
    served = f'cert_file: "{cert}", key_file: "{key}", timeout: 30'
    trust = {"ca": {"file": str(cert)}, "serverName": "nats.test"}
    identity = {"cert": client_cert.read_text(), "key": {"file": str(client_key)}}

    url = start_nats(f"tls {{{served}}}").url
    assert "its certificate is not trusted" in refusal(Driver(url).up, STREAMS)
    assert "mismatch" in refusal(Driver(url, tls={"ca": trust["ca"]}).up, STREAMS)
    assert "holds no certificate" in refusal(Driver(url, tls={"ca": {"file": str(key)}}).up, STREAMS)
    assert Driver(url, tls=trust).up(STREAMS) == CREATED

    url = start_nats(f'tls {{{served}, verify: true, ca_file: "{client_cert}"}}').url
    assert "did not accept the client's certificate" in refusal(Driver(url, tls=trust).up, STREAMS)
    assert "not a pair" in refusal(Driver(url, tls={**trust, **identity, "key": {"file": str(key)}}).up, STREAMS)
    assert Driver(url, tls=trust | identity).up(STREAMS) == CREATED

    url = start_nats(f"tls {{{served}, handshake_first: true}}").url
    assert Driver(url, tls={**trust, "handshakeFirst": True}).up(STREAMS) == CREATED


def test_an_authority_without_key_identifiers_is_trusted(start_nats, tmp_path):
    authority = credentials.write_certificate(tmp_path, "authority", is_authority=True)
    cert, key = credentials.write_certificate(tmp_path, "nats.test", authority)
    url = start_nats(f'tls {{cert_file: "{cert}", key_file: "{key}", timeout: 30}}').url
    assert Driver(url, tls={"ca": {"file": str(authority[0])}, "serverName": "nats.test"}).up(STREAMS) == CREATED


def test_tls_is_never_downgraded(nats_url):
    assert "it offers no TLS" in refusal(Driver(nats_url, tls={}).up, STREAMS)
    assert "it offers no TLS" in refusal(Driver(nats_url.replace("nats:", "tls:")).up, STREAMS)


def test_several_servers(nats_server, name):
    assert Driver(f"nats://127.0.0.1:{free_port()},nats://127.0.0.1:{nats_server.port}").up({name: {}})


def test_a_closed_port_and_a_silent_one(monkeypatch):
    port = free_port()
    assert f"127.0.0.1:{port}: the connection was refused" in refusal(Driver(f"nats://127.0.0.1:{port}").up, STREAMS)
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        driver = Driver(f"nats://127.0.0.1:{silent.getsockname()[1]}")
        assert "nothing there answered as NATS does" in refusal(driver.up, STREAMS)


@pytest.mark.parametrize("version", ["2.15", "2.9"])
def test_jetstream_turned_off(start_nats, version):
    assert "JetStream is turned off" in refusal(Driver(start_nats(jetstream=False, version=version).url).up, STREAMS)
    accounts = "accounts {A: {users: [{user: a}]}, B: {jetstream: true}}\nno_auth_user: a"
    driver = Driver(start_nats(accounts, version=version).url)
    assert "JetStream is turned off for this account" in refusal(driver.up, STREAMS)


def test_a_domain_here_and_across_a_leaf_node(start_nats):
    port = free_port()
    hub = start_nats(f'jetstream {{domain: hub}}\nleafnodes {{listen: "127.0.0.1:{port}"}}')
    leaf = start_nats(f'jetstream {{domain: edge}}\nleafnodes {{remotes: [{{url: "nats://127.0.0.1:{port}"}}]}}')
    assert "reaches no JetStream domain `hob`" in refusal(Driver(hub.url, domain="hob").up, STREAMS)
    assert Driver(hub.url, domain="hub").up(STREAMS) == CREATED

    def hub_answers():
        with Nats(leaf.url) as server, suppress(NoRespondersError):
            return server.request("$JS.hub.API.INFO")

    wait_until(hub_answers, "the leaf to connect")
    Driver(leaf.url, domain="hub").up({"b": {}})
    assert (hub.monitor("jsz")["streams"], leaf.monitor("jsz")["streams"]) == (3, 0)  # with the registry


def test_denied_permissions(start_nats, secret):
    users = [
        '{user: reader, password: p, permissions: {publish: {deny: ["$JS.API.STREAM.CREATE.>", "$JS.API.INFO"]}}}',
        '{user: boxed, password: p, permissions: {subscribe: ["mine.>"]}}',
    ]
    nats = start_nats(f"authorization {{users: [{', '.join(users)}]}}")
    secret("p")
    reader = Driver(nats.url, username="reader", password=SECRET)
    assert reader.preview({"Upper": {}}) == {"Upper": "create"}
    assert "permission to publish to `$JS.API.STREAM.CREATE.EVENTSTACK_OWNERS`" in refusal(reader.up, {"Upper": {}})

    assert "set `inboxPrefix`" in refusal(Driver(nats.url, username="boxed", password=SECRET).up, STREAMS)
    assert nats.monitor("jsz")["streams"] == 0
    assert Driver(nats.url, username="boxed", password=SECRET, inboxPrefix="mine").up(STREAMS) == CREATED


def test_no_connection_to_spare(start_nats):
    nats = start_nats("max_connections: 1")
    with Nats(nats.url):
        assert "no connection to spare" in refusal(Driver(nats.url).up, STREAMS)


def test_a_restart_in_the_middle_of_a_run(start_nats):
    nats = start_nats()
    Driver(nats.url).up(STREAMS)
    jetstream = jetstream_for({"url": nats.url})
    nats.restart()
    assert jetstream.stream("a").owner == "shop/test"


def test_more_streams_and_consumers_than_one_page(start_nats):
    nats = start_nats()
    with Nats(nats.url) as server:
        for number in range(1100):
            server.add(f"other{number:04}", subjects=[f"other.{number}"], storage="memory")
        for number in range(300):
            server.add(f"other0000/c{number}")
    driver = Driver(nats.url)
    assert driver.up({"zebra": {}}) == {"zebra": "create"}
    assert driver.up({"zebra": {}}) == {}
    assert "overlaps the stream other1099" in refusal(driver.preview, {"zebra": {"subjects": ["other.1099"]}})
    assert len(refusal(driver.preview, {"zebra": {"subjects": ["other.*"]}}).splitlines()) <= 5
    jetstream = jetstream_for({"url": nats.url})
    assert (len(jetstream.streams_on("other.*")), len(jetstream.consumers("other0000"))) == (1100, 300)


def test_a_service_address_goes_through_the_api_server(kube_env, namespace):
    driver = Driver(f"nats://nats.{namespace}.svc:4222")
    assert f"Service {namespace}/nats does not exist" in refusal(driver.up, STREAMS)
    spec = {"selector": {"app": "nats"}, "ports": [{"port": 4222}]}
    kube_env.apply(
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "nats"}, "spec": spec}, namespace=namespace
    )
    assert f"Service {namespace}/nats has no ready pod" in refusal(driver.up, STREAMS)
    assert "has no TCP port 4223. Use one of: 4222" in refusal(Driver(f"nats://nats.{namespace}.svc:4223").up, STREAMS)


def test_direct_dials_a_service_address_without_any_cluster(nats_server, name, monkeypatch):
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _host, *rest, **keys: resolve("127.0.0.1", *rest, **keys))
    url = f"nats://nats.infra.svc:{nats_server.port}"
    assert Driver(url, direct=True).up({name: {}}) == {name: "create"}
