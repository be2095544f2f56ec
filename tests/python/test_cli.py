"""The commands that need no terminal, called in this process."""

import json
import socket
import subprocess
import sys
import textwrap

import pytest
from click.testing import CliRunner

from noeta_pg import Client, InvalidArgument
from noeta_pg.cli import main
from noeta_pg.cli._attaching import files_in
from tests.support import connect, psql
from tests.support.by_hand import ByHand
from tests.support.by_hand import approval as tool_approval
from tests.support.processes import NOETA_PG


@pytest.fixture
def cli(dsn, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def call(*arguments, status=0, **options):
        result = CliRunner().invoke(main, arguments, env={"NOETA_DSN": dsn}, catch_exceptions=False, **options)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    return call


@pytest.fixture
def hand_back(db):
    """Make a task, and append a patch as its worker."""

    def do(task_id, **patch):
        db.execute("select noeta.start('job', task_id => %s, queue => %s)", [task_id, task_id])
        db.execute(
            "select noeta.append(task_id, epoch, patch => %s) from noeta.claim('w', %s)", [json.dumps(patch), task_id]
        )

    return do


def approval(prompt="Pay?"):
    return {"on": "approval", "ids": ["r"], "detail": {"r": {"prompt": prompt}}}


def inbox(db):
    return [row["item"] for row in db.execute("select item from noeta.inbox order by task_id, seq")]


def test_install_twice_is_harmless_and_a_missing_schema_says_what_to_run(cli, empty_dsn):
    assert "noeta-pg install" in cli("tasks", "--dsn", empty_dsn, status=1)
    assert cli("install", "--dsn", empty_dsn, "--json")["applied"][0] == "0001_kernel"
    assert "up to date" in cli("install", "--dsn", empty_dsn)


def test_the_printed_sql_installs_the_schema(cli, postgres, empty_dsn, tmp_path):
    (tmp_path / "noeta.sql").write_text(cli("sql"))
    psql(postgres, empty_dsn, "-f", tmp_path / "noeta.sql")
    with connect(empty_dsn) as conn:
        assert conn.execute("select noeta.start('job', task_id => 't') as id").fetchone()["id"] == "t"


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ('{"n": 1}', {"n": 1}),
        ("42", 42),
        ('"42"', "42"),
        ("hello there", "hello there"),
        ("007", "007"),
        ("NaN", "NaN"),
        ("it's; drop table x", "it's; drop table x"),
    ],
)
def test_input_is_json_or_else_text(cli, client, typed, value):
    assert client.task(cli("start", "job", typed).strip()).input == value


@pytest.mark.parametrize("typed", ["{'n': 1}", "{n: 1}", "{“n”: 1}", "[1, 2,]", "'{\"n\": 1}'", "[NaN]"])
def test_broken_json_is_refused_rather_than_sent_as_text(cli, client, typed):
    assert "begins like JSON" in cli("start", "job", typed, status=2)
    assert client.tasks() == []


def test_input_can_come_from_a_file_saved_on_windows(cli, client):
    cli("start", "job", "-", "--id", "t", input='\ufeff{\r\n"né": 1\r\n}\r\n'.encode())
    assert client.task("t").input == {"né": 1}


def test_start_passes_on_its_options(cli, client):
    cli("start", "job", "--id=t", "--queue=q", "--label", "tenant=a=b", "--unattended", "--at", "2999-01-01 09:00Z")
    task = client.task("t")
    assert (task.queue, task.labels, task.unattended, task.ready_at.year) == ("q", {"tenant": "a=b"}, True, 2999)
    cli("start", "job", "--id=u", "--priority=-3", "--concurrency", "acme", "2")
    assert (client.task("u").priority, client.task("u").concurrency_key) == (-3, "acme")
    assert "its start time" in cli("tasks")
    assert "no time zone" in cli("start", "job", "--at", "2999-01-01 09:00", status=2)


def test_say_signal_and_cancel_deliver_their_items(cli, db):
    cli("start", "job", "--id", "t")
    assert cli("say", "t", "hi", "--now", "--dedupe-key", "k", "--json") == {"seq": 1}
    assert cli("say", "t", "again", "--dedupe-key", "k", "--json") == {"seq": 1}
    cli("signal", "t", "paid", '{"n": 2}')
    cli("cancel", "t", "--reason", "enough", "--turn-only")
    assert inbox(db) == [
        {"type": "Say", "message": "hi", "when": "now"},
        {"type": "External", "name": "paid", "data": {"n": 2}},
        {"type": "Cancel", "reason": "enough", "turn_only": True},
    ]


