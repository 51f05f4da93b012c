"""Who may have an existing Service, against the real API server."""

import json
from types import SimpleNamespace

import pytest

from eventstack.core.problems import Findings
from eventstack.dapr.kinds.adoption.handler import AdoptionHandler
from eventstack.dapr.plan import services_for
from eventstack.dapr.takeover import Takeover
from eventstack.kube.access import cluster_from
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
    ("annotations", "spec", "adopt", "message"),
    [
        (OURS, {}, (), None),
        ({}, {}, ("cart",), None),
        ({}, {}, ("car", "cart-2"), "exists, and Eventstack did not make it"),
        ({}, {"clusterIP": ""}, ("*",), "is not headless"),
        ({"eventstack.dev/owner": "shop/dev/DaprService/dapr"}, {}, ("*",), "belongs to shop/dev/DaprService/dapr"),
    ],
)
def test_an_existing_service_is_used_only_if_ours_or_adopted(
    cluster, settings, service, annotations, spec, adopt, message
):
    cluster.apply(annotated(service, annotations) | {"spec": service["spec"] | spec})
    component = SimpleNamespace(cluster=cluster_from(settings), owner=OURS["eventstack.dev/owner"], findings=Findings())
    Takeover(component, adopt, "adopt {app_id}.").check([service])
    errors = [str(error) for error in component.findings.errors]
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
