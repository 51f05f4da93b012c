"""What `sandbox/run` and the Makefile call."""

import argparse
import sys
from pathlib import Path

from sandbox import SandboxError, catalog, environment, foreground, tools
from sandbox.cluster import SimulatedCluster
from sandbox.dev import DevSandbox
from sandbox.processes import Scope
from sandbox.real import launch


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m sandbox")
    parser.add_argument("-C", dest="directory", type=Path, default=Path.cwd(), help="work in this folder")
    actions = parser.add_subparsers(dest="action", required=True)
    actions.add_parser("up", help="start a sandbox that stays, and deploy the dev stack")
    actions.add_parser("down", help="stop and remove that sandbox")
    actions.add_parser("can-run-real", help="succeed if this user can start the real node")
    install = actions.add_parser("install", help="install the named programs, or all that the tests need")
    install.add_argument("programs", nargs="*")
    actions.add_parser("path", help="print the path of an installed program").add_argument("program")
    run = actions.add_parser(
        "run",
        prog="sandbox/run",
        usage="sandbox/run [--real] [--kafka] COMMAND [ARGUMENT ...]",
        help="run a command against a fresh sandbox",
        description="Runs a command against a fresh sandbox, then removes it.",
        epilog="example: sandbox/run sh -c 'pulumi stack init dev && pulumi up --yes'",
    )
    run.add_argument("--real", action="store_true", help="run pods for real, in a private network (needs root)")
    run.add_argument("--kafka", action="store_true", help="also start a Kafka, and set KAFKA_URL")
    run.add_argument("command", nargs=argparse.REMAINDER, help="the command and its arguments")
    return parser


def _run(command: list[str], directory: Path, real: bool, kafka: bool) -> int:
    command = command[1:] if command[:1] == ["--"] else command
    if not command:
        raise SandboxError("Name a command, as in `sandbox/run kubectl get nodes` or `sandbox/run bash`.")
    if kafka:
        tools.install(["kafka"])
    if real:
        return launch.run(command, directory, kafka)
    tools.install(catalog.SANDBOX)
    with Scope() as scope:
        variables = environment.furnish(scope, SimulatedCluster(scope), kafka)
        return foreground.run(command, scope.env(variables), directory)


def _install(programs: list[str]) -> int:
    if programs or launch.obstacle():
        tools.install(programs or catalog.TESTS)
    else:
        launch.install(*catalog.TESTS)
    return 0


def main() -> int:
    arguments = _parser().parse_args()
    directory = arguments.directory.absolute()
    foreground.exit_on_signals()
    try:
        match arguments.action:
            case "up":
                return DevSandbox(directory).up()
            case "down":
                return DevSandbox(directory).down()
            case "install":
                return _install(arguments.programs)
            case "path":
                print(tools.path(arguments.program))
                return 0
            case "can-run-real":
                return 1 if launch.obstacle() else 0
            case _:
                return _run(arguments.command, directory, arguments.real, arguments.kafka)
    except SandboxError as error:
        tools.say(str(error))
        return 1


if __name__ == "__main__":
    sys.exit(main())
