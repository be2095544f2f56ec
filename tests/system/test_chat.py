"""`noeta-pg chat`, in a real terminal. A process is slow to start, so each test is a whole sitting."""

import signal
import subprocess
import sys
from pathlib import Path

import pexpect
import pytest

from tests.support import psql, until
from tests.support.processes import NOETA_PG

APP = r"""
import asyncio, os, signal

from noeta_pg import App
from noeta_pg.agent import Agent, tool
from noeta_pg.agent.plugins import AskUser, Subagents
from tests.support.scripted import Scripted, call

@tool(approval=lambda input: f"Pay {input['amount']}?")
def pay(amount: int):
    return f"paid {amount}"

@tool
def crash():
    os.kill(os.getpid(), signal.SIGKILL)

def reply(saw):
    role, text = saw[-1]
    if role == "result":
        return f"Result: {text}"
    return {
        "ramble": ["First line\nand so on", asyncio.Event()],
        "markup": "[red]x[/red] <b>y</b> \x1b]0;title\x07",
        "pay": call("pay", amount=5),
        "pay twice": [call("pay", amount=6), call("pay", amount=7)],
        "ask": call("AskUserQuestion", questions=[{"question": "Size?", "options": [{"label": "S"}, {"label": "L"}]}]),
        "delegate": call("Agent", prompt="pay"),
        "crash": call("crash"),
        "fail": ValueError("no such model"),
        "flaky": ConnectionError(),
    }.get(str(text), f"Heard {text}.")

app = App()
clerk = Agent("clerk", model=Scripted(reply), tools=[pay])
app.add(Agent("shop", model=Scripted(reply), tools=[pay, crash], plugins=[AskUser(), Subagents([clerk])], backoff=600))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, dsn):
    (tmp_path / "shop.py").write_text(APP)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    monkeypatch.setenv("NOETA_DSN", dsn)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("PROMPT_TOOLKIT_NO_CPR", "1")  # pexpect does not report its cursor.


class Terminal(pexpect.spawn):
    def shows(self, *texts):
        def found(text):
            if self.expect_exact([pexpect.TIMEOUT, text], timeout=0.15):
                return True
            return self.kill(signal.SIGWINCH)  # Only changed cells are drawn, so ask for whole lines.

        for text in texts:
            until(lambda text=text: found(text), timeout=30)

    def enter(self, line, *then):
        self.send(line + "\r")
        self.shows(*then)

    def ending(self):
        self.expect(pexpect.EOF)
        self.close()
        return self.exitstatus


@pytest.fixture
def chat():
    opened = []

    def spawn(*options):
        arguments = ["chat", "shop.py", "--id", "t", *options]
        opened.append(Terminal(str(NOETA_PG), arguments, encoding="utf-8", timeout=30))
        return opened[-1]

    yield spawn
    for terminal in opened:
        terminal.close(force=True)


def rests(client):
    until(lambda: client.task("t").wait == {"on": "input"} and client.task("t").status == "waiting")


def test_a_sitting_streams_queues_stops_and_asks(chat, client):
    terminal = chat()
    terminal.shows("Ctrl-D leaves")
    terminal.enter("markup", r"[red]x[/red] <b>y</b> \x1b]0;title\x07")

    terminal.enter("ramble", "and so on")
    terminal.enter("next", "Queued: next")
    terminal.send("\x1b")
    terminal.shows("[Request interrupted by user]", "Heard next.")
    terminal.enter("ramble", "and so on")
    terminal.sendintr()
    terminal.shows("[Request interrupted by user]")

    terminal.enter("ask", "Size?")
    terminal.shows("words:")
    terminal.enter("2", '"selected":["L"]')
    terminal.enter("delegate", "Subagent clerk", "Allow?")
    terminal.enter("no, too dear", "Result: Result: The user denied this call: too dear")

    # A line that was begun before the request is a message, though it reads as an answer.
    rests(client)
    terminal.send("yes")
    terminal.shows("yes")
    client.say("t", "pay twice")
    terminal.shows("first send or clear this line")
    terminal.enter("", "Allow?")
    [first] = client.requests("t")
    assert first.detail["prompt"] == "Pay 6?"

    # Nor does what was typed for one request answer the next.
    terminal.send("approve")
    terminal.shows("approve")
    client.answer("t", first.request_id, "deny")
    terminal.shows("first send or clear this line")
    terminal.enter("", "Allow?")
    assert [request.detail["prompt"] for request in client.requests("t")] == ["Pay 7?"]
    terminal.enter("y", "Result: paid 7", "Heard yes.", "Heard approve.")

    rests(client)
    terminal.sendintr()
    terminal.shows("To go on: noeta-pg chat shop.py --id t")
    assert terminal.ending() == 0


def test_a_closed_terminal_leaves_an_approval_for_psql_and_a_pipe_goes_on(chat, client, postgres, dsn):
    first = chat()
    first.shows("Ctrl-D leaves")
    first.enter("pay", "Allow?")
    first.send("approve")
    first.shows("approve")
    first.ptyproc.fileobj.close()  # As a terminal's window does: the kernel then hangs up.
    until(lambda: not first.isalive())
    task = client.task("t")
    assert (task.status, task.holder, task.inbox_seq) == ("waiting", None, 1)

    second = chat("--no-worker")
    second.shows("> pay", "→ pay", "Allow?")
    psql(postgres, dsn, stdin="select noeta.answer(task_id, request_id, 'allow') from noeta.requests;")
    second.shows("worker…")
    second.sendeof()
    second.shows("To go on: noeta-pg chat shop.py --id t --no-worker")
    assert second.ending() == 0
    assert client.task("t").status == "ready"

    command = [NOETA_PG, "chat", "shop.py", "--id", "t"]
    piped = subprocess.run(command, input="\ufeffone\r\n\r\nfail\r\ntwo", capture_output=True, text=True, timeout=60)
    assert piped.stdout == "Result: paid 5\nHeard one.\nHeard two.\n"
    assert "The turn failed: no such model" in piped.stderr
    assert piped.returncode == 1


def test_a_stopped_task_shows_its_notice_and_typing_resumes_it(chat, client):
    client.start("shop", "crash", "t")
    worker = subprocess.run([NOETA_PG, "worker", "shop.py", "--lease=1"], capture_output=True, timeout=60)
    assert worker.returncode == -signal.SIGKILL

    terminal = chat()
    terminal.shows(until(lambda: client.task("t").notice, timeout=40))
    terminal.enter("it went through", "crash (unknown)", "Heard it went through.")
    client.cancel("t")
    terminal.shows("The task has ended (cancelled)")
    assert terminal.ending() == 1


def test_without_the_extra_help_works_and_chat_says_what_to_install():
    script = """
