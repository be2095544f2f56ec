"""What every route has."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request, Response

from noeta_pg.client import AsyncClient
from noeta_pg.console._store import Store


@dataclass(frozen=True)
class Context:
    store: Store
    #: Apart from the store, so that deliveries which wait for a locked row hold up no reader.
    sender: AsyncClient
    token: str | None
    read_only: bool
    user: Callable[[Request], str | None] | None


async def _context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


Console = Annotated[Context, Depends(_context)]


class JsonText(Response):
    """JSON as Postgres wrote it. Python would round its numbers, for nothing."""

    media_type = "application/json"
