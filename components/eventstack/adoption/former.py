"""Tells who kept an object before us, and records that on each object that is taken over."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from typing import Literal, Self

from eventstack.model.adoption import ADOPTED_FROM
from eventstack.model.differences import mappings_at
from eventstack.model.kubernetes.manifests import Manifest, annotation

_HELM_RELEASE, _HELM_NAMESPACE = "meta.helm.sh/release-name", "meta.helm.sh/release-namespace"
_ARGO_TRACKING, _ARGO_LABEL = "argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance"
_FLUX_GROUPS = {"HelmRelease": "helm.toolkit.fluxcd.io", "Kustomization": "kustomize.toolkit.fluxcd.io"}
TRACKING_MARKS = {
    "labels": (_ARGO_LABEL, *(f"{group}/{key}" for group in _FLUX_GROUPS.values() for key in ("name", "namespace"))),
    "annotations": (_HELM_RELEASE, _HELM_NAMESPACE, _ARGO_TRACKING, "kubectl.kubernetes.io/last-applied-configuration"),
}
"""By these a tool claims or prunes an object. The last repeats the whole manifest, passwords included."""
_KEEP_IN_HELM = {"helm.sh/resource-policy": "keep"}

Sort = Literal["helm", "argocd", "flux", "nack", "dapr", "operator", "kubectl", "other"]


@dataclass(frozen=True)
class Former:
    sort: Sort
    name: str = ""
    namespace: str = ""
    kind: str = ""
    """Of the object through which a controller keeps it."""
    api_version: str = ""

    def __str__(self) -> str:
        return {
            "helm": f"the Helm release {self.name}",
            "argocd": f"the Argo CD application {self.name}".strip(),
            "flux": f"Flux's {self.kind} {self.namespace}/{self.name}",
            "nack": f"NACK's {self.kind} {self.namespace}/{self.name}",
            "dapr": "the Dapr operator",
            "operator": f"the {self.kind} `{self.name}` ({self.api_version})",
            "kubectl": "kubectl",
            "other": self.name or "whoever made it",
        }[self.sort]

    @property
    def text(self) -> str:
        return json.dumps({key: value for key, value in asdict(self).items() if value}, separators=(",", ":"))

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(**{key: value for key, value in json.loads(text).items() if key != "description"})

    @property
    def how_to_stop(self) -> str | None:
        """None for one that does nothing unless a person runs it."""
        return {
            "argocd": f"Stop it first: `argocd app set {self.name or 'NAME'} --sync-policy none`, also for an "
            "application that manages this one. Then take these objects out of its source.",
            "flux": f"Stop it first: `flux suspend {self.kind.lower()} {self.name} --namespace {self.namespace}`. "
            "Then take these objects out of its source.",
            "nack": "Stop it first: set `spec.preventUpdate: true` and `spec.preventDelete: true` on that object. "
            "Without `preventDelete`, deleting the object deletes the data.",
            "dapr": "If its Service reconciler is still on, it will take the Service back. Turn that off with the Helm "
            "value `dapr_operator.serviceReconciler.enabled=false`.",
            "operator": "Stop it first: pause its operator for that object, or scale the operator to 0.",
        }.get(self.sort)


@dataclass(frozen=True)
class Record:
    former: Former
    owner_references: list[Manifest] = field(default_factory=list)
    images: list[str] = field(default_factory=list)
    """Those that a workload ran."""

    @property
    def text(self) -> str:
        parts = {"former": json.loads(self.former.text), "owners": self.owner_references, "images": self.images}
        return json.dumps({key: value for key, value in parts.items() if value}, separators=(",", ":"))


def record_of(live: Manifest) -> Record | None:
    """None too for one that was edited into something else."""
    try:
        parts = json.loads(annotation(live, ADOPTED_FROM))
        return Record(Former(**parts["former"]), parts.get("owners", []), parts.get("images", []))
    except (TypeError, ValueError, KeyError):
        return None


def new_record(live: Manifest) -> Record:
    return Record(former_of(live), live["metadata"].get("ownerReferences") or [], images_of(live))


def images_of(workload: Manifest) -> list[str]:
    return [each.get("image", "") for each in mappings_at(workload, "spec", "template", "spec", "containers")]


def former_of(live: Manifest) -> Former:
    """The one that acts by itself, where there are several: Flux before the Helm release that it makes."""
    return next(_keepers(live), Former("other"))


def helm_release_of(live: Manifest) -> Former | None:
    name, namespace = annotation(live, _HELM_RELEASE), annotation(live, _HELM_NAMESPACE)
    return Former("helm", name, namespace or live["metadata"].get("namespace", "")) if name else None


def _keepers(live: Manifest) -> Iterator[Former]:
    metadata = live["metadata"]
    labels = metadata.get("labels") or {}
    managers = [each.get("manager", "") for each in metadata.get("managedFields") or () if "subresource" not in each]
    if live["kind"] == "Service" and annotation(live, "dapr.io/app-id") and metadata.get("ownerReferences"):
        yield Former("dapr")
    for owner in sorted(metadata.get("ownerReferences") or (), key=lambda each: not each.get("controller")):
        yield Former("operator", owner["name"], metadata.get("namespace", ""), owner["kind"], owner["apiVersion"])
    for kind, group in _FLUX_GROUPS.items():
        if name := labels.get(f"{group}/name"):
            yield Former("flux", name, labels.get(f"{group}/namespace", ""), kind)
    application = (annotation(live, _ARGO_TRACKING) or "").partition(":")[0] or labels.get(_ARGO_LABEL)
    if application or any(each.startswith("argocd") for each in managers):
        yield Former("argocd", application or labels.get("app.kubernetes.io/instance", ""))
    yield from filter(None, [helm_release_of(live)])
    if any(each.startswith("kubectl") for each in managers):
        yield Former("kubectl")
    yield from (Former("other", each) for each in managers if re.fullmatch(r"(?!kube-)[\w.-]+", each))


def shields(former: Former) -> dict[str, str]:
    """The annotations that keep it from pruning what it still lists."""
    flux = {f"{_FLUX_GROUPS['Kustomization']}/{key}": "disabled" for key in ("prune", "reconcile")}
    return {
        "helm": _KEEP_IN_HELM,
        "argocd": {"argocd.argoproj.io/sync-options": "Prune=false,Delete=false"},
        "flux": flux if former.kind == "Kustomization" else _KEEP_IN_HELM,
    }.get(former.sort, {})


def in_words(formers: Iterable[Former]) -> str:
    """A controller is named once, through however many objects it kept things."""

    def word(former: Former) -> str:
        group = former.api_version.rpartition("/")[0]
        return "NACK" if former.sort == "nack" else f"the {group} operator" if "." in group else str(former)

    return " and ".join(dict.fromkeys(map(word, formers)))
