"""Implements `database.role: own`: a role that owns the module's database, and the logins that act as that role.

A login is named after its password and never changes, so a new one works beside the old until all pods have it.
Names reach the SQL as psql variables only, and the password only as its SCRAM verifier, which a server's log may show.
"""

import base64
import hashlib
import hmac
from collections.abc import Mapping
from dataclasses import dataclass

from eventstack.model.kubernetes.names import fit_name
from eventstack.model.opaque import Value, derive
from eventstack.stack.definition import Module, Stack
from eventstack.stack.generated import generated_value

_STEM_LIMIT = 63 - len("-0123abcd")
_SCRAM_ROUNDS = 4096


@dataclass(frozen=True)
class OwnRole:
    stem: str
    password_id: str

    @property
    def owner(self) -> str:
        return f"{self.stem}-owner"

    @property
    def password(self) -> Value:
        return generated_value(self.password_id, "password")

    @property
    def login(self) -> Value:
        """It counts as a secret, so that a container gets it together with its password whenever it starts."""
        name: Value = derive(_login, self.stem, self.password)
        return name

    @property
    def login_in_clear(self) -> Value:
        name: Value = derive(_login, self.stem, self.password, conceals=True)
        return name

    def variables(self, grace_seconds: int) -> Mapping[str, Value]:
        verifier = derive(_verifier, self.password)
        return {"ROLE": self.owner, "LOGIN": self.login, "VERIFIER": verifier, "GRACE": str(grace_seconds)}


def own_role(stack: Stack, module: Module) -> OwnRole | None:
    if (database := module.spec.database) is None or database.role != "own":
        return None
    name = stack.database_name(module)
    # The id names no Secret, since none holds the password alone. So a lost state gives a new login, and a module
    # whose data is another stack's gets one of its own here.
    holder = module.data_name if module.data_stack == stack.name else f"{module.data_name}.in.{stack.name}"
    return OwnRole(
        name if len(name) <= _STEM_LIMIT else fit_name(name, limit=_STEM_LIMIT), f"login.{holder}.{database.rotation}"
    )


def _login(stem: str, password: str) -> str:
    return f"{stem}-{hashlib.sha256(f'login {password}'.encode()).hexdigest()[:8]}"


def _verifier(password: str) -> str:
    """Follows RFC 5802. The password is random and used once, so the salt may follow from it."""
    salt = hashlib.sha256(f"salt {password}".encode()).digest()[:16]
    salted = hashlib.pbkdf2_hmac("sha256", password.encode(), salt, _SCRAM_ROUNDS)
    stored = hashlib.sha256(hmac.digest(salted, b"Client Key", "sha256")).digest()
    parts = (base64.b64encode(part).decode() for part in (salt, stored, hmac.digest(salted, b"Server Key", "sha256")))
    return "SCRAM-SHA-256${}:{}${}:{}".format(_SCRAM_ROUNDS, *parts)


_FIND = r"""\set role `printf %s "$ROLE"`
SELECT count(*) = 0 AS missing, coalesce(max(shobj_description(oid, 'pg_authid')), '') = :'mark' AS ours
FROM pg_roles WHERE rolname = :'role' \gset
"""

_LOGINS = """FROM pg_roles WHERE shobj_description(oid, 'pg_authid') = 'A login of ' || :'role' || '. ' || :'mark'"""

