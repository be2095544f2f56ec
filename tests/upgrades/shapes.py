"""The shapes of the JSON that a release really produces, one line for each field and type.

`make dump` saves them, after the rest of the surface, as surfaces/VERSION.txt, which is never written twice.
"""

import asyncio
import contextlib
import json
import re
import tempfile
import tomllib
from pathlib import Path

from click.testing import CliRunner
from psycopg.conninfo import conninfo_to_dict
from starlette.testclient import TestClient

from noeta_pg import TaskFailed, schema
from noeta_pg.cli import main
from noeta_pg.console import create_app
from noeta_pg.embedded._server import TemporaryServer
from tests.support import OWNER, connect
from tests.support.databases import database
from tests.support.running import running
from tests.support.surface import surface
from tests.upgrades.app import app
from tests.upgrades.finishing import finish
from tests.upgrades.populate import populate

_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "number", float: "number"}
# What these hold is described once, where SQL gives it, or is the user's own.
_PASSED_ON = {"data", "detail", "error", "input", "labels", "result", "wait", "context", "options", "published"}
# What only a replay reads. No page describes it, and the dumps check that it can still be read.
_PRIVATE = re.compile(
    r"""events\((turn/|Marked|InboxClosed)
    | events.*\.(began|digest|place|rules|fault\.\w+|result\.(at|is_turn))\b
    | events\(Step.*\.parts\b""",
    re.VERBOSE,
)
# An adapter numbers a request by the length of its log, which its framework's version can change.
_NUMBERED = re.compile(r"(?<=\.request-)\d+-\d+")

_WHILE_WAITING = {
    "tasks.wait": "select wait from noeta.tasks",
    "requests": "select jsonb_build_object('type', kind, 'detail', detail) from noeta.requests",
}
_AT_THE_END = {
    "tasks.error": "select error from noeta.tasks",
    "events": "select jsonb_build_object('type', type, 'data', data) from noeta.events",
    "inbox": "select to_jsonb(i) from noeta.inbox i",
    "transcript": """select jsonb_build_object('type', e.role, 'data', e.data)
                     from noeta.tasks t, noeta.transcript(t.task_id) e""",
}
_COMMANDS = [
    "install",
    "start echo hello --id cli --queue idle",
    "say cli hello",
    "signal cli go 7",
    "resume stopped",
    "tasks --limit 1000",
    "show approval",
    "requests",
    "tail approval --no-follow",
    "answer approval approval-0 allow",
    "cancel cli",
    "doctor",
    "prune --older-than 1d",
    "find --label plan=pro --limit 1",
    "label owned stage=late",
    "fork owned --before-step who",
    "retry failed",
    "rewind rewound --before-seq {first_message}",
    "stop-turn langgraph",
    "schedule hourly echo @hourly --queue idle",
    "pause-schedule hourly",
    "schedules",
    "throttle cli 1",
    "purge fork --yes",
]
_REQUESTS = [
    ("tasks", {"kind": "echo", "task_id": "http", "queue": "idle"}),
    ("tasks/http/say", {"message": "hello"}),
    ("tasks/http/signal", {"name": "go"}),
    ("tasks/agent-stopped/resume", {}),
    ("tasks/http/cancel", {}),
    ("tasks/question/answer", {"request_id": "question-0", "data": "blue"}),
    ("tasks?limit=1", None),
    ("tasks/signal", None),
    ("tasks/ended", None),
    ("tasks/ended/events", None),
    ("tasks/ended/events/stream", None),
    ("tasks/agent-chat/transcript", None),
    ("requests", None),
    ("tasks/nobody", None),
    ("tasks/ended/say", {"message": "late"}),
    ("tasks", {}),
    ("tasks/owned", None),
    ("find?kind=owned&limit=1", None),
    ("schedules", None),
]


def shapes(server, dsn, folder):
    """Run tasks of every kind in this new database, and describe all the JSON that can be seen of them."""
    populate(dsn, folder)
    with database(server, conninfo_to_dict(dsn)["dbname"]) as copy:
        found = {*_from_sql(copy, _WHILE_WAITING), *_from_commands(copy), *_from_http(copy)}
    asyncio.run(_end_all(dsn))
    found.update(_from_sql(dsn, _AT_THE_END))
    return sorted({f"json {_NUMBERED.sub('N', line)}" for line in found if not _PRIVATE.match(line)})


async def _end_all(dsn):
    await finish(dsn)
    async with running(app, dsn) as run:
        for kind in ("bereaved", "agent-failing"):
            with contextlib.suppress(TaskFailed):
                await run.result(await run.start(kind, "Hello." if kind.startswith("agent") else None))


def _describe(path, value, opaque=()):
    """An object's `type` or `on` says which fields it has, and so is a part of their paths."""
    if isinstance(value, dict) and not opaque:
        path += "".join(f"({value[key]})" for key in ("type", "on") if isinstance(value.get(key), str))
    yield f"{path}: {_TYPES.get(type(value), 'null')}"
    if isinstance(value, list):
        for each in value:
            yield from _describe(f"{path}[]", each, opaque)
    elif isinstance(value, dict):
        for key, each in value.items():
            lines = _describe(f"{path}.{key}", each, opaque)
            yield from [next(lines)] if key in opaque else lines


def _from_sql(dsn, queries):
    with connect(dsn) as db:
        for name, query in queries.items():
            for row in db.execute(query):
                yield from _describe(name, *row.values())


def _from_commands(dsn):
    with connect(dsn) as db:
        seqs = db.execute("select min(seq) as first_message from noeta.transcript('rewound')").fetchone()
    for command in _COMMANDS:
        words = command.format(**seqs).split()
        result = CliRunner().invoke(main, [*words, "--json", "--dsn", dsn])
        assert result.stdout, result.output
        for line in result.stdout.splitlines() if words[0] == "tail" else [result.stdout]:
            yield from _describe(f"noeta-pg {words[0]} ", json.loads(line), _PASSED_ON)


def _from_http(dsn):
    headers = {"Authorization": "Bearer any"}
    with TestClient(create_app(dsn, token="any"), "http://127.0.0.1", headers=headers) as http:  # It opens no socket.
        for path, body in _REQUESTS:
            reply = http.request("GET" if body is None else "POST", f"/api/{path}", json=body)
            where = f"{reply.request.method} /api/{path} {reply.status_code} "
            streamed = [line[5:] for line in reply.text.splitlines() if line.startswith("data:")]
            for text in streamed or [reply.text]:
                yield from _describe(where, json.loads(text), _PASSED_ON if reply.is_success else ())


if __name__ == "__main__":
    here = Path(__file__).parent
    version = tomllib.loads((here.parent.parent / "pyproject.toml").read_text())["project"]["version"]
    if (record := here / "surfaces" / f"{version}.txt").exists():
        raise SystemExit(f"{version} is recorded already, and stays as it was: set a new version in pyproject.toml")
    with TemporaryServer() as server, tempfile.TemporaryDirectory() as scratch:
        with connect(server.dsn) as admin:
            admin.execute(f"create role {OWNER} login")
        with database(server) as dsn:
            schema.install(dsn)
            lines = [*surface(dsn).splitlines(), *shapes(server, dsn, Path(scratch))]
    record.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    print(f"Wrote tests/upgrades/surfaces/{record.name}")
