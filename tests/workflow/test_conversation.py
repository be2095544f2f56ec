"""What workflows, steps and handlers add to a conversation. Each wait drops the function, so a replay follows it."""

import asyncio
import contextlib
import dataclasses
import pickle
import threading

import psycopg
import pytest

from noeta_pg import (
    App,
    Attachment,
    Conversation,
    Handler,
    InvalidArgument,
    LimitExceeded,
    NoSuchTask,
    StepTimeout,
    TaskFailed,
    current_step,
)
from noeta_pg.worker import Claim
from noeta_pg.workflow import _outbox, _remarks, _replay
from tests.support import until_async
from tests.support.running import running
from tests.workflow.test_costs import appends, echo  # noqa: F401


async def said(run, task_id="t"):
    return [row.text for row in await run.transcript(task_id) if row.role in ("user", "assistant", "tool")]


async def live(run, text):
    async def check():
        return [row.text for row in await run.transcript("t") if row.role == "live"] == ([text] if text else [])

    await until_async(check)


async def tokens(run):
    return (await run.usage("t")).get("input_tokens", 0)


def deployed(function, dsn):
    app = App()
    app.workflow(function, kind="flow")
    return running(app, dsn)


async def test_a_workflow_writes_a_whole_turn_once_however_often_it_is_replayed(app, dsn, checked):
    @app.workflow
    async def flow(ctx):
        talk = ctx.conversation
        talk.add_message("Where is it?")
        talk.add_reply("Looking.", thinking="Hm.", calls=[{"call_id": "a", "name": "find", "arguments": {"n": 7}}])
        talk.record_usage("small", input_tokens=10, output_tokens=2, cost=0.5)
        await ctx.signal("go")
        talk.add_result("a", "find", "lost", outcome="failed")
        await ctx.signal("go")
        talk.end_turn("failed", error="Try later.")

    async with running(app, dsn) as run:
        await run.start(flow, task_id="t")
        for count in (1, 2):
            await run.logged("t", "Waiting", count)
            await run.signal("t", "go")
        await run.result("t")
        user, reply, result, end, _ = await run.transcript("t")
        assert await run.spent(root_id="t") == {"tokens": 12, "cost": 0.5}
    assert (user.text, user.data["origin"]) == ("Where is it?", "person")
    assert (reply.text, reply.data["thinking"]) == ("Looking.", "Hm.")
    assert reply.data["calls"] == [{"call_id": "a", "name": "find", "arguments": '{"n":7}'}]
    assert (result.text, result.data) == ("lost", {"call_id": "a", "name": "find", "outcome": "failed"})
    assert (end.role, end.text) == ("turn_end", "Try later.")
    assert checked.execute("select model, requests from noeta.model_calls").fetchall() == [
        {"model": "small", "requests": 1}
    ]


async def test_a_deploy_adds_rewords_and_removes_entries_under_a_waiting_task(dsn):
    def version(first, second, last):
        async def flow(ctx):
            async def branch():
                await ctx.signal("branch")
                for text in second:  # No operation follows these.
                    ctx.conversation.add_reply(text)

            for text in first:
                ctx.conversation.add_reply(text)
            await asyncio.gather(branch(), ctx.signal("end"))
            ctx.conversation.add_reply(last)

        return flow

    async with deployed(version(["a", "b"], ["c"], "old"), dsn) as run:
        await run.start("flow", task_id="t")
        await run.signal("t", "branch")
        await run.logged("t", "ModelReplied", 3)
    async with deployed(version(["A"], ["new", "C"], "end"), dsn) as run:
        await run.signal("t", "end")
        await run.result("t")
        assert await said(run) == ["a", "b", "c", "end"]


async def test_a_stop_for_changed_code_loses_no_entry(dsn):
    async def flow(ctx):
        ctx.conversation.add_reply(await ctx.message() * 2)

    async def misfit(ctx):
        await ctx.signal("other")

    async with deployed(flow, dsn) as run:
        await run.start("flow", task_id="t")
        await run.waiting("t")
    async with deployed(misfit, dsn) as run:
        await run.say("t", "a")
        await run.stopped("t")
    async with deployed(flow, dsn) as run:
        await run.result("t")
        assert await said(run) == ["a", "aa"]


