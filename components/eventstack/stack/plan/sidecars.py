"""Sidecars: init containers that keep running, so they start first, stop last and let a Job end."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from eventstack.model.kubernetes.manifests import non_empty
from eventstack.model.problems import Findings, choose_from
from eventstack.stack.plan.groups import BUILT_IN_GROUPS
from eventstack.stack.plan.probes import probes, uses_own_port
from eventstack.stack.plan.volumes import Json
from eventstack.stack.spec.pods import Program, Sidecar


@dataclass(frozen=True)
class SidecarPart:
    container: Json
    volumes: list[Json]
    recipe: object
    """Equal for two that would do the same."""


def distinct(sidecars: Sequence[SidecarPart]) -> list[SidecarPart]:
    """In light mode, services that have the same sidecar share one."""
    recipes = [sidecar.recipe for sidecar in sidecars]
    return [sidecar for index, sidecar in enumerate(sidecars) if sidecar.recipe not in recipes[:index]]


def sidecar_settings(
    sidecar: Sidecar, host: Program, offered: Mapping[str, Json], findings: Findings
) -> tuple[Sidecar, list[Json]]:
    """It is another program, so of its host's variables and volumes it gets only what it asks for."""
    mounts, volumes = [], []
    for mount in sidecar.volume_mounts:
        if volume := offered.get(mount["name"]):
            mounts.append(mount | {"name": volume["name"]})
            volumes.append(volume)
        else:
            findings.at("volumeMounts").error(
                f"there is no volume, config or secret `{mount['name']}`", choose_from(mount["name"], offered)
            )
    for key in ("liveness", "readiness", "startup"):
        if uses_own_port(getattr(sidecar, key)) and not sidecar.ports:
            findings.at(key).error("this probe needs a port", "Add one to the sidecar's `ports`.")
    settings = {
        "image": sidecar.image or host.image,
        "image_pull_policy": sidecar.image_pull_policy or host.image_pull_policy,
        "groups": dict.fromkeys(BUILT_IN_GROUPS, False) | sidecar.groups,
        "volume_mounts": tuple(mounts),
    }
    return sidecar.model_copy(update=settings), volumes


def sidecar_fields(sidecar: Sidecar) -> Json:
    ports = [sidecar.ports[name] for name in sorted(sidecar.ports)]
    listed = [{"containerPort": each.port, "protocol": each.protocol} for each in ports]
    return non_empty(restartPolicy="Always", ports=listed) | probes(sidecar, ports[0].port if ports else None)


def check_container_names(others: Iterable[Json], sidecars: Iterable[SidecarPart], findings: Findings) -> None:
    for name in {each["name"] for each in others} & {each.container["name"] for each in sidecars}:
        findings.at("sidecars").error(f"another container of the pod is named `{name}`", "Rename the sidecar.")
