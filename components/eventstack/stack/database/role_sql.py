"""The SQL that makes a module's role and its logins, hands its database over, and retires and drops them.

Names reach it as psql variables only, and the password as its SCRAM verifier, which a server's log may show. It sets
nothing beyond a transaction, because a pooler hands the same connection to the module's pods.
"""

_FIND = r"""\set role `printf %s "$ROLE"`
SELECT count(*) = 0 AS missing, coalesce(max(shobj_description(oid, 'pg_authid')), '') = :'mark' AS ours
FROM pg_roles WHERE rolname = :'role' \gset
"""

_LOGINS = """FROM pg_roles WHERE shobj_description(oid, 'pg_authid') = 'A login of ' || :'role' || '. ' || :'mark'"""

# The database's owner may have set a search path that puts its own functions before the system's.
_SAFE_PATH = "SET LOCAL search_path = pg_catalog, pg_temp"
_CONNECT = '\\connect -reuse-previous=on :"name"\n'

# REASSIGN OWNED would take the administrator's other databases along. Each statement commits by itself, so that the
# pods that still run wait for one lock at a time. They log in as the administrator, who is a member of the role.
_TRANSFER_OWNERSHIP = rf"""{_SAFE_PATH} \;
SELECT format('{_SAFE_PATH}; SET LOCAL lock_timeout = 10000; ALTER %s %s OWNER TO %I',
  replace(it.type, 'statistics object', 'statistics'), it.identity, :'role')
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

# Supabase has crashed on `GRANT … TO CURRENT_USER`, so the user is named. Neon refuses a verifier.
_CREATE_LOGIN = r"""SELECT NOT EXISTS (SELECT FROM pg_roles WHERE rolname = :'login') AS is_new,
  EXISTS (SELECT FROM pg_roles WHERE rolname = 'neon_superuser') AS is_neon,
  pg_get_userbyid(datdba) <> :'role' AS is_handover FROM pg_database WHERE datname = :'name' \gset
\if :is_neon
\set verifier `printf %s "$PASSWORD"`
\else
\set verifier `printf %s "$VERIFIER"`
\endif
SELECT format('CREATE ROLE %I', :'role'), format('COMMENT ON ROLE %I IS %L', :'role', :'mark'),
  format('GRANT %I TO %I', :'role', current_user) WHERE :'missing' \gexec
SELECT format('CREATE ROLE %I LOGIN PASSWORD %L IN ROLE %I', :'login', :'verifier', :'role'),
  format('COMMENT ON ROLE %I IS %L', :'login', 'A login of ' || :'role' || '. ' || :'mark'),
  format('GRANT %I TO %I', :'login', current_user), format('ALTER ROLE %I SET role = %I', :'login', :'role')
WHERE :'is_new' \gexec
"""

# The new login gets the settings of the one before it, which at first is the administrator. `$user` meant that one.
# `FROM CURRENT` keeps a value out of the statement, where a list such as the search path could not be quoted.
_COPY_SETTINGS = rf"""SELECT format('SELECT pg_catalog.set_config(%L, %L, true)', name, CASE
    WHEN name = 'search_path' AND rolname = current_user
    THEN replace(value, '"$user"', quote_ident(rolname)) ELSE value END),
  format('ALTER ROLE %I SET %I FROM CURRENT', :'login', name)
FROM pg_roles AS former, pg_settings, LATERAL (
  SELECT substr(entry, length(name) + 2), setdatabase FROM pg_db_role_setting, unnest(setconfig) AS entry
  WHERE setrole = former.oid AND starts_with(entry, name || '=')
    AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = :'name'))
  UNION ALL SELECT reset_val, NULL WHERE name = 'search_path' AND to_regnamespace(quote_ident(rolname)) IS NOT NULL
  ORDER BY 2 DESC NULLS LAST LIMIT 1) AS chosen (value)
WHERE :'is_new' AND context = 'user'
  AND former.rolname = coalesce(
    (SELECT rolname {_LOGINS} AND rolname <> :'login' ORDER BY oid DESC LIMIT 1), current_user) \gexec
