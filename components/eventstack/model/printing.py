"""Makes objects safe to print, with a label in place of each value that is secret or not known yet."""

import re
from collections.abc import Iterable
from typing import Any

import yaml

from eventstack.model.differences import SECRET, Hidden, shown
from eventstack.model.kubernetes.manifests import Manifest
from eventstack.model.opaque import substitute, with_labels


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: Any, text: str) -> Any:
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


_Dumper.add_representer(str, _represent_text)
# Kubernetes reads these as booleans and numbers, so they need quotes that PyYAML would leave out.
_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"([yYnN]|[-+]?(0[oOxXbB][0-9a-fA-F_]+|(\.[0-9]+|[0-9][0-9_]*(\.[0-9_]*)?)([eE][-+]?[0-9]+)?))$"),
    list("yYnN-+.0123456789"),
)


def hide_secrets(kind_name: str, inputs: Manifest) -> Manifest:
    """Hides a Secret's data and a provider's kubeconfig, even if nobody marked them as secret."""

    def hide(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: hide(item) for key, item in value.items()}
        return value if isinstance(value, Hidden) else Hidden(SECRET.label, repr(value))

    keys = ("data", "stringData") if kind_name == "Secret" else ("kubeconfig",)
    return inputs | {key: hide(inputs[key]) for key in keys if key in inputs}


def printable_manifest(manifest: Manifest) -> Manifest:
    if manifest["kind"] == "Secret":
        manifest = shown(hide_secrets("Secret", substitute(manifest, lambda part: Hidden(f"<{part.label}>"))))
    labelled: Manifest = with_labels(manifest)
    return labelled


def to_yaml(documents: Iterable[Any], *, sort_keys: bool = False) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=sort_keys, allow_unicode=True, width=-1)
