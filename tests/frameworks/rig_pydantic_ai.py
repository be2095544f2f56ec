"""The suite's rig for a Pydantic AI agent."""

from pydantic_ai import Agent, BinaryContent, CallDeferred, FunctionToolset, Tool, ToolFailed

from noeta_pg import Attachment
from noeta_pg.pydantic_ai import DurableAgent
from tests.frameworks.function_model import Scripted
from tests.frameworks.rig import Spec

TITLE = "Pydantic AI"
UNSUPPORTED = {}


def build(spec: Spec):
    tools = FunctionToolset([*map(_tool, spec.tools), *map(_asking, spec.questions)], id="tools")
    agent = Agent(Scripted(spec.model), name=spec.kind, description=spec.description, toolsets=[tools])
    return DurableAgent(
        agent,
        chat=spec.chat,
        deps=spec.deps if spec.chat or not spec.deps else lambda input, turn: spec.deps(turn),
        retry_safe=[tool.name for tool in spec.tools if tool.retry_safe],
        provider_retries=spec.retries,
        backoff=spec.backoff,
    )


def _tool(given):
    async def call(ctx, **arguments):
        try:
            result = await given.run(arguments, ctx.deps)
        except Exception as error:
            raise ToolFailed(str(error)) from error
        return BinaryContent(result.data, media_type=result.media_type) if isinstance(result, Attachment) else result

    tool = Tool.from_schema(call, given.name, given.description, given.schema, takes_ctx=True)
    tool.requires_approval = given.approval
    return tool


def _asking(question):
    def ask():
        raise CallDeferred({"question": question.text}, kind="question")

    return Tool(ask, name=question.name)
