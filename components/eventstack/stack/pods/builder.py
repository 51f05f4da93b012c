"""Builds containers and pod templates, for services and Jobs alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from eventstack.model.differences import dig
from eventstack.model.kubernetes.manifests import non_empty
from eventstack.model.kubernetes.names import MANAGED_BY, fit_name
from eventstack.model.merge import merge, without_nulls
from eventstack.model.problems import Findings, choose_from
from eventstack.stack.database import postgres
from eventstack.stack.definition import ContainerContext, Module, Service, Stack
from eventstack.stack.modules.images import Image, mirrored, split_image
from eventstack.stack.pods.data import DataObjects, DataOwners, Json, credential_volumes, data_volumes, mount_volumes
from eventstack.stack.pods.variables import BUILT_IN_GROUPS, collect_variables, env_entry, env_from_entry
from eventstack.stack.spec.module import JobSpec, ModuleSpec
from eventstack.stack.spec.pods import PodSettings, Program, Sidecar, inherit, probe_path, uses_own_port
from eventstack.stack.spec.service import ServiceSpec

# Many images name no user, and the kubelet refuses those under `runAsNonRoot` unless the pod names one.
_USER = 65532
FIXED_USER = {"runAsUser": _USER, "runAsGroup": _USER, "fsGroup": _USER}
POD_SECURITY = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
CONTAINER_SECURITY = {
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
}
_PROBE_TIMING = {"initialDelaySeconds": 1, "periodSeconds": 2, "timeoutSeconds": 30, "failureThreshold": 20}
_STARTUP_SECONDS = 600
_NOTHING_TO_INHERIT = {
    "env": {},
    "env_from": (),
    "groups": dict.fromkeys(BUILT_IN_GROUPS, False),
    "resources": {},
    "volume_mounts": (),
}


@dataclass(frozen=True)
class SidecarPart:
    """A sidecar is an init container that keeps running, so it starts first, stops last and lets a Job end."""

    container: Json
    volumes: list[Json]
    identity: object
    """It is equal for two sidecars that would do the same."""


@dataclass(frozen=True)
class PodPart:
    """Holds what one service or Job brings to a pod. In light mode a pod has several."""

    main: Json
    init: list[Json]
    sidecars: list[SidecarPart]
    volumes: list[Json]
    settings: PodSettings


def distinct_sidecars(parts: Sequence[PodPart]) -> list[SidecarPart]:
    """In light mode, services that have the same sidecar share one."""
    sidecars = [sidecar for part in parts for sidecar in part.sidecars]
    identities = [sidecar.identity for sidecar in sidecars]
    return [sidecar for index, sidecar in enumerate(sidecars) if sidecar.identity not in identities[:index]]


@dataclass(frozen=True)
class PodBuilder:
    """A `prefix` in its methods begins the keys under which a container's sensitive values are stored."""

    stack: Stack
    modules: Mapping[str, Module]
    data: DataObjects

    def for_service(self, service: Service) -> PodPart:
        module, spec, findings = self.modules[service.module], service.spec, service.findings
        light = self.stack.spec.light
        context = ContainerContext(self.stack, self.modules, module, service, spec, is_main=True)
        owners = [(module.name, module.spec), (service.name, spec)]
        volumes, mounts = self._volumes(context, service.key, spec, owners)
        name = service.name if light else spec.container_name or service.name
        main = self._container(context, service.key, name, spec, mounts, findings) | _probes(spec, service.port)
        port_name = spec.http.port_name if spec.http else "http"
        ports: list[Json] = [{"name": port_name, "containerPort": service.port}] if service.port else []
        for key, extra in sorted(spec.ports.items()):
            ports.append({"name": key, "containerPort": extra.port, "protocol": extra.protocol})
        # A port's name must be unique in the pod, which all services share in light mode.
        main |= non_empty(ports=[without_nulls(port | {"name": None}) for port in ports] if light else ports)
        if spec.http and spec.drain_seconds:
            main["lifecycle"] = {"preStop": {"sleep": {"seconds": spec.drain_seconds}}}
        init = []
        for index, declared in enumerate(spec.init_containers):
            written = fit_name(service.name, declared.name) if light and declared.name else declared.name
            name = written or fit_name("init", service.name, *([str(index + 1)] if index else []))
            parent = spec if declared.inherit else spec.model_copy(update=_NOTHING_TO_INHERIT)
            settings = inherit(declared, parent).model_copy(update={"image": declared.image or spec.image})
            shared = [mount for mount in mounts if declared.inherit or mount["mountPath"] == "/tmp"]
            own = ContainerContext(self.stack, self.modules, module, service, settings, is_main=False)
            place = findings.at("initContainers", index)
            init.append(self._container(own, f"{service.key}.{name}", name, settings, shared, place))
        sidecars = self._sidecars(context, service.key, spec, owners, [main, *init], findings)
        return PodPart(main, init, sidecars, volumes, self._with_account(module, spec))

    def for_job(
        self, module: Module, step: str, name: str, spec: JobSpec, findings: Findings, *, shares_data: bool = True
    ) -> PodPart:
        """Without `shares_data`, the module's volumes, configs and secrets reach only the sidecars."""
        owners = [(module.name, module.spec)]
        own = spec if shares_data else spec.model_copy(update={"volumes": (), "volume_mounts": (), "env_from": ()})
        context = ContainerContext(self.stack, self.modules, module, None, own, is_main=False)
        volumes, mounts = self._volumes(context, step, own, owners if shares_data else [])
        main = self._container(context, step, name, own, mounts, findings)
        # This puts the end of the log in the pod's status, where a failure is read from.
        main["terminationMessagePolicy"] = "FallbackToLogsOnError"
        sidecars = self._sidecars(context, step, spec, owners, [main], findings)
        return PodPart(main, [], sidecars, volumes, self._with_account(module, spec))

    def template(self, parts: Sequence[PodPart], settings: PodSettings, labels: Mapping[str, str]) -> Json:
        """`labels` must select exactly these pods."""
        spread = [
            {"labelSelector": {"matchLabels": dict(labels)}} | one for one in settings.topology_spread_constraints
        ]
        sidecars = distinct_sidecars(parts)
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
            automountServiceAccountToken=settings.automount_service_account_token,
            imagePullSecrets=[{"name": name} for name in self.stack.spec.images.pull_secrets],
            nodeSelector=settings.node_selector,
            tolerations=list(settings.tolerations),
            affinity=without_nulls(settings.affinity),
            topologySpreadConstraints=spread,
            priorityClassName=settings.priority_class_name,
            terminationGracePeriodSeconds=settings.termination_grace_period_seconds,
            # With service links, a Service named `postgres` would set POSTGRES_PORT, and the like, to a URL.
            enableServiceLinks=settings.enable_service_links,
        )
        metadata = non_empty(labels={**settings.labels, **labels, **MANAGED_BY}, annotations=settings.pod_annotations)
        return {"metadata": metadata, "spec": spec}

    def image(self, module: Module, own: str | None = None) -> Image:
        """An image without a tag or digest gets the module's version. The module's digest pins only its own image."""
        image = split_image(own or module.spec.image or "")
        if not (image.tag or image.digest):
            image = image._replace(tag=module.version)
        if own is None and not image.digest:
            image = image._replace(digest=module.spec.digest or (module.spec.version or "").partition("@")[2])
        return mirrored(image, self.stack.spec.images.mirrors)

    def _sidecars(
        self,
        host_context: ContainerContext,
        prefix: str,
        host: ServiceSpec | JobSpec,
        owners: DataOwners,
        others: Sequence[Json],
        findings: Findings,
    ) -> list[SidecarPart]:
        module, parts = host_context.module, []
        offered = {each.key: each.manifest for each in data_volumes(owners)}
        offered |= {volume["name"]: volume for volume in host.volumes}
        for key, declared in sorted(host.sidecars.items()):
            place = findings.at("sidecars", key)
            spec, requested = _sidecar_settings(declared, host, offered, place)
            context = ContainerContext(self.stack, self.modules, module, host_context.service, spec, is_main=False)
            # A group of variables brings along the certificates that they point to.
            has_groups = any(spec.groups.values())
            credentials = credential_volumes(self.data, module, prefix, spec) if has_groups else []
            volumes, mounts = mount_volumes(credentials, spec)
            name = self._name_in_pod(context, key)
            container = self._container(context, f"{prefix}.{key}", name, spec, mounts, place)
            ports = [{"containerPort": one.port, "protocol": one.protocol} for _, one in sorted(spec.ports.items())]
            container |= non_empty(restartPolicy="Always", ports=ports)
            container |= _probes(spec, spec.ports[min(spec.ports)].port if ports else None)
            identity = (key, declared, container["image"], requested, has_groups and module.name)
            parts.append(SidecarPart(container, self._named_in_pod(context, volumes + requested), identity))
        for name in {each["name"] for each in others} & {each.container["name"] for each in parts}:
            findings.at("sidecars").error(f"another container of the pod is named `{name}`", "Rename the sidecar.")
        return parts

    def _container(
        self, context: ContainerContext, prefix: str, name: str, spec: Program, mounts: list[Json], findings: Findings
    ) -> Json:
        module = context.module
        image = self.image(module, spec.image)
        env = [
            env_entry(variable, value, lambda key, secret: self.data.store(module.name, f"{prefix}.{key}", secret))
            for variable, value in collect_variables(context, findings).items()
        ]
        taken = {mount.get("mountPath") for mount in spec.volume_mounts}
        all_mounts = [*(mount for mount in mounts if mount["mountPath"] not in taken), *spec.volume_mounts]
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
            volumeMounts=self._named_in_pod(context, all_mounts),
        )

    def _volumes(
        self, context: ContainerContext, prefix: str, spec: PodSettings, owners: DataOwners
    ) -> tuple[list[Json], list[Json]]:
        offered = [*data_volumes(owners), *credential_volumes(self.data, context.module, prefix, spec)]
        volumes, mounts = mount_volumes(offered, spec)
        return self._named_in_pod(context, [*volumes, *spec.volumes]), mounts

    def _name_in_pod(self, context: ContainerContext, name: str) -> str:
        """In light mode all services share a pod, so each puts its name before those of its volumes and sidecars."""
        return fit_name(context.service.name, name) if self.stack.spec.light and context.service else name

    def _named_in_pod(self, context: ContainerContext, items: Sequence[Json]) -> list[Json]:
        return [item | {"name": self._name_in_pod(context, item["name"])} for item in items]

    def _with_account(self, module: Module, spec: PodSettings) -> PodSettings:
        server, broker = postgres.server_of(self.stack, module), self.stack.broker
        broker_needs_aws = broker and broker.supports_aws_iam and module.name in self.stack.messaging
        needs_aws = (server and server.aws_iam) or broker_needs_aws
        if spec.service_account_name or not needs_aws:
            return spec
        return spec.model_copy(update={"service_account_name": self.stack.spec.aws_service_account})


