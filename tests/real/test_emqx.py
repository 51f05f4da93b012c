"""Discovery through a real kubelet's port-forward. The EMQX stand-in answers on a pod's port, over TLS."""

import datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from sandbox.emqx import EmqxStandIn
from sandbox.real import servers
from tests.support import real

PROGRAM = """
    import pulumi
    from eventstack import EmqxListener

    for name, spec in pulumi.Config().require_object("emqx").items():
        EmqxListener(name, spec)
"""
SECRET = "tulip-cobalt-91"


def issue_certificate(folder, host):
    """A private CA's certificate as text, and the files of one that it signed for `host`."""
    now = datetime.datetime.now(datetime.UTC)
    ca_key, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())

    def sign(subject, subject_key, extension):
        names = (x509.Name.from_rfc4514_string(f"CN={name}") for name in ("Private CA", subject))
        validity = (now - datetime.timedelta(days=1), now + datetime.timedelta(days=1))
        builder = x509.CertificateBuilder(*names, subject_key.public_key(), x509.random_serial_number(), *validity)
        certificate = builder.add_extension(extension, critical=True).sign(ca_key, hashes.SHA256())
        return certificate.public_bytes(serialization.Encoding.PEM)

    files = folder / "tls.crt", folder / "tls.key"
    files[0].write_bytes(sign("emqx", key, x509.SubjectAlternativeName([x509.DNSName(host)])))
    files[1].write_bytes(
        key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return sign("Private CA", ca_key, x509.BasicConstraints(ca=True, path_length=0)).decode(), files


def api_manifests(port):
    """The pod shares the test's network, so what is forwarded to it reaches the stand-in."""
    container = {"image": "busybox:1", "args": ["sleep", "3600"], "readinessProbe": None}
    deployment, service = servers.server_manifests("emqx-api", 18084, container)
    deployment["spec"]["template"]["spec"] |= {"hostNetwork": True, "terminationGracePeriodSeconds": 0}
    service["spec"]["ports"][0]["targetPort"] = port
    return deployment, service


def test_each_kind_of_login_works_through_the_api_server_with_a_private_ca(project, cluster, namespace, tmp_path):
    host = f"emqx-api.{namespace}.svc"
    ca, files = issue_certificate(tmp_path, host)
    with EmqxStandIn(tls=files) as emqx:
        emqx.api_keys = {"key": SECRET, "emqx_operator_controller": SECRET}
        emqx.dashboard_users = {"admin": SECRET}
        emqx.serve_listeners({"tcp:default": 1883})
        data = {"ca.crt": ca, "password": SECRET, "bootstrap_api_key": f"emqx_operator_controller:{SECRET}"}
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "emqx"}, "stringData": data}
        # A web server on the MQTT port shows where the Service's traffic goes.
        server = {"image": "busybox:1", "args": ["sh", "-c", "echo broker >/data/id; httpd -f -p 1883 -h /data"]}
        broker, _ = servers.server_manifests("broker", 1883, server)
        cluster.apply(secret, broker, *api_manifests(emqx.server_port), namespace=namespace)

        def edge(backends="selector", **login):
            api = {"url": f"https://{host}:18084", "ca": {"secret": "emqx", "key": "ca.crt"}, "timeoutSeconds": 60}
            return {"namespace": namespace, "selector": {"app": "broker"}, "api": api | login, "backends": backends}

        password = {"secret": "emqx", "key": "password"}
        specs = {
            "by-key": edge(username="key", password=password),
            "by-login": edge(username="admin", password=password),
            "by-bootstrap": edge("pinned", bootstrap={"secret": "emqx", "key": "bootstrap_api_key"}),
        }
        p = project({"emqx": specs}, program=PROGRAM)
        for deployment in ("emqx-api", "broker"):
            cluster.wait_until_ready(deployment, namespace)
        result = p.up()

    assert SECRET not in result.text + p.state_text()
    for name in specs:
        with cluster.http(name, namespace) as client:
            real.wait_for_health(client, "/id")
            assert (client.base_url.port, client.get("/id").text) == (1883, "broker\n")
