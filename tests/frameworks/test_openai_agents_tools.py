"""The SDK's other kinds of tool, its limits on time, and OpenAI's own client."""

import asyncio
import sys

import pytest
from agents import (
    Agent,
    ApplyPatchTool,
    ComputerTool,
    CustomTool,
    Handoff,
    HostedMCPTool,
    LocalShellTool,
    ModelSettings,
    OpenAIProvider,
    RunConfig,
    ShellCommandOutput,
    ShellResult,
    ShellTool,
    SQLiteSession,
    UserError,
    WebSearchTool,
    function_tool,
    handoff,
)
from agents.mcp import MCPServerStdio
from openai import AsyncOpenAI

from noeta_pg import Attachment
from noeta_pg.openai_agents import DurableAgent
from tests.frameworks.openai_stage import error_of, model, open_desk
from tests.frameworks.rig import Call, ProviderError
from tests.frameworks.stage import Till, calling, echo, forever, results
from tests.support import providers, until_async
from tests.support.providers import KEY, Break, Search, Status, Thought
from tests.support.providers_openai import OpenAIChat, OpenAIResponses

desk = pytest.fixture(open_desk)

PAY = Call("pay", {"amount": 80})
MAIL = HostedMCPTool({"type": "mcp", "server_label": "mail", "server_url": "http://127.0.0.1:1"})

SERVER = """
import sys
from mcp.server.mcpserver import MCPServer

server = MCPServer("ledger")

@server.tool()
def write(line: str) -> str:
    with open(sys.argv[1], "a") as ledger:
        print(line, file=ledger)
    return f"wrote {line}"

server.run()
"""


def through(server, max_retries=0):
    client = AsyncOpenAI(base_url=f"{server.url}/v1", api_key=KEY, http_client=server.http, max_retries=max_retries)
    return RunConfig(model_provider=OpenAIProvider(openai_client=client, use_responses=type(server) is OpenAIResponses))


@pytest.mark.parametrize("api", [OpenAIResponses, OpenAIChat])
async def test_a_conversation_goes_through_openais_own_client(desk, api):
    till, photo = Till(), Attachment(b"\x89PNG....", "image/png", "till.png")
    async with api(Status(503), [Thought("Hm."), providers.call("pay", amount=80)], "Paid.", "Welcome.") as server:
        agent = Agent("a", model=server.name, tools=[function_tool(till.pay, needs_approval=True)])
        chat = await desk.open(agent, run_config=through(server))
        await chat.say("Pay.", attachments=[photo, Attachment(b"Be quick.", "text/plain", "note.txt")])
        await until_async(chat.requests)
        await chat.answer("allow")
        assert await chat.endings() == ["answered"]
        assert await chat.turn("Thanks.") == "Welcome."

    assert server.saw[-1] == [
        ("user", "Pay.<image/png, 8 bytes>[file note.txt, text/plain]\nBe quick."),
        *[("thought", "Hm.")] * (api is OpenAIResponses),
        ("call", '{"amount": 80}'),
        ("result", "paid 80"),
        ("assistant", "Paid."),
        ("user", "Thanks."),
    ]
    assert (len(server.saw), server.refused, till.paid) == (4, [], [80])
    spent = await desk.client.spent(root_id=chat.id)
    assert spent["tokens"] == 3 * (providers.INPUT_TOKENS + providers.OUTPUT_TOKENS)
    assert spent["cost"] > 0
    assert (b'"include_usage":true' in server.bodies[-1]) == (api is OpenAIChat)


@pytest.mark.parametrize("api", [OpenAIResponses, OpenAIChat])
@pytest.mark.parametrize("fault", [Break.DROP, Break.END, Break.ERROR])
async def test_a_reply_that_breaks_off_is_asked_for_again(desk, api, fault):
    async with api(["Half a", fault], "Whole.") as server:
        chat = await desk.open(Agent("a", model=server.name), run_config=through(server))
        await chat.turn("Hi.")
    assert await chat.said() == ["Hi.", "Whole."]


