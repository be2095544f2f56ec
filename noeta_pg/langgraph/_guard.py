"""What must not begin, however deep in a node it is called."""

from typing import Any

from langchain_core.callbacks import BaseCallbackHandler

from noeta_pg import current_step
from noeta_pg.langgraph._progress import Progress


class Guard(BaseCallbackHandler):
    run_inline = raise_error = True

    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def on_chain_start(self, *arguments: Any, **details: Any) -> None:
        _check_step()

    def on_chat_model_start(self, *arguments: Any, **details: Any) -> None:
        _check_step()

    def on_tool_start(self, serialized: Any, input_str: str, **details: Any) -> None:
        """Hold a call to what a person decided. After a deploy the graph may no longer ask, and so never hear of it."""
        _check_step()
        id, edited = details.get("tool_call_id"), self._progress.edited
        if id in self._progress.denied or (id in edited and edited[id] == details.get("inputs")):
            decision = "denied" if id in self._progress.denied else "edited"
            raise RuntimeError(f"a person {decision} this call of {serialized['name']}, and the graph took no notice")


def _check_step() -> None:
    """A thread cannot be interrupted. After a stop it would run a whole inner graph, with nothing logged."""
    try:
        step = current_step()
    except RuntimeError:
        return
    if step.cancelled:
        raise RuntimeError(f"{step.name} was stopped, so nothing more begins in it")