def test_the_second_to_answer_is_told_what_won(cli, db, hand_back):
    hand_back("t", wait=approval())
    assert "allow or deny" in cli("answer", "t", "r", "maybe", status=1)
    assert "no open request" in cli("answer", "t", "typo", "allow", status=1)
    assert "TASK, REQUEST" in cli("answer", "t", "allow", status=2)
    cli("answer", "t", "r", " No ", "--reason", "too much")
    assert "answered already: deny" in cli("answer", "t", "r", "allow", status=1)
    assert [(item["decision"], item["data"]) for item in inbox(db)] == [("deny", {"reason": "too much"})]


def test_yes_to_a_question_is_an_answer_and_no_decision(cli, db, hand_back):
    question = {"id": "q", "question": "Sure?", "options": [{"label": "Yes"}, {"label": "No"}]}
    hand_back("t", wait={"on": "question", "ids": ["r"], "detail": {"r": {"questions": [question]}}})
    assert "Sure? (Yes / No)" in cli("requests")
    cli("answer", "t", "r", "yes")
    assert inbox(db)[0]["answers"]["q"]["selected"] == ["Yes"]


@pytest.mark.parametrize(
    ("flags", "choice"),
    [
        ([], {"action": "retry", "data": None}),
        (["--result", "null"], {"action": "result", "data": None}),
        (["--result", "[1]"], {"action": "result", "data": [1]}),
    ],
)
def test_resume_sends_the_operators_choice(cli, db, hand_back, flags, choice):
    hand_back("t", park={"reason": "unsure", "text": "Did it pay?"})
    assert "Did it pay?" in cli("show", "t")
    cli("resume", "t", *flags, "--after-seq", "3", "--on-behalf-of", "ann")
    assert inbox(db)[0]["resume"] == choice
    for command in ["stop-turn", "cancel"]:
        cli(command, "t", "--on-behalf-of", "ann")
    assert [item["on_behalf_of"] for item in inbox(db)] == ["ann"] * 3


def test_tasks_are_listed_by_state(cli, hand_back):
    hand_back("asks", wait=approval())
    hand_back("halted", park={"reason": "unsure", "text": "?"})
    hand_back("broke", end={"outcome": "failed", "error": {"type": "KeyError", "message": "'x'"}})
    by_state = {"waiting": ["halted", "asks"], "stopped": ["halted"], "FAILED": ["broke"], "ready": []}
    for state, ids in by_state.items():
        assert [task["task_id"] for task in cli("tasks", "--status", state, "--json")] == ids
    assert "KeyError: 'x'" in cli("tasks").splitlines()[1]
    assert cli("show", "asks", "--json")["requests"][0]["detail"] == {"prompt": "Pay?"}


def test_show_and_tail_say_what_a_ready_or_stopped_task_needs(cli, client, hand_back, monkeypatch):
    client.start("refnd", task_id="typo")
    monkeypatch.setattr(Client, "watch", Client.events)  # No worker will come.
    for command in "show", "tail":
        assert "a worker that has the kind 'refnd', on the queue 'default'" in cli(command, "typo")
    hand_back("halted", park={"reason": "unsure", "text": "?"})
    assert "waits for  `noeta-pg resume`" in cli("show", "halted")
    assert "stopped, until it is resumed or cancelled" in cli("tail", "halted", "--no-follow")


def test_show_folds_our_own_frames_and_never_leaves_an_error_blank(cli, hand_back):
    ours = '  File "/venv/noeta_pg/_steps.py", line 8, in call\n    return function()\n           ^^^^^^^^^^\n'
    theirs = '  File "/srv/shop.py", line 3, in ship\n    raise KeyError\n'
    group = textwrap.indent(ours + theirs, "  | ")
    for name, frames in {"mixed": ours + ours + theirs + ours, "ours": ours, "group": group, "redacted": None}.items():
        traceback = f"Traceback:\n{frames}KeyError: sku\n" if frames else ""
        hand_back(
            name, end={"outcome": "failed", "error": {"type": "KeyError", "message": "sku", "traceback": traceback}}
        )
    shown = cli("show", "mixed")
    assert [shown.count(text) for text in ("own frames", "shop.py", "raise KeyError", "function()")] == [2, 1, 1, 0]
    assert "_steps.py" in cli("show", "mixed", "--json")["error"]["traceback"]
    assert "_steps.py" in cli("show", "ours")
    assert [text in cli("show", "group") for text in ("own frames", "raise KeyError", "function()")] == [1, 1, 0]
    assert "sku" in cli("show", "redacted").partition("TaskCreated")[0]


