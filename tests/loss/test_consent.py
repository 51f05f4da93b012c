"""How long a name in `allowLoss` counts, through the real CLI."""

from sandbox import REPOSITORY
from tests.loss.runs import allowed, changes, refusal

FAILING_LAST = "\nimport os\nassert 'FAIL' not in os.environ\n"


def is_called_spent(name, result):
    return any(f"`{name}` in `allowLoss` was spent" in warning for warning in result.warnings)


def test_only_a_finished_deploy_spends_a_name_and_its_removals_can_still_finish(project, server, unique):
    name = unique("readings")
    program = (REPOSITORY / "__main__.py").read_text() + FAILING_LAST
    config = {"brokers": {"telemetry": {"url": server.url, "streams": {name: {}}}}, "allowLoss": [name]}
    deployment = project(config, program=program, cluster=False)
    streams = deployment.config["brokers"]["telemetry"]["streams"]
    assert deployment.up(check=False, env={"FAIL": "1"}).code
    server.publish(name, 10)
    streams[name]["maxMsgs"] = 5
    assert allowed(deployment.up()) == [name]

    del streams[name]
    refused = deployment.up(check=False, preview=True)
    assert refusal(refused) == [f"telemetry:{name}"]
    assert is_called_spent(name, refused)
    assert len(server.messages(name)) == 5

    # Pulumi deletes after the program has ended, and stops at a protected resource.
    deployment.config["allowLoss"] = [f"telemetry:{name}"]
    [urn] = [each["urn"] for each in deployment.resources() if each["type"].endswith(":Stream")]
    deployment.pulumi("state", "protect", urn, "--yes")
    assert deployment.up(check=False).code
    deployment.pulumi("state", "unprotect", urn, "--yes")
    assert is_called_spent(f"telemetry:{name}", deployment.up())
    assert server.info(name) is None
    assert not changes(deployment.preview())
