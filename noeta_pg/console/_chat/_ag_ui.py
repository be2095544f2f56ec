"""AG-UI. A run begins with a snapshot of the messages, adds to it with events, and takes back with another."""

from collections.abc import Iterator
from itertools import dropwhile
from typing import Any

from ag_ui import core as ag
from pydantic import ValidationError

from noeta_pg._attachment import Attachment
from noeta_pg.console._chat._acting import DISMISSED, Approval, Draft, Intent
from noeta_pg.console._chat._files import from_base64, from_url, url_of
from noeta_pg.console._chat._reading import Update
from noeta_pg.console._chat._shapes import AgUiMessage, AgUiPost, AgUiProps
from noeta_pg.console._chat._turns import Call, Message, Notice, Reference, Request, Turn
from noeta_pg.errors import InvalidArgument

_Events = Iterator[ag.BaseEvent]
_MEDIA: dict[str, Any] = {"image": ag.ImagePart, "audio": ag.AudioPart, "video": ag.VideoPart}


def intent(post: AgUiPost, key: str | None) -> Intent:
    props = post.forwarded_props or AgUiProps.model_validate({})
    answers = {
        each.interrupt_id: each.payload if each.status == "resolved" else DISMISSED for each in post.resume or ()
    }
    draft = _draft(post.messages[-1]) if post.messages and post.messages[-1].role == "user" else None
    if draft is None and (props.edit or props.regenerate):
        raise InvalidArgument("to edit or regenerate, the last message must be the user's")
    return Intent(draft, props.edit, props.regenerate, answers, key=key or post.run_id)


def _draft(message: AgUiMessage) -> Draft:
    try:
        content = ag.UserMessage(id=message.id, content=message.content).content
    except ValidationError:
        raise InvalidArgument("a user's message must have text, or a list of AG-UI's content parts") from None
    if isinstance(content, str):
        return Draft(message.id, content, [])
    texts = [part.text for part in content if isinstance(part, ag.TextPart)]
    return Draft(message.id, "\n\n".join(texts), [_file(part) for part in content if not isinstance(part, ag.TextPart)])


def _file(part: ag.ImagePart | ag.AudioPart | ag.VideoPart | ag.DocumentPart) -> Attachment | Reference:
    name = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
    if isinstance(part.source, ag.DataSource):
        return Attachment(from_base64(part.source.value), part.source.mime_type, name)
    return from_url(part.source.value, part.source.mime_type, name)


