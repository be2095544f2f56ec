"""The examples in README.md and docs/*.md work, and their links lead somewhere.

A page's fenced blocks of one language run in order, in a temporary folder, with NOETA_DSN set to a new database that
has the schema. The shell also has ADMIN_DSN, the superuser's.

python  They make one script. If it defines `test_` functions, pytest runs it.
sql     They make one psql session, which must meet no error. A `text` block straight after one is its output, which
        must match but for spacing, and is shown without "(1 row)" and command tags.
sh      Only those after the line `<!-- run -->`. They share one shell, and a command may end in `&`. Between blocks,
        as a reader would, the test lets workers finish what they can. A `text` block straight after one has lines of
        its output, in order, where "…" stands for any text.

The line `<!-- not run -->` before a block leaves it out; use it rarely. `<!-- file: NAME -->` also saves the block
under that name, for the other blocks to use. `<!-- edit: NAME -->` applies a diff to that file, and
`<!-- part of: WHAT -->` marks a fragment, which the page's own test puts in its place.

The README, the tutorial and the guides to production and to migrations have tests of their own.
"""

import json
import os
import re
import shlex
import socket
import subprocess
import sys
from urllib.parse import unquote, urlsplit

import httpx2
import pexpect
import pytest
from psycopg.conninfo import make_conninfo

from noeta_pg import Client
from noeta_pg.embedded._server import Server
from tests.support import as_superuser, connect, psql
from tests.support.pages import (
    DOCS,
    PATIENCE_SECONDS,
    ROOT,
    blocks,
    examples,
    parse,
    run_shell,
    save_files,
    search_path,
)
from tests.support.processes import NOETA_PG, WorkerProcess

README, INDEX, TUTORIAL, PRODUCTION = (
    ROOT / "README.md",
    DOCS / "README.md",
    DOCS / "tutorial.md",
    DOCS / "production.md",
)
MIGRATIONS = DOCS / "alembic-django.md"  # tests/upgrades/test_migration_tools.py runs it.
EXAMPLE = ROOT / "examples" / "assistant"
PAGES = [README, *sorted(DOCS.glob("*.md"))]
TOURS = sorted(ROOT.glob("noeta_pg/*/README.md"))


def named(page):
    return str(page.relative_to(ROOT))


def pages_with(language, but=()):
    pages = [page for page in PAGES if page not in but and examples(page, language)]
    return pytest.mark.parametrize("page", pages, ids=named)


def cells(output):
    lines = [line for line in output.splitlines() if line.strip("-+ ")]
    return [[cell.strip() for cell in line.split("|")] for line in lines]


