"""Turns what a stack has deployed into someone else's work, for a history to adopt."""

from tests.loss.jetstream import OWNERS
from tests.loss.kinds.stream_config import BUCKET_PREFIX
from tests.loss.world import owner_of

_OURS = "eventstack.dev/"


def disown(world, stack):
    """Takes the marks off what the state has of it, which must be current. The caller forgets the state."""
    namespace, resources = world.config.namespace(stack), world.project.resources(reveal=False)
    for inputs in (each["inputs"] for each in resources if each["type"].startswith("kubernetes:")):
        if inputs["metadata"].get("namespace") == namespace:
            unmarked = {"metadata": {"annotations": {f"{_OURS}owner": None}}}
            world.cluster.patch(inputs["kind"], inputs["metadata"]["name"], unmarked, namespace)
    server = world.servers.get(world.config.url(world.config.stacks[stack]["broker"]))
    for inputs in (each["inputs"] for each in resources if server and "stream" in each.get("inputs", ())):
        if owner_of(inputs["stream"].removeprefix(BUCKET_PREFIX)) == stack:
            _unmark(server, inputs["stream"], inputs.get("consumer"))


def _unmark(server, stream, consumer):
    server.api(f"STREAM.PURGE.{OWNERS}", {"filter": ".".join(filter(None, ("_EVENTSTACK.owners.*", stream, consumer)))})
    config = server.info(f"{stream}/{consumer}" if consumer else stream)["config"]
    config["metadata"] = {key: value for key, value in config.get("metadata", {}).items() if not key.startswith(_OURS)}
    if consumer is None:
        server.api(f"STREAM.UPDATE.{stream}", config)
    else:
        server.api(f"CONSUMER.CREATE.{stream}.{consumer}", {"stream_name": stream, "config": config})
