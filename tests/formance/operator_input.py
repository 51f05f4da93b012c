"""Writes an operator's objects, and imports them."""

import io
import re

import pytest
import yaml

from eventstack.importer.convert import ImportOptions, convert
from eventstack.importer.inputs import InputFile
from eventstack.importer.output import Vault
from eventstack.model.documents import load_documents
from eventstack.model.merge import merge
from eventstack.model.problems import EventstackError
from tests.formance.stacks import plan


def resource(kind, object_name="acme", /, *, status=None, metadata=None, **spec):
    spec = spec if kind in ("Stack", "Settings", "Versions") else {"stack": "acme", **spec}
    head = {"apiVersion": "formance.com/v1beta1", "kind": kind, "metadata": {"name": object_name, **(metadata or {})}}
    return head | {"spec": spec} | ({"status": status} if status else {})


def setting(key, value, stacks=("acme",)):
    name = re.sub(r"[^a-z0-9]+", "-", f"{'-'.join(stacks)}-{key}".replace("*", "any").lower())
    return resource("Settings", name, key=key, value=value, stacks=list(stacks))


def settings(values):
    return [setting(key, value) for key, value in values.items()]


STACK = resource("Stack", versionsFromFile="v3.2")
BASE = [
    STACK,
    setting("postgres.*.uri", "postgresql://app:db-hush@db:5432", ["*"]),
    setting("broker.dsn", "nats://nats:4222", ["*"]),
    setting("temporal.dsn", "temporal://temporal:7233/acme", ["*"]),
    resource("Ledger"),
]


def as_yaml(*objects):
    return yaml.safe_dump_all(objects)


def imported(*objects, base=BASE, references="env", **options):
    text = as_yaml(*base, *objects)
    return convert([InputFile("in.yaml", text.encode())], ImportOptions(**options), Vault(references))


def config_of(result, name="acme"):
    """From the printed text, read as Pulumi reads it."""
    config = load_documents(io.BytesIO(result.text.encode()), "out.yaml")[0].data["config"]
    return merge(config.get("eventstack:defaults", {}), config["eventstack:stacks"][name])


def planned(*objects, **options):
    result = imported(*objects, **options)
    return plan(config_of(result), {f"env {name}": value for name, value in result.secrets.items()})


def refusal(*objects, **options):
    with pytest.raises(EventstackError) as raised:
        imported(*objects, **options)
    return str(raised.value)


GATEWAY = resource("Gateway", ingress={"host": "{stack}.example.com"})
OTHERS = [GATEWAY, *map(resource, ("Auth", "Payments", "Orchestration", "TransactionPlane"))]


def has_note(result, words):
    return any(words in note for note in result.notes)
