"""Pulumi Cloud's organizations in the owner mark. The backend is a file, so the program is told its organization."""

import pytest

from eventstack.model.kubernetes.names import OWNER
from eventstack.model.owner import Owner, environment_mark, is_same_owner
from tests.broker.support import Nats
from tests.stack.planning import module

PROGRAM = """
    import os
    import pulumi
    from eventstack.program.deploy import build, export, load

    pulumi.runtime.settings.SETTINGS.organization = os.environ.get("ORGANIZATION", pulumi.get_organization())
    export(build(load()))
"""


@pytest.mark.parametrize("organization", ["organization", "", None])
def test_a_file_or_bucket_backend_has_no_organization(organization):
    assert environment_mark(organization, "platform", "dev") == "platform/dev"


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        ("alice:platform/dev", "alice:platform/dev", True),
        ("alice:platform/dev", "platform/dev", True),
        ("alice:platform/dev", "bob:platform/dev", False),
        ("alice:platform/dev", "platform/dev2", False),
        ("platform/dev/DaprService/a:b", "b", False),
    ],
)
def test_organizations_tell_owners_apart_only_where_both_have_one(one, other, is_same):
    assert is_same_owner(one, Owner(other)) == is_same_owner(other, Owner(one)) == is_same


def test_marks_gain_their_organization_in_place_and_then_keep_a_namesake_out(project, cluster, unique, nats_url):
    made, found = unique("shop"), cluster.create_namespace(unique("shop"))
    orders = module(preUpgrade=[{"name": "backup"}], oauthClient={}, publishes=True, stopRemovedServices=True)
    modules = {"orders": orders, "shipping": module(consumes=["orders"])}
    stacks = {made: {"broker": {"url": nats_url}, "modules": modules}, found: {}}
    alice = project({"stacks": stacks}, program=PROGRAM)
    alice.up()
    with Nats(nats_url) as nats:
        nats.publish(f"{made}.orders", 3)

    def running():
        return {each["metadata"]["uid"] for kind in ("pods", "jobs") for each in cluster.items(kind, made)}

    def organizations():
        objects = [("namespace", made), ("deployment", "orders", made), ("lease", "eventstack-stack", found)]
        with Nats(nats_url) as nats:
            assert nats.messages(made) == 3
            stream = nats.mark(made)
        marks = [stream["owner"], *(cluster.get(*each)["metadata"]["annotations"][OWNER] for each in objects)]
        return {each.partition("eventstack/test")[0] for each in marks}

    before = running()
    assert organizations() == {""}
    changes = alice.up(env={"ORGANIZATION": "alice"}).changes
    assert {step.op for step in changes} == {"update"}
    assert [step for step in changes if step.type.endswith((":Run", ":Resume"))] == []
    assert (organizations(), running()) == ({"alice:"}, before)

    bob = project(program=PROGRAM, env={"ORGANIZATION": "bob"})
    stream = {"brokers": {"events": {"url": nats_url, "streams": {made: {"subjects": [f"{made}.>"]}}}}}
    for bob.config in ({"stacks": {made: {}}}, {"stacks": {found: {}}}, stream):
        refused = bob.preview(check=False)
        assert (refused.code != 0, " alice:eventstack/test" in refused.text) == (True, True)

    # The way to another organization leads through a backend without one.
    alice.up()
    assert (organizations(), running()) == ({""}, before)
