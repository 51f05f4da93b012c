"""Writes Caddyfiles, and the service that runs one.

Nothing is escaped here, because all text has passed a spec that allows no space, quote or brace in it.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from eventstack.formance.module_parts import Config, service, url_of
from eventstack.stack.definition import ModuleContext

METRICS_PORT = 3080


class ProxyRule(NamedTuple):
    path: str
    """It matches as a prefix of whole segments."""
    methods: Sequence[str]
    """An empty list allows all."""
    upstream: str
    strip: str = ""


def address(url: str) -> str:
    return url.removeprefix("http://")


def block(head: str, lines: Iterable[str]) -> list[str]:
    return [f"{head} {{".lstrip(), *(f"\t{line}" for line in lines), "}"]


def routes(rules: Sequence[ProxyRule], fallback: Sequence[str], before: Sequence[str] = ()) -> list[str]:
    """The longest path wins, then a rule with methods. `route` keeps Caddy from sorting them in its own way."""
    lines = list(before)
    for number, rule in enumerate(sorted(rules, key=lambda rule: (-len(rule.path), not rule.methods)), 1):
        methods = [f"method {' '.join(rule.methods)}"] if rule.methods else []
        lines += block(f"@rule{number}", [path_matcher([rule]), *methods])
        strip = [f"uri strip_prefix {rule.strip}"] if rule.strip else []
        proxy = block(f"reverse_proxy {rule.upstream}", ["header_up Host {upstream_hostport}"])
        lines += block(f"handle @rule{number}", [*strip, *proxy])
    return block("route", [*lines, *fallback])


def path_matcher(rules: Iterable[ProxyRule]) -> str:
    return "path " + " ".join(f"{path} {path}/*" for path in dict.fromkeys(rule.path for rule in rules))


def _is_debug(context: ModuleContext) -> bool:
    return context.stack.spec.debug or context.declared.spec.debug


def observability(context: ModuleContext) -> list[str]:
    telemetry = context.stack.spec.telemetry
    tracing = block("tracing", ["span gateway"]) if telemetry and telemetry.traces else []
    return [*tracing, *block("log", ["output stdout", *(["level DEBUG"] if _is_debug(context) else [])])]


def render(context: ModuleContext, options: Sequence[str], site: Sequence[str], metrics_port: int | None) -> str:
    """Turns the admin API off, since it can replace the whole config. So metrics need a listener of their own."""
    port = url_of(context, context.name).rpartition(":")[2]
    lines = block("", ["admin off", *(["debug"] if _is_debug(context) else []), *options])
    lines += ["", *block(f":{port}", site)]
    if metrics_port is not None:
        lines += ["", *block(f":{metrics_port}", ["metrics /metrics"])]
    return "\n".join(lines) + "\n"


def caddy_service(name: str, caddyfile: str, *groups: str, metrics: bool = True, **rest: Any) -> Config:
    return service(
        "caddy",
        *groups,
        listen=None,
        liveness=None,
        readiness=None,
        containerName="gateway",
        command=["/usr/bin/caddy"],
        args=["run", "--config", "/gateway/Caddyfile", "--adapter", "caddyfile"],
        configs={"caddyfile": {"name": name, "mountPath": "/gateway", "data": {"Caddyfile": caddyfile}}},
        ports={"metrics": {"port": METRICS_PORT, "service": False}} if metrics else {},
        volumes=[{"name": "data", "emptyDir": {}}],
        volumeMounts=[{"name": "data", "mountPath": "/data"}],
        # The binary carries this file capability, and cannot be executed without it.
        securityContext={"capabilities": {"add": ["NET_BIND_SERVICE"]}},
        **rest,
    )
