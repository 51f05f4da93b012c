"""Servers and look-ups for tests on the real node. Its addresses exist only in the namespace that the tests run in."""

import httpx

from sandbox import SandboxError
from sandbox.kubectl import Kubectl
from sandbox.processes import is_listening, wait_until
from sandbox.real.servers import POSTGRES_PASSWORD, POSTGRES_USER


def wait_for_health(client, path="/_healthcheck"):
    """A Service's address follows its ready pods with a short lag."""

    def healthy():
        try:
            return client.get(path).is_success
        except httpx.TransportError:
            return False

    wait_until(healthy, f"{client.base_url.join(path)} to answer")


def wait_for_address(address):
    host, port = address.split(":")
    wait_until(lambda: is_listening(int(port), host), f"{address} to accept a connection")


class RealCluster(Kubectl):
    def address(self, service, namespace):
        """The `IP:PORT` of a Service's first port. Only pods can resolve its name."""
        spec = self.get("service", service, namespace)["spec"]
        return f"{spec['clusterIP']}:{spec['ports'][0]['port']}"

    def http(self, service, namespace):
        """A client for a Service. Each request takes a new connection, and so a current pod."""
        base_url = f"http://{self.address(service, namespace)}"
        return httpx.Client(base_url=base_url, headers={"Connection": "close"}, timeout=30, trust_env=False)

    def wait_until_ready(self, deployment, namespace):
        try:
            self.kubectl("rollout", "status", f"deployment/{deployment}", "--timeout=180s", namespace=namespace)
        except SandboxError as error:
            raise SandboxError(f"{error}\n{self.kubectl('describe', 'pods', namespace=namespace)}") from None

    def wait_for_job(self, name, namespace):
        """Returns the Job's log, and fails with it unless the Job succeeds."""

        def ended():
            status = self.get("job", name, namespace)["status"]
            return (status.get("succeeded") or status.get("failed")) and status

        status = wait_until(ended, f"Job {name} to end")
        log = self.kubectl("logs", f"job/{name}", namespace=namespace)
        assert status.get("succeeded"), log
        return log


class Nats:
    """`url` is for pods and for Eventstack's config, `direct_url` for a client in the test."""

    def __init__(self, cluster, namespace, name="nats"):
        cluster.wait_until_ready(name, namespace)
        self.namespace = namespace
        self.url = f"nats://{name}.{namespace}.svc:4222"
        address = cluster.address(name, namespace)
        self.direct_url = f"nats://{address}"
        wait_for_address(address)


class Postgres:
    """`url` is for pods and for Eventstack's config, and has no password in it."""

    user, password = POSTGRES_USER, POSTGRES_PASSWORD

    def __init__(self, cluster, namespace, name="postgres"):
        cluster.wait_until_ready(name, namespace)
        self._cluster, self._name, self.namespace = cluster, name, namespace
        wait_for_address(cluster.address(name, namespace))
        self.host = f"{name}.{namespace}.svc"
        self.url = f"postgresql://{self.user}@{self.host}:5432"

    def sql(self, statement, database="postgres"):
        """The rows of the result, each a line with | between its columns."""
        psql = ["psql", f"--username={self.user}", f"--dbname={database}", "-AtqX", "--command", statement]
        pod = f"deployment/{self._name}"
        return self._cluster.kubectl("exec", pod, "--", *psql, namespace=self.namespace).splitlines()
