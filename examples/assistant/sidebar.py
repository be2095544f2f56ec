"""The sidebar's data: a user's conversations, and their company's digest and spending."""

from datetime import UTC, datetime
from typing import Any

import accounts
import db
from fastapi import APIRouter

from noeta_pg import Client

client = Client()
router = APIRouter()


@router.get("/sidebar")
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


@router.post("/digest")
def write_digest_now(user: accounts.SignedIn) -> None:
    client.for_tenant(user.company).run_schedule("digest", on_behalf_of=user.name)
