"""The HTTP API, on a real server."""

import asyncio
import json
import signal
import socket
from contextlib import asynccontextmanager
from hashlib import sha256
from urllib.parse import quote

import httpx2 as httpx
import jsonschema
import pytest
import uvicorn
from fastapi import FastAPI
from psycopg.conninfo import make_conninfo
from starlette.applications import Starlette
from starlette.routing import Mount

from noeta_pg import InvalidArgument
from noeta_pg.console import _attachments, _sending, create_app
from tests.support import connect, until_async
from tests.support.by_hand import ByHand, approval
from tests.support.console import TOKEN, console, console_process

APPROVAL = {"wait": {"on": "approval", "ids": ["r"], "detail": {"r": {"prompt": "Go?"}}}}


@asynccontextmanager
async def served(app, prefix=""):
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        address = f"http://127.0.0.1:{listener.getsockname()[1]}{prefix}"
        try:
            async with httpx.AsyncClient(base_url=address, trust_env=False, timeout=20) as http:
                http.headers["Authorization"] = f"Bearer {TOKEN}"
                yield http
        finally:
            server.should_exit = True
            await serving


@pytest.fixture
async def http(dsn):
    async with served(create_app(dsn, token=TOKEN)) as http:
        yield http


def claimed(db, task_id="t"):
    """Start and claim a task, and return a function that appends to it."""
    db.execute("select noeta.start('k', task_id => %s, queue => %s)", [task_id, task_id])
    epoch = db.execute("select epoch from noeta.claim('w', %s, lease => '1 hour')", [task_id]).fetchone()["epoch"]

    def append(*events, **patch):
        events = [event if isinstance(event, dict) else {"type": event} for event in events]
        db.execute("select noeta.append(%s, %s, %s, %s)", [task_id, epoch, json.dumps(events), json.dumps(patch)])

    append.epoch = epoch
    return append


def inbox(db):
    return [row["item"] for row in db.execute("select item from noeta.inbox order by task_id, seq")]


async def messages(response):
    """Yield each server-sent message's id and data."""
    fields = {}
    async for line in response.aiter_lines():
        if line:
            fields.update([line.split(": ", 1)])
        elif "data" in fields:
            yield int(fields["id"]), json.loads(fields.pop("data"))


async def test_every_route_but_the_page_and_the_description_needs_the_token(http, db):
    claimed(db)(**APPROVAL)
    described = (await http.get("/api/openapi.json")).json()["paths"]
    routes = [(method, path.format(task_id="t", kind="k", id="f")) for path in described for method in described[path]]
    routes += [
        ("get", f"/ui/{name}?task_id=t")
        for name in ["session", "changes", "attention", "card", "fate", "charts", "task", "task/inbox"]
    ]
    del http.headers["Authorization"]
    for method, path in routes:
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": b"Bearer \xe9"}):
            assert (await http.request(method, path, headers=headers)).status_code == 401, path
    assert inbox(db) == []
    page = await http.get("/")
    assert "default-src 'self'" in page.headers["content-security-policy"]
    assert "<title>noeta" in page.text


@pytest.mark.parametrize("token", ["", " ", "two words", "naïve"])
def test_a_token_that_no_request_could_send_is_refused(token):
    with pytest.raises(InvalidArgument, match="token"):
        create_app("dbname=unused", token=token)


def test_the_command_prints_a_token_and_refuses_other_hosts_names(dsn):
    with console(dsn, "--allow-host=console.example", token="") as link, httpx.Client(trust_env=False) as http:
        address, token = link.split("#token=")
        assert address.startswith("http://127.0.0.1:")
        for host, status in {
            "localhost:1": 200,
            "console.example": 200,
            "evil.example": 400,
            "localhost.x": 400,
        }.items():
            headers = {"Authorization": f"Bearer {token}", "Host": host}
            assert http.get(f"{address}api/tasks", headers=headers).status_code == status


