"""Writes container images in the format of `docker save`."""

import hashlib
import io
import json
import os
import platform
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


class Layer:
    def __init__(self) -> None:
        self._entries: dict[str, tuple[tarfile.TarInfo, bytes]] = {}

    def _add(self, path: str | Path, kind: bytes, mode: int = 0o755, content: bytes = b"") -> tarfile.TarInfo:
        name = PurePosixPath(path).relative_to("/")
        if name.parent.name and str(name.parent) not in self._entries:
            self.folder(f"/{name.parent}")
        entry = tarfile.TarInfo(str(name))
        entry.type, entry.mode, entry.size = kind, mode, len(content)
        self._entries[entry.name] = entry, content
        return entry

    def folder(self, path: str, mode: int = 0o755, owner: int = 0) -> None:
        entry = self._add(path, tarfile.DIRTYPE, mode)
        entry.uid = entry.gid = owner

    def file(self, path: str | Path, content: str | bytes | Path) -> None:
        data = content.read_bytes() if isinstance(content, Path) else os.fsencode(content)
        self._add(path, tarfile.REGTYPE, content=data)

    def link(self, path: str, target: str | Path) -> None:
        self._add(path, tarfile.SYMTYPE).linkname = str(target)

    def pack(self) -> bytes:
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as tar:
            for entry, content in self._entries.values():
                tar.addfile(entry, io.BytesIO(content))
        return buffer.getvalue()


@dataclass(frozen=True)
class Image:
    tag: str
    layers: Sequence[Layer]
    config: dict[str, Any]


def write(path: Path, images: Sequence[Image]) -> None:
    with tarfile.open(path, "w") as tar:

        def add(content: bytes, name: str = "") -> str:
            entry = tarfile.TarInfo(name or hashlib.sha256(content).hexdigest())
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
            return entry.name

        digests = {layer: add(layer.pack()) for layer in {layer for image in images for layer in image.layers}}
        manifest = []
        for image in images:
            layers = [digests[layer] for layer in image.layers]
            description = {
                "os": "linux",
                "architecture": _ARCHITECTURES[platform.machine()],
                "config": image.config,
                "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}" for digest in layers]},
            }
            manifest.append(
                {"RepoTags": [image.tag], "Layers": layers, "Config": add(json.dumps(description).encode())}
            )
        add(json.dumps(manifest).encode(), "manifest.json")
