"""The plans that store and read a task's files."""

from collections.abc import Iterable
from typing import Any

from noeta_pg._attachment import Attachment
from noeta_pg._json import Json
from noeta_pg.client._arguments import text
from noeta_pg.client._plan import Plan, Query
from noeta_pg.errors import InvalidArgument

_ATTACH = "noeta.attach(%s, %b, %s, %s)"


def attach(task_id: str, attachment: Attachment) -> Plan[dict[str, Json]]:
    """Store a file with a task, and return the reference to it that an item or an event may hold."""
    [row] = yield Query(f"select {_ATTACH} as reference", _arguments(task_id, attachment))
    reference: dict[str, Json] = row["reference"]
    return reference


def attachment(task_id: str, id: str) -> Plan[bytes]:
    """Return the bytes of a task's file, by the `id` in its reference."""
    [row] = yield Query("select noeta.attachment(%s, %s) as data", [text("task_id", task_id), text("id", id)])
    return bytes(row["data"])


def attaching(task_id: str, attachments: Iterable[Attachment]) -> tuple[str, list[Any]]:
    """Return an SQL expression that stores the files and gives their references, and its arguments."""
    if isinstance(attachments, str | bytes | dict) or not isinstance(attachments, Iterable):
        raise InvalidArgument(f"attachments must be a list of Attachment, not {type(attachments).__name__}")
    each = [_arguments(task_id, attachment) for attachment in attachments]
    return f"to_jsonb(array[{', '.join([_ATTACH] * len(each))}])", [value for one in each for value in one]


def _arguments(task_id: str, attachment: object) -> list[Any]:
    if not isinstance(attachment, Attachment):
        raise InvalidArgument(
            f"a file must be given as Attachment(data, media_type, name), not as {type(attachment).__name__}"
        )
    names = text("media_type", attachment.media_type), text("name", attachment.name)
    return [text("task_id", task_id), attachment.data, *names]
