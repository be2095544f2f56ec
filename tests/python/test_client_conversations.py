"""Following a conversation, and sending files to it."""

from datetime import UTC, datetime, timedelta
from itertools import islice

import pytest

from noeta_pg import AsyncClient, Attachment, Client, InvalidArgument, NoSuchTask, TaskEnded, WaitTimeout
from noeta_pg.client import _following, _sync
from tests.support.by_hand import ByHand, approval, ended, finished, replied, said

REPLY = [{"id": "reply"}]
FILE = Attachment(bytes(range(256)), "Image/PNG", "dot.png")


@pytest.fixture
def client(dsn, monkeypatch):
    monkeypatch.setattr(_following, "POLL_SECONDS", 0.02)
    with Client(dsn) as client:
        yield client


@pytest.fixture
def chat(db):
    return ByHand(db)


def told(events, count=None):
    return [
        (event.type, event.data["outcome"] if event.type == "end" else event.text) for event in islice(events, count)
    ]


def whole(message, reply):
    return [("message", message), ("text", reply), ("end", "answered")]


def test_a_turn_is_given_whole_by_its_name_however_long_ago_it_ended(client, db):
    chat = ByHand(db, input="first")
    chat.log(said(0), replied("One."), ended())
    names = [chat.turn(f"ask {n}", f"reply {n}") for n in range(30)]
    assert told(client.watch_turn("t", 0)) == whole("first", "One.")
    for n, name in enumerate(names):
        assert told(client.watch_turn("t", name)) == whole(f"ask {n}", f"reply {n}")
    assert told(client.watch_turn("t")) == whole("ask 29", "reply 29")


def test_the_inputs_turn_is_the_first_of_a_workflow_that_writes_its_own_messages(client, db):
    chat = ByHand(db, input={"question": "Why?"})
    chat.log(begin=REPLY)
    chat.stream("Be")
    early = client.watch_turn("t", timeout=20)
    assert told(early, 1) == [("text", "Be")]
    chat.log(replied("Because."), ended(), finish=["reply"])
    assert told(early) == [("text", "cause."), ("end", "answered")]
    chat.log(("MessageAdded", {"text": "And?"}), replied("No more."), ended())
    assert told(client.watch_turn("t", timeout=20)) == whole("And?", "No more.")
    assert told(client.watch_turn("t", 0, timeout=20)) == [("text", "Because."), ("end", "answered")]


def test_the_inputs_turn_comes_after_a_history_and_can_be_forgotten(client, db):
    history = [{"role": "user", "text": "Hi"}, {"role": "assistant", "text": "Hello."}]
    chat = ByHand(db, client.start("k", "Next", "t", "t", history=history))
    with pytest.raises(WaitTimeout):
        next(client.watch_turn("t", timeout=0))
    seq = chat.log(said(0), replied("Yes."), ended()) - 2
    assert told(client.watch_turn("t", 0)) == whole("Next", "Yes.")
    client.rewind("t", seq)
    chat.turn("Other", "No.")
    assert told(client.watch_turn("t", 0)) == [("end", "forgotten")]


async def test_the_async_client_gives_the_same_turn(dsn, chat):
    name = chat.turn("hi", "Hello.")
    async with AsyncClient(dsn) as client:
        assert told([event async for event in client.watch_turn("t", name)]) == whole("hi", "Hello.")


def test_a_turn_streams_as_deltas_and_a_late_reader_gets_what_it_missed(client, chat):
    name = chat.say("hi")
    early = client.watch_turn("t", timeout=20)
    chat.log(said(name), begin=REPLY)
    chat.stream("Hm", thinking=True)
    chat.stream("Hel")
    assert told(early, 3) == [("message", "hi"), ("thinking", "Hm"), ("text", "Hel")]
    chat.stream("lo")
    assert told(early, 1) == [("text", "lo")]
    late = client.watch_turn("t", name, timeout=20)
    assert told(late, 3)[-1] == ("text", "Hello")
    chat.log(replied("Hello.", thinking="Hm"), ended(), finish=["reply"])
    assert told(early) == told(late) == [("text", "."), ("end", "answered")]


def test_text_that_was_lost_is_discarded_and_a_retry_wait_is_told(client, chat):
    chat.log(said(chat.say("hi")), begin=REPLY)
    chat.stream("Wrong")
    events = client.watch_turn("t", timeout=20)
    assert told(events, 2)[-1] == ("text", "Wrong")
    later = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    chat.log(("ModelFailed", {"error": {}, "usage": {}, "retry_at": later}), finish=["reply"])
    assert told(events, 2) == [("discard", "Wrong"), ("retry_wait", "")]
    chat.log(replied("Right."), ended())
    assert told(events) == [("text", "Right."), ("end", "answered")]


