"""Confining a client to one tenant."""

import copy
from collections.abc import Sequence
from typing import Any, Self
from uuid import UUID

import psycopg
from psycopg import sql
from psycopg.pq import TransactionStatus

from noeta_pg import _json
from noeta_pg.client._plan import Row
from noeta_pg.errors import AccessDenied, InvalidArgument

_MAX_BYTES = 512

# A schema that knows no tenants would ignore the setting. It has no `current_tenant` either, so this fails there.
_ENTER = sql.SQL("""
select
  scope,
  pg_catalog.set_config('noeta.lent_tenant', '=' || coalesce(setting, ''), true) as kept,
  pg_catalog.set_config('noeta.tenant', {}, true)
from (select noeta.current_tenant(), pg_catalog.current_setting('noeta.tenant', true) offset 0) found (scope, setting)
""")
# The server keeps what to restore, since a caller that is cancelled may never read the reply to _ENTER.
_RESTORE = sql.SQL("""
select
  pg_catalog.set_config('noeta.tenant', substr(kept, 2), true), pg_catalog.set_config('noeta.lent_tenant', '', true)
from pg_catalog.current_setting('noeta.lent_tenant', true) kept where kept <> ''
""")


def checked(tenant: object) -> str:
    """To the kernel an empty tenant means all. And no name is tidied, since two could then become one."""
    name = str(tenant) if isinstance(tenant, UUID) else tenant
    if not isinstance(name, str) or not name.strip() or _json.clean(name) != name or len(name.encode()) > _MAX_BYTES:
        raise InvalidArgument(f"tenant must be text of up to {_MAX_BYTES} bytes, and not blank: not {tenant!r:.80}")
    return name


class Confinable:
    """What both clients know of tenants."""

    _tenant: str | None = None
    #: The client whose connections this one uses, if `for_tenant` made it.
    _origin: Self | None = None
    _closed = False

    def for_tenant(self, tenant: str | UUID) -> Self:
        """Return a client that sees this tenant's tasks alone, and starts tasks as theirs.

        It uses this client's connections, so make one for each request. It need not be closed.
        """
        return self._confined(checked(tenant))

    def _confined(self, tenant: str) -> Self:
        _require_same(self._tenant, tenant, "client")
        confined = copy.copy(self)
        confined._tenant, confined._origin = tenant, self._origin or self
        return confined

    @property
    def _is_closed(self) -> bool:
        return self._closed or (self._origin is not None and self._origin._closed)


class Visit:
    """The statements around one query. The setting never outlasts a transaction, which a pooler would pass on."""

    def __init__(self, conn: psycopg.Connection[Any] | psycopg.AsyncConnection[Any], tenant: str) -> None:
        self._conn = conn
        self._tenant = tenant
        self._begins = conn.autocommit and conn.info.transaction_status == TransactionStatus.IDLE

    def enter(self) -> sql.Composed:
        """Pass the rows of its last result to `admit`."""
        return sql.SQL("begin;" if self._begins else "") + _ENTER.format(self._tenant)

    def admit(self, rows: Sequence[Row]) -> None:
        _require_same(rows[0]["scope"], self._tenant, "connection")

    def leave(self, succeeded: bool) -> sql.SQL | None:
        status = self._conn.info.transaction_status
        if self._begins and status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
            return sql.SQL("commit" if succeeded else "rollback")
        return _RESTORE if status == TransactionStatus.INTRANS else None


def _require_same(scope: str | None, tenant: str, what: str) -> None:
    if scope not in (None, tenant):
        raise AccessDenied(f"this {what} is confined to tenant {scope}, so it cannot act for another")
