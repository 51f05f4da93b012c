"""The steps of a plan. Each names, by key, the steps that it comes after."""

from dataclasses import dataclass

from eventstack.core.opaque import Value
from eventstack.kube.manifests import Manifest

NAMESPACE = "namespace"
BROKER = "broker"


@dataclass(frozen=True)
class Apply:
    manifest: Manifest
    after: tuple[str, ...] = ()
    timeout: int | None = None

    @property
    def key(self) -> str:
        return object_key(self.manifest)


@dataclass(frozen=True)
class Run:
    """Stops some pods, then runs a Job unless it has run before. With neither, it only keeps its record."""

    module: str | None
    step: str
    job: Manifest | None = None
    once_for: Value | None = None
    """What the Job runs once for, such as a version."""
    stop: str | None = None
    """A label selector for the Deployments to stop."""
    version: str | None = None
    allow_downgrade: bool = True
    on_delete: Manifest | None = None
    timeout: int = 600
    after: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        return f"{self.module}/{self.step}" if self.module else self.step


@dataclass(frozen=True)
class Resume:
    """Brings back the Deployments that a Run stopped."""

    module: str | None
    replicas: dict[str, int | None]
    """The declared count of each."""
    stopped_by: tuple[Run, ...]
    timeout: int
    after: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        return f"{self.module}/resume" if self.module else "resume"


Step = Apply | Run | Resume


def object_key(manifest: Manifest) -> str:
    metadata = manifest["metadata"]
    return f"{manifest['kind']} {metadata['namespace']}/{metadata['name']}"
