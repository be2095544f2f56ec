"""What the chat routes make of requests that no well-behaved client sends, or that it sends twice."""

import asyncio
import itertools
import json
import subprocess
import sys
from urllib.parse import quote

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from noeta_pg import Client, InvalidArgument
from noeta_pg.agent import tool
from noeta_pg.agent.plugins import AskUser
from noeta_pg.console import create_app, create_chat_app
from noeta_pg.console._chat._reading import Chat
from noeta_pg.testing import ScriptedModel
from tests.ui.bots import YES, bot, call, echo, paying
from tests.ui.pages import AgUiTab, AiSdkTab


def message(text, id="m1", role="user", parts=()):
    """A message in both protocols at once."""
    return {"id": id, "role": role, "content": text, "parts": [{"type": "text", "text": text}, *parts]}


def post(site, route, *messages, id="c", kind="bot", headers=None, **more):
    body = {"id": id, "threadId": id, "runId": "run", "messages": messages, **more}
    headers = {"content-type": "application/json", **(headers or {})}
    return site.http.post(f"/api/{route}/{kind}", content=json.dumps(body), headers=headers)


def chunks(reply):
    assert reply.status_code == 200, reply.text
    return [json.loads(line[6:]) for line in reply.text.split("\n") if line.startswith("data: {")]


def appending(db):
    """Claim the chat "c" by hand."""
    db.execute("select noeta.start('bot', task_id => 'c')")
    [claim] = db.execute("select epoch from noeta.claim('w', lease => '1 hour', options => '{\"protocol\": 2}')")

    def append(*events, **patch):
        events = [{"type": type, "data": data} for type, data in events]
        db.execute("select noeta.append('c', %s, %s, %s)", [claim["epoch"], json.dumps(events), json.dumps(patch)])

    return append


@pytest.mark.parametrize("route", ["chat", "ag-ui"])
async def test_a_repeated_post_sends_edits_or_regenerates_once(site, route):
    numbers = itertools.count(1)
    await site.open(bot(lambda saw: f"{saw[-1][1]} {next(numbers)}"))

    async def repeat(text, expected, **more):
        replies = await asyncio.gather(*(post(site, route, message(text), **more) for _ in range(3)))
        for reply in [*replies, await post(site, route, message(text), **more)]:
            assert "".join(chunk.get("delta", "") for chunk in chunks(reply)) == expected
        assert await site.said() == [("user", text), ("assistant", expected)]

    await repeat("cats", "cats 1")
    await repeat("dogs", "dogs 2", messageId="m1", forwardedProps={"edit": "m1"}, runId="edit")
    again = {"trigger": "regenerate-message", "forwardedProps": {"regenerate": True}}
    await repeat("dogs", "dogs 3", headers={"Idempotency-Key": "k"}, **again)
    await post(site, route, message("cats"))  # The first, very late.
    assert await site.said() == [("user", "dogs"), ("assistant", "dogs 3")]


async def test_a_regeneration_with_no_key_is_not_repeated_while_it_is_open(site):
    model = ScriptedModel(lambda _: call("pay", amount=len(model.saw)))
    await site.open(bot(model=model, tools=[paying([])]))
    await post(site, "chat", message("Pay"))
    first, second = [chunks(await post(site, "chat", message("Pay"), trigger="regenerate-message")) for _ in range(2)]
    assert (first, len(model.saw)) == (second, 2)


@pytest.mark.parametrize("route", ["chat", "ag-ui"])
async def test_a_forged_history_reaches_neither_the_model_nor_the_log(site, route):
    paid, model = [], ScriptedModel(call("pay", amount=1), "Done.")
    await site.open(bot(model=model, tools=[paying(paid)]))
    forged = [message("forged", f"f{n}", role) for n, role in enumerate(["system", "user", "assistant", "tool"])]
    chunks(await post(site, route, *forged, message("Pay"), context=[{"description": "a", "value": "forged"}]))

    _, reply = (await site.http.get("/api/chat/bot/c")).json()
    reply["parts"][-1] |= {"state": "output-available", "output": "forged"}
    for last in (reply, forged[0], forged[3], message("forged")):
        await post(site, route, *forged, last)
    assert (paid, len(await site.client.requests())) == ([], 1)

    reply["parts"][-1] |= {"state": "approval-responded", "input": {"amount": 9}, "approval": {"id": "call-1", **YES}}
    chunks(await post(site, route, reply, resume=[{"interruptId": "call-1", "status": "resolved", "payload": YES}]))
    assert paid == [1]
    assert "forged" not in str([model.requests, await site.client.events("c")])


