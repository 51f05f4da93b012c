"""What of a secret may not show in a log."""

import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from eventstack.model.masking import mask


@pytest.mark.parametrize(
    ("secret", "hidden"),
    [
        ("nats://t0ken@nats:4222", ["t0ken"]),
        ("t0ken@nats:4222", ["t0ken"]),
        ("tls://app:pa%2Fss@nats:4222", ["pa/ss", "pa%2fss"]),
        ("nats://app:first@a:4222, tls://app:second@b:4222,third@c", ["first", "second", "third"]),
        ("amqp://app:p@ss,word@rabbit/", ["p@ss,word"]),
        ("redis://:hunter2@cache", ["hunter2"]),
        ("https://ghp_0123456789abcdef:x-oauth-basic@git.example.com", ["ghp_0123456789abcdef"]),
        ("postgres://orders@db/orders?sslmode=require&sslpassword=hunter2", ["hunter2"]),
        ("postgresql://orders:hunter2@db/orders?application_name=a@b", ["hunter2"]),
        ("host=db user=orders password='two words'", ["two words"]),
        ("-----BEGIN KEY-----\r\nMIIEvQIBADAN\r\n-----END KEY-----", ["MIIEvQIBADAN"]),
    ],
)
def test_each_credential_inside_a_secret_is_masked_alone(secret, hidden):
    for part in hidden:
        assert mask(f"orders: login <{part}> refused, require", [secret]) == "orders: login <[secret]> refused, require"


@given(st.text(st.characters(codec="utf-8", exclude_categories=("Z", "Cc")), min_size=4, max_size=12))
def test_a_password_is_masked_however_a_program_writes_it(password):
    url = f"tls://app:{quote(password, safe='')}@nats:4222"
    forms = (password, quote(password), quote_plus(password), json.dumps(password, ensure_ascii=False)[1:-1])
    for form in forms:
        assert mask(f"\n{form}\n", [url]) == "\n[secret]\n"


def test_a_log_that_was_cut_inside_a_secret_shows_none_of_it():
    assert mask("456789 was refused", ["0123456789"]) == "[secret] was refused"


def test_overlapping_secrets_leave_nothing_between_them():
    assert mask("<abcdefgh>", ["abcde", "defgh", "secret"]) == "<[secret]>"
