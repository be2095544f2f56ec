"""The Shell plugin, with real commands. After each test, nothing of them may be left."""

import os
import signal
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from noeta_pg.agent import Agent, Park, tool
from noeta_pg.agent.plugins import Shell, Subagents
from noeta_pg.agent.plugins._shell._job import Job
from tests.support import until_async
from tests.support.jobs import Family
from tests.support.scripted import Scripted, call


def open_pipes():
    links = []
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            links.append(descriptor.readlink().name)
    return {link for link in links if link.startswith("pipe:")}


@pytest.fixture
async def nothing_is_left(dsn, tmp_path, monkeypatch):
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    before = open_pipes()
    yield
    await until_async(lambda: open_pipes() <= before and not list(folder.iterdir()))


@pytest.fixture
def shell(nothing_is_left, converse, tmp_path):
    async def start(*script, plugins=(), options=None, **settings):
        model = Scripted(*script)
        plugin = Shell(**{"approval": False, "cwd": tmp_path, **(options or {})})
        chat = await converse(model, plugins=[plugin, *plugins], **settings)
        chat.model = model
        return chat

    return start


def bash(command, **options):
    return call("Bash", command=command, **options)


def background(command):
    return bash(command, run_in_background=True)


def wait_for(file):
    return f"until [ -e {file} ]; do sleep 0.01; done"


async def told(chat, words):
    """All that the model has been sent as messages, once that has these words."""

    def check():
        saw = chat.model.saw[-1] if chat.model.saw else []
        messages = [text.removeprefix("[System notice]\n") for role, text in saw if role == "user"]
        return any(words in message for message in messages) and messages

    return await until_async(check)


async def test_a_command_gives_its_output_and_how_it_ended_and_leaves_nothing_running(shell, tmp_path):
    leaver = Family(tmp_path, then="echo left")
    commands = ["pwd; echo 好 >&2; cat", "echo no; exit 3", "kill -9 $$", leaver.command, "--version", "a" * 200_000]
    chat = await shell([*map(bash, commands), bash("sleep 99", timeout_seconds=0.05)], "Done.")
    await chat.turns()
    here, failed, killed, left, dashes, too_long, slow = chat.model.results
    assert (here, left) == (f"{tmp_path}\n好\n", "left\n")
    assert failed == "no\n[The command exited with status 3]"
    assert killed == "[The command was killed by signal 9]"
    assert slow == "[The command was killed after 0.05 s]"
    assert "command not found" in dashes
    assert "Argument list too long" in too_long
    assert await chat.outcomes() == ["ok", "failed", "failed", "ok", "failed", "failed", "failed"]
    await leaver.gone()


async def test_floods_keep_their_two_ends_and_binary_output_is_harmless(shell):
    flood, binary = "echo first; yes | head -c 3000000; echo last", r"printf 'a\0b\377\355\240\200c\344'"
    chat = await shell([bash(flood), bash(binary), background(binary)], "Done.", options={"max_output": 100})
    messages = await told(chat, "exited with status 0")
    flooded, decoded, _ = chat.model.results
    assert flooded == "first\n" + "y\n" * 22 + "\n[2999911 characters left out]\n\n" + "y\n" * 22 + "last\n"
    assert decoded.replace("\ufffd", "") == "abc"
    assert messages[-1].endswith(decoded)


async def test_commands_inherit_neither_the_dsn_nor_keys(shell, dsn, monkeypatch):
    for name in ("NOETA_DSN", "PGPASSWORD", "DATABASE_URL", "ANTHROPIC_API_KEY", "ANYTHING_ELSE"):
        monkeypatch.setenv(name, "hunter2")
    chat = await shell(bash("env"), "Done.", options={"env": {"MODE": "dev"}})
    await chat.turns()
    assert "hunter2" not in chat.model.results[0]
    assert {"MODE=dev", f"PATH={os.environ['PATH']}"} <= set(chat.model.results[0].splitlines())


async def test_by_default_nothing_runs_without_approval(nothing_is_left, converse, tmp_path):
    model = Scripted(call("Monitor", command="touch denied"), bash("touch allowed"), "Done.")
    chat = await converse(model, plugins=[Shell(cwd=tmp_path)])
    assert (await chat.answer("deny")).detail["arguments"]["command"] == "touch denied"
    await chat.request()
    assert not (tmp_path / "allowed").exists()
    await chat.answer("allow")
    await chat.turns()
    assert ((tmp_path / "denied").exists(), (tmp_path / "allowed").exists()) == (False, True)


async def test_a_job_is_read_bit_by_bit_and_killed_without_a_further_message(shell, tmp_path):
    job, read = Family(tmp_path, then="echo ready; touch said; wait"), call("BashOutput", job_id="job-1")
    first = [background(job.command), bash(wait_for("said")), read, read, background("true")]
    chat = await shell(
        first, [call("KillShell"), read, call("KillShell", job_id="job-9")], "Done.", options={"max_jobs": 1}
    )
    await chat.turns()
    _, _, news, no_news, refused, killed, ended, unknown = chat.model.results
    assert (news, no_news) == ("job-1 is running. Its new output:\nready\n", "job-1 is running. It has no new output.")
    assert "which is the limit" in refused
    assert (killed, ended.endswith("was stopped."), "no job 'job-9'" in unknown) == ("Killed job-1.", True, True)
    await job.gone()
    await chat.run.waiting("t")
    assert await chat.texts("user") == ["hello"]


async def test_killing_a_monitor_makes_room_for_the_very_next_call(shell):
    watch = call("Monitor", command="sleep 99")
    chat = await shell([watch, call("KillShell"), watch], "Done.", options={"max_jobs": 1})
    await chat.turns()
    assert await chat.outcomes() == ["ok"] * 3


