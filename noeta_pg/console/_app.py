"""Puts the console's parts together."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path

from fastapi import Depends, FastAPI, Request
from starlette.staticfiles import StaticFiles
from starlette.types import Receive, Scope, Send

from noeta_pg.client import AsyncClient
from noeta_pg.console import (
    _attachments,
    _back,
    _erasing,
    _errors,
    _pages,
    _reading,
    _schedules,
    _sending,
    _streams,
    _throttles,
)
from noeta_pg.console._context import Context, TenantOf
from noeta_pg.console._guard import Guard, require_token
from noeta_pg.console._paths import KeepSlashesInIds
from noeta_pg.console._store import Store
from noeta_pg.errors import InvalidArgument

# The kernel's own limit on an item, and room for the spaces of a pretty-printer.
_MAX_BODY = 10 * 2**20


def create_app(
    dsn: str | None = None,
    *,
    token: str | None,
    read_only: bool = False,
    erasing: bool = False,
    user: Callable[[Request], str | None] | None = None,
    tenant: TenantOf | None = None,
    listen_dsn: str | None = None,
) -> FastAPI:
    """Return the console, to serve or to mount.

    With `token=None` it admits everyone, so mount it behind your own authentication. `user(request)` then names
    whoever is signed in, and their answers, retries, rewinds and forks are logged under that name. `erasing=True`
    adds the routes that purge and prune.

    `tenant(request)`, which may be async, confines each request to one tenant. If it names none, that is a 403.
    """
    if token is not None and not (token and token.isascii() and token.isprintable() and " " not in token):
        raise InvalidArgument("the console's token must be printable ASCII with no spaces, and not empty")
    if not (tenant is None or callable(tenant)):
        raise InvalidArgument(f"tenant must be a function of the request, not {type(tenant).__name__}")
    context = Context(Store(dsn, listen_dsn), AsyncClient(dsn, listen_dsn=listen_dsn), token, read_only, user, tenant)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with context.store, context.sender:
            yield

    app = FastAPI(
        title="noeta-pg",
        version=version("noeta-pg"),
        openapi_url="/api/openapi.json",
        docs_url=None,  # Those pages load their scripts from outside.
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=_errors.HANDLERS,
        lifespan=lifespan,
    )
    app.state.context = context
    guarded = [] if token is None else [Depends(require_token)]
    parts = [_reading, _streams, _sending, _attachments, _back, _schedules, _throttles]
    for part in [*parts, _erasing] if erasing else parts:
        app.include_router(part.router, prefix="/api", dependencies=guarded, responses=_errors.DESCRIBED)
    app.include_router(_pages.router, prefix="/ui", dependencies=guarded, include_in_schema=False)
    files, not_found = StaticFiles(directory=Path(__file__).with_name("static"), html=True), app.router.default

    async def unrouted(scope: Scope, receive: Receive, send: Send) -> None:
        """StaticFiles would answer a POST to a mistyped route with 405."""
        await (files if scope.get("method") in ("GET", "HEAD") else not_found)(scope, receive, send)

    app.router.default = unrouted

    app.add_middleware(KeepSlashesInIds)
    app.add_middleware(_attachments.LimitBodies, most=_MAX_BODY)
    app.add_middleware(Guard, read_only=read_only)
    return app