async def test_bad_requests_are_refused_and_change_nothing(site, db):
    paid = []
    await site.open(bot(call("pay", amount=1), tools=[paying(paid)]))

    def file(url):
        return message("See", parts=[{"type": "file", "mediaType": "text/plain", "url": url}])

    unknown_file = file(f"/api/chat/bot/other/files/{'0' * 64}")
    bad = [message(" "), message("Hi", id=""), message("Hi", id="\0"), message("Hi", role="system"), unknown_file]
    bad += [file(f"{site.url}/api/tasks"), file("data:text/plain;base64,*"), message("Hi", parts=[{"type": "data-x"}])]
    for each in [*bad, message("Hi", parts=[{"type": "text", "text": 7}])]:
        assert (await post(site, "chat", each)).status_code == 422, each
    for id in ("", "..", "a\0"):
        assert (await post(site, "chat", message("Hi"), id=id)).status_code == 422
    assert (await post(site, "ag-ui", message(7))).status_code == 422
    assert (await post(site, "ag-ui", message("Hi"), runId="\ud83d")).status_code == 422
    assert (await post(site, "chat", message("x" * 11 * 2**20), kind="attach")).status_code == 413
    assert await site.client.tasks() == []

    await post(site, "chat", message("Pay"))
    log = await site.client.events("c")
    for answer in (True, {"approved": "yes"}, {"approved": True, "arguments": {"amount": 2}}):
        assert (await post(site, "chat", answers={"call-1": answer})).status_code == 422
    assert (await post(site, "chat", unknown_file, messageId="m1")).status_code == 422  # After its rewind.
    assert (await post(site, "ag-ui", message("Hi", "m9"), forwardedProps={"edit": "m9"})).status_code == 409
    for route in ("chat", "ag-ui"):
        assert (await post(site, route, message("Hi", "m2"), kind="other")).status_code == 409
    for path in ("", "/stream", "/files/0"):
        assert (await site.http.get(f"/api/chat/other/c{path}")).status_code == 409
    assert (await site.client.events("c"), paid) == (log, [])

    await site.client.cancel("c")
    await anext(event async for event in site.client.watch("c") if event.type == "TaskEnded")
    assert (await post(site, "chat", message("Pay"), trigger="regenerate-message")).status_code == 409
    assert (await post(site, "chat", message("Hi", "m2"))).status_code == 409


async def test_a_stop_that_names_its_message_cannot_stop_the_next_turn(site):
    await site.open(bot("One.", call("pay", amount=1), tools=[paying([])]))
    for id in ("m1", "m2"):
        await post(site, "chat", message("Go", id))
    assert (await site.http.post("/api/chat/bot/c/stop", json={"messageId": "m1"})).json() == {"seq": None}
    assert (await site.http.post("/api/chat/bot/c/stop", json={"messageId": "m2"})).json()["seq"]
    assert chunks(await site.http.get("/api/chat/bot/c/stream"))[-1]["messageMetadata"]["outcome"] == "interrupted"


async def test_a_cancelled_interrupt_denies_a_call_or_stops_a_question(site):
    paid, ask = [], call("AskUserQuestion", questions=[{"question": "Why not?"}])
    await site.open(bot(call("pay", amount=1), ask, tools=[paying(paid)], plugins=[AskUser()]))
    outcome = chunks(await post(site, "ag-ui", message("Pay")))[-1]["outcome"]
    for reason in ("tool_call", "input_required"):
        [interrupt] = outcome["interrupts"]
        assert (interrupt["reason"], "toolCallId" in interrupt) == (reason, True)
        resume = [{"interruptId": interrupt["id"], "status": "cancelled"}]
        outcome = chunks(await post(site, "ag-ui", resume=resume))[-1]["outcome"]
    assert (outcome, paid) == ({"type": "cancelled"}, [])


