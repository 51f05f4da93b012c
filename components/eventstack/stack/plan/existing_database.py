"""Keeps an adopted module from being pointed at a new, empty database because the config has the wrong name."""

from dataclasses import replace

from eventstack.model.opaque import substitute
from eventstack.model.plan import Planned
from eventstack.stack.kinds.run.kind import MUST_EXIST

_REQUIRE_SQL = r"""SELECT format('DO %L', format('BEGIN RAISE USING MESSAGE = %L, HINT = %L; END',
  format('the database %I does not exist, so it is not the one that the adopted pods use', :'name'),
  'Set `database.name` and `postgres.url` to theirs. If they have none, adopt the module without `database` first.'))
WHERE NOT EXISTS (SELECT FROM pg_database WHERE datname = :'name') \gexec
"""


def requiring_database(run: Planned) -> Planned:
    """The step that creates a database, made to fail instead where there is none."""
    job = substitute(
        run.inputs["job"],
        lambda variable: variable | {"value": _REQUIRE_SQL + variable["value"]},
        lambda part: isinstance(part, dict) and part.get("name") == "SQL",
    )
    return replace(run, inputs=run.inputs | {"job": job, MUST_EXIST: True})