async def test_mounted_behind_other_auth_it_logs_that_user_and_refuses_forged_requests(dsn, db):
    claimed(db, "a/b")(**APPROVAL)
    mounted = create_app(dsn, token=None, user=lambda request: request.headers["x-user"])
    async with served(Starlette(routes=[Mount("/ops", mounted)]), "/ops") as http:
        http.headers = {"X-User": "ada"}
        body = {"request_id": "r", "decision": "allow", "on_behalf_of": "someone else"}
        forgeries = [
            {"Sec-Fetch-Site": "cross-site"},
            {"Sec-Fetch-Site": "same-site"},
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
        ]
        for headers in forgeries:
            assert (await http.post("/api/tasks/a%2Fb/answer", json=body, headers=headers)).status_code == 403
            assert (await http.post("/api/tasks/a%2Fb/cancel", headers=headers)).status_code == 403
        assert inbox(db) == []

        own = {"Origin": str(http.base_url).removesuffix("/ops/")}
        assert (await http.post("/api/tasks/a%2Fb/answer", json=body, headers=own)).json()["on_behalf_of"] == "ada"
        assert (await http.get("/main.js")).status_code == 200


@pytest.mark.parametrize("root_path", ["", "/v1"])
async def test_it_works_wherever_a_host_puts_it(dsn, db, root_path):
    claimed(db, "a/b")
    outer = FastAPI()
    outer.mount("/ops", create_app(dsn, token=None))

    async def prefixed(scope, receive, send):
        """The prefix is either the root path, or cut from the path but not from the raw path."""
        path = root_path + scope.get("path", "").removeprefix("/v1")
        await outer({**scope, "path": path, "root_path": root_path}, receive, send)

    async with served(prefixed, "/v1") as http:
        assert (await http.get("/ops")).headers["location"].endswith("/ops/")
        assert "<title>noeta" in (await http.get("/ops/")).text
        assert (await http.get("/ops/api/tasks/a%2Fb")).json()["task_id"] == "a/b"
        for method, path, status in [("GET", "nope", 404), ("POST", "tasks/t/sya", 404), ("GET", "tasks/t/say", 405)]:
            assert (await http.request(method, f"/ops/api/{path}")).json()["error"]["code"] == f"http_{status}"


@pytest.mark.parametrize(("limit", "status"), [("role=pg_monitor", 403), ("default_transaction_read_only=on", 503)])
async def test_where_it_may_only_read_it_streams_and_says_why_it_cannot_write(server, limit, status):
    with connect(server.dsn) as db:
        append = claimed(db)
        db.execute("select noeta.grant_access('pg_monitor', 'reader')")
        async with served(create_app(make_conninfo(server.dsn, options=f"-c {limit}"), token=TOKEN)) as http:
            for path in ["attention", "charts", "task", "task/inbox", "fate"]:
                query = "task_id=t&seq=1&inbox_seq=0&since=2020-01-01T00:00:00Z"
                assert (await http.get(f"/ui/{path}?{query}")).is_success, path
            assert (await http.post("/api/tasks/t/cancel")).status_code == status
            async with http.stream("GET", "/api/tasks/t/events/stream") as stream:
                events = messages(stream)
                await anext(events)
                append("New")
                assert (await anext(events))[1]["type"] == "New"


def test_ctrl_c_ends_it_quietly_while_viewers_are_connected(dsn, db, capfd):
    claimed(db)
    headers = {"Authorization": f"Bearer {TOKEN}"}
    with console_process(dsn) as (process, address), httpx.Client(trust_env=False, headers=headers) as http:
        with http.stream("GET", f"{address}api/tasks/t/events/stream") as stream:
            lines = stream.iter_lines()
            next(lines)
            process.send_signal(signal.SIGINT)
            list(lines)
        assert (process.wait(20), capfd.readouterr().err) == (0, "")


