"""Puts the console's parts together."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path

from fastapi import Depends, FastAPI
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.staticfiles import StaticFiles
from starlette.types import Receive, Scope, Send

from noeta_pg.client._arguments import HasKind, kind_of
from noeta_pg.console import (
    _attachments,
    _back,
    _conversation,
    _erasing,
    _errors,
    _lists,
    _pages,
    _reading,
    _schedules,
    _sending,
    _streams,
    _task,
    _throttles,
    _waiting,
)
from noeta_pg.console._chat import _routes as _chat
from noeta_pg.console._chat._visit import OptionsOf, Policy, require_user
from noeta_pg.console._context import Context, TenantOf, UserOf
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
    user: UserOf | None = None,
    tenant: TenantOf | None = None,
    listen_dsn: str | None = None,
) -> FastAPI:
    """Return the console, to serve or to mount.

    With `token=None` it admits everyone, so mount it behind your own authentication. `user(request)` then names
    whoever is signed in, and what they answer, cancel, resume or send back is logged under that name. `erasing=True`
    adds the routes that purge and prune.

    `tenant(request)` confines each request to one tenant. If it names none, that is a 403. Both may be async.
    """
    if token is not None and not (token and token.isascii() and token.isprintable() and " " not in token):
        raise InvalidArgument("the console's token must be printable ASCII with no spaces, and not empty")
    app = _bare_app(dsn, listen_dsn, token, read_only, user, tenant, "/api/openapi.json")
    guarded = [] if token is None else [Depends(require_token)]
    parts = [_chat, _reading, _streams, _sending, _attachments, _back, _schedules, _throttles]
    for part in [*parts, _erasing] if erasing else parts:
        app.include_router(part.router, prefix="/api", dependencies=guarded, responses=_errors.DESCRIBED)
    for part in (_pages, _waiting, _conversation, _task, _lists):
        app.include_router(part.router, prefix="/ui", dependencies=guarded, include_in_schema=False)
    files, not_found = StaticFiles(directory=Path(__file__).with_name("static"), html=True), app.router.default

    async def unrouted(scope: Scope, receive: Receive, send: Send) -> None:
        """StaticFiles would answer a POST to a mistyped route with 405."""
        await (files if scope.get("method") in ("GET", "HEAD") else not_found)(scope, receive, send)

    app.router.default = unrouted

    app.add_middleware(KeepSlashesInIds)
    app.add_middleware(_attachments.LimitBodies, most=_MAX_BODY)
    app.add_middleware(Guard, read_only=read_only)
    return app


def create_chat_app(
    dsn: str | None = None,
    *,
    kinds: Iterable[str | HasKind],
    user: UserOf,
    tenant: TenantOf | None = None,
    options: OptionsOf | None = None,
    listen_dsn: str | None = None,
) -> FastAPI:
    """Return the routes for chat front ends alone, to mount for a product's end users.

    `user(request)` names whoever is signed in, or returns None. They reach only the conversations of these `kinds`
    whose label `user` is that name, as it is of those that they start. `tenant(request)` confines them to a tenant too.
    `options(request, kind)` returns the options that a new conversation is started with, and may add a `queue`. All
    three may be async.
    """
    if isinstance(kinds, str) or not isinstance(kinds, Iterable):
        raise InvalidArgument(f"kinds must be a list of kinds, not {type(kinds).__name__}")
    if not (callable(user) and (options is None or callable(options))):
        raise InvalidArgument("user and options must be functions of the request")
    _chat.load_protocols()
    app = _bare_app(dsn, listen_dsn, None, False, None, tenant, None)
    app.state.policy = Policy(frozenset(str(kind_of(kind)) for kind in kinds), user, options)
    app.include_router(_chat.router, prefix="/api", dependencies=[Depends(require_user)])
    app.add_middleware(KeepSlashesInIds)
    app.add_middleware(RequestBodyLimitMiddleware, _MAX_BODY)
    app.add_middleware(Guard, read_only=False)
    return app


def _bare_app(
    dsn: str | None,
    listen_dsn: str | None,
    token: str | None,
    read_only: bool,
    user: UserOf | None,
    tenant: TenantOf | None,
    openapi_url: str | None,
) -> FastAPI:
    for name, given in {"user": user, "tenant": tenant}.items():
        if not (given is None or callable(given)):
            raise InvalidArgument(f"{name} must be a function of the request, not {type(given).__name__}")
    context = Context(Store(dsn, listen_dsn), Store(dsn, listen_dsn), token, read_only, user, tenant)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with context.store, context.sender:
            yield

    app = FastAPI(
        title="noeta-pg",
        version=version("noeta-pg"),
        openapi_url=openapi_url,
        docs_url=None,  # Those pages load their scripts from outside.
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=_errors.HANDLERS,
        lifespan=lifespan,
    )
    app.state.context = context
    return app
