"""KEDA's ScaledObject: what follows which consumers."""

from collections.abc import Iterator

from eventstack.model.changes import Change, Effect, Preview
from eventstack.model.differences import dig, inline, mappings_at
from eventstack.model.wording import listed
from eventstack.objects.kind import ObjectKind


class ScalerKind(ObjectKind):
    def effects(self, change: Change, preview: Preview) -> Iterator[Effect]:
        spec = dig(change.wanted, "spec")
        names = [dig(trigger, "metadata", "consumer") for trigger in mappings_at(spec, "triggers")]
        least, most = dig(spec, "minReplicaCount"), dig(spec, "maxReplicaCount")
        if change.action != "same" and not change.is_drift and any(names) and None not in (least, most):
            text = f"scales {change.name} between {inline(least)} and {inline(most)} pods"
            yield change.effect(text, f"by the lag of {listed([inline(name) for name in names if name])}")