@pytest.mark.parametrize("most", [1, 1000])
async def test_a_worker_that_forgets_all_after_every_append_logs_each_entry_once(app, dsn, checked, monkeypatch, most):
    """So every point of the log is one at which a replay takes over, with branches, restarts and refused sends."""

    @app.workflow
    async def flow(ctx, round):
        say = ctx.conversation.add_reply

        async def branch(name):
            say("same")
            await ctx.transaction(name, lambda conn: current_step().conversation.add_reply(f"in {name}"))
            say("same")
            try:
                await ctx.send("t" if name == "a" else "nobody", "ping")
                say(f"sent {name}")
            except NoSuchTask:
                say(f"refused {name}")

        say(await ctx.message() + "!")
        async with asyncio.TaskGroup() as group:
            for name in "abc":
                group.create_task(branch(name))
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(ctx.signal("never"), 0.001)
        say("over")
        if round == 0:
            await ctx.restart(1)

    def then_forget(write):
        async def forgetful(claim, *events, **patch):
            before = claim._fold.seq
            await write(claim, *events, **patch)
            if claim.held and claim._fold.seq > before:
                await append(claim, release=True)
                raise asyncio.CancelledError

        return forgetful

    append = Claim.append
    monkeypatch.setattr(_outbox, "_MAX_ENTRIES", most)
    monkeypatch.setattr(Claim, "append", then_forget(append))
    async with running(app, dsn) as run:
        await run.start(flow, 0, task_id="t")
        await run.say("t", "one")
        await run.say("t", "two")
        await run.result("t")
        each_round = [*["same"] * 6, "in a", "in b", "in c", "sent a", "refused b", "refused c", "over"]
        assert sorted(await said(run)) == sorted(["one", "one!", "two", "two!", *each_round * 2])


async def test_a_retry_repeats_no_entry_and_adds_those_of_the_new_path(app, dsn, checked):
    broken = {"step", "code"}

    def check(what):
        if what in broken:
            raise LookupError(what)

    @app.workflow
    async def flow(ctx):
        say = ctx.conversation.add_reply
        say(await ctx.message() + "!")
        try:
            await ctx.step("work", check, "step", retry_safe=True)
            say("worked")
            check("code")
        except LookupError as error:
            say(f"sorry: {error}")
            raise
        say("done")

    async with running(app, dsn) as run:
        await run.start(flow, task_id="t")
        await run.say("t", "hi")
        for mended in ("step", "code"):
            with pytest.raises(TaskFailed):
                await run.result("t")
            broken.remove(mended)
            await run.retry("t")
        await run.result("t")
        assert await said(run) == ["hi", "hi!", "sorry: step", "worked", "sorry: code", "done"]


async def test_a_fork_before_a_reply_writes_it_again_and_keeps_the_message(app, dsn, checked):
    @app.workflow
    async def flow(ctx):
        ctx.conversation.add_reply(f"{await ctx.message()} from {ctx.task_id}")

    async with running(app, dsn) as run:
        await run.start(flow, task_id="t")
        await run.say("t", "hi")
        await run.result("t")
        fork = await run.fork("t", (await run.transcript("t"))[1].seq)
        await run.result(fork)
        assert await said(run, fork) == ["hi", f"hi from {fork}"]


async def test_thousands_of_entries_and_large_ones_are_split_among_appends(app, dsn, appends):  # noqa: F811
    texts = [*map(str, range(2500)), *(letter * 1_500_000 for letter in "ab")]

    @app.workflow
    async def flow(ctx):
        for text in texts:
            ctx.conversation.add_reply(text)
        await ctx.sleep(0.001)

    async with running(app, dsn) as run:
        await run.result(await run.start(flow, task_id="t"))
        assert await said(run) == texts
    assert [types.count("ModelReplied") for types, _ in appends][:4] == [1000, 1000, 501, 1]


# Messages


