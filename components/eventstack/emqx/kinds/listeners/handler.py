"""Asks EMQX for its listeners."""

import time
from collections.abc import Callable
from dataclasses import asdict
from urllib.parse import urlsplit

import pulumi

from eventstack.core.problems import EventstackError, InvalidError
from eventstack.emqx.client import Credentials, EmqxClient, RefusedError, bootstrap_credentials
from eventstack.emqx.listeners import (
    DiscoveryError,
    Listener,
    Selection,
    Survey,
    matches,
    require_complete,
    select,
    why_unwanted,
)
from eventstack.emqx.spec import ListenerChoice, check_url
from eventstack.engine import diagnostics
from eventstack.engine.provider import Handler, Props
from eventstack.kube.access import cluster_from, reveal
from eventstack.kube.kubeconfig import ClusterError
from eventstack.kube.tunnel import forward, service_address

_POLL_SECONDS = 1


class ListenersHandler(Handler):
    """Looks the listeners up in `check`, which every preview runs, and whose result the preview knows.

    The input `run` is about this run alone, and is dropped so that it never shows as a change.
    """

    def check(self, olds: Props, news: Props) -> Props:
        inputs = {key: value for key, value in news.items() if key not in ("run", "listeners")}
        if pulumi.contains_unknowns(news):
            return {**inputs, "listeners": pulumi.UNKNOWN}
        place, choice = news["run"]["place"], ListenerChoice.model_validate(news["choice"])
        known = [Listener(**entry) for entry in olds.get("listeners") or ()]
        known = [listener for listener in known if not why_unwanted(listener, choice)]
        try:
            url, look = _prepare(news["api"], news.get("cluster"))
        except (EventstackError, InvalidError) as error:
            raise EventstackError(f"{place}.api: {error}") from None
        try:
            survey, selection = _discover(look, choice, known, news["run"]["waitSeconds"])
        except (DiscoveryError, ClusterError) as error:
            failure = f"{place}: cannot get the listeners of EMQX at {url}: {error}"
            if news["onFailure"] != "keep" or not known:
                hint = " To go on with the last known ports, set `onFailure: keep`." if known else ""
                raise EventstackError(failure + hint) from None
            diagnostics.warn(f"{failure} The last known ports stay: {', '.join(map(str, known))}.")
            return {**inputs, "listeners": list(map(asdict, known))}
        _report(place, survey, selection, choice)
        return {**inputs, "listeners": list(map(asdict, selection.exposed))}

    def create(self, props: Props) -> tuple[str, Props]:
        return "listeners", props


def _prepare(api: Props, cluster: Props | None) -> tuple[str, Callable[[], Survey]]:
    """The URL, and a function that asks it."""
    # No value here can end in a line break, but a file or a Secret that holds one usually does.
    texts = {key: reveal(value, cluster).rstrip("\r\n") for key, value in api.items() if key != "timeoutSeconds"}
    url = check_url(texts["url"].strip())
    if "bootstrap" in texts:
        credentials = bootstrap_credentials(texts["bootstrap"], texts.get("username"))
    else:
        credentials = Credentials(texts["username"], texts["password"])

    def ask(tunnel_port: int | None = None) -> Survey:
        return EmqxClient(
            url,
            credentials,
            ca=texts.get("ca"),
            server_name=texts.get("serverName"),
            timeout=api["timeoutSeconds"],
            tunnel_port=tunnel_port,
        ).survey()

    def look() -> Survey:
        parts = urlsplit(url)
        if (service := service_address(parts.hostname or "")) is None:
            return ask()
        with forward(cluster_from(cluster), *service, parts.port or (443 if parts.scheme == "https" else 80)) as tunnel:
            try:
                return ask(tunnel.port)
            except DiscoveryError as error:
                raise tunnel.failure or error from None

    return url, look


def _discover(
    look: Callable[[], Survey], choice: ListenerChoice, known: list[Listener], wait_seconds: int
) -> tuple[Survey, Selection]:
    deadline = time.monotonic() + wait_seconds
    while True:
        try:
            survey = look()
            selection = select(survey, choice)
            require_complete(survey, selection, known)
            return survey, selection
        except (DiscoveryError, ClusterError) as error:
            if isinstance(error, RefusedError) or time.monotonic() >= deadline:
                raise
        time.sleep(_POLL_SECONDS)


def _report(place: str, survey: Survey, selection: Selection, choice: ListenerChoice) -> None:
    if selection.skipped:
        reasons = (f"\n- {listener} {reason}" for listener, reason in sorted(selection.skipped.items()))
        diagnostics.inform(f"{place}: not exposed:{''.join(reasons)}")
    for listener, reason in sorted(selection.unavailable.items()):
        diagnostics.warn(f"{place}: {listener} is not exposed, because it {reason}.")
    for gap in survey.gaps:
        diagnostics.warn(f"{place}: {gap}. No port is closed until that ends.")
    for pattern in choice.include:
        if not any(matches(pattern, sighting.listener) for sighting in survey.sightings):
            diagnostics.warn(f"{place}.listeners.include: no listener matches `{pattern}`.")
