"""Who may have an existing Service, against the real API server."""

import pytest

from eventstack.adoption.plan import AdoptionContext, check_ownership
from eventstack.dapr.operator import plan_dapr_service
from eventstack.dapr.plan import services_for
from eventstack.model.kubernetes.manifests import annotated
from eventstack.model.owner import Owner
from eventstack.model.problems import Findings
from tests.dapr.builders import workload

OURS = {"eventstack.dev/owner": "shop/prod/DaprService/dapr"}


@pytest.fixture
def service(namespace):
    return services_for([workload("cart", "cart", namespace=namespace)], Findings())[0]


@pytest.mark.parametrize(
    ("annotations", "spec", "adopts", "message"),
    [
        (OURS, {}, False, None),
        ({}, {}, True, None),
        ({}, {}, False, "exists, and Eventstack did not make it"),
        ({}, {"clusterIP": ""}, True, "is not headless"),
        ({"eventstack.dev/owner": "shop/dev/DaprService/dapr"}, {}, True, "belongs to shop/dev/DaprService/dapr"),
    ],
)
def test_an_existing_service_is_used_only_if_ours_or_adopted(cluster, service, annotations, spec, adopts, message):
    cluster.apply(annotated(service, annotations) | {"spec": service["spec"] | spec})
    entry = plan_dapr_service(service, None, (), adopts, "adopt {app_id}.")
    live, findings = cluster.get("service", "cart-dapr", service["metadata"]["namespace"]), Findings()

    context = AdoptionContext(lambda: None, Owner(OURS["eventstack.dev/owner"]), findings, repr, print)
    check_ownership(context, entry, live)

    errors = [str(error) for error in findings.errors]
    assert message in errors[0] if message else not errors
