"""Puts a run's interruptions to a person, as approvals and questions."""

import json
from typing import Any

from agents import FunctionTool, RunResult, RunState, ToolApprovalItem, UserError, function_tool
from pydantic import BaseModel

from noeta_pg.openai_agents._run import Run, Shared
from noeta_pg.openai_agents._transcript import call_of
from noeta_pg.turns import Answer

Json = dict[str, Any]


async def _has_a_question(_: Any, arguments: Json, __: str) -> bool:
    return _question(arguments) is not None


@function_tool(needs_approval=_has_a_question, strict_mode=False)
async def ask_user(question: str, options: list[str] | None = None) -> str:
    """Ask the user a question, and wait for the answer. Use it for a choice that is theirs to make.

    Args:
        question: The question, in full.
        options: Answers to choose from, if there are some. The user can always answer in their own words.
    """
    raise UserError("ask_user needs a question, and a DurableAgent that can wait for the answer")


def is_question(tool: object) -> bool:
    """Also true of a copy under another name."""
    return isinstance(tool, FunctionTool) and getattr(tool, "__wrapped__", None) is ask_user.__wrapped__


async def answered(shared: Shared, result: RunResult) -> RunState[Any]:
    """Return the state to resume a run from, once a person has answered all of its interruptions."""
    waiting = {}
    for item in result.interruptions:
        run = shared.owners[id(item.agent)]
        raw = (
            item.raw_item.model_dump(mode="json", exclude_none=True)
            if isinstance(item.raw_item, BaseModel)
            else dict(item.raw_item)
        )
        waiting[f"{run.key} {item.call_id}"] = run, item, raw, _detail(run, item, raw)
    answers = await shared.turn.ask({key: detail for key, (*_, detail) in waiting.items()})

    state = result.to_state()
    for key, (run, item, raw, detail) in waiting.items():
        answer, call_id = answers[key], str(item.call_id)
        if refusal := _refusal(answer, raw, detail):
            state.reject(item, rejection_message=refusal)
            run.transcript.write_result(shared.turn.conversation, call_id, refusal, "denied")
            continue
        state.approve(item)
        if "questions" in detail or _is_edit(answer, detail):
            run.answers[call_id] = answer
        if note := _note(answer, detail):
            run.transcript.notes[call_id] = note
    return state


def _detail(run: Run, item: ToolApprovalItem, raw: Json) -> Json:
    call = call_of(raw)
    try:
        arguments = json.loads(call["arguments"].strip() or "{}", parse_constant=str)
    except ValueError:
        arguments = call["arguments"]
    # A delegate's own calls are not in the transcript, so its request goes with the call that started it.
    where = {"call_id": run.call_id or call["call_id"], "agent": item.agent.name}
    name = item.qualified_name or call["name"]
    if (id(item.agent), item.tool_name) in run.askers and (question := _question(arguments)):
        return {"questions": [question], **where}
    if raw["type"] == "mcp_approval_request":
        name = f"{raw['server_label']}.{name}"
    return {"prompt": f"Allow {name}?", "tool": name, "arguments": arguments, **where}


def _question(arguments: Any) -> Json | None:
    if not (isinstance(arguments, dict) and isinstance(text := arguments.get("question"), str) and text.strip()):
        return None
    options = arguments.get("options")
    labels = dict.fromkeys(str(each).strip() for each in options) if isinstance(options, list) else {}
    return {"id": "q1", "question": text, "options": [{"label": label} for label in labels if label]}


def _refusal(answer: Answer, raw: Json, detail: Json) -> str | None:
    if not answer.allowed:
        return f"The user denied this call: {answer.note}" if answer.note else "The user denied this call."
    if _is_edit(answer, detail) and raw["type"] != "function_call":
        wanted = json.dumps(answer.arguments, ensure_ascii=False)
        return f"This call did not run. The user wants it made with these arguments instead: {wanted}"
    return None


def _note(answer: Answer, detail: Json) -> str:
    edit = f"The user changed the arguments to {json.dumps(answer.arguments, ensure_ascii=False)}."
    said = f"The user allowed this call, and said: {answer.note}"
    return " ".join([edit] * _is_edit(answer, detail) + [said] * bool(answer.note))


def _is_edit(answer: Answer, detail: Json) -> bool:
    return answer.arguments is not None and answer.arguments != detail.get("arguments")
