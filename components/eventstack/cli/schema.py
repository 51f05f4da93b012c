"""`eventstack schema`."""

import argparse
import sys
from typing import Any

from eventstack.cli.arguments import add_command, write_file


def add_parser(subparsers: Any) -> None:
    parser = add_command(
        subparsers,
        "schema",
        run,
        "Prints the JSON Schema of Pulumi.<stack>.yaml.",
        "Editors complete and check the config with it.",
        "eventstack schema --output eventstack.schema.json",
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="write the schema there instead")
    parser.add_argument("--reference", metavar="FILE", help="also write a reference of every key there, as Markdown")


def run(args: argparse.Namespace) -> int:
    from eventstack.cli.config_reference import reference_text
    from eventstack.cli.config_schema import schema_text

    if args.output:
        write_file(args.output, schema_text())
    else:
        sys.stdout.write(schema_text())
    if args.reference:
        write_file(args.reference, reference_text())
    return 0
