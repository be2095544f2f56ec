"""Scripted agents."""

from noeta_pg.agent import Agent, tool
from noeta_pg.testing import ScriptedModel

call, thinking = ScriptedModel.call, ScriptedModel.thinking
YES, NO = {"approved": True}, {"approved": False, "reason": "Too much."}


def bot(*script, model=None, **options):
    return Agent("bot", model=model or ScriptedModel(*script), **options)


def echo(saw):
    return f"Re: {saw[-1][1]}"


def paying(paid):
    @tool(approval=True)
    def pay(amount: int) -> str:
        paid.append(amount)
        return f"paid {amount}"

    return pay
