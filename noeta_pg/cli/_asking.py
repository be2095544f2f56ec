"""Put a request to the person at the terminal."""

import asyncio
import re
import shlex
from collections.abc import Awaitable, Callable
from typing import Any

from noeta_pg._names import trimmed
from noeta_pg.cli._terminal import brief, err, plain, whole
from noeta_pg.client import AsyncClient, Request, Task
from noeta_pg.errors import InvalidArgument, NoSuchRequest, TaskEnded

#: Shows a prompt and returns the line typed, or raises EOFError.
Read = Callable[[str], Awaitable[str]]

LOOK_SECONDS = 0.2

_DECISIONS = {
    **dict.fromkeys(["allow", "approve", "yes", "y"], "allow"),
    **dict.fromkeys(["deny", "reject", "no", "n"], "deny"),
}


def decision_in(text: str) -> str | None:
    return _DECISIONS.get(trimmed(text).rstrip(".!").lower())


def describe_request(request: Request) -> str:
    """All of what is asked. Nothing is cut short, since the part left out could be what matters."""
    detail = request.detail or {}
    if request.kind == "question":
        return "\n".join(
            plain(q["question"]) + (f" ({' / '.join(map(plain, _labels(q)))})" if _labels(q) else "")
            for q in detail.get("questions", [])
        )
    return "\n".join(whole(detail[key]) for key in ("prompt", "arguments") if detail.get(key))


def describe_answer(decision: str | None, data: Any) -> str:
    return decision or brief(data)


def answer_hint(request: Request) -> str:
    command = shlex.join(["noeta-pg", "answer", request.task_id, request.request_id])
    return f"Waiting for an answer from elsewhere: {command} {'allow' if request.kind == 'approval' else 'TEXT'}"


def resume_hint(task: Task) -> str:
    command = shlex.join(["noeta-pg", "resume", task.task_id])
    which = " [--activity NAME]" if len(task.in_doubt or ()) > 1 else ""
    return f"Stopped: {task.notice}\nTo go on: {command}{which} [--result VALUE]"


async def put_while_open(request: Request, client: AsyncClient, read: Read) -> None:
    """`put`, but give way if the request is answered from elsewhere, or withdrawn."""
    asking = asyncio.create_task(put(request, client, read))
    try:
        while not (await asyncio.wait([asking], timeout=LOOK_SECONDS))[0]:
            if request.request_id not in [still.request_id for still in await client.requests(request.task_id)]:
                return
        asking.result()
    finally:
        asking.cancel()


async def put(request: Request, client: AsyncClient, read: Read) -> None:
    """Ask until the answer makes sense, and send it."""
    answer = await (_approval(request, read) if request.kind == "approval" else _questions(request, read))
    try:
        settled = await client.answer(request.task_id, request.request_id, **answer)
    except (NoSuchRequest, TaskEnded):
        err.print("Too late: that request has closed.", style="yellow")
    except InvalidArgument as error:  # It could mean more than one thing.
        err.print(plain(str(error)), style="yellow")
        await put(request, client, read)
    else:
        if not settled.won:
            err.print(f"Someone answered first: {describe_answer(settled.decision, settled.data)}", style="yellow")


async def _approval(request: Request, read: Read) -> dict[str, Any]:
    for_tool = bool((request.detail or {}).get("tool"))
    err.print(describe_request(request) or brief(request.request_id), style="bold")
    while True:
        typed = (await read("Allow? [yes / always / no, and why] " if for_tool else "Allow? [yes / no] ")).strip()
        word, *rest = re.split(r"[\s,:;]+", typed, maxsplit=1)
        if decision_in(word) == "deny":
            return {"decision": "deny", "data": {"reason": rest[0]} if any(rest) else None}
        if decision_in(typed) == "allow":  # Not its first word: "yes, but only half" is no plain yes.
            return {"decision": "allow"}
        if for_tool and typed.lower() in ("always", "a"):
            return {"decision": "allow", "always": True}


async def _questions(request: Request, read: Read) -> dict[str, Any]:
    questions = (request.detail or {}).get("questions") or [{"id": request.request_id, "question": request.request_id}]
    return {"data": {"answers": {question["id"]: await _question(question, read) for question in questions}}}


async def _question(question: dict[str, Any], read: Read) -> Any:
    labels, several = _labels(question), question.get("multiSelect")
    err.print(plain(question["question"]), style="bold")
    for number, option in enumerate(question.get("options") or [], 1):
        err.print(f"  {number}. " + ": ".join(whole(option[k]) for k in ("label", "description") if option.get(k)))

    prompt = "Answer: " if not labels else "Numbers, or your own words: " if several else "A number, or your words: "
    while not (typed := (await read(prompt)).strip()):
        pass
    # A label wins over a number: among the options 2, 4 and 8, "2" means the first.
    known = {str(number): label for number, label in enumerate(labels, 1)} | {it.lower(): it for it in labels}
    words = re.split(r"\s*,\s*|(?<=\d)\s+(?=\d)", typed.lower().rstrip(", ")) if several else [typed.lower()]
    # The kernel reads labels, but knows no numbers.
    if typed not in labels and any(map(str.isdigit, words)) and all(word in known for word in words):
        return {"selected": list(dict.fromkeys(known[word] for word in words))}
    return typed


def _labels(question: dict[str, Any]) -> list[str]:
    return [option["label"] for option in question.get("options") or []]
