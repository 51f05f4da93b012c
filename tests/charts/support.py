"""A small chart with all that charts do, and a way to deploy a stack's charts without Pulumi."""

import base64
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

from eventstack.clients.kubernetes.cluster import cluster_from
from eventstack.model.opaque import Given, evaluate
from eventstack.model.owner import Owner, Renames
from eventstack.model.plan import OWNER
from eventstack.model.problems import EventstackError, Findings
from eventstack.model.sensitive import FromEnv
from eventstack.model.spec import require
from eventstack.objects.kind import ObjectKind
from eventstack.stack.observe import observe_and_plan_stack
from eventstack.stack.spec.stack import StackSpec

SECRET = """
    {{- $password := .Values.password | default (randAlphaNum 12) }}
    apiVersion: v1
    kind: Secret
    metadata: {name: {{ .Release.Name }} }
    data:
      password: {{ $password | b64enc }}
    stringData:
      url: redis://:{{ $password }}@{{ .Release.Name }}:{{ .Values.port }}
"""
WORKLOAD = """
    apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: {{ .Release.Name }}
      annotations:
    spec:
      selector: {matchLabels: {app: {{ .Release.Name }} }}
      template:
        metadata:
          labels: {app: {{ .Release.Name }} }
          annotations:
            checksum/secret: {{ include (print .Template.BasePath "/secret.yaml") . | sha256sum }}
        spec:
          containers:
            - name: cache
              image: registry.example.com/cache:{{ .Values.tag }}
              args: {{ toJson .Values.args }}
              env: {{ toJson .Values.env }}
              envFrom: [{secretRef: {name: {{ .Release.Name }} }}]
          volumes:
    ---
    apiVersion: v1
    kind: Service
    metadata: {name: {{ .Release.Name }} }
    spec: {selector: {app: {{ .Release.Name }} }, ports: [{port: {{ .Values.port }} }]}
"""
CACHE = {"secret": SECRET, "workload": WORKLOAD}


def hook(name, events, kind="Job", weight=0):
    pod = "{restartPolicy: Never, containers: [{name: main, image: registry.example.com/hook:v1}]}"
    spec = f"{{ttlSecondsAfterFinished: 0, template: {{spec: {pod} }} }}" if kind == "Job" else pod
    return textwrap.dedent(f"""
        apiVersion: {"batch/v1" if kind == "Job" else "v1"}
        kind: {kind}
        metadata:
          name: {name}
          annotations: {{helm.sh/hook: "{events}", helm.sh/hook-weight: "{weight}"}}
        spec: {spec}
    """)


def crd(group):
    return textwrap.dedent(f"""
        apiVersion: apiextensions.k8s.io/v1
        kind: CustomResourceDefinition
        metadata: {{name: widgets.{group}}}
        spec:
          group: {group}
          scope: Namespaced
          names: {{kind: Widget, plural: widgets}}
          versions:
            - name: v1
              served: true
              storage: true
              schema: {{openAPIV3Schema: {{type: object, x-kubernetes-preserve-unknown-fields: true}}}}
    """)


def write_chart(folder, templates=CACHE, version="1.0.0", files=None):
    written = {
        "Chart.yaml": f"apiVersion: v2\nname: {Path(folder).name}\nversion: {version}\n",
        "values.yaml": "port: 6379\ntag: v1\n",
        **{f"templates/{name}.yaml": text for name, text in templates.items()},
        **(files or {}),
    }
    for name, text in written.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(textwrap.dedent(text))


def data_of(cluster, name, namespace):
    return {
        key: base64.b64decode(text).decode() for key, text in cluster.get("secret", name, namespace)["data"].items()
    }


@dataclass
class Observer:
    findings: Findings = field(default_factory=Findings)
    environment = owner = Owner("organization/test/test/StackComponent/test", Renames())
    prerequisites_exist = True

    @property
    def cluster(self):
        return cluster_from(None)

    def reveal(self, tree, findings):
        try:
            return evaluate(tree, self.value)
        except EventstackError as error:
            findings.error(str(error))
            findings.raise_errors()

    def value(self, leaf):
        if isinstance(leaf, FromEnv):
            return leaf.read()
        return leaf.value if isinstance(leaf, Given) else str(self.owner) if leaf == OWNER else leaf.label


def plan_live(namespace, config):
    observer = Observer()
    plan = observe_and_plan_stack(observer, namespace, require(StackSpec, config, observer.findings), ())
    observer.findings.raise_errors()
    return plan


def objects_of(plan):
    """Returns what `up` would apply, by kind and name."""
    entries = (each for each in plan.resources if isinstance(each.kind, ObjectKind))
    return {
        f"{each.kind.name} {each.name}": evaluate(each.kind.stored(each.inputs), Observer().value) for each in entries
    }


def deploy(cluster, namespace, config):
    """Applies the objects, and checks that a second run would apply the same."""
    objects = objects_of(plan_live(namespace, config))
    cluster.apply(*objects.values())
    assert objects_of(plan_live(namespace, config)) == objects
    return objects
