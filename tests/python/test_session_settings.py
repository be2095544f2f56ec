"""How a database, a role or a borrowed connection writes dates, numbers and strings makes no difference."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from click.testing import CliRunner
from fastapi.testclient import TestClient
from psycopg.conninfo import conninfo_to_dict

from noeta_pg import App, AsyncClient, Client, NoSuchTask, schema
from noeta_pg.cli import main
from noeta_pg.console import create_app
from tests.support import connect, connect_async
from tests.support.running import running

ROOT = Path(__file__).parents[2]
TEXT = "Zürich € \\n 🙂"
ODD = {
    "DateStyle": "SQL, DMY",
    "IntervalStyle": "sql_standard",
    "TimeZone": "Asia/Kathmandu",
    "extra_float_digits": "-15",
    "bytea_output": "escape",
    "client_encoding": "LATIN1",
    "standard_conforming_strings": "off",
}

app = App()


@app.workflow
async def trip(ctx, text):
    began = await ctx.transaction("now", lambda conn: conn.execute("select to_jsonb(now())").fetchone()[0])
    await ctx.sleep(0.05)
    return [began, await ctx.ask(text, [text, "other"], timeout=3600)]


@pytest.fixture
def odd_dsn(empty_dsn):
    with connect(empty_dsn) as conn:
        for name, value in ODD.items():
            conn.execute(f"alter database {conninfo_to_dict(empty_dsn)['dbname']} set {name} = '{value}'")
    with connect(empty_dsn) as conn:
        schema.install(conn)
    return empty_dsn


def is_about(moment, hours=0):
    return abs(moment - datetime.now(UTC) - timedelta(hours=hours)) < timedelta(minutes=1)


async def test_a_workflow_the_commands_and_the_console_work_in_a_database_with_odd_settings(odd_dsn):
    async with running(app, odd_dsn) as run:
        await run.start(trip, TEXT, "t", options={"start_at": datetime.now(UTC)})
        [request] = await run.requests("t")
        assert is_about(request.until, hours=1)
        with TestClient(create_app(odd_dsn, token=None)) as http:
            [task] = http.get("/api/tasks").json()["tasks"]
            assert is_about(datetime.fromisoformat(task["created_at"]))
        await run.answer("t", request.request_id, data=TEXT.lower())
        began, answer = await run.result("t")
        assert (is_about(datetime.fromisoformat(began)), answer) == (True, TEXT)
        await run.start("unserved")

    for command, said in {
        "tasks": "completed",
        "show t": "Zürich €",
        "tail t": "TaskEnded",
        "doctor --deep --patience 0.001": "could have begun as early as",
        "prune --older-than 0s": "Deleted 1 task",
    }.items():
        assert said in CliRunner().invoke(main, [*command.split(), "--dsn", odd_dsn]).output


def test_an_installation_under_odd_settings_gives_the_functions_their_own(odd_dsn, db):
    functions = """
    select oid::regprocedure::text, prosecdef, proconfig from pg_proc where pronamespace = 'noeta'::regnamespace
    order by 1
    """
    with connect(odd_dsn) as odd:
        assert odd.execute(functions).fetchall() == db.execute(functions).fetchall()


@pytest.mark.parametrize("autocommit", [True, False])
@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
async def test_a_borrowed_connection_works_with_odd_settings_and_keeps_them(dsn, autocommit, encoding):
    odd = {**ODD, "client_encoding": encoding}
    setting = ";".join(f"set {name} = '{value}'" for name, value in odd.items())
    reported = ["DateStyle", "IntervalStyle", "TimeZone", "client_encoding", "standard_conforming_strings"]

    def kept(conn):
        return all(conn.info.parameter_status(name) == odd[name] for name in reported)

    with connect(dsn) as conn:
        conn.execute(setting)
        conn.autocommit = autocommit
        Client(conn).start("job", TEXT, TEXT, options={"start_at": datetime.now(UTC) + timedelta(hours=1)})
        task = Client(conn).task(TEXT)
        assert (task.task_id, task.input, is_about(task.ready_at, hours=1), kept(conn)) == (TEXT, TEXT, True, True)
        conn.commit()
        with pytest.raises(NoSuchTask):
            Client(conn).say("nobody", TEXT)
        conn.rollback()
        assert kept(conn)

    async with await connect_async(dsn) as conn:
        await conn.execute(setting)
        await conn.set_autocommit(autocommit)
        assert (await AsyncClient(conn).task(TEXT), kept(conn)) == (task, True)


def test_no_sql_depends_on_standard_conforming_strings_or_the_client_encoding():
    """A function's body is read under the settings of whoever first calls it. Write e'…' or $re$…$re$."""
    tokens = re.compile(r"--[^\n]*|\$re\$.*?\$re\$|\be'(?:\\.|''|[^'\\])*'|('[^']*')", re.DOTALL)
    later = [path for path in ROOT.glob("migrations/*.sql") if not path.name.startswith("0001")]
    for path in [*ROOT.glob("sql/**/*.sql"), *ROOT.glob("noeta_pg/*.sql"), *later]:
        text = path.read_text(encoding="utf-8")
        assert text.isascii(), path
        assert [string for string in tokens.findall(text) if "\\" in string] == [], path
