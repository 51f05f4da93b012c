"""Cluster DNS for the real node: IPv4 addresses of Services, headless ones included, read afresh for each query."""

import base64
import json
import socket
import socketserver
import ssl
import struct
import sys
from pathlib import Path

import httpx

_HEADER = struct.Struct("!6H")
_ANSWER = struct.Struct("!3HIH4s")
_TYPE_A, _CLASS_IN, _NAME_OF_QUESTION = 1, 1, 0xC00C
_AUTHORITATIVE_REPLY, _SERVER_FAILURE, _NO_SUCH_NAME = 0x8580, 2, 3


def look_up(api: httpx.Client, labels: list[str]) -> list[str]:
    """Answers for [POD.]SERVICE.NAMESPACE.svc.cluster.local."""
    if labels[-3:] != ["svc", "cluster", "local"] or len(labels) not in (5, 6):
        return []
    *pod, name, namespace = labels[:-3]
    response = api.get(f"/api/v1/namespaces/{namespace}/services/{name}")
    if response.status_code == httpx.codes.NOT_FOUND:
        return []
    address = response.raise_for_status().json()["spec"].get("clusterIP", "None")
    if address != "None" and not pod:
        return [address]
    slices = api.get(
        f"/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices",
        params={"labelSelector": f"kubernetes.io/service-name={name}"},
    )
    return [
        endpoint["addresses"][0]
        for item in slices.raise_for_status().json()["items"]
        for endpoint in item["endpoints"] or []
        if endpoint["conditions"].get("ready", True) and pod in ([], [endpoint.get("hostname")])
    ]


def reply(api: httpx.Client, query: bytes) -> bytes:
    labels, position = [], _HEADER.size
    while length := query[position]:
        labels.append(query[position + 1 : position + 1 + length].decode().lower())
        position += 1 + length
    (kind,) = struct.unpack_from("!H", query, position + 1)
    try:
        addresses = look_up(api, labels)
        code = 0 if addresses else _NO_SUCH_NAME
    except httpx.HTTPError:
        addresses, code = [], _SERVER_FAILURE
    answers = [
        _ANSWER.pack(_NAME_OF_QUESTION, _TYPE_A, _CLASS_IN, 0, 4, socket.inet_aton(address))
        for address in addresses
        if kind == _TYPE_A
    ]
    header = _HEADER.pack(_HEADER.unpack_from(query)[0], _AUTHORITATIVE_REPLY | code, 1, len(answers), 0, 0)
    return header + query[_HEADER.size : position + 5] + b"".join(answers)


def serve(address: str, kubeconfig: str) -> None:
    config = json.loads(Path(kubeconfig).read_text())
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    api = httpx.Client(
        base_url=cluster["server"],
        headers={"Authorization": f"Bearer {user['token']}"},
        verify=ssl.create_default_context(cadata=base64.b64decode(cluster["certificate-authority-data"]).decode()),
        trust_env=False,
    )

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            query, connection = self.request
            connection.sendto(reply(api, query), self.client_address)

    with socketserver.ThreadingUDPServer((address, 53), Handler) as server:
        print("listening", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    serve(*sys.argv[1:])
