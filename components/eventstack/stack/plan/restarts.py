"""Makes a pod restart when a value that it uses changes."""

import hashlib
import hmac
import json
from collections.abc import Mapping, Sequence
from typing import Any

from eventstack.model.kubernetes.manifests import Manifest, annotated
from eventstack.model.kubernetes.used_keys import VALUES_HASH, UsedKeys, keys_used_by
from eventstack.model.opaque import derive, opaque_parts
from eventstack.stack.kinds.generated.kind import SALT

Holders = Mapping[tuple[str, str], Manifest]
"""The planned ConfigMaps and Secrets, by kind and name."""


def with_values_hash(workload: Manifest, planned: Holders) -> Manifest:
    return with_hash(workload, VALUES_HASH, keys_used_by(workload), planned)


def with_hash(
    workload: Manifest, key: str, uses: Sequence[UsedKeys], planned: Holders, further: Sequence[Any] = ()
) -> Manifest:
    """The hash is keyed with a generated salt wherever a secret goes in, so that it cannot be used to guess one."""
    values = [use.pick(planned[use.kind, use.name]) if (use.kind, use.name) in planned else use for use in uses]
    if not (values := [*values, *further]):
        return workload
    is_public = all(use.kind == "ConfigMap" for use in uses) and not any(opaque_parts(values))
    digest = derive(_digest, "" if is_public else SALT, values, conceals=True)
    template = annotated(workload["spec"]["template"], {key: digest})
    return {**workload, "spec": {**workload["spec"], "template": template}}


def _digest(salt: str, values: list[dict[str, Any]]) -> str:
    return hmac.new(salt.encode(), json.dumps(values, sort_keys=True).encode(), hashlib.sha256).hexdigest()[:32]