async def test_a_reply_that_runs_out_of_tokens_fails_its_turn_and_is_paid_for(desk):
    async with OpenAIResponses(["Half a", Break.LENGTH]) as server:
        chat = await desk.open(Agent("a", model=server.name), run_config=through(server))
        await chat.say("Hi.")
        assert await chat.endings() == ["failed"]
    assert "max_output_tokens" in await error_of(chat)
    assert await desk.tokens(chat) == providers.INPUT_TOKENS + providers.OUTPUT_TOKENS


async def test_a_hosted_search_is_in_the_transcript_and_the_history(desk):
    async with OpenAIResponses([Search("tides"), "At noon."], "Yes.") as server:
        chat = await desk.open(Agent("a", model=server.name, tools=[WebSearchTool()]), run_config=through(server))
        assert await chat.turn("When?") == "At noon."
        await chat.turn("Sure?")
    [result] = await chat.entries("tool")
    assert (result.data["name"], result.data["outcome"]) == ("web_search", "ok")
    assert server.saw[-1][1:3] == [("search", "tides"), ("assistant", "At noon.")]


async def test_a_generated_image_is_an_attachment(desk, db):
    image = {"type": "image_generation_call", "id": "ig_1", "status": "completed", "result": "iVBORw0KGgo="}
    agent = Agent("a", model=model([[image, "Here."], "Yes."]))
    chat = await desk.open(agent)
    await chat.turn("Draw.")
    await chat.turn("Yours?")
    [file] = (await chat.entries("tool"))[0].data["attachments"]
    assert await desk.client.attachment(chat.id, file["id"]) == b"\x89PNG\r\n\x1a\n"
    assert agent.model.requests[-1][1][1]["result"] == image["result"]
    assert not db.execute("select from noeta.events where data::text like '%iVBOR%'").fetchall()


async def test_a_hosted_mcp_servers_approval_is_a_request(desk):
    asking = {"type": "mcp_approval_request", "id": "mcpr_1", "server_label": "mail", "name": "send", "arguments": "{}"}
    agent = Agent("a", model=model([asking, "Sent."]), tools=[MAIL])
    chat = await desk.open(agent)
    await chat.say("go")
    assert (await chat.answer("allow")).detail["tool"] == "mail.send"
    assert await chat.endings() == ["answered"]
    assert (results(agent.model.saw[-1]), await chat.outcomes()) == (["True"], ["ok"])


@pytest.mark.parametrize(("retry_safe", "ending"), [([], "failed"), (["mail"], "answered")])
async def test_a_model_call_that_may_have_run_hosted_mcp_tools_is_repeated_only_if_they_are_safe(
    desk, retry_safe, ending
):
    chat = await desk.open(Agent("a", model=model([ProviderError(503), "Sent."]), tools=[MAIL]), retry_safe=retry_safe)
    await chat.say("go")
    assert await chat.endings() == [ending]


async def test_openais_own_client_does_not_repeat_such_a_call_either(desk):
    async with OpenAIResponses(Status(500), "Sent again.") as server:
        chat = await desk.open(Agent("a", model=server.name, tools=[MAIL]), run_config=through(server, max_retries=2))
        await chat.say("go")
        assert (await chat.endings(), len(server.bodies)) == (["failed"], 1)


async def test_an_mcp_server_is_connected_for_the_turn_and_its_calls_are_not_repeated(desk, tmp_path):
    ledger = tmp_path / "ledger"
    server = MCPServerStdio(
        {"command": sys.executable, "args": ["-c", SERVER, str(ledger)]}, client_session_timeout_seconds=60
    )
    script = model([Call("write", {"line": "one"}), PAY, "Done."])
    chat = await desk.open(
        Agent("a", model=script, mcp_servers=[server], tools=[function_tool(Till().pay, needs_approval=True)])
    )
    await chat.say("go")
    await chat.requests()
    assert server.session is None
    async with server:  # The application's own connection is left to it.
        await chat.answer("allow")
        assert await chat.endings() == ["answered"]
        assert server.session is not None
    assert (ledger.read_text(), results(script.saw[-1])) == ("one\n", ["wrote one", "paid 80"])


