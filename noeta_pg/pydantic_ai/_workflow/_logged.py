"""What the approvals of a task that began on 0.1.0 showed. Only the kernel's record of each wait has that."""

from collections.abc import Iterable
from typing import Any

Json = dict[str, Any]

SHOWN = "ArgumentsShown"


def of_wait(wait: Json) -> dict[str, Json]:
    """Return the arguments of a wait's approvals, by request id."""
    details = [arm.get("detail") or {} for arm in wait.get("of", [wait]) if arm["on"] == "approval"]
    return {id: detail["arguments"] for each in details for id, detail in each.items() if "arguments" in detail}


def of_journal(journal: Iterable[tuple[str, Any]]) -> dict[str, Json]:
    """A request shows what the first wait for it said, unless the task stops: then it is opened anew."""
    shown: dict[str, Json] = {}
    before_stop: dict[str, Json] = {}
    answered: dict[str, Json] = {}
    for kind, data in journal:
        if kind == SHOWN:
            shown = data | shown
        elif kind in ("TaskRetried", "TaskForked") or (kind == "core/notice" and data.get("reason")):
            shown, before_stop = {}, before_stop | shown
        elif kind == "Answer" and ((id := data["request_id"]) in shown or id in before_stop):
            answered[id] = shown.pop(id) if id in shown else before_stop[id]
    return shown | answered
