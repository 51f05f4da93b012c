"""Plans a stack's ConfigMaps and Secrets, the volumes by which pods read them, and the restarts when they change."""

import base64
import hashlib
import hmac
import json
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from eventstack.model.kubernetes.manifests import Manifest, annotated, annotation, non_empty
from eventstack.model.kubernetes.names import fit_name, is_dns_subdomain
from eventstack.model.kubernetes.used_keys import VALUES_HASH, UsedKeys, keys_used_by
from eventstack.model.opaque import Given, Value, derive, opaque_parts
from eventstack.model.problems import Findings
from eventstack.model.sensitive import MAX_FILE_BYTES, FromSecret
from eventstack.stack.database import postgres
from eventstack.stack.database.roles import own_role
from eventstack.stack.definition import Module, Stack
from eventstack.stack.generated import SALT, GeneratedKey, encrypting_annotation, generated_value
from eventstack.stack.objects import encoded, stack_object
from eventstack.stack.spec.module import ModuleSpec
from eventstack.stack.spec.pods import ContainerSettings
from eventstack.stack.spec.service import ConfigSpec, ServiceSpec
from eventstack.stack.spec.values import DATA_KEY, Generate

SOURCE_LABEL = "stacks.formance.cloud/partof-configuration"
_COPY_NAME = "stacks.formance.cloud/referenced-by-name"
_COPY_LABEL = "stack.formance.cloud/copied-secret"

Json = dict[str, Any]
DataOwners = Sequence[tuple[str, ServiceSpec]]
"""A pod gets the configs and secrets of its module and of its service. Each of the two comes with its name."""


def derived_secret_name(module: str | None) -> str:
    return f"{module}-eventstack" if module else "eventstack"


def module_secrets(module: Module) -> Iterator[tuple[str, Mapping[str, Value | Generate]]]:
    """Yields the name and the data of each Secret that the module declares, those of its OAuth clients included."""
    for owner, spec in [(module.name, module.spec), *((each.name, each.spec) for each in module.services)]:
        for key, secret in sorted(spec.secrets.items()):
            yield secret.object_name(owner, key), secret.data
    clients = {service.client.id: service.client for service in module.services if service.client}
    for client in clients.values():
        yield client.secret.secret, {"id": client.id, "secret": client.spec.secret or Generate(generate="uuid")}


@dataclass
class DataObjects:
    """Collects the declared ConfigMaps and Secrets, and the sensitive values that planning the pods turns up."""

    stack: Stack
    generated: dict[str, GeneratedKey] = field(default_factory=dict)
    _declared: list[Manifest] = field(default_factory=list)
    _derived: dict[tuple[str, str | None], dict[str, Value]] = field(default_factory=dict)
    _suffix: str = ""

    def for_administrator(self) -> "DataObjects":
        """Returns a view that stores values in a Secret that the module's own pods do not read."""
        return replace(self, _suffix="-admin")

    def add_module(self, module: Module) -> None:
        """A disabled module gets no object, but its generated values are kept."""
        enabled = module.declared.enabled
        if enabled:
            self._add_configs(module, module.name, module.spec, module.findings)
            for service in module.services:
                self._add_configs(module, service.name, service.spec, module.findings.at("services", service.key))
        for name, data in module_secrets(module):
            values = {key: self._value(f"{name}/{key}", value, enabled) for key, value in data.items()}
            if enabled:
                self._declared.append(self._secret(name, module.name, values))
        if role := own_role(self.stack, module):
            self.generated[role.password_id] = GeneratedKey("password", in_use=enabled)

    def store(self, module: str | None, key: str, value: Value) -> FromSecret:
        """Returns where pods find a value: in the user's own Secret if they can read that, or else in a derived one."""
        if isinstance(value, FromSecret) and value.namespace in (None, self.stack.namespace):
            return value
        name = derived_secret_name(module) + self._suffix
        self._derived.setdefault((name, module), {})[key] = value
        return FromSecret.model_construct(secret=name, key=key)

    def manifests(self) -> list[Manifest]:
        return self._declared + [self._secret(name, module, values) for (name, module), values in self._derived.items()]

    def _add_configs(self, module: Module, owner: str, spec: ServiceSpec, findings: Findings) -> None:
        for key, config in sorted(spec.configs.items()):
            name, content = config.object_name(owner, key), _config_content(config, findings.at("configs", key))
            self._declared.append(stack_object(self.stack, "v1", "ConfigMap", name, module.name, **content))

    def _value(self, id_: str, value: Value | Generate, in_use: bool) -> Value:
        if not isinstance(value, Generate):
            return value
        self.generated[id_] = GeneratedKey(value.generate, value.encrypts, in_use)
        return generated_value(id_, value.generate)

    def _secret(self, name: str, module: str | None, values: Mapping[str, Value]) -> Manifest:
        marks, content = encrypting_annotation(name, sorted(values), self.generated), non_empty(data=encoded(values))
        return stack_object(self.stack, "v1", "Secret", name, module, annotations=marks, **content)


