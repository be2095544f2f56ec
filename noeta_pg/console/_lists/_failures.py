"""Failed tasks, grouped by what went wrong, and the means to retry those that were shown."""

import json
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse
from pydantic import Field

from noeta_pg.client import _back
from noeta_pg.client._arguments import text
from noeta_pg.client._plan import Plan, Query, Row
from noeta_pg.console._context import Console
from noeta_pg.console._failures import failure
from noeta_pg.console._lists._form import Filled
from noeta_pg.console._lists._search import MATCHING, Search, search, unquoted
from noeta_pg.console._queries import as_list
from noeta_pg.console._rights import why_not
from noeta_pg.console._sending import BOUNDED, signed
from noeta_pg.console._shapes import Retry

router = APIRouter()

_MOST_READ = 5000
_GROUPS = 20
_ROWS = 100

_FAILED = as_list(f"""
select t.task_id, t.seq, t.kind, t.tenant, t.ended_at, t.root_id, t.parent_id is not null as is_child, e.*,
  (select seq from noeta.tasks r where r.task_id = t.root_id and r.outcome = 'failed') as root_seq
from ({MATCHING}) matching, lateral (
  select task_id, seq, kind, tenant, ended_at, root_id, parent_id, {failure("tasks")} as failure from noeta.tasks
  where task_id = matching.task_id offset 0
) t, json_to_record(t.failure) e (type text, step text, message text, is_cut boolean)
order by t.ended_at desc, t.task_id limit %s::bigint
""")
_SEQS = "select task_id, seq from noeta.tasks where task_id = any(%s::text[])"


class RetryShown(Retry):
    #: Each task's id, and its seq when it was shown. They are few enough for one transaction.
    tasks: dict[str, int] = Field(max_length=100)


@router.get("/failures")
async def failures(console: Console, form: Filled) -> JSONResponse:
    """A page of groups or, for one `group`, a page of its tasks."""
    since, chosen = form.moment("since"), form.name("group", 16_000)
    words = unquoted(form.text("error") or "").casefold().split()
    # The second bound is the same for a task that has ended, and has an index.
    filters = {"outcome": "failed", "step": form.text("step", 2400), "since": since, "active_since": since}
    found = await console.store.read(search(form, filters))
    failed = await console.store.survey(_failed(found, _MOST_READ + 1))
    matching = [task for task in failed[:_MOST_READ] if all(word in _error_of(task) for word in words)]

    groups: dict[str, list[Row]] = {}
    for task in matching:
        groups.setdefault(json.dumps([task["type"], task["step"], task["is_child"]]), []).append(task)
    if chosen is None:
        page, rows = form.page(len(groups), _GROUPS), []
        shown = sorted(groups, key=lambda key: -len(groups[key]))[page["skipped"] :][:_GROUPS]
    else:
        page = form.page(len(groups.get(chosen, [])), _ROWS)
        shown, rows = [chosen] if chosen in groups else [], groups.get(chosen, [])[page["skipped"] :][:_ROWS]
    return JSONResponse(
        {
            "groups": [_described(key, groups[key]) for key in shown],
            "rows": rows,
            "page": page,
            "count": len(matching),
            "read": min(len(failed), _MOST_READ),
            "more": len(failed) > _MOST_READ,
            "understood": found.understood,
            "barred": await why_not(console, "retry_many", "approver"),
            "problems": form.problems,
        }
    )


@router.post("/retry_shown", dependencies=BOUNDED)
async def retry_shown(console: Console, body: RetryShown, request: Request) -> list[dict[str, Any]]:
    """Retry the tasks that are still as they were shown, and return a row for each of the rest that says why not."""
    return await console.sender.read(_retry_unchanged(**await signed(console, request, body)))


def _failed(found: Search, most: int) -> Plan[list[Row]]:
    [row] = yield Query(f"select {_FAILED} as tasks", [found.as_json, most, most])
    return list(row["tasks"])


def _error_of(task: Row) -> str:
    return f"{task['type'] or ''}: {task['message'] or ''}".casefold()


def _described(key: str, tasks: list[Row]) -> dict[str, Any]:
    # A child is retried with its root, which may not have failed.
    roots = {task["root_id"]: task["root_seq"] for task in tasks if task["is_child"] and task["root_seq"]}
    return {
        "key": key,
        "latest": tasks[0],
        "first_at": tasks[-1]["ended_at"],
        "kinds": sorted({task["kind"] for task in tasks}),
        "messages": len({task["message"] for task in tasks}),
        "tasks": [(task["task_id"], task["seq"]) for task in tasks],
        "roots": list(roots.items()),
    }


def _retry_unchanged(tasks: dict[str, int], from_step: str | None, on_behalf_of: str | None) -> Plan[list[Row]]:
    """Someone else may have retried a task meanwhile, and it may have failed again in a way that nobody has seen."""
    rows = yield Query(_SEQS, [[text("a task's id", task_id) for task_id in tasks]])
    changed = [row["task_id"] for row in rows if row["seq"] != tasks.get(row["task_id"])]
    unchanged = [task_id for task_id in tasks if task_id not in changed]
    results = yield from _back.retry_many(unchanged, from_step, on_behalf_of=on_behalf_of)
    refusals: list[tuple[str, str | None, str]]
    refusals = [(task_id, None, "it has been retried since it was shown") for task_id in changed]
    refusals += [(each.task_id, each.error_code, each.error) for each in results if each.error]
    return [
        {"task_id": task_id, "code": code, "error": error.removeprefix(f"task {task_id}: ")}
        for task_id, code, error in refusals
    ]