# REASSIGN OWNED would take the administrator's other databases along. Each statement commits by itself, so that the
# pods that still run wait for one lock at a time. They log in as the administrator, who is a member of the role.
_TRANSFER_OWNERSHIP = r"""\connect -reuse-previous=on :"name"
SET search_path = pg_catalog, pg_temp;
SET lock_timeout = '10s';
SELECT format('ALTER %s %s OWNER TO %I', replace(it.type, 'statistics object', 'statistics'), it.identity, :'role')
FROM (
  SELECT tableoid, oid, nspowner FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema$)'
  UNION ALL SELECT tableoid, oid, relowner FROM pg_class WHERE relkind IN ('r', 'p', 'v', 'm', 'f') OR (relkind = 'S'
    AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = pg_class.tableoid AND objid = pg_class.oid AND deptype = 'a'))
  UNION ALL SELECT tableoid, oid, typowner FROM pg_type
  UNION ALL SELECT tableoid, oid, proowner FROM pg_proc
  UNION ALL SELECT tableoid, oid, collowner FROM pg_collation
  UNION ALL SELECT tableoid, oid, conowner FROM pg_conversion
  UNION ALL SELECT tableoid, oid, oprowner FROM pg_operator
  UNION ALL SELECT tableoid, oid, opcowner FROM pg_opclass
  UNION ALL SELECT tableoid, oid, opfowner FROM pg_opfamily
  UNION ALL SELECT tableoid, oid, cfgowner FROM pg_ts_config
  UNION ALL SELECT tableoid, oid, dictowner FROM pg_ts_dict
  UNION ALL SELECT tableoid, oid, stxowner FROM pg_statistic_ext
  UNION ALL SELECT tableoid, oid, pubowner FROM pg_publication WHERE NOT puballtables
  UNION ALL SELECT 'pg_largeobject'::regclass, oid, lomowner FROM pg_largeobject_metadata
) AS owned (catalog, id, owner), pg_identify_object(catalog, id, 0) AS it
WHERE pg_get_userbyid(owner) = current_user AND coalesce(it.schema, '') !~ '^(pg_|information_schema$)'
  AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, objsubid) = (catalog, id, 0) AND deptype IN ('e', 'i'))
ORDER BY it.type <> 'schema', id \gexec
"""

GRANT_SQL = (
    _FIND
    + r"""\set login `printf %s "$LOGIN"`
\set verifier `printf %s "$VERIFIER"`
SELECT format('DO %L', format('BEGIN RAISE USING MESSAGE = %L, HINT = %L; END',
  format('the role %I exists, and this stack did not make it', :'role'),
  format('Set another `database.name`. If it is this stack''s own, run: COMMENT ON ROLE %I IS %L', :'role', :'mark')))
WHERE NOT (:'missing' OR :'ours') \gexec
BEGIN;
SELECT format('CREATE ROLE %I', :'role'), format('COMMENT ON ROLE %I IS %L', :'role', :'mark'),
  format('GRANT %I TO CURRENT_USER', :'role') WHERE :'missing' \gexec
SELECT format('CREATE ROLE %I LOGIN PASSWORD %L IN ROLE %I', :'login', :'verifier', :'role'),
  format('COMMENT ON ROLE %I IS %L', :'login', 'A login of ' || :'role' || '. ' || :'mark'),
  format('GRANT %I TO CURRENT_USER', :'login'), format('ALTER ROLE %I SET role = %I', :'login', :'role')
WHERE NOT EXISTS (SELECT FROM pg_roles WHERE rolname = :'login') \gexec
ALTER DATABASE :"name" OWNER TO :"role";
REVOKE ALL ON DATABASE :"name" FROM PUBLIC;
COMMIT;
"""
    + _TRANSFER_OWNERSHIP
)

# This transfers ownership once more, for what the old pods made meanwhile. Ending pods get their grace period first.
RETIRE_SQL = (
    _FIND
    + _TRANSFER_OWNERSHIP
    + rf"""\set login `printf %s "$LOGIN"`
\set grace `printf %s "$GRACE"`
SELECT pg_sleep(:'grace') {_LOGINS} AND rolname <> :'login' AND rolcanlogin LIMIT 1;
SELECT format('ALTER ROLE %I NOLOGIN', rolname) {_LOGINS} AND rolname <> :'login' \gexec
SELECT format('REASSIGN OWNED BY %I TO %I', rolname, :'role'), format('DROP OWNED BY %I', rolname),
  format('DROP ROLE %I', rolname) {_LOGINS} AND rolname <> :'login'
  AND NOT EXISTS (SELECT FROM pg_stat_activity WHERE usename = rolname) \gexec
"""
)

DROP_SQL = (
    _FIND
    + rf"""SELECT :'ours' AND NOT EXISTS (SELECT FROM pg_database WHERE datname = :'name') AS unused \gset
\if :unused
SELECT format('DROP ROLE %I', rolname) {_LOGINS} \gexec
DROP ROLE :"role";
\endif
"""
)