def _config_content(spec: ConfigSpec, findings: Findings) -> Json:
    """Returns a ConfigMap's `data` and `binaryData`. Files go in byte for byte."""
    text: dict[str, Value] = dict(spec.data)
    binary: dict[str, Value] = {}
    room = MAX_FILE_BYTES - sum(len(value.encode()) for value in text.values() if isinstance(value, str))
    for index, given in enumerate(spec.files):
        place = findings.at("files", index)
        try:
            for file in _list_files(Path(given), place):
                if not re.fullmatch(DATA_KEY, file.name):
                    place.error(f"the name of {file} cannot be a key", "Use letters, digits, `-`, `_` and `.`.")
                elif file.name in text or file.name in binary:
                    place.error(f"the config has the key `{file.name}` already", "Rename one, or use two configs.")
                elif (room := room - file.stat().st_size) < 0:
                    place.error(f"with {file} it is over 1 MiB, the most that a ConfigMap holds", "Split the config.")
                    break
                else:
                    content = file.read_bytes()
                    if b"\0" not in content and content.decode(errors="ignore").encode() == content:
                        text[file.name] = content.decode()
                    else:
                        binary[file.name] = base64.b64encode(content).decode()
        except OSError as error:
            place.error(f"cannot read {error.filename}: {error.strerror}", "Check the path.")
    return non_empty(data=dict(sorted(text.items())), binaryData=dict(sorted(binary.items())))


def _list_files(path: Path, findings: Findings) -> Iterator[Path]:
    entries = sorted(each for each in path.iterdir() if each.name[0] != ".") if path.is_dir() else [path]
    if not entries:
        findings.error(f"the folder {path} has no files", "Check the path.")
    for entry in entries:
        if entry.is_file():
            yield entry
        elif entry.is_dir():
            findings.warn(f"a ConfigMap has no folders, so {entry} is left out", "Give it a config of its own.")
        else:
            findings.error(f"there is no file {entry}", "Write its path from the project's folder.")


def copy_secrets(stack: Stack, sources: Sequence[Manifest] | None, findings: Findings) -> list[Manifest]:
    """`sources` is None if the cluster was not asked."""
    if stack.spec.secret_copy is None:
        return []
    if sources is None:
        findings.assume("the sources were not listed, so their copies are left out")
        return []
    copies: dict[str, Manifest] = {}
    origins: dict[str, str] = {}
    for source in sorted(sources, key=lambda source: (source["metadata"]["namespace"], source["metadata"]["name"])):
        namespace, name = source["metadata"]["namespace"], source["metadata"]["name"]
        origin, target = f"{namespace}/{name}", annotation(source, _COPY_NAME) or name
        if not is_dns_subdomain(target):
            findings.error(f"the Secret {origin} asks for the invalid name {target!r}", f"Correct its `{_COPY_NAME}`.")
        elif origins.setdefault(target, origin) != origin:
            findings.error(
                f"the Secrets {origins[target]} and {origin} would both be copied as `{target}`",
                f"Remove the label from one, or rename it with the annotation `{_COPY_NAME}`.",
            )
        elif (namespace, name) != (stack.namespace, target):
            data = {key: Given(value, True, f"secret {origin}") for key, value in (source.get("data") or {}).items()}
            copies[target] = stack_object(
                stack,
                "v1",
                "Secret",
                target,
                labels={_COPY_LABEL: "true"},
                annotations={
                    "stack.formance.cloud/original-secret-namespace": namespace,
                    "stack.formance.cloud/original-secret-name": name,
                },
                type=source.get("type", "Opaque"),
                **non_empty(data=data),
            )
    return list(copies.values())


