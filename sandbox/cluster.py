"""A real Kubernetes control plane, and the simulated node that usually goes with it."""

import base64
import http.client
import ipaddress
import json
import secrets
import ssl
from pathlib import Path

from sandbox import tools
from sandbox.certificate import write_certificate
from sandbox.kubectl import Kubectl, Manifest
from sandbox.processes import LOOPBACK, Scope, Server, free_port

CONTEXT = "eventstack-sandbox"
NODE = "sandbox"
# Reserved for benchmarks by RFC 2544, so these are nobody's addresses.
POD_RANGE = ipaddress.ip_network("198.18.0.0/16")
SERVICE_RANGE = ipaddress.ip_network("198.19.0.0/16")


class ControlPlane(Kubectl):
    """etcd, the API server, the controller manager and the scheduler."""

    context = CONTEXT

    def __init__(self, scope: Scope, address: str = LOOPBACK) -> None:
        self._scope, self._address, self._port = scope, address, free_port()
        self.url = f"https://{address}:{self._port}"
        self._folder = scope.folder(f"cluster-{self._port}")
        self._token = secrets.token_hex(16)
        self._certificate, self._key = write_certificate(self._folder, [address, str(SERVICE_RANGE[1])])
        self._tls = ssl.create_default_context(cafile=self._certificate)
        super().__init__(self._folder / "kubeconfig")
        self.kubeconfig.write_text(json.dumps(self._client_config()))
        self.api_server = self._start_api_server(self._start_etcd())
        self._wait_until_ready()
        self._controllers = self._start_controllers()

    def restart_api_server(self) -> None:
        """Kills the API server and returns when a new one is ready on the same port."""
        self.api_server.kill()
        self.start_api_server()

    def start_api_server(self) -> None:
        """Ends an outage begun with `api_server.kill()`."""
        self.api_server.start()
        self._wait_until_ready()

    def wait_for_controllers(self) -> None:
        account = "/api/v1/namespaces/default/serviceaccounts/default"
        self._controllers.wait_until(lambda: self._answers(account), "the default service account")

    def _wait_until_ready(self) -> None:
        self.api_server.wait_until(lambda: self._answers("/readyz"), "the API server to be ready")

    def _answers(self, path: str) -> bool:
        connection = http.client.HTTPSConnection(self._address, self._port, timeout=10, context=self._tls)
        try:
            connection.request("GET", path, headers={"Authorization": f"Bearer {self._token}"})
            return connection.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False
        finally:
            connection.close()

    def _client_config(self) -> Manifest:
        authority = base64.b64encode(self._certificate.read_bytes()).decode()
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": CONTEXT, "cluster": {"server": self.url, "certificate-authority-data": authority}}],
            "users": [{"name": CONTEXT, "user": {"token": self._token}}],
            "contexts": [{"name": CONTEXT, "context": {"cluster": CONTEXT, "user": CONTEXT}}],
            "current-context": CONTEXT,
        }

    def start(self, program: str, *flags: str) -> Server:
        # Lazier garbage collection: these programs spend most of their start-up allocating.
        return self._scope.start(program, [tools.path(program), *flags], {"GOGC": "200"})

    def _start_etcd(self) -> str:
        clients, peers = (f"http://{LOOPBACK}:{free_port()}" for _ in range(2))
        etcd = self.start(
            "etcd",
            f"--data-dir={self._folder / 'etcd'}",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            "--unsafe-no-fsync",
        )
        etcd.wait_until(lambda: "ready to serve client requests" in etcd.log.read_text(), "etcd to start")
        return clients

    def _start_api_server(self, etcd: str) -> Server:
        tokens = self._folder / "tokens.csv"
        tokens.write_text(f"{self._token},admin,admin,system:masters\n")
        return self.start(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            f"--bind-address={self._address}",
            f"--advertise-address={self._address}",
            f"--secure-port={self._port}",
            f"--endpoint-reconciler-type={'none' if self._address == LOOPBACK else 'lease'}",
            f"--tls-cert-file={self._certificate}",
            f"--tls-private-key-file={self._key}",
            f"--token-auth-file={tokens}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={self._key}",
            f"--service-account-signing-key-file={self._key}",
            f"--service-cluster-ip-range={SERVICE_RANGE}",
            "--kubelet-preferred-address-types=InternalIP",
            "--disable-admission-plugins=TaintNodesByCondition",
        )

    def _start_controllers(self) -> Server:
        flags = [f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        flags += ["--kube-api-qps=500", "--kube-api-burst=1000"]
        self.start("kube-scheduler", *flags)
        # Nothing watches over the one node, so a busy or suspended machine never gets its pods evicted.
        controllers = "--controllers=*,-node-lifecycle-controller"
        return self.start("kube-controller-manager", *flags, controllers, f"--root-ca-file={self._certificate}")


class SimulatedCluster(ControlPlane):
    """kwok plays the node: pods go through stages.yaml and nothing runs."""

    def __init__(self, scope: Scope) -> None:
        super().__init__(scope)
        room = {"cpu": "1k", "memory": "1Ti", "ephemeral-storage": "1Pi", "pods": "1M"}
        # The node has no address, so the API server has nothing to dial when it is asked for a pod's log or port.
        node = {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": NODE, "labels": {"kubernetes.io/hostname": NODE, "kubernetes.io/os": "linux"}},
            "status": {"allocatable": room, "capacity": room},
        }
        self.kubectl("create", "--validate=false", "-f", "-", stdin=json.dumps(node))
        kwok = self.start(
            "kwok",
            f"--kubeconfig={self.kubeconfig}",
            f"--config={Path(__file__).with_name('stages.yaml')}",
            "--manage-all-nodes",
            f"--cidr={POD_RANGE[1]}/{POD_RANGE.prefixlen}",
        )
        self.wait_for_controllers()
        kwok.wait_until(lambda: "True" in self.kubectl("get", "node", NODE, "--output=json"), "the node to be ready")