async def test_a_stop_kills_the_foreground_command_and_a_cancel_the_jobs_too(shell, tmp_path):
    job, first, second = (Family(tmp_path, name) for name in ("job", "first", "second"))
    chat = await shell([background(job.command), bash(first.command)], bash(second.command))
    await first.started()
    await chat.stop()
    await first.gone()
    await chat.say("again")
    await second.started()
    await job.started()
    assert job.alive == job.pids

    await chat.run.cancel("t")
    await second.gone()
    await job.gone()


async def test_a_cancel_kills_an_idle_tasks_jobs_though_no_slot_is_free(shell, tmp_path):
    job, busy = Family(tmp_path), Family(tmp_path, "busy")
    first = lambda saw: background(job.command) if saw[0][1] == "hello" else bash(busy.command)  # noqa: E731
    chat = await shell(first, "Started.", worker={"concurrency": 1})
    await chat.turns()
    await chat.run.start("agent-t", "work")
    await busy.started()
    await chat.run.cancel("t")
    await job.gone()


async def test_a_tasks_end_kills_its_jobs_as_the_model_was_warned(shell, tmp_path):
    job = Family(tmp_path, then="touch up; wait")
    chat = await shell([background(job.command), bash(wait_for("up"))], "Done.", one_shot=True)
    assert await chat.run.result("t") == "Done."
    assert "final answer first, it is killed" in chat.model.results[0]
    await job.gone()


async def test_a_job_that_ends_while_a_person_is_asked_is_not_called_lost(shell, tmp_path):
    pay = tool(lambda: "paid", name="pay", approval=True)
    chat = await shell([background(f"{wait_for('go')}; exit 4"), call("pay")], "Done.", tools=[pay])
    await chat.request()
    (tmp_path / "go").touch()
    await chat.run.waiting("t")
    await chat.answer("allow")
    await chat.turns()
    assert [message.rpartition(") ")[2] for message in await told(chat, "job-1")] == ["hello", "exited with status 4."]


async def test_a_job_whose_watchdog_is_killed_dies_and_is_called_lost(shell, tmp_path):
    job = Family(tmp_path, then="sleep 0.1; touch up; wait")
    chat = await shell([background(job.command), bash(wait_for("up"))], "Started.")
    await chat.turns()
    os.kill(job.pids[0], signal.SIGKILL)
    await told(chat, "was lost")
    await job.gone()


async def test_a_command_does_not_start_once_the_lease_is_over(nothing_is_left, tmp_path):
    job = Job("touch ran", shell="/bin/sh", cwd=tmp_path, env=os.environ, max_output=100, lease_left=lambda: 0)
    assert await job.finished() == "lost"
    assert not (tmp_path / "ran").exists()


async def test_a_parent_stops_its_childs_job_through_the_inbox(shell, tmp_path):
    job, hold = Family(tmp_path), tool(lambda: Park("signal", ["go"]), name="hold", resume=lambda *_: "went")
    helper = Scripted(background(job.command), call("hold"), "Over.")
    plugins = [Subagents([Agent("helper", model=helper, tools=[hold], plugins=[Shell(approval=False)])])]

    def stop_it(saw):
        child = next(text for role, text in saw if role == "result").split()[2].rstrip(".")
        return [call("KillShell", subagent_id="stranger"), call("KillShell", subagent_id=child)]

    chat = await shell(call("Agent", prompt="serve", run_in_background=True), "Begun.", stop_it, "Ok.", plugins=plugins)
    await job.started()
    await chat.say("stop it")
    await chat.turns(2)
    assert "not a running subagent" in chat.model.results[1]
    await job.gone()
    [child] = await chat.run.logged("t", "ChildSpawned")
    await chat.run.waiting(child["child_id"])
    await chat.run.signal(child["child_id"], "go")
    await told(chat, "has ended")
    assert helper.saw[-1][-1][1].endswith("was stopped.")


async def test_only_the_task_itself_can_say_that_a_job_has_ended(shell, tmp_path):
    job = Family(tmp_path)
    chat = await shell("Hello.", background(job.command), "Started.")
    await chat.signal("JOB_ENDED", "nonsense")
    await chat.say("start")
    await chat.turns(2)
    await chat.signal("JOBS_LOST", {"jobs": [{"job_id": "job-1", "status": "lost"}]})
    await job.started()
    await chat.signal("STOP_JOB", "job-1")
    assert [message[-8:] for message in await told(chat, "was stopped")] == ["hello", "start", "stopped."]
    await job.gone()


async def test_a_monitor_sends_whole_lines_and_no_more_than_one_message_an_interval(shell, tmp_path):
    command = f"printf 'one\\ntw'; {wait_for('go')}; echo o; for i in 1 2 3; do echo $i; sleep 0.02; done; printf end"
    chat = await shell(call("Monitor", command=command), "Seen.", options={"monitor_interval": 60})
    assert (await told(chat, "Output of"))[1:] == ["Output of job-1:\none"]
    (tmp_path / "go").touch()
    [ended] = (await told(chat, "exited"))[2:]
    assert ended.endswith("Its last output:\ntwo\n1\n2\n3\nend")


async def test_a_monitor_that_floods_is_cut_short_and_then_stopped(shell):
    chat = await shell(call("Monitor", command="yes"), "Seen.", options={"monitor_interval": 0.001})
    messages = await told(chat, "was stopped")
    assert "job-1 has printed more than a monitor may." in messages
    assert max(map(len, messages)) < 4200
    assert 100_000 < sum(map(len, messages)) < 115_000


@pytest.mark.parametrize("option", ["timeout", "max_output", "max_jobs", "monitor_interval"])
def test_a_senseless_limit_is_refused_by_name(option):
    with pytest.raises(ValueError, match=option):
        Shell(**{option: 0})
