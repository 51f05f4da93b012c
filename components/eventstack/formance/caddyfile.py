"""Writes Caddyfiles. All text that comes here has passed a spec that allows no space, quote or brace in it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from eventstack.formance.neighbours import url_of
from eventstack.stack.definition import ModuleContext


class Rule(NamedTuple):
    path: str
    """A prefix of whole segments."""
    methods: Sequence[str]
    """Empty for all."""
    upstream: str
    strip: str = ""


def address(url: str) -> str:
    return url.removeprefix("http://")


def block(head: str, lines: Iterable[str]) -> list[str]:
    return [f"{head} {{".lstrip(), *(f"\t{line}" for line in lines), "}"]


def routes(rules: Sequence[Rule], fallback: Sequence[str], before: Sequence[str] = ()) -> list[str]:
    """The longest path wins, then a rule with methods. `route` keeps Caddy from sorting them in its own way."""
    lines = list(before)
    for number, rule in enumerate(sorted(rules, key=lambda rule: (-len(rule.path), not rule.methods)), 1):
        methods = [f"method {' '.join(rule.methods)}"] if rule.methods else []
        lines += block(f"@rule{number}", [path_matcher([rule]), *methods])
        strip = [f"uri strip_prefix {rule.strip}"] if rule.strip else []
        proxy = block(f"reverse_proxy {rule.upstream}", ["header_up Host {upstream_hostport}"])
        lines += block(f"handle @rule{number}", [*strip, *proxy])
    return block("route", [*lines, *fallback])


def path_matcher(rules: Iterable[Rule]) -> str:
    return "path " + " ".join(f"{path} {path}/*" for path in dict.fromkeys(rule.path for rule in rules))


def is_debug(context: ModuleContext) -> bool:
    return context.stack.spec.debug or context.declared.spec.debug


def observability(context: ModuleContext) -> list[str]:
    telemetry = context.stack.spec.telemetry
    tracing = block("tracing", ["span gateway"]) if telemetry and telemetry.traces else []
    return [*tracing, *block("log", ["output stdout", *(["level DEBUG"] if is_debug(context) else [])])]


def render(context: ModuleContext, options: Sequence[str], site: Sequence[str], metrics_port: int | None) -> str:
    """The admin API can replace the whole config, so it is off, and metrics have a listener of their own."""
    port = url_of(context, context.name).rpartition(":")[2]
    lines = block("", ["admin off", *(["debug"] if is_debug(context) else []), *options])
    lines += ["", *block(f":{port}", site)]
    if metrics_port is not None:
        lines += ["", *block(f":{metrics_port}", ["metrics /metrics"])]
    return "\n".join(lines) + "\n"
