"""A secret in a URL that is written in clear."""

import pytest

from eventstack.api import built_in_catalogs
from eventstack.model.passwords import secret_in
from tests.stack.planning import POSTGRES, Planned, errors, module


def postgres(query):
    return {"postgres": POSTGRES | {"url": f"{POSTGRES['url']}?{query}"}}


@pytest.mark.parametrize(
    "config",
    [
        postgres("sslmode=require&sslpassword=hunter2"),
        postgres("ssl%70assword=hunter2"),
        postgres("Password=hunter2"),
        postgres("oauth_client_secret=hunter2"),
        {"telemetry": {"traces": {"url": "https://:hunter2@collector:4318"}}},
        {"telemetry": {"metrics": {"url": "grpc://hunter2@collector"}}},
        {"urls": {"issuer": "https://app:hunter2@auth.example.com"}},
        {"modules": {"web": module(provides={"stack": "http://gateway?api_key=hunter2"})}},
        {"modules": {"web": module(liveness="http://app:hunter2@localhost:8080/health")}},
        {"modules": {"web": module(liveness="HTTP://app:hunter2@localhost/health")}},
        {"modules": {"web": module(readiness="/health?full=1&token=hunter2")}},
        {"modules": {"web": module(startup={"httpGet": {"path": "/health?access_token=hunter2"}})}},
        {"catalogs": {"formance": {"issuers": ["https://app:hunter2@auth.example.com"]}}},
    ],
)
def test_it_is_refused_and_not_repeated(config):
    [error] = errors(config, catalogs=built_in_catalogs())
    assert ("in clear" in error, "hunter2" in error) == (True, False)


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://app@db:5432?sslmode=require&sslkey=/tls/key&passfile=/run/pass",
        "amqp://$(USER):$(PASSWORD)@rabbit",
        "https://${LOGIN}@example.com?token={{ token }}",
        "https://example.com:8443/people/@ann?max_tokens=5&token=",
        "git@example.com:team/app.git",
        "/health?key=ping",
    ],
)
def test_what_only_looks_like_one_passes(text):
    assert secret_in(text) is None


def test_a_url_given_as_a_reference_may_hold_one():
    config = {"postgres": {"url": {"env": "URL"}}, "modules": {"web": module(database={})}}
    planned = Planned(config, {"env URL": "postgresql://app@db?sslpassword=hunter2"})
    assert planned.env("web")["POSTGRES_URI"].endswith("?sslpassword=hunter2")
    assert "hunter2" not in str([each for each in planned.manifests if each["kind"] != "Secret"])
