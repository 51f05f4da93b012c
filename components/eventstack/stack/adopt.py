"""Marks the entries that `adopt` on a stack or on one of its modules covers."""

from collections.abc import Iterable, Iterator, Mapping

from eventstack.broker.nats.buckets import BUCKET_KIND as BUCKET
from eventstack.broker.nats.subjects import overlap
from eventstack.model.differences import dig
from eventstack.model.kubernetes.names import MODULE_LABEL
from eventstack.model.plan import Planned
from eventstack.model.problems import Findings
from eventstack.stack.definition import Module, Stack


def with_adopt(
    stack: Stack, modules: Mapping[str, Module], entries: list[Planned], findings: Findings
) -> list[Planned]:
    chosen = {name: stack.spec.adopt if each.spec.adopt is None else each.spec.adopt for name, each in modules.items()}
    if not (stack.spec.adopt or any(chosen.values())):
        return entries
    if stack.spec.ephemeral:
        findings.at("ephemeral").error(
            "an ephemeral stack deletes all that it has without asking, so it adopts nothing", "Remove this or `adopt`."
        )
    users: dict[str, list[str]] = {}
    for module in modules.values():
        for key in _keys_of(stack, module, entries):
            users.setdefault(key, []).append(module.name)

    by_label = {module.data_name: name for name, module in modules.items()}

    def adopts(entry: Planned) -> bool:
        labelled = dig(entry.kind.manifest(entry), "metadata", "labels", MODULE_LABEL)
        names = [by_label[labelled]] if labelled in by_label else users.get(entry.key)
        return any(chosen[name] for name in names) if names else stack.spec.adopt

    return [entry.kind.adopting(entry) if adopts(entry) else entry for entry in entries]


def _keys_of(stack: Stack, module: Module, entries: Iterable[Planned]) -> Iterator[str]:
    """Of what it uses that has no label: its `objects`, and its consumers, streams and buckets."""
    for each in module.spec.objects:
        yield f"{each['kind']} {each['metadata'].get('namespace') or stack.namespace}/{each['metadata']['name']}"
    for consumer in stack.consumers.get(module.name, ()):
        yield from (f"Consumer {consumer}", f"Stream {consumer.partition('/')[0]}")
    if stack.broker and module.spec.has_topic:
        yield f"Stream {stack.broker.stream(module.name)}"
    for entry in entries:
        if (entry.kind == BUCKET and BUCKET.name_of(entry.inputs) in module.spec.buckets) or (
            entry.kind.name == "Stream" and _any_overlap(module.spec.subjects, entry.inputs["config"]["subjects"])
        ):
            yield entry.key


def _any_overlap(published: Iterable[str], stored: Iterable[str]) -> bool:
    return any(overlap(one, other) for one in published for other in stored)
