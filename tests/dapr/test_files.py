"""Manifest files, as people keep them."""

import json
import textwrap

import pytest

from eventstack.dapr.plan import plan_dapr
from eventstack.dapr.spec import DaprSpec
from eventstack.model.problems import Findings

CART = """\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cart
spec:
  selector:
    matchLabels: &labels {app: cart, version: 1.10}
  template:
    metadata:
      labels: *labels
      annotations:
        dapr.io/enabled: true
        dapr.io/app-id: cart
        dapr.io/metrics-port: 9091
"""
LABELS = {"app": "cart", "version": "1.10"}
ANNOTATIONS = {"dapr.io/enabled": True, "dapr.io/app-id": "cart", "dapr.io/metrics-port": 9091}
ITEM = {
    "metadata": {"name": "cart", "annotations": {"note": "\N{SHOPPING TROLLEY}"}},
    "spec": {"selector": {"matchLabels": LABELS}, "template": {"metadata": {"annotations": ANNOTATIONS}}},
}
OBJECT = {"apiVersion": "apps/v1", "kind": "Deployment", **ITEM}
OTHERS = "kind: ConfigMap\ndata: {a: =}\n---\napiVersion: apps.kruise.io/v1beta1\nkind: StatefulSet\nspec: 1\n"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def plan(files, *entries):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(text.encode())
        findings = Findings()
        result = plan_dapr("dapr", DaprSpec(manifests=entries or list(files)), None, findings)
        return result.manifests, " ".join(map(str, findings.errors))

    return plan


@pytest.mark.parametrize(
    "text",
    [
        CART,
        "\ufeff" + CART.replace("\n", "\r\n"),
        f"---\n# Source: chart\n---\n{OTHERS}---\n{CART}...\n---\n",
        "apiVersion: v1\nkind: List\nitems:\n-\n" + textwrap.indent(CART, "  "),
        json.dumps(OBJECT, indent="\t"),
        json.dumps([OBJECT]),
        json.dumps({"apiVersion": "apps/v1", "kind": "DeploymentList", "items": [ITEM]}),
        f"{CART}---\n{CART}",
    ],
)
def test_every_form_gives_the_same_service(read, text):
    (service,), errors = read({"cart.yaml": text})
    assert not errors
    assert service["metadata"]["namespace"] == "default"
    assert service["spec"]["selector"] == LABELS
    assert service["spec"]["ports"][3]["port"] == 9091


@pytest.mark.parametrize("entries", [["k8s"], ["k8s/*.y*ml"], ["k8s", "k8s/cart.yaml"]])
def test_a_folder_or_a_pattern_stands_for_its_files(read, entries):
    files = {"k8s/cart.yaml": CART, "k8s/orders.yml": CART.replace("cart", "orders"), "k8s/README.md": ": ["}
    services, errors = read(files, *entries)
    assert ([service["metadata"]["name"] for service in services], errors) == (["cart-dapr", "orders-dapr"], "")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "cart.yaml holds no Kubernetes object"),
        ("Error: chart not found", "cart.yaml holds no Kubernetes object"),
        ("just words", "cart.yaml:1: this is not a Kubernetes object"),
        (CART.replace("kind: Deployment\n", ""), "cart.yaml:1: this is not a Kubernetes object"),
        (CART.replace("kind: Deployment", "kind: deployment"), "Did you mean `Deployment`?"),
        (CART + "  - oops\n", "cart.yaml:15: not valid YAML"),
        (CART.replace("id: cart", "id: {{ .Values.id }}"), "cart.yaml:13: "),
        (CART.replace("id: cart", "id: [cart]"), "is not a single value"),
        (CART.replace("{app: cart, version: 1.10}", "[app]"), "`spec.selector.matchLabels` is not a mapping"),
        (CART.replace("app: cart,", "app: a b,"), "`app: a b` is not a valid label"),
        (f"{CART}---\n{CART.replace('9091', '9092')}", "(cart.yaml:16) differs from Deployment default/cart"),
    ],
)
def test_a_broken_file_is_an_error_that_names_the_place(read, text, message):
    _, errors = read({"cart.yaml": text})
    assert errors.startswith("manifests[0]: ")
    assert message in errors


@pytest.mark.parametrize("entry", ["k8s", "k8s/*.yaml"])
@pytest.mark.parametrize("text", ["", "\ufeff\r\n", "---\n# Source: chart\n---\n", "{}"])
def test_an_empty_file_among_others_is_an_error(read, entry, text):
    _, errors = read({"k8s/cart.yaml": CART, "k8s/orders.yaml": text, "k8s/values.yaml": "replicas: 2"}, entry)
    assert errors == "manifests[0]: k8s/orders.yaml holds no Kubernetes object. Write it again, or delete it."


@pytest.mark.parametrize(("entry", "message"), [("gone.yaml", "cannot read gone.yaml"), ("*.json", "no YAML or JSON")])
def test_a_missing_file_is_an_error(read, entry, message):
    assert message in read({}, entry)[1]


@pytest.mark.parametrize(
    ("api_version", "kind", "settings", "fix"),
    [
        ("serving.knative.dev/v1", "Service", {}, "Add `default` to `namespaces`"),
        ("serving.knative.dev/v1", "Service", {"namespaces": ["default"]}, None),
        ("serving.knative.dev/v1", "Service", {"exclude": ["cart"]}, None),
        ("apps.kruise.io/v1alpha1", "CloneSet", {}, "If it makes Deployments"),
    ],
)
def test_another_kind_with_dapr_on_is_not_passed_over_in_silence(tmp_path, api_version, kind, settings, fix):
    (tmp_path / "cart.yaml").write_text(CART.replace("apps/v1", api_version).replace("Deployment", kind))
    (tmp_path / "plain.yaml").write_text("{apiVersion: v1, kind: Service, metadata: {name: cart}, spec: {}}")
    findings = Findings()
    plan_dapr("dapr", DaprSpec(manifests=[str(tmp_path)], **settings), None, findings)
    assert not findings.errors
    if fix is None:
        assert not findings.warnings
    else:
        (warning,) = findings.warnings
        assert f"cart.yaml:1: the {kind} `cart` ({api_version}) has Dapr on" in warning.cause
        assert warning.fix.startswith(fix)
