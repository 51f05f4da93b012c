"""Finds what any server would refuse, without asking one."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import permutations

from eventstack.broker.nats.fields import CONSUMER, STREAM, Config, config_key, to_wire
from eventstack.broker.nats.subjects import SubjectIndex, covers, overlap
from eventstack.model.problems import Findings, choose_from
from eventstack.model.units import SECOND

Mistake = tuple[str, str, str]
"""A mistake consists of the field, the cause and the fix."""

_SHORTEST = SECOND // 10
_SYSTEM_SUBJECTS = ("$JS.API.>", "$JSC.>", "$NRG.>", "$SYS.>")
_PUSH_ONLY = ("deliver_group", "idle_heartbeat", "flow_control", "rate_limit_bps")
_PULL_ONLY = ("max_waiting", "priority_groups")


def report_mistakes(mistakes: Iterable[Mistake], findings: Findings) -> None:
    for field, cause, fix in mistakes:
        findings.at(config_key(field)).error(cause, fix)


def stream_mistakes(name: str, declared: Config) -> Iterator[Mistake]:
    config = to_wire(declared)
    yield from _subject_mistakes(config)
    yield from _limit_mistakes(config)
    yield from _copy_mistakes(name, config)
    for field in ("subject_transform", "republish"):
        if transform := config.get(field):
            yield from ((field, *mistake) for mistake in transform_mistakes(transform))


def _subject_mistakes(config: Config) -> Iterator[Mistake]:
    subjects = config.get("subjects", ())
    yield from subject_list_mistakes("subjects", subjects)
    for subject in subjects:
        is_system = any(overlap(subject, system) for system in _SYSTEM_SUBJECTS)
        if is_system and not covers("$SYS.ACCOUNT.>", subject) and not config.get("no_ack"):
            yield "subjects", f"`{subject}` would also take NATS' own requests", "Start it with a word, or set `noAck`."
    if republish := config.get("republish"):
        yield from (
            ("republish", f"`{republish['dest']}` would come back into the stream", "Choose another `dest`.")
            for subject in subjects
            if overlap(subject, republish["dest"])
        )


def _limit_mistakes(config: Config) -> Iterator[Mistake]:
    for field in ("max_age", "duplicate_window"):
        if 0 < config.get(field, 0) < _SHORTEST:
            yield field, "this is below NATS' minimum of 100ms", "Raise it."
    if 0 < config.get("max_age", 0) < config.get("duplicate_window", 0):
        yield "duplicate_window", "this is longer than `maxAge`", "Shorten it, or leave it out."
    if config.get("max_msg_size", 0) >= 2**31:
        yield "max_msg_size", "NATS takes only a size below 2Gi here", "Lower it."
    if config.get("allow_rollup_hdrs") and config.get("deny_purge"):
        yield "allow_rollup_hdrs", "a roll-up purges, which `denyPurge` forbids", "Remove one of them."
    has_limit = config.get("discard") == "new" and config.get("max_msgs_per_subject", 0) > 0
    if config.get("discard_new_per_subject") and not has_limit:
        yield "discard_new_per_subject", "this needs `discard: new` and `maxMsgsPerSubject`", "Set both."


def _copy_mistakes(name: str, config: Config) -> Iterator[Mistake]:
    if config.get("mirror"):
        for field in ("subjects", "sources"):
            if config.get(field):
                yield field, "a mirror takes messages only from its origin", "Remove this, or use `sources` alone."
    elif not config.get("subjects") and not config.get("sources"):
        yield "subjects", "the stream would have nothing to store", "Add a subject."
    for field, origins in (("mirror", [config.get("mirror")]), ("sources", config.get("sources", ()))):
        for origin in filter(None, origins):
            if origin["name"] == name and "external" not in origin:
                yield field, "a stream cannot copy itself", "Name another stream."
            if "filter_subject" in origin and origin.get("subject_transforms"):
                yield field, "`filterSubject` and `subjectTransforms` are both filters", "Keep one."
            transforms = origin.get("subject_transforms", ())
            yield from ((field, *mistake) for each in transforms for mistake in transform_mistakes(each))
            for one, other in permutations((each.get("src") or ">" for each in transforms), 2):
                if covers(one, other):
                    yield field, f"the `src` `{one}` includes `{other}`", "Keep one of the two transforms."


def consumer_mistakes(declared: Config) -> Iterator[Mistake]:
    config = to_wire(declared)
    yield from subject_list_mistakes("filter_subjects", config["filter_subjects"])
    is_push = bool(config["deliver_subject"])
    for field in _PULL_ONLY if is_push else _PUSH_ONLY:
        if config.get(field):
            yield field, f"a {'push' if is_push else 'pull'} consumer cannot have this", "Remove it."
    if config.get("flow_control") and not config.get("idle_heartbeat"):
        yield "flow_control", "this needs `idleHeartbeat`", "Add it."
    if 0 < config.get("idle_heartbeat", 0) < _SHORTEST:
        yield "idle_heartbeat", "this is below NATS' minimum of 100ms", "Raise it."
    yield from _retry_mistakes(config)
    yield from _start_mistakes(config)


def _retry_mistakes(config: Config) -> Iterator[Mistake]:
    if config["ack_policy"] == "none" and config["deliver_subject"] and config.get("max_ack_pending", 0) > 0:
        yield "max_ack_pending", "nothing is pending with `ackPolicy: none`", "Remove one of them."
    if backoff := config.get("backoff"):
        if config.get("ack_wait", backoff[0]) != backoff[0]:
            yield "ack_wait", "the server would replace this with the first entry of `backoff`", "Remove it."
        if 0 < config.get("max_deliver", -1) < len(backoff):
            yield "backoff", "this has more entries than `maxDeliver` allows deliveries", "Raise `maxDeliver`."


def _start_mistakes(config: Config) -> Iterator[Mistake]:
    policy = CONSUMER.effective(config, "deliver_policy")
    for field, its_policy in (("opt_start_seq", "by_start_sequence"), ("opt_start_time", "by_start_time")):
        if (field in config) != (policy == its_policy):
            yield field, f"this and `deliverPolicy: {its_policy}` go together", "Set both, or neither."
    if policy == "last_per_subject" and not config["filter_subjects"]:
        yield "deliver_policy", "`last_per_subject` needs a filter", "Add `filterSubjects`."


def pairing_mistakes(consumer: Config, stream: Config) -> Iterator[Mistake]:
    """Yields the consumer's settings that do not suit this stream."""
    retention = stream.get("retention")
    if retention == "workqueue":
        if consumer["ack_policy"] != "explicit":
            yield "ack_policy", "a work queue needs each message acknowledged", "Use `explicit`."
        if CONSUMER.effective(consumer, "deliver_policy") != "all":
            yield "deliver_policy", "a work queue's consumer must start at the beginning", "Use `all`."
    target = consumer["deliver_subject"]
    if target and any(covers(subject, target) for subject in stream.get("subjects", ())):
        yield "deliver_subject", f"the stream itself would store what is pushed to `{target}`", "Choose another."
    own, streams = consumer.get("num_replicas"), stream.get("num_replicas")
    must_match = retention in ("interest", "workqueue")
    if own and isinstance(streams, int) and (own > streams or (own < streams and must_match)):
        cause = f"this does not suit the stream's {STREAM.effective(stream, 'num_replicas')}"
        yield "num_replicas", cause, "Remove it."


