"""`eventstack render`."""

import argparse
import json
import sys
from typing import Any

from eventstack.cli.arguments import add_command, add_environment_options


def add_parser(subparsers: Any) -> None:
    parser = add_command(
        subparsers,
        "render",
        run,
        "Prints the manifests, Jobs included, offline.",
        "A label such as <config db-password> stands for each value that is secret or needs a look-up.",
        "eventstack render --stack prod > prod.yaml",
        "eventstack render --stack prod --streams",
    )
    add_environment_options(parser)
    parser.add_argument("--streams", action="store_true", help="print the streams and consumers instead")
    parser.add_argument("--format", choices=("yaml", "json"), default="yaml", help="json is one List; by default yaml")


def run(args: argparse.Namespace) -> int:
    from eventstack.cli.printing import printable, to_yaml
    from eventstack.cli.project import find_target
    from eventstack.model.opaque import with_labels
    from eventstack.program.offline import check_target

    checked = check_target(find_target(args.stack, args.config), args.catalog)
    if not checked.report():
        return 1
    if args.streams:
        documents = with_labels(
            [
                {"kind": entry.kind.name, plan.title.partition(" ")[0]: plan.name, **settings}
                for plan in checked.plan.components
                for entry in plan.resources
                if (settings := entry.kind.settings(entry))
            ]
        )
    else:
        documents = list(map(printable, checked.plan.manifests))
    if args.format == "json":
        print(json.dumps({"apiVersion": "v1", "kind": "List", "items": documents}, indent=2))
    else:
        sys.stdout.write(to_yaml(documents))
    return 0
