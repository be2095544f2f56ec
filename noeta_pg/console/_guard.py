"""Who gets in."""

import secrets
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from noeta_pg.console._errors import refusal

_HEADERS = {
    # With Trusted Types required and no policy, the browser itself refuses to parse a string as markup.
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


async def require_token(
    request: Request, given: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]
) -> None:
    """There is no cookie: a browser would send one to every other port of this host too."""
    token = request.app.state.context.token
    if not (given and token and secrets.compare_digest(given.credentials.encode(), token.encode())):
        problem = "That is not the console's token." if given else "Send the token, as `Authorization: Bearer TOKEN`."
        raise HTTPException(401, problem, {"WWW-Authenticate": "Bearer"})


class Guard:
    """Refuses writes that another site's page has made, since a host application may well sign in with cookies."""

    def __init__(self, app: ASGIApp, read_only: bool) -> None:
        self._app = app
        self._read_only = read_only

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                policy = headers.get("Content-Security-Policy")  # A user's file has a stricter one.
                headers.update(_HEADERS | ({"Content-Security-Policy": policy} if policy else {}))
            await send(message)

        app = self._app
        if scope["type"] == "http" and scope["method"] not in ("GET", "HEAD"):
            if self._read_only:
                app = refusal(403, "This console is read-only.")
            elif _is_cross_site(Headers(scope=scope)):
                app = refusal(403, "A page of another site may not send this.")
        await app(scope, receive, with_headers)


def _is_cross_site(headers: Headers) -> bool:
    """A browser sends at least one of these with any write, and no page can change them."""
    if site := headers.get("sec-fetch-site"):
        return site != "same-origin"
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")
