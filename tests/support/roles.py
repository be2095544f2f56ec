"""Roles with a level of access. They belong to the server, so they outlive a test; their grants do not."""

from contextlib import suppress

import psycopg
from psycopg import sql
from psycopg.conninfo import make_conninfo

from tests.support.databases import as_superuser, connect


def as_role(dsn, name, *levels, options=""):
    """Return the DSN of a role, which is made if need be, after granting it these levels."""
    with connect(as_superuser(dsn)) as admin:
        with suppress(psycopg.errors.DuplicateObject):
            admin.execute(sql.SQL(f"create role {{}} login {options}").format(sql.Identifier(name)))
        for level in levels:
            admin.execute("select noeta.grant_access(%s, %s)", [name, level])
    return make_conninfo(dsn, user=name)


def rights(dsn, role):
    """All that a role may do in the schema: the names of functions, and pairs such as "select tasks"."""
    query = """
        select proname::text as right from pg_proc
        where pronamespace = 'noeta'::regnamespace and has_function_privilege(%(role)s, oid, 'execute')
        union all
        select verb || ' ' || relname
        from pg_class, unnest('{select,insert,update,delete,truncate,references,trigger}'::text[]) verb
        where relnamespace = 'noeta'::regnamespace and relkind in ('r', 'v', 'S')
          and has_table_privilege(%(role)s, oid, verb)
        union all
        select verb from unnest('{usage,create}'::text[]) verb where has_schema_privilege(%(role)s, 'noeta', verb)
    """
    with connect(as_superuser(dsn)) as admin:
        return {row["right"] for row in admin.execute(query, {"role": role})}
