"""Inside the real node: prints the seconds from nothing to a ready ledger with its stream and consumer."""

import os
import subprocess
import sys
import time
from pathlib import Path

import yaml

from benchmarks.projects import Project
from sandbox import formance
from sandbox.kubectl import Kubectl, Manifest
from sandbox.processes import Scope

STACK = "acme"


def _by_the_operator(scope: Scope, cluster: Kubectl, objects: list[Manifest]) -> float:
    formance.start_operator(scope, cluster)
    started = time.perf_counter()
    cluster.apply(*objects)
    ready = "--for=jsonpath={.status.ready}=true"
    cluster.kubectl("wait", ready, "--timeout=300s", f"brokerconsumer/{STACK}-audit", f"ledger/{STACK}")
    for name in cluster.names("deployments", STACK):
        cluster.kubectl("rollout", "status", f"deployment/{name}", "--timeout=300s", namespace=STACK)
    return time.perf_counter() - started


def _by_eventstack(scope: Scope, objects: list[Manifest]) -> float:
    """With the config that `eventstack import` makes of the same objects."""
    command = ["eventstack", "import", "-"]
    printed = subprocess.run(command, input=yaml.dump_all(objects), capture_output=True, text=True, check=True).stdout
    config = yaml.safe_load(printed)["config"]
    config["eventstack:stacks"][STACK]["postgres"]["password"] = {"env": "LEDGER_PASSWORD"}
    os.environ["LEDGER_PASSWORD"] = formance.PASSWORD
    return Project.eventstack(scope.folder("projects"), config).up()


def measure(is_baseline: bool) -> float:
    cluster = Kubectl(Path(os.environ["KUBECONFIG"]))
    with Scope() as scope:
        formance.furnish(scope, cluster)
        objects = formance.ledger_stack(STACK)
        return _by_the_operator(scope, cluster, objects) if is_baseline else _by_eventstack(scope, objects)


if __name__ == "__main__":
    print(measure(sys.argv[1] == "operator"))
