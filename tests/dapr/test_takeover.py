"""Who may have an existing Service, against the real API server."""

import json

import pytest

from eventstack.core.problems import Findings
from eventstack.dapr.kinds.adoption.handler import AdoptionHandler
from eventstack.dapr.kinds.adoption.kind import plan_dapr_service
from eventstack.dapr.plan import services_for
from eventstack.kube.manifests import annotated
from tests.dapr.builders import workload

OURS = {"eventstack.dev/owner": "shop/prod/DaprService/dapr"}


@pytest.fixture
def settings(cluster):
    return {"kubeconfig": str(cluster.kubeconfig)}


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
    *_, entry = plan_dapr_service(service, None, (), adopts, "adopt {app_id}.")
    live, findings = cluster.get("service", "cart-dapr", service["metadata"]["namespace"]), Findings()

    entry.kind.vet(entry, live, OURS["eventstack.dev/owner"], findings)

    errors = [str(error) for error in findings.errors]
    assert message in errors[0] if message else not errors


def test_a_service_that_the_operator_took_back_is_adopted_again(cluster, settings, namespace, service):
    props, handler = {"namespace": namespace, "service": "cart-dapr", "cluster": settings}, AdoptionHandler()
    (deployment,) = cluster.apply(workload("cart", "cart", namespace=namespace))
    cluster.apply(annotated(service, OURS))
    assert not handler.diff(props, props).changes

    owner = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "cart", "uid": deployment["metadata"]["uid"]}
    service["metadata"]["ownerReferences"] = [owner]
    cluster.kubectl("replace", "--field-manager=operator", "--validate=false", "-f", "-", stdin=json.dumps(service))
    assert handler.diff(props, props).changes
    handler.update(props, props)
    assert "ownerReferences" not in cluster.get("service", "cart-dapr", namespace)["metadata"]