async def test_a_message_joins_the_transcript_when_it_is_read_with_no_append_of_its_own(app, dsn, appends):  # noqa: F811
    @app.workflow
    async def flow(ctx):
        await ctx.signal("go")
        await ctx.transaction("save", lambda conn, text: text, await ctx.message())
        await ctx.step("echo", echo, await ctx.message())
        await ctx.signal("go")
        return await ctx.close_inbox()

    async with running(app, dsn) as run:
        await run.start(flow, task_id="t")
        await run.waiting("t")
        for text in "abc":
            await run.say("t", text)
        await run.signal("t", "go")
        await run.logged("t", "WaitStarted", 4)
        assert await said(run) == ["a", "b"]
        await run.signal("t", "go")
        assert await run.result("t") == [[None, "c"]]
        assert await said(run) == ["a", "b", "c"]
    assert not [types for types, patch in appends if set(types) == {"MessageAdded"} and not patch]


async def test_a_message_that_ends_a_wait_is_committed_with_the_transaction_that_follows(app, dsn, appends):  # noqa: F811
    @app.workflow
    async def flow(ctx):
        await ctx.transaction("save", lambda conn, text: text, await ctx.message())

    async with running(app, dsn) as run:
        await run.start(flow, task_id="t")
        await run.waiting("t")
        await run.say("t", "a")
        await run.result("t")
        assert await said(run) == ["a"]
    assert [types for types, _ in appends] == [["WaitStarted"], []]


async def test_messages_that_an_old_worker_read_join_at_the_next_wake_and_it_can_still_serve_the_task(
    app,
    dsn,
    monkeypatch,
    appends,  # noqa: F811
):
    @app.workflow
    async def flow(ctx):
        return [await ctx.message() for _ in range(3)]

    reserved = []
    monkeypatch.setattr(_replay, "RULES", 1)
    monkeypatch.setattr(Claim, "_reserve", reserved.append)
    async with running(app, dsn) as run:
        with monkeypatch.context() as old:
            old.setattr(_remarks, "read_message", lambda *_: None)
            await run.start(flow, task_id="t")
            await run.say("t", "a")
            await run.logged("t", "WaitStarted", 2)
        await run.say("t", "b")
        await run.logged("t", "WaitStarted", 3)
        await run.say("t", "c")
        assert await run.result("t") == await said(run) == ["a", "b", "c"]
    assert not reserved


async def test_a_workflow_gets_the_files_of_a_message_even_after_a_restart(app, dsn):
    def read(conn, reference):
        query = "select noeta.attachment(%s, %s)"
        return conn.execute(query, [current_step().task_id, reference["id"]]).fetchone()[0].decode()

    @app.workflow
    async def flow(ctx, has_restarted=False):
        if not has_restarted:
            await ctx.signal("go")
            await ctx.restart(True)
        text, [file] = await ctx.message(with_attachments=True)
        ctx.conversation.add_result("a", "copy", "", attachments=[file])
        return [text, await ctx.transaction("read", read, file), await ctx.message(with_attachments=True)]

    async with running(app, dsn) as run:
        await run.start(flow, task_id="t")
        await run.say("t", "see", attachments=[Attachment(b"hello", "text/plain", "a.txt")])
        await run.say("t", "bare")
        await run.signal("t", "go")
        assert await run.result("t") == ["see", "hello", ["bare", []]]
        message, result, *_ = await run.transcript("t")
    assert message.data["attachments"] == result.data["attachments"]


# Steps


@pytest.mark.parametrize("form", ["async", "sync", "async transaction", "sync transaction"])
async def test_a_failed_attempt_leaves_its_usage_and_none_of_its_entries(app, dsn, checked, form):
    spent = []  # A transaction may also be called again because its task's row was locked.

    def attempt(*_):
        step = current_step()
        step.conversation.stream("…")
        step.conversation.add_reply(f"attempt {step.attempt}")
        step.conversation.record_usage("m", input_tokens=10**step.attempt)
        spent.append(10**step.attempt)
        if step.attempt < 3:
            raise OSError

    async def attempt_async(*_):
        attempt()

    @app.workflow
    async def flow(ctx):
        ctx.conversation.add_message("before")
        run = ctx.transaction if "transaction" in form else ctx.step
        await run("ask", attempt_async if "async" in form else attempt, retries=2, backoff=0.001)
        ctx.conversation.add_reply("after")
        await ctx.sleep(0.001)

    async with running(app, dsn) as run:
        await run.result(await run.start(flow, task_id="t"))
        assert await said(run) == ["before", "attempt 3", "after"]
        assert await tokens(run) == sum(spent)


