"""What the API server would refuse fails the preview, also where the provider makes no dry run."""

import pytest

from eventstack.adoption.plan import AdoptionContext, vet_plan
from eventstack.clients.kubernetes.cluster import cluster_from
from eventstack.model.kubernetes.manifests import annotated
from eventstack.model.kubernetes.names import OWNER
from eventstack.model.owner import Owner
from eventstack.objects.validation import outside_namespaces
from tests.importing.support import deployment, manifest
from tests.stack.planning import POSTGRES, Planned, check, module

US = Owner("shop/prod/StackComponent/acme")
TOKEN = {"env": {"TOKEN": {"config": "token"}}}


@pytest.fixture
def refusals(kube_env):
    def vet(namespace, **stack):
        plan, findings = check({"namespace": namespace, **stack})
        vet_plan(AdoptionContext(lambda: cluster_from(None), US, findings, repr, print), plan)
        return [error.cause.removeprefix("the API server refuses ") for error in findings.errors]

    return vet


def patch(kind, **pod):
    return {"kind": kind, "patch": {"spec": {"template": {"spec": pod}}}}


def test_a_first_deploy_is_checked_though_it_has_no_namespace_and_unknown_values(refusals, unique):
    name = unique("absent")
    modules = {"orders": module(database={"migrate": {}}, **TOKEN)}
    login = manifest("Secret", "login", type="kubernetes.io/dockerconfigjson", stringData={".dockerconfigjson": "{}"})
    assert refusals(name, modules=modules, postgres=POSTGRES, objects=[login]) == []

    modules["orders"]["tolerations"] = [{"key": "a", "operator": "Is"}]
    objects = [deployment("typo", imagePolicy="Always"), deployment("typed", args=[80])]
    server = POSTGRES | {"createDatabase": False}
    found = refusals(name, modules=modules, postgres=server, objects=objects, patches=[patch("Job", dnsPolicy="No")])

    for place, fault in [
        (f"Deployment {name}/orders", 'operator: Unsupported value: "Is"'),
        (f"Job {name}/orders-", 'dnsPolicy: Unsupported value: "No"'),
        (f"Deployment {name}/typo", 'unknown field "spec.template.spec.containers[0].imagePolicy"'),
        (f"Deployment {name}/typed", "cannot unmarshal number"),
    ]:
        assert [each for each in found if each.startswith(place) and fault in each], found
    assert len(found) == 4


def test_a_changed_workload_is_checked_and_a_service_is_not_refused_its_own_port(refusals, cluster, namespace):
    modules = {"orders": module(serviceType="NodePort", http={"nodePort": 32701}, **TOKEN)}
    planned = Planned({"namespace": namespace, "modules": modules})
    cluster.apply(annotated(planned.get("Deployment", "orders"), {OWNER: US}), planned.get("Service", "orders"))
    assert refusals(namespace, modules=modules, adopt=True) == []
    [found] = refusals(namespace, modules=modules, adopt=True, patches=[patch("Deployment", hostname="A_B")])
    assert "spec.template.spec.hostname: Invalid value" in found
    cluster.delete("service", "orders", namespace)


def test_a_namespace_that_nothing_makes_has_to_exist(kube_env):
    objects = [manifest("ConfigMap", "a", metadata={"namespace": name}) for name in ("typo", "own", "sibling")]
    objects.append(manifest("Namespace", "own"))
    objects.append(manifest("ClusterRole", "a", "rbac.authorization.k8s.io/v1", metadata={"namespace": "ignored"}))
    assert outside_namespaces(cluster_from(None), check({"objects": objects})[0], ["sibling"]) == ["typo"]