async def test_read_only_refuses_every_verb(dsn, db):
    claimed(db)
    async with served(create_app(dsn, token=TOKEN, read_only=True)) as http:
        paths = (await http.get("/api/openapi.json")).json()["paths"]
        for path in [path for path in paths if "post" in paths[path]]:
            assert (await http.post(path.format(task_id="t", kind="k"))).status_code == 403
        assert (await http.get("/api/tasks/t")).json()["status"] == "running"
    assert inbox(db) == []


async def test_replies_are_as_the_description_says(http, db):
    append = claimed(db)
    append(*({"type": type, "data": {"text": "Hello"}} for type in ("MessageAdded", "core/notice")), **APPROVAL)
    db.execute("select noeta.schedule('s', 'k', '@daily')")
    description = (await http.get("/api/openapi.json")).json()
    bodies = {
        "start": {"kind": "k"},
        "say": {"message": "hi"},
        "attach": "A file of JSON",
        "signal": {"name": "go"},
        "answer": {"request_id": "r", "decision": "deny"},
        "call": {"name": "go", "timeout": 0},
        "label": {"labels": {"a": 1}},
        "fork": {"before_seq": 2},
        "retry_many": {"task_ids": ["t"]},
        "fork_many": {"task_ids": ["t"], "before_step": "s"},
        "schedule": {"name": "s", "kind": "k", "cron": "@hourly"},
        **{verb: {"name": "s"} for verb in ("pause_schedule", "run_schedule", "unschedule")},
        "throttle": {"key": "k", "rate": 1},
        "pause_throttle": {"key": "k", "until": None},
    }
    operations = [(method, path, each) for path, item in description["paths"].items() for method, each in item.items()]
    for method, path, operation in sorted(operations, key=lambda each: (each[0], each[1])):
        if not path.endswith("stream") and operation["operationId"] not in ("chat", "ag_ui", "chat_file"):
            address = path.format(task_id="t", kind="k")
            reply = await http.request(method, address, json=bodies.get(operation["operationId"]))
            shape = operation["responses"]["200" if reply.is_success else "4XX"]["content"]["application/json"]
            assert reply.json() or operation["operationId"] == "pause_throttle"
            assert reply.is_success or operation["operationId"] in ("resume", "retry", "rewind", "call", "attachment")
            jsonschema.validate(reply.json(), {**shape["schema"], "components": description["components"]})


async def test_an_idempotency_key_makes_each_verb_happen_once(http, db):
    async def twice(path, key, **body):
        first, second = [(await http.post(path, json=body, headers={"Idempotency-Key": key})) for _ in range(2)]
        assert (first.status_code, first.json()) == (200, second.json())
        return first.json()

    one, other = [await twice("/api/tasks", key, kind="k") for key in "ab"]
    assert one != other
    claimed(db)(park={"reason": "because"})
    await twice("/api/tasks/t/resume", "1", action="result", data=7)
    await twice("/api/tasks/t/say", "2", message="hi", timing="now")
    await twice("/api/tasks/t/signal", "3", name="paid", data={"amount": 10**30})
    await twice("/api/tasks/t/cancel", "4", turn_only=True)
    resume, say, signal, cancel = inbox(db)
    assert resume["resume"] == {"action": "result", "data": 7}
    assert (say["when"], signal["data"], cancel["turn_only"]) == ("now", {"amount": 10**30}, True)
    assert len((await http.get("/api/tasks")).json()["tasks"]) == 3


async def test_the_second_to_answer_is_told_who_was_first(http, db):
    claimed(db)(**APPROVAL)
    replies = [
        (await http.post("/api/tasks/t/answer", json={"request_id": "r", "decision": how, "on_behalf_of": who})).json()
        for who, how in [("ada", "deny"), ("bob", "allow")]
    ]
    assert [(r["won"], r["decision"], r["on_behalf_of"]) for r in replies] == [
        (True, "deny", "ada"),
        (False, "deny", "ada"),
    ]


