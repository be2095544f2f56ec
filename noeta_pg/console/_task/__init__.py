"""What the page of one task reads. No read grows without bound, however long the log or wide the tree."""

from typing import Any

from fastapi import APIRouter

from noeta_pg.console._context import Console, JsonText
from noeta_pg.console._reading import Seq
from noeta_pg.console._rights import why_not
from noeta_pg.console._task import _family, _history, _records, _state

router = APIRouter(prefix="/task")


@router.get("")
async def task(console: Console, task_id: str) -> JsonText:
    return JsonText(await console.store.survey(_state.read(task_id)))


@router.get("/family")
async def family(console: Console, task_id: str) -> JsonText:
    return JsonText(await console.store.survey(_family.read(task_id)))


@router.get("/history")
async def history(console: Console, task_id: str, through_seq: Seq | None = None) -> dict[str, Any]:
    found = await console.store.survey(_history.read(task_id, through_seq))
    return found | {"barred": await why_not(console, "retry", "approver")}


@router.get("/steps")
async def steps(console: Console, task_id: str) -> JsonText:
    return JsonText(await console.store.survey(_records.steps(task_id)))


@router.get("/log")
async def log(console: Console, task_id: str, after_seq: Seq = 0) -> JsonText:
    return JsonText(await console.store.survey(_records.log(task_id, after_seq)))


@router.get("/inbox")
async def inbox(console: Console, task_id: str, after_seq: Seq = 0) -> JsonText:
    return JsonText(await console.store.survey(_records.inbox(task_id, after_seq)))


@router.get("/item")
async def item(console: Console, task_id: str, seq: Seq) -> JsonText:
    return JsonText(await console.store.read(_records.item(task_id, seq)))
