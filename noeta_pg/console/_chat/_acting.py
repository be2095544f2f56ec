"""Does what a front end asks, once. Of the messages that it sends, only the last is ever believed."""

from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

from fastapi import HTTPException
from pydantic import BaseModel, ConfigDict, Field, StrictBool, ValidationError

from noeta_pg import _json
from noeta_pg._attachment import Attachment
from noeta_pg.client import _back, _verbs
from noeta_pg.client._plan import Plan, Query
from noeta_pg.console._chat._reading import KEY, REPLACED, Chat
from noeta_pg.console._chat._turns import OUR_IDS, Message, Reference, Request, Turn
from noeta_pg.console._chat._visit import Visit
from noeta_pg.errors import InvalidArgument, LimitExceeded

#: The answer of one who declines to give any.
DISMISSED = object()
#: A rewind has no dedupe key, so a signal of this name follows it, to have one.
_WENT_BACK = "chat/went_back"
_MOST_QUEUED = 100

_LOCK = "select pg_advisory_xact_lock(hashtextextended('noeta chat ' || %s, 0))::text"
_USED = 'select from noeta.inbox where task_id collate "POSIX" = %s and dedupe_key = %s'
_LAST_DEED = f"""
select item ->> 'type' = 'External' as went_back from noeta.inbox
where task_id = %s and (item ->> 'type' in ('Say', 'Cancel') or item ->> 'name' = '{_WENT_BACK}')
order by seq desc limit 1
"""


@dataclass(frozen=True)
class Draft:
    id: str
    text: str
    files: list[Attachment | Reference]


@dataclass(frozen=True)
class Intent:
    #: The front end's last message, if that is a user's. It may have been sent before.
    message: Draft | None = None
    #: The id of the message that it is an edit of.
    replaces: str | None = None
    regenerate: bool = False
    #: By the ids of requests.
    answers: dict[str, Any] = field(default_factory=dict)
    #: The id of the turn to follow, if there is no message.
    turn: str | None = None
    #: The same in a repeat of this request, and in no other.
    key: str | None = None
    #: Its client tries a failed request again in the shape of an edit or a regeneration.
    may_be_retry: bool = False
    #: It is the last reply that is to be regenerated, as far as its client knows.
    is_of_last: bool = False

    @property
    def may_start(self) -> bool:
        return self.message is not None and (self.may_be_retry or not self.replaces)


class Approval(BaseModel):
    # An edit under another name must not let the original call run.
    model_config = ConfigDict(extra="forbid")

    approved: StrictBool
    reason: str | None = None
    edited_args: dict[str, Any] | None = Field(None, alias="editedArgs")
    always: StrictBool = False


def act(visit: Visit, intent: Intent, options: dict[str, Any]) -> Plan[Message | Turn | None]:
    """Return what to follow. Run it in a transaction, so that no rewind is made without its sequel."""
    yield Query(_LOCK, [visit.task_id])
    draft = intent.message
    if intent.may_start:
        yield from visit.start(options)
    yield from visit.admit()
    chat = yield from Chat(visit.task_id).read(lambda chat: intent.turn in [None, *(turn.id for turn in chat.turns)])
    for request in chat.requests:
        if request.id in intent.answers:
            yield from _answer(visit, request, intent.answers[request.id])
    if draft is None:
        return next((turn for turn in chat.turns if turn.id == intent.turn), None) or chat.current()

    if intent.may_start and not (OUR_IDS.fullmatch(draft.id) or (yield Query(_USED, [chat.task_id, _key(draft.id)]))):
        if len(chat.queued) >= _MOST_QUEUED:  # The transcript lists no more.
            raise LimitExceeded(f"this conversation has {_MOST_QUEUED} messages queued")
        if chat.is_asking and not intent.answers:  # Its sender has typed on, and would wait for good.
            yield from _verbs.stop_turn(chat.task_id, on_behalf_of=visit.user)
        return (yield from _say(chat, draft))
    yield from chat.read(lambda chat: chat.message(intent.replaces or draft.id))
    message = chat.message(intent.replaces or draft.id)
    if intent.replaces and draft.id != intent.replaces and (sent := chat.message(draft.id)):
        return sent
    if message is None:
        raise HTTPException(409, REPLACED)
    if not (intent.replaces or intent.regenerate):
        # A message from elsewhere may be one that begins no turn.
        return chat.current() if OUR_IDS.fullmatch(message.id) and chat.is_queued(message) else message
    if (yield from _is_repeat(chat, intent, draft, message)):
        return message
    if intent.is_of_last and chat.turn_of(message) != chat.turns[-1]:  # It would forget turns that it has not seen.
        raise HTTPException(409, REPLACED)
    if intent.replaces:
        message = yield from _edit(visit, chat, message, draft)
    else:
        message = yield from _regenerate(visit, chat, message)
    yield from _verbs.signal(chat.task_id, _WENT_BACK, dedupe_key=_request_key(intent), wake=False)
    return message