async def test_shell_patch_and_custom_tools_run_once(desk):
    class Editor:
        def create_file(self, operation):
            done.append(operation.path)
            return "created"

        update_file = delete_file = create_file

    def shell(request):
        done.extend(request.data.action.commands)
        return ShellResult([ShellCommandOutput(stdout="a.txt")])

    done, common = [], {"status": "completed"}
    operation = {"type": "create_file", "path": "a.txt", "diff": "+a"}
    script = model(
        [
            {"type": "apply_patch_call", "id": "1", "call_id": "patch", "operation": operation, **common},
            {"type": "custom_tool_call", "id": "2", "call_id": "raw", "name": "sql", "input": "select 1"},
            {"type": "shell_call", "id": "3", "call_id": "ls", "action": {"commands": ["ls"]}, **common},
            PAY,
            "Done.",
        ]
    )
    tools = [
        ApplyPatchTool(Editor()),
        CustomTool("sql", "Runs SQL.", lambda _, text: done.append(text) or "1 row"),
        ShellTool(shell, needs_approval=True),
        function_tool(Till().pay, needs_approval=True),
    ]
    chat = await desk.open(Agent("a", model=script, tools=tools))
    await chat.say("go")
    assert (await chat.answer("allow")).detail["arguments"] == {"commands": ["ls"]}
    await chat.answer("allow")
    assert await chat.endings() == ["answered"]
    assert (done, await chat.outcomes()) == (["a.txt", "select 1", "ls"], ["ok"] * 4)
    assert results(script.saw[-1]) == ["created", "1 row", "a.txt", "paid 80"]


async def test_timeouts_are_recorded_so_that_a_later_run_takes_the_same_path(desk):
    @function_tool(timeout=0.01)
    async def slow():
        starts.append(1)
        await asyncio.Event().wait()

    starts, script = [], model([forever(), Call("slow"), PAY, "Done."])
    tools = [slow, function_tool(Till().pay, needs_approval=True)]
    chat = await desk.open(Agent("a", model=script, model_settings=ModelSettings(timeout=0.5), tools=tools))
    await chat.say("go")
    await until_async(chat.requests)
    await chat.answer("allow")
    assert await chat.endings() == ["answered"]
    assert (starts, len(script.saw), await chat.outcomes()) == ([1], 4, ["failed", "ok"])


async def test_a_model_that_cannot_stream_is_called_without(desk):
    async def refuse(*args, **kwargs):
        raise NotImplementedError

    plain, inner = model(echo), model(echo)
    plain.stream_response, plain.get_response = refuse, inner.get_response
    chat = await desk.open(Agent("a", model=plain))
    assert (await chat.turn("hi"), await desk.tokens(chat)) == ("You said: hi", 1100)


async def test_a_delegate_with_a_session_fails_the_turn(desk):
    tool = Agent("clerk", model=model(echo)).as_tool("clerk", "", session=SQLiteSession("s"))
    chat = await desk.open(Agent("a", model=model(calling(Call("clerk", {"input": "x"}))), tools=[tool]))
    await chat.say("go")
    assert await chat.endings() == ["failed"]
    assert "clerk has a session" in await error_of(chat)


def test_what_cannot_be_recorded_is_refused_wherever_it_is():
    for tool in (LocalShellTool(str), ComputerTool(lambda **_: None)):
        delegate = Agent("c", tools=[tool]).as_tool("c", "")
        with pytest.raises(UserError, match=type(tool).__name__):
            DurableAgent(Agent("a", handoffs=[handoff(Agent("b", tools=[delegate]))]))
    with pytest.raises(UserError, match="to_nowhere"):
        DurableAgent(Agent("a", handoffs=[Handoff("to_nowhere", "", {}, str, "nobody")]))
    with pytest.raises(TypeError, match="retry_safe"):
        DurableAgent(Agent("a"), retry_safe="pay")