async def test_a_transaction_that_is_rolled_back_and_called_again_adds_its_entries_once(app, dsn):
    calls = []

    def save(conn):
        current_step().conversation.add_reply("saved")
        current_step().conversation.record_usage("m", input_tokens=1)
        calls.append(conn)
        if len(calls) == 1:
            raise psycopg.errors.DeadlockDetected

    @app.workflow
    async def flow(ctx):
        await ctx.transaction("save", save)

    async with running(app, dsn) as run:
        await run.result(await run.start(flow, task_id="t"))
        assert (await said(run), await tokens(run)) == (["saved"], len(calls))


@pytest.mark.parametrize("retry_safe", [True, False])
@pytest.mark.parametrize("in_thread", [True, False])
async def test_live_text_shows_from_its_first_word_and_gives_way_to_the_reply(app, dsn, retry_safe, in_thread):
    gate = threading.Event()

    def begin():
        talk = current_step().conversation
        for text, thinking in [("H", True), ("Hel", False), ("m.", True), ("lo", False)]:
            talk.stream(text, thinking=thinking)
        talk.add_reply("Hello.")

    def ask():
        begin()
        gate.wait(20)

    async def ask_async():
        begin()
        await asyncio.to_thread(gate.wait, 20)

    @app.workflow
    async def flow(ctx):
        await ctx.step("ask", ask if in_thread else ask_async, retry_safe=retry_safe)
        await ctx.signal("never")

    async with running(app, dsn) as run:
        await run.start(flow, task_id="t")
        await live(run, "Hello")
        [row] = await run.transcript("t", pending=True)
        assert row.data["thinking"] == "Hm."
        gate.set()
        await live(run, "")
        assert await said(run) == ["Hello."]


async def test_a_thread_that_outlives_its_attempt_adds_only_its_usage(app, dsn):
    second_began, first_ended, gate = threading.Event(), threading.Event(), threading.Event()

    def slow():
        talk = current_step().conversation
        second_began.wait(20)
        talk.stream("late")
        talk.add_reply("late")
        talk.record_usage("m", input_tokens=3)
        first_ended.set()

    def second():
        second_began.set()
        first_ended.wait(20)
        current_step().conversation.stream("fresh")
        gate.wait(20)

    @app.workflow
    async def flow(ctx, has_restarted=False):  # After the restart, the step has the same activity.
        if not has_restarted:
            with contextlib.suppress(StepTimeout):
                await ctx.options(timeout=0.05).step("ask", slow)
            await ctx.restart(True)
        await ctx.step("ask", second)

    async with running(app, dsn) as run:
        await run.start(flow, task_id="t")
        await live(run, "fresh")
        gate.set()
        await run.result("t")
        assert (await said(run), await tokens(run)) == ([], 3)


@pytest.mark.parametrize("ended_by", ["cancel", "shutdown", "lost claim"])
async def test_a_step_that_is_cut_off_keeps_its_usage_and_loses_its_entries_and_text(app, dsn, db, ended_by):
    attempts = []

    async def ask():
        talk = current_step().conversation
        attempts.append(talk)
        talk.add_reply(f"attempt {len(attempts)}")
        if len(attempts) == 1:
            talk.stream("half")
            talk.record_usage("m", input_tokens=1)
            try:
                await asyncio.Future()
            finally:
                talk.record_usage("m", input_tokens=10)

    @app.workflow
    async def flow(ctx):
        ctx.conversation.add_message("hi")
        await ctx.step("ask", ask, retry_safe=True)

    async with running(app, dsn, lease=1.5 if ended_by == "lost claim" else 90) as run:
        await run.start(flow, task_id="t")
        await live(run, "half")
        await until_async(lambda: tokens(run))
        if ended_by == "cancel":
            await run.cancel("t")
        elif ended_by == "lost claim":
            db.execute("update noeta._task set epoch = epoch + 1 where task_id = 't'")
        if ended_by != "shutdown":
            await run.task_once("t", lambda task: task.status == "ended")
    async with running(app, dsn) as run:
        await run.task_once("t", lambda task: task.status == "ended")
        await live(run, "")
        assert await said(run) == (["hi"] if ended_by == "cancel" else ["hi", "attempt 2"])
        assert await tokens(run) == (1 if ended_by == "lost claim" else 11)


