"""What people type, paste or read from a file gives what clean input gives, or an error that names the cause."""

import json
import sys
import unicodedata

import pytest
from click.testing import CliRunner
from fastapi.testclient import TestClient

from noeta_pg import InvalidArgument, NoSuchTask
from noeta_pg.cli import main
from noeta_pg.console import create_app
from noeta_pg.errors import NoSuchRequest


@pytest.fixture
def waiting(client, db):
    def waiting(wait, task_id=None):
        task_id = client.start("job", None, task_id)
        patch = json.dumps({"wait": wait})
        db.execute("select noeta.append(task_id, epoch, patch => %s) from noeta.claim('w')", [patch])
        return task_id

    return waiting


@pytest.fixture
def answered(client, db, waiting):
    def answered(labels, multi, typed):
        options = [{"label": label} for label in labels]
        question = {"id": "q", "question": "?", "options": options, "multiSelect": multi}
        task_id = waiting({"on": "question", "ids": ["r"], "detail": {"r": {"questions": [question]}}})
        try:
            client.answer(task_id, "r", data={"answers": {"q": typed}})
            answer = db.execute("select item from noeta.inbox where task_id = %s", [task_id]).fetchone()["item"]
        finally:
            db.execute("select noeta.append(task_id, epoch, patch => %s) from noeta.claim('w')", [_END])
        return answer["answers"]["q"]["selected"] or answer["answers"]["q"]["other"]

    return answered


_END = json.dumps({"end": {"outcome": "completed"}})
PLACES = ["eu", "us", "Zürich", "Paris, France", "Straße", "Αθήνας", "Москва", "Diyarbakır", "Łódź", "R; S"]


def test_an_option_is_selected_whatever_its_case_composition_or_padding(answered):
    for label in PLACES:
        for typed in (label.upper(), unicodedata.normalize("NFD", label), f"\ufeff {label.lower()}\xa0\r\n"):
            assert answered(PLACES, False, typed) == [label]
    assert answered(PLACES, False, {"selected": ["ZU\u0308RICH"]}) == ["Zürich"]
    assert answered(["Maße", "Masse"], False, "maße") == ["Maße"]
    assert answered(["us", "US"], False, "US ") == ["US"]


def test_a_multiple_choice_takes_a_list_even_of_labels_with_commas(answered):
    for typed, selected in {
        "eu, us": ["eu", "us"],
        "US,eu,us,": ["us", "eu"],
        "eu\r\nZÜRICH\r\n": ["eu", "Zürich"],
        "us; paris,france , eu": ["us", "Paris, France", "eu"],
        "r; s, eu": ["R; S", "eu"],
    }.items():
        assert answered(PLACES, True, typed) == selected
    assert answered(["a", "b", "a, b"], True, "a, b") == ["a, b"]


def test_own_words_stay_as_they_were_typed(answered):
    for multi, typed in [(True, "eu, but not yet"), (True, "Paris"), (True, ","), (False, "eu, us"), (False, "Zurich")]:
        assert answered(PLACES, multi, typed) == typed
    assert answered([], True, "a, b") == "a, b"


def test_an_answer_that_could_mean_two_things_is_refused_with_both(answered):
    with pytest.raises(InvalidArgument, match=r'could mean .*"a, b".* since an option has a comma'):
        answered(["a", "b", "c", "a, b"], True, "a, b, c")
    with pytest.raises(InvalidArgument, match=r'could mean any of \["(us", "US|US", "us)"\]'):
        answered(["us", "US"], False, "Us")


def test_the_kernel_folds_the_case_of_every_letter_that_unicode_14_does(db):
    letters = [
        each for each in map(chr, range(sys.maxunicode)) if each.casefold() != each and len(each.casefold()) == 1
    ]
    rows = db.execute(
        "select a from unnest(%s::text[], %s::text[]) pair (a, b) where noeta._casefold(a) <> noeta._casefold(b)",
        [letters, [letter.casefold() for letter in letters]],
    ).fetchall()
    assert len(rows) <= (0 if unicodedata.unidata_version == "14.0.0" else 100), rows


def test_a_signal_with_a_padded_name_is_refused_unless_that_is_its_name(client, waiting):
    task_id = waiting({"on": "any", "of": [{"on": "signal", "ids": ["paid", "odd\n"]}]})
    for name in ("paid\r", " paid", "\ufeffpaid", "later\r"):
        with pytest.raises(InvalidArgument, match="unseen character at one end"):
            client.signal(task_id, name)
    assert [client.signal(task_id, name) for name in ("later ", "payé", "odd\n")] == [1, 2, 3]


def test_the_client_points_out_the_padding_of_an_id(client, waiting, caplog):
    waiting({"on": "approval", "ids": ["r"]}, "t")
    for call in (
        lambda: client.task("t\r"),
        lambda: client.say("t\r", "Hi"),
        lambda: client.answer("t", "r ", "allow"),
    ):
        with pytest.raises((NoSuchTask, NoSuchRequest), match=r"'(t\\r|r )' has a space, a line break"):
            call()
    client.start("job", queue="default\r")
    assert r"'default\r' has a space, a line break" in caplog.text


def test_the_command_line_drops_padding_and_a_byte_order_mark(dsn, db, client, waiting):
    def run(*arguments):
        result = CliRunner().invoke(main, [*arguments, "--dsn", dsn])
        assert result.exit_code == 0, result.output

    waiting({"on": "approval", "ids": ["r"]}, "t")
    waiting({"on": "signal", "ids": ["odd "]}, "t ")
    run("answer", "\ufefft\r", "r\r", "allow\r")
    run("signal", "t\r", "paid\r", "--dedupe-key", "k\r")
    run("signal", "t", "paid", "--dedupe-key", "k")
    run("signal", "t ", "odd ")
    sent = db.execute("select task_id, item ->> 'name' as name from noeta.inbox order by task_id, seq").fetchall()
    assert [tuple(row.values()) for row in sent] == [("t", None), ("t", "paid"), ("t ", "odd ")]

    run("start", "job\r", '\ufeff{"n": 7}\r', "--id", " new\r", "--queue", "q\r")
    task = client.task("new")
    assert (task.kind, task.queue, task.input) == ("job", "q", {"n": 7})


def test_the_api_reads_json_behind_a_byte_order_mark(dsn, client):
    with TestClient(create_app(dsn, token=None)) as http:
        body = '{"kind": "job", "task_id": "t", "input": "é"}'.encode("utf-8-sig")
        assert http.post("/api/tasks", content=body, headers={"Content-Type": "application/json"}).is_success
    assert client.task("t").input == "é"


def test_prune_reads_short_units_and_names_an_unknown_one(dsn, db, client):
    for days in (170, 190):
        task_id = client.start("job")
        db.execute("select noeta.append(task_id, epoch, patch => %s) from noeta.claim('w')", [_END])
        db.execute(
            "update noeta._task set ended_at = now() - make_interval(days => %s) where task_id = %s", [days, task_id]
        )

    def prune(age):
        return CliRunner().invoke(main, ["prune", "--older-than", age, "--dsn", dsn]).output

    assert "unknown or repeated unit" in prune("6 moons")
    assert [prune(age) for age in ("1y2MO", "6mo\r", "24wks")] == ["Deleted 0 tasks.\n", *["Deleted 1 task.\n"] * 2]