def test_a_watch_ends_at_a_request_and_goes_on_after_the_answer(client, chat):
    name = chat.say("pay")
    chat.log(said(name), replied("I will.", "call-1"), wait=approval())
    first = list(client.watch_turn("t", name))
    assert told(first) == [("message", "pay"), ("text", "I will."), ("call", "pay"), ("request", "Pay?")]
    client.answer("t", first[-1].data["request_id"], "allow")
    chat.log(finished("call-1"), replied("Done."), ended())
    rest = [("result", "paid"), ("text", "Done."), ("end", "answered")]
    assert told(client.watch_turn("t", name, after_seq=first[-1].seq)) == rest
    assert told(client.watch_turn("t", name)) == told(first)[:-1] + rest


def test_a_queued_turn_has_none_of_the_one_before_but_a_message_that_joins_has_all(client, chat):
    chat.log(said(chat.say("one")), replied("First", "call-1"), begin=REPLY)
    chat.stream("Still")
    queued, joining = chat.say("two"), chat.say("and", "now")
    behind, within = client.watch_turn("t", queued, timeout=20), client.watch_turn("t", joining, timeout=20)
    assert told(behind, 2) == told(within, 2) == [("queued", "two"), ("queued", "and")]
    added = ("MessageAdded", {"inbox_seq": joining, "queued_from": queued})
    chat.log(
        finished("call-1"), added, replied("Last"), ended(), said(queued), replied("Two."), ended(), finish=["reply"]
    )
    assert told(behind) == whole("two", "Two.")
    assert [text for _, text in told(within)] == ["one", "First", "pay", "paid", "and", "Last", "answered"]


def test_a_turn_that_was_retried_ends_as_its_last_attempt_did(client, chat):
    name = chat.say("hi")
    chat.log(said(name), ended("failed"), wait={"on": "input"})
    assert told(client.watch_turn("t", name))[-1] == ("end", "failed")
    client.retry("t")
    with pytest.raises(WaitTimeout, match="has not ended its turn"):
        list(client.watch_turn("t", name, timeout=0))
    chat.log(replied("Hello."), ended())
    assert told(client.watch_turn("t", name)) == told(client.watch_turn("t")) == whole("hi", "Hello.")


@pytest.mark.parametrize("resumes", [False, True])
def test_a_regenerated_reply_takes_the_place_of_the_one_that_was_read(client, chat, resumes):
    name = chat.say("hi")
    seq = chat.log(said(name), replied("Old", "call-1"))
    events = client.watch_turn("t", name, timeout=20)
    *_, last = islice(events, 3)
    client.rewind("t", seq)
    client.retry("t")
    chat.log(replied("New."), ended())
    events = client.watch_turn("t", name, after_seq=last.seq) if resumes else events
    assert told(events) == [("rewind", ""), *whole("hi", "New.")]


def test_a_turn_that_a_rewind_cut_or_forgot_ends_and_is_no_part_of_the_next(client, chat):
    cut = chat.say("one")
    seq = chat.log(said(cut), replied("Old"), ended()) - 1
    forgotten = chat.turn("two", "Two.")
    client.rewind("t", seq)
    for _ in ("at rest", "after another turn"):
        assert told(client.watch_turn("t", cut, timeout=20)) == [("message", "one"), ("end", "forgotten")]
        assert told(client.watch_turn("t", forgotten, timeout=20)) == [("end", "forgotten")]
        assert told(client.watch_turn("t", chat.turn("three", "Three."))) == whole("three", "Three.")


def test_a_turn_ends_with_its_task_and_one_that_never_was_is_refused(client, chat):
    chat.log(said(chat.say("one")))
    never_read = chat.say("two")
    chat.log(end={"outcome": "failed", "error": {"message": "broken"}})
    assert told(client.watch_turn("t")) == [("message", "one"), ("end", "failed")]
    assert told(client.watch_turn("t", never_read)) == [("end", "failed")]
    for name in (0, 9):
        with pytest.raises(InvalidArgument, match=f"no turn {name}"):
            next(client.watch_turn("t", name))
    with pytest.raises(NoSuchTask):
        next(client.watch_turn("nobody"))


@pytest.mark.parametrize("calls", [196, 197, 198, 199, 450])
def test_a_retried_turn_is_whole_wherever_its_pages_break(client, chat, calls):
    name = chat.say("hi")
    chat.log(said(name), *[finished(f"call-{n}") for n in range(calls)], ended("failed"), wait={"on": "input"})
    client.retry("t")
    chat.log(replied("Hello."), ended())
    expected = whole("hi", "Hello.")
    assert told(client.watch_turn("t", name)) == [expected[0], *[("result", "paid")] * calls, *expected[1:]]