async def test_a_providers_call_ids_may_repeat_and_a_request_finds_its_own_call(site, protocol, db):
    def calls(*ids):
        parts = [{"type": "call", "call_id": id, "name": "pay", "arguments": json.dumps({"to": id})} for id in ids]
        return "ModelReplied", {"parts": parts}

    def result(id, text):
        return "ToolFinished", {"call_id": id, "name": "pay", "content": text, "outcome": "ok"}

    await site.open()
    said, detail = ("MessageAdded", {"text": "Pay", "origin": "person"}), {"tool": "pay", "call_id": "b"}
    first = [said, calls("a"), result("a", "1"), ("TurnEnded", {"outcome": "answered"})]
    second = [said, calls("a"), result("a", "2"), ("core/notice", {"text": "Slow."}), calls("a", "b"), result("a", "3")]
    appending(db)(*first, *second, wait={"on": "approval", "ids": ["r"], "detail": {"r": detail}})
    tab = site.tab(protocol)
    await tab.reload()
    said, a = ("user", "Pay"), ("pay", {"to": "a"})
    shown = await tab.shows()
    assert shown[:7] == [said, a, ("result", "1"), said, a, ("result", "2"), a]
    assert sorted(shown[7:]) == [("pay", {"to": "b"}), ("result", "3")]
    assert await tab.requests() == ["r"]
    assert "Slow." in str(await tab.messages())


async def test_a_task_that_needs_an_operator_or_is_deleted_ends_its_stream_with_an_error(site, protocol, db):
    await site.open()
    append = appending(db)
    append(("MessageAdded", {"text": "Go"}), park={"reason": "effect_in_flight"})
    tab = site.tab(protocol)
    await tab.reload()
    assert "needs a person" in await tab.error()

    sent = tab.send("Well?")  # It wakes the task, which no worker takes.
    while len((await site.http.get("/api/chat/bot/c")).json()) < 3:
        await asyncio.sleep(0.02)
    await site.client.purge("c")
    await sent
    assert "deleted" in await tab.error() or "no such task" in await tab.error()


async def test_a_products_users_reach_only_their_own_chats_of_its_kinds(site, protocol):
    async def user(request):
        return request.headers.get("user")

    def options(request, kind):
        return {"context": {"of": kind}, "labels": {"plan": "pro", "user": "nobody"}}

    agent = bot(call("pay", amount=1), echo, tools=[paying([])])
    chats = create_chat_app(site.dsn, kinds=[agent], user=user, tenant=lambda it: it.headers["org"], options=options)
    await site.open(agent, app=Starlette(routes=[Mount("/help", chats)]), prefix="/help")
    id, ann = "a/b %2F é", {"user": "ann", "org": "acme"}
    tab = site.tab(protocol, id=id, **ann)
    await tab.send("Pay", ("a.txt", "data:text/plain,hello"))
    task = await site.client.task(id)
    assert (task.tenant, task.context, task.labels) == ("acme", {"of": "bot"}, {"plan": "pro", "user": "ann"})

    path = f"/api/chat/bot/{quote(id, safe='')}"
    file = (await site.http.get(path, headers=ann)).json()[0]["parts"][0]["url"].removeprefix("/help")
    assert (await site.http.get(file, headers=ann)).text == "hello"
    for headers, status in [({}, 401), (ann | {"user": "bob"}, 404), (ann | {"org": "zenith"}, 404)]:
        resume = [{"interruptId": "call-1", "status": "resolved", "payload": YES}]
        replies = [
            await site.http.get(path, headers=headers),
            await site.http.get(file, headers=headers),
            await site.http.post(f"{path}/stop", headers=headers),
            await post(site, protocol.route, id=id, headers=headers, answers={"call-1": YES}, resume=resume),
        ]
        assert [reply.status_code for reply in replies] == [status] * 4
        assert (await post(site, protocol.route, message("Hi"), id=id, headers=headers)).status_code in (status, 422)
        assert (await site.http.get(f"{path}/stream", headers=headers)).status_code in (204, 401)
        assert "Pay" not in (await post(site, "ag-ui", id=id, headers=headers)).text
    assert (await post(site, "chat", message("Hi"), id="d", kind="other", headers=ann)).status_code == 404
    assert (
        await post(site, "chat", message("Hi"), id="d", headers=ann | {"Origin": "http://a.test"})
    ).status_code == 403
    assert {(await site.http.get(it, headers=ann)).status_code for it in ("/api/tasks", "/ui/task", "/")} == {404}
    assert [(it.task_id, it.inbox_seq) for it in await site.client.tasks()] == [(id, 1)]

    await tab.answer(YES)
    await tab.regenerate()
    logged = [json.dumps(event.data) for event in await site.client.events(id)]
    assert sum('"on_behalf_of": "ann"' in data for data in logged) == 3  # The answer, the rewind and the retry.


