"""What every route has."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Annotated, TypeVar
from uuid import UUID

from fastapi import Depends, HTTPException, Request, Response

from noeta_pg.client import _tenants
from noeta_pg.console._store import Store
from noeta_pg.errors import InvalidArgument

_T = TypeVar("_T")

UserOf = Callable[[Request], str | Awaitable[str | None] | None]
TenantOf = Callable[[Request], str | UUID | Awaitable[str | UUID | None] | None]


async def settled(value: _T | Awaitable[_T]) -> _T:
    return await value if inspect.isawaitable(value) else value


@dataclass(frozen=True)
class Context:
    store: Store
    #: Apart from the store, so that deliveries which wait for a locked row hold up no reader.
    sender: Store
    token: str | None
    read_only: bool
    user: UserOf | None
    tenant: TenantOf | None
    #: The tenant of this request, if the host application names one.
    confined_to: str | None = None

    async def user_of(self, request: Request) -> str | None:
        return (await settled(self.user(request)) or None) if self.user else None


async def _context(request: Request) -> Context:
    """A route's only way to the database, so no route can forget the tenant."""
    context: Context = request.app.state.context
    if context.tenant is None:
        return context
    given = context.tenant(request)
    try:
        tenant = _tenants.checked(await settled(given))
    except InvalidArgument:
        raise HTTPException(403, "This request has no tenant.") from None
    store, sender = context.store.for_tenant(tenant), context.sender.for_tenant(tenant)
    return replace(context, store=store, sender=sender, confined_to=tenant)


Console = Annotated[Context, Depends(_context)]


class JsonText(Response):
    """JSON as Postgres wrote it. Python would round its numbers, for nothing."""

    media_type = "application/json"