def test_watching_a_turn_reads_no_more_rows_in_a_long_conversation(client, chat, monkeypatch):
    fetch, fetched = _sync._fetch, []

    def counting(*arguments):
        fetched.extend(rows := fetch(*arguments))
        return rows

    monkeypatch.setattr(_sync, "_fetch", counting)
    counts = []
    for _ in range(2):
        chat.log(*[("MessageAdded", {"text": "old"}), replied("Old."), ended()] * 100)
        fetched.clear()
        assert told(client.watch_turn("t", chat.turn("hi", "Hello."))) == whole("hi", "Hello.")
        counts.append(len(fetched))
    assert counts[0] == counts[1] < 50


def test_a_transcripts_watcher_hears_of_thinking_queued_messages_and_requests(client, chat):
    def shows(key):
        return next(entry.data[key] for entry in entries if entry.role == "live" and entry.data[key])

    chat.log(said(chat.say("hi")), begin=REPLY)
    entries = client.watch_transcript("t")
    chat.stream("Hm", thinking=True)
    assert shows("thinking") == "Hm"
    chat.say("more")
    assert shows("queued")[0]["text"] == "more"
    chat.log(finish=["reply"], children=[{"task_id": "child", "kind": "k", "queue": "child"}])
    ByHand(chat._db, "child").log(wait=approval())
    assert shows("requests")[0]["task_id"] == "child"
    assert told(client.watch_turn("t"))[-1] == ("request", "Pay?")


def test_a_long_transcript_is_watched_whole_with_no_live_entry_when_nothing_is_pending(client, chat):
    chat.log(*[("MessageAdded", {"text": "old"}), replied("Old."), ended()] * 150, end={"outcome": "completed"})
    entries = client.transcript("t")
    assert list(client.watch_transcript("t")) == entries
    assert client.transcript("t", entries[2].seq, limit=2) == entries[3:5]
    assert client.transcript("t", before_seq=entries[9].seq, last=2) == entries[7:9]


def test_a_transcripts_watcher_is_told_what_a_rewind_forgot(client, chat):
    chat.turn("one", "One.")
    entries = client.watch_transcript("t")
    _, reply, _ = islice(entries, 3)
    client.rewind("t", reply.seq)
    assert [(entry.role, entry.data["before_seq"]) for entry in islice(entries, 1)] == [("rewind", reply.seq)]


def test_a_transcript_is_a_history_to_start_from(client, chat):
    chat.log(said(chat.say("pay")), replied("", "call-1"), finished("call-1"), replied("Done."), ended())
    entries = client.transcript("t")
    copied = client.transcript(client.start("k", history=entries))
    assert [(entry.role, entry.text) for entry in copied] == [(entry.role, entry.text) for entry in entries]
    with pytest.raises(InvalidArgument, match="list of messages"):
        client.start("k", history="hello")


def test_files_go_with_a_message_as_bytes_or_by_reference(client, chat):
    reference = client.attach("t", Attachment(b"text", "text/plain"))
    client.say("t", "", attachments=[FILE, reference])
    [queued] = client.transcript("t", pending=True)[-1].data["queued"]
    assert [file["media_type"] for file in queued["attachments"]] == ["image/png", "text/plain"]
    assert [client.attachment("t", file["id"]) for file in queued["attachments"]] == [FILE.data, b"text"]
    for wrong in (FILE, [b"bytes"], "dot.png"):
        with pytest.raises(InvalidArgument, match="Attachment"):
            client.say("t", "look", attachments=wrong)


def test_a_message_with_files_is_refused_repeated_or_dropped_as_any_other(client, chat):
    first = client.say("t", "look", dedupe_key="once", attachments=[FILE])
    chat.log(end={"outcome": "completed"})
    assert client.say("t", "look", dedupe_key="once", attachments=[FILE]) == first
    for task_id, refusal in {"t": TaskEnded, "nobody": NoSuchTask}.items():
        assert client.say(task_id, "look", missing_ok=True, attachments=[FILE]) is None
        with pytest.raises(refusal):
            client.say(task_id, "look", attachments=[FILE])


def test_spent_adds_up_a_trees_calls(client, chat):
    chat.log(("UsageRecorded", {"usage": {"input_tokens": 3, "output_tokens": 4}, "cost": 0.5}))
    assert client.spent(root_id="t") == {"tokens": 7, "cost": 0.5}
    assert client.spent(root_id="t", since=datetime.now(UTC) + timedelta(days=2))["tokens"] == 0
    with pytest.raises(InvalidArgument, match="time zone"):
        client.spent(tenant="acme", since=datetime(2027, 1, 1))  # noqa: DTZ001