import sys
sys.modules.update(prompt_toolkit=None, pydantic_ai=None)
from noeta_pg.cli import main
main(["--help"], standalone_mode=False)
main(["chat", "shop.py"])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert "Talk to an agent" in done.stdout
    assert done.stderr == "Error: chat needs an extra: install noeta-pg[agent]\n"


def test_a_sitting_attaches_files_waits_for_a_retry_and_follows_a_rewind(chat, client, tmp_path):
    for name in ("first.png", "my bill.pdf"):
        (tmp_path / name).write_bytes(b"bytes")
    terminal = chat("--attach", "first.png")
    terminal.shows("To send: first.png")
    terminal.enter("/attach nothing.png", "Cannot read nothing.png")
    terminal.send("\x15")  # The line was given back, to be corrected.
    terminal.enter(f"/attach {tmp_path}/my\\ bill.pdf ", "To send: my bill.pdf")
    terminal.enter("", "Attached: first.png, my bill.pdf", "Heard")

    rests(client)
    client.rewind("t", client.transcript("t")[0].seq)
    terminal.shows("[Rewound")
    terminal.enter("again", "Heard again.")
    rests(client)
    client.rewind("t", client.transcript("t")[1].seq)
    client.retry("t")
    terminal.shows('[Rewound: "Heard again."', "[Trying again]", "Heard again.")

    terminal.enter("flaky", "Waiting to call the model again at")
    terminal.send("\x1b")
    terminal.shows("[Request interrupted by user]")
    taken = [item for event in client.events("t") if event.type == "InputTaken" for item in event.data["items"]]
    assert taken[-1]["turn"] == next(item["seq"] for item in taken if item.get("message") == "flaky")
