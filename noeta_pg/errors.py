"""The exceptions that noeta-pg raises."""

from typing import Any, ClassVar


class NoetaError(Exception):
    """The base of every noeta-pg error. Its message is written for the user."""


class SchemaError(NoetaError):
    """The database's schema is missing, cannot be installed, or does not suit this release."""


class KernelError(NoetaError):
    """The kernel refused a call. There is a subclass for each SQLSTATE."""

    sqlstate: ClassVar[str]


class NoSuchTask(KernelError):
    sqlstate = "NT001"


class TaskEnded(KernelError):
    sqlstate = "NT002"


class ClaimLost(KernelError):
    sqlstate = "NT003"


class LogMoved(KernelError):
    sqlstate = "NT004"


class UnreadInput(KernelError):
    sqlstate = "NT005"


class NoSuchRequest(KernelError):
    sqlstate = "NT006"


class TaskCancelled(KernelError):
    sqlstate = "NT007"


class NeedsHuman(KernelError):
    sqlstate = "NT008"


class InvalidArgument(KernelError, ValueError):
    sqlstate = "22023"


class LimitExceeded(KernelError):
    sqlstate = "54000"


class AccessDenied(KernelError):
    """The role lacks the level of access that the call needs: see `noeta.grant_access`."""

    sqlstate = "42501"


class TaskFailed(NoetaError):
    """A task ended without a result. `outcome` is "failed" or "cancelled", and `error` is what it recorded."""

    def __init__(self, task_id: str, outcome: str, error: Any) -> None:
        super().__init__(task_id, outcome, error)
        self.task_id = task_id
        self.outcome = outcome
        self.error = error

    def __str__(self) -> str:
        cause = self.error
        if isinstance(cause, dict) and "message" in cause:
            cause = ": ".join(str(cause[key]) for key in ("type", "message") if cause.get(key))
        ending = "was cancelled" if self.outcome == "cancelled" else "failed"
        return f"task {self.task_id} {ending}" + (f": {cause}" if cause else "")


class ChildFailed(TaskFailed):
    """A child that a workflow joined failed or was cancelled."""


class WaitTimeout(NoetaError, TimeoutError):
    """A wait reached its timeout."""


class StepTimeout(NoetaError, TimeoutError):
    """An attempt at a step outlasted the timeout that `ctx.options` gave it. It may still have taken effect."""


class NonRetryable(Exception):
    """Raise this, or a subclass, from a step that is not to be tried again."""


class StepFailed(NoetaError):
    """A step raised. This is also an instance of the class that it raised, if that class has been imported.

    `error` is the record: `type`, `message` and `traceback`.
    """

    error: dict[str, Any]

    def __str__(self) -> str:
        return str(self.error["message"])


class _NoReceiver(InvalidArgument):
    """An append has a required delivery to a task that does not exist."""

    sqlstate = "NT009"


class _ReceiverEnded(InvalidArgument):
    sqlstate = "NT010"


_BY_SQLSTATE = {kind.sqlstate: kind for kind in KernelError.__subclasses__() + InvalidArgument.__subclasses__()}
_BY_SQLSTATE["54001"] = LimitExceeded  # JSON nested too deeply for Postgres even to parse.


def _refusal(sqlstate: str | None, message: str | None) -> KernelError | None:
    """Return the exception for one of the kernel's SQLSTATEs, or None for any other."""
    kind = _BY_SQLSTATE.get(sqlstate or "")
    return kind(message) if kind else None
