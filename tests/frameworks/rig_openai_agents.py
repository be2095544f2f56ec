"""The suite's rig for noeta_pg.openai_agents.DurableAgent."""

import base64
import copy
import inspect
import json
import uuid

import agents
import httpx2
import openai
from openai.types import responses

from noeta_pg import Attachment
from noeta_pg.openai_agents import DurableAgent, ask_user
from tests.frameworks.rig import Call, Model, ProviderError, Seen, Spec, Thought, Usage

TITLE = "OpenAI Agents SDK"
UNSUPPORTED = {}

agents.set_tracing_disabled(True)


def build(spec: Spec):
    agent = agents.Agent(
        spec.kind,
        model=Scripted(spec.model, {it.name: {"question": it.text} for it in spec.questions}),
        tools=[*map(_tool, spec.tools), *map(_asking, spec.questions)],
    )
    return DurableAgent(
        agent,
        chat=spec.chat,
        deps=spec.deps,
        retry_safe=[tool.name for tool in spec.tools if tool.retry_safe],
        description=spec.description,
        retries=spec.retries,
        backoff=spec.backoff,
    )


def _tool(given):
    async def run(ctx: agents.RunContextWrapper, **arguments):
        result = await given.run(arguments, ctx.context)
        if isinstance(result, Attachment):
            return agents.ToolOutputImage(
                image_url=f"data:{result.media_type};base64,{base64.b64encode(result.data).decode()}"
            )
        return result

    own = inspect.signature(given.function).parameters.values()
    typed = [it.replace(kind=it.KEYWORD_ONLY) for it in own if it.name != "deps"]
    run.__signature__ = inspect.Signature([inspect.signature(run).parameters["ctx"], *typed])
    run.__annotations__ |= {it.name: it.annotation for it in typed}
    return agents.function_tool(
        run,
        name_override=given.name,
        description_override=given.description,
        needs_approval=given.approval,
        failure_error_function=lambda _, error: f"It failed: {error}",
    )


def _asking(question):
    tool = copy.copy(ask_user)
    tool.name = question.name
    return tool


class Scripted(agents.Model):
    """The suite's model. A dict among its pieces is an item of the Responses API, to be given as it is."""

    def __init__(self, model: Model, arguments=None):
        self.model = model.name
        self.requests = []
        self._script, self._arguments = model, arguments or {}

    async def get_response(self, *args, **kwargs):
        final = [event async for event in self.stream_response(*args, **kwargs)][-1].response
        usage = agents.Usage(requests=1, **vars(self._script.usage))
        return agents.ModelResponse(final.output, usage, final.id)

    async def stream_response(self, system_instructions, input, *args, **kwargs):
        self.requests.append((system_instructions, input))
        items, output = agents.ItemHelpers.input_to_new_input_list(input), []
        try:
            async for piece in self._script.reply([seen for item in items if (seen := _seen(item))]):
                if event := self._add(piece, output):
                    yield event
        except ProviderError as error:
            response = httpx2.Response(error.status, request=httpx2.Request("POST", "http://127.0.0.1"))
            raise openai.APIStatusError(str(error), response=response, body=None) from None

    def _add(self, piece, output):
        id = uuid.uuid4().hex
        if isinstance(piece, Usage):
            usage = {**vars(piece), "total_tokens": piece.input_tokens + piece.output_tokens}
            final = responses.Response.model_construct(id=id, output=output, usage=usage)
            return responses.ResponseCompletedEvent(type="response.completed", sequence_number=0, response=final)
        if isinstance(piece, dict):
            output.append(piece)
        elif isinstance(piece, Call):
            arguments = json.dumps(self._arguments.get(piece.name, piece.arguments))
            output.append(
                {"type": "function_call", "call_id": piece.call_id, "name": piece.name, "arguments": arguments}
            )
        elif isinstance(piece, Thought):
            if not (output and output[-1]["type"] == "reasoning"):
                output.append({"type": "reasoning", "id": id, "summary": [{"type": "summary_text", "text": ""}]})
            output[-1]["summary"][0]["text"] += piece.text
            kind = "response.reasoning_summary_text.delta"
            return responses.ResponseReasoningSummaryTextDeltaEvent.model_construct(type=kind, delta=piece.text)
        else:
            if not (output and output[-1]["type"] == "message"):
                content = [{"type": "output_text", "text": "", "annotations": []}]
                output.append(
                    {"type": "message", "id": id, "role": "assistant", "status": "completed", "content": content}
                )
            output[-1]["content"][0]["text"] += piece
            return responses.ResponseTextDeltaEvent.model_construct(type="response.output_text.delta", delta=piece)
        return None


def _seen(item):
    match item.get("type", "message"):
        case "message":
            return Seen(item["role"], _text(item["content"]), files=_files(item["content"]))
        case "function_call" | "shell_call" | "apply_patch_call" | "custom_tool_call" as kind:
            return Seen("call", item.get("name", kind), item["call_id"])
        case "mcp_approval_request":
            return Seen("call", item["name"], item["id"])
        case "mcp_approval_response":
            return Seen("result", str(item["approve"]), item["approval_request_id"])
        case kind if kind.endswith("_call_output"):
            return Seen("result", _text(item["output"]), item["call_id"], _files(item["output"]))
    return None


def _text(content):
    return content if isinstance(content, str) else "".join(it.get("text") or it.get("stdout", "") for it in content)


def _files(content):
    urls = [] if isinstance(content, str) else [it.get("image_url") or it.get("file_data") for it in content]
    split = [url.removeprefix("data:").split(";base64,") for url in urls if url]
    return tuple((media_type, base64.b64decode(data)) for media_type, data in split)
