"""Whose a database is. Its comment names the stack that made it, and says if that stack will drop it.

The names come in as psql variables, so no text of a user's is ever part of the SQL or of the shell command.
"""

from collections.abc import Sequence
from typing import Literal

from eventstack.model.owner import former_environment, split_mark, with_title, without_organization

Use = Literal["alone", "lasting", "shared"]
"""`alone` is an ephemeral stack's, `lasting` any other's, and `shared` takes the database whoever made it."""

MADE_BY = "Made by Eventstack for "
ALONE = " for itself alone"
"""Ends what the Job runs once for, so that a stack that becomes ephemeral has its databases looked at again."""

_UNOWNED = MADE_BY + "the stack "  # as releases up to 0.1.1 began it: any environment may have a stack of that name

_FIND = r"""SELECT count(*) = 0 AS missing, coalesce(max(shobj_description(oid, 'pg_database')), '') AS found
FROM pg_database WHERE datname = :'name' \gset
SELECT :'found' IN (:'mark', :'mark' || ' (ephemeral)') AS ours \gset
"""

CREATE_SQL = (
    _FIND
    + r"""SELECT :'mark' || CASE :'use' WHEN 'alone' THEN ' (ephemeral)' ELSE '' END AS wanted \gset
\if :missing
CREATE DATABASE :"name";
\endif
SELECT format('COMMENT ON DATABASE %I IS %L', :'name', :'wanted')
WHERE :'missing' OR (:'ours' AND :'found' <> :'wanted') \gexec
SELECT format('DO %L', format('BEGIN RAISE USING MESSAGE = %L, DETAIL = %L, HINT = %L; END',
  format(CASE :'use' WHEN 'alone' THEN 'this stack is ephemeral, and did not make the database %I'
    ELSE 'the database %I belongs to an ephemeral stack, which will drop it' END, :'name'),
  coalesce('Its comment is: ' || nullif(:'found', ''), 'It has no comment.'),
  format('Set another `database.name`, or `database.shared: true` to use it all the same. '
    'If it is this stack''s own, run: COMMENT ON DATABASE %I IS %L', :'name', :'wanted')))
WHERE NOT (:'missing' OR :'ours')
  AND (:'use' = 'alone' OR (:'use' = 'lasting' AND :'found' LIKE 'Made by Eventstack for % (ephemeral)')) \gexec
"""
)

DROP_SQL = (
    _FIND
    + r"""\if :ours
DROP DATABASE :"name" WITH (FORCE);
\elif :missing
\else
\o /dev/termination-log
\qecho the database :"name" is kept, because its comment is not :'mark'. If nobody uses it, drop it by hand.
\endif
"""
)

MARK_ANEW_SQL = r"""\set formers `printf %s "$FORMER_MARKS"`
\set role `printf %s "$ROLE"`
SELECT format('COMMENT ON DATABASE %I IS %L', datname, :'mark' || ending)
FROM pg_database, unnest(string_to_array(:'formers', ',')) AS former, unnest(ARRAY['', ' (ephemeral)']) AS ending
WHERE datname = :'name' AND shobj_description(oid, 'pg_database') = former || ending \gexec
SELECT format('COMMENT ON ROLE %I IS %L', rolname, opening || :'mark')
FROM pg_roles, unnest(string_to_array(:'formers', ',')) AS former,
  unnest(ARRAY['', 'A login of ' || :'role' || '. ']) AS opening
WHERE (opening <> '' OR rolname = :'role') AND shobj_description(oid, 'pg_authid') = opening || former \gexec
"""


def former_marks(owner: str, environments: Sequence[str], titles: Sequence[str]) -> str:
    """Every comment that a database may have from before a rename, with and without an organization."""
    present, title = split_mark(owner)
    earlier = (former_environment(each, present.rpartition(":")[0]) for each in environments)
    forms = (form for each in (present, *earlier) for form in (each, without_organization(each)))
    marks = {with_title(form, each) for form in forms for each in (title, *titles)}
    return ",".join(MADE_BY + mark for mark in sorted(marks - {owner}))


def goes_by_name_alone(drop_job: object) -> bool:
    """Whether an earlier release stored this Job, which would take another environment's database for ours."""
    return _UNOWNED in repr(drop_job)