def test_starting_an_id_again_says_that_nothing_was_started(cli):
    assert cli("start", "job", "--id", "t") == "t\n"
    assert "Nothing was started" in cli("start", "job", "31", "--id", "t")
    assert cli("start", "job", "--id", "t", "--json") == {"task_id": "t"}


def test_a_tenants_schedule_named_without_its_tenant_asks_for_one(cli):
    cli("schedule", "digest", "job", "0 8 * * *", "--tenant", "acme")
    for command in "run-schedule", "pause-schedule", "unschedule":
        assert "add --tenant" in cli(command, "digest", status=1)
        assert cli(command, "digest", "--tenant", "zenith", status=1) == "Error: schedule digest: no such schedule\n"


def test_a_turn_that_a_bug_failed_names_the_class_of_the_error(dsn, tmp_path):
    (tmp_path / "buggy.py").write_text(
        "from noeta_pg import App\nfrom noeta_pg.agent import Agent\n"
        "app = App()\napp.add(Agent('a', model='test', instructions=lambda ctx: ctx.context['user']))"
    )
    command = [NOETA_PG, "chat", tmp_path / "buggy.py", "--dsn", dsn]
    piped = subprocess.run(command, input="Hello", capture_output=True, text=True, timeout=60)
    assert "The turn failed: KeyError: 'user'" in piped.stderr


def test_tail_prints_the_log_after_a_seq(cli, hand_back):
    hand_back("t", end={"outcome": "completed", "result": 7})
    assert cli("tail", "t", "--after", "1", "--json")["data"]["result"] == 7
    assert [line.split()[2] for line in cli("tail", "t").splitlines()] == ["TaskCreated", "TaskEnded"]


@pytest.mark.parametrize("command", [["tasks"], ["requests"], ["show", "\x1b[2J"], ["tail", "\x1b[2J", "--no-follow"]])
def test_a_tasks_text_cannot_command_the_terminal(cli, hand_back, command):
    hand_back("\x1b[2J", wait=approval("[red]x[/] :smile: \x1b]0;title\x07 \x9b1m \u202e"))
    shown = cli(*command, color=True)
    assert not set(shown) & set("\x1b\x07\x9b\u202e")
    assert command[0] == "tail" or "\\x1b[2J" in shown
    assert command[0] not in ("requests", "show") or "[red]x[/] :smile:" in shown


@pytest.mark.parametrize("command", ["show", "tail", "requests", "cancel", "resume"])
def test_an_unknown_task_is_named_in_one_line(cli, command):
    assert cli(command, "nobody", status=1) == "Error: task nobody: no such task\n"


