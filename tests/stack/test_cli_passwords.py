"""Passwords that were deployed in clear, as by an earlier release, through the real CLI."""

from sandbox import REPOSITORY
from tests.stack.live import replicas, secret, secret_data
from tests.stack.planning import module
from tests.stack.test_cli_secrets import forms
from tests.stack.test_passwords import listed, workload

PASSWORD = "hush-in-clear-4711"
OWN_RESOURCE = """
import pulumi

class Nothing(pulumi.dynamic.ResourceProvider):
    def create(self, props):
        return pulumi.dynamic.CreateResult("own", {})

class Own(pulumi.dynamic.Resource):
    pass

Own(Nothing(), "own", {})
"""
PROGRAM = (REPOSITORY / "__main__.py").read_text() + OWN_RESOURCE
AS_RELEASED = """
import eventstack.program.deploy, eventstack.stack.plan, eventstack.stack.modules.resolve

eventstack.program.deploy._holds_password = eventstack.stack.modules.resolve.guesses_http = lambda _: False
eventstack.stack.plan.move_passwords = lambda stack, *same: same
eventstack.stack.plan.conceal_passwords = lambda stack, same, *_: same
"""


def test_they_leave_the_state_and_only_their_readers_restart(project, cluster, namespace):
    env = {"QUEUE": f"amqp://app:{PASSWORD}@rabbit"}
    job = workload("Job", {"env": listed(env)})
    job["spec"]["template"]["spec"]["restartPolicy"] = "Never"
    modules = {
        "web": module(env=env, args=["--password", PASSWORD], preUpgrade=[{"name": "seed"}]),
        "noted": module(podAnnotations={"example.com/hook": f"https://example.com?token={PASSWORD}"}),
        "metered": module(ports={"metrics": {"port": 9090}}, env={"KEY": {"secret": "partner", "key": "key"}}),
        "busy": module(replicas=3, resources={"requests": {"cpu": "1m"}}),
    }
    stack = {"modules": modules, "objects": [job, secret("partner", key=PASSWORD)]}
    p = project({"stacks": {namespace: stack}}, program=AS_RELEASED + PROGRAM)
    p.up()
    assert PASSWORD in p.state_text()

    def other_pods():
        names = cluster.names("pods", namespace)
        return {name for name in names if not name.startswith("web-") or "seed" in name}

    before = other_pods()
    p.set_program(PROGRAM)
    scaled = module(autoscaler={"maxReplicas": 5}, resources=modules["busy"]["resources"])
    p.config["stacks"][namespace]["modules"]["busy"] = scaled
    review = p.run("eventstack", "review", "--stack", p.stack, check=False)
    upgrade = p.up("--diff", preview=True)
    live = str(cluster.get("deployment", "web", namespace))
    for place, text in {"review": review.text, "up": upgrade.text, "state": p.state_text(), "pod spec": live}.items():
        assert [form for form in forms(PASSWORD) if form in text] == [], place
    assert ("restarts web" in review.text, review.text.count("restarts ")) == (True, 1), review.text
    assert (other_pods(), replicas(cluster, "busy", namespace)) == (before, 3)
    assert env["QUEUE"] in secret_data(cluster, "web-eventstack-literals", namespace).values()
    assert not p.preview().changes

    # Without a password, Pulumi's own provider is back.
    p.config["stacks"][namespace] = {"modules": {"web": module(), "busy": modules["busy"] | {"replicas": 2}}}
    assert [step for step in p.up().changes if "replace" in step.op] == []
    assert (replicas(cluster, "busy", namespace), cluster.names("hpa", namespace)) == (2, [])
