"""EmqxListener: asks EMQX for its listeners, and registers the Service that exposes them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pulumi

from eventstack.api.base import Component
from eventstack.emqx.plan import EmqxObserved, plan_emqx
from eventstack.emqx.spec import EmqxSpec
from eventstack.engine import sdk
from eventstack.engine.context import require_namespaces
from eventstack.engine.loss_guard import LossGuard
from eventstack.engine.sources import unknown
from eventstack.model.emqx import Listener
from eventstack.model.kind import Planned
from eventstack.model.kubernetes.manifests import Manifest
from eventstack.model.opaque import Given, Opaque
from eventstack.model.plan import KNOWN_IN_UP
from eventstack.model.problems import ConfigPath, Findings, format_path
from eventstack.model.spec import require, to_data

# A pod can be ready a little before its API is.
_STARTUP_SECONDS = 60


class EmqxListener(Component):
    """A Service called `name` whose ports follow the listeners that run on all of an EMQX cluster's nodes.

    Put an EMQX that this program deploys under `depends_on`, and the look-up waits for it. `after` orders only the
    Kubernetes objects, and suits their Namespace.
    """

    def __init__(
        self,
        name: str,
        spec: EmqxSpec | Mapping[str, Any],
        opts: pulumi.ResourceOptions | None = None,
        *,
        after: Sequence[pulumi.Resource] = (),
        config_path: ConfigPath | None = None,
        guard: LossGuard | None = None,
    ) -> None:
        super().__init__("EmqxListener", name, opts, config_path, guard, after=after)
        with self.building():
            self.spec = require(EmqxSpec, spec, self.findings)
            self.sources.namespace = self.spec.namespace
            offline = plan_emqx(name, self.spec, None, Findings(self.findings.path, self.findings.errors))
            self.sources.check_references(to_data(self.spec), self.findings)
            self.findings.raise_errors()
            require_namespaces(self, {self.spec.namespace: self.findings.at("namespace")}, after)
            self.findings.raise_errors()
            observed = EmqxObserved(self._listeners(offline.resources[0]), self._pods())
            self.hand_over(self.vetted(plan_emqx(name, self.spec, observed, self.findings)))
            self.services = self.registered("Service")

    def _listeners(self, look_up: Planned) -> list[Listener] | Opaque:
        """A resource asks EMQX, since only its provider sees the last known ones. They decide which objects exist."""
        may_be_starting = self.prerequisites and not pulumi.runtime.is_dry_run()
        patience = _STARTUP_SECONDS if may_be_starting else 0
        wait_seconds = patience if self.prerequisites_exist else KNOWN_IN_UP
        run = {"place": format_path(self.findings.path), "waitSeconds": wait_seconds}
        self.registrar.register([replace(look_up, inputs=look_up.inputs | {"run": run})])
        found = sdk.wait_for(vars(self.registrar.resources[look_up.key])["listeners"])
        if found is pulumi.UNKNOWN or found is None:
            return Given(unknown())
        return [Listener(**{**entry, "port": int(entry["port"])}) for entry in found]

    def _pods(self) -> Sequence[Manifest] | Opaque:
        if self.spec.backends != "pinned":
            return ()
        if self.cluster is None or not self.prerequisites_exist:
            return Given(unknown())
        labels = ",".join(map("=".join, self.spec.selector.items()))
        return self.cluster.select("v1", "Pod", self.spec.namespace, labels)