def stop(visit: Visit, message_id: str | None) -> Plan[int | None]:
    yield from visit.admit()
    if message_id is None:
        return (yield from _verbs.stop_turn(visit.task_id, on_behalf_of=visit.user))
    chat = yield from Chat(visit.task_id).read(lambda chat: chat.message(message_id))
    if (message := chat.message(message_id)) is None or message.inbox_seq is None:
        raise InvalidArgument("messageId must be the id of a message that was sent to this conversation")
    return (yield from _verbs.stop_turn(visit.task_id, message.inbox_seq, on_behalf_of=visit.user))


def _answer(visit: Visit, request: Request, given: Any) -> Plan[object]:
    ids = request.task_id, request.request_id
    if request.kind == "question":
        if given is DISMISSED:
            return (yield from _verbs.stop_turn(visit.task_id, on_behalf_of=visit.user))
        return (yield from _verbs.answer(*ids, data=given, on_behalf_of=visit.user))
    try:
        approval = Approval.model_validate({"approved": False} if given is DISMISSED else given)
    except ValidationError:
        fields = "`approved` (true or false), and optionally `reason`, `editedArgs` and `always`"
        raise InvalidArgument(f"the answer to {request.id} must be an object with {fields}") from None
    data: Any = approval.reason or None
    if approval.approved and approval.edited_args is not None:
        data = {"arguments": approval.edited_args} | ({"note": data} if data else {})
    decision = "allow" if approval.approved else "deny"
    return (yield from _verbs.answer(*ids, decision, approval.always, data, visit.user))


def _say(chat: Chat, draft: Draft, version: int = 0) -> Plan[Message]:
    if not (draft.text.strip() or draft.files):
        raise InvalidArgument("a message needs some text or a file")
    seq = yield from _verbs.say(chat.task_id, draft.text, dedupe_key=_key(draft.id, version), attachments=draft.files)
    return Message(draft.id, draft.text, [], "person", seq, None)


def _is_repeat(chat: Chat, intent: Intent, draft: Draft, message: Message) -> Plan[bool]:
    """Whether this edit or regeneration has been made. With no key, it has if it looks like the last thing done."""
    if intent.replaces and not _says(draft, message):
        looks_made = False
    elif (turn := chat.turn_of(message)) is None:
        return True
    else:
        has_acted = turn.outcome is None and any(step.calls for step in turn.steps)
        is_last = turn.id == chat.turns[-1].id
        if intent.may_be_retry and is_last and (intent.replaces or has_acted):  # To go back would repeat its calls.
            return True
        looks_made = is_last and bool(intent.replaces or turn.outcome in (None, "waiting"))
    if key := _request_key(intent):
        return bool((yield Query(_USED, [chat.task_id, key])))
    return looks_made and (yield Query(_LAST_DEED, [chat.task_id])) == [{"went_back": True}]


def _edit(visit: Visit, chat: Chat, message: Message, draft: Draft) -> Plan[Message]:
    if message.seq is None:
        raise HTTPException(409, "That message is still queued, so it cannot be edited yet.")
    version = yield from _back.rewind(chat.task_id, message.seq, on_behalf_of=visit.user)
    # An id's first version is how a repeat of it is known.
    is_new = draft.id != message.id and not (yield Query(_USED, [chat.task_id, _key(draft.id)]))
    return (yield from _say(chat, draft, 0 if is_new else version))


def _regenerate(visit: Visit, chat: Chat, message: Message) -> Plan[Message]:
    if chat.has_ended:  # A retry would revive it, which is not for its user to decide.
        raise HTTPException(409, "This conversation has ended.")
    turn = chat.turn_of(message)
    assert turn is not None
    if (
        turn.outcome == "stopped"
    ):  # Its stream ended in an error, and a "try again" button would repeat what is in doubt.
        raise HTTPException(409, "This turn has stopped, and cannot be regenerated. Send a message to go on.")
    # A turn that failed goes on from there, and so repeats no call.
    if not (turn.outcome == "failed" and turn.id == chat.turns[-1].id and not chat.queued):
        replies = [step.seq for step in turn.steps if step.is_reply and (step.seq or 0) > (message.seq or 0)]
        if not (replies and replies[0]):
            return (yield from _edit(visit, chat, message, Draft(message.id, message.text, [*message.files])))
        yield from _back.rewind(chat.task_id, replies[0], on_behalf_of=visit.user)
    yield from _back.retry(chat.task_id, on_behalf_of=visit.user)
    return message


def _says(draft: Draft, message: Message) -> bool:
    files = [sha256(file.data).hexdigest() if isinstance(file, Attachment) else file["id"] for file in draft.files]
    return (_json.clean(draft.text), files) == (message.text, [file["id"] for file in message.files])


def _key(message_id: str, version: int = 0) -> str:
    if not (0 < len(message_id.encode(errors="replace")) <= 256 and message_id.isprintable()):
        raise InvalidArgument("a message's id must be printable text of 1 to 256 bytes")
    return f"{KEY}:{version}:{message_id}"


def _request_key(intent: Intent) -> str | None:
    return f"chat-request:{sha256(intent.key.encode(errors='replace')).hexdigest()}" if intent.key else None
