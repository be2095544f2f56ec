"""0.1.0's real workers write the logs of tests/upgrades/stories.py, and others finish them."""

import pytest

from noeta_pg import schema
from tests.support import connect
from tests.support.releases import TODAY, first_release
from tests.upgrades import stories
from tests.upgrades.stories import HANG, STORIES
from tests.upgrades.telling import ending, send, until_at_rest

#: Each task's kind, and how many of its rounds come before the upgrade.
TASKS = {f"{kind} {cut}": (kind, cut) for kind, story in STORIES.items() for cut in range(1, len(story.rounds) + 1)}
ROUNDS = range(max(len(story.rounds) for story in STORIES.values()))


def play(db, before_upgrade):
    for number in ROUNDS:
        for task_id, (kind, cut) in TASKS.items():
            if number < len(STORIES[kind].rounds) and (number < cut) == before_upgrade:
                send(db, task_id, kind, number)
        until_at_rest(db, hanging=before_upgrade)


@pytest.mark.parametrize("finisher", ["0.1.0 alone", "0.1.0 on today's schema", "today"])
def test_what_the_first_release_began_ends_as_it_would_have(empty_dsn, tmp_path, finisher):
    """With "0.1.0 alone", nothing of today's takes part: that checks the stories themselves."""
    old = first_release(tmp_path)
    old.run("-m", "noeta_pg", "install", "--dsn", empty_dsn)
    with connect(empty_dsn) as db:
        (tmp_path / HANG).touch()
        with old.workers(stories.__file__, empty_dsn, tmp_path, grace=0) as workers:
            worker = workers.start()
            play(db, before_upgrade=True)
            if finisher != "0.1.0 alone":
                schema.install(empty_dsn)
            worker.terminate()
            worker.wait()
        (tmp_path / HANG).unlink()

        with (TODAY if finisher == "today" else old).workers(stories.__file__, empty_dsn, tmp_path) as workers:
            workers.start()
            play(db, before_upgrade=False)
        wrong = [
            f"{task_id}: {ended!r}, and not {STORIES[kind].ends!r}"
            for task_id, (kind, _) in TASKS.items()
            if (ended := ending(db, task_id)) != STORIES[kind].ends
        ]
        assert not wrong, "\n".join(wrong)
        assert db.execute("select * from noeta.check()").fetchall() == []
