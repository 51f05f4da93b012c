"""Marks the entries that `adopt` on a stack or on one of its modules covers."""

from collections.abc import Iterable, Iterator, Mapping

from eventstack.broker.nats.buckets import BUCKET_KIND
from eventstack.broker.nats.subjects import overlap
from eventstack.model.differences import dig
from eventstack.model.kind import Planned
from eventstack.model.kubernetes.names import MODULE_LABEL
from eventstack.model.problems import Findings
from eventstack.stack.definition import Module, Stack


def with_adopt(
    stack: Stack, modules: Mapping[str, Module], entries: list[Planned], findings: Findings
) -> list[Planned]:
    """A module's own `adopt` wins over the stack's. What several modules use is adopted if any of them adopts."""
    is_on = {name: stack.spec.adopt if each.spec.adopt is None else each.spec.adopt for name, each in modules.items()}
    is_any_on = stack.spec.adopt or any(is_on.values())
    if stack.spec.ephemeral and (is_any_on or any(entry.adopts for entry in entries)):
        findings.at("ephemeral").error(
            "an ephemeral stack deletes all that it has without asking, so it adopts nothing", "Remove this or `adopt`."
        )
    if not is_any_on:
        return entries
    users: dict[str, list[str]] = {}
    of_broker = {entry.key: entry for entry in entries if entry.kind.name in ("Consumer", "Stream", BUCKET_KIND.name)}
    for module in modules.values() if set(is_on.values()) != {stack.spec.adopt} else ():
        for key in _unlabelled_keys(stack, module, of_broker.values()):
            users.setdefault(key, []).append(module.name)
    by_label = {module.data_name: name for name, module in modules.items()}

    def adopts(entry: Planned) -> bool:
        label = dig(entry.kind.manifest(entry), "metadata", "labels", MODULE_LABEL)
        names = [by_label[label]] if label in by_label else users.get(entry.key)
        return any(is_on[name] for name in names) if names else stack.spec.adopt

    return [entry.kind.with_adopt(entry) if adopts(entry) else entry for entry in entries]


def _unlabelled_keys(stack: Stack, module: Module, entries: Iterable[Planned]) -> Iterator[str]:
    """A module's `objects`, consumers, streams and buckets do not have its label, so they are found by their keys."""
    for each in module.spec.objects:
        yield f"{each['kind']} {each['metadata'].get('namespace') or stack.namespace}/{each['metadata']['name']}"
    if messaging := stack.messaging.get(module.name):
        for consumer in messaging.consumers:
            yield from (f"{kind} {consumer}" for kind in ("Consumer", "ConsumerGroup"))
            yield from (f"{kind} {consumer.partition('/')[0]}" for kind in ("Stream", "Topic"))
        for entry in entries:
            if entry.kind.name == "Consumer" and entry.name in messaging.consumers:
                for name in entry.inputs.get("deadLetters", {}).values():
                    yield from (f"Stream {name}", f"DeadLetterCopy {name}")
        if messaging.topic_stream:
            yield from (f"{kind} {messaging.topic_stream}" for kind in ("Stream", "Topic"))
        yield from (f"Topic {topic}" for topic in module.spec.subjects)
    for entry in entries:
        if entry.kind == BUCKET_KIND and BUCKET_KIND.name_of(entry.inputs) in module.spec.buckets:
            yield entry.key
        if entry.kind.name == "Stream" and _any_overlap(module.spec.subjects, entry.inputs["config"]["subjects"]):
            yield entry.key


def _any_overlap(published: Iterable[str], stored: Iterable[str]) -> bool:
    return any(overlap(one, other) for one in published for other in stored)