def _sidecar_settings(
    sidecar: Sidecar, host: Program, offered: Mapping[str, Json], findings: Findings
) -> tuple[Sidecar, list[Json]]:
    """A sidecar is another program, so it gets only those variables and volumes of its host that it asks for."""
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


def guesses_http(module: ModuleSpec) -> bool:
    """Tells whether the module names further ports, and nothing says that it serves the port `http` too."""
    if not module.ports or module.model_fields_set & {"services", "http", "port", "listen", "readiness"}:
        return False
    probes = [_probes(module, 0).get(key, {}) for key in ("livenessProbe", "startupProbe")]
    return not any(dig(probe, action, "port") == 0 for probe in probes for action in ("httpGet", "tcpSocket", "grpc"))


def tcp_probe(port: int | None) -> Json:
    return _probe_action("tcp", port) | _PROBE_TIMING


def _probes(spec: ServiceSpec | Sidecar, port: int | None) -> Json:
    """A probe that names no port asks `port`."""
    numbers = {None: port, "http": port} | {name: each.port for name, each in spec.ports.items()}
    declared = {
        "livenessProbe": (spec.liveness, {"terminationGracePeriodSeconds": 10}),
        "readinessProbe": (spec.readiness or ("tcp" if getattr(spec, "http", None) else None), {}),
        "startupProbe": (spec.startup, {"failureThreshold": _STARTUP_SECONDS // _PROBE_TIMING["periodSeconds"]}),
    }
    return {
        key: _probe_action(probe, port) | _PROBE_TIMING | timing
        if isinstance(probe, str)
        else _numbered(probe, numbers)
        for key, (probe, timing) in declared.items()
        if probe and probe != "off"
    }


def _probe_action(probe: str, port: int | None) -> Json:
    if probe == "tcp":
        return {"tcpSocket": {"port": port}}
    if path := probe_path(probe):
        return {"httpGet": {"path": path, "port": port}}
    url = urlsplit(probe)
    request = {
        "scheme": url.scheme.upper(),
        "port": url.port or (443 if url.scheme == "https" else 80),
        "path": (url.path or "/") + (f"?{url.query}" if url.query else ""),
    }
    # The kubelet makes the request, so to it `localhost` would be the node and not the pod.
    is_own_pod = url.hostname in (None, "localhost", "127.0.0.1", "::1")
    return {"httpGet": request if is_own_pod else request | {"host": url.hostname}}


def _numbered(probe: Json, numbers: Mapping[str | None, int | None]) -> Json:
    """Replaces the name of a probe's port by its number, because ports have no names in light mode."""
    numbered = {
        key: action | {"port": numbers.get(action.get("port"), action.get("port"))}
        for key in ("httpGet", "tcpSocket", "grpc")
        if isinstance(action := probe.get(key), dict)
    }
    return probe | numbered
