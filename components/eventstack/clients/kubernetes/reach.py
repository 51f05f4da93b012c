"""A component's plan together with the way to what it deployed, for a command that runs outside Pulumi."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from eventstack.clients.kubernetes.access import cluster_from, reveal
from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.model.opaque import Opaque, evaluate
from eventstack.model.plan import CLUSTER, COMPONENT, ENVIRONMENT, OWNER, Plan
from eventstack.model.problems import EventstackError
from eventstack.model.sensitive import FromConfig, Reference, followable


@dataclass(frozen=True)
class LiveComponent:
    plan: Plan
    environment: str
    """The mark of its streams: the Pulumi organization, project and stack."""
    cluster_settings: Callable[[], Mapping[str, Any]]
    config_secret: Callable[[FromConfig], str] | None = None
    """None where the plan comes from the state, and so has every value in it."""

    @property
    def is_from_state(self) -> bool:
        return self.config_secret is None

    @property
    def title(self) -> str:
        return f"{self.plan.component_kind}/{self.plan.name}"

    @property
    def owner(self) -> str:
        """The mark of its Kubernetes objects."""
        return f"{self.environment}/{self.title}"

    @property
    def cluster(self) -> Cluster:
        return cluster_from(self.cluster_settings())

    def resolve(self, tree: Any) -> Any:
        """A part of the plan as a handler would get it. It may hold secrets."""
        return evaluate(tree, self._value)

    def _value(self, leaf: Opaque) -> Any:
        if leaf == CLUSTER:
            return self.cluster_settings()
        if isinstance(leaf, FromConfig) and self.config_secret:
            return self.config_secret(leaf)
        if isinstance(leaf, Reference):
            return reveal(followable(leaf, self.plan.outputs.get("namespace")), self.cluster_settings())
        names: Mapping[Opaque, str] = {ENVIRONMENT: self.environment, COMPONENT: self.title, OWNER: self.owner}
        if leaf not in names:
            raise EventstackError(f"only Pulumi knows the value <{leaf.label}>. Pass `--deployed`.")
        return names[leaf]
