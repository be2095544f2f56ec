"""What becomes of a task when the function that makes its deps raises.

It is called at every claim, before the replay. Inside it, an outage would look like a change to the agent's code.
"""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from noeta_pg import _failure
from noeta_pg._handler import Event
from noeta_pg._retry import DEPS_RETRIES, LASTING, backoff_after, stop_for_deps
from noeta_pg.worker import Claim

_RETRIES_AT_START = 3


async def retry_later(error: Exception, journal: Iterable[tuple[str, Any]], claim: Claim, backoff: timedelta) -> bool:
    """Hand the task back. Return False instead if the error is to fail it."""
    under_way, failures = False, 0
    for kind, data in journal:
        if kind == "DepsFailed":
            failures = failures + 1 if data["retry_at"] else 0
        elif kind in ("StepStarted", "StepFinished", "WaitStarted"):
            under_way, failures = True, 0

    described = _failure.describe(error)
    cause = f"{described['type']}: {_failure.shorten(described['message'], 500)}"
    if claim.cancelled:
        ending = {"code": "cancelled", "reason": "deps_failed", "message": f"The deps could not be made: {cause}"}
        undone = {"undone": ["all of its clean-up"]} if under_way else {}
        await claim.append(end={"outcome": "cancelled", "error": ending | undone})
        return True
    if not under_way and (isinstance(error, LASTING) or failures >= _RETRIES_AT_START):
        return False
    if failures >= DEPS_RETRIES:
        await claim.append(Event("DepsFailed", {"error": described, "retry_at": None}), park=stop_for_deps(cause))
        return True

    retry_at = (claim.now() + backoff_after(failures, backoff)).isoformat()
    # A wait withdraws the requests that it leaves out.
    still_open = [
        {"on": request.kind, "ids": [request.request_id], "detail": {request.request_id: request.detail}}
        for request in await claim.client.requests(claim.task_id)
    ]
    wait = {"on": "any", "of": [{"on": "timer", "until": retry_at}, *still_open], "only": True}
    await claim.append(Event("DepsFailed", {"error": described, "retry_at": retry_at}), wait=wait)
    return True
