"""`kubectl get` for the common kinds, without the cost of starting kubectl. The tests poll with it."""

import base64
import contextlib
import http.client
import json
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

_NAMESPACED = {
    "/api/v1": ("configmap", "persistentvolumeclaim", "pod", "secret", "service", "serviceaccount"),
    "/apis/apps/v1": ("deployment", "replicaset", "statefulset"),
    "/apis/batch/v1": ("cronjob", "job"),
    "/apis/coordination.k8s.io/v1": ("lease",),
    "/apis/discovery.k8s.io/v1": ("endpointslice",),
}
PATHS = {"namespace": "/api/v1/namespaces"} | {
    kind: f"{api}/namespaces/{{}}/{kind}s" for api, kinds in _NAMESPACED.items() for kind in kinds
}


def read(kubeconfig: Path, kind: str, namespace: str | None, selector: dict[str, str]) -> list[dict[str, Any]] | None:
    """None for another kind and for any failure, both of which are left to kubectl."""
    if not (path := PATHS.get(kind.lower().removesuffix("s"))):
        return None
    if not (found := _ask(kubeconfig, f"{path.format(namespace or 'default')}?{urlencode(selector)}")):
        return None
    for item in found["items"]:
        item["metadata"].pop("managedFields", None)
        item.update(apiVersion=found["apiVersion"], kind=found["kind"].removesuffix("List"))
    return list(found["items"])


def _ask(kubeconfig: Path, path: str) -> Any:
    config = json.loads(kubeconfig.read_text())
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    tls = ssl.create_default_context(cadata=base64.b64decode(cluster["certificate-authority-data"]).decode())
    connection = http.client.HTTPSConnection(urlsplit(cluster["server"]).netloc, timeout=30, context=tls)
    with contextlib.closing(connection), contextlib.suppress(OSError, http.client.HTTPException):
        connection.request("GET", path, headers={"Authorization": f"Bearer {user['token']}"})
        if (response := connection.getresponse()).status == 200:
            return json.load(response)
    return None
