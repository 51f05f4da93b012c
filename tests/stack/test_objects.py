"""Malformed metadata in the user's own objects and patches."""

import pytest

from tests.stack.planning import Planned, errors, module


def config_map(data=None, **metadata):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "mine", **metadata}, "data": data}


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ({"labels": ["x"]}, "metadata.labels: expected a mapping, found a list"),
        ({"labels": "x"}, "metadata.labels: expected a mapping, found text"),
        ({"labels": {"a": 1.1}}, "metadata.labels.a: expected text, but YAML read the number 1.1"),
        ({"labels": {"a": "b c"}}, "metadata.labels.a: 'b c' is not a valid label value"),
        ({"labels": {"a b": "c"}}, "'a b' is not a valid key"),
        ({"annotations": ["x"]}, "metadata.annotations: expected a mapping"),
        ({"annotations": {"a": {"b": "c"}}}, "metadata.annotations.a: expected text, found a mapping"),
        ({"annotations": {"a": True}}, "metadata.annotations.a: expected text"),
        ({"finalizers": "x"}, "metadata.finalizers: expected a list"),
        ({"ownerReferences": ["x"]}, "metadata.ownerReferences[0]: expected a mapping"),
        ({"lables": {}}, "metadata.lables: unknown key. Did you mean `labels`?"),
    ],
)
def test_malformed_metadata_is_refused_at_its_place(metadata, expected):
    patch = {"kind": "Service", "patch": {"metadata": metadata}}
    template = {"spec": {"template": {"metadata": metadata}}}
    job = config_map() | {"apiVersion": "batch/v1", "kind": "Job", **template}
    for place, config in {
        "objects[0].spec.template.": {"objects": [job]},
        "patches[0].patch: this patch breaks Deployment": {
            "modules": {"web": module()},
            "patches": [{"kind": "Deployment", "patch": template}],
        },
        "objects[0].": {"objects": [config_map(**metadata)]},
        "modules.web.objects[0].": {"modules": {"web": module(objects=[config_map(**metadata)])}},
        "patches[0].patch: ": {"modules": {"web": module()}, "patches": [patch]},
    }.items():
        (error,) = errors(config)
        assert error.startswith(place) and expected in error


@pytest.mark.parametrize(
    ("manifest", "expected"),
    [
        (config_map(namespace=["x"]), "objects[0].metadata.namespace: expected text"),
        (config_map(namespace=7), "objects[0].metadata.namespace: expected text"),
        (config_map(["x"]), "objects[0].data: expected a mapping"),
        (config_map(["x"]) | {"kind": "Secret", "stringData": {}}, "objects[0].data: expected a mapping"),
    ],
)
def test_a_malformed_namespace_or_data_is_refused(manifest, expected):
    assert expected in "".join(errors({"objects": [manifest]}))


def test_empty_keys_and_the_servers_own_fields_pass():
    pasted = config_map(labels=None, annotations=None, creationTimestamp=None, uid="1", generation=2)
    metadata = Planned({"objects": [pasted]}).get("ConfigMap", "mine")["metadata"]
    assert None not in metadata.values() and metadata["namespace"] == "acme"
