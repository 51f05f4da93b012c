"""Plans a service with `storage`: its StatefulSet and its claims.

The claims are planned under the names that the StatefulSet would give them, and exist before it does. So they grow in
place, outlive it, and are guarded like any other claim.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from eventstack.model.differences import dig
from eventstack.model.kubernetes import names
from eventstack.model.kubernetes.manifests import Manifest, non_empty
from eventstack.model.kubernetes.names import NAME_LABEL, STATEFUL, fit_name
from eventstack.model.kubernetes.workloads import RETENTION_POLICY
from eventstack.model.plan import OWNER
from eventstack.model.problems import Findings
from eventstack.objects.workload import MOST_PODS_WITH_CLAIMS
from eventstack.stack.definition import Module, Service, Stack
from eventstack.stack.objects import stack_labels, stack_object
from eventstack.stack.spec.service import Storage

_LONGEST_NAME = 52  # its pods get a label of this name and eleven more characters


def headless_name(service: Service) -> str:
    return fit_name(service.workload, "headless")


def as_stateful_set(stack: Stack, service: Service, deployment: Manifest) -> Manifest:
    storage, template = service.spec.storage, deployment["spec"]["template"]
    volumes = [volume for volume in template["spec"].get("volumes", ()) if volume["name"] not in storage]
    pod = {key: value for key, value in template["spec"].items() if key != "volumes"} | non_empty(volumes=volumes)
    # A claim that a manual scale brings about has our mark too.
    template_metadata = {"labels": _labels(stack, service) | names.MANAGED_BY, "annotations": {names.OWNER: OWNER}}
    spec = {
        "replicas": _replicas(service),
        "selector": deployment["spec"]["selector"],
        "serviceName": headless_name(service),
        **({"ordinals": {"start": first}} if (first := service.spec.ordinals.start) else {}),
        # With `OrderedReady`, a pod that never gets ready would hold up the very change that mends it.
        "podManagementPolicy": "Parallel",
        "template": template | {"spec": pod},
        "volumeClaimTemplates": [
            {"metadata": {"name": key, **template_metadata}, "spec": _claim_spec(storage[key])}
            for key in sorted(storage)
        ],
    }
    metadata = deployment["metadata"] | {"labels": deployment["metadata"]["labels"] | {STATEFUL: "true"}}
    return deployment | {"kind": "StatefulSet", "metadata": metadata, "spec": spec}


def plan_claims(stack: Stack, modules: Mapping[str, Module]) -> Iterator[Manifest]:
    """A disabled module keeps its claims, but one that was never opted into gets none."""
    for module in modules.values():
        if not (module.declared.enabled or module.declared.spec.disabled):
            continue
        for service in module.services:
            first = service.spec.ordinals.start
            for key, storage in sorted(service.spec.storage.items()):
                count = max(_replicas(service), storage.claims)
                if count > MOST_PODS_WITH_CLAIMS:
                    service.findings.at("replicas").error(
                        f"with `storage` each pod has its own claims, so there are at most {MOST_PODS_WITH_CLAIMS:,}",
                        "Lower it.",
                    )
                    break
                for ordinal in range(first, first + count):
                    yield stack_object(
                        stack,
                        "v1",
                        "PersistentVolumeClaim",
                        f"{key}-{service.workload}-{ordinal}",
                        labels={**service.spec.selector, **service.spec.labels, **_labels(stack, service)},
                        annotations=storage.annotations,
                        spec=_claim_spec(storage),
                    )


def with_spare_claims_kept(manifest: Manifest, service: Service) -> Manifest:
    """Takes the patched workload. Kubernetes would delete a planned claim that has no pod, and `up` make it anew."""
    storage, replicas = service.spec.storage.values(), dig(manifest, "spec", "replicas")
    if dig(manifest, "spec", RETENTION_POLICY, "whenScaled") != "Delete" or not (storage and isinstance(replicas, int)):
        return manifest
    if max(_replicas(service), *(each.claims for each in storage)) <= replicas:
        return manifest
    service.findings.at("storage").warn(
        "while it keeps more claims than it has pods, `whenScaled: Delete` is not applied",
        "Remove that from the patch: `up` deletes spare claims by itself.",
    )
    policy = manifest["spec"][RETENTION_POLICY] | {"whenScaled": "Retain"}
    return manifest | {"spec": manifest["spec"] | {RETENTION_POLICY: policy}}


def check_storage(stack: Stack, service: Service, findings: Findings) -> None:
    spec, place = service.spec, findings.at("storage")
    if stack.spec.light:
        place.error(
            "in light mode all services share one pod, which has no claims",
            "Turn `light` off, or set `storage: null` here and mount an `emptyDir` from `volumes`.",
        )
    if len(service.workload) > _LONGEST_NAME:
        place.error(f"a StatefulSet's name has at most {_LONGEST_NAME} characters", "Shorten the service's name.")
    if spec.autoscaler:
        findings.at("autoscaler").error("the claims of `storage` need a fixed count", "Use `replicas`.")
    if spec.strategy == "Recreate" and _replicas(service) > 1:
        findings.at("strategy").error("a StatefulSet replaces its pods one by one", "Remove this key.")
    paths: dict[str, str] = {}
    for key, storage in sorted(spec.storage.items()):
        if (other := paths.setdefault(storage.mount_path, key)) != key:
            place.at(key, "mountPath").error(f"`{other}` is mounted there too", "Change one.")
        if storage.size[-1] == "m" or (storage.size.isdecimal() and int(storage.size) < 2**20):
            place.at(key, "size").error(
                f"{storage.size} is not even a megabyte", "Give it a unit, such as `Gi` or `Mi`."
            )
    for volume in spec.volumes:
        if volume["name"] in spec.storage:
            place.at(volume["name"]).error("one of `volumes` has this name too", "Rename that one.")


def _replicas(service: Service) -> int:
    return 1 if service.spec.replicas is None else service.spec.replicas


def _labels(stack: Stack, service: Service) -> dict[str, str]:
    return {NAME_LABEL: service.workload, **stack_labels(stack, service.module)}


def _claim_spec(storage: Storage) -> dict[str, Any]:
    return non_empty(
        accessModes=list(storage.access_modes),
        storageClassName=storage.storage_class_name,
        resources={"requests": {"storage": storage.size}},
    )