def anchors(page):
    tokens = parse(page)
    headings = [tokens[i + 1].content for i, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    inline = [child for token in parse(page) for child in token.children or ()]
    return [child.attrs.get("href") or child.attrs["src"] for child in inline if child.type in ("link_open", "image")]


@pages_with("python", but=[TUTORIAL])
def test_python_examples_run(page, dsn, tmp_path):
    save_files(page, tmp_path)
    code = "\n\n".join(block.code for block in examples(page, "python"))
    (tmp_path / "page.py").write_text(code, encoding="utf-8")
    runner = ["-m", "pytest", "--quiet"] if re.search(r"^(async )?def test_", code, re.MULTILINE) else []
    done = subprocess.run(
        [sys.executable, *runner, "page.py"],
        cwd=tmp_path,
        env={**os.environ, "NOETA_DSN": dsn},
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pages_with("sql", but=[DOCS / "sql-reference.md"])
def test_sql_examples_print_what_is_shown(page, postgres, dsn):
    found = examples(page, "sql")
    script = "".join(f"{block.code}\\echo END OF BLOCK\n" for block in found)
    *outputs, _ = psql(postgres, dsn, "--pset=footer=off", stdin=script).split("END OF BLOCK\n")
    for block, output in zip(found, outputs, strict=True):
        if block.output is not None:
            assert cells(output) == cells(block.output), block.code


@pages_with("sh", but=[README, TUTORIAL, PRODUCTION, MIGRATIONS])
def test_shell_examples_run(page, postgres, dsn, tmp_path):
    run_shell(page, tmp_path, postgres, lambda: dsn, NOETA_DSN=dsn, ADMIN_DSN=as_superuser(dsn))


def test_the_quick_start_pays_the_refund(postgres, tmp_path):
    server = Server(tmp_path / ".noeta")
    try:
        printed = run_shell(README, tmp_path, postgres, lambda: server.dsn, PYTHONUNBUFFERED="1")
        with connect(server.dsn) as db:
            assert db.execute("select result from noeta.tasks").fetchall() == [{"result": "paid"}]
    finally:
        server.stop("immediate")
    assert "Refund $30?" in printed
    assert printed.count("Paying 30") == 1


def test_the_quick_start_agent_outlives_its_terminal(postgres, tmp_path):
    save_files(README, tmp_path)
    [block] = [block for block in blocks(README) if block.mark == "run in a terminal"]
    chat, answer, chat_again = block.code.splitlines()
    env = {**os.environ, "PATH": search_path(postgres), "TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    env.pop("MODEL", None)

    def terminal(command):
        return pexpect.spawn("bash", ["-c", command], cwd=tmp_path, env=env, timeout=PATIENCE_SECONDS)

    server = Server(tmp_path / ".noeta")
    try:
        with terminal(chat) as first:
            first.expect("Task ticket-1")
            first.send("Refund order 7\r")
            first.expect_exact("Refund this order?")
        subprocess.run(["bash", "-c", answer], cwd=tmp_path, env=env, check=True, timeout=PATIENCE_SECONDS)
        with terminal(chat_again) as second:
            second.expect("refund: refunded")
    finally:
        server.stop("immediate")


@pytest.mark.timeout(300)
def test_the_tutorial_shows_what_a_reader_sees_and_ends_with_the_example_application(postgres, tmp_path):
    """tests/system/test_assistant.py goes on from there, in a browser."""

    def files(folder):
        made = {".noeta", "__pycache__", "node_modules", "dist", "package-lock.json", "README.md"}
        paths = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
        return {str(path): (folder / path).read_text() for path in paths if made.isdisjoint(path.parts)}

    server = Server(tmp_path / ".noeta")
    try:
        run_shell(TUTORIAL, tmp_path, postgres, lambda: server.dsn, NOETA=str(ROOT), ASSISTANT_MODEL="")
    finally:
        server.stop("immediate")
    assert files(tmp_path) == files(EXAMPLE)
    for block in blocks(TUTORIAL):
        if block.mark.startswith("part of: "):
            assert block.code in files(EXAMPLE)[block.mark.removeprefix("part of: ")]


def test_the_production_guides_roles_and_commands_run_a_task_and_shut_down(postgres, empty_dsn, tmp_path):
    run_shell(PRODUCTION, tmp_path, postgres, lambda: empty_dsn, NOETA_DSN=empty_dsn, ADMIN_DSN=as_superuser(empty_dsn))
    web, serving, cron = (make_conninfo(empty_dsn, user=f"shop_{role}") for role in ("web", "worker", "cron"))
    text = PRODUCTION.read_text(encoding="utf-8")
    unit = shlex.split(re.search("ExecStart=(.*)", text)[1])
    container = json.loads(re.search("command: (.*)", text)[1])

    for _, *arguments in unit, container:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = str(free.getsockname()[1])
        local = [re.sub("%i|8080", port, word).replace("0.0.0.0", "127.0.0.1") for word in arguments]
        with (
            WorkerProcess([NOETA_PG, *local, "--dsn", serving], tmp_path / "worker.log") as worker,
            Client(web) as client,
        ):
            try:
                client.result(client.start("order"), timeout=PATIENCE_SECONDS)
                assert httpx2.get(f"http://127.0.0.1:{port}/health", trust_env=False).json()["ok"]
            finally:
                worker.terminate()
        assert worker.returncode == 0, worker.output
    with connect(cron) as db:
        db.execute("select noeta.prune('0')")
        assert db.execute("select from noeta.tasks").rowcount == 0


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md", EXAMPLE / "README.md", *TOURS], ids=named)
def test_relative_links_resolve(page):
    def resolves(link):
        target = page.parent / unquote(link.path) if link.path else page
        return target.exists() and (not link.fragment or target.suffix != ".md" or link.fragment in anchors(target))

    relative = [link for link in map(urlsplit, links(page)) if not link.scheme]
    assert [link.geturl() for link in relative if not resolves(link)] == []


def test_the_index_lists_every_page():
    assert {page.name for page in PAGES if page not in (README, INDEX)} <= set(links(INDEX))
