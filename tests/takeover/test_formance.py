"""The whole way from Formance's operator, on its recorded objects and real CRDs. The operator itself does not run."""

import json
import re

import pytest
import yaml

from eventstack.formance.crds import API_VERSION
from eventstack.formance.operator import POLICIES
from eventstack.model.kubernetes.manifests import identify
from tests.broker.support import Nats
from tests.formance.test_operator_cases import sourced
from tests.roles.accounts import account
from tests.takeover.looks import as_written, objects_in
from tests.takeover.recorded import RecordedStack, owned, record

pytestmark = pytest.mark.usefixtures("crds")
QUICK = {"PULUMI_SKIP_CHECKPOINTS": "true"}


def takeover(project, *arguments, check=True):
    return project.run("eventstack", "takeover", *arguments, "--stack=test", check=check)


def records_of(api):
    return [each for kind in api.resources(API_VERSION) for each in api.select(API_VERSION, kind, None)]


def test_a_stack_is_taken_over_handed_back_taken_again_and_kept(project, cluster, api, shared_data, unique, nats_url):
    name = unique("acme")
    stack = RecordedStack(api, shared_data / "formance-operator", name, nats_url)
    with Nats(nats_url) as nats:
        stack.add_to_broker(nats)
        nats.publish(f"{name}.ledger", 25)
    p = project()
    p.write("operator.yaml", yaml.safe_dump_all(each for each in records_of(api) if name in each["metadata"]["name"]))
    (config,) = yaml.safe_load(p.run("eventstack", "import", "operator.yaml", "--env-file=env").stdout)[
        "config"
    ].values()
    p.config, p.env = {"stacks": {name: config[name] | {"adopt": True}}}, p.env | sourced(p.directory / "env") | QUICK
    others = [
        stack.create(record("Stack", f"{name}-other", versionsFromFile=name)),
        stack.create(
            record("Settings", f"{name}-shared", stacks=[name, f"{name}-other"], key="logging.json", value="false")
        ),
        stack.records["Versions", name],
    ]
    cluster.kubectl("wait", "--for=condition=Available", "deployments", "--all", namespace=name)
    cluster.kubectl("wait", "--for=condition=Complete", "jobs", "--all", namespace=name)
    before = objects_in(cluster, name)
    theirs = {key: as_written(each) for key, each in before.items() if each["metadata"].get("ownerReferences")}
    assert len(theirs) == 32

    p.env |= account(cluster, "previewer").env
    printed = p.run("eventstack", "review", "--stack=test", "--json", check=False).stdout
    p.env |= account(cluster, "deployer").env
    review = json.loads(printed)
    said = [each["text"] for each in review["consequences"]]
    assert review["errors"] == []
    assert f"pauses Formance's operator for the Stack {name}" in said
    assert [text for text in said if re.match("starts|creates (stream|consumer)|runs the .* migration", text)] == []
    assert "example-password" not in printed
    assert (objects_in(cluster, name), "annotations" in stack.now("Stack")["metadata"]) == (before, False)

    with stack.confirming_a_pause():
        assert "has not confirmed" not in p.up().text
    taken = objects_in(cluster, name)
    assert [key for key, each in taken.items() if each["metadata"].get("ownerReferences")] == [
        f"NetworkPolicy {policy}" for policy in sorted(POLICIES)
    ]
    assert all(taken[key]["metadata"]["uid"] == before[key]["metadata"]["uid"] for key in before)
    assert all(taken[key]["data"] == before[key]["data"] for key in before if key.startswith("Secret "))
    assert "example-password" not in json.dumps([each for each in taken.values() if each["kind"] != "Secret"])
    assert [job for job in cluster.names("jobs", name) if "migration" in job] == []
    assert "annotations" not in stack.now("Stack", f"{name}-other")["metadata"]

    takeover(p, "undo", "--yes")
    returned = objects_in(cluster, name)
    assert {key: as_written(returned[key]) for key in theirs} == theirs
    assert "annotations" not in stack.now("Stack")["metadata"]
    assert "example-password" not in p.state_text()
    assert cluster.names("networkpolicies", name) == sorted(POLICIES)

    takeover(p, "retry")
    p.up()
    stray = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "stray", "namespace": name}}
    stray = stack.create(owned(stray | {"spec": {"ports": [{"port": 80}]}}, stack.records["Ledger", name]))
    copy = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "copied", "namespace": name}}
    stack.create(owned(copy, stack.records["Auth", name]))
    assert f"Service {name}/stray still belongs to the Ledger" in takeover(p, "finish", "--yes", check=False).text
    assert stack.now("Broker")["metadata"]["finalizers"] == ["clear"]
    api.delete(identify(stray))
    takeover(p, "finish", "--yes")

    # A record that had been deleted with its finalizer on would still be here, since nothing runs those.
    left = {identify(each) for each in records_of(api)}
    assert left & {*map(identify, (*stack.records.values(), *others))} == set(map(identify, others))
    assert not set(POLICIES) & set(cluster.names("networkpolicies", name))
    kept = objects_in(cluster, name)
    assert "Secret copied" in kept
    assert all(kept[key]["metadata"]["uid"] == before[key]["metadata"]["uid"] for key in before if "Policy" not in key)
    assert not [key for key, each in kept.items() if re.search("adopted-from|eventstack-original", json.dumps(each))]
    with Nats(nats_url) as nats:
        assert (nats.messages(name), nats.info(f"{name}/webhooks")["num_pending"]) == (25, 25)
