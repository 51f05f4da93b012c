"""What a change means for the data in a module's database. `pulumi preview` and a review say it in the same words."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from eventstack.model.plan import Inputs
from eventstack.model.versions import parse_version
from eventstack.stack.database.marks import ALONE

_ID = re.compile(rf"(?:\S+ in )?(?P<id>(?P<name>.+)-[0-9a-f]{{8}})(?:{ALONE})?")


class Move(NamedTuple):
    text: str
    is_certain: bool


def database_move(olds: Inputs, news: Inputs) -> Move | None:
    """Between two sets of a Run's inputs. An address that is hidden or not known yet may still be the same."""
    old, new = database_of(olds), news.get("database")
    if not (old and new) or old["id"] == new["id"]:
        return None
    is_certain = old["name"] != new["name"] or (isinstance(old["id"], str) and isinstance(new["id"], str))
    former, coming = (f"{each['name']} on {each['server']}" for each in (old, new))
    former += " as it was before" if former == coming else ""
    text = f"moves {news['module']} from the database {former} to {coming}: the data stays behind"
    return Move(text if is_certain else f"if the server's address differs, {text}", is_certain)


def database_of(inputs: Inputs) -> Inputs | None:
    """Releases up to 0.2 stored only what a Job ran once for."""
    if "database" in inputs or inputs.get("step") not in ("create-database", "migrate"):
        return inputs.get("database")
    found = _ID.fullmatch(once_for) if isinstance(once_for := inputs.get("onceFor"), str) else None
    return found.groupdict() | {"server": "its former server"} if found else None


def migrated_versions(done: Iterable[object], database: Inputs | None) -> list[str]:
    """From a migration's record, in the order in which they ran."""
    parts = (each.partition(" in ") for each in done if isinstance(each, str))
    return [release.partition("@")[0] for release, _, id_ in parts if database and id_ == database["id"]]


def schema_ahead(inputs: Inputs, migrated: list[str]) -> str | None:
    """Tags that are no versions, such as commits, are in the order of their migrations."""
    version = inputs["version"]
    if (wanted := parse_version(version)) is None:
        newest = migrated[-1] if version in migrated else version
    else:
        newest = max((version, *migrated), key=lambda each: parse_version(each) or wanted)
    if newest == version:
        return None
    return f"the schema of {inputs['module']} stays at {newest}, and {version} has to work with it"
