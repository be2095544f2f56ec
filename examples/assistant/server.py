"""The web server: the page, the sidebar's data, and noeta-pg's routes for `useChat`. It runs no agent."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import accounts
import db
from fastapi import FastAPI, Request
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from noeta_pg import Client
from noeta_pg.console import create_chat_app

PAGE = Path(__file__).with_name("page")

client = Client()
web = FastAPI(openapi_url=None)
web.include_router(accounts.router)


@web.get("/")
def page() -> FileResponse:
    return FileResponse(PAGE / "index.html")


@web.get("/sidebar")
def sidebar(user: accounts.SignedIn) -> dict[str, Any]:
    company = client.for_tenant(user.company)
    chats = company.find(kind="assistant", labels={"user": user.name}, limit=50).tasks
    digests = [company.task(run.task_id) for run in company.tasks(kind="digest", status="ended", limit=1)]
    spent = company.spent(tenant=user.company, since=datetime.now(UTC))
    return {
        "user": user,
        "chats": [{"id": chat.task_id, "title": chat.labels.get("title", "Untitled")} for chat in chats],
        "digests": [{"at": run.ended_at, "text": run.result or "It could not be written."} for run in digests],
        "budget": {"spent": spent["tokens"], "limit": db.daily_tokens(user.company)},
    }


@web.post("/digest")
def write_digest_now(user: accounts.SignedIn) -> None:
    client.for_tenant(user.company).run_schedule("digest", on_behalf_of=user.name)


async def user_of(request: Request) -> str:
    return (await accounts.current_user(request)).name


async def tenant_of(request: Request) -> str:
    return (await accounts.current_user(request)).company


async def options_of(request: Request, kind: str) -> dict[str, Any]:
    return {"context": {"user": await user_of(request)}}


web.mount("/dist", StaticFiles(directory=PAGE / "dist"))
web.mount("/", create_chat_app(kinds=["assistant"], user=user_of, tenant=tenant_of, options=options_of))
