"""Adds this release's fixtures: `.venv/bin/pytest tests/state/record.py`. It never overwrites any."""

import json
import tomllib
from pathlib import Path

import pytest

from sandbox import REPOSITORY
from tests.broker.support import REGISTRY, Nats
from tests.state.environments import ENVIRONMENTS

RELEASE = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["version"]


def jetstream_of(url):
    with Nats(url) as nats:
        streams = sorted(set(nats.api("STREAM.NAMES")["streams"] or ()) - {REGISTRY})
        keys = [*streams, *(f"{stream}/{consumer}" for stream in streams for consumer in nats.consumers(stream))]
        configs, marks = {key: nats.config(key) for key in keys}, {key: nats.mark(key) for key in keys}
        return {"jetstream": configs, "registry": {key: mark for key, mark in marks.items() if mark}}


def without_source_paths(state):
    for resource in state["checkpoint"]["latest"]["resources"]:
        resource.pop("sourcePosition", None)
        resource.pop("stackTrace", None)
    return state


@pytest.mark.parametrize("component", ENVIRONMENTS)
def test_record(set_up, cluster, component):
    folder = Path(__file__).with_name("releases") / RELEASE / component
    assert not folder.exists(), f"{folder} exists. Raise the version in pyproject.toml first."
    # All releases' fixtures meet in one cluster.
    environment = ENVIRONMENTS[component](f"{component}-{RELEASE.replace('.', '-')}")
    deployment = set_up(environment)
    for namespace, manifests in environment.pop("adopted", {}).items():  # a replay makes them from the state
        cluster.apply(*manifests, namespace=cluster.create_namespace(namespace))
    deployment.up()

    folder.mkdir(parents=True)
    environment |= jetstream_of(deployment.env["NATS_URL"])
    (folder / "environment.json").write_text(json.dumps(environment, indent=1) + "\n")
    state = without_source_paths(json.loads(deployment.state_text()))
    (folder / "state.json").write_text(json.dumps(state, separators=(",", ":")) + "\n")
