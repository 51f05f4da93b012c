"""Finds the cluster and the user that kubectl and the Kubernetes provider would choose."""

import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eventstack.model.documents import load_documents, read_documents
from eventstack.model.problems import EventstackError
from eventstack.model.sensitive import as_bytes

Entry = dict[str, Any]

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_PATHS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class ClusterError(EventstackError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True, repr=False)
class ClusterSettings:
    """The provider's settings of the same names. `kubeconfig` is a path or the file's text."""

    kubeconfig: str | None = None
    context: str | None = None
    cluster: str | None = None


def chosen_entries(settings: ClusterSettings) -> tuple[Entry, Entry]:
    """The kubeconfig's cluster and user. Of several files, the first that has a name or a current context wins."""
    try:
        files = _read(settings.kubeconfig)
        if not files and not settings.kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ:
            return _in_pod()
        current = settings.context or next(filter(None, (file.get("current-context") for _, file in files)), None)
        if (context := _find(files, "context", current)) is None:
            cause = "there is no such context" if files else "no file is there, or it is empty"
        elif (cluster := _find(files, "cluster", settings.cluster or context.get("cluster"))) and cluster.get("server"):
            return cluster, _find(files, "user", context.get("user")) or {}
        else:
            cause = f"there is no cluster `{settings.cluster or context.get('cluster')}` with a `server`"
    except EventstackError as error:
        cause = str(error).rstrip(".")
    except (AttributeError, KeyError, TypeError, ValueError):
        cause = "it does not have the shape of one"
    wanted = f"the context `{settings.context}`" if settings.context else "a current context"
    raise ClusterError(f"cannot load {wanted} from the kubeconfig: {cause}. Check KUBECONFIG and `kubernetes:context`.")


def _read(kubeconfig: str | None) -> list[tuple[Path, Entry]]:
    """Each file that is not empty, after the folder that its paths start from."""
    if kubeconfig and ("\n" in kubeconfig or kubeconfig.lstrip().startswith("{")):
        return [(Path(), each.data) for each in load_documents(io.BytesIO(as_bytes(kubeconfig)), "its text")[:1]]
    names = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    paths = (Path(name).expanduser().absolute() for name in names.split(os.pathsep))
    return [(path.parent, each.data) for path in paths if path.is_file() for each in read_documents(path)[:1]]


def _find(files: list[tuple[Path, Entry]], section: str, name: object) -> Entry | None:
    for folder, file in files:
        for named in file.get(f"{section}s") or ():
            if named["name"] == name:
                entry = {key: value for key, value in (named.get(section) or {}).items() if value}
                if "exec" in entry and os.sep in (command := entry["exec"]["command"]):
                    entry["exec"] = {**entry["exec"], "command": str(folder.absolute() / command)}
                return entry | {key: str(folder / entry[key]) for key in _PATHS if key in entry}
    return None


def _in_pod() -> tuple[Entry, Entry]:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = {"server": server, "certificate-authority": str(_SERVICE_ACCOUNT / "ca.crt")}
    return cluster, {"tokenFile": str(_SERVICE_ACCOUNT / "token")}
