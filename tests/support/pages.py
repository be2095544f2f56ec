"""Read the manual's fenced blocks, and run its shell sessions. tests/test_docs.py says how a page marks them."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

from tests.support import connect, until

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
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
    found = [block for block in blocks(page) if block.language == language]
    whole = [block for block in found if block.mark != "not run" and not block.mark.startswith("part of: ")]
    return [block for block in whole if language != "sh" or block.mark == "run"]


def save_files(page, folder):
    for block in blocks(page):
        if block.mark.startswith("file: "):
            (folder / block.mark.removeprefix("file: ")).write_text(block.code, encoding="utf-8")


def search_path(postgres):
    return os.pathsep.join([str(Path(sys.executable).parent), str(postgres.bin), os.environ["PATH"]])


def run_shell(page, folder, postgres, find_dsn, **variables):
    """Make a page's edits and run its shell blocks, in their order, and return what they printed."""
    save_files(page, folder)
    to_run = examples(page, "sh")
    with _shell(folder, {**os.environ, "PATH": search_path(postgres), **variables}) as (run, log):
        for block in blocks(page):
            if block.mark.startswith("edit: "):
                _apply(block.code, folder / block.mark.removeprefix("edit: "))
            elif block in to_run:
                printed = run(block.code)
                assert _shows(printed, block.output or ""), f"{block.code}\n{printed}"
                with connect(find_dsn()) as db:
                    busy = "select from noeta.tasks where status in ('ready', 'running')"
                    until(lambda busy=busy: not db.execute(busy).rowcount, timeout=PATIENCE_SECONDS)
        return log.read_text()


@contextmanager
def _shell(folder, env):
    """Yield a function that runs code in one bash and returns what was printed meanwhile, and the whole log."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        tempfile.TemporaryDirectory() as scratch,
        subprocess.Popen(
            ["bash", "-e", "-o", "pipefail"], cwd=folder, env=env, start_new_session=True, **pipes
        ) as bash,
    ):
        log = Path(scratch, "log")
        log.touch()

        def run(code):
            before = log.read_text()
            print(f"{{\n{code}}} </dev/null >>'{log}' 2>&1\necho done", file=bash.stdin, flush=True)
            assert bash.stdout.readline() == "done\n", f"{code}\n{log.read_text()}"
            return log.read_text().removeprefix(before)

        try:
            yield run, log
        finally:
            with suppress(ProcessLookupError):
                os.killpg(bash.pid, signal.SIGKILL)


def _apply(diff, path):
    text = "\n" + path.read_text(encoding="utf-8")
    for hunk in diff.split("@@\n"):
        lines = hunk.splitlines(keepends=True)
        old, new = ("\n" + "".join(line[1:] for line in lines if line[0] != without) for without in "+-")
        assert text.count(old) == 1, hunk
        text = text.replace(old, new)
    path.write_text(text[1:], encoding="utf-8")


def _shows(printed, shown):
    lines = (" ".join(line.split()) for line in printed.splitlines())
    patterns = [re.escape(" ".join(line.split())).replace("…", ".*") for line in shown.splitlines() if line.strip(" …")]
    return all(any(re.fullmatch(pattern, line) for line in lines) for pattern in patterns)
