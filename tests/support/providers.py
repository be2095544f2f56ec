"""A loopback server that stands in for a provider. providers_openai.py and providers_anthropic.py have the protocols.

    async with OpenAIChat([Thought("Hm."), call("look_up", order="7")], "It has shipped.") as server:
        Agent("a", model=server.model())

The nth request that it accepts gets the script's nth line, and past the end the last. A line is a `Status`, or one or
a list of: a text, a `Thought`, a `call`, a `Search`, what it `Found`, and a `Break` in the stream. A malformed
conversation gets a 400.
"""

import asyncio
import base64
import json
import re
from contextlib import suppress
from enum import Enum
from typing import NamedTuple

import httpx2

KEY = "not-a-real-key"
#: What every reply costs. The input includes the cached tokens.
INPUT_TOKENS, CACHED_TOKENS, OUTPUT_TOKENS = 100, 60, 7

_SIGNATURES = {"image/png": b"\x89PNG", "image/jpeg": b"\xff\xd8", "application/pdf": b"%PDF", "text/plain": b""}


class Thought(NamedTuple):
    text: str


class Call(NamedTuple):
    name: str
    arguments: str
    id: str | None


class Search(NamedTuple):
    """A tool that the provider runs itself."""

    query: str


class Found(NamedTuple):
    """The result of the last search, which only Anthropic gives apart from it, and a text that cites it."""

    text: str


class Status(NamedTuple):
    code: int
    retry_after: int | None = None


class Break(Enum):
    HANG = "sends no more, until the client hangs up"
    DROP = "closes the connection"
    END = "ends the HTTP body properly, as a proxy does when it loses the provider"
    ERROR = "sends the protocol's error event"
    LENGTH = "finishes, for having reached the limit on tokens"
    FILTER = "finishes, refusing to answer"
    PAUSE = "finishes, to be asked to go on (Anthropic)"
    WINDOW = "finishes, for having filled the context (Anthropic)"


class Malformed(Exception):
    pass


def call(name, text=None, /, id=None, **arguments):
    """A tool call. `text` stands for the arguments exactly as the model wrote them."""
    return Call(name, json.dumps(arguments) if text is None else text, id)


def require(condition, complaint):
    if not condition:
        raise Malformed(complaint)


def shown(media_type, encoded):
    """How a file appears in what the provider saw. It refuses one that is not what it claims to be."""
    data = base64.b64decode(encoded, validate=True)
    require(media_type in _SIGNATURES, f"{media_type} is not supported")
    require(data.startswith(_SIGNATURES[media_type]), f"could not process the {media_type}")
    return data.decode() if media_type == "text/plain" else f"<{media_type}, {len(data)} bytes>"


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def check_pairs(said):
    """Each call has an id of its own and one result, which comes before anything else is said."""
    unanswered, used = set(), set()
    for role, id, _ in said:
        if role == "call":
            require(id not in used, f"the id {id} is used twice")
            used.add(id)
            unanswered.add(id)
        elif role == "result":
            require(id in unanswered, f"the result for {id} follows no call")
            unanswered.remove(id)
        elif role == "user":
            require(not unanswered, f"calls with no result: {unanswered}")
    is_open = said and said[-1][0] in ("user", "result", "search")
    require(is_open and not unanswered, "it must end with the user, all results, or a search that was paused")


class Provider:
    """A subclass has `path`, `model`, `error`, `events(pieces, ending)`, and `read(body)`, which raises Malformed."""

    def __init__(self, *script):
        self._script = script
        self._handlers = []
        self._ids = 0
        #: The bodies of the requests that it accepted, as bytes, and why it refused the others.
        self.bodies = []
        self.refused = []
        #: For each, the conversation as (role, text) pairs. The roles: user, assistant, thought, call, result,
        #: search, found, note.
        self.saw = []
        self.hang_ups = 0

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        # It is plain HTTP, and loading certificates would take a tenth of a second.
        self.http = httpx2.AsyncClient(verify=False, trust_env=False)
        return self

    async def __aexit__(self, *_):
        await self.http.aclose()
        self._server.close()
        for handler in self._handlers:
            handler.cancel()
        ended = await asyncio.gather(*self._handlers, return_exceptions=True)
        if faults := [fault for fault in ended if isinstance(fault, Exception)]:
            raise faults[0]

    def new_id(self, prefix):
        self._ids += 1
        return f"{prefix}_{self._ids}"

    def _accept(self, reader, writer):
        self._handlers.append(asyncio.create_task(self._serve(reader, writer)))
        self._handlers[-1].add_done_callback(lambda _: writer.close())

    async def _serve(self, reader, writer):
        try:
            head = (await reader.readuntil(b"\r\n\r\n")).decode()
            body = await reader.readexactly(int(re.search(r"(?i)content-length: (\d+)", head)[1]))
        except asyncio.IncompleteReadError:
            return None  # A call that is stopped may hang up before it has asked.
        assert re.match(rf"POST {self.path}[ ?]", head)
        if KEY not in head:
            return self._refuse(writer, Status(401), "Incorrect API key provided")
        try:
            said = self.read(json.loads(body))
            check_pairs(said)
        except Malformed as complaint:
            self.refused.append(str(complaint))
            return self._refuse(writer, Status(400), str(complaint))

        line = self._script[min(len(self.bodies), len(self._script) - 1)]
        self.bodies.append(body)
        self.saw.append([(role, text) for role, _, text in said])
        if isinstance(line, Status):
            return self._refuse(writer, line, "as the script says")
        return await self._stream(reader, writer, list(line) if isinstance(line, list) else [line])

    async def _stream(self, reader, writer, pieces):
        ending = pieces.pop() if pieces and isinstance(pieces[-1], Break) else None
        _head(writer, 200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        for event in self.events(pieces, ending):
            name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
            data = f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()
            writer.write(b"%x\r\n%s\r\n" % (len(data), data))
        if ending is Break.HANG:
            with suppress(ConnectionError):
                await reader.read()
            self.hang_ups += 1
        elif ending is not Break.DROP:
            writer.write(b"0\r\n\r\n")

    def _refuse(self, writer, status, message):
        body = json.dumps(self.error(status.code, message)).encode()
        headers = {"content-type": "application/json", "content-length": len(body), "retry-after": status.retry_after}
        _head(writer, status.code, headers)
        writer.write(body)


def _head(writer, code, headers):
    lines = [f"{name}: {value}\r\n" for name, value in headers.items() if value is not None]
    writer.write(f"HTTP/1.1 {code} -\r\nconnection: close\r\n{''.join(lines)}\r\n".encode())