async def test_any_id_can_be_addressed(http):
    for task_id in ["a", "a/events", "50% off?#", "%2F", "ü 🙂", "x\ny", "../b"]:
        await http.post("/api/tasks", json={"kind": "k", "task_id": task_id})
        assert (await http.get(f"/api/tasks/{quote(task_id, safe='')}")).json()["task_id"] == task_id


async def test_bad_input_is_refused_with_its_cause(http, db):
    claimed(db, "over")(end={"outcome": "completed"})
    claimed(db)
    for path, body, status, cause in [
        ("nobody/say", '{"message": "hi"}', 404, "no such task"),
        ("over/say", '{"message": "hi"}', 409, "has ended"),
        ("t/answer", '{"request_id": "r", "decision": "allow"}', 409, "no open request"),
        ("t/say", '{"mesage": "hi"}', 422, "mesage"),
        ("t/say", '{"message": ', 422, "JSON"),
        ("t/say", "{'message': 1}", 422, "double quotes, at character 2"),
        ("t/say", '{"message": "hi", "wake": "no"}', 422, "wake"),
        ("t/signal", '{"name": "n", "data": NaN}', 422, "JSON"),
        ("t/signal", '{"name": "n", "data": ' + "[" * 300 + "]" * 300 + "}", 413, "nested"),
        ("t/signal", json.dumps({"name": "n", "data": "x" * 9_000_000}), 413, "8 MiB"),
    ]:
        reply = await http.post(f"/api/tasks/{path}", content=body, headers={"Content-Type": "application/json"})
        assert (reply.status_code, cause in reply.json()["error"]["message"]) == (status, True), reply.text
    assert "Content-Type" in (await http.post("/api/tasks/t/say", data={"message": "hi"})).text
    for query in ["limit=0", "status=done", "cursor=zz", "cursor=00"]:
        assert (await http.get(f"/api/tasks?{query}")).status_code == 422
    for path, mistyped in [("tasks", "state"), ("requests", "task")]:  # Ignored, it would list everything.
        reply = await http.get(f"/api/{path}", params={mistyped: "t"})
        assert (reply.status_code, f"query.{mistyped}:" in reply.text) == (422, True)
    assert inbox(db) == []

    odd = '{"message": "\\u0000 \\ud83d"}'
    await http.post("/api/tasks/t/say", content=odd, headers={"Content-Type": "application/json"})
    assert inbox(db)[0]["message"] == "\ufffd \ufffd"


async def test_a_locked_task_holds_up_no_reader_and_its_sender_for_a_bounded_time(http, dsn, db, monkeypatch):
    monkeypatch.setattr(_sending, "_PATIENCE_SECONDS", 0.5)
    claimed(db)
    with connect(dsn) as other, other.transaction(force_rollback=True):
        other.execute("select noeta.say('t', 'slowly')")
        sending = asyncio.gather(*(http.post("/api/tasks/t/say", json={"message": "hi"}) for _ in range(12)))
        assert (await http.get("/api/tasks/t")).is_success
        assert {reply.status_code for reply in await sending} == {503}


async def test_pages_of_tasks_have_each_match_once_newest_first(http, db):
    db.execute("select noeta.start('old', task_id => 'needle_' || n) from generate_series(1, 3) n")
    db.execute("""select noeta.start('old', task_id => 'labelled', options => '{"labels": {"title": "100% Wool"}}')""")
    db.execute("select noeta.start('new', task_id => 'hay-' || n) from generate_series(1, %s) n", [5000])
    db.execute("select noeta.start('new', task_id => 'needle_4')")

    async def found(limit=2, **filters):
        ids, cursor = [], ""
        while cursor is not None:
            page = (await http.get("/api/tasks", params={**filters, "limit": limit, "cursor": cursor})).json()
            ids, cursor = ids + [task["task_id"] for task in page["tasks"]], page["next"]
        return ids

    assert await found(search=" NEEDLE_") == ["needle_4", "needle_3", "needle_2", "needle_1"]
    assert await found(search="%") == await found(search="wool") == ["labelled"]
    assert await found(search="hay_") == await found(stopped=True) == []
    assert await found(kind="old", status="ready") == ["labelled", "needle_3", "needle_2", "needle_1"]
    assert await found(1000, kind="new") == ["needle_4", *(f"hay-{n}" for n in range(5000, 0, -1))]


