"""Anthropic's Messages API."""

import hashlib
import json
import re

from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider

from tests.support.providers import (
    CACHED_TOKENS,
    INPUT_TOKENS,
    KEY,
    OUTPUT_TOKENS,
    Break,
    Call,
    Provider,
    Thought,
    halves,
    require,
)

_ERRORS = {400: "invalid_request_error", 401: "authentication_error", 429: "rate_limit_error", 529: "overloaded_error"}


class Anthropic(Provider):
    path = "/v1/messages"
    name = "claude-sonnet-4-6"

    def __init__(self, *script):
        super().__init__(*script)
        self._thought_before = {}

    def model(self):
        provider = AnthropicProvider(base_url=self.url, api_key=KEY, http_client=self.http)
        return AnthropicModel(self.name, provider=provider)

    def error(self, code, message):
        return {"type": "error", "error": {"type": _ERRORS.get(code, "api_error"), "message": message}}

    def read(self, body):
        said = []
        for message in body["messages"]:
            require(message["content"], "messages must have non-empty content")
            require(message["content"][-1]["type"] != "thinking", "the final block cannot be thinking")
            thoughts = [block.get("thinking") for block in message["content"]]
            for block in message["content"]:
                if block["type"] == "text":
                    require(block["text"].strip(), "text content blocks must contain non-whitespace text")
                    said.append((message["role"], None, block["text"]))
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
                else:
                    content = block["content"]
                    if isinstance(content, list):
                        require(all(part["text"] for part in content), "text content blocks must be non-empty")
                        content = "".join(part["text"] for part in content)
                    require(content or not block.get("is_error"), "content cannot be empty if is_error is true")
                    said.append(("result", block["tool_use_id"], content))
        return said

    def events(self, pieces, ending):
        usage = {"input_tokens": INPUT_TOKENS - CACHED_TOKENS, "cache_read_input_tokens": CACHED_TOKENS}
        message = {"id": self.new_id("msg"), "type": "message", "role": "assistant", "model": self.name, "content": []}
        yield {"type": "message_start", "message": {**message, "usage": {**usage, "output_tokens": 1}}}
        yield {"type": "ping"}
        thought, reason = None, "end_turn"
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
            else:
                block = {"type": "text", "text": ""}
                deltas = [{"type": "text_delta", "text": half} for half in halves(piece)]
            yield {"type": "content_block_start", "index": index, "content_block": block}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        if ending is Break.ERROR:
            yield self.error(529, "Overloaded")
        elif reason := {None: reason, Break.LENGTH: "max_tokens", Break.FILTER: "refusal"}.get(ending):
            yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": OUTPUT_TOKENS}}
            yield {"type": "message_stop"}


def _signed(thought):
    return hashlib.sha256(thought.encode()).hexdigest()