class Encoder:
    def __init__(self, path: str, post: AgUiPost) -> None:
        self.headers: dict[str, str] = {}
        self._path = path
        self._run: dict[str, Any] = {"thread_id": post.thread_id, "run_id": post.run_id}
        self._started = False
        #: The role of each message that the client has, in order.
        self._held = {message.id: message.role for message in post.messages}
        #: The messages that it has been sent, once it has had a snapshot.
        self._shown: dict[str, ag.Message] = {}
        #: The message that is streaming.
        self._open: ag.Message | None = None
        #: The turns before the last, which change only by a rewind, and their messages.
        self._past: tuple[list[Turn], list[ag.Message]] = [], []

    def encode(self, update: Update) -> Iterator[str]:
        return (event.model_dump_json(by_alias=True) for event in self._events(update))

    def close(self) -> Iterator[str]:
        yield from ()

    def _events(self, update: Update) -> _Events:
        turn, chat = update.turn, update.chat
        is_first, self._started = not self._started, True
        if is_first:
            yield ag.RunStartedEvent(**self._run)
        if chat:
            messages, queued = self._history(chat.turns), [self._said(message) for message in chat.queued]
            if is_first:
                # What is new to the client in this turn comes as events, which is all that some subscribers hear.
                is_last = turn and turn.id == chat.turns[-1].id and not queued
                reply = self._messages(turn)[len(turn.messages) :] if turn and is_last else []
                new = list(dropwhile(lambda message: message.id in self._held, reply))
                yield from self._snapshot(messages[: len(messages) - len(new)] + queued)
            yield from self._bring_to(messages + queued, _live_id(turn))
        if problem := update.problem or (turn and turn.error):
            yield from self._close()
            yield ag.RunErrorEvent(message=problem, code=turn.outcome if turn else None)
        elif update.is_idle or (turn and turn.outcome):
            yield from self._close()
            yield ag.RunFinishedEvent(**self._run, outcome=_outcome(turn), result=turn and turn.output)

    def _bring_to(self, messages: list[ag.Message], live_id: str | None) -> _Events:
        ids = [message.id for message in messages]
        changed = [
            message for message in messages if (had := self._shown.get(message.id)) is not message and had != message
        ]
        if ids[: len(self._shown)] != list(self._shown) or not all(map(self._can_send, changed)):
            yield from self._close()
            yield from self._snapshot(messages)
            return
        for message in changed:
            yield from self._send(message)
            self._shown[message.id], self._held[message.id] = message, message.role
        if self._open and self._open.id != live_id:
            yield from self._close()

    def _can_send(self, message: ag.Message) -> bool:
        had = self._shown.get(message.id)
        if isinstance(message, ag.AssistantMessage | ag.ReasoningMessage):
            if had is None:
                return True
            return not getattr(had, "tool_calls", None) and (message.content or "").startswith(str(had.content or ""))
        # A result's event has no field for an error.
        return had is None and isinstance(message, ag.ToolMessage) and message.error is None

    def _send(self, message: ag.Message) -> _Events:
        id, had = message.id, self._shown.get(message.id)
        if isinstance(message, ag.ToolMessage):
            yield ag.ToolCallResultEvent(message_id=id, tool_call_id=message.tool_call_id, content=message.content)
            return
        if more := str(message.content or "").removeprefix(str((had and had.content) or "")):
            if self._open is None or self._open.id != id:
                yield from self._close()
                yield from self._begin(message)
            event = ag.ReasoningMessageContentEvent if message.role == "reasoning" else ag.TextMessageContentEvent
            yield event(message_id=id, delta=more)
        for call in getattr(message, "tool_calls", None) or ():
            yield from self._close()
            yield ag.ToolCallStartEvent(tool_call_id=call.id, tool_call_name=call.function.name, parent_message_id=id)
            yield ag.ToolCallArgsEvent(tool_call_id=call.id, delta=call.function.arguments)
            yield ag.ToolCallEndEvent(tool_call_id=call.id)

    def _begin(self, message: ag.Message) -> _Events:
        self._open = message
        if message.role == "reasoning":
            yield ag.ReasoningStartEvent(message_id=message.id)
            yield ag.ReasoningMessageStartEvent(message_id=message.id, role="reasoning")
        else:
            yield ag.TextMessageStartEvent(message_id=message.id, role="assistant")

    def _close(self) -> _Events:
        message, self._open = self._open, None
        if message and message.role == "reasoning":
            yield ag.ReasoningMessageEndEvent(message_id=message.id)
            yield ag.ReasoningEndEvent(message_id=message.id)
        elif message:
            yield ag.TextMessageEndEvent(message_id=message.id)

    def _snapshot(self, messages: list[ag.Message]) -> _Events:
        """The client keeps its own order for the messages that it has, and its reasoning if a snapshot has none."""
        self._shown = {message.id: message for message in messages}
        has_reasoning = any(message.role == "reasoning" for message in messages)
        kept = [id for id in self._held if id in self._shown]
        if kept != list(self._shown)[: len(kept)]:
            blank: list[ag.Message] = [ag.ReasoningMessage(id="blank", content="")] if has_reasoning else []
            yield ag.MessagesSnapshotEvent(messages=blank)
        lost = [] if has_reasoning else [id for id, role in self._held.items() if role == "reasoning"]
        messages = messages + [ag.ReasoningMessage(id=id, content="") for id in lost]
        self._held = {message.id: message.role for message in messages}
        yield ag.MessagesSnapshotEvent(messages=messages)

    def _history(self, turns: list[Turn]) -> list[ag.Message]:
        if self._past[0] != turns[:-1]:
            self._past = turns[:-1], [message for turn in turns[:-1] for message in self._messages(turn)]
        return self._past[1] + (self._messages(turns[-1]) if turns else [])

    def _messages(self, turn: Turn) -> list[ag.Message]:
        messages: list[ag.Message] = [self._said(message) for message in turn.messages]
        for place, step in enumerate(turn.steps):
            if step.thinking:
                messages.append(ag.ReasoningMessage(id=f"{turn.id}-{place}-thinking", content=step.thinking))
            if step.text or step.calls:
                calls = [_call(call) for call in step.calls] or None
                messages.append(
                    ag.AssistantMessage(id=f"{turn.id}-{place}", content=step.text or None, tool_calls=calls)
                )
            messages += [self._result(call) for call in step.calls if call.outcome]
            messages += [_notice(aside) if isinstance(aside, Notice) else self._said(aside) for aside in step.asides]
        return messages

    def _said(self, message: Message) -> ag.Message:
        content = self._content(message.text, message.files)
        return ag.UserMessage(id=message.id, content=content, metadata={"origin": message.origin})

    def _result(self, call: Call) -> ag.Message:
        content, error = self._content(call.result, call.files), None if call.outcome == "ok" else call.outcome
        return ag.ToolMessage(id=f"{call.id}-result", tool_call_id=call.id, content=content, error=error)

    def _content(self, text: str, files: list[Reference]) -> Any:
        parts: list[Any] = [ag.TextPart(text=text)] if text else []
        for file in files:
            source = ag.UrlSource(value=url_of(self._path, file), mime_type=file["media_type"])
            part = _MEDIA.get(file["media_type"].partition("/")[0], ag.DocumentPart)
            parts.append(part(source=source, metadata={"filename": file["name"]} if file.get("name") else None))
        return parts if files else text


def _live_id(turn: Turn | None) -> str | None:
    if turn and turn.steps and turn.steps[-1].seq is None:
        return f"{turn.id}-{len(turn.steps) - 1}{'' if turn.steps[-1].text else '-thinking'}"
    return None


def _call(call: Call) -> ag.ToolCall:
    return ag.ToolCall(id=call.id, function=ag.FunctionCall(name=call.name, arguments=call.arguments))


def _notice(notice: Notice) -> ag.Message:
    return ag.ActivityMessage(id=notice.id, activity_type="notice", content={"text": notice.text})


def _outcome(turn: Turn | None) -> ag.RunFinishedOutcome:
    if turn and turn.requests:
        return ag.RunFinishedInterruptOutcome(interrupts=[_interrupt(request) for request in turn.requests])
    if turn and turn.outcome == "interrupted":
        return ag.RunFinishedCancelledOutcome()
    return ag.RunFinishedSuccessOutcome()


def _interrupt(request: Request) -> ag.Interrupt:
    is_approval = request.kind == "approval"
    return ag.Interrupt(
        id=request.id,
        reason=("tool_call" if request.call else "confirmation") if is_approval else "input_required",
        message=request.prompt,
        tool_call_id=request.call.id if request.call else None,
        response_schema=Approval.model_json_schema() if is_approval else None,
        expires_at=request.until,
        metadata=request.detail,
    )