class Volume(NamedTuple):
    key: str
    """A sidecar's `volumeMounts` asks for the volume by this name."""
    path: str | None
    manifest: Json
    is_read_only: bool = True


def data_volumes(owners: DataOwners) -> Iterator[Volume]:
    for owner, spec in owners:
        for key, config in sorted(spec.configs.items()):
            source = {"name": fit_name("config", key), "configMap": {"name": config.object_name(owner, key)}}
            yield Volume(key, config.mounted_at(f"/config/{key}"), source)
        for key, secret in sorted(spec.secrets.items()):
            source = {"name": fit_name("secret", key), "secret": {"secretName": secret.object_name(owner, key)}}
            yield Volume(key, secret.mounted_at(f"/secret/{key}"), source)
        if not isinstance(spec, ModuleSpec):  # a module's `storage` is its main service's, and reaches no Job
            for key, storage in sorted(spec.storage.items()):  # a claim template is the source of these
                yield Volume(key, storage.mount_path, {"name": key}, is_read_only=False)


def credential_volumes(data: DataObjects, module: Module, prefix: str, spec: ContainerSettings) -> list[Volume]:
    """Returns a volume for each folder of the certificates and credentials that variables point to."""
    stack, files = data.stack, {}
    if (server := postgres.server_of(stack, module)) and server.ca:
        files[postgres.CA_FILE] = server.ca
    if stack.broker and module.name in stack.messaging and spec.groups.get("broker", True):
        files |= stack.broker.files
    folders: dict[str, list[Json]] = {}
    for path in sorted(files):
        folder, name = posixpath.split(path)
        stored = data.store(module.name, f"{prefix}.{fit_name(folder, name)}", files[path])
        source = {"secret": {"name": stored.secret, "items": [{"key": stored.key, "path": name}]}}
        folders.setdefault(folder, []).append(source)
    return [
        Volume(folder, folder, {"name": fit_name(*folder.strip("/").split("/")), "projected": {"sources": sources}})
        for folder, sources in folders.items()
    ]


def mount_volumes(offered: Sequence[Volume], spec: ContainerSettings) -> tuple[list[Json], list[Json]]:
    """Returns the volumes that have a path and their mounts, with the `/tmp` that a read-only root needs."""
    by_name = {each.manifest["name"]: each for each in offered if each.path}
    volumes = [each.manifest for each in by_name.values()]
    mounts: list[Json] = [
        non_empty(name=name, mountPath=each.path, readOnly=each.is_read_only or None) for name, each in by_name.items()
    ]
    has_tmp = any(not each.is_read_only and each.path == "/tmp" for each in offered)
    if spec.writable_tmp and spec.security_context.get("readOnlyRootFilesystem", True) and not has_tmp:
        mounts.append({"name": "eventstack-tmp", "mountPath": "/tmp"})
        volumes.append({"name": "eventstack-tmp", "emptyDir": {}})
    return volumes, mounts


DataSources = Mapping[tuple[str, str], Manifest]
"""Holds the planned ConfigMaps and Secrets by kind and name."""


def with_values_hash(workload: Manifest, sources: DataSources) -> Manifest:
    """Makes the pods restart when a value that they read changes."""
    return with_hash(workload, VALUES_HASH, keys_used_by(workload), sources)


def with_hash(
    workload: Manifest, key: str, uses: Sequence[UsedKeys], sources: DataSources, extra: Sequence[Any] = ()
) -> Manifest:
    """The hash is keyed with a generated salt wherever a secret goes in, so that it cannot be used to guess one."""
    values: list[Any] = [
        use.pick(sources[use.kind, use.name]) if (use.kind, use.name) in sources else use for use in uses
    ]
    values += extra
    if not values:
        return workload
    is_public = all(use.kind == "ConfigMap" for use in uses) and not any(opaque_parts(values))
    digest = derive(keyed_digest, "" if is_public else SALT, values, conceals=True)
    template = annotated(workload["spec"]["template"], {key: digest})
    return {**workload, "spec": {**workload["spec"], "template": template}}


def keyed_digest(salt: str, values: list[Any]) -> str:
    return hmac.new(salt.encode(), json.dumps(values, sort_keys=True).encode(), hashlib.sha256).hexdigest()[:32]
