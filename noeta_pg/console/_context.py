"""What every route has."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Annotated
from uuid import UUID

from fastapi import Depends, HTTPException, Request, Response

from noeta_pg.client import _tenants
from noeta_pg.console._store import Store
from noeta_pg.errors import InvalidArgument

TenantOf = Callable[[Request], str | UUID | Awaitable[str | UUID | None] | None]


@dataclass(frozen=True)
class Context:
    store: Store
    #: Apart from the store, so that deliveries which wait for a locked row hold up no reader.
    sender: Store
    token: str | None
    read_only: bool
    user: Callable[[Request], str | None] | None
    tenant: TenantOf | None


async def _context(request: Request) -> Context:
    """A route's only way to the database, so no route can forget the tenant."""
    context: Context = request.app.state.context
    if context.tenant is None:
        return context
    given = context.tenant(request)
    try:
        tenant = _tenants.checked(await given if inspect.isawaitable(given) else given)
    except InvalidArgument:
        raise HTTPException(403, "This request has no tenant.") from None
    return replace(context, store=context.store.for_tenant(tenant), sender=context.sender.for_tenant(tenant))


Console = Annotated[Context, Depends(_context)]


class JsonText(Response):
    """JSON as Postgres wrote it. Python would round its numbers, for nothing."""

    media_type = "application/json"
