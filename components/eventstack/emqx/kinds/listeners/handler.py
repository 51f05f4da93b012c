"""Asks EMQX for its listeners."""

from dataclasses import asdict

from eventstack.clients.emqx import EmqxClient, RefusedError
from eventstack.clients.kubernetes.kubeconfig import ClusterError
from eventstack.emqx.listeners import Selection, matches, require_complete, select, why_excluded
from eventstack.emqx.observe import client_for
from eventstack.emqx.spec import ListenerChoice
from eventstack.model.diagnostics import log, warn
from eventstack.model.emqx import Discovery, DiscoveryError, Listener
from eventstack.model.handler import NOT_YET_KNOWN, Handler, Props, has_unknowns
from eventstack.model.problems import EventstackError, InvalidError
from eventstack.model.waiting import retry


class ListenersHandler(Handler):
    """Looks the listeners up in `check`, which every preview runs, and whose result the preview knows.

    The input `run` is about this run alone, and is dropped so that it never shows as a change.
    """

    def check(self, olds: Props, news: Props) -> Props:
        inputs = {key: value for key, value in news.items() if key not in ("run", "listeners")}
        if has_unknowns(news):
            return {**inputs, "listeners": NOT_YET_KNOWN}
        place, choice = news["run"]["place"], ListenerChoice.model_validate(news["choice"])
        known = [Listener(**entry) for entry in olds.get("listeners") or ()]
        known = [listener for listener in known if not why_excluded(listener, choice)]
        try:
            url, client = client_for(news["api"], news.get("cluster"))
        except (EventstackError, InvalidError) as error:
            raise EventstackError(f"{place}.api: {error}") from None
        try:
            survey, selection = retry(lambda: _discover(client, choice, known), _may_pass, news["run"]["waitSeconds"])
        except (DiscoveryError, ClusterError) as error:
            failure = f"{place}: cannot get the listeners of EMQX at {url}: {error}"
            if news["onFailure"] != "keep" or not known:
                hint = " To go on with the last known ports, set `onFailure: keep`." if known else ""
                raise EventstackError(failure + hint) from None
            warn(f"{failure} The last known ports stay: {', '.join(map(str, known))}.")
            return {**inputs, "listeners": list(map(asdict, known))}
        _report(place, survey, selection, choice)
        return {**inputs, "listeners": list(map(asdict, selection.exposed))}

    def create(self, props: Props) -> tuple[str, Props]:
        return "listeners", props


def _discover(client: EmqxClient, choice: ListenerChoice, known: list[Listener]) -> tuple[Discovery, Selection]:
    survey = client.survey()
    selection = select(survey, choice)
    require_complete(survey, selection, known)
    return survey, selection


def _may_pass(error: Exception) -> bool:
    return isinstance(error, DiscoveryError | ClusterError) and not isinstance(error, RefusedError)


def _report(place: str, survey: Discovery, selection: Selection, choice: ListenerChoice) -> None:
    if selection.skipped:
        reasons = (f"\n- {listener} {reason}" for listener, reason in sorted(selection.skipped.items()))
        log.info("%s: not exposed:%s", place, "".join(reasons))
    for listener, reason in sorted(selection.unavailable.items()):
        warn(f"{place}: {listener} is not exposed, because it {reason}.")
    for gap in survey.gaps:
        warn(f"{place}: {gap}. No port is closed until that ends.")
    for pattern in choice.include:
        if not any(matches(pattern, sighting.listener) for sighting in survey.reported):
            warn(f"{place}.listeners.include: no listener matches `{pattern}`.")
