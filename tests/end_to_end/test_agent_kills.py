"""A real worker, killed while one conversation is in the middle of a reply and another in the middle of an effect."""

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
