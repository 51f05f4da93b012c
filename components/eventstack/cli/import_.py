"""`eventstack import`: prints the config that matches what already runs."""

import argparse
import sys
from pathlib import Path
from typing import Any

from eventstack.cli.arguments import add_command
from eventstack.model.problems import EventstackError


def add_parser(subparsers: Any) -> None:
    parser = add_command(
        subparsers,
        "import",
        run,
        "Prints the config that matches Kubernetes objects, NACK's, a NATS server or Formance's operator.",
        "It changes no cluster and no server. Secrets become references. Notes on standard error list what will "
        "differ. Whatever has no equivalent fails the import unless it is skipped.",
        "helm get manifest shop -n shop | eventstack import --namespace shop --env-file secrets.env > Pulumi.prod.yaml",
        "eventstack import --nats nats://localhost:4222",
        "eventstack import stack.yaml --env-file secrets.env > Pulumi.prod.yaml",
        "kubectl get stacks,settings,versions,gateways.formance.com,ledgers -o yaml | eventstack import --stack prod",
    )
    parser.add_argument("files", nargs="*", metavar="FILE", help="YAML or JSON, or a folder; by default standard input")
    secrets = parser.add_mutually_exclusive_group()
    secrets.add_argument("--env-file", metavar="PATH", help="adds the inline secrets to this file, for `source`")
    secrets.add_argument("-s", "--stack", metavar="NAME", help="encrypts the inline secrets into this Pulumi stack")
    parser.add_argument(
        "--skip",
        metavar="NAME",
        action="append",
        default=[],
        help="leaves out a setting's key or name, a Kind, a Kind/name or a Kind.field; may be repeated",
    )
    parser.add_argument(
        "--secret-namespace", metavar="NAME", help="for Formance: where the Secrets are that the input only names"
    )
    parser.add_argument("-n", "--namespace", metavar="NAME", help="of the objects that name none")
    parser.add_argument(
        "--public",
        metavar="NAME",
        action="append",
        default=[],
        help="a variable or key that only looks like a password; may be repeated",
    )
    parser.add_argument("--nats", metavar="URL", help="also reads this server's streams, consumers and buckets")
    parser.add_argument("--nats-creds", metavar="PATH", help="a .creds file to log in to it with")


def run(args: argparse.Namespace) -> int:
    from eventstack.importer.convert import convert
    from eventstack.importer.inputs import read_files

    if args.nats_creds and not args.nats:
        raise EventstackError("`--nats-creds` is the login for a server. Add `--nats URL`.")
    reads_stdin = not args.files and not args.nats
    if reads_stdin and sys.stdin.isatty():
        raise EventstackError("there is no input. Name a file, or pipe `kubectl get … -o yaml` into this command.")
    login = {"creds": {"file": args.nats_creds}} if args.nats_creds else {}
    result = convert(
        list(read_files(["-"] if reads_stdin else args.files)),
        namespace=args.namespace,
        nats={"url": args.nats, **login} if args.nats else None,
        skips=args.skip,
        public=args.public,
        references="config" if args.stack else "env",
        secret_namespace=args.secret_namespace,
    )
    if args.stack:
        result.save_secrets_to_stack(args.stack)
        saved = f"are now in the stack {args.stack}. Add the printed keys under `config` in its file."
    elif args.env_file:
        result.save_secrets_to_file(Path(args.env_file))
        saved = f"are in {args.env_file}. Source it before `pulumi up`, and keep it out of version control."
    else:
        saved = "were not saved. Run again with `--env-file PATH` or `--stack NAME`, or export them."
    for note in result.notes:
        print(f"note: {note}", file=sys.stderr)
    if result.secrets:
        print(f"note: secrets: {', '.join(result.secrets)} {saved}", file=sys.stderr)
    sys.stdout.buffer.write(result.text.encode())  # A YAML file is UTF-8 in any locale.
    return 0
