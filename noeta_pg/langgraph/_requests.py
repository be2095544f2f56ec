"""Interrupts as requests, and answers as the values that resume them."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from langgraph.types import Interrupt
from pydantic_core import to_jsonable_python

from noeta_pg.langgraph._progress import Progress
from noeta_pg.turns import Answer, Turn

#: Its `form` says how the answers to its `details` are put together. `allowed` has the decisions that each may get.
Asking = dict[str, Any]

_MAX_REFUSALS = 20


def as_json(value: Any) -> Any:
    return to_jsonable_python(value, bytes_mode="base64", inf_nan_mode="null", fallback=_as_list)


def _as_list(value: Any) -> Any:
    if not hasattr(value, "tolist"):  # As NumPy's arrays have.
        raise TypeError(f"a graph's output or interrupt has a {type(value).__name__}, which has no form in JSON")
    return value.tolist()


def for_breakpoint(prompt: str) -> Asking:
    return {"form": "breakpoint", "details": [{"prompt": prompt}]}


def for_interrupt(interrupt: Interrupt, calls: Sequence[Any] = (), within: str | None = None) -> Asking:
    """`calls` are the transcript's that it may be about, and `within` is the id of the one whose tool raised it."""
    value, schema = as_json(interrupt.value), as_json(interrupt.response_schema)
    left = list(calls)

    def approval(action: dict[str, Any]) -> dict[str, Any]:
        name, arguments = action["name"], action["args"]
        call = next((call for call in left if (call["name"], as_json(call["args"])) == (name, arguments)), None)
        if call:
            left.remove(call)
        detail = {"prompt": action.get("description") or f"Run {name}?", "tool": name, "arguments": arguments}
        return detail | ({"call_id": call["id"] if call else within} if call or within else {})

    match value:
        case {"action_requests": [*actions], "review_configs": [*configs]} if actions:
            allowed = [config["allowed_decisions"] for config in configs]
            return {"form": "batch", "details": list(map(approval, actions)), "allowed": allowed, "within": within}
        case {"type": "tool_approval", "name": _, "args": _, "tool_call_id": call_id}:
            inner = None if call_id == within else within
            return {"form": "call", "details": [approval(value)], "allowed": [_decisions_in(schema)], "within": inner}
    question = {"id": "answer", "question": _wording(value), "options": []}
    more = {"response_schema": schema, "call_id": within}
    detail = {"questions": [question], "free": True, "value": value} | {k: v for k, v in more.items() if v}
    return {"form": "question", "details": [detail]}


async def ask(turn: Turn, progress: Progress, closed: Mapping[str, Any]) -> None:
    """Wait for the answers to all that the graph has stopped at, and note what it is to go on with.

    The `closed` calls got a result when the turn was stopped. They will not run, so nobody is asked to allow them.
    """
    complaint = {"error": progress.complaint} if progress.complaint else {}
    keys = {
        id: [f"{turn.attempt_seq} {progress.refusals} {id} {place}" for place in range(len(asking["details"]))]
        for id, asking in progress.asking.items()
    }
    requests, answers = {}, {}
    for id, asking in progress.asking.items():
        for place, (key, detail) in enumerate(zip(keys[id], asking["details"], strict=True)):
            if _only_responds(asking, place):
                requests[key] = _for_response(detail) | complaint
            elif asking["form"] == "batch" and detail.get("call_id") in closed and "reject" in asking["allowed"][place]:
                answers[key] = Answer(allowed=False, data=closed[detail["call_id"]]["text"])
            else:
                requests[key] = detail | complaint
    answers |= await turn.ask(requests)

    asked, progress.asking, progress.complaint = progress.asking, {}, None
    for id, asking in asked.items():
        given = [answers[key] for key in keys[id]]
        if asking["form"] == "question":
            progress.resume[id] = given[0].value
        elif asking["form"] != "breakpoint":
            _review(progress, id, asking, given)
        elif given[0].allowed:
            progress.passed.append(id)
        else:
            raise RuntimeError(f"a person denied this: {asking['details'][0]['prompt']} {given[0].note or ''}".strip())


def refuse(progress: Progress, complaint: str) -> None:
    """The interrupt stays open, so it will be asked again. An answer for `always` would be given again without end."""
    progress.refusals += 1
    progress.complaint = complaint
    if progress.refusals > _MAX_REFUSALS:
        raise ValueError(f"the graph has refused {_MAX_REFUSALS} answers. The last: {complaint}")


def _review(progress: Progress, id: str, asking: Asking, answers: list[Answer]) -> None:
    decisions = [_decision(asking, place, answer) for place, answer in enumerate(answers)]
    for detail, decision, allowed in zip(asking["details"], decisions, asking["allowed"], strict=True):
        if decision["type"] not in allowed:
            refuse(progress, f"A call of {detail['tool']} takes {' or '.join(allowed)}, and not {decision['type']}.")
            return
    progress.resume[id] = {"decisions": decisions} if asking["form"] == "batch" else decisions[0]
    for detail, answer in zip(asking["details"], answers, strict=True):
        if "call_id" not in detail or asking["within"]:
            continue
        if not answer.allowed:
            progress.denied.append(detail["call_id"])
        elif answer.arguments not in (None, detail["arguments"]):
            progress.edited[detail["call_id"]] = detail["arguments"]


def _decision(asking: Asking, place: int, answer: Answer) -> dict[str, Any]:
    detail, allowed = asking["details"][place], asking["allowed"][place]
    if _only_responds(asking, place):
        return {
            "type": "respond",
            "message": answer.value if isinstance(answer.value, str) else json.dumps(answer.value),
        }
    if not answer.allowed:
        return {"type": "reject", **({"message": answer.note} if answer.note else {})}
    arguments = detail["arguments"] if answer.arguments is None else answer.arguments
    if arguments == detail["arguments"] and "approve" in allowed:
        return {"type": "approve"}
    return {"type": "edit", "edited_action": {"name": detail["tool"], "args": arguments}}


def _only_responds(asking: Asking, place: int) -> bool:
    """The tool never runs, and a person answers in its place."""
    allowed = asking["allowed"][place] if "allowed" in asking else ()
    return "respond" in allowed and not {"approve", "edit"} & set(allowed)


def _for_response(approval: dict[str, Any]) -> dict[str, Any]:
    question = {"id": "answer", "question": _wording(approval["arguments"], approval["prompt"]), "options": []}
    call = {"call_id": approval["call_id"]} if "call_id" in approval else {}
    return {"questions": [question], "value": approval["arguments"], **call}


def _decisions_in(schema: Any) -> list[str]:
    text = json.dumps(schema)
    return [name for name in ("approve", "edit", "reject", "respond") if not schema or f'"const": "{name}"' in text]


def _wording(value: Any, otherwise: str | None = None) -> str:
    fields = (
        [value.get(key) for key in ("question", "prompt", "message", "instruction")] if isinstance(value, dict) else []
    )
    texts = (text for text in [value, *fields] if isinstance(text, str) and text.strip())
    return next(texts, otherwise or json.dumps(value, ensure_ascii=False))
