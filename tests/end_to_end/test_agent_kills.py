"""A real worker, killed while conversations are in the middle of a reply, or of their effects."""

import threading
from pathlib import Path

from noeta_pg import Client
from tests.support import until
from tests.support.processes import Workers
from tests.support.screen import Screen


def test_a_kill_leaves_a_reader_one_copy_of_the_reply_and_never_repeats_an_effect(dsn, db, tmp_path):
    payments, story, payer = tmp_path / "payments", Screen(), Screen()
    with Workers(Path(__file__).with_name("killable_agent.py"), dsn, tmp_path) as workers, Client(dsn) as client:
        first = workers.start(lease=2, poll=0.1)

        def read(task_id, screen):
            for entry in client.watch_transcript(task_id):
                screen.show(entry)
                if screen.turns:
                    return

        for task_id, screen in {"story": story, "pay": payer}.items():
            client.start("teller", task_id, task_id)
            threading.Thread(target=read, args=(task_id, screen), daemon=True).start()
        told = []
        turn = threading.Thread(target=lambda: [told.append(e) for e in client.watch_turn("story", 0)], daemon=True)
        turn.start()
        until(lambda: len(told) > 1, timeout=60)
        until(lambda: story.text == "Once upon " and payments.exists() and payments.read_text(), timeout=60)
        first.sigkill()
        (tmp_path / "go").touch()
        workers.start(lease=60, poll=0.1)

        until(lambda: story.turns, timeout=60)
        assert story.text == "Once upon a time."
        turn.join(60)
        reply = ""
        for event in told:
            reply = reply.removesuffix(event.text) if event.type == "discard" else reply
            reply += event.text if event.type == "text" else ""
        assert (reply, told[-1].type) == (story.text, "end")
        assert [event.type for event in client.events("story")].count("ModelCalled") > 1

        until(lambda: client.task("pay").stopped)
        assert "Interrupted during pay" in client.task("pay").notice
        *_, stop = client.watch_turn("pay")
        client.say("pay", "did it go through?")
        assert [stop.type, list(client.watch_turn("pay", 0, after_seq=stop.seq))[-1].type] == ["stopped", "end"]
        until(lambda: payer.turns)
        assert "outcome is unknown" in payer.text
        assert payments.read_text() == f"{first.pid}\n"

        db.execute("select noeta.sweep()")
        until(lambda: not db.execute("select from noeta._chunk").rowcount)


def test_a_kill_with_several_effects_in_flight_leaves_each_one_result_however_the_task_is_resumed(dsn, tmp_path):
    # What is done about it, the outcomes of the three calls, and what has been sent in the end.
    ways = {
        "say": ([], ["ok", "unknown", "unknown"], "abc"),
        "stop": ([], ["ok", "interrupted", "interrupted"], "abc"),
        "retry": ([("retry", None)], ["ok", "ok", "ok"], "abcbc"),
        "results": ([("result", "call-2"), ("result", "call-3")], ["ok", "ok", "ok"], "abc"),
        "each": ([("retry", "call-3"), ("result", "call-2")], ["ok", "ok", "ok"], "abcc"),
        "retry-and-say": ([("retry", "call-2")], ["ok", "ok", "unknown"], "abcb"),
    }
    with Workers(Path(__file__).with_name("killable_agent.py"), dsn, tmp_path) as workers, Client(dsn) as client:

        def logged(task_id, type):
            return [event.data for event in client.events(task_id) if event.type == type]

        def sent(task_id):
            return (tmp_path / f"{task_id}.sent").read_text()

        def is_stopped(task_id):
            return (task := client.task(task_id)).stopped and task.status == "waiting"

        first = workers.start(lease=3, poll=0.1)
        for task_id in ways:
            client.start("mailer", "go", task_id)
        until(lambda: all(logged(task_id, "ToolFinished") and sent(task_id) == "abc" for task_id in ways), timeout=60)
        first.sigkill()
        (tmp_path / "go").touch()
        workers.start(lease=60, poll=0.1)
        until(lambda: all(map(is_stopped, ways)), timeout=60)

        for task_id, (resumes, outcomes, effects) in ways.items():
            assert [activity["id"] for activity in client.task(task_id).in_doubt] == ["call-2", "call-3"]
            for action, activity in resumes:
                until(lambda task_id=task_id: is_stopped(task_id))
                client.resume(task_id, action, "by hand" if action == "result" else None, activity=activity)
            if task_id.endswith("say"):
                until(lambda task_id=task_id: is_stopped(task_id))
                client.say(task_id, "go on")
            elif task_id == "stop":
                client.stop_turn(task_id)

            until(lambda task_id=task_id: logged(task_id, "TurnEnded"))
            results = sorted((result["call_id"], result["outcome"]) for result in logged(task_id, "ToolFinished"))
            assert results == list(zip(["call-1", "call-2", "call-3"], outcomes, strict=True)), task_id
            assert sent(task_id) == effects, task_id