"""

_CLOSED_SCHEMAS = r"""FROM pg_namespace, unnest(ARRAY['USAGE', 'CREATE']) AS privilege
WHERE pg_get_userbyid(nspowner) NOT IN (current_user, 'pg_database_owner') AND nspname !~ '^(pg_|information_schema$)'
  AND (nspname = ANY (:'path')
    OR oid IN (SELECT relnamespace FROM pg_class WHERE pg_get_userbyid(relowner) = current_user))
  AND has_schema_privilege(oid, privilege) AND NOT has_schema_privilege(:'role', oid, privilege)"""

# A schema that stays another's, as `public` does on Azure, is opened to the role if the administrator can.
# Then the two are compared. Where the administrator owns no table, the pods may have had the login that does.
_CHECK_RIGHTS = rf"""SELECT format('GRANT %s ON SCHEMA %I TO %I', privilege, nspname, :'role') {_CLOSED_SCHEMAS} \gexec
WITH relations AS (
  SELECT oid, relkind, relowner, pg_get_userbyid(relowner) IN (current_user, :'role') AS is_ours FROM pg_class
  WHERE relkind IN ('r', 'p', 'v', 'm', 'f', 'S') AND relnamespace::regnamespace::text !~ '^(pg_|information_schema$)'
    AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (pg_class.tableoid, pg_class.oid, 'e'))
), lacking (what, owner) AS (
  SELECT 'database ' || quote_ident(datname), datdba FROM pg_database
  WHERE datname = :'name' AND NOT pg_has_role(datdba, 'USAGE')
  UNION SELECT 'schema ' || quote_ident(nspname), nspowner {_CLOSED_SCHEMAS}
  UNION SELECT oid::regclass::text, relowner
  FROM relations, unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) AS privilege
  WHERE NOT is_ours AND CASE relkind
    WHEN 'S' THEN has_sequence_privilege(oid, 'USAGE') AND NOT has_sequence_privilege(:'role', oid, 'USAGE')
    ELSE NOT has_table_privilege(:'role', oid, privilege) AND (has_table_privilege(oid, privilege)
      OR (privilege = 'SELECT' AND relkind = 'r' AND NOT EXISTS (SELECT FROM relations WHERE is_ours))) END
  UNION SELECT oid::regprocedure::text, proowner FROM pg_proc
  WHERE pg_get_userbyid(proowner) <> current_user AND pronamespace <> 'pg_catalog'::regnamespace
    AND current_user::text IN (SELECT pg_get_userbyid(grantee) FROM aclexplode(proacl))
    AND NOT has_function_privilege(:'role', oid, 'EXECUTE')
)
SELECT format('DO %L', format('BEGIN RAISE USING MESSAGE = %L, HINT = %L; END',
  format('nothing was changed, because the module''s own login could not use what belongs to %s: %s',
    string_agg(DISTINCT owner::regrole::text, ', '), left(string_agg(what, ', ' ORDER BY what), 300)),
  format('Make %1$I their owner, or remove `database.role`. To leave them theirs, grant %2$I what it needs%3$s',
    current_user, :'role', CASE WHEN :'missing' THEN format(', after: CREATE ROLE %1$I; COMMENT ON ROLE %1$I IS %2$L; '
      'GRANT %1$I TO %3$I', :'role', :'mark', current_user) END)))