async def test_a_result_that_cannot_be_stored_takes_the_entries_with_it(app, dsn):
    async def ask():
        current_step().conversation.add_reply("lost")
        current_step().conversation.record_usage("m", input_tokens=1)
        return "x" * 9_000_000

    @app.workflow
    async def flow(ctx):
        with pytest.raises(InvalidArgument):
            await ctx.step("ask", ask, retry_safe=True)

    async with running(app, dsn) as run:
        await run.result(await run.start(flow, task_id="t"))
        assert (await said(run), await tokens(run)) == ([], 1)


async def test_each_conversation_works_only_where_it_belongs_and_a_steps_info_stays_plain_data(app, dsn):
    @app.workflow
    async def flow(ctx):
        def step():
            with pytest.raises(RuntimeError, match="not inside a step"):
                ctx.conversation.add_reply("x")
            copy = pickle.loads(pickle.dumps(current_step()))
            assert vars(current_step()) == dataclasses.asdict(copy)
            with pytest.raises(RuntimeError, match="only a workflow's step"):
                copy.conversation.add_reply("x")

        with pytest.raises(RuntimeError, match=r"current_step\(\).conversation"):
            ctx.conversation.stream("x")
        await ctx.step("step", step)

    async with running(app, dsn) as run:
        await run.result(await run.start(flow))


# Handlers, and bad input


async def test_a_handler_streams_and_appends_the_events_itself(app, dsn):
    gate = asyncio.Event()

    class Greeter(Handler):
        kind = "greeter"

        def initial(self):
            return None

        def fold(self, state, event):
            return None

        async def step(self, state, claim):
            talk = Conversation(claim, "reply")
            talk.add_message("Hi.")
            await claim.append(*talk.take_events(), begin=[{"id": "reply"}])
            talk.stream("Hel")
            await gate.wait()
            talk.add_reply("Hello.")
            await claim.append(*talk.take_events(), finish=["reply"], end={"outcome": "completed"})

    app.add(Greeter())
    async with running(app, dsn) as run:
        await run.start("greeter", task_id="t")
        await live(run, "Hel")
        gate.set()
        await run.result("t")
        assert await said(run) == ["Hi.", "Hello."]


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda talk: talk.add_message(None), "a message must be a string"),
        (lambda talk: talk.add_message("x", origin="me"), "origin must be one of"),
        (lambda talk: talk.add_message("x", attachments=[Attachment(b"x", "a/b")]), "references that attach returns"),
        (lambda talk: talk.add_message("x", attachments=[{"id": "a"}]), "media_type"),
        (lambda talk: talk.add_reply("x", thinking=True), "thinking must be a string"),
        (lambda talk: talk.add_reply(calls={"call_id": "a", "name": "f"}), "list of dicts"),
        (lambda talk: talk.add_reply(calls=[{"id": "a", "name": "f"}]), "but no id"),
        (lambda talk: talk.add_reply(calls=[{"name": "f"}]), "call_id"),
        (lambda talk: talk.add_reply(calls=[{"call_id": "a", "name": "f", "arguments": {"x": {1}}}]), "as JSON"),
        (lambda talk: talk.add_reply("é" * 4_200_000), "over the limit of 8 MiB"),
        (lambda talk: talk.add_result("a", "f", {"x": 1}), "a result must be a string"),
        (lambda talk: talk.add_result("a", "f", "", outcome="fine"), "outcome must be one of"),
        (lambda talk: talk.end_turn(error="x"), "needs the outcome"),
        (lambda talk: talk.record_usage("m", input_tokens=-1), "input_tokens"),
        (lambda talk: talk.record_usage("m", output_tokens=None), "output_tokens"),
        (lambda talk: talk.record_usage("m", cost=float("nan")), "cost"),
        (lambda talk: talk.stream(b"x"), "live text must be a string"),
    ],
)
def test_bad_input_raises_at_the_call_and_adds_nothing(write, cause):
    talk = Conversation()
    with pytest.raises((InvalidArgument, LimitExceeded), match=cause):
        write(talk)
    assert talk.take_events() == []
