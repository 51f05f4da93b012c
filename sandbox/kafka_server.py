"""A real Apache Kafka of one or more nodes, and the recipe that installs it."""

import base64
import json
import secrets
import shlex
import shutil
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

from cryptography.hazmat.primitives import serialization

from sandbox.certificate import write_certificate
from sandbox.processes import LOOPBACK, Scope, Server, free_port
from sandbox.recipes import Site, maven

VERSION = "4.4.0"
PASSWORD = "sandbox-kafka-password"
"""The user `admin` logs in with this by PLAIN, and may do anything. So may a client that does not log in."""
ACCESS_VARIABLE = "SANDBOX_KAFKA"
"""This holds a KafkaAccess as JSON. The tests use that Kafka instead of starting one."""
SERVICE_HOST = "kafka.sandbox-kafka.svc"

# A test's broker lives for minutes and does little, so starting cheaply matters more than running fast.
JAVA_OPTIONS = (
    "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -Xms128m -Xmx512m -Xss512k "
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn -Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info"
)
STARTED = "Kafka Server started"
SETTINGS = {
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAIN",
    "num.network.threads": 1,
    "num.io.threads": 2,
    "background.threads": 2,
    "group.coordinator.threads": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "share.coordinator.state.topic.num.partitions": 1,
    "share.coordinator.state.topic.replication.factor": 1,
    "share.coordinator.state.topic.min.isr": 1,
    "log.cleaner.dedupe.buffer.size": 2**21,
    "log.cleaner.backoff.ms": 1000,
    "log.index.size.max.bytes": 2**16,
    "log.initial.task.delay.ms": 0,
    "log.retention.check.interval.ms": 1000,
    "metadata.max.idle.interval.ms": 0,
}
_PROTOCOLS = {
    "PLAIN": "PLAINTEXT",
    "SASL": "SASL_PLAINTEXT",
    "TLS": "SASL_SSL",
    "MUTUAL": "SSL",
    "PODS": "SSL",
    "CONTROLLER": "PLAINTEXT",
}


@dataclass(frozen=True)
class KafkaAccess:
    """Tells how to reach a running Kafka."""

    ports: list[dict[str, int]]
    """Each node has a port for each listener. PODS speaks TLS, and advertises a pod of SERVICE_HOST."""
    certificate: str
    """This PEM is the server's certificate, its authority, and a client's certificate that may do anything."""
    key: str

    def variables(self) -> dict[str, str]:
        return {"KAFKA_URL": self.url, ACCESS_VARIABLE: json.dumps(asdict(self))}

    def hosts(self, listener: str = "PLAIN") -> list[str]:
        return [f"{LOOPBACK}:{ports[listener]}" for ports in self.ports]

    @property
    def url(self) -> str:
        return f"kafka://{','.join(self.hosts())}"

    @property
    def sasl_url(self) -> str:
        return f"kafka://{','.join(self.hosts('SASL'))}"

    @property
    def tls_url(self) -> str:
        """Needs a password too."""
        return f"kafka://{','.join(self.hosts('TLS'))}"

    @property
    def mutual_tls_url(self) -> str:
        return f"kafka://{','.join(self.hosts('MUTUAL'))}"


