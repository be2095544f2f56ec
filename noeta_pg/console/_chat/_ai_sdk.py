"""The AI SDK's UI message stream."""

from collections.abc import Iterator
from typing import Any, Literal

from pydantic import ValidationError
from pydantic_ai.ui.vercel_ai import response_types as chunks
from pydantic_ai.ui.vercel_ai.request_types import FileUIPart, TextUIPart

from noeta_pg.console._chat import _ui_messages
from noeta_pg.console._chat._acting import Draft, Intent
from noeta_pg.console._chat._files import from_url
from noeta_pg.console._chat._reading import REPLACED, Update
from noeta_pg.console._chat._shapes import ChatMessage, ChatPost
from noeta_pg.console._chat._turns import Turn
from noeta_pg.console._chat._ui_messages import Part
from noeta_pg.errors import InvalidArgument

_Chunks = Iterator[chunks.BaseChunk]
_SDK_VERSION = 7
_FINISH_REASONS: dict[str | None, chunks.FinishReason] = {"answered": "stop", "waiting": "tool-calls"}
_PROSE = {
    "text": (chunks.TextStartChunk, chunks.TextDeltaChunk, chunks.TextEndChunk),
    "reasoning": (chunks.ReasoningStartChunk, chunks.ReasoningDeltaChunk, chunks.ReasoningEndChunk),
}


# Version 7 of the SDK added these two, and Pydantic AI's types are those of version 6.
class _ResetStep(chunks.BaseChunk):
    type: Literal["reset-step"] = "reset-step"


class _ApprovalRequest(chunks.ToolApprovalRequestChunk):
    reason: str | None = None


def intent(post: ChatPost, key: str | None) -> Intent:
    last, regenerate = _subject(post), post.trigger == "regenerate-message"
    if last and last.role == "user":
        replaces = last.id if post.message_id == last.id and not (regenerate or post.answers) else None
        is_of_last = regenerate and post.message_id is None
        return Intent(
            _draft(last), replaces, regenerate, post.answers, key=key, may_be_retry=True, is_of_last=is_of_last
        )
    if regenerate:
        raise InvalidArgument("to regenerate, the last message must be the user's that is to be answered again")
    if last is None or last.role != "assistant":
        return Intent(answers=post.answers)
    return Intent(answers=dict(_approvals(last)) | post.answers, turn=last.id)


def _subject(post: ChatPost) -> ChatMessage | None:
    """The reply that the client will add to, which need not be its last message, or else that last message."""
    if post.trigger == "submit-message":
        for message in post.messages:
            if message.id == post.message_id and message.role == "assistant":
                return message
    return post.messages[-1] if post.messages else None


def _draft(message: ChatMessage) -> Draft:
    def read(model: Any, part: Part) -> Any:
        return model.model_validate(part, extra="ignore")

    try:
        texts = [read(TextUIPart, part).text for part in message.parts if part.get("type") == "text"]
        files = [read(FileUIPart, part) for part in message.parts if part.get("type") == "file"]
    except ValidationError as error:
        raise InvalidArgument(f"the message has a malformed {error.title}") from None
    if len(texts) + len(files) < len(message.parts):
        raise InvalidArgument("a user's message can have only text and file parts")
    return Draft(message.id, "\n\n".join(texts), [from_url(file.url, file.media_type, file.filename) for file in files])


def _approvals(message: ChatMessage) -> Iterator[tuple[str, Any]]:
    for part in message.parts:
        if part.get("state") == "approval-responded" and isinstance(approval := part.get("approval"), dict):
            yield str(approval.get("id")), {"approved": approval.get("approved"), "reason": approval.get("reason")}


