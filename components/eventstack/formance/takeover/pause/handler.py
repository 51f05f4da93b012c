"""Only `eventstack takeover undo` ends the pause, so deleting this resource does nothing."""

from eventstack.clients.kubernetes.cluster import cluster_from
from eventstack.formance.takeover import records
from eventstack.model.diagnostics import warn
from eventstack.model.handler import Diff, Handler, Props
from eventstack.model.waiting import attempts
from eventstack.model.wording import listed

_SECONDS = 30


class OperatorPauseHandler(Handler):
    def diff(self, olds: Props, news: Props) -> Diff:
        return Diff(changes=news["isNeeded"])

    def create(self, props: Props) -> tuple[str, Props]:
        if props["isNeeded"]:
            cluster, stack = cluster_from(props.get("cluster")), props["stack"]
            records.pause(cluster, stack, props["owner"])
            # A round that began before the pause would write over what is taken next.
            if all(busy := records.still_reconciled(cluster, stack) for _ in attempts(_SECONDS)):
                warn(
                    f"Formance's operator has not confirmed the pause of {listed(busy)} within {_SECONDS} s. "
                    "That is expected only if it is not running."
                )
        return "operator-pause", props
