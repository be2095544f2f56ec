"""A message that the provider refuses must not fail every later turn.

An error seldom says which message is at fault, or whether any is. So when a request is refused that has messages from
an earlier turn which the model never replied to, it is made once more without those. If that works, they stay out.
If not, it is made without earlier files too, since a model that was switched to may not take what the last one did.
"""

from pydantic_ai import exceptions

from noeta_pg._handler import Event
from noeta_pg.agent._state import Json, State
from noeta_pg.pydantic_ai._providers import least_pause

NOTICE = "An earlier message, result or file could not be sent, so the model is no longer shown it."

_LEFT_OUT = "[Left out, because it could not be sent]"
_FILES_LEFT_OUT = "[Its files are left out, because they could not be sent]"
_OF_THE_ACCOUNT = (
    exceptions.ModelAuthenticationError,
    exceptions.ModelNotFoundError,
    exceptions.ModelQuotaExceededError,
)


def is_overflow(error: Exception) -> bool:
    if isinstance(error, ExceptionGroup):  # From a FallbackModel.
        return any(map(is_overflow, error.exceptions))
    return isinstance(error, exceptions.ModelContextWindowExceededError)


def may_be_of_content(error: Exception) -> bool:
    """Besides a provider's refusals, these are its client's, as of a type of file that it cannot send."""
    if isinstance(error, ExceptionGroup):
        return any(map(may_be_of_content, error.exceptions))
    if isinstance(error, exceptions.ModelHTTPError) and error.status_code in (401, 402, 404):
        return False
    return least_pause(error) is None and not isinstance(error, (*_OF_THE_ACCOUNT, exceptions.OutputTokenLimitExceeded))


def to_withhold(state: State) -> list[Event]:
    """Return the record that begins such an attempt, if there is one to make."""
    assert state.turn
    turn, replied = state.turn, _last_reply(state.messages)
    earlier = [message for message in state.messages if message["seq"] < turn.began and "summary" not in message]
    seqs = [m["seq"] for m in earlier if m["seq"] > replied or (turn.withheld and "attachments" in m)]
    return [Event("MessagesWithheld", {"seqs": seqs})] if len(seqs) > len(turn.withheld) else []


def without(messages: list[Json], seqs: list[int]) -> list[Json]:
    if not seqs:
        return messages
    replied = _last_reply(messages)
    return [_emptied(message, replied) if message["seq"] in seqs else message for message in messages]


def _last_reply(messages: list[Json]) -> int:
    return next((message["seq"] for message in reversed(messages) if message["role"] == "assistant"), 0)


def _emptied(message: Json, replied: int) -> Json:
    """The words of a message that the model has replied to are not at fault."""
    words = "content" if message["role"] == "tool" else "text"
    kept = {key: value for key, value in message.items() if key != "attachments"}
    return kept | {words: f"{message[words]}\n{_FILES_LEFT_OUT}" if message["seq"] < replied else _LEFT_OUT}
