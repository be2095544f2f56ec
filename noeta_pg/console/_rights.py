"""Whether a page should offer a button. The database and the guard are what refuse a write."""

from noeta_pg.console._context import Context

_MAY_CALL = """
select bool_or(has_function_privilege(oid, 'execute'))::text from pg_catalog.pg_proc
where pronamespace = 'noeta'::regnamespace and proname = %s
"""


async def why_not(console: Context, function: str, access: str) -> str | None:
    """Return why this console cannot call a function, for which a role needs that access, or None if it can."""
    if console.read_only:
        return "this console is read-only"
    if await console.store.value(_MAY_CALL, function) != "true":
        return f"this console's database role lacks {access} access"
    return None
