"""What the tests of LangGraph share."""

import operator
from contextlib import AsyncExitStack
from typing import Annotated, TypedDict

import pytest
from langgraph.graph import START, StateGraph

from noeta_pg.langgraph import DurableGraph
from tests.frameworks.rig import Model
from tests.frameworks.rig_langgraph import ChatModel
from tests.frameworks.stage import Stage
from tests.support.clock import ShiftedClock


class Notes(TypedDict, total=False):
    topic: str
    notes: Annotated[list, operator.add]


def chain(state, *nodes, **named):
    """A graph that runs its nodes one after another."""
    nodes = [*((node.__name__, node) for node in nodes), *named.items()]
    return StateGraph(state).add_sequence(nodes).add_edge(START, nodes[0][0])


def side_by_side(state, *nodes):
    graph = StateGraph(state)
    for node in nodes:
        graph.add_node(node).add_edge(START, node.__name__)
    return graph


class GraphStage(Stage):
    def __init__(self, dsn, db, stack):
        super().__init__(None, dsn, stack)
        self._clock = ShiftedClock(db)

    def llm(self, script):
        self.model = Model(script)
        return ChatModel(model=self.model)

    async def run(self, graph, input=None, **options):
        await self.serve(DurableGraph(graph, kind="agent", **options))
        return await self.start({} if input is None and not options.get("chat") else input)

    async def result(self, run):
        return await self.client.result(run.id)

    def lose_worker(self):
        """Its leases run out, so it can log no more."""
        self._clock.jump(hours=1)


@pytest.fixture(name="graphs")
async def graph_stage(dsn, db):
    async with AsyncExitStack() as stack:
        yield GraphStage(dsn, db, stack)
