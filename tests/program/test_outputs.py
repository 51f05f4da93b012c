"""Outputs tell of the last run that got through. tests/stack/test_cli_upgrades.py has a failed migration."""

from tests.broker.support import Nats
from tests.stack.planning import module
from tests.support import pods

OWN_PROGRAM = """
    import pulumi
    from eventstack import BrokerComponent

    spec = pulumi.Config().require_object("brokers")["events"]
    pulumi.export("brokers", {"events": BrokerComponent("events", spec).outputs})
"""


def deploy(project, nats_url, name, **options):
    broker = {"url": {"env": "NATS"}, "streams": {name: {"consumers": {"all": {}}}}}
    deployment = project({"brokers": {"events": broker}}, cluster=False, env={"NATS": nats_url}, **options)
    deployment.up()
    return deployment, deployment.config["brokers"]["events"]["streams"]


def test_a_rollout_that_is_excluded_or_fails_keeps_them(project, unique):
    name = unique("roll")
    deployment = project({"stacks": {name: {"modules": {"app": module(oauthClient={})}}}})

    def recorded():
        return [each.get("outputs") for each in deployment.resources() if not each["custom"]]

    deployment.up()
    before = recorded()
    assert [each["modules"]["app"] for each in before if "modules" in each] == [{"version": "v1.0.0"}]
    deployment.config["stacks"][name]["modules"]["app"] |= {
        "version": "v1.1.0",
        "timeout": "1s",
        "labels": pods.PENDING,
    }
    partial = deployment.up("--exclude", "**:Deployment::**").text
    assert ("the outputs stay" in partial, "- stacks" in partial) == (True, False)
    assert deployment.outputs()["secrets"][name]["clients"]["app"] not in deployment.state_text() + partial
    assert "has not rolled out" in deployment.up(check=False).text
    assert recorded() == before


def test_a_run_with_a_target_keeps_them(project, nats_url, unique):
    name = unique("part")
    deployment, streams = deploy(project, nats_url, name, cli="3.125")
    before = deployment.outputs()
    # Programs read these keys, so they are there with nothing to hold.
    broker = before["brokers"]["events"]
    consumer = broker["consumers"][f"{name}/all"]
    assert [broker["url"], broker["mode"], consumer["deliverSubject"], consumer["deliverGroup"]] == [None] * 4
    assert (before["stacks"], broker["subjects"], "buckets" in broker) == ({}, {}, False)

    streams[name]["subjects"] = [f"{name}.>"]
    [guard] = [each["urn"] for each in deployment.resources() if each["type"].endswith(":Guard")]
    assert "the outputs stay those of the last full" in deployment.up("--target", guard).text
    assert deployment.outputs() == before


def test_a_program_of_ones_own_keeps_them_when_it_goes_on_after_an_error(project, start_nats, unique):
    name, server = unique("own"), start_nats()
    deployment, streams = deploy(project, server.url, name, program=OWN_PROGRAM)
    before = deployment.outputs()
    assert before["brokers"]["events"]["streams"] == {name: {"subjects": [name]}}
    # More than the disk has, which only the write itself finds out.
    streams |= {f"{name}-huge": {"maxBytes": 2**52}, f"{name}-small": {}}
    assert deployment.up("--continue-on-error", check=False).code != 0
    with Nats(server.url) as nats:
        assert (nats.info(f"{name}-huge"), bool(nats.info(f"{name}-small"))) == (None, True)
    assert deployment.outputs() == before

    # Its other exports may be of the very resources that a run targets.
    deployment.set_program(f"{OWN_PROGRAM}    pulumi.export('own', 1)")
    deployment.up("--target", "**another**")
    assert deployment.outputs() == before | {"own": 1}

    # With none of ours among them, they are recorded even by a run that fails, as in any Pulumi program.
    deployment.set_program(OWN_PROGRAM.replace(".outputs}", ".outputs and 2}"))
    assert deployment.up("--continue-on-error", check=False).code != 0
    assert deployment.outputs()["brokers"] == {"events": 2}
