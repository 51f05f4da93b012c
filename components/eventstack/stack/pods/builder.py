"""Containers and pod templates, for services and Jobs alike."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from eventstack.model.kubernetes.manifests import non_empty
from eventstack.model.kubernetes.names import MANAGED_BY, fit_name
from eventstack.model.merge import merge, without_nulls
from eventstack.model.problems import Findings, choose_from
from eventstack.stack.database import postgres
from eventstack.stack.definition import Catalog, ContainerContext, Module, Service, Stack
from eventstack.stack.modules.images import Image, mirrored, split_image
from eventstack.stack.modules.inheritance import inherit
from eventstack.stack.pods.data import DataObjects, Holders, Json, data_volumes, file_volumes, mounted
from eventstack.stack.pods.probes import probes, uses_own_port
from eventstack.stack.pods.variables import BUILT_IN_GROUPS, collect_variables, env_entry, env_from_entry, uses_broker
from eventstack.stack.spec.module import JobSpec
from eventstack.stack.spec.pods import PodSettings, Program, Sidecar
from eventstack.stack.spec.service import ServiceSpec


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


# Many images name no user, and the kubelet refuses those under `runAsNonRoot` unless the pod names one.
_USER = 65532
FIXED_USER = {"runAsUser": _USER, "runAsGroup": _USER, "fsGroup": _USER}
POD_SECURITY = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
CONTAINER_SECURITY = {
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
}


@dataclass(frozen=True)
class Containers:
    """What one service or Job brings to a pod."""

    main: Json
    init: list[Json]
    volumes: list[Json]
    settings: PodSettings
    sidecars: list[SidecarPart]


@dataclass(frozen=True)
class PodBuilder:
    stack: Stack
    modules: Mapping[str, Module]
    catalogs: Mapping[str, Catalog]
    data: DataObjects

    def for_service(self, module: Module, service: Service, findings: Findings) -> Containers:
        spec, light = service.spec, self.stack.spec.light
        holders = [(module.name, module.spec), (service.name, spec)]
        volumes, mounts = self._volumes(module, service.key, spec, holders)
        context = ContainerContext(self.stack, self.modules, module, service, spec, is_main=True)
        name = service.name if light else spec.container_name or service.name
        main = self._container(name, service.key, spec, context, mounts, findings) | probes(spec, service.port)
        ports: list[Json] = [{"name": "http", "containerPort": service.port}] if service.port else []
        ports += (
            {"name": key, "containerPort": extra.port, "protocol": extra.protocol}
            for key, extra in sorted(spec.ports.items())
        )
        # A port's name must be unique in the pod, which all services share in light mode.
        main |= non_empty(ports=[without_nulls(port | {"name": None}) for port in ports] if light else ports)
        if spec.http and spec.drain_seconds:
            main["lifecycle"] = {"preStop": {"sleep": {"seconds": spec.drain_seconds}}}
        init = []
        for index, declared in enumerate(spec.init_containers):
            own = fit_name(service.name, declared.name) if light and declared.name else declared.name
            name = own or fit_name("init", service.name, *([str(index + 1)] if index else []))
            settings = inherit(declared, spec).model_copy(update={"image": declared.image or spec.image})
            context = ContainerContext(self.stack, self.modules, module, service, settings, is_main=False)
            at = findings.at("initContainers", index)
            init.append(self._container(name, f"{service.key}.{name}", settings, context, mounts, at))
        sidecars = self._sidecars(module, service, service.key, spec, holders, findings)
        check_container_names([main, *init], sidecars, findings)
        return Containers(main, init, volumes, self._with_account(module, spec), sidecars)

    def for_job(
        self, module: Module, step: str, name: str, spec: JobSpec, findings: Findings, *, shares_data: bool = True
    ) -> Containers:
        """Without `shares_data`, the module's volumes, configs and secrets reach only the sidecars."""
        holders = [(module.name, module.spec)]
        own = spec if shares_data else spec.model_copy(update={"volumes": (), "volume_mounts": (), "env_from": ()})
        volumes, mounts = self._volumes(module, step, own, holders if shares_data else [])
        context = ContainerContext(self.stack, self.modules, module, None, own, is_main=False)
        main = self._container(name, step, own, context, mounts, findings)
        # This puts the end of the log in the pod's status, where a failure is read from.
        main["terminationMessagePolicy"] = "FallbackToLogsOnError"
        sidecars = self._sidecars(module, None, step, spec, holders, findings)
        check_container_names([main], sidecars, findings)
        return Containers(main, [], volumes, self._with_account(module, spec), sidecars)

    def template(self, parts: Sequence[Containers], settings: PodSettings, labels: Mapping[str, str]) -> Json:
        """`labels` must select exactly these pods."""
        spread = [
            {"labelSelector": {"matchLabels": dict(labels)}} | one for one in settings.topology_spread_constraints
        ]
        sidecars = distinct([sidecar for part in parts for sidecar in part.sidecars])
        volumes = [volume for part in parts for volume in part.volumes]
        for volume in (volume for sidecar in sidecars for volume in sidecar.volumes):
            if all(volume["name"] != other["name"] for other in volumes):
                volumes.append(volume)
        security = POD_SECURITY if self.stack.spec.open_shift else POD_SECURITY | FIXED_USER
        spec = non_empty(
            initContainers=[*(each.container for each in sidecars), *(one for part in parts for one in part.init)],
            containers=sorted((part.main for part in parts), key=lambda container: container["name"]),
            volumes=sorted(volumes, key=lambda volume: volume["name"]),
            securityContext=without_nulls(merge(security, settings.pod_security_context)),
            serviceAccountName=settings.service_account_name,
            imagePullSecrets=[{"name": name} for name in self.stack.spec.images.pull_secrets],
            nodeSelector=settings.node_selector,
            tolerations=list(settings.tolerations),
            affinity=without_nulls(settings.affinity),
            topologySpreadConstraints=spread,
            priorityClassName=settings.priority_class_name,
            terminationGracePeriodSeconds=settings.termination_grace_period_seconds,
            # With them, a Service named `postgres` would set POSTGRES_PORT, and the like, to a URL.
            enableServiceLinks=settings.enable_service_links,
        )
        metadata = non_empty(labels={**settings.labels, **labels, **MANAGED_BY}, annotations=settings.pod_annotations)
        return {"metadata": metadata, "spec": spec}

    def image(self, module: Module, own: str | None) -> Image:
        image = split_image(own or module.spec.image or "")
        if own is None and not image.digest:
            image = image._replace(digest=module.spec.digest or (module.spec.version or "").partition("@")[2])
        if not image.tag and not split_image(own or module.spec.image or "").digest:
            image = image._replace(tag=module.version)
        return mirrored(image, self.stack.spec.images.mirrors)

    def _sidecars(
        self,
        module: Module,
        service: Service | None,
        user: str,
        host: ServiceSpec | JobSpec,
        holders: Holders,
        findings: Findings,
    ) -> list[SidecarPart]:
        offered = {each.key: each.manifest for each in data_volumes(holders)}
        offered |= {volume["name"]: volume for volume in host.volumes}
        parts = []
        for key, declared in sorted(host.sidecars.items()):
            place = findings.at("sidecars", key)
            spec, asked = sidecar_settings(declared, host, offered, place)
            context = ContainerContext(self.stack, self.modules, module, service, spec, is_main=False)
            # With a group of variables come the certificates that they point to.
            has_groups = any(spec.groups.values())
            volumes, mounts = mounted([*file_volumes(self.data, module, user, spec)] if has_groups else [], spec)
            container = self._container(self._volume_name(context, key), f"{user}.{key}", spec, context, mounts, place)
            named = [volume | {"name": self._volume_name(context, volume["name"])} for volume in (*volumes, *asked)]
            recipe = (key, declared, container["image"], asked, has_groups and module.name)
            parts.append(SidecarPart(container | sidecar_fields(spec), named, recipe))
        return parts

    def _container(
        self, name: str, user: str, spec: Program, context: ContainerContext, mounts: list[Json], findings: Findings
    ) -> Json:
        image = self.image(context.module, spec.image)
        variables = collect_variables(context, self.catalogs, findings)
        env = [
            env_entry(variable, value, lambda key, kept: self.data.keep(context.module.name, f"{user}.{key}", kept))
            for variable, value in variables.items()
        ]
        own_mounts = [mount | {"name": self._volume_name(context, mount["name"])} for mount in spec.volume_mounts]
        taken = {mount.get("mountPath") for mount in own_mounts}
        shared = [mount | {"name": self._volume_name(context, mount["name"])} for mount in mounts]
        return non_empty(
            name=name,
            image=image.reference,
            imagePullPolicy=spec.image_pull_policy or image.pull_policy,
            command=list(spec.command),
            args=list(spec.args),
            env=env,
            envFrom=list(map(env_from_entry, spec.env_from)),
            resources=non_empty(**without_nulls(spec.resources)),
            securityContext=without_nulls(merge(CONTAINER_SECURITY, spec.security_context)),
            volumeMounts=[mount for mount in shared if mount["mountPath"] not in taken] + own_mounts,
        )

    def _volume_name(self, context: ContainerContext, name: str) -> str:
        return fit_name(context.service.name, name) if self.stack.spec.light and context.service else name

    def _volumes(self, module: Module, user: str, spec: PodSettings, holders: Holders) -> tuple[list[Json], list[Json]]:
        volumes, mounts = mounted([*data_volumes(holders), *file_volumes(self.data, module, user, spec)], spec)
        volumes += spec.volumes
        if self.stack.spec.light and isinstance(spec, ServiceSpec):
            volumes = [volume | {"name": fit_name(holders[-1][0], volume["name"])} for volume in volumes]
        return volumes, mounts

    def _with_account(self, module: Module, spec: PodSettings) -> PodSettings:
        server, broker = postgres.server_of(self.stack, module), self.stack.broker
        needs_aws = (server and server.aws_iam) or (broker and broker.scheme == "kafka" and uses_broker(module))
        if spec.service_account_name or not needs_aws:
            return spec
        return spec.model_copy(update={"service_account_name": self.stack.spec.aws_service_account})
