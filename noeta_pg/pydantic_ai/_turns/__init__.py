"""Runs an agent on noeta_pg.turns.

After a wait or a crash, Pydantic AI runs again from the turn's start, so that its own state and its capabilities' are
built up again. The agent's code may do I/O, and so may decide otherwise this time. _course holds it to the course that
it took, with the steps and notes of _places. _nested brings in the agents that this code runs.
"""

from noeta_pg.pydantic_ai._turns._handler import AgentTurns

__all__ = ["AgentTurns"]
