"""The guard in a program of the user's own, through the real CLI."""

import pytest

from tests.broker.support import Nats
from tests.loss.manifests import claim
from tests.loss.runs import allowed, changes, consenting, refusal
from tests.stack.planning import module
from tests.support import pods

NAMESAKES = """
    import pulumi
    from eventstack import BrokerComponent, StackComponent

    config = pulumi.Config()
    BrokerComponent(config.require("name"), config.require_object("broker"))
    StackComponent(config.require("name"), config.require_object("stack"))
"""

SHARED_GUARD = """
    import pulumi
    from eventstack import BrokerComponent, LossGuard

    config = pulumi.Config()
    guard, opts = LossGuard(config.get("allow") or ()), None
    for name, spec in config.require_object("brokers").items():
        broker = BrokerComponent(name, spec, opts, guard=guard)
        opts = pulumi.ResourceOptions(depends_on=[broker]) if config.get_bool("chained") else None
    if not config.get_bool("forgets"):
        guard.register(opts=pulumi.ResourceOptions(depends_on=[broker] if config.get_bool("chained") else []))
"""

WITH_OPTION = """
    import pulumi
    from eventstack import StackComponent

    KEPT = (":PersistentVolumeClaim", ":ConfigMap", ":Consumer")

    def retaining(result):
        def retain(args):
            if args.type_.endswith(KEPT):
                return result(args.props, pulumi.ResourceOptions.merge(args.opts, RETAIN))
        return [retain]

    RETAIN = pulumi.ResourceOptions(retain_on_delete=True)
    OPTIONS = {
        "protect": pulumi.ResourceOptions(protect=True),
        "retain": RETAIN,
        "transformations": pulumi.ResourceOptions(transformations=retaining(pulumi.ResourceTransformationResult)),
        "transforms": pulumi.ResourceOptions(transforms=retaining(pulumi.ResourceTransformResult)),
    }
    config = pulumi.Config()
    parent = pulumi.ComponentResource("test:index:Platform", "platform", None, OPTIONS[config.require("option")])
    StackComponent(config.require("name"), config.require_object("stack"), pulumi.ResourceOptions(parent=parent))
"""


def test_a_broker_and_a_stack_of_one_name_do_not_take_each_others_data_as_removed(project, cluster, nats_url, unique):
    name = unique("twins")
    stack = {"ephemeral": True, "modules": {}, "objects": [claim("ledger")]}
    config = {"name": name, "stack": stack, "broker": {"url": nats_url, "streams": {name: {}}}}
    deployment = project(config, name="platform", program=NAMESAKES)
    deployment.up()
    uid = cluster.get("pvc", "ledger", name)["metadata"]["uid"]
    with Nats(nats_url) as nats:
        nats.publish(name)
        again = deployment.up(preview=True)
        assert (changes(again), allowed(again)) == ([], [])
        assert refusal(deployment.destroy(check=False)) == [name]
        assert nats.messages(name) == 1
    assert cluster.get("pvc", "ledger", name)["metadata"]["uid"] == uid


def test_under_a_shared_guard_a_refused_up_changes_nothing(project, nats_url, unique):
    kept, added, removed = unique("kept"), unique("added"), unique("removed")
    brokers = {"a": {"url": nats_url, "streams": {kept: {}}}, "b": {"url": nats_url, "streams": {removed: {}}}}
    deployment = project({"brokers": brokers}, name="platform", program=SHARED_GUARD, cluster=False)
    deployment.up()
    [inventory] = (each["urn"] for each in deployment.resources() if each["type"].endswith(":Inventory"))
    assert all(inventory in each["dependencies"] for each in deployment.resources() if each["type"].endswith(":Stream"))
    with Nats(nats_url) as nats:
        nats.publish(removed)
        deployment.config["brokers"] = {"a": {"url": nats_url, "streams": {kept: {}, added: {}}}}
        assert refusal(deployment.up(check=False)) == [removed]
        assert (nats.info(added), nats.messages(removed)) == (None, 1)

        deployment.config["allow"] = removed  # one name, not a list of its letters
        assert allowed(deployment.up(preview=True)) == [removed]
        assert (bool(nats.info(added)), nats.info(removed)) == (True, None)


