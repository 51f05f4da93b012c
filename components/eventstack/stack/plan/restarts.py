"""Makes a pod restart when a value that it uses changes."""

import hashlib
import hmac
import json
from collections.abc import Mapping
from typing import Any

from eventstack.core.opaque import derive, opaque_parts
from eventstack.kube.manifests import Manifest, annotated
from eventstack.kube.uses import VALUES_HASH, uses_of
from eventstack.stack.kinds.generated.kind import SALT


def with_values_hash(deployment: Manifest, planned: Mapping[tuple[str, str], Manifest]) -> Manifest:
    """The hash is keyed with a generated salt wherever a secret goes in, so that it cannot be used to guess one."""
    uses = uses_of(deployment)
    values = [use.pick(planned[use.kind, use.name]) if (use.kind, use.name) in planned else use for use in uses]
    if not values:
        return deployment
    is_public = all(use.kind == "ConfigMap" for use in uses) and not any(opaque_parts(values))
    digest = derive(_digest, "" if is_public else SALT, values, conceals=True)
    template = annotated(deployment["spec"]["template"], {VALUES_HASH: digest})
    return {**deployment, "spec": {**deployment["spec"], "template": template}}


def _digest(salt: str, values: list[dict[str, Any]]) -> str:
    return hmac.new(salt.encode(), json.dumps(values, sort_keys=True).encode(), hashlib.sha256).hexdigest()[:32]
