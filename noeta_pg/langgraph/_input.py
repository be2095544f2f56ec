"""What a graph is given at the start of a run, so that its messages agree with the transcript."""

from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.channels import LastValue
from langgraph.types import Overwrite

from noeta_pg.langgraph._messages import Entry, continuation, id_of, mark_of, messages_in, unmarked
from noeta_pg.langgraph._nodes import Graph
from noeta_pg.langgraph._pool import digest
from noeta_pg.langgraph._progress import ROOT, Progress
from noeta_pg.langgraph._steps import Steps
from noeta_pg.turns import Turn


def input_keys(graph: Graph) -> set[str]:
    return set(graph.builder.schemas[graph.builder.input_schema])


def is_state(entry: Entry, turn: Turn, graph: Graph) -> bool:
    """Whether it is the task's input, and that is an input for the graph rather than something to tell a model."""
    return bool(entry.get("input") and isinstance(turn.input, dict) and turn.input.keys() <= input_keys(graph))


async def input_for(graph: Graph, steps: Steps) -> Any:
    """Return None to go on from the checkpoint, as after a crash, a wait or a retry."""
    turn, marks, progress = steps.turn, steps.saver.marks, steps.saver.progress
    entries = {str(entry["seq"]): digest(entry) for entry in turn.messages}
    if progress.began != turn.first_seq:
        leftovers = {seq: each for seq, each in entries.items() if int(seq) < turn.first_seq}
        return await _begin(graph, steps, Progress(turn.first_seq, turn.attempt_seq, leftovers=leftovers))
    withheld = [seq for seq, each in progress.leftovers.items() if entries.get(seq) != each]
    if withheld != progress.withheld and (withheld or progress.undo):
        again = Progress(turn.first_seq, turn.attempt_seq, leftovers=progress.leftovers, withheld=withheld)
        return await _begin(graph, steps, again)

    closing = list(unmarked(turn.messages, marks))
    steps.closed = {entry["call_id"]: entry for entry in closing if entry["role"] == "tool"}
    if progress.attempt != turn.attempt_seq:
        progress.attempt, progress.asking, progress.resume = turn.attempt_seq, {}, {}
        progress.started_at = None
        while progress.replying:
            steps.saver.abandon(progress.replying.pop())
        cut_off = [mark_of(entry) for entry in closing if entry["role"] == "assistant"]  # It will be written again.
        marks[:0] = cut_off
        progress.heard += len(cut_off)
    return None


async def _begin(graph: Graph, steps: Steps, new: Progress) -> Any:
    """The input has all that the transcript has gained since the last checkpoint."""
    turn, saver = steps.turn, steps.saver
    old = Progress(**vars(saver.progress))
    was_answered = all(entry["seq"] != old.began for entry in turn.messages) and old.began != turn.first_seq
    del saver.marks[0 if was_answered else old.heard :]
    entries = list(unmarked(turn.messages, saver.marks))
    saver.marks += map(mark_of, entries)
    saver.abandon()
    vars(saver.progress).update(vars(new), is_settled=False, heard=len(saver.marks))
    if "messages" not in input_keys(graph):
        if turn.input is None:
            raise ValueError("this graph takes no messages: start it with its input, which may be {}")
        return turn.input
    if len(turn.messages) == 1 and is_state(turn.messages[0], turn, graph):
        return turn.input

    given, messages = {}, []
    for entry in entries:
        if is_state(entry, turn, graph):
            given = turn.input
            messages += messages_in(given)
        else:
            messages.append(await steps.translator.message(entry))
    has_reducer = not isinstance(graph.channels["messages"], LastValue)
    if old.is_settled and has_reducer:
        return {**given, "messages": continuation([], messages)}

    earlier = saver.codec.load(saver.serde, old.undo) if old.undo else await _messages(graph, steps)
    if new.withheld:
        saver.progress.undo = saver.codec.dump(saver.serde, earlier)
        earlier = _without(earlier, new.withheld, turn)
    messages = continuation(messages_in({"messages": earlier}), messages)
    if not has_reducer:
        return {**given, "messages": earlier + messages}
    return {**given, "messages": Overwrite(earlier + messages) if old.undo or new.withheld else messages}


def _without(messages: list[Any], seqs: list[str], turn: Turn) -> list[Any]:
    """A result that is withheld is still among the turn's messages, with other words."""
    ids = {id_of(int(seq)) for seq in seqs}
    blanks = {entry.get("call_id"): entry["text"] for entry in turn.messages if str(entry["seq"]) in seqs}
    return [
        message.model_copy(update={"content": blanks[message.tool_call_id]})
        if isinstance(message, ToolMessage) and message.tool_call_id in blanks
        else message
        for message in messages
        if isinstance(message, ToolMessage) or getattr(message, "id", None) not in ids
    ]


async def _messages(graph: Graph, steps: Steps) -> list[Any]:
    if (row := steps.saver.latest(ROOT)) is None:
        return []
    # Without the id, it would add the writes of a superstep that never finished.
    config: RunnableConfig = {"configurable": {"thread_id": steps.turn.task_id, "checkpoint_id": row["id"]}}
    return list((await graph.aget_state(config)).values.get("messages") or ())
