"""The variables that point a command at a sandbox."""

import importlib.metadata
import os
import sys
from pathlib import Path

from sandbox import SandboxError, catalog, tools
from sandbox.kafka_server import KafkaCluster
from sandbox.kubectl import Kubectl
from sandbox.nats_server import NatsServer
from sandbox.processes import LOOPBACK, Scope, free_port, is_listening

PASSPHRASE = "sandbox"
EMQX_API_SECRET = "sandbox"


def _plugins() -> dict[str, Path]:
    if (sdk := importlib.metadata.version("pulumi-kubernetes")) != catalog.PLUGIN_VERSION:
        raise SandboxError(f"The SDK in .venv asks for plugin {sdk}, not {catalog.PLUGIN_VERSION}. Run `make venv`.")
    plugins = {version: found for version, name in catalog.PLUGINS.items() if (found := tools.find(name))}
    if catalog.PLUGIN_FILE:
        plugins[catalog.PLUGIN_VERSION] = file = Path(catalog.PLUGIN_FILE)
        if not (file.is_absolute() and file.is_file()):
            raise SandboxError(f"EVENTSTACK_PLUGIN names {file}, which is not a file's absolute path.")
    return plugins


def pulumi_variables(folder: Path) -> dict[str, str]:
    """A home with the Kubernetes plugin and an empty backend, both in `folder`. The user's own stay untouched."""
    home, backend = folder / "pulumi-home", folder / "state"
    backend.mkdir(parents=True, exist_ok=True)
    home.mkdir(exist_ok=True)
    for version, plugin in _plugins().items():
        (home / catalog.plugin_folder(version)).mkdir(parents=True)
        (home / catalog.plugin_folder(version) / catalog.PLUGIN_PROGRAM).symlink_to(plugin)
    return {
        "PULUMI_HOME": str(home),
        "PULUMI_BACKEND_URL": f"file://{backend}",
        "PULUMI_CONFIG_PASSPHRASE": PASSPHRASE,
        "PULUMI_SKIP_UPDATE_CHECK": "true",
        "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
        "PULUMI_IGNORE_AMBIENT_PLUGINS": "true",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",  # the language host runs `pip list` each time
    }


def search_path(folder: Path, **programs: Path) -> str:
    """PATH with `programs` and this Python's own commands in front."""
    (folder / "bin").mkdir()
    for name, program in programs.items():
        (folder / "bin" / name).symlink_to(program)
    return os.pathsep.join([str(folder / "bin"), str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])


def start_emqx_stand_in(scope: Scope) -> str:
    port = free_port()
    server = scope.start("emqx-stand-in", [sys.executable, "-m", "sandbox.emqx", "--port", str(port)])
    server.wait_until(lambda: is_listening(port), "the EMQX stand-in to listen")
    return f"http://{LOOPBACK}:{port}"


def furnish(scope: Scope, cluster: Kubectl, kafka: bool = False) -> dict[str, str]:
    """Starts what a sandbox has besides its cluster, and returns all of its variables."""
    programs = {name: found for name in ("pulumi", "kubectl", "helm", "nats") if (found := tools.find(name))}
    return {
        **cluster.env,
        **pulumi_variables(scope.directory),
        "NATS_URL": NatsServer(scope).url,
        **(KafkaCluster(scope, tools.path("kafka")).access.variables() if kafka else {}),
        "EMQX_API_URL": start_emqx_stand_in(scope),
        "EMQX_API_SECRET": EMQX_API_SECRET,
        "PATH": search_path(scope.directory, **programs),
    }
