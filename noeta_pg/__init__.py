"""Durable tasks that wait for free, in Postgres."""

from noeta_pg._app import App
from noeta_pg._attachment import Attachment
from noeta_pg._conversation import Conversation
from noeta_pg._handler import Event, Handler
from noeta_pg._retry import Retry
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
    NonRetryable,
    NoSuchRequest,
    NoSuchTask,
    SchemaError,
    StepFailed,
    StepTimeout,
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
    "Attachment",
    "ChildFailed",
    "Claim",
    "ClaimLost",
    "Client",
    "Context",
    "Conversation",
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
    "NonRetryable",
    "Retry",
    "SchemaError",
    "Signal",
    "StepFailed",
    "StepInfo",
    "StepTimeout",
    "TaskCancelled",
    "TaskEnded",
    "TaskFailed",
    "UnreadInput",
    "WaitTimeout",
    "Worker",
    "Workflow",
    "current_step",
]
