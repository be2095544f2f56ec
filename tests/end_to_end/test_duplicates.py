"""examples/duplicates.py moves only true copies, and loses nothing."""

import json
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest

from examples import duplicates
from noeta_pg import TaskFailed
from tests.support.running import running


@pytest.fixture
async def run(dsn, monkeypatch):
    monkeypatch.setattr(duplicates, "COOLING_OFF", timedelta(0))
    async with running(duplicates.app, dsn) as run:
        yield run


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def read(root):
    return {str(path.relative_to(root)): path.read_text() for path in root.rglob("*") if path.is_file()}


async def ask(run, root):
    await run.start("quarantine_duplicates", str(root), "t")
    [request] = await run.requests("t")
    return request


async def test_copies_move_to_quarantine_with_a_manifest_and_the_shortest_path_stays(run, tmp_path):
    kept = {"a.txt": "same", "x/a.txt": "else", "y/é.txt": "pair"}
    copies = {"x/deep/b.txt": "same", "y/é (1).txt": "pair"}
    write(tmp_path, kept | copies)
    request = await ask(run, tmp_path)
    assert request.detail["prompt"].startswith("2 of 5 files")
    await run.answer("t", request.request_id, "allow")

    manifest = Path((await run.result("t"))["manifest"])
    assert read(manifest.with_name("files")) == copies
    assert {name: text for name, text in read(tmp_path).items() if not name.startswith(".")} == kept
    assert {entry["file"]: entry["same_as"] for entry in json.loads(manifest.read_text())} == {
        "x/deep/b.txt": "a.txt",
        "y/é (1).txt": "y/é.txt",
    }


async def test_links_hidden_files_and_empty_files_are_not_duplicates(run, tmp_path):
    write(tmp_path, {"x/a": "same", ".git/a": "same", "x/.a": "same", "empty": "", "x/empty": "", "y/b": "other"})
    (tmp_path / "l").symlink_to("x/a")
    (tmp_path / "d").symlink_to("x")
    (tmp_path / "y/d").symlink_to("../x")
    await run.start("quarantine_duplicates", str(tmp_path), "t")
    assert await run.result("t") == {"duplicates": 0, "moved": 0}


async def test_a_copy_stays_if_either_file_changed_while_the_task_waited(run, tmp_path):
    write(tmp_path, {"a": "1", "a copy": "1", "b": "2", "b copy": "2", "c": "3", "c copy": "3"})
    request = await ask(run, tmp_path)
    write(tmp_path, {"a copy": "9"})
    (tmp_path / "b").unlink()
    await run.answer("t", request.request_id, "allow")

    assert (await run.result("t"))["moved"] == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == [".quarantine", "a", "a copy", "b copy", "c"]


async def test_a_cancel_while_cooling_off_moves_nothing(run, tmp_path, monkeypatch):
    monkeypatch.setattr(duplicates, "COOLING_OFF", timedelta(days=3))
    write(tmp_path, files := {"a": "1", "a copy": "1"})
    await run.answer("t", (await ask(run, tmp_path)).request_id, "allow")
    await run.task_once("t", lambda task: task.wait and task.wait["on"] == "timer")
    await run.cancel("t")

    with pytest.raises(TaskFailed, match="cancelled"):
        await run.result("t")
    assert read(tmp_path) == files


async def test_a_missing_folder_fails_the_task_by_name(run, tmp_path):
    await run.start("quarantine_duplicates", str(tmp_path / "nowhere"), "t")
    with pytest.raises(TaskFailed, match=r"No such file.*nowhere"):
        await run.result("t")


def test_a_move_that_was_cut_short_carries_on_where_it_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(duplicates, "current_step", lambda: SimpleNamespace(idempotency_key="one-step"))
    write(tmp_path, {"a": "1", "b": "1", "c": "1"})
    duplicates.move(str(tmp_path), {"b": "a"})
    assert duplicates.move(str(tmp_path), {"b": "a", "c": "a"})["moved"] == 2
    assert read(tmp_path / ".quarantine/one-step/files") == {"b": "1", "c": "1"}
