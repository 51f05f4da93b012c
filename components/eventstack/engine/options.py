"""Writes a Kubernetes object's `protect` or `retain_on_delete` onto the object, where our own deletions can see it."""

from collections.abc import Mapping
from typing import Any

import pulumi

from eventstack.engine import sdk
from eventstack.engine.context import ComponentContext
from eventstack.model.kubernetes.manifests import annotated
from eventstack.model.kubernetes.ownership import ON_DELETE, PROTECT, RETAIN

# The guard deletes objects of these kinds when it finds them on the cluster and not in the plan.
_SWEPT_KINDS = (":PersistentVolumeClaim", ":Secret")


class DeletionOptions:
    """It runs as the last transformation, so it sees an option that came from any other."""

    def __init__(self) -> None:
        self.deleted_by_us: dict[tuple[str, str], ComponentContext] = {}
        """The component of each object that a Keeper deletes, by its type and logical name."""
        self.may_be_inherited = False
        self._watches_transforms = False

    def watch(self, context: ComponentContext) -> None:
        transformations = sdk.transformations_of(context.resource)
        self.may_be_inherited |= bool(transformations) or context.opts.parent is not None
        transformations.append(self._after_transformations)
        # The engine runs `transforms` itself, and calls back for each resource. Only their users pay for that.
        if not self._watches_transforms and sdk.may_have_transforms(context.opts):
            sdk.append_transform(self._after_transforms)
            self._watches_transforms = self.may_be_inherited = True

    def _after_transformations(
        self, args: pulumi.ResourceTransformationArgs
    ) -> pulumi.ResourceTransformationResult | None:
        props = self._annotated(args.type_, args.name, args.props, args.opts)
        return pulumi.ResourceTransformationResult(props, args.opts) if props else None

    def _after_transforms(self, args: pulumi.ResourceTransformArgs) -> pulumi.ResourceTransformResult | None:
        props = self._annotated(args.type_, args.name, args.props, args.opts)
        return pulumi.ResourceTransformResult(props, args.opts) if props else None

    def _annotated(
        self, type_: str, name: str, props: Mapping[str, Any], opts: pulumi.ResourceOptions
    ) -> dict[str, Any] | None:
        if (context := self.deleted_by_us.get((type_, name))) is None:
            return None
        # An option of the whole component covers its Keeper too, so then only the guard has to be told.
        is_swept = type_.endswith(_SWEPT_KINDS)
        if opts.retain_on_delete or (is_swept and opts.retain_on_delete is None and context.opts.retain_on_delete):
            return annotated(dict(props), {ON_DELETE: RETAIN})
        if is_swept and (sdk.is_protected(context.resource) if opts.protect is None else opts.protect):
            return annotated(dict(props), {ON_DELETE: PROTECT})
        return None