async def test_a_stream_resumes_with_no_gap_or_repeat_and_then_says_that_it_is_over(http, db):
    append, seen = claimed(db), []
    append(*["Old"] * 250)
    while not seen or seen[-1][1] != "TaskEnded":
        headers = {"Last-Event-ID": str(seen[-1][0])} if seen else {}
        async with http.stream("GET", "/api/tasks/t/events/stream?after_seq=1", headers=headers) as stream:
            async for seq, event in messages(stream):
                seen.append((seq, event["type"]))
                if 251 <= seq <= 260:
                    append("New", end={"outcome": "completed"} if seq == 260 else None)
                if seq % 127 == 0:
                    break
    assert [seq for seq, _ in seen] == list(range(2, 263))
    assert (await http.get("/api/tasks/t/events/stream", headers={"Last-Event-ID": "262"})).status_code == 204
    assert (await http.get("/api/tasks/nobody/events/stream")).status_code == 404


async def test_a_conversation_streams_to_all_its_viewers_through_one_listener(http, db, monkeypatch):
    monkeypatch.setattr("noeta_pg.console._store._POLL_SECONDS", 600)
    append = claimed(db)
    append(begin=[{"id": "reply"}])
    seen = [[] for _ in range(15)]

    async def view(updates):
        async with http.stream("GET", "/api/tasks/t/transcript/stream") as stream:
            async for _, update in messages(stream):
                updates.append(([entry["role"] for entry in update["entries"]], update["live"]))

    viewing = asyncio.gather(*map(view, seen))
    await until_async(lambda: all(seen))
    chunk = {"task_id": "t", "epoch": append.epoch, "activity": "reply", "n": 1, "text": "Hel"}
    db.execute("select noeta.stream(%s)", [json.dumps([chunk])])
    await until_async(lambda: all(len(updates) == 2 for updates in seen))
    listeners = "select from pg_stat_activity where datname = current_database() and query ~ '^(un)?listen'"
    await until_async(lambda: db.execute(listeners).rowcount == 1)
    append({"type": "ModelReplied", "data": {"parts": []}}, end={"outcome": "completed"})
    await viewing
    assert seen == [[([], ""), ([], "Hel"), (["assistant", "task_end"], "")]] * 15


async def test_a_conversation_resumes_after_its_last_entry(http, db):
    claimed(db)(*[{"type": "MessageAdded", "data": {"text": text}} for text in "ab"], end={"outcome": "completed"})
    async with http.stream("GET", "/api/tasks/t/transcript/stream", headers={"Last-Event-ID": "2"}) as stream:
        [(seq, update)] = [message async for message in messages(stream)]
    assert (seq, [entry["text"] for entry in update["entries"]]) == (4, ["b", None])
    assert (await http.get("/api/tasks/t/transcript/stream", headers={"Last-Event-ID": "4"})).status_code == 204


@pytest.mark.parametrize("part", ["events", "transcript"])
async def test_a_stream_ends_properly_if_its_task_is_pruned(http, db, part):
    append = claimed(db)
    async with http.stream("GET", f"/api/tasks/t/{part}/stream") as stream:
        updates = messages(stream)
        await anext(updates)
        append(end={"outcome": "completed"})
        db.execute("select noeta.prune('0 s')")  # The server shares this thread, so it has read nothing in between.
        assert [update async for update in updates] == []


