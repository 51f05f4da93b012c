"""The ConfigMaps and Secrets of a stack: declared, generated, copied and derived."""

import base64
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from eventstack.model.kubernetes.manifests import Manifest, annotation, non_empty
from eventstack.model.kubernetes.names import fit_name, is_dns_subdomain
from eventstack.model.opaque import Given, Value
from eventstack.model.problems import Findings
from eventstack.model.sensitive import MAX_FILE_BYTES, FromSecret
from eventstack.stack.database import postgres
from eventstack.stack.database.roles import own_role
from eventstack.stack.definition import Module, Stack
from eventstack.stack.generated import GeneratedKey, encrypting_annotation, generated_value
from eventstack.stack.names import title_of
from eventstack.stack.objects import encoded, stack_object
from eventstack.stack.pods.variables import uses_broker
from eventstack.stack.spec.module import ModuleSpec
from eventstack.stack.spec.pods import ContainerSettings
from eventstack.stack.spec.service import ConfigSpec, SecretSpec, ServiceSpec
from eventstack.stack.spec.values import DATA_KEY, Generate

SOURCE_LABEL = "stacks.formance.cloud/partof-configuration"
_RENAME = "stacks.formance.cloud/referenced-by-name"
_COPY_LABEL = "stack.formance.cloud/copied-secret"


def declared_data(owner: str, spec: ServiceSpec) -> Iterator[tuple[str, str, ConfigSpec | SecretSpec]]:
    """The key, object name and spec of each config and secret of a module or a service."""
    for specs in (spec.configs, spec.secrets):
        for key in sorted(specs):
            yield key, specs[key].name or f"{owner}-{key}", specs[key]


def derived_name(module: str | None) -> str:
    return f"{module}-eventstack" if module else "eventstack"


@dataclass
class DataObjects:
    stack: Stack
    generated: dict[str, GeneratedKey] = field(default_factory=dict)
    _declared: list[Manifest] = field(default_factory=list)
    _derived: dict[tuple[str, str | None], dict[str, Value]] = field(default_factory=dict)
    _suffix: str = ""

    def for_administrator(self) -> "DataObjects":
        """The same, but what it keeps goes into a Secret that the module's own pods do not read."""
        return replace(self, _suffix="-admin")

    def add_module(self, module: Module) -> None:
        """A disabled module leaves no object, but its generated values are kept."""
        enabled = module.declared.enabled
        owners: list[tuple[str, ServiceSpec, Findings]] = [(module.name, module.spec, module.findings)]
        owners += ((each.name, each.spec, module.findings.at("services", each.key)) for each in module.services)
        entries = [
            (name, spec, place.at("configs", key))
            for owner, holder, place in owners
            for key, name, spec in declared_data(owner, holder)
        ]
        clients = {service.client.id: service.client for service in module.services if service.client}
        secrets: list[tuple[str, Mapping[str, Value | Generate]]] = [
            *((name, spec.data) for name, spec, _ in entries if isinstance(spec, SecretSpec)),
            *(
                (each.secret.secret, {"id": each.id, "secret": each.spec.secret or Generate(generate="uuid")})
                for each in clients.values()
            ),
        ]
        objects = [
            self._object("ConfigMap", name, module.name, **config_content(spec, place))
            for name, spec, place in entries
            if enabled and isinstance(spec, ConfigSpec)
        ]
        sources = tuple((home.namespace, title_of(home.names[-1])) for home in self.stack.lineage.homes(module.name))
        for name, data in secrets:
            values = {key: self._value(f"{name}/{key}", value, enabled, sources) for key, value in data.items()}
            objects.append(self._object("Secret", name, module.name, data=encoded(values)))
        if role := own_role(self.stack, module):
            self.generated[role.password_id] = GeneratedKey("password", in_use=enabled)
        if enabled:
            self._declared += objects

    def keep(self, module: str | None, key: str, value: Value) -> FromSecret:
        """Where pods find a value: in the user's own Secret if they can, or else in one that is derived."""
        if isinstance(value, FromSecret) and value.namespace in (None, self.stack.namespace):
            return value
        name = derived_name(module) + self._suffix
        self._derived.setdefault((name, module), {})[key] = value
        return FromSecret.model_construct(secret=name, key=key)

    def manifests(self) -> list[Manifest]:
        derived = [
            self._object("Secret", name, module, data=encoded(values))
            for (name, module), values in self._derived.items()
        ]
        return self._declared + derived

    def _value(self, id_: str, value: Value | Generate, in_use: bool, sources: tuple[tuple[str, str], ...]) -> Value:
        if not isinstance(value, Generate):
            return value
        self.generated[id_] = GeneratedKey(value.generate, value.encrypts, in_use, sources)
        return generated_value(id_, value.generate)

    def _object(self, kind: str, name: str, module: str | None, **content: Mapping[str, Value]) -> Manifest:
        marks = encrypting_annotation(name, content.get("data", {}), self.generated) if kind == "Secret" else {}
        return stack_object(self.stack, "v1", kind, name, module, annotations=marks, **non_empty(**content))


