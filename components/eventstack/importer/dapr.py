"""Writes Dapr's pod annotations, Components, Subscriptions and Configurations in our own keys."""

from collections.abc import Collection
from typing import Any

from eventstack.dapr import sidecar
from eventstack.dapr.spec import EVERY_APP, DaprSettings
from eventstack.importer.index import Objects
from eventstack.importer.inputs import ObjectKey
from eventstack.importer.normalize import COMPONENT
from eventstack.importer.output import Config
from eventstack.importer.pods import valid_keys
from eventstack.importer.secrets import with_references
from eventstack.model.differences import Hidden, dig, mappings_at
from eventstack.model.kubernetes.manifests import Manifest, non_empty
from eventstack.stack.spec.stack import DaprResources

SECTIONS = {
    "components": COMPONENT,
    "subscriptions": "dapr.io/v2alpha1 Subscription",
    "configurations": "dapr.io/v1alpha1 Configuration",
}
_KEYS = {
    sidecar.APP_ID: "appId",
    sidecar.APP_PORT: "appPort",
    "dapr.io/app-protocol": "protocol",
    "dapr.io/config": "configuration",
    sidecar.ENABLE_METRICS: "enableMetrics",
    sidecar.METRICS_PORT: "metricsPort",
    sidecar.GRPC_PORT: "grpcPort",
    sidecar.INTERNAL_PORT: "internalGrpcPort",
}


def with_sidecar(name: str, module: Config) -> Config:
    """Moves the annotations that have a key of their own to `dapr`."""
    annotations = dict(module.get("podAnnotations", {}))
    if "cronJobs" in module or annotations.pop(sidecar.ENABLED, "") != "true" or sidecar.APP_ID not in annotations:
        return module
    given = {key: _typed(annotations[each]) for each, key in _KEYS.items() if each in annotations}
    settings = valid_keys(DaprSettings, given)
    rest = {each: value for each, value in annotations.items() if _KEYS.get(each) not in settings}
    implied = (("appId", name), ("appPort", module.get("port")))
    own = {key: value for key, value in module.items() if key != "podAnnotations"} | non_empty(podAnnotations=rest)
    return own | {"dapr": {key: value for key, value in settings.items() if (key, value) not in implied}}


def _typed(text: str) -> Any:
    return (
        int(text)
        if text.isascii() and text.isdecimal() and len(text) < 6
        else {"true": True, "false": False}.get(text, text)
    )


def resources_config(objects: Objects, refused: Collection[ObjectKey]) -> Config:
    """A resource that says more than our keys can stays an object."""
    config: Config = {section: {} for section in SECTIONS}
    for section, kind in SECTIONS.items():
        for key, manifest in objects.items():
            if key[0] != kind or key in refused or not isinstance(spec := manifest.get("spec"), dict):
                continue
            entry = _component(manifest, objects) if kind == COMPONENT else spec
            entry = _subscription(manifest) if section == "subscriptions" else entry
            if entry and valid_keys(DaprResources, {section: {key[1]: entry}}):
                config[section][key[1]] = entry
                manifest.pop("auth", None)
    return non_empty(**config)


def _component(manifest: Manifest, objects: Objects) -> Config | None:
    """A store that reads the namespace's Secrets gives what Dapr's default store does, so it need not be named."""
    store = str(dig(manifest, "auth", "secretStore") or "kubernetes")
    spec = dig(objects.get((COMPONENT, store)), "spec")
    is_usual = store == "kubernetes" or (dig(spec, "type") == "secretstores.kubernetes" and not dig(spec, "metadata"))
    entries = mappings_at(manifest, "spec", "metadata")
    settings = {str(each.get("name")): _setting(each) for each in entries}
    if not is_usual or None in settings.values() or len(settings) < len(entries):
        return None
    own = {
        key: value for key, value in manifest["spec"].items() if key != "metadata" and (key, value) != ("version", "v1")
    }
    # Apps outside the input may use a component without scopes.
    return own | non_empty(metadata=settings, scopes=manifest.get("scopes") or [EVERY_APP])


def _setting(entry: Manifest) -> Any:
    if name := dig(entry, "secretKeyRef", "name"):
        return {"secret": name, "key": entry["secretKeyRef"].get("key", name)}
    return with_references(entry["value"]) if isinstance(entry.get("value"), str | int | Hidden) else None


def _subscription(manifest: Manifest) -> Config:
    spec = {key: value for key, value in manifest["spec"].items() if key not in ("pubsubname", "routes")}
    routes = non_empty(route=dig(manifest, "spec", "routes", "default"), rules=dig(manifest, "spec", "routes", "rules"))
    return {"pubsub": manifest["spec"].get("pubsubname")} | spec | routes | {"scopes": manifest.get("scopes")}
