"""Write docs/sql-reference.md from the comments on the public functions and views."""

import inspect
import re
from dataclasses import dataclass
from pathlib import Path

import psycopg
from psycopg.rows import class_row

from noeta_pg import schema
from noeta_pg.embedded._server import TemporaryServer

REFERENCE = Path(__file__).resolve().parent.parent / "docs" / "sql-reference.md"

INTRODUCTION = """\
# SQL reference

Every public function and view of schema `noeta`. A name that starts with `_` is private, and so is every table.
In psql, `\\df+ noeta.*` and `\\dv+ noeta.*` show the same text: `make reference` writes this page from the
comments in `sql/`.
"""

# Functions and views draw their oids from one counter, so oid order is the manifest's order.
# The installer's own function is older than all of them, and belongs last.
OBJECTS = """
with columns as (
  select
    attrelid,
    array_agg(attname || ' ' || format_type(atttypid, atttypmod) order by attnum) as columns,
    array_agg('`' || attname || '`: ' || col_description(attrelid, attnum) order by attnum)
      filter (where col_description(attrelid, attnum) is not null) as notes
  from pg_attribute
  where attnum > 0 and not attisdropped
  group by attrelid
),
objects as (
  select
    p.oid, p.proname as name, obj_description(p.oid, 'pg_proc') as comment,
    coalesce(a.inputs, '{}') as arguments,
    case
      when coalesce(a.outputs, c.columns) is null then pg_get_function_result(p.oid)
      when p.proretset then 'table'
      else 'row'
    end as result,
    coalesce(a.outputs, c.columns) as columns, c.notes
  from pg_proc as p
  join pg_type as t on t.oid = p.prorettype
  left join columns as c on c.attrelid = t.typrelid
  cross join lateral (
    select
      array_agg(declared || coalesce(' = ' || pg_get_function_arg_default(p.oid, n::int), '') order by n)
        filter (where coalesce(mode, 'i') in ('i', 'b', 'v')) as inputs,
      array_agg(declared order by n) filter (where mode in ('o', 'b', 't')) as outputs
    from unnest(coalesce(p.proallargtypes, p.proargtypes::oid[]), p.proargmodes, p.proargnames)
      with ordinality as argument (type, mode, name, n)
    cross join concat_ws(' ', case mode when 'v' then 'variadic' end, nullif(name, ''), format_type(type, null))
      as declared
  ) as a
  where p.pronamespace = 'noeta'::regnamespace
  union all
  select v.oid, v.relname, obj_description(v.oid, 'pg_class'), null, null, c.columns, c.notes
  from pg_class as v
  join columns as c on c.attrelid = v.oid
  where v.relnamespace = 'noeta'::regnamespace and v.relkind = 'v'
)
select name, comment, arguments, result, columns, notes
from objects
where not starts_with(name, '_')
order by name = 'schema_version', oid
"""


@dataclass
class PublicObject:
    name: str
    comment: str | None
    arguments: list[str] | None  # None for a view
    result: str | None
    columns: list[str] | None
    notes: list[str] | None

    @property
    def description(self) -> str:
        return inspect.cleandoc(self.comment or "")

    @property
    def summary(self) -> str:
        paragraph = " ".join(self.description.split("\n\n")[0].split())
        return re.split(r"(?<=\.) ", paragraph)[0].replace("|", r"\|")

    @property
    def signature(self) -> str:
        if self.arguments is None:
            return listed(f"view noeta.{self.name} ", self.columns or [])
        result = listed(f"returns {self.result} ", self.columns) if self.columns else f"returns {self.result}"
        return listed(f"noeta.{self.name}", self.arguments) + "\n" + as_typed(result)


def as_typed(declaration: str) -> str:
    """Spell a declaration as people type it, not as the catalog prints it."""
    declaration = declaration.replace("timestamp with time zone", "timestamptz").replace("SETOF ", "setof ")
    return re.sub(r"::[\w.\[\]]+$", "", declaration).replace("= NULL", "= null")


def listed(head: str, items: list[str]) -> str:
    items = [as_typed(item) for item in items]
    line = f"{head}({', '.join(items)})"
    return line if len(line) <= 80 else f"{head}(\n  " + ",\n  ".join(items) + "\n)"


def public_objects(dsn: str) -> list[PublicObject]:
    with psycopg.connect(dsn, row_factory=class_row(PublicObject), options="-c search_path=") as conn:
        return conn.execute(OBJECTS).fetchall()


def render(dsn: str) -> str:
    overloads: dict[str, list[PublicObject]] = {}
    for each in public_objects(dsn):
        overloads.setdefault(each.name, []).append(each)
    parts = [INTRODUCTION, "| Name | What it is for |\n|---|---|"]
    parts += [f"| [`{name}`](#noeta{name}) | {forms[0].summary} |" for name, forms in overloads.items()]
    for name, forms in overloads.items():
        parts.append(f"\n## noeta.{name}")
        for each in forms:
            parts.append(f"\n```sql\n{each.signature}\n```\n\n{each.description}")
            if each.notes:
                parts += ["", *(f"- {' '.join(note.split())}" for note in each.notes)]
    return "\n".join(parts) + "\n"


if __name__ == "__main__":
    with TemporaryServer() as server:
        schema.install(server.dsn)
        REFERENCE.parent.mkdir(exist_ok=True)
        REFERENCE.write_text(render(server.dsn), encoding="utf-8")
    print(f"Wrote docs/{REFERENCE.name}")
