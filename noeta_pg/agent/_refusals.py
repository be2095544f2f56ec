"""A message that the provider refuses must not fail every later turn.

An error seldom says which message is at fault, or whether any is. So when a request is refused that has messages from
an earlier turn which the model never replied to, it is made once more without those. If that works, they stay out.
"""

from pydantic_ai import exceptions

from noeta_pg._handler import Event
from noeta_pg.agent._retries import least_pause
from noeta_pg.agent._state import Json, State

NOTICE = "The model's provider refused an earlier message or result, so the model is no longer shown it."

_LEFT_OUT = "[Left out, because the provider refused it]"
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
    suspects = []
    for message in reversed(state.messages):
        if message["role"] == "assistant" or "summary" in message:
            break
        if message["seq"] < state.turn.began:
            suspects.append(message["seq"])
    return [Event("MessagesWithheld", {"seqs": suspects[::-1]})] if suspects and not state.turn.withheld else []


def without(messages: list[Json], seqs: list[int]) -> list[Json]:
    if not seqs:
        return messages
    return [_emptied(message) if message["seq"] in seqs else message for message in messages]


def _emptied(message: Json) -> Json:
    kept = {key: value for key, value in message.items() if key != "attachments"}
    return kept | {"content" if message["role"] == "tool" else "text": _LEFT_OUT}
