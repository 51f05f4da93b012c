"""Moves the bulk of a config into files, and saves those and the secrets without overwriting another import's."""

import copy
import glob
import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from eventstack.clients.pulumi_cli import decrypted_json, run_pulumi
from eventstack.importer.output import SECRETS_KEY, STACKS_KEY, Config, Vault, yaml_text
from eventstack.model.documents import read_content
from eventstack.model.kubernetes.manifests import non_empty
from eventstack.model.printing import to_yaml
from eventstack.model.problems import EventstackError
from eventstack.model.sensitive import as_bytes, as_text
from eventstack.program.include import INCLUDE

_LONGEST_INLINE_VALUE = 512
_LARGEST_INLINE_CONFIG = 48_000
"""Pulumi escapes the config twice, so this leaves room below its limit of 128 KiB."""


def split_into_files(config: Config, folder: Path) -> tuple[Config, dict[Path, str]]:
    """Returns the config that names files in `folder`, and their text."""
    config, files = copy.deepcopy(config), dict[Path, str]()
    for name, stack in config.get(STACKS_KEY, {}).items():
        for module, settings in stack.get("modules", {}).items():
            for key, entry in settings.get("configs", {}).items():
                files |= _take_long_values(entry, folder / name / "configs" / module / key)
        for manifest in stack.pop("objects", ()):
            stem = re.sub("[^-.a-z0-9]", "-", f"{manifest['kind']}-{manifest['metadata']['name']}".lower())[:200]
            file = folder / name / "manifests" / f"{stem}.yaml"
            files[file] = f"{files[file]}---\n{to_yaml([manifest])}" if file in files else to_yaml([manifest])
            stack["manifests"] = [file.parent.as_posix()]
    if STACKS_KEY in config and len(json.dumps(config)) > _LARGEST_INLINE_CONFIG:
        stacks = config.pop(STACKS_KEY)
        included = {folder / name / "stack.yaml": yaml_text({STACKS_KEY: {name: stacks[name]}}) for name in stacks}
        config, files = {INCLUDE: [glob.escape(file.as_posix()) for file in included]} | config, files | included
    return config, files


def _take_long_values(entry: Config, folder: Path) -> dict[Path, str]:
    data = entry.pop("data", {})
    long = {key: text for key, text in data.items() if len(text) > _LONGEST_INLINE_VALUE and "\0" not in text}
    # A folder stands for all of its files, except those that start with a dot.
    named = [folder / key for key in long] if any(key.startswith(".") for key in long) else [folder] if long else []
    inline = {key: text for key, text in data.items() if key not in long}
    entry |= non_empty(data=inline, files=[each.as_posix() for each in named])
    return {folder / key: text for key, text in long.items()}


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise EventstackError(f"cannot write {path}: {error.strerror}. Check the path.") from None


def refuse_to_overwrite(files: Mapping[Path, str], folder: Path) -> None:
    """Another environment may deploy what is there, and a file that stayed would be deployed by this one."""
    for own in sorted({folder / file.relative_to(folder).parts[0] for file in files}):
        for file in sorted(each for each in own.rglob("*") if each.is_file()):
            if file not in files or read_content(file) != as_bytes(files[file]):
                raise EventstackError(
                    f"{file} is there already, and this import would not write it so. Give each environment its "
                    f"own `--output`, or delete {own} first."
                )


def save_files(files: Mapping[Path, str]) -> None:
    for file, text in files.items():
        with _writing(file):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(as_bytes(text))


def env_file_vault(path: Path) -> Vault:
    """Returns a vault that gives no name a second value, since the file may serve another environment too."""
    try:
        words = shlex.split(as_text(read_content(path)), comments=True) if path.is_file() else []
    except ValueError:
        raise EventstackError(f"{path} has a quote that is not closed. Correct it, or name another file.") from None
    taken = {name: value for name, equals, value in (word.partition("=") for word in words) if equals}
    folder = path.with_name(f"{path.name}.d")
    taken |= {file.as_posix(): as_text(read_content(file)) for file in folder.glob("*") if file.is_file()}
    return Vault("env", taken, folder)


def save_to_env_file(path: Path, secrets: Mapping[str, str], vault: Vault) -> None:
    """Only appends, since the file may hold the only copy of a key."""
    new = {name: value for name, value in secrets.items() if name not in vault.taken}
    lines = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in new.items() if "/" not in name)
    with _writing(path):
        before = path.read_bytes() if path.is_file() else b""
        _append(path, lines if not (lines and before) or before.endswith(b"\n") else f"\n{lines}")
        for name in (name for name in new if "/" in name):
            Path(name).parent.mkdir(mode=0o700, exist_ok=True)
            _append(Path(name), new[name])
        _have_git_ignore([path, *{Path(name).parent for name in secrets if "/" in name}])


def _append(path: Path, text: str) -> None:
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "wb") as file:
        if path.is_file():
            path.chmod(0o600)
        file.write(as_bytes(text))


def _have_git_ignore(paths: list[Path]) -> None:
    for path in paths if shutil.which("git") else ():
        command = ("git", "check-ignore", "--quiet", "--no-index", "--", path.name)
        if subprocess.run(command, cwd=path.parent, capture_output=True, check=False).returncode == 1:
            ignore = path.with_name(".gitignore")
            before = ignore.read_bytes() if ignore.exists() else b""
            line = "/" + re.sub(r"([][*?\\ ])", r"\\\1", path.name)
            ignore.write_bytes(before + as_bytes(f"{line}\n" if before[-1:] in (b"", b"\n") else f"\n{line}\n"))


def save_to_stack(stack: str, secrets: Mapping[str, str]) -> None:
    """Passes the values on standard input, because any user of the machine can read a command line."""
    config = decrypted_json(Path.cwd(), stack, f"read the config of {stack}", "config", "--json")
    stored = config.get(SECRETS_KEY, {}).get("objectValue") or {}
    if changed := [name for name, value in secrets.items() if stored.get(name, value) != value]:
        raise EventstackError(
            f"the stack {stack} has another value for {', '.join(changed)} in `{SECRETS_KEY}`. "
            "Remove it there first, with `pulumi config rm --path`, if it is no longer needed."
        )
    for name, value in secrets.items():
        if name not in stored:
            # Pulumi drops one line feed from what it reads.
            arguments = ("config", "set", "--secret", "--path", f"{SECRETS_KEY}.{name}")
            run_pulumi(Path.cwd(), stack, f"save {name} in {stack}", *arguments, stdin=f"{value}\n")
