"""`eventstack check`."""

import argparse
import sys
from collections import Counter
from typing import Any

from eventstack.cli.arguments import add_command, add_environment_options
from eventstack.model.problems import EventstackError
from eventstack.model.wording import counted


def add_parser(subparsers: Any) -> None:
    parser = add_command(
        subparsers,
        "check",
        run,
        "Validates the config, offline.",
        "It gives the file and line of each mistake, and says what it assumed in place of a look-up. "
        "It exits with 1 if there is a mistake.",
        "eventstack check",
        "eventstack check --stack prod",
        "eventstack check --stack pr-12 --config Pulumi.pr.yaml",
    )
    add_environment_options(parser, "all of the project's")


def run(args: argparse.Namespace) -> int:
    from eventstack.cli.project import find_targets
    from eventstack.program.offline import check_target

    failed = False
    for target in find_targets(args.stack, args.config):
        try:
            checked = check_target(target, args.catalog)
        except EventstackError as error:
            print(f"error: {error}", file=sys.stderr)
            failed = True
            continue
        if not checked.report():
            if checked.mistakes:
                print(f"{target.environment}: {counted(len(checked.mistakes), 'mistake')}", file=sys.stderr)
                failed = True
            else:
                print(f"{target.environment}: depends on Pulumi ESC; `pulumi preview` checks it with those values")
            continue
        plan = checked.plan
        counts = {
            "stack": len(plan.stacks),
            "module": sum(len(stack.outputs["modules"]) for stack in plan.stacks.values()),
            "object": len(plan.manifests),
            "stream": 0,
            "consumer": 0,
        }
        counts |= Counter(
            entry.kind.noun for each in plan.components for entry in each.resources if entry.kind.settings(entry)
        )
        print(f"{target.environment}: valid; {', '.join(counted(count, noun) for noun, count in counts.items())}")
    return int(failed)
