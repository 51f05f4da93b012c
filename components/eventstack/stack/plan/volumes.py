"""The volumes that a pod gets unasked: its configs, secrets and storage, certificates, and `/tmp`."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from eventstack.model.kubernetes.manifests import non_empty
from eventstack.model.kubernetes.names import fit_name
from eventstack.model.opaque import Value
from eventstack.stack.definition import Module, Stack
from eventstack.stack.plan import postgres
from eventstack.stack.plan.data import DataObjects, declared_data
from eventstack.stack.plan.groups import uses_broker
from eventstack.stack.spec.module import ModuleSpec
from eventstack.stack.spec.pods import ContainerSettings
from eventstack.stack.spec.service import ConfigSpec, ServiceSpec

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
