"""What a kubeconfig's user logs in with at this moment. `kubernetes` is slow to import, so only plugins load it."""

import base64
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from urllib.parse import quote

from eventstack.clients.kubernetes.kubeconfig import ClusterError, Entry
from eventstack.model.sensitive import as_bytes, as_text


@dataclass(frozen=True, repr=False)
class Credentials:
    headers: list[tuple[str, str]]
    cert: str | None
    key: str | None
    expiry: datetime | None


def obtain(cluster: Entry, user: Entry) -> Credentials:
    """Reads the files and runs the plugin anew each time."""
    token = _file(user, "tokenFile") or user.get("token")
    cert, key = pem(user, "client-certificate"), pem(user, "client-key")
    expiry = None
    if "auth-provider" in user:
        token = _ask_provider(user)
    elif "exec" in user and not (token or cert):
        status = _run_plugin(cluster, user["exec"])
        token, cert, key = status.get("token"), status.get("clientCertificateData"), status.get("clientKeyData")
        expiry = datetime.fromisoformat(text).astimezone() if (text := status.get("expirationTimestamp")) else None
    headers = list(_impersonation(user))
    if token:
        headers.append(("authorization", f"Bearer {token.strip()}"))
    elif "username" in user:
        login = as_bytes(f"{user['username']}:{user.get('password', '')}")
        headers.append(("authorization", f"Basic {base64.b64encode(login).decode()}"))
    for name, value in headers:
        # The HTTP library's own refusal would repeat the value.
        if re.search(r"[\0-\x1f]", value):
            what = "token" if name == "authorization" else "user or group to act as"
            raise ClusterError(f"the kubeconfig's {what} has a line break or a control character in it. Remove that.")
    return Credentials([(name, as_bytes(value).decode("latin-1")) for name, value in headers], cert, key, expiry)


def pem(entry: Entry, key: str) -> str | None:
    return as_text(base64.b64decode(data)) if (data := entry.get(f"{key}-data")) else _file(entry, key)


def _file(entry: Entry, key: str) -> str | None:
    try:
        return as_text(Path(entry[key]).read_bytes()) if key in entry else None
    except OSError as error:
        raise ClusterError(f"cannot read the kubeconfig's `{key}`, {entry[key]}: {error.strerror}. Check it.") from None


def _impersonation(user: Entry) -> Iterator[tuple[str, str]]:
    yield from ((f"impersonate-{name}", user[key]) for key, name in (("as", "user"), ("as-uid", "uid")) if key in user)
    yield from (("impersonate-group", group) for group in user.get("as-groups", ()))
    for key, values in user.get("as-user-extra", {}).items():
        yield from ((f"impersonate-extra-{quote(key, safe='')}", value) for value in values)


def _run_plugin(cluster: Entry, plugin: Entry) -> Entry:
    from kubernetes.config import ConfigException
    from kubernetes.config.exec_provider import ExecProvider
    from kubernetes.config.kube_config import ConfigNode

    fix = "Log in and try again."
    try:
        status: Entry = ExecProvider(ConfigNode("exec", plugin), None, ConfigNode("cluster", cluster)).run()
        if status.get("token") or status.get("clientCertificateData"):
            return status
        cause = "it gave neither a token nor a certificate"
    except ConfigException as error:
        cause = str(error).rstrip(".")
    except OSError as error:
        cause, fix = f"cannot run {plugin['command']}: {error.strerror}", plugin.get("installHint") or "Install it."
    raise ClusterError(f"the kubeconfig's credential plugin failed: {cause}. {fix}")


def _ask_provider(user: Entry) -> str:
    """The older `auth-provider`, of which kubectl still has OIDC."""
    from kubernetes import client, config

    sections = {"context": {"cluster": "it", "user": "it"}, "cluster": {}, "user": user}
    kubeconfig = {f"{name}s": [{"name": "it", name: entry}] for name, entry in sections.items()}
    configuration = client.Configuration()
    try:
        config.kube_config.KubeConfigLoader(kubeconfig, "it").load_and_set(configuration)
        return str(configuration.api_key["BearerToken"].removeprefix("Bearer "))
    except Exception as error:  # the errors of its OAuth and HTTP libraries share no base, and may repeat a token
        raise ClusterError(
            f"the kubeconfig's `auth-provider` gave no token ({type(error).__name__}). Log in and try again."
        ) from None
