"""A message that a provider refuses must not fail every later turn."""

from itertools import takewhile

from noeta_pg.turns._state import Json, State

NOTICE = "An earlier message or result was refused, and is left out of what the model sees."


def to_withhold(state: State) -> list[int]:
    """Return the seqs of earlier turns' entries that got no reply, if this turn has failed before it did anything."""
    turn = state.turn
    assert turn
    if turn.withheld or turn.has_effects or turn.setbacks or len(state.messages) > turn.given:
        return []
    unanswered = takewhile(lambda message: message["role"] != "assistant", reversed(state.messages))
    return [message["seq"] for message in unanswered if message["seq"] < turn.began]


def without(messages: list[Json], seqs: list[int]) -> list[Json]:
    """A call must keep a result."""
    blank = {"text": "[This result was left out]", "attachments": []}
    return [
        message | blank if message["seq"] in seqs else message
        for message in messages
        if message["seq"] not in seqs or message["role"] == "tool"
    ]
