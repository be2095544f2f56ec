"""The web server: the page, and noeta-pg's routes for `useChat`."""

from pathlib import Path
from typing import Any

import accounts
import sidebar
from fastapi import FastAPI, Request
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from noeta_pg.console import create_chat_app

PAGE = Path(__file__).with_name("page")

web = FastAPI(openapi_url=None)
web.include_router(accounts.router)
web.include_router(sidebar.router)


@web.get("/")
def page() -> FileResponse:
    return FileResponse(PAGE / "index.html")


async def user_of(request: Request) -> str:
    return (await accounts.current_user(request)).name


async def tenant_of(request: Request) -> str:
    return (await accounts.current_user(request)).company


async def options_of(request: Request, kind: str) -> dict[str, Any]:
    return {"context": {"user": await user_of(request)}}


web.mount("/dist", StaticFiles(directory=PAGE / "dist"))
web.mount("/", create_chat_app(kinds=["assistant"], user=user_of, tenant=tenant_of, options=options_of))