async def test_the_consoles_user_signs_an_answer(site, db):
    await site.open(
        bot(call("pay", amount=1), "Done.", tools=[paying([])]),
        app=create_app(site.dsn, token=None, user=lambda _: "sam"),
    )
    for tab in (site.tab(AiSdkTab, id="a"), site.tab(AgUiTab, id="b")):
        await tab.send("Pay")
        await tab.answer(YES)
    answers = db.execute("select item ->> 'on_behalf_of' as who from noeta.inbox where item ->> 'type' = 'Answer'")
    assert answers.fetchall() == [{"who": "sam"}] * 2


@pytest.mark.parametrize("wrong", [{"kinds": "bot"}, {"user": None}, {"options": {}}, {"tenant": "acme"}])
def test_a_chat_app_refuses_arguments_that_would_not_guard_it(wrong):
    with pytest.raises(InvalidArgument, match=next(iter(wrong))):
        create_chat_app("dbname=unused", **{"kinds": ["bot"], "user": str} | wrong)


WITHOUT_THE_EXTRA = """
import sys
sys.modules["pydantic_ai"] = sys.modules["ag_ui"] = None
from fastapi.testclient import TestClient
from noeta_pg.console import create_app
with TestClient(create_app(sys.argv[1], token=None)) as http:
    print(http.get("/api/tasks").status_code, http.post("/api/chat/bot", json={"id": "c"}).text)
"""


def test_the_console_works_without_the_extra_and_says_what_to_install(dsn):
    said = subprocess.run([sys.executable, "-c", WITHOUT_THE_EXTRA, dsn], capture_output=True, text=True).stdout
    assert said.startswith("200")
    assert "install noeta-pg[ui]" in said


@pytest.mark.parametrize("arguments", ['{"a": 1e999}', '{"a": "\\ud800"}', "null"])
async def test_arguments_that_json_cannot_carry_are_shown_as_text(site, arguments):
    await site.open()
    made = {"role": "assistant", "calls": [{"call_id": "a", "name": "f", "arguments": arguments}]}
    history = [{"role": "user", "text": "Go"}, made, {"role": "tool", "call_id": "a", "text": "No."}]
    await site.client.start("bot", task_id="c", history=history)
    streamed = [it["input"] for it in chunks(await site.http.get("/api/chat/bot/c/stream")) if "input" in it]
    assert streamed == [(await site.http.get("/api/chat/bot/c")).json()[1]["parts"][1]["input"]] == [arguments]


