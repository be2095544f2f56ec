"""Start tasks, send to them, and read them, from any program."""

from noeta_pg._types import TaskId
from noeta_pg.client._async import AsyncClient
from noeta_pg.client._records import (
    Answer,
    BatchResult,
    Delivery,
    LogEvent,
    Request,
    Task,
    TaskPage,
    TranscriptEntry,
    TurnEvent,
)
from noeta_pg.client._schedules import Schedule
from noeta_pg.client._sync import Client

__all__ = [
    "Answer",
    "AsyncClient",
    "BatchResult",
    "Client",
    "Delivery",
    "LogEvent",
    "Request",
    "Schedule",
    "Task",
    "TaskId",
    "TaskPage",
    "TranscriptEntry",
    "TurnEvent",
]
