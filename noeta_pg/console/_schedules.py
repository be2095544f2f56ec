"""The API's schedules. A name goes in the body, where it may hold any character."""

from dataclasses import asdict
from datetime import datetime
from typing import Any

from fastapi import APIRouter, Request
from fastapi.encoders import jsonable_encoder
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from noeta_pg.client import Schedule
from noeta_pg.console._context import Console
from noeta_pg.console._sending import BOUNDED, signed
from noeta_pg.console._shapes import Started, _Body, _OnBehalfOf

router = APIRouter(dependencies=BOUNDED)


class SetSchedule(_Body):
    name: str
    kind: str
    cron: str
    timezone: str = "UTC"
    input: Any = None
    queue: str = "default"
    options: dict[str, Any] | None = Field(None, description="As for `noeta.schedule`.")


class Unschedule(_Body):
    name: str
    tenant: str | None = None


class RunSchedule(Unschedule):
    on_behalf_of: _OnBehalfOf = None


class PauseSchedule(RunSchedule):
    paused: bool = True


class Scheduled(BaseModel):
    next_run_at: datetime | None


class Unscheduled(BaseModel):
    deleted: bool


@router.get("/schedules", response_model=list[Schedule])
async def schedules(console: Console) -> JSONResponse:
    """List the schedules, with the next and the last run of each."""
    return JSONResponse([jsonable_encoder(asdict(each)) for each in await console.sender.schedules()])


@router.post("/schedule")
async def schedule(console: Console, body: SetSchedule) -> Scheduled:
    """Create or replace a schedule."""
    return Scheduled(next_run_at=await console.sender.schedule(**dict(body)))


@router.post("/unschedule")
async def unschedule(console: Console, body: Unschedule) -> Unscheduled:
    """Delete a schedule. Runs that have started go on."""
    return Unscheduled(deleted=await console.sender.unschedule(**dict(body)))


@router.post("/pause_schedule")
async def pause_schedule(console: Console, body: PauseSchedule, request: Request) -> Scheduled:
    """Pause a schedule or, with `paused` false, resume it."""
    return Scheduled(next_run_at=await console.sender.pause_schedule(**await signed(console, request, body)))


@router.post("/run_schedule")
async def run_schedule(console: Console, body: RunSchedule, request: Request) -> Started:
    """Start a run now. If it may not overlap the last, which has not ended, the reply names that one."""
    return Started(task_id=await console.sender.run_schedule(**await signed(console, request, body)))
