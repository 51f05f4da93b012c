"""Specs and planners, offline."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from eventstack.broker.nats.subjects import SubjectIndex, covers, overlap
from eventstack.broker.plan import plan_broker
from eventstack.broker.spec import BrokerSpec
from eventstack.model.broker_url import parse_url
from eventstack.model.problems import Findings, InvalidError
from eventstack.model.spec import parse
from eventstack.model.units import byte_count, format_duration, format_size, nanoseconds


def mistakes(**keys):
    findings = Findings()
    if spec := parse(BrokerSpec, {"url": "nats://nats:4222", **keys}, findings):
        plan_broker("b", spec, None, findings)
    return "\n".join(map(str, findings.errors))


@pytest.mark.parametrize(
    ("stream", "expected"),
    [
        ({"maxage": "1h"}, "s.maxage: unknown key. Did you mean `maxAge`?"),
        ({"subjectTransform": {"src": "sale.*", "dest": "kept.sale.*"}}, "s.subjectTransform: a `dest` cannot have"),
        ({"republish": {"src": "s", "dest": "seen.$1"}}, "s.republish: `$1` refers to a `*`"),
        ({"mirror": {"name": "t", "subjectTransforms": [{"src": "a.>", "dest": "b"}]}}, "s.mirror: only one of"),
        ({"sources": [{"name": "t", "subjectTransforms": [{"src": "a", "dest": "b"}] * 2}]}, "`a` includes `a`"),
        ({"maxAge": 72}, "s.maxAge: a duration needs a unit"),
        ({"maxAge": "3 days"}, "s.maxAge: this is not a duration"),
        ({"maxAge": "999999d"}, "292 years"),
        ({"maxAge": "50ms"}, "s.maxAge: this is below NATS' minimum"),
        ({"maxAge": "1m", "duplicateWindow": "2m"}, "s.duplicateWindow: this is longer than `maxAge`"),
        ({"maxBytes": "10GB"}, "s.maxBytes: this is not a size"),
        ({"maxMsgSize": "2Gi"}, "s.maxMsgSize: NATS takes only a size below 2Gi"),
        ({"replicas": 6}, "s.replicas: this must be less than or equal to 5"),
        ({"subjects": ["a..b"]}, "s.subjects[0]: 'a..b' is not a valid subject"),
        ({"subjects": ["a\r\nPUB b"]}, "is not a valid subject"),
        ({"subjects": ["a.*", "a.b"]}, "`a.*` and `a.b` overlap"),
        ({"subjects": [">"]}, "would also take NATS' own requests"),
        ({"subjects": []}, "nothing to store"),
        ({"subjects": ["a"], "mirror": {"name": "m"}}, "a mirror takes messages only from its origin"),
        ({"sources": [{"name": "s"}]}, "cannot copy itself"),
        ({"republish": {"src": ">", "dest": ">"}}, "would come back into the stream"),
        ({"discardNewPerSubject": True}, "needs `discard: new`"),
        ({"metadata": {"eventstack.dev/owner": "x"}}, "is reserved"),
        ({"extra": {"max_msgs": 1}}, "Set `maxMsgs` instead"),
        ({"extra": {"name": "other"}}, "Eventstack sets this field itself"),
        ({"extra": {"first_seq": 2**53 + 1}}, "more digits than Pulumi's state keeps"),
        ({"external": True, "maxAge": "1h"}, "not ours to set `maxAge` on"),
        ({"consumers": {"a.b": {}}}, "'a.b' is not a valid name"),
        ({"consumers": {"c": {"deliverGroup": "g"}}}, "c.deliverGroup: a pull consumer cannot have this"),
        ({"consumers": {"c": {"deliverSubject": "s"}}}, "the stream itself would store"),
        ({"consumers": {"c": {"deliverSubject": "x.*"}}}, "cannot have a wildcard"),
        ({"consumers": {"c": {"deliverSubject": "x", "flowControl": True}}}, "needs `idleHeartbeat`"),
        ({"consumers": {"c": {"backoff": ["1s"], "ackWait": "2s"}}}, "c.ackWait: the server would replace this"),
        ({"consumers": {"c": {"deliverPolicy": "by_start_time"}}}, "c.optStartTime: this and"),
        ({"consumers": {"c": {"optStartTime": "2026-01-31"}}}, "not a time with a zone"),
        ({"retention": "workqueue", "consumers": {"a": {}, "b": {}}}, "cannot share subjects with `a`"),
        ({"retention": "interest", "replicas": 3, "consumers": {"c": {"replicas": 1}}}, "does not suit the stream's 3"),
    ],
)
def test_mistakes_in_a_stream(stream, expected):
    assert expected in mistakes(streams={"s": stream})


def test_overlapping_streams_are_named():
    found = mistakes(streams={"a": {"subjects": ["x.*.eu"]}, "b": {"subjects": ["x.y.>"]}})
    assert "streams.b.subjects: `x.y.>` overlaps `x.*.eu` of the stream a" in found


def test_a_time_as_pulumi_retypes_it_is_accepted():
    assert not mistakes(streams={"s": {"consumers": {"c": {"optStartTime": "2026-01-31 08:00:00 +0000 UTC"}}}})


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"url": "nats://app:hunter2@h"}, "holds a password"),
        ({"url": "nats://app:hun/ter2@h"}, "holds a password"),
        ({"url": "nats://app:12,hunter2@h"}, "credentials only after a comma"),
        ({"url": "nats://app:12?hunter2=x@h"}, "has a parameter that nats does not take"),
        ({"url": "nats://hunter2@h"}, "holds a token"),
        ({"url": "kafka://h?saslPassword=hunter2"}, "holds a password"),
        ({"url": "kafka://h?saslPassword=x&hunter2=y"}, "has a parameter that kafka does not take"),
        ({"url": "app:hunter2@h"}, "no known scheme"),
        ({"url": "amqp://h"}, "no known scheme `amqp`"),
        ({"url": "nats://h:99999"}, "no valid host and port"),
        ({"url": "nats://h?replica=3"}, "Did you mean `replicas`?"),
        ({"url": "nats://h?replicas=many"}, "parameter `replicas`"),
        ({"url": "nats://h?saslEnabled=true"}, "`saslEnabled` that nats does not take"),
        ({"url": "kafka://h", "streams": {"s": {}}}, "need NATS"),
        ({"username": "app", "password": "hunter2"}, "cannot be written in clear"),
        ({"password": {"env": "P"}}, "needs a `username`"),
        ({"token": {"env": "T"}, "nkey": {"env": "K"}}, "two ways to log in"),
        ({"tls": {"ca": "certs/ca.pem"}}, "Write `{file: PATH}`"),
        ({"tls": {"key": {"file": "k"}}}, "go together"),
    ],
)
def test_mistakes_in_a_connection_never_repeat_a_secret(keys, expected):
    found = mistakes(**keys)
    assert expected in found and "ter2" not in found


def test_the_forms_of_a_url():
    url = parse_url("nats://u:p%40ss@A.example:1,nats://u:p%40ss@[::1],b/?replicas=3\n")
    assert (url.hosts, url.username, url.password) == ("a.example:1,[::1]:4222,b:4222", "u", "p@ss")
    assert "p@ss" not in repr(url)


@given(st.text("nats:/@,?&=%[]1h.", max_size=20))
def test_any_text_is_a_url_or_a_clear_mistake(rest):
    try:
        assert parse_url(f"nats://{rest}").addresses
    except InvalidError as error:
        assert error.fix


def test_units_are_exact():
    assert [nanoseconds(text) for text in ("0", "4.1s", "1h30m", "2d")] == [0, 41 * 10**8, 54 * 10**11, 1728 * 10**11]
    assert [byte_count(text) for text in ("-1", "12", "1.5Ki", "2G")] == [-1, 12, 1536, 2 * 10**9]


@given(st.integers(0, 2**63 - 1), st.sampled_from([1, 1024, 10**9]))
def test_formatted_units_read_back(number, step):
    number -= number % step
    assert nanoseconds(format_duration(number)) == byte_count(format_size(number)) == number


_LITERALS = [tokens for length in range(1, 5) for tokens in itertools.product("abc", repeat=length)]
_patterns = st.builds(
    lambda head, last: ".".join([*head, last]), st.lists(st.sampled_from("ab*"), max_size=2), st.sampled_from("ab*>")
)


def _matched(pattern):
    parts = pattern.split(".")
    return {
        tokens
        for tokens in _LITERALS
        if (len(tokens) >= len(parts) if parts[-1] == ">" else len(tokens) == len(parts))
        and all(part in ("*", ">", token) for part, token in zip(parts, tokens, strict=False))
    }


@given(_patterns, _patterns)
def test_subject_rules_agree_with_enumeration(one, other):
    index = SubjectIndex()
    index.add("first", one)
    assert overlap(one, other) == bool(index.add("second", other)) == bool(_matched(one) & _matched(other))
    assert covers(one, other) == (_matched(one) >= _matched(other))
