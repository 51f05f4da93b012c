"""Containers and pod templates, for services and Jobs alike."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from eventstack.core.merge import merge, without_nulls
from eventstack.core.opaque import Value
from eventstack.core.problems import Findings
from eventstack.kube.manifests import present
from eventstack.kube.names import MANAGED_BY, fit_name
from eventstack.stack.definition import Catalog, ContainerContext, Module, Service, Stack
from eventstack.stack.plan import postgres
from eventstack.stack.plan.data import DataObjects, declared_data
from eventstack.stack.plan.groups import uses_broker
from eventstack.stack.plan.images import Image, mirrored, split_image
from eventstack.stack.plan.inheritance import inherit
from eventstack.stack.plan.probes import probes
from eventstack.stack.plan.variables import collect_variables, env_entry
from eventstack.stack.spec.module import JobSpec
from eventstack.stack.spec.pods import PodSettings, Program
from eventstack.stack.spec.service import ConfigSpec, ServiceSpec

Json = dict[str, Any]

# Many images name no user, and the kubelet refuses those under `runAsNonRoot` unless the pod names one.
_USER = 65532
_POD_SECURITY = {
    "runAsNonRoot": True,
    "runAsUser": _USER,
    "runAsGroup": _USER,
    "fsGroup": _USER,
    "seccompProfile": {"type": "RuntimeDefault"},
}
_CONTAINER_SECURITY = {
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


@dataclass(frozen=True)
class PodBuilder:
    stack: Stack
    modules: Mapping[str, Module]
    catalogs: Mapping[str, Catalog]
    data: DataObjects

    def for_service(self, module: Module, service: Service, findings: Findings) -> Containers:
        spec, light = service.spec, self.stack.spec.light
        volumes, mounts = self._volumes(module, service.key, spec, [(module.name, module.spec), (service.name, spec)])
        context = ContainerContext(self.stack, self.modules, module, service, spec, is_main=True)
        name = service.name if light else spec.container_name or service.name
        main = self._container(name, service.key, spec, context, mounts, findings) | probes(service)
        ports: list[Json] = [{"name": "http", "containerPort": service.port}] if service.port else []
        ports += (
            {"name": key, "containerPort": extra.port, "protocol": extra.protocol}
            for key, extra in sorted(spec.ports.items())
        )
        # A port's name must be unique in the pod, which all services share in light mode.
        main |= present(ports=[without_nulls(port | {"name": None}) for port in ports] if light else ports)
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
        return Containers(main, init, volumes, self._with_account(module, spec))

    def for_job(
        self, module: Module, step: str, name: str, spec: JobSpec, findings: Findings, *, shares_data: bool = True
    ) -> Containers:
        holders = [(module.name, module.spec)] if shares_data else []
        volumes, mounts = self._volumes(module, step, spec, holders)
        context = ContainerContext(self.stack, self.modules, module, None, spec, is_main=False)
        main = self._container(name, step, spec, context, mounts, findings)
        # This puts the end of the log in the pod's status, where a failure is read from.
        main["terminationMessagePolicy"] = "FallbackToLogsOnError"
        return Containers(main, [], volumes, self._with_account(module, spec))

    def template(self, parts: Sequence[Containers], settings: PodSettings, labels: Mapping[str, str]) -> Json:
        """`labels` must select exactly these pods."""
        spread = [
            {"labelSelector": {"matchLabels": dict(labels)}} | one for one in settings.topology_spread_constraints
        ]
        spec = present(
            initContainers=[container for part in parts for container in part.init],
            containers=sorted((part.main for part in parts), key=lambda container: container["name"]),
            volumes=sorted((volume for part in parts for volume in part.volumes), key=lambda volume: volume["name"]),
            securityContext=without_nulls(merge(_POD_SECURITY, settings.pod_security_context)),
            serviceAccountName=settings.service_account_name,
            imagePullSecrets=[{"name": name} for name in self.stack.spec.images.pull_secrets],
            nodeSelector=settings.node_selector,
            tolerations=list(settings.tolerations),
            affinity=without_nulls(settings.affinity),
            topologySpreadConstraints=spread,
            priorityClassName=settings.priority_class_name,
            terminationGracePeriodSeconds=settings.termination_grace_period_seconds,
            # Otherwise a Service named `postgres` would set POSTGRES_PORT, and the like, to a URL.
            enableServiceLinks=False,
        )
        metadata = present(labels={**settings.labels, **labels, **MANAGED_BY}, annotations=settings.pod_annotations)
        return {"metadata": metadata, "spec": spec}

    def image(self, module: Module, own: str | None) -> Image:
        image = split_image(own or module.spec.image or "")
        if own is None and not image.digest:
            image = image._replace(digest=module.spec.digest or (module.spec.version or "").partition("@")[2])
        if not image.tag and not split_image(own or module.spec.image or "").digest:
            image = image._replace(tag=module.version)
        return mirrored(image, self.stack.spec.images.mirrors)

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
        return present(
            name=name,
            image=image.reference,
            imagePullPolicy=spec.image_pull_policy or image.pull_policy,
            command=list(spec.command),
            args=list(spec.args),
            env=env,
            resources=present(**without_nulls(spec.resources)),
            securityContext=without_nulls(merge(_CONTAINER_SECURITY, spec.security_context)),
            volumeMounts=[mount for mount in shared if mount["mountPath"] not in taken] + own_mounts,
        )

    def _volume_name(self, context: ContainerContext, name: str) -> str:
        return fit_name(context.service.name, name) if self.stack.spec.light and context.service else name

    def _volumes(
        self, module: Module, user: str, spec: PodSettings, holders: Sequence[tuple[str, ServiceSpec]]
    ) -> tuple[list[Json], list[Json]]:
        sources: dict[str, tuple[str, Json]] = {}
        for owner, holder in holders:
            for key, name, data in declared_data(owner, holder):
                is_config = isinstance(data, ConfigSpec)
                folder = "config" if is_config else "secret"
                source: Json = {"configMap": {"name": name}} if is_config else {"secret": {"secretName": name}}
                if data.mount or data.mount_path:
                    sources[fit_name(folder, key)] = (data.mount_path or f"/{folder}/{key}", source)
        for folder, files in self._files(module, spec).items():
            kept = {
                name: self.data.keep(module.name, f"{user}.{fit_name(folder, name)}", files[name]) for name in files
            }
            items = [{"name": at.secret, "items": [{"key": at.key, "path": name}]} for name, at in kept.items()]
            source = {"projected": {"sources": [{"secret": item} for item in items]}}
            sources[fit_name(*folder.strip("/").split("/"))] = (folder, source)
        mounts: list[Json] = [
            {"name": name, "mountPath": path, "readOnly": True} for name, (path, _) in sources.items()
        ]
        volumes = [{"name": name, **source} for name, (_, source) in sources.items()]
        if spec.security_context.get("readOnlyRootFilesystem", True):
            mounts.append({"name": "eventstack-tmp", "mountPath": "/tmp"})
            volumes.append({"name": "eventstack-tmp", "emptyDir": {}})
        volumes += spec.volumes
        if self.stack.spec.light and isinstance(spec, ServiceSpec):
            volumes = [volume | {"name": fit_name(holders[-1][0], volume["name"])} for volume in volumes]
        return volumes, mounts

    def _files(self, module: Module, spec: PodSettings) -> dict[str, dict[str, Value]]:
        """The certificates and credentials that variables point to, by folder."""
        files: dict[str, Value] = {}
        if (server := postgres.server_of(self.stack, module)) and server.ca:
            files[postgres.CA_FILE] = server.ca
        if self.stack.broker and uses_broker(module) and spec.groups.get("broker", True):
            files |= self.stack.broker.files
        folders: dict[str, dict[str, Value]] = {}
        for path in sorted(files):
            folders.setdefault(posixpath.dirname(path), {})[posixpath.basename(path)] = files[path]
        return folders

    def _with_account(self, module: Module, spec: PodSettings) -> PodSettings:
        server, broker = postgres.server_of(self.stack, module), self.stack.broker
        needs_aws = (server and server.aws_iam) or (broker and broker.scheme == "kafka" and uses_broker(module))
        if spec.service_account_name or not needs_aws:
            return spec
        return spec.model_copy(update={"service_account_name": self.stack.spec.aws_service_account})
