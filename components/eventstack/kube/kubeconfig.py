"""Loads a kubeconfig as the Kubernetes provider would, so that both reach the same cluster."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from eventstack.core.problems import EventstackError


class ClusterError(EventstackError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True, repr=False)
class ClusterSettings:
    """The provider's settings of the same names. `kubeconfig` is a path or the file's text."""

    kubeconfig: str | None = None
    context: str | None = None
    cluster: str | None = None


class _LoggedErrors(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


def load_configuration(settings: ClusterSettings) -> Any:
    """A `kubernetes.client.Configuration`. The import is slow, so offline commands never make it."""
    from kubernetes import client, config

    configuration = client.Configuration()
    # The library only logs the failure of a credential plugin, and goes on without credentials.
    logged = _LoggedErrors()
    logging.getLogger().addHandler(logged)
    try:
        if (kubeconfig := _read(settings.kubeconfig)) is None:
            config.load_incluster_config(configuration)
        else:
            loader = config.kube_config.KubeConfigLoader(kubeconfig, settings.context, config_base_path=None)
            if settings.cluster:
                loader.current_context["context"]["cluster"] = settings.cluster
                loader.set_active_context(settings.context)
            loader.load_and_set(configuration)
    except (config.ConfigException, OSError, TypeError) as error:
        context = f"the context `{settings.context}`" if settings.context else "a current context"
        raise ClusterError(
            f"cannot load {context} from the kubeconfig: {str(error).rstrip('.')}. "
            "Check KUBECONFIG and `kubernetes:context`."
        ) from None
    except yaml.YAMLError:
        raise ClusterError("the kubeconfig is not valid YAML. Check KUBECONFIG and `kubernetes:kubeconfig`.") from None
    finally:
        logging.getLogger().removeHandler(logged)
    if logged.messages:
        raise ClusterError(f"the kubeconfig's credential plugin failed: {logged.messages[0]}. Log in and try again.")
    return configuration


def _read(kubeconfig: str | None) -> Any:
    """None means the pod's own service account."""
    from kubernetes import config

    if kubeconfig and ("\n" in kubeconfig or kubeconfig.lstrip().startswith("{")):
        return yaml.safe_load(kubeconfig)
    paths = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    files = [path for path in paths.split(os.pathsep) if path and Path(path).expanduser().is_file()]
    if not files:
        if not kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ:
            return None
        raise config.ConfigException(f"there is no file at {paths}")
    merger = config.kube_config.KubeConfigMerger(os.pathsep.join(files))
    # For kubectl and the provider the first file's choice wins; for this library, the last one's.
    chosen = (file.get("current-context") for file in merger.config_files.values())
    merger.config.value["current-context"] = next(filter(None, chosen), "")
    return merger.config
