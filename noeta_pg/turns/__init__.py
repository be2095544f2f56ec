"""Runs an agent of any framework as a conversation. docs/adapters.md explains it."""

from noeta_pg._steps import StepThreads
from noeta_pg.turns._answers import Answer
from noeta_pg.turns._handler import TurnHandler
from noeta_pg.turns._providers import price, transient
from noeta_pg.turns._turn import Turn

__all__ = ["Answer", "StepThreads", "Turn", "TurnHandler", "price", "transient"]