class Encoder:
    """Sends the difference between the reply that the client has and the one in the transcript."""

    def __init__(self, path: str, post: ChatPost | None = None) -> None:
        self.headers = {"x-vercel-ai-ui-message-stream": "v1"}
        self._path = path
        self._started = False
        #: The seq of each step that has been sent.
        self._seqs: list[int | None] = []
        #: The client's parts in each step. After an answer, it adds to the reply that it has.
        self._shown: list[dict[str, Part]] = []
        self._continued = subject if post and (subject := _subject(post)) and subject.role == "assistant" else None
        for part in self._continued.parts if self._continued else ():
            if part.get("type") == "step-start":
                self._shown.append({})
            elif self._shown:
                # Text that was streaming in another response cannot be added to in this one.
                cut_off = {"state": "cut-off"} if part.get("state") == "streaming" else {}
                self._shown[-1][_identity(part)] = part | cut_off

    def encode(self, update: Update) -> Iterator[str]:
        return (chunk.encode(_SDK_VERSION) for chunk in self._chunks(update))

    def close(self) -> Iterator[str]:
        yield chunks.DoneChunk().encode(_SDK_VERSION)

    def _chunks(self, update: Update) -> _Chunks:
        turn = update.turn
        if problem := update.problem or (turn and self._is_replaced(turn) and REPLACED):
            yield chunks.ErrorChunk(error_text=problem)
            return
        if turn is None:
            return
        if not self._started:
            self._started = True
            yield chunks.StartChunk(message_id=turn.id, message_metadata=_ui_messages.metadata(Turn(turn.id)))
        self._seqs = [step.seq for step in turn.steps]
        steps = _ui_messages.steps(turn, self._path)
        for place in range(max(len(steps), len(self._shown))):
            yield from self._step(place, steps[place] if place < len(steps) else [])
        if turn.outcome:
            yield from self._end(turn, update)

    def _is_replaced(self, turn: Turn) -> bool:
        """Only the last step can be taken back."""
        settled = self._seqs[:-1]
        is_another = self._continued is not None and self._continued.id != turn.id
        return is_another or [step.seq for step in turn.steps[: len(settled)]] != settled

    def _step(self, place: int, parts: list[Part]) -> _Chunks:
        if place == len(self._shown):
            if self._shown:
                yield chunks.FinishStepChunk()
            yield chunks.StartStepChunk()
            self._shown.append({})
        shown, wanted = self._shown[place], {_identity(part): part for part in parts}
        is_last = place == len(self._shown) - 1
        if is_last and not _can_become(shown, wanted):
            yield _ResetStep()
            shown.clear()
        for identity, part in wanted.items():
            had = shown.get(identity)
            if "toolCallId" in part and (had or is_last):
                yield from _call(had or {}, part, is_last)
            elif is_last:
                yield from _other(had, part, f"{part['type']}-{place}")
            else:
                continue
            shown[identity] = part

    def _end(self, turn: Turn, update: Update) -> _Chunks:
        if self._shown:
            yield chunks.FinishStepChunk()
        if turn.error:
            yield chunks.MessageMetadataChunk(message_metadata=_ui_messages.metadata(turn))
            yield chunks.ErrorChunk(error_text=turn.error)
            return
        chat = update.chat
        if chat and turn.outcome != "waiting" and (chat.pending["busy"] or chat.turns[-1].id != turn.id):
            yield chunks.DataChunk(type="data-more", data={}, transient=True)
        reason = _FINISH_REASONS.get(turn.outcome, "other")
        yield chunks.FinishChunk(finish_reason=reason, message_metadata=_ui_messages.metadata(turn))


def _identity(part: Part) -> str:
    type = str(part.get("type"))
    return type if type in _PROSE else f"{type} {part.get('toolCallId') or part.get('url') or part.get('id')}"


def _can_become(shown: dict[str, Part], wanted: dict[str, Part]) -> bool:
    if shown.keys() - wanted.keys() or (shown and "reasoning" in wanted.keys() - shown.keys()):
        return False
    for type in shown.keys() & _PROSE.keys():
        had, part = shown[type], wanted[type]
        grows = had.get("state") == "streaming" and part["text"].startswith(had["text"])
        if not (grows or (had.get("text"), had.get("state")) == (part["text"], part["state"])):
            return False
    return True


def _other(had: Part | None, part: Part, id: str) -> _Chunks:
    if part["type"] in _PROSE:
        start, delta, end = _PROSE[part["type"]]
        if had is None:
            yield start(id=id)
        if more := part["text"].removeprefix(had["text"] if had else ""):
            yield delta(id=id, delta=more)
        if part["state"] == "done" and not (had and had["state"] == "done"):
            yield end(id=id)
    elif had is None:
        yield (chunks.FileChunk if part["type"] == "file" else chunks.DataChunk).model_validate(part)


def _call(had: Part, part: Part, is_in_last_step: bool) -> _Chunks:
    id, state = part["toolCallId"], part["state"]
    if all(had.get(field) == part.get(field) for field in ("state", "input", "output", "errorText", "approval")):
        return
    is_answered_elsewhere = (had.get("state"), state) == ("approval-requested", "input-available")
    if is_in_last_step and (not had or had.get("input") != part["input"] or is_answered_elsewhere):
        name = part["type"].removeprefix("tool-")
        yield chunks.ToolInputAvailableChunk(
            tool_call_id=id, tool_name=name, input=part["input"], provider_executed=True
        )
    if state == "approval-requested" or (state == "output-denied" and not had):
        approval = part["approval"]
        yield _ApprovalRequest(tool_call_id=id, approval_id=approval["id"], reason=approval.get("requestReason"))
    if state == "output-available":
        yield chunks.ToolOutputAvailableChunk(tool_call_id=id, output=part["output"])
    elif state == "output-error":
        yield chunks.ToolOutputErrorChunk(tool_call_id=id, error_text=part["errorText"])
    elif state == "output-denied":
        yield chunks.ToolOutputDeniedChunk(tool_call_id=id)
