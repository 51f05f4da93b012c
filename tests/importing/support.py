"""Imports objects, and renders the result."""

import copy
from pathlib import Path

import pytest
import yaml

from eventstack.importer.convert import ImportOptions, convert
from eventstack.importer.inputs import InputFile
from eventstack.importer.output import Vault
from eventstack.model.kubernetes.used_keys import from_base64
from eventstack.model.opaque import evaluate, with_labels
from eventstack.model.printing import to_yaml
from eventstack.model.problems import EventstackError
from eventstack.program.offline import check_text

SHOP = Path(__file__).with_name("shop.yaml")


def imported(*objects, references="env", **options):
    text = "\n---\n".join(each if isinstance(each, str) else to_yaml([each]) for each in objects)
    return convert(
        [InputFile("in.yaml", text.encode())], ImportOptions(**{"namespace": "shop"} | options), Vault(references)
    )


def refusal(*objects, **options):
    with pytest.raises(EventstackError) as raised:
        imported(*objects, **options)
    return str(raised.value)


def stack_of(result):
    (stack,) = yaml.safe_load(result.text)["config"]["eventstack:stacks"].values()
    return stack


def rendered(result):
    """By kind and name. A Secret has its values in clear, under `stringData`."""
    checked = check_text(result.text)
    assert not checked.errors
    objects = {}
    for each in checked.plan.manifests:
        manifest = with_labels(each)
        if each["kind"] == "Secret":
            data = evaluate(each["data"], lambda reference: result.secrets[reference.env])
            manifest["stringData"] = {key: from_base64(value) for key, value in data.items()}
        objects[f"{each['kind']}/{each['metadata']['name']}"] = manifest
    return objects


def manifest(kind, name, api_version="v1", metadata=None, **body):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **(metadata or {})}, **body}


def deployment(name="web", kind="Deployment", pod=None, spec=None, **container):
    containers = [{"name": name, "image": "registry.example.com/web:v1.0.0", **container}]
    pod = copy.deepcopy(pod or {})
    pod["containers"] = containers + pod.get("containers", [])
    template = {"metadata": {"labels": {"app": name}}, "spec": pod}
    body = {"selector": {"matchLabels": {"app": name}}, "template": template, **(spec or {})}
    return manifest(kind, name, "apps/v1", spec=body)


def variables(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


def pod_of(objects, key="Deployment/web"):
    return objects[key]["spec"]["template"]["spec"]


def notes(result):
    return "\n".join(result.notes)
