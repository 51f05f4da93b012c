"""EmqxListener: asks EMQX for its listeners, and registers the Service that exposes them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pulumi

from eventstack.adoption.plan import vet_plan
from eventstack.api.base import CheckedEntry, Component
from eventstack.api.outputs import AsOutputs, EmqxOutputs
from eventstack.emqx.kind import load_listeners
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
from eventstack.model.problems import Findings, format_path
from eventstack.model.spec import require, to_data

# A pod can be ready a little before its API is.
_STARTUP_SECONDS = 60


class EmqxListener(Component, EmqxOutputs[AsOutputs]):
    """Makes a Service called `name`, whose ports follow the listeners that run on all of an EMQX cluster's nodes.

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
        guard: LossGuard | None = None,
        _entry: CheckedEntry | None = None,
    ) -> None:
        super().__init__("EmqxListener", name, opts, guard, _entry, after=after)
        builder, findings = self._builder, self._builder.findings
        with builder.reporting():
            valid = require(EmqxSpec, spec, findings)
            builder.sources.namespace = valid.namespace
            # This plan reports the config's errors before EMQX is asked. Its warnings and assumptions are dropped.
            offline = plan_emqx(name, valid, None, Findings(findings.path, findings.errors))
            builder.sources.check_references(to_data(valid), findings)
            findings.raise_errors()
            require_namespaces(builder, {valid.namespace: findings.at("namespace")}, after)
            findings.raise_errors()
            observed = EmqxObserved(self._find_listeners(offline.of("Listeners")[0]), self._find_pods(valid))
            self._deploy(vet_plan(self._adoption, plan_emqx(name, valid, observed, findings)))

    def _find_listeners(self, entry: Planned) -> list[Listener] | Opaque:
        """A resource asks EMQX, because only its provider sees the last known listeners."""
        builder = self._builder
        may_be_starting = builder.prerequisites and not pulumi.runtime.is_dry_run()
        seconds = _STARTUP_SECONDS if may_be_starting else 0
        run = {
            "place": format_path(builder.findings.path),
            "waitSeconds": seconds if builder.prerequisites_exist else KNOWN_IN_UP,
        }
        resource = builder.registrar.register_look_up(replace(entry, inputs=entry.inputs | {"run": run}))
        found = sdk.wait_for(vars(resource)["listeners"])
        return Given(unknown()) if found is pulumi.UNKNOWN or found is None else load_listeners(found)

    def _find_pods(self, spec: EmqxSpec) -> Sequence[Manifest] | Opaque:
        if spec.backends != "pinned":
            return ()
        if (cluster := self._builder.cluster) is None or not self._builder.prerequisites_exist:
            return Given(unknown())
        return cluster.select("v1", "Pod", spec.namespace, ",".join(map("=".join, spec.selector.items())))
