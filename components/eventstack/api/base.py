"""The base class of the four components."""

from collections.abc import Iterable, Sequence
from typing import Any

import pulumi

from eventstack.adoption.plan import AdoptionContext, plan_adoption, vet_plan
from eventstack.engine import sdk
from eventstack.engine.builder import ComponentBuilder
from eventstack.engine.loss_guard import LossGuard
from eventstack.model.adoption import TakeoverReport
from eventstack.model.plan import Plan
from eventstack.model.problems import ConfigPath, Findings
from eventstack.objects.keeper import with_keeper


class Component(pulumi.ComponentResource):
    """A subclass validates, observes, plans and calls `_deploy`, all inside `with self._builder.reporting():`."""

    holds_data = False

    def __init__(
        self,
        type_name: str,
        name: str,
        opts: pulumi.ResourceOptions | None,
        config_path: ConfigPath | None = None,
        guard: LossGuard | None = None,
        *,
        after: Sequence[pulumi.Resource] = (),
        allow_loss: str | Iterable[str] = (),
        renamed_from: Sequence[str] = (),
    ) -> None:
        aliases = [pulumi.Alias(name=each) for each in dict.fromkeys(renamed_from) if each != name]
        opts = pulumi.ResourceOptions.merge(opts, pulumi.ResourceOptions(aliases=aliases or None))
        super().__init__(f"eventstack:index:{type_name}", name, None, opts)
        sdk.end_quietly_when_interrupted()
        names, findings = (*renamed_from, name), Findings(config_path or (name,))
        self._builder = ComponentBuilder(self, names, opts, findings, guard, after=after, allow_loss=allow_loss)

    @property
    def outputs(self) -> dict[str, Any]:
        return self._builder.outputs

    @property
    def _adoption(self) -> AdoptionContext:
        builder = self._builder

        def report(takeover: TakeoverReport) -> None:
            pulumi.log.warn(takeover.as_message(), self)

        return AdoptionContext(lambda: builder.cluster, builder.owner, builder.findings, builder.sources.reveal, report)

    def _deploy(self, plan: Plan) -> None:
        findings = self._builder.findings
        findings.raise_errors()
        findings.warnings.extend(plan.warnings)
        plan = with_keeper(plan_adoption(self._adoption, plan))
        findings.raise_errors()
        self._builder.register(plan, holds_data=self.holds_data)

    # What follows goes once the components use the builder.
    hand_over = _deploy

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._builder, {"building": "reporting"}.get(name, name))

    def vetted(self, plan: Plan, absent_namespace: str | None = None) -> Plan:
        return vet_plan(self._adoption, plan, absent_namespace)


def builder_of(component: Component) -> ComponentBuilder:
    """Eventstack's own program reaches a component's machinery through this."""
    return component._builder
