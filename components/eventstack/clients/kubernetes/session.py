"""Connects to the API server with one set of credentials. Requests and the tunnel share its TLS and proxy settings."""

import ssl
from datetime import UTC, datetime
from typing import Any
from urllib.parse import unquote, urlsplit

from eventstack.clients.kubernetes.kubeconfig import ClusterError, KubeconfigEntry, load_credentials, read_pem
from eventstack.clients.tls import client_context
from eventstack.model.problems import EventstackError

_NEVER_PROXIED = "localhost,127.0.0.0/8,::1"


class Session:
    def __init__(self, cluster: KubeconfigEntry, user: KubeconfigEntry) -> None:
        try:
            self.server = _with_scheme(cluster["server"], "https").rstrip("/")
            self.credentials = load_credentials(cluster, user)
            self._tls = client_context(
                read_pem(cluster, "certificate-authority"),
                self.credentials.cert,
                self.credentials.key,
                bad_ca="the kubeconfig's `certificate-authority` holds no certificate in PEM. Correct it.",
                bad_pair="the kubeconfig's client certificate and key are not a pair in PEM. Correct them.",
            )
            if cluster.get("insecure-skip-tls-verify"):
                self._tls.check_hostname, self._tls.verify_mode = False, ssl.CERT_NONE
            self._server_name = cluster.get("tls-server-name")
            self._proxy = cluster.get("proxy-url") or _proxy_from_environment(self.server)
            self._pool = self._new_pool()
        except EventstackError as error:
            raise ClusterError(str(error)) from None
        except (AttributeError, TypeError, ValueError):
            raise ClusterError(
                "the kubeconfig's cluster or user has a value of the wrong form. Check it with `kubectl version`."
            ) from None

    @property
    def has_expired(self) -> bool:
        return self.credentials.expiry is not None and self.credentials.expiry <= datetime.now(UTC)

    def send(self, method: str, target: str, headers: dict[str, str], seconds: float, **options: Any) -> Any:
        """Returns urllib3's response, whatever its status."""
        import urllib3

        pool = options.pop("pool", self._pool)
        options["headers"] = urllib3.HTTPHeaderDict([*headers.items(), *self.credentials.headers])
        timeout = urllib3.Timeout(connect=5, read=seconds)
        try:
            return pool.request(method, self.server + target, timeout=timeout, retries=False, **options)
        except urllib3.exceptions.HTTPError as error:
            via = f" through the proxy at {urlsplit(_with_scheme(self._proxy)).hostname}" if self._proxy else ""
            raise ClusterError(
                f"cannot reach the API server at {self.server}{via}: {error.__cause__ or error}. "
                "Check `kubernetes:context` and the network."
            ) from None

    def websocket(self, target: str, protocol: str) -> Any:
        """Opens a WebSocket on the socket of a finished request, because websocket-client supports fewer proxies."""
        import websocket

        with self._new_pool() as pool:
            response = self.send("GET", "/version", {}, 15, pool=pool, preload_content=False)
            connection = response.connection
            response.drain_conn()
            if connection is None or connection.sock is None:
                raise ConnectionError("the connection was not kept open")
            stream, connection.sock = connection.sock, None
        # websocket-client writes headers as UTF-8, whereas http.client writes them as Latin-1.
        headers = [f"{name}: {value}".encode("latin-1").decode() for name, value in self.credentials.headers]
        url = self.server.replace("http", "ws", 1) + target
        opened = websocket.create_connection(
            url, socket=stream, header=headers, subprotocols=[protocol], suppress_origin=True, redirect_limit=0
        )
        stream.settimeout(None)
        return opened

    def _new_pool(self) -> Any:
        import urllib3

        options: dict[str, Any] = {"maxsize": 16}
        if self.server.startswith("https:"):
            options |= {"ssl_context": self._tls, "cert_reqs": self._tls.verify_mode}
            options["server_hostname"] = self._server_name
        if not self._proxy:
            return urllib3.PoolManager(**options)
        proxy = urlsplit(_with_scheme(self._proxy))
        address = proxy.netloc.rpartition("@")[2]
        username, password = unquote(proxy.username or ""), unquote(proxy.password or "")
        if proxy.scheme in ("socks5", "socks5h"):
            from urllib3.contrib.socks import SOCKSProxyManager

            # For kubectl the proxy resolves the server's name under either scheme.
            return SOCKSProxyManager(f"socks5h://{address}", username or None, password or None, **options)
        login = f"{username}:{password}".encode().decode("latin-1") if username else None
        return urllib3.ProxyManager(
            f"{proxy.scheme}://{address}",
            proxy_headers=urllib3.make_headers(proxy_basic_auth=login),
            proxy_ssl_context=self._tls if proxy.scheme == "https" else None,
            **options,
        )


def _with_scheme(url: str, scheme: str = "http") -> str:
    return url if "://" in url else f"{scheme}://{url}"


def _proxy_from_environment(server: str) -> str | None:
    """Applies HTTPS_PROXY and NO_PROXY. Neither affects a kubeconfig that has a `proxy-url`."""
    from urllib.request import getproxies_environment

    proxies = getproxies_environment()
    if (proxy := proxies.get(urlsplit(server).scheme)) is None:
        return None
    from kubernetes.client.rest import should_bypass_proxies

    exceptions = f"{proxies.get('no', '').replace('*.', '.')},{_NEVER_PROXIED}"
    return None if should_bypass_proxies(server, exceptions) else proxy
