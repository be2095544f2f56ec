"""Lets the model run commands on the worker's machine. It is no sandbox."""

from noeta_pg.agent.plugins._shell._plugin import Shell

__all__ = ["Shell"]
