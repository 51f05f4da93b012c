"""Prepares for the replacement of a Kubernetes object, which the provider carries out by deleting it first.

A preview deletes nothing, so the provider's dry run of the new object would meet the old one and be refused.
"""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

import pulumi

from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.clients.kubernetes.deletion import retain_claims
from eventstack.clients.kubernetes.kubeconfig import ClusterError
from eventstack.model.kind import Inputs, Planned
from eventstack.model.kubernetes.manifests import Manifest, annotated, annotation, identify
from eventstack.model.kubernetes.names import APPLIED
from eventstack.model.kubernetes.replacement import replacing_paths
from eventstack.model.problems import EventstackError

_PATCH_FORCE = "pulumi.com/patchForce"
_INVALID = 422


def keep_live_object(opts: pulumi.ResourceOptions, cluster: Cluster, entry: Planned, names: Sequence[str]) -> None:
    """Pulumi makes a successor first. Under the same name that is the same object, which it would then delete.

    So `--replace` deletes first, and another `apiVersion` is no new resource. `names` are all its logical names.
    """
    opts.delete_before_replace = True
    api_version, kind, *_ = identify(entry.inputs)
    types = [f"kubernetes:{each}:{kind}" for each in cluster.versions_of(api_version) if each != api_version]
    aliases = [pulumi.Alias(name=name, type_=type_) for name in names for type_ in types]
    opts.aliases = [*(opts.aliases or ()), *aliases] or None


def with_replacement_prepared(
    cluster: Cluster,
    inputs: Inputs,
    after: Sequence[pulumi.Input[pulumi.Resource]],
    keeper: pulumi.CustomResource | None,
) -> Inputs:
    """Makes one annotation wait for the preparation. That follows `after`, so a refused `up` changes nothing."""
    is_preview = pulumi.runtime.is_dry_run()

    async def prepare() -> Any:
        for resource in filter(None, await pulumi.Output.all(*after).future() or ()):
            await resource.urn.future()
        if keeper and not await keeper.id.is_known():
            # The state lacks the component, so the provider would apply over the object. Its dry run shows that.
            return annotation(inputs, _PATCH_FORCE)
        resolved = pulumi.Output.from_input(inputs)
        manifest = await resolved.future()
        if manifest is None or not await resolved.is_known():  # the provider then makes no dry run either
            return annotation(inputs, _PATCH_FORCE)
        try:
            is_replaced = await asyncio.to_thread(_prepare, cluster, manifest, is_preview)
        except EventstackError as error:
            raise pulumi.RunError(str(error)) from None
        # An unknown value turns off the provider's dry run.
        return pulumi.UNKNOWN if is_replaced and is_preview else annotation(inputs, _PATCH_FORCE)

    return annotated(inputs, {_PATCH_FORCE: pulumi.Output.from_input(prepare())})


def _prepare(cluster: Cluster, manifest: Manifest, is_preview: bool) -> bool:
    """Tells whether the API server refuses to update a field that the provider replaces the object for."""
    refused_fields = [cause.get("field", "") for cause in _dry_run_refusals(cluster, manifest, as_new=False)]
    is_replaced = any(_overlap(field, path) for field in refused_fields for path in replacing_paths(manifest))
    if is_replaced:
        _refuse_invalid(cluster, manifest)
    live = cluster.get(identify(manifest)) if manifest["kind"] == "StatefulSet" and not is_preview else None
    if live and (is_replaced or _has_other_spec(manifest, live)):
        retain_claims(cluster, live, "whenDeleted")
    return is_replaced


def _has_other_spec(manifest: Manifest, live: Manifest) -> bool:
    """The provider also replaces a StatefulSet for changes that the server accepts, such as a default written out."""
    is_edited = manifest["spec"].get("revisionHistoryLimit") not in (None, live["spec"].get("revisionHistoryLimit"))
    return is_edited or annotation(live, APPLIED) != annotation(manifest, APPLIED)


def _refuse_invalid(cluster: Cluster, manifest: Manifest) -> None:
    """Otherwise `up` would delete the old object and then fail to create the new one."""
    causes = _dry_run_refusals(cluster, manifest, as_new=True)
    # The old Service still has its node ports and its address.
    faults = [
        f"{each.get('field')}: {each['message']}" for each in causes if "already allocated" not in each["message"]
    ]
    if faults:
        raise EventstackError(
            f"{identify(manifest)} has to be replaced, but the API server refuses the new one: {'; '.join(faults)}. "
            "Correct that in the config. The old one is left as it is."
        )


def _dry_run_refusals(cluster: Cluster, manifest: Manifest, *, as_new: bool) -> Sequence[Mapping[str, str]]:
    """The server validates a new object before it notices that the name is taken."""
    try:
        cluster.dry_run(manifest, as_new=as_new)
    except ClusterError as error:
        if error.status is None:
            raise
        if error.status == _INVALID:  # the provider meets any other refusal itself
            return error.causes
    return ()


def _overlap(field: str, path: str) -> bool:
    """The server may name the parent of a path, as with a StatefulSet's `spec`, or a part of it."""
    field = field.removesuffix(".persistentvolumesource")
    return field.startswith(path) or path.startswith(f"{field}.")
