"""The baseline's Pulumi program: typed classes, the default provider, and no Eventstack.

It reads finished manifests and their order from resources.json, so it spends no time on making them.
"""

import importlib
import json
import os
from pathlib import Path
from typing import Any

import pulumi
from streams import JetStreamObject  # type: ignore[import-not-found]

made: dict[str, pulumi.Resource] = {}
for entry in json.loads(Path("resources.json").read_text()):
    options = pulumi.ResourceOptions(depends_on=[made[key] for key in entry["after"]])
    if "manifest" in entry:
        fields: dict[str, Any] = entry["manifest"]
        group, _, version = fields.pop("apiVersion").rpartition("/")
        package = importlib.import_module(f"pulumi_kubernetes.{group.partition('.')[0] or 'core'}.{version}")
        made[entry["key"]] = getattr(package, fields.pop("kind"))(entry["key"], **fields, opts=options)
    else:
        made[entry["key"]] = JetStreamObject(entry["key"], {"url": os.environ["NATS_URL"], **entry["nats"]}, options)