async def test_viewers_share_their_reads_and_leave_nothing_behind(dsn, db, caplog):
    claimed(db)
    app = create_app(dsn, token=TOKEN)
    store = app.state.context.store
    async with served(app) as http:
        for path in ["ui/changes?task_id=t", "api/tasks/t/events/stream", "api/tasks/t/transcript/stream"]:
            async with http.stream("GET", path) as stream:
                lines = stream.aiter_lines()
                await anext(lines)
                assert store._listener._wanted()
            await until_async(lambda: not store._listener._wanted())
        assert "closing connection" not in caplog.text

        [shared] = set(await asyncio.gather(*(store.fresh_value("select random()") for _ in range(20))))
        assert await store.fresh_value("select random()") != shared


async def test_an_outage_is_a_503_and_a_stream_outlasts_it(server):
    async with served(create_app(server.dsn, token=TOKEN)) as http:
        await http.post("/api/tasks", json={"kind": "k", "task_id": "t"})
        async with http.stream("GET", "/api/tasks/t/events/stream") as stream:
            events = messages(stream)
            assert (await anext(events))[0] == 1
            server.stop("immediate")
            assert (await http.get("/api/tasks")).status_code == 503
            async with http.stream("GET", "/api/tasks/t/events/stream", headers={"Last-Event-ID": "1"}) as resumed:
                assert resumed.status_code == 200
            await asyncio.to_thread(server.start)
            with connect(server.dsn) as db:
                db.execute("""select noeta.append(task_id, epoch, '[{"type": "Back"}]') from noeta.claim('w')""")
            assert (await anext(events))[1]["type"] == "Back"


async def upload(http, content, name="dot.png", media_type="image/png", task_id="t"):
    headers = {"Content-Type": media_type} if media_type else {}
    path = f"/api/tasks/{quote(task_id, safe='')}/attach"
    return await http.post(path, params={"name": name}, content=content, headers=headers)


async def test_a_file_larger_than_any_json_body_is_sent_with_a_message_and_comes_back(http, db):
    ByHand(db, "a/b")
    data = bytes(range(256)) * 44_000
    reference = (await upload(http, data, media_type="Image/PNG; x=y", task_id="a/b")).json()
    assert reference == {
        "id": sha256(data).hexdigest(),
        "media_type": "image/png",
        "name": "dot.png",
        "size": len(data),
    }
    await http.post("/api/tasks/a%2Fb/say", json={"message": "", "attachments": [reference]})
    assert inbox(db)[0]["attachments"] == [reference]
    assert (await http.get("/api/tasks/a%2Fb/attachment", params={"id": reference["id"]})).content == data


async def test_a_download_can_only_be_saved_whatever_its_bytes_and_name(http, db):
    ByHand(db)
    reference = (await upload(http, b"<script>alert(1)</script>", "x.html", "text/html")).json()
    name = '../a"; x=\r\nSet-Cookie: é\u202e.html'
    headers = (await http.get("/api/tasks/t/attachment", params={"id": reference["id"], "name": name})).headers
    assert (headers["content-type"], headers["x-content-type-options"]) == ("application/octet-stream", "nosniff")
    assert headers["content-security-policy"].startswith("sandbox;")
    assert headers["content-disposition"] == (
        "attachment; filename=\"a__ x_Set-Cookie_ _.html\"; filename*=UTF-8''a%22%3B%20x%3DSet-Cookie%3A%20%C3%A9.html"
    )


async def test_a_file_that_cannot_be_taken_is_refused_with_the_cause(http, db):
    ByHand(db)
    for media_type in (None, "multipart/form-data; boundary=x", "application/x-www-form-urlencoded"):
        assert (await upload(http, b"x", media_type=media_type)).status_code == 415
    assert (await upload(http, b"")).status_code == (await upload(http, b"x", media_type="png")).status_code == 422
    assert (await upload(http, b"x", task_id="nobody")).status_code == 404
    assert (await http.get("/api/tasks/t/attachment", params={"id": "0" * 64})).status_code == 404
    unknown = {"id": "0" * 64, "media_type": "image/png", "name": None, "size": 1}
    assert (await http.post("/api/tasks/t/say", json={"message": "", "attachments": [unknown]})).is_client_error
    assert inbox(db) == []


