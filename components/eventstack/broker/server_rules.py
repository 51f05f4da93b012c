"""What depends on the server: the fields that its version has, and those that it cannot change in place."""

from collections.abc import Iterable, Iterator

from eventstack.broker.fields import CONSUMER, NEWEST_KNOWN, STREAM, Config, Fields, Version, config_key
from eventstack.model.problems import choose_from

_ALWAYS_FIXED = ("storage", "allow_msg_counter", "persist_mode")
_STAY_ON = ("deny_delete", "deny_purge", "sealed", "allow_msg_ttl", "allow_msg_schedules")
_EDITABLE_SINCE = {"retention": (2, 10), "republish": (2, 10), "allow_msg_ttl": (2, 11, 2), "max_consumers": (2, 12, 5)}
_FIXED_IN_CONSUMER = (
    "ack_policy",
    "deliver_policy",
    "opt_start_seq",
    "opt_start_time",
    "replay_policy",
    "max_waiting",
    "idle_heartbeat",
    "flow_control",
    "mem_storage",
)


def unsupported(fields: Fields, declared: Config, version: Version, *, is_lone: bool) -> Iterator[str]:
    """What this server would refuse, drop without a word, or accept and fail on after a restart."""
    running = ".".join(map(str, version))
    for feature, first in _features(fields, declared):
        if version < first:
            yield (
                f"{feature} needs NATS {first[0]}.{first[1]}, and the server runs {running}. "
                "Remove it, or upgrade the server."
            )
    if version[:2] <= NEWEST_KNOWN:
        for key in sorted(declared.keys() - fields.since.keys()):
            yield f"NATS {running} has no field `{key}`, which `extra` sets. {choose_from(key, fields.since)}"
    if is_lone and declared.get("num_replicas", 1) > 1:
        yield f"{declared['num_replicas']} replicas need a cluster, and this server runs alone. Set `replicas` to 1."


def _features(fields: Fields, declared: Config) -> Iterator[tuple[str, Version]]:
    for key in sorted(declared.keys() & fields.since.keys()):
        yield f"`{'paused' if key == 'pause_until' else config_key(key)}`", fields.since[key]
    if len(declared.get("filter_subjects", ())) > 1:
        yield "more than one filter subject", (2, 10)
    if any("subject_transforms" in origin for origin in (*declared.get("sources", ()), declared.get("mirror", {}))):
        yield "`subjectTransforms`", (2, 10)
    if declared.get("backoff") and declared.get("max_deliver", -1) <= len(declared["backoff"]):
        yield "`backoff` without a larger `maxDeliver`", (2, 10)


def fixed_in_stream(changed: Iterable[str], live: Config, target: Config, version: Version) -> tuple[str, ...]:
    def is_fixed(field: str) -> bool:
        if field == "mirror":
            return bool(target.get("mirror")) or version < (2, 12)
        return (
            field in _ALWAYS_FIXED
            or version < _EDITABLE_SINCE.get(field, ())
            or (field in _STAY_ON and not target.get(field))
            or (field == "retention" and "workqueue" in (live["retention"], STREAM.effective(target, field)))
        )

    return tuple(filter(is_fixed, changed))


def fixed_in_consumer(changed: Iterable[str], live: Config, target: Config) -> tuple[str, ...]:
    is_same_kind = all(CONSUMER.effective(config, "deliver_subject") for config in (live, target))
    return tuple(
        field for field in changed if field in _FIXED_IN_CONSUMER or (field == "deliver_subject" and not is_same_kind)
    )
