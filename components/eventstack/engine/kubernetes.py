"""Registers manifests with pulumi-kubernetes."""

import importlib.metadata
from functools import cache
from typing import Any

import pulumi

from eventstack.kube.manifests import Manifest, annotated, annotation
from eventstack.kube.names import OWNER

_APPLY = {
    # The default manager is random for each create, and would conflict with our former self.
    "pulumi.com/patchFieldManager": "eventstack",
    # A field that was edited by hand has another manager, and `up` is to repair it.
    "pulumi.com/patchForce": "true",
}
# Readiness is the Deployment's. The plugin would wait for an address, which no controller may ever give.
_NEVER_AWAITED = ("Service", "Ingress", "HTTPRoute")

_PROVIDER_SETTINGS = {
    # Without these, changed data deletes the object before it is made again.
    "enableConfigMapMutable": "true",
    "enableSecretMutable": "true",
    # Takes back what an interrupted run made. Other people's objects are refused before this matters.
    "upsertExistingObjects": "true",
    # The default of 50 requests a second is what bounds a refresh.
    "kubeClientSettings": '{"burst": 1000, "qps": 1000}',
}


@cache
def _plugin_version() -> str:
    return importlib.metadata.version("pulumi-kubernetes")


class KubernetesProvider(pulumi.ProviderResource):
    """A provider with the settings that suit Eventstack, then the `kubernetes:` config, then `settings`.

    Unlike the SDK's class it leaves KUBECONFIG out of the state, so the path may differ from run to run.
    """

    def __init__(self, name: str = "eventstack", opts: pulumi.ResourceOptions | None = None, **settings: Any) -> None:
        self.settings: dict[str, Any] = {**_PROVIDER_SETTINGS, **configured_settings(), **settings}
        version = pulumi.ResourceOptions(version=_plugin_version())
        super().__init__("kubernetes", name, dict(self.settings), pulumi.ResourceOptions.merge(version, opts))


def configured_settings() -> dict[str, Any]:
    """The `kubernetes:` keys of the config."""
    config = pulumi.runtime.config
    return {
        key.removeprefix("kubernetes:"): pulumi.Output.secret(value) if config.is_config_secret(key) else value
        for key, value in (config.get_config_env() | config.CONFIG.get()).items()
        if key.startswith("kubernetes:")
    }


class KubernetesObject(pulumi.CustomResource):
    """Untyped, which takes camelCase keys and half the time of the SDK's classes."""

    is_read = True
    """False vouches that nothing reads an output other than `id`, so the program need not decode them."""


def register_manifest(name: str, manifest: Manifest, owner: str, opts: pulumi.ResourceOptions) -> KubernetesObject:
    marks = {**_APPLY, OWNER: owner}
    if manifest["kind"] in _NEVER_AWAITED and not annotation(manifest, "pulumi.com/waitFor"):
        marks["pulumi.com/skipAwait"] = "true"
    api_version = manifest["apiVersion"]
    token = f"kubernetes:{'core/v1' if api_version == 'v1' else api_version}:{manifest['kind']}"
    opts.version = _plugin_version()
    return KubernetesObject(token, name, annotated(manifest, marks), opts)