def subject_list_mistakes(field: str, subjects: Sequence[str]) -> Iterator[Mistake]:
    index = SubjectIndex()
    for position, subject in enumerate(subjects):
        if earlier := index.add(str(position), subject):
            yield field, f"`{earlier.subject}` and `{subject}` overlap", "Keep the wider one."
            return


_NUMBER = r" *[+-]?[0-9]+ *"
_STAR = rf"(?P<stars>{_NUMBER})"  # It counts the `*`s of `src` from 1.
_CUTS = ("left", "right", "splitFromLeft", "splitFromRight", "sliceFromLeft", "sliceFromRight")
_FUNCTIONS = {
    "wildcard": (_STAR, "1"),
    "partition": (rf"{_NUMBER}(?P<stars>(,{_NUMBER})*)", "10,1"),
    "random": (rf"{_NUMBER}(?P<stars>)", "10"),
    "split": (rf"{_STAR},\s*[^ ,]*", "1,-"),
    **dict.fromkeys(_CUTS, (rf"{_STAR},{_NUMBER}", "1,3")),
}
"""Maps each function of a transform's `dest` to the pattern of its arguments and an example."""
_SPELLINGS = {
    name: re.sub("^.|[A-Z]", lambda first: f"[{first[0].lower()}{first[0].upper()}]", name) for name in _FUNCTIONS
}


def transform_mistakes(transform: Config) -> Iterator[tuple[str, str]]:
    """Yields each cause with its fix. `src` or `dest` can be missing only under `extra`."""
    if not (dest := transform.get("dest")):
        return
    source, tokens = (transform.get("src") or ">").split("."), dest.split(".")
    if not all(tokens) or ">" in tokens[:-1]:
        yield f"the `dest` {dest!r} is not a valid subject", "Join words with dots, and put `>` only at the end."
    elif "*" in tokens:
        yield "a `dest` cannot have a `*`", "Write `{{wildcard(1)}}` for what the first `*` of `src` matched."
    elif (source[-1] == ">") != (tokens[-1] == ">"):
        yield "only one of `src` and `dest` ends in `>`", "End both in it, or neither."
    for token in tokens:
        if mistake := _token_mistake(token, source):
            yield mistake


def _token_mistake(token: str, source: list[str]) -> tuple[str, str] | None:
    if re.fullmatch(r"\$[+-]?[0-9]+", token):
        name, arguments = "wildcard", token[1:]
    elif call := re.fullmatch(r"\{\{\s*(\w*)\s*(?:\((.*)\)|.+?)\s*\}\}", token):
        name = next((known for known, pattern in _SPELLINGS.items() if re.fullmatch(pattern, call[1])), "")
        if not name:
            return f"`{token}` is not a function of NATS", choose_from(call[1], _FUNCTIONS)
        arguments = call[2] or ""
    else:
        return (f"{token!r} in `dest` has a space", "Remove it.") if re.search(r"\s", token) else None
    pattern, example = _FUNCTIONS[name]
    if (parsed := re.fullmatch(pattern, arguments)) is None:
        return f"`{token}` has the wrong arguments", f"Write it like `{{{{{name}({example})}}}}`."
    wanted = max(map(int, re.findall(_NUMBER, parsed["stars"])), default=0)
    has_wildcard = "*" in source or source[-1] == ">"
    is_valid = wanted <= source.count("*") if has_wildcard else name in ("partition", "random")
    if not is_valid:
        return f"`{token}` refers to a `*` that `src` does not have", "Count the `*`s of `src` from 1."
    return None
