"""The checkpointer, and what a conversation costs in the log."""

import datetime
import json
import random
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import MessagesState
from langgraph.types import Send

from noeta_pg.langgraph._codec import Codec
from noeta_pg.langgraph._pool import Pool
from noeta_pg.langgraph._saver import Saver
from noeta_pg.turns import TurnHandler
from tests.frameworks.graphs import chain, graph_stage  # noqa: F401

SERDE = JsonPlusSerializer()


class Forgetful(Saver):
    """Answers each read from what has reached the memory."""

    def get_tuple(self, config):
        self.flush()
        return Saver(self._memory, "own").get_tuple(config)

    def list(self, config, **options):
        self.flush()
        return Saver(self._memory, "own").list(config, **options)


async def test_the_checkpointer_conforms_on_a_turns_memory(graphs):
    class Conformance(TurnHandler):
        async def run(self, turn):
            @checkpointer_test(name="noeta-pg")
            async def saver():
                turn.memory.clear()
                yield Forgetful(turn.memory, "own")

            report = await validate(saver)
            return {name: [it.passed, it.tests_passed, it.failures] for name, it in report.results.items()}

    await graphs.serve(Conformance("agent"))
    report = await graphs.result(await graphs.start("go"))
    assert [failure for *_, failures in report.values() for failure in failures] == []
    passed = {name for name, (passed, count, _) in report.items() if passed and count}
    assert passed == {"put", "put_writes", "get_tuple", "list", "delete_thread", "prune"}
    assert report.keys() - passed == {"copy_thread", "delete_for_runs"}


def through_memory(memory, value):
    codec = Codec(Pool(memory))
    codec.pool.save(data := codec.dump(SERDE, value))
    memory[f"row {len(memory)}"] = data
    return Codec(Pool(json.loads(json.dumps(memory, allow_nan=False)))).load(SERDE, json.loads(json.dumps(data)))


@pytest.mark.parametrize(
    "value",
    [
        None,
        b"\0\xff",
        {"$": "x", "$list": [1], "": {"$file": 1}},
        {1: "a", (2, 3): [b"b", float("inf"), -0.0, 2**63]},
        {f"key {n}": n for n in range(500)},
        ["same"] * 1000,
        [Send("node", {"at": datetime.date(2030, 1, 1), "set": {1}}), AIMessage("\0" * 300, id="a")],
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_comes_back_as_langgraphs_serializer_would_give_it(value):
    assert repr(through_memory({}, value)) == repr(SERDE.loads_typed(SERDE.dumps_typed(value)))


def test_an_edit_anywhere_in_a_long_list_stores_little():
    memory, chance = {}, random.Random(0)
    messages = [HumanMessage(f"message {n}", id=str(n)) for n in range(1000)]
    through_memory(memory, messages)
    whole = len(json.dumps(memory))
    for n in range(5):
        messages[chance.randrange(900)] = HumanMessage("edited", id=f"e{n}")
        messages = [*messages[1:], HumanMessage("new", id=f"n{n}")]
        assert through_memory(memory, messages) == messages
    assert len(json.dumps(memory)) - whole < 5 * whole / 50


def extended(old, batches):
    return [*old, *(message for batch in batches for message in batch)]


@pytest.mark.parametrize("shape", ["subgraph", "called", "delta", "transcript"])
async def test_a_late_turn_logs_no_more_though_the_whole_conversation_is_passed_around(graphs, db, shape):
    def reply(state):
        return {"messages": [AIMessage(f"{len(state['messages']):04} " * 200)]}

    def with_channel(channel):
        return chain(TypedDict("State", {"messages": Annotated[list, channel]}), reply)

    inner = chain(MessagesState, reply).compile()
    graph = {
        "subgraph": chain(MessagesState, inner=inner, again=lambda state: state),
        "called": chain(MessagesState, outer=lambda state: inner.invoke(state)),
        "delta": with_channel(DeltaChannel(extended, snapshot_frequency=4)),
        "transcript": with_channel(TranscriptChannel(list)),
    }[shape]
    chat, sizes = await graphs.run(graph, chat=True), []
    for turn in range(10):
        assert (await chat.turn(f"turn {turn:04} " * 100))[:4] == f"{2 * turn + 1:04}"
        sizes.append(db.execute("select sum(octet_length(data::text)) as it from noeta.events").fetchone()["it"])
    assert len(await chat.said()) == 20
    # With one more copy of the conversation in each turn, a late one would have 8,000 bytes more. Messages' random ids
    # choose where lists are cut, which moves this by up to about 1,500.
    assert (sizes[9] - sizes[5]) / 4 < (sizes[5] - sizes[1]) / 4 + 4000
    remembered = {}
    for changes in await graphs.client.logged(chat.id, "turn/remembered"):
        remembered |= changes
    assert len([name for name, value in remembered.items() if value and name.startswith("row")]) < 16
