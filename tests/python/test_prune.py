"""Pruning beside other transactions, and from the command line. tests/sql/prune.sql has its rules."""

import asyncio
import json

from click.testing import CliRunner

from noeta_pg import App
from noeta_pg.cli import main
from tests.support import connect, connect_async, until_async
from tests.support.roles import as_role
from tests.support.running import running

app = App()


@app.workflow
async def leaf(ctx, number):
    return number


@app.workflow
async def tree(ctx, waits):
    total = sum(await ctx.join([await ctx.spawn(leaf, number) for number in (1, 2)]))
    return total + (await ctx.signal("go") if waits else 0)


def end(db, task_id, days_ago=0, children=()):
    patch = {"children": [{"task_id": child, "kind": "k"} for child in children], "end": {"outcome": "completed"}}
    db.execute("select noeta.start('k', null, %s)", [task_id])
    for each in (patch, *[{"end": {"outcome": "cancelled"}}] * len(children)):
        db.execute(
            "select noeta.append(task_id, epoch, '[]', %s) from noeta.claim('w', 'default', 1)", [json.dumps(each)]
        )
    db.execute(
        "update noeta._task set ended_at = now() - %s * interval '1 day' where root_id = %s", [days_ago, task_id]
    )


def left(db):
    return {row["task_id"] for row in db.execute("select task_id from noeta.tasks")}


def prune(dsn, *arguments):
    return CliRunner().invoke(main, ["prune", "--dsn", dsn, *arguments])


def test_it_passes_over_a_whole_tree_in_which_a_row_is_locked_or_that_another_prune_has(dsn, db):
    for age, root in enumerate("cba"):
        end(db, root, age, [f"{root}/1"])
    db.execute("set lock_timeout = '1s'")
    with connect(dsn, autocommit=False) as other:
        assert other.execute("select noeta.prune('0', 1)").fetchone() == {"prune": 2}
        other.execute("select noeta.watch('b/1')")
        assert db.execute("select noeta.prune('0')").fetchone() == {"prune": 2}
    assert left(db) == {"b", "b/1"}


async def test_two_pruners_under_load_delete_each_ended_task_once_and_nothing_live(dsn, db):
    deleted = []
    orphans = "select from noeta.tasks where root_id not in (select task_id from noeta.tasks)"

    async def prune_for_ever():
        async with await connect_async(dsn) as conn:
            while True:
                deleted.append((await (await conn.execute("select noeta.prune('0', 5)")).fetchone())["prune"])
                assert await (await conn.execute("select * from noeta.check()")).fetchall() == []
                assert not (await conn.execute(orphans)).rowcount

    waiting = [f"waits-{number}" for number in range(5)]
    async with running(app, dsn) as run:
        async with asyncio.TaskGroup() as group:
            pruners = [group.create_task(prune_for_ever()) for _ in range(2)]
            for number in range(60):
                await (run.start(tree, True, waiting[number // 12]) if number % 12 == 0 else run.start(tree, False))
            await until_async(lambda: sum(deleted) == 55 * 3 and len(left(db)) == 5 * 3, timeout=60)
            for pruner in pruners:
                pruner.cancel()
        assert max(deleted) <= 6
        for task_id in waiting:
            await run.signal(task_id, "go", 4)
            assert await run.result(task_id) == 7
        assert run.worker.counters["claim_lost"] == 0


def test_the_command_deletes_all_that_is_old_enough_in_batches(dsn, db):
    for days in (40, 35, 31, 29):
        end(db, f"t{days}", days)
    assert prune(dsn, "--older-than", "6 months").output == "Deleted 0 tasks.\n"
    assert json.loads(prune(dsn, "--older-than", "30d", "--batch", "2", "--json").output) == {"deleted": 3}
    assert left(db) == {"t29"}
    assert prune(dsn, "--older-than", "0s").output == "Deleted 1 task.\n"


def test_the_command_refuses_an_unclear_age_and_any_role_but_the_owner(dsn, db):
    end(db, "t", 1000)
    for age in ["30", "6m", "6 M", "-1d", "", "1 day ago", "5 bananas", "2000 years", "9" * 30 + "d", "1d'; --"]:
        result = prune(dsn, f"--older-than={age}")
        assert (result.exit_code, "--older-than" in result.output) == (2, True), age
    result = prune(as_role(dsn, "workers", "worker"), "--older-than=1d")
    assert (result.exit_code, result.output) == (1, "Error: permission denied for function prune\n")
    assert left(db) == {"t"}
