"""Durable tasks that wait for free, in Postgres."""

from noeta_pg._app import App
from noeta_pg._handler import Event, Handler
from noeta_pg._steps import StepInfo, current_step
from noeta_pg.client import AsyncClient, Client
from noeta_pg.errors import (
    AccessDenied,
    ChildFailed,
    ClaimLost,
    InvalidArgument,
    KernelError,
    LimitExceeded,
    LogMoved,
    NeedsHuman,
    NoetaError,
    NoSuchRequest,
    NoSuchTask,
    SchemaError,
    StepFailed,
    TaskCancelled,
    TaskEnded,
    TaskFailed,
    UnreadInput,
    WaitTimeout,
)
from noeta_pg.worker import Claim, KeptClaim, Signal, Worker
from noeta_pg.workflow import Context, Workflow

__all__ = [
    "AccessDenied",
    "App",
    "AsyncClient",
    "ChildFailed",
    "Claim",
    "ClaimLost",
    "Client",
    "Context",
    "Event",
    "Handler",
    "InvalidArgument",
    "KeptClaim",
    "KernelError",
    "LimitExceeded",
    "LogMoved",
    "NeedsHuman",
    "NoSuchRequest",
    "NoSuchTask",
    "NoetaError",
    "SchemaError",
    "Signal",
    "StepFailed",
    "StepInfo",
    "TaskCancelled",
    "TaskEnded",
    "TaskFailed",
    "UnreadInput",
    "WaitTimeout",
    "Worker",
    "Workflow",
    "current_step",
]
