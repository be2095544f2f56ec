"""Runs an agent as a workflow's code: for `DurableAgent.run`, and for the tasks that 0.1.0 began.

Their logs must replay as they ran, so this reaches into the workflow's own rules.
"""

from noeta_pg.pydantic_ai._workflow._handler import AgentWorkflow

__all__ = ["AgentWorkflow"]
