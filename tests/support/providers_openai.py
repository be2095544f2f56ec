"""OpenAI's Chat Completions and Responses APIs."""

from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.support.providers import (
    CACHED_TOKENS,
    INPUT_TOKENS,
    KEY,
    OUTPUT_TOKENS,
    Break,
    Call,
    Found,
    Provider,
    Search,
    Thought,
    halves,
    require,
    shown,
)

_ERRORS = {400: "invalid_request_error", 401: "invalid_request_error", 429: "requests"}


class _OpenAI(Provider):
    def model(self, **options):
        provider = OpenAIProvider(base_url=f"{self.url}/v1", api_key=KEY, http_client=self.http)
        return self.model_class(self.name, provider=provider, **options)

    def error(self, code, message):
        return {"error": {"message": message, "type": _ERRORS.get(code, "server_error"), "param": None, "code": None}}

    def usage(self, input, output):
        return {
            f"{input}_tokens": INPUT_TOKENS,
            f"{input}_tokens_details": {"cached_tokens": CACHED_TOKENS},
            f"{output}_tokens": OUTPUT_TOKENS,
            f"{output}_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
        }


class OpenAIChat(_OpenAI):
    """It keeps its thoughts to itself."""

    path = "/v1/chat/completions"
    name = "gpt-4.1"
    model_class = OpenAIChatModel

    def read(self, body):
        said = []
        for message in body["messages"]:
            if message["role"] == "tool":
                said.append(("result", message["tool_call_id"], _text(message["content"])))
            elif message["role"] in ("user", "assistant"):
                require(message.get("content") or message.get("tool_calls"), "content is empty")
                if message.get("content"):
                    said.append((message["role"], None, _text(message["content"])))
                for call in message.get("tool_calls", ()):
                    require(len(call["id"]) <= 40, "tool_calls.id is too long")
                    said.append(("call", call["id"], call["function"]["arguments"]))
        return said

    def events(self, pieces, ending):
        head = {"id": self.new_id("chatcmpl"), "object": "chat.completion.chunk", "created": 1, "model": self.name}

        def chunk(reason=None, **delta):
            return {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}

        yield chunk(role="assistant", content="")
        calls = [piece for piece in pieces if isinstance(piece, Call)]
        yield from (chunk(content=half) for piece in pieces if isinstance(piece, str) for half in halves(piece))
        for index, call in enumerate(calls):
            opening = {"index": index, "id": call.id or self.new_id("call"), "type": "function"}
            yield chunk(tool_calls=[{**opening, "function": {"name": call.name, "arguments": ""}}])
            for half in halves(call.arguments):
                yield chunk(tool_calls=[{"index": index, "function": {"arguments": half}}])
        reasons = {None: "tool_calls" if calls else "stop", Break.LENGTH: "length", Break.FILTER: "content_filter"}
        if ending is Break.ERROR:
            yield self.error(500, "The server had an error")
        elif ending in reasons:
            yield chunk(reasons[ending])
            yield {**head, "choices": [], "usage": self.usage("prompt", "completion")}
            yield "[DONE]"


class OpenAIResponses(_OpenAI):
    path = "/v1/responses"
    name = "gpt-6.1-sol"
    model_class = OpenAIResponsesModel

    def __init__(self, *script):
        super().__init__(*script)
        self._after_reasoning = {}

    def read(self, body):
        said = []
        ids = [item["id"] for item in body["input"] if item.get("id")]
        require(len(ids) == len(set(ids)), "duplicate item found")
        for reasoning, following in self._after_reasoning.items():
            require((reasoning in ids) == (following in ids), f"{reasoning} and {following} must come together")
        for item in body["input"]:
            kind = item.get("type", "message")
            if kind == "reasoning":
                require(item.get("encrypted_content") == f"sealed {item['id']}", "the content could not be verified")
                said.append(("thought", None, _text(item["summary"])))
            elif kind == "function_call":
                require(len(item["call_id"]) <= 64, "call_id is too long")
                require((item.get("id") or "fc").startswith("fc"), "expected an id that begins with fc")
                said.append(("call", item["call_id"], item["arguments"]))
            elif kind == "web_search_call":
                said.append(("search", None, item["action"]["query"]))
            elif kind == "function_call_output":
                said.append(("result", item["call_id"], _text(item["output"])))
            elif item["role"] == "user" and _text(item["content"]).startswith("<system"):
                said.append(
                    ("note", None, _text(item["content"]))
                )  # Pydantic AI puts it before the result it is about.
            elif item["role"] in ("user", "assistant"):
                require(item["content"], "content is empty")
                said.append((item["role"], None, _text(item["content"])))
        return said

    def events(self, pieces, ending):
        for number, event in enumerate(self._events(pieces, ending)):
            yield {**event, "type": f"response.{event['type']}", "sequence_number": number}

    def _events(self, pieces, ending):
        output = []
        head = {"id": self.new_id("resp"), "object": "response", "created_at": 1, "model": self.name, "output": output}
        yield {"type": "created", "response": {**head, "status": "in_progress"}}
        for index, piece in enumerate(pieces):
            empty, filled, kind, text = self._item(piece)
            if empty["type"] == "reasoning":
                self._after_reasoning[empty["id"]] = "the item that follows it"
            if output and output[-1]["type"] == "reasoning":
                self._after_reasoning[output[-1]["id"]] = empty["id"]
            where = {"item_id": empty["id"], "output_index": index, "content_index": 0, "summary_index": 0}
            yield {"type": "output_item.added", "output_index": index, "item": empty}
            yield from ({"type": f"{kind}.delta", **where, "delta": half} for half in halves(text) if kind)
            output.append(empty | filled)
            yield {"type": "output_item.done", "output_index": index, "item": output[-1]}
        endings = {
            None: {"status": "completed"},
            Break.ERROR: {"status": "failed", "error": {"code": "server_error", "message": "The server had an error"}},
            Break.LENGTH: {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}},
            Break.FILTER: {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}},
        }
        if end := endings.get(ending):
            yield {"type": end["status"], "response": {**head, **end, "usage": self.usage("input", "output")}}

    def _item(self, piece):
        """Return the item as it opens, what it has gained when it is done, and the kind and text of its deltas."""
        if isinstance(piece, Thought):
            item = {"type": "reasoning", "id": self.new_id("rs"), "summary": []}
            summary = [{"type": "summary_text", "text": piece.text}]
            filled = {"summary": summary, "encrypted_content": f"sealed {item['id']}"}
            return item, filled, "reasoning_summary_text", piece.text
        if isinstance(piece, Call):
            item = {"type": "function_call", "id": self.new_id("fc"), "name": piece.name, "arguments": ""}
            item["call_id"] = piece.id or self.new_id("call")
            return item, {"arguments": piece.arguments}, "function_call_arguments", piece.arguments
        if isinstance(piece, Search):
            item = {"type": "web_search_call", "id": self.new_id("ws"), "status": "in_progress"}
            return item, {"status": "completed", "action": {"type": "search", "query": piece.query}}, None, ""
        piece = piece.text if isinstance(piece, Found) else piece
        item = {"type": "message", "id": self.new_id("msg"), "role": "assistant", "content": []}
        return item, {"content": [{"type": "output_text", "text": piece, "annotations": []}]}, "output_text", piece


def _text(content):
    return content if isinstance(content, str) else "".join(map(_part, content))


def _part(part):
    if "text" in part:
        return part["text"]
    url = part.get("image_url") or part.get("file", part)["file_data"]
    return shown(*(url if isinstance(url, str) else url["url"]).removeprefix("data:").split(";base64,"))
