"""What happens to streams and consumers, and every loss that the providers reported."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from eventstack.broker.fields import CONSUMER, NEWEST_KNOWN, STREAM, config_key, to_wire
from eventstack.broker.server_rules import fixed_in_consumer, fixed_in_stream
from eventstack.cli.review.fields import UNKNOWN, FieldChange, dig, inline
from eventstack.cli.review.model import Effect, Preview, Resource
from eventstack.core.consent import Loss

_REFUSED = "refused until `eventstack:allowLoss` names {}"


def effects(preview: Preview) -> Iterator[Effect]:
    everything = [each for each in preview.resources if each.is_own("Stream", "Consumer")]
    staying = {_identity(each): each for each in everything if each.wanted}
    # A stream that is no longer ours stays for as long as a consumer of ours reads it.
    read = {(server, name.partition("/")[0]) for server, name in staying}
    losses: dict[str, list[Loss]] = defaultdict(list)
    for loss in preview.losses:
        losses[loss.name].append(loss)
    deleted = {_identity(each) for each in everything if each.action == "delete"}
    for each in sorted(everything, key=lambda resource: (resource.component, resource.name)):
        identity = _identity(each)
        if each.action == "same" or (each.action == "create" and identity in deleted):
            continue
        if own := losses.pop(each.name, []) if each.action != "create" else []:
            yield from (_loss(loss, preview, each) for loss in own)
        elif each.action == "delete" and identity in staying:
            yield Effect(f"moves {each.title} to {staying[identity].component}, with all it holds", each.component)
        elif each.action == "delete" and (each.inputs.get("keepOnDelete") or identity in read):
            yield Effect(f"stops managing {each.title}, which stays on the server", each.component)
        else:
            yield from _plain_effect(each, is_counted=preview.base is None)
    for unmatched in losses.values():
        yield from (_loss(loss, preview, None) for loss in unmatched)


def _identity(resource: Resource) -> tuple[str, str]:
    return inline(dig(resource.inputs, "server", "url")), resource.name


def _loss(loss: Loss, preview: Preview, resource: Resource | None) -> Effect:
    reasons = [_cause(resource)] if resource and resource.action != "update" else []
    reasons += [] if preview.losses[loss] else [_REFUSED.format(loss.name)]
    tally = ("loses data of", resource.noun if resource else "item", loss.name)
    component = resource.component if resource else ""
    return Effect(loss.effect, component, "; ".join(reasons), destructive=True, loses_data=True, tally=tally)


def _cause(resource: Resource) -> str:
    if resource.action == "delete":
        return "no longer declared"
    fields = [name for name in resource.forced_by if name != "config"] or fixed_settings(resource)
    fields = fields or list(dict.fromkeys(map(_setting, _settings((*resource.changed, *resource.drifted)))))
    return f"forced by {', '.join(fields) or 'its live settings'}"


def fixed_settings(resource: Resource) -> list[str]:
    """The changed settings that not even the newest server can change in place."""
    try:
        was, target = (to_wire(inputs["config"]) for inputs in (resource.live or {}, resource.wanted or {}))
    except (KeyError, AttributeError, ValueError):
        return []  # the engine has blanked a part
    if resource.is_own("Consumer"):
        return list(map(config_key, fixed_in_consumer(CONSUMER.differing(was, target, was | target), was, target)))
    changed = STREAM.differing(was, target, was | target)
    was["retention"] = STREAM.effective(was, "retention")
    return list(map(config_key, fixed_in_stream(changed, was, target, NEWEST_KNOWN)))


def _settings(fields: tuple[FieldChange, ...]) -> list[FieldChange]:
    return [field for field in fields if field.is_under("config") and len(field.path) > 1]


def _setting(field: FieldChange) -> str:
    return config_key(field.path[1].removeprefix("."))


def _plain_effect(resource: Resource, *, is_counted: bool) -> Iterator[Effect]:
    verb = f"{resource.action}s"
    effect = Effect(f"{verb} {resource.title}", resource.component, tally=(verb, resource.noun, resource.name))
    if resource.action in ("delete", "replace"):
        text = effect.text if is_counted else f"{effect.text}, with any messages that it holds"
        yield replace(effect, text=text, reason=_cause(resource), destructive=True, loses_data=not is_counted)
    elif resource.action == "create" and not resource.is_drift:
        subjects = dig(resource.inputs, "config", "subjects") or dig(resource.inputs, "config", "filter_subjects")
        yield replace(effect, reason=", ".join(map(inline, subjects)) if isinstance(subjects, list) else "")
    elif resource.action == "update" and resource.inputs.get("streamId") == UNKNOWN:
        yield replace(effect, text=f"makes {resource.title} again, with its stream")
    elif fields := _settings(tuple(resource.changed)):
        changes = (f"{_setting(field)} {_value(field.old)} → {_value(field.new)}" for field in fields)
        yield replace(effect, text=f"changes {resource.title}: {', '.join(changes)}")


def _value(value: object) -> str:
    return "default" if value is None else inline(value)
