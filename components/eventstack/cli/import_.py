"""`eventstack import`: prints the config that matches what already runs."""

import argparse
import io
import os
import shlex
import stat
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from eventstack.cli.arguments import add_command
from eventstack.model.problems import EventstackError

if TYPE_CHECKING:
    from eventstack.importer.result import Imported

_SECRETS = "eventstack:secrets"
_SUFFIXES = (".yaml", ".yml", ".json")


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
    imported = _convert(args)
    names = ", ".join(imported.secrets)
    if unfit := [name for name, value in imported.secrets.items() if "\0" in value]:
        raise EventstackError(f"the secret {unfit[0]} holds a NUL, which no variable can. Correct it in the input.")
    if args.stack:
        _encrypt(args.stack, imported.secrets)
        saved = f"{names} are now in the stack {args.stack}. Add the printed keys under `config` in its file."
    elif args.env_file:
        _add_to_env_file(Path(args.env_file), imported.secrets)
        saved = f"{names} are in {args.env_file}. Source it before `pulumi up`, and keep it out of version control."
    else:
        saved = f"{names} were not saved. Run again with `--env-file PATH` or `--stack NAME`, or export them."
    for note in (*imported.notes, *([f"secrets: {saved}"] if names else [])):
        print(f"note: {note}", file=sys.stderr)
    sys.stdout.buffer.write(imported.text.encode())  # a YAML file is UTF-8 in any locale
    return 0


def _convert(args: argparse.Namespace) -> "Imported":
    from eventstack.importer.formance import convert as formance
    from eventstack.model.documents import load_documents

    if args.nats_creds and not args.nats:
        raise EventstackError("`--nats-creds` is the login for a server. Add `--nats URL`.")
    files = list(_contents(args.files)) if args.files or not args.nats else []
    references: Literal["env", "config"] = "config" if args.stack else "env"
    written = [each for name, content in files for each in load_documents(io.BytesIO(content), name, as_written=True)]
    if formance.is_for_the_operator(written):
        if args.nats:
            raise EventstackError("Formance's modules declare their own streams. Import the server apart, if at all.")
        return formance.convert(written, skips=args.skip, references=references, secret_namespace=args.secret_namespace)
    from eventstack.importer.convert import convert

    login = {"creds": {"file": args.nats_creds}} if args.nats_creds else {}
    return convert(
        (each for name, content in files for each in load_documents(io.BytesIO(content), name, as_kubectl=True)),
        namespace=args.namespace,
        nats={"url": args.nats, **login} if args.nats else None,
        skips=args.skip,
        public=args.public,
        references=references,
    )


def _contents(files: Sequence[str]) -> Iterator[tuple[str, bytes]]:
    """Each is read once, since it may be a pipe."""
    from eventstack.model.documents import MAX_BYTES, read_content

    if not files and sys.stdin.isatty():
        raise EventstackError("there is no input. Name a file, or pipe `kubectl get … -o yaml` into this command.")
    for name in files or ["-"]:
        if name == "-":
            yield "<stdin>", sys.stdin.buffer.read(MAX_BYTES + 1)
            continue
        path = Path(name)
        for file in sorted(each for each in path.iterdir() if each.suffix in _SUFFIXES) if path.is_dir() else [path]:
            yield str(file), read_content(file)


def _add_to_env_file(path: Path, secrets: Mapping[str, str]) -> None:
    """What the file held stays, since it may be the only copy of a key. A shell takes the last value of a name."""
    lines = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in secrets.items()).encode()
    try:
        before = path.read_bytes() if path.is_file() else b""
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "wb") as file:
            if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                os.fchmod(file.fileno(), 0o600)
            if not (b"\n" + before).endswith(b"\n" + lines):
                file.write(lines if not before or before.endswith(b"\n") else b"\n" + lines)
    except OSError as error:
        raise EventstackError(f"cannot write {path}: {error.strerror}. Check the path.") from None


def _encrypt(stack: str, secrets: Mapping[str, str]) -> None:
    """Values go by standard input, because any user of the machine can read a command line."""
    from eventstack.clients.pulumi_cli import decrypted_json, run_pulumi

    config = decrypted_json(Path.cwd(), stack, f"read the config of {stack}", "config", "--json")
    present = config.get(_SECRETS, {}).get("objectValue") or {}
    if changed := [name for name, value in secrets.items() if present.get(name, value) != value]:
        raise EventstackError(
            f"the stack {stack} has another value for {', '.join(changed)} in `{_SECRETS}`. "
            "Remove it there first, with `pulumi config rm --path`, if it is no longer needed."
        )
    for name, value in secrets.items():
        if name not in present:
            # Pulumi drops one line feed from what it reads.
            arguments = ("config", "set", "--secret", "--path", f"{_SECRETS}.{name}")
            run_pulumi(Path.cwd(), stack, f"save {name} in {stack}", *arguments, stdin=f"{value}\n")
