"""The examples in README.md and docs/*.md work, and their links lead somewhere.

A page's fenced blocks of one language run in order, in a temporary folder, with NOETA_DSN set to a new database that
has the schema.

python  They make one script. If it defines `test_` functions, pytest runs it.
sql     They make one psql session, which must meet no error. A `text` block straight after one is its output, which
        must match but for spacing, and is shown without "(1 row)" and command tags.
sh      Only those after the line `<!-- run -->`. The README's get no NOETA_DSN, and so use the embedded server.
        A command may end in `&`. Between blocks, as a reader would, the test lets workers finish what they can.
        The README's chat, marked `<!-- run in a terminal -->`, has a test of its own.

The line `<!-- not run -->` before a block leaves it out; use it rarely. `<!-- file: NAME -->` also saves the block
under that name, for the other blocks to use.
"""

import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import pexpect
import pytest
from markdown_it import MarkdownIt

from noeta_pg.embedded._server import Server
from tests.support import connect, psql, until

ROOT = Path(__file__).parent.parent
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]
SIGNATURES_ONLY = ROOT / "docs" / "sql-reference.md"
PATIENCE_SECONDS = 90


class Block(NamedTuple):
    language: str
    code: str
    mark: str
    output: str | None


def parse(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page):
    tokens = parse(page)
    for before, token, after in zip([None, *tokens], tokens, [*tokens[1:], None], strict=False):
        if token.type == "fence":
            mark = before and re.fullmatch(r"<!-- (.*) -->\s*", before.content)
            shown = after and after.type == "fence" and after.info == "text"
            yield Block(token.info, token.content, mark[1] if mark else "", after.content if shown else None)


def examples(page, language):
    found = [block for block in blocks(page) if block.language == language and block.mark != "not run"]
    return [block for block in found if language != "sh" or block.mark == "run"]


def pages_with(language, but=None):
    pages = [page for page in PAGES if page != but and examples(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def save_files(page, folder):
    for block in blocks(page):
        if block.mark.startswith("file: "):
            (folder / block.mark.removeprefix("file: ")).write_text(block.code, encoding="utf-8")


def search_path(postgres):
    return os.pathsep.join([str(Path(sys.executable).parent), str(postgres.bin), os.environ["PATH"]])


def run_shell(page, folder, postgres, find_dsn, **variables):
    """Run a page's shell blocks, and return what they printed."""
    save_files(page, folder)
    log = folder / "shell.log"
    with log.open("ab") as output, ExitStack() as shells:
        for block in examples(page, "sh"):
            shell = subprocess.Popen(
                ["bash", "-e", "-o", "pipefail", "-c", block.code],
                cwd=folder,
                env={**os.environ, "PATH": search_path(postgres), **variables},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            shells.callback(end_group, shell)
            assert shell.wait(PATIENCE_SECONDS) == 0, f"{block.code}\n{log.read_text()}"
            with connect(find_dsn()) as db:
                until(lambda: not db.execute("select from noeta.tasks where status in ('ready', 'running')").rowcount)
    return log.read_text()


def end_group(shell):
    with suppress(ProcessLookupError):
        os.killpg(shell.pid, signal.SIGKILL)
    shell.wait()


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


@pages_with("python")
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


@pages_with("sql", but=SIGNATURES_ONLY)
def test_sql_examples_print_what_is_shown(page, postgres, dsn):
    found = examples(page, "sql")
    script = "".join(f"{block.code}\\echo END OF BLOCK\n" for block in found)
    *outputs, _ = psql(postgres, dsn, "--pset=footer=off", stdin=script).split("END OF BLOCK\n")
    for block, output in zip(found, outputs, strict=True):
        if block.output is not None:
            assert cells(output) == cells(block.output), block.code


@pages_with("sh", but=README)
def test_shell_examples_run(page, postgres, dsn, tmp_path):
    run_shell(page, tmp_path, postgres, lambda: dsn, NOETA_DSN=dsn)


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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    def resolves(link):
        target = page.parent / unquote(link.path) if link.path else page
        return target.exists() and (not link.fragment or target.suffix != ".md" or link.fragment in anchors(target))

    relative = [link for link in map(urlsplit, links(page)) if not link.scheme]
    assert [link.geturl() for link in relative if not resolves(link)] == []


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in PAGES[1:]} <= set(links(README))