def test_a_bad_dsn_gives_a_message_without_its_password(cli, tmp_path):
    assert "hunter2" not in cli("tasks", "--dsn", "postgres:/me:hunter2@db", status=2)
    assert "connection" in cli("tasks", "--dsn", f"host={tmp_path}", status=1)


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("", "other.py", "There is no file other.py"),
        ("", "no.such.module", "There is no module no.such.module"),
        ("", ".", "'.' is neither a file"),
        ("", "", "'' is neither a file"),
        ("x = 1", "mine.py", "has no App"),
        ("from noeta_pg import App\na, b = App(), App()", "mine.py", "mine.py:a, mine.py:b"),
        ("from noeta_pg import App\napp = App()", "mine.py:ap", "mine.py:app"),
        ("from noeta_pg import App\napp = App()", "mine.py", "no workflows"),
        ("x = 1\nimport not_installed", "mine.py", 'mine.py", line 2'),
        ("def f(:", "mine.py", "SyntaxError"),
    ],
)
def test_an_app_that_cannot_be_loaded_is_explained(cli, tmp_path, monkeypatch, source, target, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("noeta_pg.cli.worker.log_to_stderr", lambda level: None)
    (tmp_path / "mine.py").write_text(source)
    shown = cli("worker", target, status=1)
    assert message in shown
    assert "noeta_pg/" not in shown


@pytest.mark.parametrize("missing", ["noeta_pg.console._app", "uvicorn"])
def test_the_console_names_its_extra_before_it_starts_a_database(monkeypatch, missing):
    monkeypatch.setitem(sys.modules, missing, None)
    monkeypatch.delitem(sys.modules, "noeta_pg.console", raising=False)
    monkeypatch.setattr("noeta_pg.cli._database.resolve", lambda dsn: pytest.fail("it looked for a database"))
    assert "noeta-pg[console]" in CliRunner().invoke(main, ["console"]).output
    assert CliRunner().invoke(main, ["console", "--help"]).exit_code == 0


def test_a_console_whose_port_is_taken_says_so_once(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        shown = cli("console", "--port", str(port), status=1)
    assert shown == f"Error: Cannot listen on 127.0.0.1, port {port}: Address already in use. Try another --port.\n"


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("my photo.PNG", "Ann's bill.pdf", "logs.txt.gz"):
        (tmp_path / name).write_bytes(name.encode())
    (tmp_path / "empty.txt").touch()
    with (tmp_path / "huge.png").open("wb") as huge:
        huge.truncate(2**26 + 1)
    return tmp_path


def test_say_sends_files_with_or_without_words(cli, db, files):
    ByHand(db)
    cli("say", "t", "Look", "--attach", "my photo.PNG", "--attach=~/Ann's bill.pdf\r")
    cli("say", "t", "--attach", "logs.txt.gz")
    assert [[(file["name"], file["media_type"]) for file in item["attachments"]] for item in inbox(db)] == [
        [("my photo.PNG", "image/png"), ("Ann's bill.pdf", "application/pdf")],
        [("logs.txt.gz", "application/octet-stream")],
    ]
    for path, cause in {"none": "No such file", ".": "a directory", "empty.txt": "empty", "huge.png": "64 MiB"}.items():
        assert cause in cli("say", "t", "--attach", path, status=2)
    assert "MESSAGE" in cli("say", "t", status=2)


@pytest.mark.parametrize(
    "typed",
    [
        "my photo.PNG",
        " '{}/my photo.PNG' ",
        '"~/my photo.PNG"',
        "\u201cmy photo.PNG\u201d",
        "{}/my\\ photo.PNG ",
        "file://{}/my%20photo.PNG\r\n",
    ],
)
def test_a_path_is_found_as_it_is_typed_quoted_or_dragged_in(files, typed):
    assert [file.data for file in files_in(typed.format(files))] == [b"my photo.PNG"]


def test_several_files_are_dragged_in_at_once_and_a_missing_one_is_named(files):
    assert [file.name for file in files_in("Ann's bill.pdf")] == ["Ann's bill.pdf"]
    assert len(files_in("my\\ photo.PNG 'Ann'\\''s bill.pdf' ")) == 2
    for typed, missing in {"no such.png": "no such.png", "'no such.png'": "no such.png", "logs.txt.gz x": "x"}.items():
        with pytest.raises(InvalidArgument, match=f"Cannot read {missing}: No such file"):
            files_in(typed)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_conversation_is_imported_rewound_retried_and_stopped(cli, client, db, files, encoding):
    history = [{"role": "user", "text": "Café"}, {"role": "assistant", "text": "Oui."}]
    (files / "past.json").write_text(json.dumps(history, ensure_ascii=False), encoding=encoding)
    cli("start", "k", "--id", "t", "--history", "past.json")
    cli("rewind", "t", "--before-seq", str(client.transcript("t")[1].seq), "--on-behalf-of", "ann")
    assert "for ann" in cli("show", "t")
    cli("retry", "t")
    assert [(entry.role, entry.text or "") for entry in client.transcript("t")] == [("user", "Café"), ("retry", "")]
    turn = cli("say", "t", "More", "--json")["seq"]
    cli("stop-turn", "t", str(turn))
    assert inbox(db)[-1]["turn"] == turn


@pytest.mark.parametrize("text", ["", "null", '{"role": "user"}', '{"role": "user"}\n{"role": "assistant"}'])
def test_a_history_that_is_no_array_is_refused_with_an_example(cli, text):
    assert "one array of messages" in cli("start", "k", "--history", "-", input=text, status=2)


def test_an_approval_is_allowed_with_other_arguments_and_never_with_broken_ones(cli, db):
    ByHand(db).log(wait=tool_approval())
    for wrong in (
        ["deny", "--arguments", "{}"],
        ["allow", "--arguments", "null"],
        ["allow", "--arguments", "amount=3"],
    ):
        assert "--arguments goes with" in cli("answer", "t", "call-1", *wrong, status=2)
    cli("answer", "t", "call-1", "allow", "--arguments", '{"amount": 3}', "--reason", "Too much")
    assert inbox(db)[0]["data"] == {"arguments": {"amount": 3}, "reason": "Too much"}
