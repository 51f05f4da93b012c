"""The content of a ConfigMap: text from the config, and files byte for byte."""

import base64
import re
from collections.abc import Iterator
from pathlib import Path

from eventstack.model.opaque import Value
from eventstack.model.problems import Findings
from eventstack.model.sensitive import MAX_FILE_BYTES
from eventstack.stack.spec.service import ConfigSpec
from eventstack.stack.spec.values import DATA_KEY


def config_content(spec: ConfigSpec, findings: Findings) -> dict[str, dict[str, Value]]:
    """The fields `data` and `binaryData`."""
    text: dict[str, Value] = dict(spec.data)
    binary: dict[str, Value] = {}
    room = MAX_FILE_BYTES - sum(len(value.encode()) for value in text.values() if isinstance(value, str))
    for index, given in enumerate(spec.files):
        place = findings.at("files", index)
        try:
            for file in _files(Path(given), place):
                if not re.fullmatch(DATA_KEY, file.name):
                    place.error(f"the name of {file} cannot be a key", "Use letters, digits, `-`, `_` and `.`.")
                elif file.name in text or file.name in binary:
                    place.error(f"the config has the key `{file.name}` already", "Rename one, or use two configs.")
                elif (room := room - file.stat().st_size) < 0:
                    place.error(f"with {file} it is over 1 MiB, the most that a ConfigMap holds", "Split the config.")
                    break
                else:
                    content = file.read_bytes()
                    if b"\0" not in content and content.decode(errors="ignore").encode() == content:
                        text[file.name] = content.decode()
                    else:
                        binary[file.name] = base64.b64encode(content).decode()
        except OSError as error:
            place.error(f"cannot read {error.filename}: {error.strerror}", "Check the path.")
    return {"data": dict(sorted(text.items())), "binaryData": dict(sorted(binary.items()))}


def _files(path: Path, findings: Findings) -> Iterator[Path]:
    entries = [path]
    if path.is_dir() and not (entries := sorted(each for each in path.iterdir() if each.name[0] != ".")):
        findings.error(f"the folder {path} has no files", "Check the path.")
    for entry in entries:
        if entry.is_file():
            yield entry
        elif entry.is_dir():
            findings.warn(f"a ConfigMap has no folders, so {entry} is left out", "Give it a config of its own.")
        else:
            findings.error(f"there is no file {entry}", "Write its path from the project's folder.")
