"""Opaque values, references and the order of versions."""

import itertools

import pytest

from eventstack.formance.options import ConnectionPool
from eventstack.model import diagnostics
from eventstack.model.opaque import concat, derive, evaluate, holds_secret, with_labels
from eventstack.model.problems import EventstackError, Findings, format_path
from eventstack.model.sensitive import FromEnv, FromFile, Sensitive, as_bytes
from eventstack.model.spec import Spec, parse
from eventstack.model.versions import parse_version

TOKEN = FromEnv(env="TOKEN")


def test_what_is_computed_from_a_secret_stays_secret_unless_it_conceals_it():
    url = concat("https://", derive(str.upper, TOKEN), "@host")
    assert (holds_secret({"a": [url]}), holds_secret(derive(len, url, conceals=True))) == (True, False)
    assert (evaluate(url, lambda _: "x"), with_labels(url)) == ("https://X@host", "<from env TOKEN>")


def test_an_opaque_value_cannot_slip_into_text():
    with pytest.raises(TypeError, match="has no value while planning"):
        f"{TOKEN}"


class Login(Spec):
    password: Sensitive


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("hunter2", "password: a sensitive value cannot be written in clear"),
        ({"secure": "hunter2"}, "Move it to `eventstack:secrets`"),
        ({"enf": "hunter2"}, "Did you mean `env`?"),
        ({"secret": "hunter2"}, "password.key: this key is required"),
        ({"env": "hunter2", "file": "x"}, "password.file: unknown key"),
    ],
)
def test_a_bad_sensitive_value_is_explained_and_not_repeated(value, message):
    findings = Findings()
    parse(Login, {"password": value}, findings)
    [error] = map(str, findings.errors)
    assert (message in error, "hunter2" in error) == (True, False)


def test_a_file_is_read_byte_for_byte_up_to_what_a_secret_holds(tmp_path):
    file = tmp_path / "keystore"
    file.write_bytes(b"\xff\x00\r\n")
    assert as_bytes(FromFile(file=str(file)).read()) == b"\xff\x00\r\n"
    file.write_bytes(bytes(2**20 + 1))
    with pytest.raises(EventstackError, match="larger than 1 MiB"):
        FromFile(file=str(file)).read()


def test_a_path_is_written_as_pulumi_takes_it():
    assert (
        format_path(("eventstack:stacks", "acme", "labels", "a.b/c", 0)) == 'eventstack:stacks.acme.labels["a.b/c"][0]'
    )


def test_versions_are_ordered_as_in_go():
    ascending = ["v0.0.0-abc", "v0.0.0", "v1.9.0", "v1.10", "v2.0.0-rc.9", "v2.0.0-rc.27", "v2.0.0-rc.3-scratch", "v2"]
    assert all(parse_version(low) < parse_version(high) for low, high in itertools.pairwise(ascending))
    assert parse_version("v2.0.0+a") == parse_version("v2.0.0+b") == parse_version("v2")
    invalid = ["2.0.0", "V2.0.0", "v2.1-rc.1", "v2.1+b", "v02.0.0", "v2.0.0-rc.01", "latest", ""]
    assert [tag for tag in invalid if parse_version(tag) is not None] == []


@pytest.mark.parametrize(
    ("written", "for_go"),
    [("0", "0"), ("1h30m", "1h30m"), ("1d", f"{86400 * 10**9}ns"), ("0.0000000001s",) * 2, ("1s" * 8,) * 2],
)
def test_a_duration_reaches_a_go_program_as_written_unless_it_has_days(written, for_go):
    assert ConnectionPool(max_lifetime=written).max_lifetime == for_go


@pytest.mark.parametrize("as_text", [str, "{}".format, "%s".__mod__])
@pytest.mark.parametrize("value", [FromEnv(env="A"), concat("a", FromEnv(env="A"))], ids=["reference", "derived"])
def test_an_opaque_value_cannot_become_text(as_text, value):
    with pytest.raises(TypeError, match="has no value while planning"):
        as_text(value)


def test_a_record_is_read_back_and_a_damaged_one_counts_as_text(monkeypatch):
    monkeypatch.setenv(diagnostics.STRUCTURED_VARIABLE, "1")
    record = diagnostics.Record("loss", {"isAllowed": True})
    logged = diagnostics.message("for people", record)
    assert diagnostics.read_record(logged) == record
    assert diagnostics.read_record(logged.replace("true", "[secret]")) is None
