"""Finds NATS' monitoring port and a login's account, and checks that KEDA's scaler can read a lag there."""

import json
from contextlib import closing
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from eventstack.clients.access import DeniedError
from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.clients.kubernetes.kubeconfig import ClusterSettings
from eventstack.clients.kubernetes.tunnel import TunnelTarget
from eventstack.clients.nats.connection import Connection, NoResponderError, TemporaryError
from eventstack.model.differences import dig, mappings_at
from eventstack.model.kubernetes.manifests import Manifest, ObjectId
from eventstack.model.kubernetes.names import service_address
from eventstack.model.problems import EventstackError, Findings, choose_from

_PORT, _PORT_NAMES = 8222, ("monitor", "monitoring", "http-monitor")
_SECONDS = 5


@dataclass(frozen=True)
class MonitoringPort:
    url: str
    tunnel: ClusterSettings | None
    """A Service's address is reached through this cluster's API server."""

    def get(self, path: str, **query: str) -> dict[str, Any]:
        import httpx  # it is slow to import

        url = urlsplit(self.url)
        host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
        with closing(TunnelTarget(host, port, self.tunnel)) as route, httpx.Client(trust_env=False) as client:
            address = f"{url.scheme}://{route.host}:{route.port}{path}"
            try:
                response = client.get(address, params=query, timeout=_SECONDS, extensions={"sni_hostname": host})
                answer = response.raise_for_status().json()
            except httpx.TransportError as error:
                raise EventstackError(str(route.failure or error or "no answer came").rstrip(".")) from None
            except (httpx.HTTPStatusError, ValueError):
                answer = None
        return answer if isinstance(answer, dict) else {}


def find_monitoring_url(cluster: Cluster, service: str, namespace: str) -> str | None:
    """Looks among the Services of the same pods. A headless one wins, because it also names each server."""
    pods: dict[str, set[str]] = {}
    for each in cluster.select("discovery.k8s.io/v1", "EndpointSlice", namespace):
        names = (dig(endpoint, "targetRef", "name") for endpoint in mappings_at(each, "endpoints"))
        pods.setdefault(dig(each, "metadata", "labels", "kubernetes.io/service-name"), set()).update(
            filter(None, names)
        )
    found = []
    for name in {service, *(name for name, own in pods.items() if name and own & pods.get(service, set()))}:
        live = cluster.get(ObjectId("v1", "Service", namespace, name)) or {}
        ports = [each["port"] for each in mappings_at(live, "spec", "ports") if _is_monitoring(each)]
        if ports or (name == service and _is_headless(live)):  # a headless Service passes on any port
            found.append((not _is_headless(live), name != service, name, min(ports, default=_PORT)))
    return next((f"http://{name}.{namespace}.svc:{port}" for _, _, name, port in sorted(found)), None)


def _is_monitoring(port: Manifest) -> bool:
    return port.get("name") in _PORT_NAMES or _PORT in (port["port"], port.get("targetPort"))


def _is_headless(service: Manifest | None) -> bool:
    return bool(dig(service, "spec", "clusterIP") == "None")


def account_of_login(connection: Connection) -> str | None:
    """NATS tells it from 2.10 on, to a user who may ask."""
    try:
        account: str | None = dig(
            json.loads(connection.request("$SYS.REQ.USER.INFO", b"", _SECONDS)), "data", "account"
        )
    except (NoResponderError, DeniedError):
        return None
    except TemporaryError:
        raise EventstackError(f"{connection.name} did not tell this user's account. Try again") from None
    return account


def checked_account(
    port: MonitoringPort, cluster: Cluster, account: str | None, streams: set[str], findings: Findings
) -> str | None:
    """Returns the account, which is found by its streams if it is None. It raises if the port does not answer."""
    server = port.get("/varz")
    if "server_id" not in server:
        findings.at("url").error(f"{port.url} is not NATS' monitoring port", "Name the server's `http_port`.")
        return account
    _check_servers_by_name(port, cluster, server, findings)
    details = mappings_at(port.get("/jsz", accounts="true", streams="true"), "account_details")
    held = {each["id"]: {stream["name"] for stream in mappings_at(each, "stream_detail")} for each in details}
    candidates = [name for name, own in held.items() if own & streams] or list(held)
    if account is None and len(candidates) == 1:
        return str(candidates[0])
    if account is None or (held and account not in held):
        cause = f"NATS has no account `{account}` with streams" if account else "NATS does not tell this user's account"
        findings.at("account").error(f"{cause}, so KEDA would find no consumer", choose_from(account or "", held))
    return account


def _check_servers_by_name(port: MonitoringPort, cluster: Cluster, server: Manifest, findings: Findings) -> None:
    """Unless a cluster advertises its servers, KEDA puts the first label of each route before the address."""
    labels = [url.partition(".")[0] for url in dig(server, "cluster", "urls") or ()]
    if server.get("connect_urls") or not labels:
        return
    service, name = service_address(urlsplit(port.url).hostname or ""), server["server_name"]
    if service and not _is_headless(cluster.get(ObjectId("v1", "Service", service[1], service[0]))):
        findings.at("url").error(
            f"this cluster has `no_advertise`, so KEDA asks each server by its name, which {port.url} does not offer",
            "Name a headless Service of NATS' pods.",
        )
    elif name not in labels and any(name.endswith(label) for label in labels):
        findings.error(
            f"this cluster has `no_advertise`, so KEDA takes a pod's name for its server's, but one is named `{name}`",
            "Remove the prefix from the servers' names, turn `no_advertise` off, or scale without `lag`.",
        )
