"""The first process in the real node's namespaces: starts the cluster, then runs the user's command."""

import os
import sys
from pathlib import Path

from sandbox import SandboxError, environment, foreground, tools
from sandbox.processes import Scope
from sandbox.real import isolation, node


def main(token: str, folder: str, directory: str, kafka: str, *command: str) -> int:
    if os.getpid() != 1:
        raise SandboxError("This is a part of `sandbox/run --real`.")
    scope = Scope(Path(folder, "node"))
    scope.detach()  # the scope outside removes the files, where no volume is mounted on them
    isolation.isolate(scope, token)
    variables = environment.furnish(scope, node.start(scope), bool(kafka))
    return foreground.run(command, scope.env(variables), Path(directory))


if __name__ == "__main__":
    foreground.exit_on_signals()
    try:
        sys.exit(main(*sys.argv[1:]))
    except SandboxError as error:
        tools.say(str(error))
        sys.exit(1)