class KafkaCluster:
    """Starts the nodes and waits for them. The first is the only controller, so the others may be stopped."""

    def __init__(self, scope: Scope, program: Path, nodes: int = 1, settings: dict[str, object] | None = None) -> None:
        folder = Path(tempfile.mkdtemp(dir=scope.folder("kafka")))
        ports = [{listener: free_port() for listener in _PROTOCOLS} for _ in range(nodes)]
        names = [SERVICE_HOST, *(f"kafka-{node}.{SERVICE_HOST}" for node in range(nodes))]
        certificate, key_file = write_certificate(folder, [LOOPBACK], names)
        key = serialization.load_pem_private_key(key_file.read_bytes(), None).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        self.access = KafkaAccess(ports, certificate.read_text(), key.decode())
        self.nodes: list[Server] = []
        cluster_id = new_id()
        for node in range(nodes):
            data, file = folder / str(node), folder / f"{node}.properties"
            copy_storage(program, data, cluster_id, node)
            own = {"node.id": node, "log.dirs": data, **self._listeners(node), **self._logins()}
            file.write_text(as_properties({**SETTINGS, **own, **(settings or {})}))
            self.nodes.append(scope.start(f"kafka-{ports[node]['PLAIN']}", [program, file]))
        for server in self.nodes:
            _wait_for_start(server)

    def kill(self) -> None:
        for server in self.nodes:
            server.kill()

    def _listeners(self, node: int) -> dict[str, object]:
        ports = self.access.ports
        bound = {name: f"{LOOPBACK}:{port}" for name, port in ports[node].items() if name != "CONTROLLER" or not node}
        advertised = {**bound, "PODS": f"kafka-{node}.{SERVICE_HOST}:9092"}
        return {
            "process.roles": "broker" if node else "broker,controller",
            "controller.quorum.voters": f"0@{LOOPBACK}:{ports[0]['CONTROLLER']}",
            "listeners": ",".join(f"{name}://{address}" for name, address in bound.items()),
            "advertised.listeners": ",".join(f"{name}://{address}" for name, address in advertised.items()),
            "listener.security.protocol.map": ",".join(map(":".join, _PROTOCOLS.items())),
        }

    def _logins(self) -> dict[str, object]:
        security = "org.apache.kafka.common.security"
        modules = {
            "plain": f'{security}.plain.PlainLoginModule required user_admin="{PASSWORD}";',
            "scram-sha-256": f"{security}.scram.ScramLoginModule required;",
            "scram-sha-512": f"{security}.scram.ScramLoginModule required;",
        }
        return {
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS;User:admin;User:CN=eventstack-sandbox",
            "sasl.enabled.mechanisms": ",".join(modules).upper(),
            **{
                f"listener.name.{listener}.{mechanism}.sasl.jaas.config": module
                for listener in ("sasl", "tls")
                for mechanism, module in modules.items()
            },
            "listener.name.mutual.ssl.client.auth": "required",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.key": self.access.key,
            "ssl.keystore.certificate.chain": self.access.certificate,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.certificates": self.access.certificate,
        }


def as_properties(settings: dict[str, object]) -> str:
    return "".join(f"{name}={value}".replace("\n", "\\n") + "\n" for name, value in settings.items())


def copy_storage(program: Path, target: Path, cluster_id: str, node: int) -> None:
    """Copies the storage that was formatted at the install, which saves starting Java once more for each node."""
    shutil.copytree(program.with_name("storage"), target)
    identity = {"version": 1, "cluster.id": cluster_id, "node.id": node, "directory.id": new_id()}
    (target / "meta.properties").write_text(as_properties(identity))


def new_id() -> str:
    return base64.urlsafe_b64encode(b"e" + secrets.token_bytes(15)).decode().rstrip("=")


def _wait_for_start(server: Server) -> None:
    server.wait_until(lambda: STARTED in server.log.read_text(errors="replace"), "Kafka to start")


def install(site: Site) -> None:
    """Fetches the jars, formats a storage folder, and archives the classes that a start loads."""
    maven(f"org.apache.kafka:kafka_2.13:{VERSION}", "org.slf4j:slf4j-simple:1.7.36")(site)
    folder, work = site.target / "bin", site.scope.folder("kafka-install")
    java = [str(site.program("java")), *JAVA_OPTIONS.split(), "-cp", f"{folder}/jars/*"]
    single = {
        "node.id": 0,
        "log.dirs": folder / "storage",
        "listeners": f"PLAIN://{LOOPBACK}:9092,CONTROLLER://{LOOPBACK}:9093",
        "listener.security.protocol.map": "PLAIN:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "controller.quorum.voters": f"0@{LOOPBACK}:9093",
    }
    (work / "format.properties").write_text(as_properties({**SETTINGS, **single}))
    site.scope.run([*java, "kafka.tools.StorageTool", "format", "-t", new_id(), "-c", work / "format.properties"])

    def write_launcher(option: str) -> None:
        (folder / "kafka").write_text(f'#!/bin/sh\nexec {shlex.join([*java, option])} kafka.Kafka "$@"\n')
        (folder / "kafka").chmod(0o755)

    class_list, archive = work / "classes.txt", f"-XX:SharedArchiveFile={folder / 'classes.jsa'}"
    write_launcher(f"-XX:DumpLoadedClassList={class_list}")
    KafkaCluster(site.scope, folder / "kafka").nodes[0].stop()
    site.scope.run([*java, "-Xshare:dump", f"-XX:SharedClassListFile={class_list}", archive])
    write_launcher(archive)
