"""Anthropic's Messages API."""

import hashlib
import json
import re
from dataclasses import replace

from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.native_tools import WebSearchTool
from pydantic_ai.providers.anthropic import AnthropicProvider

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

_ERRORS = {400: "invalid_request_error", 401: "authentication_error", 429: "rate_limit_error", 529: "overloaded_error"}
_ENDINGS = {
    Break.LENGTH: "max_tokens",
    Break.FILTER: "refusal",
    Break.PAUSE: "pause_turn",
    Break.WINDOW: "model_context_window_exceeded",
}
_PAGE = {"url": "https://example.com/", "title": "A page"}


class _Searching(AnthropicModel):
    def prepare_request(self, settings, parameters):
        return super().prepare_request(settings, replace(parameters, native_tools=[WebSearchTool()]))


class Anthropic(Provider):
    path = "/v1/messages"
    name = "claude-sonnet-4-6"

    def __init__(self, *script):
        super().__init__(*script)
        self._thought_before = {}
        self._search = None

    def model(self):
        provider = AnthropicProvider(base_url=self.url, api_key=KEY, http_client=self.http)
        searches = any(isinstance(piece, Search) for line in self._script if isinstance(line, list) for piece in line)
        return (_Searching if searches else AnthropicModel)(self.name, provider=provider)

    def error(self, code, message):
        return {"type": "error", "error": {"type": _ERRORS.get(code, "api_error"), "message": message}}

    def read(self, body):
        said, searching = [], set()
        for message in body["messages"]:
            require(message["role"] == "assistant" or not searching, "a server_tool_use has no result")
            require(message["content"], "messages must have non-empty content")
            require(message["content"][-1]["type"] != "thinking", "the final block cannot be thinking")
            thoughts = [block.get("thinking") for block in message["content"]]
            for block in message["content"]:
                if block["type"] == "text":
                    require(block["text"].strip(), "text content blocks must contain non-whitespace text")
                    said.append((message["role"], None, block["text"]))
                elif block["type"] in ("image", "document"):
                    said.append((message["role"], None, _content(block)))
                elif block["type"] == "thinking":
                    require(block.get("signature") == _signed(block["thinking"]), "invalid signature in thinking block")
                    said.append(("thought", None, block["thinking"]))
                elif block["type"] == "tool_use":
                    require(re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]), "tool_use.id does not match its pattern")
                    require(isinstance(block["input"], dict), "tool_use.input must be an object")
                    thought = self._thought_before.get(block["id"])
                    require(thought is None or thought in thoughts, "a thinking block is missing before tool_use")
                    arguments = json.dumps(block["input"], ensure_ascii=False, separators=(",", ":"))
                    said.append(("call", block["id"], arguments))
                elif block["type"] == "server_tool_use":
                    searching.add(block["id"])
                    said.append(("search", None, block["input"]["query"]))
                elif block["type"] == "web_search_tool_result":
                    require(block["tool_use_id"] in searching, "a result has no server_tool_use")
                    searching.remove(block["tool_use_id"])
                    said.append(("found", None, block["content"][0]["encrypted_content"]))
                else:
                    content = block["content"]
                    if isinstance(content, list):
                        require(all(map(_content, content)), "text content blocks must be non-empty")
                        content = "".join(map(_content, content))
                    require(content or not block.get("is_error"), "content cannot be empty if is_error is true")
                    said.append(("result", block["tool_use_id"], content))
        return said

    def events(self, pieces, ending):
        usage = {"input_tokens": INPUT_TOKENS - CACHED_TOKENS, "cache_read_input_tokens": CACHED_TOKENS}
        message = {"id": self.new_id("msg"), "type": "message", "role": "assistant", "model": self.name, "content": []}
        yield {"type": "message_start", "message": {**message, "usage": {**usage, "output_tokens": 1}}}
        yield {"type": "ping"}
        thought, reason = None, "end_turn"
        pieces = [it for piece in pieces for it in ([None, piece] if isinstance(piece, Found) else [piece])]
        for index, piece in enumerate(pieces):
            if isinstance(piece, Thought):
                thought = piece.text
                block = {"type": "thinking", "thinking": "", "signature": ""}
                deltas = [{"type": "thinking_delta", "thinking": half} for half in halves(thought)]
                deltas.append({"type": "signature_delta", "signature": _signed(thought)})
            elif isinstance(piece, Call):
                reason = "tool_use"
                block = {"type": "tool_use", "id": piece.id or self.new_id("toolu"), "name": piece.name, "input": {}}
                deltas = [{"type": "input_json_delta", "partial_json": half} for half in halves(piece.arguments)]
                self._thought_before[block["id"]] = thought
            elif isinstance(piece, Search):
                self._search = self.new_id("srvtoolu")
                block = {"type": "server_tool_use", "id": self._search, "name": "web_search", "input": {}}
                deltas = [{"type": "input_json_delta", "partial_json": json.dumps({"query": piece.query})}]
            elif piece is None:
                page = {"type": "web_search_result", **_PAGE, "encrypted_content": "sealed"}
                block, deltas = {"type": "web_search_tool_result", "tool_use_id": self._search, "content": [page]}, []
            elif isinstance(piece, Found):
                citation = {"type": "web_search_result_location", **_PAGE, "cited_text": "…", "encrypted_index": "0"}
                block = {"type": "text", "text": ""}
                deltas = [{"type": "citations_delta", "citation": citation}, {"type": "text_delta", "text": piece.text}]
            else:
                block = {"type": "text", "text": ""}
                deltas = [{"type": "text_delta", "text": half} for half in halves(piece)]
            yield {"type": "content_block_start", "index": index, "content_block": block}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        if ending is Break.ERROR:
            yield self.error(529, "Overloaded")
        elif reason := {None: reason, **_ENDINGS}.get(ending):
            yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": OUTPUT_TOKENS}}
            yield {"type": "message_stop"}


def _content(block):
    if block["type"] == "text":
        return block["text"]
    source = block["source"]
    return source["data"] if source["type"] == "text" else shown(source["media_type"], source["data"])


def _signed(thought):
    return hashlib.sha256(thought.encode()).hexdigest()
