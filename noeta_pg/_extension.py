"""The same schema, as a Postgres extension."""

from noeta_pg import schema

_CONTROL = """\
comment = 'durable tasks that wait for free'
default_version = '{version}'
encoding = 'UTF8'
relocatable = false
schema = noeta
superuser = false
"""

_NOT_FOR_PSQL = '\\echo Use "create extension noeta" to load this file. \\quit\n\n'

_DUMP_THE_DATA = """
-- pg_dump would otherwise leave an extension's rows out. Not those that "create extension" writes again.
-- One statement a table: each call updates the extension's own row.
do $$
declare
  each_table pg_catalog.oid;
begin
  for each_table in
    select c.oid from pg_catalog.pg_class c
    where c.relnamespace = 'noeta'::pg_catalog.regnamespace and c.relkind in ('r', 'S')
      and c.relname not in ('_migration', '_secret')
  loop
    perform pg_catalog.pg_extension_config_dump(each_table, '');
  end loop;
end
$$;
"""


def files() -> dict[str, str]:
    """Return the control file and the scripts, by name. An extension's version is the number of a migration."""
    written: dict[str, str] = {}
    before = ""
    for migration in schema._migrations():
        script = schema._script([migration], for_extension=True)
        written[f"noeta--{before}{migration.version}.sql"] = _NOT_FOR_PSQL + script + _DUMP_THE_DATA
        written["noeta.control"] = _CONTROL.format(version=migration.version)
        before = f"{migration.version}--"
    return written
