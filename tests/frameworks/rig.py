"""What the suite needs of a runtime, in terms that belong to no framework.

A rig is a module `rig_NAME.py` beside this one, which defines:

    TITLE = "LangGraph"                       # its name in docs/frameworks.md
    UNSUPPORTED = {"questions": "Because…"}   # a key of FEATURES, and a sentence for the docs
    def build(spec: Spec) -> Handler          # an agent as the framework's docs would write it, made durable

The tests of an unsupported feature must fail. `build` is also called in a worker's own process, and by a benchmark.
"""

import asyncio
import importlib
import inspect
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

#: The features listed in docs/frameworks.md.
FEATURES = {
    "turns": "Turns, and messages queued behind one",
    "one_run": "One run, whose answer is the task's result",
    "transcript": "A transcript with tool calls and their results",
    "live_text": "Live text",
    "thinking": "Thinking, live and in the transcript",
    "usage": "Tokens and cost of each model call",
    "approvals": "Approvals as ordinary requests",
    "edits": "Editing a call while approving it",
    "questions": "Questions as ordinary requests",
    "stop": "The stop button, and cancelling",
    "kills": "A kill in a model call or a tool repeats no effect",
    "outages": "A provider's outage is retried",
    "failures": "A failed turn leaves the conversation usable",
    "deps": "Tenants and deps",
    "secrets": "Secrets in the deps stay out of the log",
    "rewind": "Rewind, to edit a message",
    "retry": "Retry, to regenerate a reply or go on with a turn",
    "fork": "Fork",
    "history": "Starting from an imported history",
    "files": "Files in a message",
    "tool_files": "Files in a tool's result",
    "subagent": "Being a subagent, or a workflow's child",
    "flat_cost": "A turn logs no more for the turns before it",
}


def names():
    """The rigs that exist, the built-in agent's first."""
    found = [path.stem.removeprefix("rig_") for path in Path(__file__).parent.glob("rig_*.py")]
    return sorted(found, key=lambda name: (name != "builtin", name))


def load(name):
    return importlib.import_module(f"{__package__}.rig_{name}")


@dataclass(frozen=True)
class Seen:
    """One part of what a model is sent. Leave out the instructions, and thinking."""

    role: str  # user, assistant, call or result. A reply with text and two calls is three of these.
    text: str = ""  # Of a call, the tool's name.
    call_id: str | None = None  # Of a call or a result.
    files: Sequence[tuple[str, bytes]] = ()  # Media types and bytes. A tool's may follow in a `user` part.


@dataclass(frozen=True)
class Thought:
    text: str


@dataclass(frozen=True)
class Call:
    name: str
    arguments: dict[str, Any] = field(default_factory=dict)
    call_id: str = ""  # `Model.reply` gives each a new one, as a provider would.


@dataclass(frozen=True)
class Usage:
    input_tokens: int
    output_tokens: int


class ProviderError(Exception):
    """A rig raises in its place what its framework raises for this HTTP status: 400 is final, and 503 may pass."""

    def __init__(self, status):
        super().__init__(f"the provider answered {status}")
        self.status = status


class Model:
    """A rig wraps this as its framework's model, under `name`, so that it has a price.

    `script(seen)` returns a piece or a list of them. A piece is text, a Thought, a Call, an exception to raise, or an
    asyncio.Event to wait for.
    """

    name = "gpt-4o"
    usage = Usage(input_tokens=1000, output_tokens=100)

    def __init__(self, script: Callable[[list[Seen]], Any]):
        self._script = script
        #: What each request had.
        self.saw: list[list[Seen]] = []

    async def reply(self, seen: list[Seen]):
        """Yield text, Thoughts and Calls as they come, and last the Usage. Stream them on, one by one."""
        self.saw.append(seen)
        _check(seen)
        line = self._script(seen)
        for piece in line if isinstance(line, list) else [line]:
            if isinstance(piece, BaseException):
                raise piece
            if isinstance(piece, asyncio.Event):
                await piece.wait()
            elif isinstance(piece, Call):
                yield Call(piece.name, piece.arguments, f"call_{uuid.uuid4().hex[:16]}")
            else:
                yield piece
        yield self.usage


@dataclass(frozen=True)
class Tool:
    """An async function with typed parameters. One that is named `deps` gets the deps, and is hidden from the model.

    It returns text, or in the tests of `tool_files` a noeta_pg.Attachment, for the rig to turn into its framework's.
    If it raises, the model must be told, and the turn go on: set the framework up for that, if it needs it.
    """

    function: Callable[..., Any]
    approval: bool = False
    retry_safe: bool = False

    @property
    def name(self):
        return self.function.__name__

    @property
    def description(self):
        return inspect.getdoc(self.function) or self.name

    @property
    def schema(self):
        """The JSON Schema of its arguments."""
        types = {str: "string", int: "integer"}
        parameters = [p for p in inspect.signature(self.function).parameters.values() if p.name != "deps"]
        properties = {p.name: {"type": types[p.annotation]} for p in parameters}
        return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}

    async def run(self, arguments, deps):
        wanted = {"deps": deps} if "deps" in inspect.signature(self.function).parameters else {}
        return await self.function(**arguments, **wanted)


@dataclass(frozen=True)
class Question:
    """A tool with no arguments that asks a person `text`, in the framework's own way. Its result has their answer."""

    name: str
    text: str


@dataclass(frozen=True)
class Spec:
    kind: str
    model: Model
    tools: Sequence[Tool] = ()
    questions: Sequence[Question] = ()
    chat: bool = True  # Or else one run, on a text as its input, with the answer's text as the task's result.
    deps: Callable[[Any], Any] | None = None  # Pass these four on as they are. `deps` reads `.tenant` and `.context`.
    description: str = ""
    retries: int = 5
    backoff: float = 0.01


def _check(seen):
    """Refuse what a provider would."""
    unanswered, used = set(), set()
    for part in seen:
        if part.role == "call":
            _require(part.call_id not in used, "a call's id is used twice")
            used.add(part.call_id)
            unanswered.add(part.call_id)
        elif part.role == "result":
            _require(part.call_id in unanswered, f"result {part.call_id} has no open call")
            unanswered.remove(part.call_id)
        else:
            _require(part.text.strip() or part.files, f"a blank {part.role} message")
            _require(part.role == "assistant" or not unanswered, "a message between a call and its result")
    _require(not unanswered, f"calls with no result: {unanswered}")
    _require(seen and seen[-1].role in ("user", "result"), "it does not end with a message or a result")


def _require(condition, fault):
    if not condition:
        raise AssertionError(f"a provider would refuse this conversation: {fault}")