@pytest.mark.parametrize(
    "start",
    [f"Content-Length: {2**26 + 1}\r\n\r\n", f"Transfer-Encoding: chunked\r\n\r\nffff\r\n{'x' * 2000}"],
    ids=len,
)
async def test_a_file_over_the_limit_is_refused_before_the_rest_is_sent(http, monkeypatch, start):
    monkeypatch.setattr(_attachments, "MAX_BYTES", 1000)
    reader, writer = await asyncio.open_connection(http.base_url.host, http.base_url.port)
    head = f"POST /api/tasks/t/attach HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKEN}\r\nContent-Type: a/b\r\n"
    writer.write((head + start).encode())
    reply = await asyncio.wait_for(reader.readuntil(b"}}"), 20)
    writer.close()
    assert reply.startswith(b"HTTP/1.1 413")
    assert b'"code":"54000"' in reply


async def test_a_conversation_is_imported_paged_rewound_retried_and_stopped(http, db):
    async def post(verb, **body):
        return (await http.post(f"/api/tasks/t/{verb}", json=body)).raise_for_status().json()

    async def read(**query):
        return (await http.get("/api/tasks/t/transcript", params=query)).json()

    history = [{"role": "user", "text": "Hi"}, {"role": "assistant", "text": "Hello."}]
    await http.post("/api/tasks", json={"kind": "k", "task_id": "t", "history": history})
    whole = await read()
    assert list(whole) == ["entries", "live"]
    _, reply, end = whole["entries"]
    assert (await read(before_seq=end["seq"], last=1))["entries"] == [reply]
    await post("rewind", before_seq=reply["seq"], on_behalf_of="ann")
    await post("retry")
    assert [entry["role"] for entry in (await read(after_seq=end["seq"]))["entries"]] == ["rewind", "retry"]
    turn = (await post("say", message="More"))["seq"]
    assert [message["text"] for message in (await read(pending=True))["pending"]["queued"]] == ["More"]
    await post("stop_turn", turn=turn)
    assert inbox(db)[-1]["turn"] == turn


async def test_a_stream_comes_in_pages_and_tells_of_a_request_which_can_be_edited(http, db):
    chat = ByHand(db)
    chat.log(*[("MessageAdded", {"text": "old"})] * 250)
    async with http.stream("GET", "/api/tasks/t/transcript/stream?pending=true") as stream:
        updates = messages(stream)
        assert [len((await anext(updates))[1]["entries"]) for _ in range(3)] == [100, 100, 50]
        chat.log(wait=approval())
        [request] = (await anext(updates))[1]["pending"]["requests"]
    edit = {"arguments": {"amount": 3}}
    body = {"request_id": request["request_id"], "decision": "allow", "data": edit}
    assert (await http.post("/api/tasks/t/answer", json=body)).json()["data"] == edit


async def test_a_cancel_a_stop_and_a_resume_are_logged_under_the_name_of_the_host_applications_user(dsn, db):
    db.execute("select noeta.start('k', task_id => 't')")
    db.execute("""select noeta.append('t', epoch, patch => '{"park": {"reason": "r"}}') from noeta.claim('w')""")
    async with served(create_app(dsn, token=TOKEN, user=lambda _: "Ada"), "/api") as http:
        assert (await http.post("/tasks/t/resume", json={"after_seq": 1})).json()["error"]["code"] == "NT004"
        for verb, body in {"resume": {"after_seq": 3}, "stop_turn": None, "cancel": {"on_behalf_of": "Eve"}}.items():
            assert (await http.post(f"/tasks/t/{verb}", json=body)).status_code == 200
    assert [row["item"]["on_behalf_of"] for row in db.execute("select item from noeta.inbox")] == ["Ada"] * 3
