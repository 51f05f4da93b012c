from typing import Any

import pulumi

from eventstack.adoption.plan import AdoptionContext, plan_adoption
from eventstack.model.plan import Plan


def context_of(component: Any) -> AdoptionContext:
    return AdoptionContext(
        lambda: component.cluster,
        component.owner,
        component.findings,
        component.sources.reveal,
        lambda report: pulumi.log.warn(report.as_message(), component),
    )


def with_adoption_steps(component: Any, plan: Plan) -> Plan:
    return plan_adoption(context_of(component), plan)
