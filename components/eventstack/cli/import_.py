"""`eventstack import`: prints the config that matches what already runs."""

import argparse
import sys
from pathlib import Path
from typing import Any

from eventstack.cli.arguments import add_command
from eventstack.model.problems import EventstackError

_KAFKA_TLS = {
    "ca": "the authorities to trust for Kafka",
    "cert": "a client certificate",
    "key": "that certificate's key",
}


def add_parser(subparsers: Any) -> None:
    parser = add_command(
        subparsers,
        "import",
        run,
        "Prints the config that matches Kubernetes objects, a Helm release, a broker or Formance's operator.",
        "It changes no cluster and no server. Secrets become references. Notes on standard error list what will "
        "differ. Whatever has no equivalent fails the import unless it is skipped.",
        "helm get manifest shop -n shop | eventstack import --namespace shop --env-file secrets.env > Pulumi.prod.yaml",
        "eventstack import k8s/ --output prod --env-file secrets.env > Pulumi.prod.yaml",
        "eventstack import --nats nats://localhost:4222",
        "eventstack import stack.yaml --env-file secrets.env > Pulumi.prod.yaml",
        "kubectl get stacks,settings,versions,gateways.formance.com,ledgers -o yaml | eventstack import --stack prod",
    )
    parser.add_argument("files", nargs="*", metavar="FILE", help="YAML or JSON, or a folder; by default standard input")
    secrets = parser.add_mutually_exclusive_group()
    secrets.add_argument(
        "--env-file", metavar="PATH", type=Path, help="adds the inline secrets to this file, for `source`"
    )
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
    parser.add_argument(
        "-o",
        "--output",
        metavar="FOLDER",
        type=Path,
        help="writes long ConfigMap values and plain objects as files here",
    )
    for option, form, effect in (
        ("--chart", "RELEASE=SOURCE", "keeps a Helm release as a chart, from a repository, an oci:// URL or a folder"),
        ("--consumer", "NAME=MODULE", "gives a consumer to a module; NAME may be STREAM/NAME, and have `*`"),
    ):
        parser.add_argument(
            option, metavar=form, type=_assignment, action="append", default=[], help=f"{effect}; may be repeated"
        )
    parser.add_argument("--nats", metavar="URL", help="also reads this server's streams, consumers and buckets")
    parser.add_argument("--nats-creds", metavar="PATH", help="a .creds file to log in to it with")
    parser.add_argument("--kafka", metavar="URL", help="also reads this Kafka's topics and consumer groups")
    parser.add_argument("--kafka-user", metavar="NAME", help="logs in to it, with the password in KAFKA_PASSWORD")
    for key, content in _KAFKA_TLS.items():
        parser.add_argument(f"--kafka-{key}", metavar="PATH", help=f"{content}, in PEM")


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError("write a name, `=` and a value")
    return name, value


def _kafka_connection(args: argparse.Namespace) -> dict[str, Any] | None:
    login: dict[str, Any] = (
        {"username": args.kafka_user, "password": {"env": "KAFKA_PASSWORD"}} if args.kafka_user else {}
    )
    if tls := {key: {"file": path} for key in _KAFKA_TLS if (path := getattr(args, f"kafka_{key}"))}:
        login["tls"] = tls
    if login and not args.kafka:
        raise EventstackError("the `--kafka-…` options are the login for a cluster. Add `--kafka URL`.")
    if ("cert" in tls) != ("key" in tls):
        raise EventstackError("`--kafka-cert` and `--kafka-key` go together. Give both, or neither.")
    return {"url": args.kafka, **login} if args.kafka else None


def run(args: argparse.Namespace) -> int:
    from eventstack.importer import files
    from eventstack.importer.convert import ImportOptions, convert
    from eventstack.importer.inputs import read_files
    from eventstack.importer.output import Vault

    if args.nats_creds and not args.nats:
        raise EventstackError("`--nats-creds` is the login for a server. Add `--nats URL`.")
    reads_stdin = not (args.files or args.nats or args.kafka)
    if reads_stdin and sys.stdin.isatty():
        raise EventstackError("there is no input. Name a file, or pipe `kubectl get … -o yaml` into this command.")
    login = {"creds": {"file": args.nats_creds}} if args.nats_creds else {}
    options = ImportOptions(
        namespace=args.namespace,
        nats={"url": args.nats, **login} if args.nats else None,
        kafka=_kafka_connection(args),
        skips=args.skip,
        public=args.public,
        secret_namespace=args.secret_namespace,
        charts=dict(args.chart),
        consumers=dict(args.consumer),
        output=args.output,
    )
    vault = files.env_file_vault(args.env_file) if args.env_file else Vault("config" if args.stack else "env")
    result = convert(list(read_files(["-"] if reads_stdin else args.files)), options, vault)
    files.refuse_to_overwrite(result.files, args.output)
    if args.stack:
        files.save_to_stack(args.stack, result.secrets)
        saved = f"are now in the stack {args.stack}. Add the printed keys under `config` in its file."
    elif args.env_file:
        files.save_to_env_file(args.env_file, result.secrets, vault)
        saved = f"are in {args.env_file}. Source it before `pulumi up`, and keep it out of version control."
    else:
        saved = "were not saved. Run again with `--env-file PATH` or `--stack NAME`, or export them."
    files.save_files(result.files)
    for note in result.notes:
        print(f"note: {note}", file=sys.stderr)
    if result.secrets:
        print(f"note: secrets: {', '.join(result.secrets)} {saved}", file=sys.stderr)
    sys.stdout.buffer.write(result.text.encode())  # A YAML file is UTF-8 in any locale.
    return 0
