"""What inbox items mean to a conversation, for the built-in agents and for adapters alike."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from noeta_pg.agent._state import State as AgentState
    from noeta_pg.turns._state import State as TurnsState

#: The signal with which a parent hands its remembered decisions to a new child.
INHERIT = "core/always"


def note_cancel(state: "AgentState | TurnsState", item: dict[str, Any]) -> None:
    """Mark what it stops: the task, the open turn, or a turn whose message is still queued."""
    named = item.get("turn")
    if not item["turn_only"]:
        state.cancel = state.cancel or item
    elif item["seq"] <= state.forgotten_through:
        return
    if state.turn and named in (None, *state.turn.names):
        state.turn.stopping = True
    elif item["turn_only"]:
        meant = (q for q in state.queue if (not q.quiet if named is None else q.inbox_seq == named))
        if queued := next(meant, None):
            queued.stopped = True
