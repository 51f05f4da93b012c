"""Argo CD and Flux keep their list of objects in Git, where Eventstack cannot remove it.

So the user has to stop them, and the annotations that keep them from pruning stay for good.
"""

from typing import ClassVar, Self

from eventstack.adoption.owners.base import FormerOwner, field_managers
from eventstack.adoption.owners.helm import KEEP_IN_HELM
from eventstack.model.kubernetes.manifests import Manifest, annotation

_ARGO_ANNOTATION, _ARGO_LABEL = "argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance"
_FLUX_GROUPS = {"HelmRelease": "helm.toolkit.fluxcd.io", "Kustomization": "kustomize.toolkit.fluxcd.io"}
_FLUX_LABELS = tuple(f"{group}/{key}" for group in _FLUX_GROUPS.values() for key in ("name", "namespace"))


class ArgoApplication(FormerOwner):
    sort = "argocd"
    tracking_marks: ClassVar = {"labels": (_ARGO_LABEL,), "annotations": (_ARGO_ANNOTATION,)}
    redeploys = is_stopped_by_user = True

    @classmethod
    def detect(cls, live: Manifest) -> Self | None:
        labels = live["metadata"].get("labels") or {}
        name = (annotation(live, _ARGO_ANNOTATION) or "").partition(":")[0] or labels.get(_ARGO_LABEL)
        if name or any(manager.startswith("argocd") for manager in field_managers(live)):
            return cls(name or labels.get("app.kubernetes.io/instance", ""))
        return None

    def __str__(self) -> str:
        return f"the Argo CD application {self.name}".strip()

    @property
    def how_to_stop(self) -> str:
        return (
            f"Stop it first: `argocd app set {self.name or 'NAME'} --sync-policy none`, also for an "
            "application that manages this one. Then take these objects out of its source."
        )

    @property
    def protection(self) -> dict[str, str]:
        return {"argocd.argoproj.io/sync-options": "Prune=false,Delete=false"}


class FluxResource(FormerOwner):
    sort = "flux"
    tracking_marks: ClassVar = {"labels": _FLUX_LABELS}
    redeploys = is_stopped_by_user = True

    @classmethod
    def detect(cls, live: Manifest) -> Self | None:
        labels = live["metadata"].get("labels") or {}
        for kind, group in _FLUX_GROUPS.items():
            if name := labels.get(f"{group}/name"):
                return cls(name, labels.get(f"{group}/namespace", ""), kind)
        return None

    def __str__(self) -> str:
        return f"Flux's {self.kind} {self.namespace}/{self.name}"

    @property
    def how_to_stop(self) -> str:
        return (
            f"Stop it first: `flux suspend {self.kind.lower()} {self.name} --namespace {self.namespace}`. "
            "Then take these objects out of its source."
        )

    @property
    def protection(self) -> dict[str, str]:
        if self.kind != "Kustomization":
            return KEEP_IN_HELM
        return {f"{_FLUX_GROUPS[self.kind]}/{key}": "disabled" for key in ("prune", "reconcile")}
