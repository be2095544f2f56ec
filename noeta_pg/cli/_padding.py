"""Names and ids in a command's arguments, which a shell script may have read with their padding or line ending."""

from typing import Any

from noeta_pg._names import trimmed
from noeta_pg.client import Client
from noeta_pg.errors import NoSuchTask

_NAMES = ("task_id", "tree", "kind", "queue", "request_id", "name", "schedule_name")
_KEYS = ("dedupe_key", "unique_key", "throttle_key")


def as_meant(client: Client, arguments: dict[str, Any]) -> dict[str, Any]:
    """Trim each name, unless the database shows that it is in use exactly as given."""
    meant = dict(arguments)
    for key in (*_NAMES, *_KEYS):
        given = meant.get(key)
        if isinstance(given, str) and trimmed(given) not in ("", given) and not _in_use(client, key, meant):
            meant[key] = trimmed(given)
    return meant


def _in_use(client: Client, key: str, arguments: dict[str, Any]) -> bool:
    given, task_id = arguments[key], arguments.get("task_id")
    try:
        match key:
            case "task_id" | "tree":
                return bool(client.task(given))
            case "kind" | "queue":  # Only a task that has run shows that some worker goes by this name.
                return any(task.epoch for task in client.tasks(**{key: given}))
            case "request_id":
                return any(request.request_id == given for request in client.requests(task_id))
            case "schedule_name":
                return any(each.name == given for each in client.schedules())
            case "name":
                wait = client.task(task_id or "").wait or {}
                return any(given in (arm.get("ids") or ()) for arm in wait.get("of") or [wait])
    except NoSuchTask:
        pass
    return False