@pytest.mark.parametrize("habit", ["chained", "forgets"])
def test_a_shared_guard_holds_nothing_back_for_ever(project, nats_url, unique, habit):
    streams = unique("first"), unique("second")
    brokers = {name: {"url": nats_url, "streams": {name: {}}} for name in streams}
    project({"brokers": brokers, habit: True}, name="platform", program=SHARED_GUARD, cluster=False).up()
    with Nats(nats_url) as nats:
        assert all(map(nats.info, streams))


@pytest.mark.parametrize("option", ["protect", "retain", "transformations", "transforms"])
def test_consent_does_not_override_a_resource_option(project, cluster, nats_url, unique, option):
    name = unique("held")
    settings = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}}
    stack = {"broker": {"url": nats_url}, "modules": {}, "objects": [claim("ledger"), settings]}
    stack["ephemeral"] = option == "transformations"  # such a namespace otherwise goes with all that is in it
    stack["streams"] = {name: {"retention": "limits", "consumers": {"audit": {}}}}
    deployment = project({"name": name, "option": option, "stack": stack}, name="platform", program=WITH_OPTION)
    deployment.up()

    deployment.config["stack"] = stack | {"objects": [settings], "streams": {name: {"retention": "limits"}}}
    consent = consenting(f"{name}/ledger")
    # The first run drops the claim from the inventory, so the second finds it only on the cluster.
    for _ in range(1 if option == "retain" else 2):
        assert (deployment.up(env=consent, check=False).code != 0) == (option == "protect")
        assert "deletionTimestamp" not in cluster.get("pvc", "ledger", name)["metadata"]
    with Nats(nats_url) as nats:
        assert nats.consumers(name) == ["audit"]

    if option.startswith("transform"):
        deployment.destroy()
        assert cluster.get("pvc", "ledger", name)
        assert cluster.get("configmap", "settings", name)


RETAINED_STREAMS = """
    import pulumi
    from eventstack import BrokerComponent

    def retain(args):
        if args.type_.endswith(":Stream"):
            retained = pulumi.ResourceOptions.merge(args.opts, pulumi.ResourceOptions(retain_on_delete=True))
            return pulumi.ResourceTransformationResult(args.props, retained)

    BrokerComponent("b", pulumi.Config().require_object("broker"), pulumi.ResourceOptions(transformations=[retain]))
"""


def test_a_stream_that_an_unfinished_run_made_keeps_its_option(project, nats_url, unique):
    name = unique("kept")
    broker = {"url": nats_url, "streams": {name: {}}}
    deployment = project({"broker": broker}, name="platform", program=RETAINED_STREAMS, cluster=False)
    deployment.up("--exclude", "**:Guard::**")
    deployment.config["broker"]["streams"] = {}
    with Nats(nats_url) as nats:
        assert nats.info(name)
        deployment.up()
        assert nats.info(name)


TYPED_OUTPUTS = """
    import pulumi
    from eventstack import StackComponent

    config = pulumi.Config()
    shop = StackComponent(config.require("name"), {"modules": {"web": config.require_object("web")}})
    till = {"image": "example.com/till:v1.0.0", "env": {"SHOP": shop.services["web"].url}}
    StackComponent(config.require("name") + "-till", {"modules": {"till": till}})
    pulumi.export("version", shop.modules["web"].version.apply(str.upper))
"""


def test_a_typed_output_tells_only_of_what_is_deployed_and_a_failed_rollout_behind_it_ends_the_run(project, unique):
    deployment = project({"name": unique("typed"), "web": module()}, name="platform", program=TYPED_OUTPUTS)
    deployment.up()
    deployment.config["web"] |= {"version": "v1.1.0", "timeout": "1s", "labels": pods.PENDING}
    deployment.up("--target", "**another**")
    assert deployment.outputs() == {"version": "V1.0.0"}
    assert "has not rolled out" in deployment.up(check=False).text
