import yaml

from tests.examples.example import EXAMPLES, example_project


def test_a_failing_tenant_stops_no_other_but_a_failing_canary_stops_all(project, cluster, nats_url, unique):
    canary, broken, last = unique("canary"), unique("broken"), unique("last")
    script = (EXAMPLES / "fleet" / "fleet.py").read_text()
    env = {"NATS_URL": nats_url, "POSTGRES_PASSWORD": "secret"}
    fleet = example_project(project, "fleet", env=env, files={"fleet.py": script})

    def roll_out(first):
        tenants = {canary: {}, broken: {"modules": {"orders": {"replica": 2}}}, last: {"light": True}}
        fleet.write("tenants.yaml", yaml.safe_dump({"context": cluster.context, "canary": first, "tenants": tenants}))
        return fleet.run("python", "fleet.py", "up", "--parallel=1", check=False)

    stopped = roll_out(broken)
    assert (stopped.code, cluster.get("namespace", canary)) == (1, None)
    assert "Did you mean `replicas`?" in stopped.text

    result = roll_out(canary)
    progress = [line.split()[:3] for line in result.stdout.splitlines() if line.startswith("[")]
    assert [line[:2] for line in progress] == [["[1/3]", f"{canary}:"], ["[2/3]", f"{broken}:"], ["[3/3]", f"{last}:"]]
    assert ([line[2] == "FAILED" for line in progress], result.code) == ([False, True, False], 1)
    assert (cluster.names("deployments", canary), cluster.names("deployments", last)) == (
        ["orders", "shipping"],
        [last],
    )


def test_a_tenant_whose_config_is_partly_unread_is_not_deployed(project, cluster, nats_url, unique):
    tenant, script = unique("acme"), (EXAMPLES / "fleet" / "fleet.py").read_text()
    tenants = yaml.safe_dump({"context": cluster.context, "canary": tenant, "tenants": {tenant: {"modules": None}}})
    files = {"fleet.py": script, "tenants.yaml": tenants, f"Pulumi.{tenant}.yaml": "config: {evenstack:brokers: {}}"}
    fleet = example_project(project, "fleet", files=files, env={"NATS_URL": nats_url, "POSTGRES_PASSWORD": "secret"})
    refused = fleet.run("python", "fleet.py", "up", check=False)
    assert (refused.code, cluster.get("namespace", tenant)) == (1, None)
    assert "Did you mean `eventstack:brokers`?" in refused.text
