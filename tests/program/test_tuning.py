"""The program's changes to Pulumi's SDK make it lighter, and change nothing that it deploys."""

from tests.stack.planning import module


def test_the_plain_sdk_finds_nothing_to_change_and_brings_the_call_stacks_back(project, unique):
    deployment = project({"stacks": {unique("shop"): {"modules": {"web": module()}}}})

    def has_call_stack():
        [namespace] = (each for each in deployment.resources() if each["type"].endswith("eventstack:Namespace"))
        return bool(namespace.get("stackTrace"))

    deployment.up()
    outputs = deployment.outputs()
    assert not has_call_stack()
    assert not deployment.up(env={"EVENTSTACK_SDK_DEBUG": "1"}).changes
    assert has_call_stack()
    assert deployment.outputs() == outputs