def copy_secrets(stack: Stack, sources: Sequence[Manifest], findings: Findings) -> list[Manifest]:
    copies: dict[str, Manifest] = {}
    origins: dict[str, str] = {}
    for source in sorted(sources, key=lambda source: (source["metadata"]["namespace"], source["metadata"]["name"])):
        namespace, name = source["metadata"]["namespace"], source["metadata"]["name"]
        origin, target = f"{namespace}/{name}", annotation(source, _RENAME) or name
        if not is_dns_subdomain(target):
            findings.error(f"the Secret {origin} asks for the invalid name {target!r}", f"Correct its `{_RENAME}`.")
        elif origins.setdefault(target, origin) != origin:
            findings.error(
                f"the Secrets {origins[target]} and {origin} would both be copied as `{target}`",
                f"Remove the label from one, or rename it with the annotation `{_RENAME}`.",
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


def config_content(spec: ConfigSpec, findings: Findings) -> dict[str, dict[str, Value]]:
    """The fields `data` and `binaryData`."""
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
    return {"data": dict(sorted(text.items())), "binaryData": dict(sorted(binary.items()))}


def _list_files(path: Path, findings: Findings) -> Iterator[Path]:
    entries = [path]
    if path.is_dir() and not (entries := sorted(each for each in path.iterdir() if each.name[0] != ".")):
        findings.error(f"the folder {path} has no files", "Check the path.")
    for entry in entries:
        if entry.is_file():
            yield entry
        elif entry.is_dir():
            findings.warn(f"a ConfigMap has no folders, so {entry} is left out", "Give it a config of its own.")
        else:
            findings.error(f"there is no file {entry}", "Write its path from the project's folder.")


Json = dict[str, Any]
Holders = Sequence[tuple[str, ServiceSpec]]
"""The module and the service whose configs and secrets a pod gets, each with its name."""


class Volume(NamedTuple):
    key: str
    """What the user calls it."""
    path: str | None
    manifest: Json
    is_read_only: bool = True


def data_volumes(holders: Holders) -> Iterator[Volume]:
    """A module's `storage` is its main service's, and reaches no Job. Such a volume's source is a claim template."""
    for owner, holder in holders:
        for key, name, data in declared_data(owner, holder):
            is_config = isinstance(data, ConfigSpec)
            folder = "config" if is_config else "secret"
            source: Json = {"configMap": {"name": name}} if is_config else {"secret": {"secretName": name}}
            path = data.mount_path or (f"/{folder}/{key}" if data.mount else None)
            yield Volume(key, path, {"name": fit_name(folder, key), **source})
        for key in sorted(holder.storage) if not isinstance(holder, ModuleSpec) else ():
            yield Volume(key, holder.storage[key].mount_path, {"name": key}, is_read_only=False)


def file_volumes(data: DataObjects, module: Module, user: str, spec: ContainerSettings) -> Iterator[Volume]:
    for folder, files in _files(data.stack, module, spec).items():
        kept = {name: data.keep(module.name, f"{user}.{fit_name(folder, name)}", files[name]) for name in files}
        items = [{"name": at.secret, "items": [{"key": at.key, "path": name}]} for name, at in kept.items()]
        source = {"projected": {"sources": [{"secret": item} for item in items]}}
        yield Volume(folder, folder, {"name": fit_name(*folder.strip("/").split("/")), **source})


def mounted(offered: Sequence[Volume], spec: ContainerSettings) -> tuple[list[Json], list[Json]]:
    """The volumes and mounts of those that have a path, and of the `/tmp` that a read-only root needs."""
    by_name: Mapping[str, Volume] = {each.manifest["name"]: each for each in offered if each.path}
    volumes = [each.manifest for each in by_name.values()]
    mounts: list[Json] = [
        non_empty(name=name, mountPath=each.path, readOnly=each.is_read_only or None) for name, each in by_name.items()
    ]
    has_tmp = any(not each.is_read_only and each.path == "/tmp" for each in offered)
    if spec.writable_tmp and spec.security_context.get("readOnlyRootFilesystem", True) and not has_tmp:
        mounts.append({"name": "eventstack-tmp", "mountPath": "/tmp"})
        volumes.append({"name": "eventstack-tmp", "emptyDir": {}})
    return volumes, mounts


def _files(stack: Stack, module: Module, spec: ContainerSettings) -> dict[str, dict[str, Value]]:
    """The certificates and credentials that variables point to, by folder."""
    files: dict[str, Value] = {}
    if (server := postgres.server_of(stack, module)) and server.ca:
        files[postgres.CA_FILE] = server.ca
    if stack.broker and uses_broker(module) and spec.groups.get("broker", True):
        files |= stack.broker.files
    folders: dict[str, dict[str, Value]] = {}
    for path in sorted(files):
        folders.setdefault(posixpath.dirname(path), {})[posixpath.basename(path)] = files[path]
    return folders