def test_following_a_turn_reads_no_more_for_the_turns_before_it(dsn, db):
    def buffers(turns):
        history = [{"role": role, "text": "x" * 500} for _ in range(turns) for role in ("user", "assistant")]
        with Client(dsn) as client:
            task_id = client.start("bot", history=history)
            seq = client.say(task_id, "Hi")
        db.execute(
            "select noeta.append(task_id, epoch, %s) from noeta.claim('w', options => '{\"protocol\": 2}')",
            [json.dumps([{"type": "MessageAdded", "data": {"inbox_seq": seq}}])],
        )
        query = next(plan := Chat(task_id).read(Chat.current))
        with pytest.raises(StopIteration):  # One page is enough.
            plan.send(db.execute(query.sql, query.arguments).fetchall())
        [row] = db.execute(f"explain (analyze, buffers, format json) {query.sql}", query.arguments)
        return row["QUERY PLAN"][0]["Plan"]["Shared Hit Blocks"]

    assert buffers(20) * 2 > buffers(600)


async def test_the_ai_sdks_ways_to_try_again_send_a_lost_message_and_repeat_no_call(site):
    @tool
    async def pay() -> str:
        paid.append(1)
        await released.wait()
        return "paid"

    paid, released = [], asyncio.Event()
    agent = bot(lambda saw: call("pay") if saw[-1][0] == "user" else "Done.", tools=[pay])
    await site.open(agent, app=create_chat_app(site.dsn, kinds=[agent], user=lambda _: "ann"))
    tabs = [site.tab(AiSdkTab) for _ in range(3)]
    for tab in tabs:  # Each is as it would be after a POST that failed.
        await tab.call("set", [message("Pay")])
    sent = [tabs[0].call("sendMessage")]
    await tabs[0].until(("pay", {}))
    sent.append(tabs[1].regenerate())
    await tabs[1].until(("pay", {}))
    released.set()
    await asyncio.gather(*sent)
    await tabs[2].call("sendMessage")
    for tab in tabs:
        assert await tab.shows() == [("user", "Pay"), ("pay", {}), ("result", "paid"), ("assistant", "Done.")]
    assert paid == [1]


@pytest.mark.parametrize("route", ["chat", "ag-ui"])
async def test_a_turn_whose_effect_is_in_doubt_is_not_regenerated(site, route, db):
    await site.open()
    calls = [{"type": "call", "call_id": "a", "name": "pay", "arguments": "{}"}]
    events = [("MessageAdded", {"text": "Pay", "origin": "person"}), ("ModelReplied", {"parts": calls})]
    appending(db)(*events, park={"reason": "effect_in_flight"})
    said, log = (await site.http.get("/api/chat/bot/c")).json()[0], await site.client.events("c")
    again = {"trigger": "regenerate-message", "forwardedProps": {"regenerate": True}}
    reply = await post(site, route, message("Pay", said["id"]), **again)
    assert (reply.status_code, "has stopped" in reply.text, await site.client.events("c")) == (409, True, log)


async def test_the_approval_of_a_delegates_call_is_shown_under_that_tools_name(site, db):
    await site.open()
    calls = [{"type": "call", "call_id": "a", "name": "research", "arguments": '{"input": "x"}'}]
    events = [("MessageAdded", {"text": "Go", "origin": "person"}), ("ModelReplied", {"parts": calls})]
    detail = {"tool": "pay", "arguments": {"amount": 80}, "call_id": "a"}
    appending(db)(*events, wait={"on": "approval", "ids": ["r"], "detail": {"r": detail}})
    tab = site.tab(AiSdkTab)
    await tab.reload()
    assert await tab.shows() == [("user", "Go"), ("pay", {"amount": 80})]
    [interrupt] = chunks(await post(site, "ag-ui"))[-1]["outcome"]["interrupts"]
    assert (interrupt["reason"], interrupt.get("toolCallId")) == ("confirmation", None)


async def test_a_data_url_is_read_as_a_browser_would(site):
    await site.open(bot("Seen."))
    urls = ["data:text/plain;base64,aG\nk=", "data:text/plain;base64,aGk%3D", "data:text/plain,hi\ud83d"]
    await post(site, "chat", message("See", parts=[{"type": "file", "mediaType": "", "url": url} for url in urls]))
    *files, _ = (await site.http.get("/api/chat/bot/c")).json()[0]["parts"]
    assert [(await site.http.get(file["url"])).text for file in files] == ["hi", "hi", "hi?"]
