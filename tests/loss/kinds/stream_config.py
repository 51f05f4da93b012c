"""Which streams and consumers a config asks for, by the rules of docs/broker.md."""

from dataclasses import dataclass

from tests.loss.oracle import Name

BY_STACK, BY_SERVICE = "OneStreamByStack", "OneStreamByService"
BUCKET_PREFIX = "KV_"


@dataclass(frozen=True)
class Wanted:
    """`settings` and the values of `consumers` are parts of the config itself, so an edit may change them."""

    url: str
    settings: dict
    consumers: dict


def stack_stream(stack, mode):
    return stack if mode == BY_STACK else f"{stack}-orders"


def wanted_streams(config):
    """By `Name`. Those of a stack on Kafka are among them, with a URL that is no NATS server's."""
    wanted = {}
    for name, stack in config.stacks.items():
        broker, modules = stack["broker"], stack["modules"]
        if modules["orders"].get("publishes"):
            readers = {key: each["consumes"] for key, each in modules.items() if "consumes" in each}
            enabled = {key: settings for key, settings in readers.items() if not modules[key].get("disabled")}
            stream = Name(name, "stream", stack_stream(name, broker["mode"]))
            wanted[stream] = Wanted(config.url(broker), broker.get("stream", {}), enabled)
        for stream, settings in stack.get("streams", {}).items():  # it has one, which only `orders` reads
            named = {} if modules["orders"].get("disabled") else modules["orders"].get("consumers", {})
            wanted[Name(name, "stream", stream)] = Wanted(config.url(broker), settings, named)
    for name, broker in config.brokers.items():
        for stream, settings in broker["streams"].items():
            wanted[Name(name, "stream", stream)] = Wanted(config.url(broker), settings, settings["consumers"])
    return wanted


def consumer_name(stream, consumer):
    return Name(stream.owner, "consumer", f"{stream.short}/{consumer}")