FROM lacking HAVING count(*) > 0 \gexec
GRANT CONNECT ON DATABASE :"name" TO :"role";
"""

# Only a login shows whether pg_hba.conf, or a pooler with a list of users, lets the new one in.
_TRY_LOGIN = rf"""\set answer `PGPASSWORD="$PASSWORD" psql -XAtw -d "$LOGIN_URI" -c 'SELECT current_user' 2>&1`
BEGIN; {_SAFE_PATH};
SELECT :'role' <> ALL (string_to_array(:'answer', E'\n')) AS is_locked_out \gset
\if :is_locked_out
SELECT format('DROP ROLE %I', :'login') WHERE :'is_new' \gexec
SELECT format('DROP OWNED BY %I', :'role'), format('DROP ROLE %I', :'role') WHERE :'missing' \gexec
SELECT 'COMMIT', format('DO %L', format('BEGIN RAISE USING MESSAGE = %L, DETAIL = %L, HINT = %L; END',
  'nothing was changed, because the module''s own login cannot get in', 'Trying it gave: ' || :'answer',
  'Let a pooler look its users up, as with `auth_query`, and let pg_hba.conf admit them. Or remove `database.role`.'
)) \gexec
\endif
"""

# Readers go on getting new tables. Whoever has a part in the database or is connected to it may still connect: that
# includes a pooler's `auth_user`, which has just looked the new login up.
_HAND_OVER = r"""SELECT format('ALTER DEFAULT PRIVILEGES FOR ROLE %I %s %s', :'role',
  'IN SCHEMA ' || nullif(defaclnamespace, 0)::regnamespace, format(action,
    CASE defaclobjtype WHEN 'r' THEN 'TABLES' WHEN 'S' THEN 'SEQUENCES' WHEN 'f' THEN 'FUNCTIONS' WHEN 'T' THEN 'TYPES'
      WHEN 'n' THEN 'SCHEMAS' ELSE 'LARGE OBJECTS' END, coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC')))
FROM pg_default_acl, LATERAL (
  SELECT 'REVOKE ALL ON %s FROM %s', 0::oid, 1 WHERE defaclnamespace = 0
  UNION ALL SELECT 'GRANT ' || privilege_type || ' ON %s TO %s' || CASE WHEN is_grantable THEN ' WITH GRANT OPTION'
    ELSE '' END, grantee, 2 FROM aclexplode(defaclacl) WHERE grantee <> defaclrole) AS steps (action, grantee, turn)
WHERE pg_get_userbyid(defaclrole) = current_user ORDER BY turn \gexec
SELECT format('GRANT %s ON DATABASE %I TO %I', CASE WHEN others.oid = datdba THEN 'ALL' ELSE 'CONNECT, TEMPORARY' END,
  datname, rolname) FROM pg_database, pg_roles AS others
WHERE datname = :'name' AND rolname NOT IN (current_user, :'role', :'login') AND NOT rolsuper
  AND (others.oid = datdba OR has_database_privilege('public', pg_database.oid, 'CONNECT') AND (
    rolname IN ('pg_monitor', 'pg_read_all_data')
    OR others.oid IN (SELECT refobjid FROM pg_shdepend WHERE dbid = pg_database.oid)
    OR others.oid IN (SELECT usesysid FROM pg_stat_activity WHERE datid = pg_database.oid)))
UNION ALL SELECT format('ALTER DATABASE %I OWNER TO %I', :'name', :'role') ORDER BY 1 \gexec
REVOKE ALL ON DATABASE :"name" FROM PUBLIC;
"""

GRANT_SQL = rf"""{_FIND}\set login `printf %s "$LOGIN"`
SELECT format('DO %L', format('BEGIN RAISE USING MESSAGE = %L, HINT = %L; END',
  format('the role %I exists, and this stack did not make it', :'role'),
  format('Set another `database.name`. If it is this stack''s own, run: COMMENT ON ROLE %I IS %L', :'role', :'mark')))
WHERE NOT (:'missing' OR :'ours') \gexec
{_CONNECT}SELECT pg_catalog.current_schemas(false) AS path \gset
BEGIN; {_SAFE_PATH};
{_CREATE_LOGIN}\if :is_handover
{_CHECK_RIGHTS}\endif
{_COPY_SETTINGS}COMMIT;
{_TRY_LOGIN}\if :is_handover
{_HAND_OVER}\endif
COMMIT;
{_TRANSFER_OWNERSHIP}"""

# Ending pods get their grace period first. Then ownership is transferred once more, for what they made meanwhile.
RETIRE_SQL = rf"""{_FIND}\set login `printf %s "$LOGIN"`
\set grace `printf %s "$GRACE"`
SELECT pg_sleep(:'grace') {_LOGINS} AND rolname <> :'login' AND rolcanlogin LIMIT 1;
SELECT format('ALTER ROLE %I NOLOGIN', rolname) {_LOGINS} AND rolname <> :'login' \gexec
{_CONNECT}{_TRANSFER_OWNERSHIP}BEGIN; {_SAFE_PATH}; SET LOCAL lock_timeout = 10000;
SELECT format('REASSIGN OWNED BY %I TO %I', rolname, :'role'), format('DROP OWNED BY %I', rolname),
  format('DROP ROLE %I', rolname) {_LOGINS} AND rolname <> :'login'
  AND NOT EXISTS (SELECT FROM pg_stat_activity WHERE usename = rolname) \gexec
COMMIT;
"""

DROP_SQL = (
    _FIND
    + rf"""SELECT :'ours' AND NOT EXISTS (SELECT FROM pg_database WHERE datname = :'name') AS unused \gset
\if :unused
SELECT format('DROP ROLE %I', rolname) {_LOGINS} \gexec
DROP ROLE :"role";
\endif
"""
)
