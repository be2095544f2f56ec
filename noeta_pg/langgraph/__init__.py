"""Runs a LangGraph graph, or an agent of LangChain's, as a kind of task. docs/langgraph.md explains it."""

from noeta_pg.langgraph._graph import DurableGraph

__all__ = ["DurableGraph"]
